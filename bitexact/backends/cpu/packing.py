"""Lays a convolution's weights out for the kernels: by strips of output channels, in 32-bit units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import aligned_zeros
from bitexact.graph import Array
from bitexact.program import Map
from bitexact.steps import load
from bitexact.views import View


@dataclass(frozen=True)
class Strips:
    """The output channels in strips, none of which crosses a group's edge."""

    channels: int
    groups: int

    @property
    def per_group(self) -> int:
        return -(-self.channels // self.groups // c.BX_STRIP)

    @property
    def count(self) -> int:
        return self.groups * self.per_group

    def lay_out(self, values: Array) -> Array:
        """[channel, ...] as [strip, lane, ...], with 0 in the spare lanes. One value stands for all."""
        rest, width = values.shape[1:], self.channels // self.groups
        if width % c.BX_STRIP or len(values) != self.channels:
            grouped = np.zeros((self.groups, self.per_group * c.BX_STRIP, *rest), values.dtype)
            grouped[:, :width] = values.reshape(self.groups, width, *rest) if len(values) > 1 else values
            values = grouped
        return values.reshape(self.count, c.BX_STRIP, *rest)

    def centred(self, weights: Array, centres: Array) -> tuple[Array, "Strips"]:
        """One group's [channel, tap] less each channel's centre, and after them a strip of 1s."""
        more = Strips((self.count + 1) * c.BX_STRIP, 1)
        centred = np.ones((more.channels, weights.shape[1]), np.int8)
        np.subtract(weights, centres[:, None], out=centred[: self.channels], casting="unsafe")
        return centred, more

    def places(self) -> tuple[Array, Array, Array]:
        """Each strip's group, first channel and number of channels."""
        group, within = np.divmod(np.arange(self.count), self.per_group)
        width, start = self.channels // self.groups, within * c.BX_STRIP
        return group, group * width + start, np.minimum(width - start, c.BX_STRIP)


@dataclass(frozen=True)
class Units:
    first_taps: Array  # for each unit, the place in the order of its first tap
    slots: Array  # for each place in the order, its operand among all units' operands
    width: int

    @classmethod
    def of(cls, continues: Array, width: int) -> "Units":
        """Packs runs of taps. `continues` says of each whether it may share a unit with the one before."""
        places = np.arange(continues.size)
        within_unit = (places - np.maximum.accumulate(np.where(continues, 0, places))) % width
        starts = within_unit == 0
        return cls(np.flatnonzero(starts), (np.cumsum(starts) - 1) * width + within_unit, width)

    @property
    def operands(self) -> int:
        return self.first_taps.size * self.width

    def pack(self, weights: Array, order: Array, strips: Strips, dtype: Any) -> View:
        """[channel, tap] as [strip, unit, lane], where each entry holds one unit's weights."""
        in_place, size = (order == np.arange(order.size)).all(), np.dtype(dtype).itemsize
        if in_place and self.operands == order.size:
            spread = weights.astype(dtype, copy=False)
        elif in_place and self.first_taps.size == order.size:
            spread = weights.astype(f"u{size}").astype(
                f"i{self.width * size}"
            )  # one tap, then spare operands
        else:
            taps, used = self._taps(order)
            spread = weights.astype(dtype, copy=False).take(taps, axis=1)
            spread *= used.astype(dtype)
        by_unit = np.ascontiguousarray(spread).view(f"i{self.width * size}")
        packed = aligned_zeros((strips.count, self.first_taps.size, c.BX_STRIP), by_unit.dtype)
        packed[...] = strips.lay_out(by_unit).transpose(0, 2, 1)
        return View.of(packed)

    def pack_at_run_time(
        self, weights: View, order: Array, strips: Strips, dtype: Any
    ) -> tuple[View, list[Map]]:
        """The same for [set, channel, tap], by two maps. Spare lanes hold any channel; spare operands, 0."""
        taps, used = self._taps(order)
        channels = strips.lay_out(np.arange(strips.channels, dtype=np.int32)).reshape(-1)
        picked = weights.take(1, View.of(channels)).take(2, View.of(taps))
        spread = View.new(picked.shape, dtype)
        by_unit = spread.reshape(
            (weights.shape[0] * strips.count, c.BX_STRIP, self.first_taps.size, self.width)
        )
        by_lane = by_unit.transpose((0, 2, 1, 3))
        packed = View.new(by_lane.shape, dtype)
        return packed, [Map(spread, load(picked) * load(View.of(used))), Map(packed, load(by_lane))]

    def _taps(self, order: Array) -> tuple[Array, Array]:
        """For each operand, its tap, and 1 unless it is spare."""
        taps, used = np.zeros((2, self.operands), np.int32)
        taps[self.slots], used[self.slots] = order, 1
        return taps, used
