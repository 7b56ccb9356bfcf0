"""Each operation of the arithmetic header in each mode. A new one is tested as soon as it is there."""

import re

import numpy as np

from bitexact import steps
from bitexact.backends.cuda.compiler import headers
from bitexact.program import Map, Program
from bitexact.steps import Value
from bitexact.views import View

COUNT = 700
NOT_FORMULAS = ("lookup", "count", "rescale", "convert", "dither")
MODES = {
    "divide": "bx_rounding",
    "shift_right": "bx_rounding",
    "to_integer": "bx_rounding",
    "fit": "bx_overflow",
}


def enumerators(kind: str) -> list[str]:
    body = re.search(rf"enum {{([^}}]*)}} {kind};", headers()[b"arithmetic.h"].decode())[1]
    return [name.lower() for name in re.findall(r"^ *BX_(\w+)", body, re.MULTILINE)]


def every_step_program() -> tuple[Program, list[np.ndarray]]:
    """Floats are finite and not 0, so that no result is a NaN, whose bits IEEE 754 leaves open."""
    rng = np.random.default_rng(0)
    shape = (3, 1, COUNT)
    integers = rng.integers(-(2**62), 2**62, shape) >> rng.integers(0, 63, shape)
    integers[1, 0, ::2] = rng.integers(0, 64, COUNT // 2)
    singles = (
        rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape) * 2.0 ** rng.integers(-148, 60, shape)
    ).astype(np.float32)
    doubles = rng.integers(-4000, 4000, shape) / 4 + rng.choice([0.5, 1e-9, 2.0**-1060], shape)
    doubles[doubles == 0] = 1 / 3
    stimuli = [*integers, *singles, *doubles]
    inputs = [View.new((COUNT,), array.dtype) for array in stimuli]
    loads = [steps.load(view) for view in inputs]

    # All modes feed one map, since each map costs a compile. An odd factor keeps every bit of each.
    maps = []
    for operation in enumerators("bx_operation"):
        if operation in NOT_FORMULAS:
            continue
        takes_floats = re.match(r"float_|fused_|round_to|to_integer|is_nan", operation)
        modes = enumerators(MODES[operation]) if operation in MODES else [None]
        mixed = steps.constant(0)
        for operands in (loads[3:6], loads[6:]) if takes_floats else (loads[:3],):
            for mode in modes:
                step = Value(operation, tuple(operands), *steps.INT64, mode)
                scaled = Value("multiply", (mixed, steps.constant(0x2545F4914F6CDD1D)), *steps.INT64)
                mixed = Value("add", (scaled, step), *steps.INT64)
        maps.append(Map(View.new((COUNT,), np.int64), mixed))
    return Program(tuple(inputs), tuple(one.output for one in maps), tuple(maps)), stimuli
