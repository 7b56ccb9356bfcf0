"""Plans a reduction."""

import math

import numpy as np

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import code_of
from bitexact.backends.cpu.plan import Planned, Planner
from bitexact.backends.windows import window_fields
from bitexact.program import Reduction, Window
from bitexact.steps import type_range

TAPS_PER_TASK = 1 << 16
TRANSPOSED_BYTES = 12 << 10  # at a time, which stay in the first cache with their source
LONGEST_TRANSPOSED_ROW = 96  # longer ones fill vectors by themselves
MOST_WORK_BY_AXES = 1024  # elements for each output pixel; beyond that a window's own loops are long enough


def plan_reduction(primitive: Reduction, planner: Planner) -> Planned:
    image, output, window = primitive.input, primitive.output, primitive.window
    batch, height, width, channels = output.shape
    taps, item_size = width * math.prod(window.size) * channels, image.dtype.itemsize
    wide = primitive.reducer == "sum" and output.dtype == np.int64
    method, lines, scratch_size = c.BX_REDUCTION_BY_WINDOWS, max(TAPS_PER_TASK // taps, 1), 0
    if _has_short_rows(primitive):
        method, scratch_size = c.BX_REDUCTION_TRANSPOSED, TRANSPOSED_BYTES
        lines = TRANSPOSED_BYTES // (taps * item_size) // 32 * 32
    elif primitive.reducer != "arg_max" and not wide and width > 1 and _suits_axes(window, channels):
        padded_width = (width - 1) * window.stride[1] + window.size[1]
        method, scratch_size = c.BX_REDUCTION_BY_AXES, 2 * padded_width * channels * output.dtype.itemsize
    fields = {
        "method": method,
        "reducer": c.BX_REDUCE_WIDE_SUM if wide else code_of(f"reduce_{primitive.reducer}"),
        "type": code_of(image.dtype.name),
        "item_size": item_size,
        "output_item_size": output.dtype.itemsize,
        "neutral": type_range(image.dtype)[0] if primitive.reducer == "maximum" else 0,
        "input": planner.memory.place(image),
        "output": planner.memory.place(output),
        "window": window_fields(image.shape, output.shape, window),
        "lines_per_task": lines,
    }
    tasks, work = -(-batch * height // lines), 0.08 * batch * height * taps
    return Planned(c.BX_REDUCTION, c.pack_reduction(fields), tasks, work, scratch_size)


def _has_short_rows(primitive: Reduction) -> bool:
    batch, height, width, _ = primitive.input.shape
    return (
        primitive.window == Window((1, width))
        and primitive.output.shape == (batch, height, 1, 1)
        and width <= LONGEST_TRANSPOSED_ROW
        and batch * height >= 16
    )


def _suits_axes(window: Window, channels: int) -> bool:
    """That way also reduces the windows that a stride skips."""
    (_, stride), (_, size) = window.stride, window.size
    return 0 <= window.pad_before[1] < size and stride <= 4 and stride * size * channels <= MOST_WORK_BY_AXES
