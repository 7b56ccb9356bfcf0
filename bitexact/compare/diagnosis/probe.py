"""A few telling values, on which a candidate costs little more than compiling it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.storage import Rows
from bitexact.compare.diagnosis.unit import Results, Unit
from bitexact.errors import Error
from bitexact.graph import Array
from bitexact.simulator import Simulator

WORK = 1 << 20  # multiply-accumulates and outputs for each candidate
MOST_STIMULI = 16
WINDOWS = 4, 64  # the fewest and the most

Index = tuple[Any, ...]


@dataclass(frozen=True)
class _Cut:
    """A part of one stimulus, and where the results that count lie in the whole and in that part."""

    stimulus: int
    inputs: list[Array]
    in_whole: Index = (...,)
    in_part: Index = (...,)


class Probe:
    """`expected`, `actual` and what `run` gives hold the same known values, as flat integers."""

    def __init__(self, unit: Unit, cuts: Sequence[_Cut], seen: Sequence[Observation]) -> None:
        self.unit, self._cuts, self._positions = unit, cuts, [each.position for each in seen]
        self._inputs = [np.stack(arrays) for arrays in zip(*(cut.inputs for cut in cuts), strict=True)]
        picked: list[list[Array]] = [[], [], []]
        for each in seen:
            loaded = None
            for cut in cuts:
                if loaded != (part := slice(cut.stimulus, cut.stimulus + 1)):
                    loaded, arrays = part, (each.expected[part], *each.values(part))
                for kept, array in zip(picked, arrays, strict=True):
                    kept.append(array[0, ...][cut.in_whole].copy())
        self._known = _flat(picked[2]) != 0
        self.expected, self.actual = (_flat(arrays)[self._known] for arrays in picked[:2])

    @classmethod
    def of(cls, unit: Unit, inputs: Sequence[Rows], seen: Sequence[Observation]) -> "Probe | None":
        """None if only a run of all stimuli, in order, gives their results."""
        work = sum(layer.macs for layer in unit.reference.layers) + sum(
            each.size // len(each.expected) for each in seen
        )
        counts = np.sum([each.wrong_by_stimulus for each in seen], axis=0)
        if unit.has_state or not inputs:
            return None
        if WINDOWS[0] * work > WORK:
            try:
                probe = cls(*_windows(unit, inputs, seen, _spread(counts, MOST_STIMULI), work), seen)
                # Stochastic rounding, for one, depends on a value's position.
                if np.array_equal(probe.run(probe.unit.reference), probe.expected):
                    return probe
            except (Error, _NoWindows):
                pass
        chosen = _spread(counts, min(max(WORK // work, 1), MOST_STIMULI))
        return cls(
            unit,
            [_Cut(number, [rows[number : number + 1][0, ...] for rows in inputs]) for number in chosen],
            seen,
        )

    def run(self, sim: Simulator) -> Array:
        results: Results = self.unit.run(sim, self._inputs, self._positions)
        picked = [
            results[position][number, ...][cut.in_part]
            for position in self._positions
            for number, cut in enumerate(self._cuts)
        ]
        return np.asarray(_flat(picked)[self._known])


class _NoWindows(Exception):
    """The layer's results do not each come from a small part of one input."""


def _flat(arrays: Sequence[Array]) -> Array:
    bits = (array.view(f"i{array.itemsize}") if array.dtype.kind == "f" else array for array in arrays)
    return np.concatenate([array.ravel() for array in bits], dtype=np.int64, casting="unsafe")


def _spread(counts: Array, most: int) -> list[int]:
    """Stimuli with errors, from the first to the last; then others."""
    wrong = np.flatnonzero(counts)
    chosen = wrong[np.linspace(0, len(wrong) - 1, min(most, len(wrong))).astype(int)].tolist()
    return [*chosen, *np.flatnonzero(counts == 0)[: (most - len(chosen)) // 2].tolist()]


def _windows(
    unit: Unit, inputs: Sequence[Rows], seen: Sequence[Observation], stimuli: list[int], work: int
) -> tuple[Unit, list[_Cut]]:
    """The layer on inputs just large enough for one position's channels, with the same padding."""
    layer = unit.record
    shape, is_planar = layer.outputs[0].shape, bool(layer.options.get("channels_first"))
    slides = layer.operator in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(shape) == 4
    if not (slides or layer.operator == "FULLY_CONNECTED") or unit.model.graph.inputs != (
        layer.inputs[0].index,
    ):
        raise _NoWindows
    channel_axis = 1 if is_planar else len(shape) - 1
    grid = shape[:channel_axis] + shape[channel_axis + 1 :]
    axes = [_Axis(unit, axis, grid[1 + axis]) for axis in (0, 1)] if slides else []
    work_a_window = math.prod(axis.kept for axis in axes) * work // math.prod(grid)
    count = min(max(WORK // work_a_window, WINDOWS[0]), WINDOWS[1])

    def placed(image: Any, rows: Any, columns: Any) -> Index:
        return (image, slice(None), rows, columns) if is_planar else (image, rows, columns)

    def cuts() -> Iterator[_Cut]:
        random, chosen = np.random.default_rng(0), stimuli[:count]
        for number in chosen:
            part = slice(number, number + 1)
            source = inputs[0][part][0]
            wrong = np.flatnonzero(
                np.any([each.wrong(part)[0].any(axis=channel_axis) for each in seen], axis=0)
            )
            share = count // len(chosen)
            places = random.permutation(wrong)[: share - share // 2]
            for place in [*places, *random.integers(math.prod(grid), size=share - len(places))]:
                at = tuple(map(int, np.unravel_index(place, grid)))
                if not slides:
                    yield _Cut(number, [source.reshape(math.prod(grid), -1)[place, None].copy()], at, (0,))
                    continue
                (rows, row), (columns, column) = (
                    axis.around(own) for axis, own in zip(axes, at[1:], strict=True)
                )
                window = source[placed(slice(at[0], at[0] + 1), rows, columns)]
                yield _Cut(number, [window.copy()], placed(*at), placed(0, row, column))

    made = list(cuts())
    return unit.with_input_shape(made[0].inputs[0].shape), made


class _Axis:
    """An image's rows or columns, less whole strides: the outputs that read padding remain, and one more."""

    def __init__(self, unit: Unit, axis: int, outputs: int) -> None:
        options = unit.record.options
        self._stride, (before, _) = options["stride"][axis], options["pads"][axis]
        length = unit.record.inputs[0].shape[axis + (2 if options.get("channels_first") else 1)]
        self._leading = -(-before // self._stride)
        self.kept = min(int(reads_padding(unit, axis).sum()) + 1, outputs)
        self._dropped = outputs - self.kept
        self._length = length - self._dropped * self._stride

    def around(self, output: int) -> tuple[slice, int]:
        """The part of the input to cut out for an output, and that output's place in the result."""
        offset = min(max(output - self._leading, 0), self._dropped)
        return slice(offset * self._stride, offset * self._stride + self._length), output - offset


def reads_padding(unit: Unit, axis: int) -> Array:
    """For each output row, or column, of a layer with a sliding window."""
    layer = unit.record
    options, at = layer.options, axis + (2 if layer.options.get("channels_first") else 1)
    span = (options["window"][axis] - 1) * options.get("dilation", (1, 1))[axis] + 1
    starts = np.arange(layer.outputs[0].shape[at]) * options["stride"][axis] - options["pads"][axis][0]
    return np.asarray((starts < 0) | (starts + span > layer.inputs[0].shape[at]))
