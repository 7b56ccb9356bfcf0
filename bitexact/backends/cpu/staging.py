"""How a band of a convolution's input lies in scratch, and how the output is cut into such bands."""

import math
from dataclasses import dataclass

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu import winograd
from bitexact.backends.cpu.memory import Fields, Memory
from bitexact.backends.cpu.packing import Strips, Units
from bitexact.backends.cpu.sums import SumKernel
from bitexact.errors import ModelError
from bitexact.graph import Array
from bitexact.program import Convolution

BAND_BYTES = 48 << 10  # a band's input and output of this size stay near the first cache
LARGE_BAND_BYTES = 256 << 10  # and of this size, in the second
MAX_BAND_BYTES = 2**31 - 1
BLOCK_ROWS = 6  # that the dot-product loop takes at a time
TASK_WORK = 40_000  # nanoseconds, beyond which a thread's share is split further


@dataclass(frozen=True)
class Staging:
    """A staged item is one element, or for a depthwise layer one element of each row of a unit."""

    layer: Convolution
    kernel: SumKernel
    depthwise: bool

    @property
    def interleaved(self) -> bool:
        return self.depthwise and self.kernel.unit_width > 1

    @property
    def item_size(self) -> int:
        return 4 if self.interleaved else 1 if self.kernel.code == c.BX_SUM_BYTES else 2

    @property
    def channels(self) -> int:
        depth = self.layer.input.shape[3]
        return min(depth, c.BX_STAGED_CHANNELS) if self.interleaved else depth

    @property
    def span(self) -> tuple[int, int]:
        return winograd.span(self.layer) if self.kernel.code == c.BX_SUM_WINOGRAD else self.layer.window.span

    @property
    def width(self) -> int:
        return (self.layer.output.shape[2] - 1) * self.layer.window.stride[1] + self.span[1]

    @property
    def row_bytes(self) -> int:
        return self.width * self.channels * self.item_size

    def tap_places(self) -> tuple[Array, Array, Array]:
        """In the order of summation: each tap's row and column, and its items from the window's corner."""
        layer = self.layer
        row, column, channel = np.unravel_index(self.kernel.summation.order, layer.filter_shape)
        pixel = row * layer.window.dilation[0] * self.width + column * layer.window.dilation[1]
        return row, column, pixel * self.channels + channel

    def corners(self, rows: int) -> Array:
        row = np.arange(rows)[:, None] * self.layer.window.stride[0]
        column = np.arange(self.layer.output.shape[2]) * self.layer.window.stride[1]
        return np.asarray((row * self.width + column) * self.channels * self.item_size, np.int32)

    def strip_table(self, strips: Strips) -> Array:
        """Each strip's bx_strip. The last channels that are staged together overlap those before."""
        group, first, count = strips.places()
        if self.depthwise:
            staged_from = np.minimum(first - first % self.channels, strips.channels - self.channels)
            offset = first - staged_from
        else:
            staged_from, offset = np.zeros_like(first), group * self.layer.filter_shape[2]
        return np.stack((first, count, offset * self.item_size, staged_from), axis=1)

    def fields(self, memory: Memory, units: Units) -> Fields:
        layer, window, dtype = self.layer, self.layer.window, self.layer.input.dtype
        if self.span[0] * self.row_bytes > MAX_BAND_BYTES:
            raise ModelError(
                "a convolution's padded window, across one row of its input, passes the limit of 2 GiB"
            )
        # Of a depthwise layer, only the rows in which units start are staged.
        rows = (
            {*(self.tap_places()[0][units.first_taps] * window.dilation[0]).tolist()}
            if self.depthwise
            else set()
        )
        # With its sign bit flipped a code is unsigned, and larger by that bit.
        flip = 1 << (8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
        padding_row = np.full(
            max(layer.input.shape[2], self.width) * layer.input.shape[3], layer.padding_value, dtype
        )
        return {
            "input_item_size": dtype.itemsize,
            "input_flip": flip,
            "input_centre": self.kernel.centre + flip,
            "padding_row": memory.address(padding_row),
            "staged_width": self.width,
            "staged_channels": self.channels,
            "staged_item_size": self.item_size,
            "staged_span": max(rows) + 1 if rows else self.span[0],
            "staged_row_step": math.gcd(window.stride[0], *(rows or range(self.span[0])[:2])),
            "interleave_pitch": window.dilation[0] if self.interleaved else 0,
        }


def task_fields(staging: Staging, span: int, strips: Strips, threads: int, work: float) -> Fields:
    """Bands of rows, and blocks of strips where bands are too few for the threads."""
    layer = staging.layer
    batch, height, width, _ = layer.output.shape
    stride, by_patches = layer.window.stride[0], staging.kernel.code == c.BX_SUM_WINOGRAD
    written = (
        width * (staging.channels if staging.depthwise else layer.channels) * layer.output.dtype.itemsize
    )

    def rows_within(size: int) -> int:
        return max((size - (span - stride) * staging.row_bytes) // (stride * staging.row_bytes + written), 1)

    # A band should fill a tile, and be tall enough that little is staged twice, or that weights which no
    # cache holds are seldom read again.
    overlap, tile_rows = max(span - stride, 0) // stride, -(-c.BX_TILE_ROWS // width)
    tall = min(6 * overlap, max(rows_within(LARGE_BAND_BYTES), overlap))
    cache = LARGE_BAND_BYTES if layer.weights.size > LARGE_BAND_BYTES // 2 else BAND_BYTES
    rows = winograd.band_rows(layer) if by_patches else max(rows_within(cache), tile_rows, tall)
    bands = max(round(height / rows), 1)

    # Spare tasks let a thread make up for a slow one, but each stages some rows again.
    wanted_tasks = threads * min(math.ceil(work / threads / TASK_WORK), 4) if threads > 1 else 1
    bands = max(bands, min(-(-wanted_tasks // batch), height // tile_rows))
    if batch == 1 < bands:
        bands = round_up(bands, threads)
    rows = round_up(-(-height // bands), 2 if by_patches else BLOCK_ROWS if width == 1 else 1)
    rows = rows if by_patches else min(rows, height, rows_within(MAX_BAND_BYTES))
    bands = -(-height // rows)
    blocks = -(-(threads if bands > 1 else wanted_tasks) // (batch * bands))
    strips_per_task = round_up(-(-strips.count // blocks), 4 if strips.count > 4 else 2)
    return {
        "band_rows": rows,
        "bands": bands,
        "strips_per_task": strips_per_task,
        "strip_blocks": -(-strips.count // strips_per_task),
    }
