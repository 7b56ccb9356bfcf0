"""Each step of a program in NumPy. Integers are int64, and floats of either precision float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.graph import Array
from bitexact.steps import Value

# Whether to go up from the floor, given that floor, the remainder, and what the remainder lacks to a whole.
_GOES_UP: dict[str | None, Callable[[Array, Array, Array], Any]] = {
    "floor": lambda floor, below, above: False,
    "ceiling": lambda floor, below, above: below > 0,
    "toward-zero": lambda floor, below, above: (below > 0) & (floor < 0),
    "to-odd": lambda floor, below, above: (below > 0) & (floor & 1 == 0),
    "ties-up": lambda floor, below, above: below >= above,
    "ties-down": lambda floor, below, above: below > above,
    "ties-away": lambda floor, below, above: (below > above) | ((below == above) & (floor >= 0)),
    "ties-toward-zero": lambda floor, below, above: (below > above) | ((below == above) & (floor < 0)),
    "ties-even": lambda floor, below, above: (below > above) | ((below == above) & (floor & 1 == 1)),
}
_POWERS_OF_TWO = 1 << np.arange(63)


def fit(values: Array, low: Any, high: Any, overflow: str | None) -> Array:
    if overflow == "wrap":
        return np.asarray(((values - low) & (high - low)) + low)
    if overflow == "saturate":
        return np.asarray(values).clip(low, high)
    return np.where((values < low) | (values > high), 0, values)


def _shift_right(step: Value, values: Array, amount: Array) -> Any:
    dividend = step.operands[0]
    if step.mode in ("ties-up", "ties-away") and _with_half(step) < 1 << (8 * values.itemsize - 1):
        half = (1 << amount) >> 1
        raised = values + half
        if step.mode == "ties-away" and dividend.least < 0:
            raised -= (values < 0) if step.operands[1].least else (values < 0) & (half > 0)
        raised >>= amount
        return raised
    floor, whole = values >> amount, np.uint64(1) << amount.astype(np.uint64)
    below = values.astype(np.uint64) & (whole - np.uint64(1))
    return floor + _GOES_UP[step.mode](floor, below, whole - below)


def _with_half(shift: Value) -> int:
    dividend, amount = shift.operands
    return max(dividend.most, 0) + (1 << amount.most)


def _divide(step: Value, values: Array, divisor: Array) -> Any:
    divisor = np.maximum(divisor, 1)
    floor, below = np.divmod(values, divisor)
    return floor + _GOES_UP[step.mode](floor, below, divisor - below)


def _to_integer(step: Value, reals: Array) -> Any:
    limit = steps.FLOAT_TO_INTEGER_LIMIT
    held = np.fmin(np.fmax(reals, -limit), limit)
    if step.mode == "ties-even":
        return np.rint(held).astype(np.int64)
    floor = np.floor(held)
    # In quarters, since subtracting the floor from a tiny negative real would round.
    below = (held > floor) * 1 + (held >= floor + 0.5) + (held > floor + 0.5)
    return floor.astype(np.int64) + _GOES_UP[step.mode](floor.astype(np.int64), below, 4 - below)


def _random_bits(key: Array, counter: Array, bits: Array) -> Array:
    state = key.astype(np.uint64) + (counter.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(state >> (64 - bits).astype(np.uint64)).astype(np.int64)


def _float32(values: Array) -> Array:
    return values.astype(np.float32).astype(np.float64)


def _fused_float32(a: Array, b: Array, c: Array) -> Array:
    """The product is exact in float64. Rounding the sum to odd there makes the second rounding harmless."""
    product = a * b
    total = np.asarray(product + c)
    part = total - product
    lost = (product - (total - part)) + (c - part)
    moves = (lost != 0) & np.isfinite(total) & (total.view(np.int64) & 1 == 0)
    return _float32(np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total))


def _look_up(step: Value, index: Array) -> Any:
    assert step.data is not None
    return step.data.take(index, mode="clip")


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "shift_left": np.left_shift,
    "select_negative": lambda test, negative, otherwise: np.where(test < 0, negative, otherwise),
    "differs": lambda a, b: (a != b).astype(np.int64),
    "bit_length": lambda values: np.searchsorted(_POWERS_OF_TWO, values, "right"),
    "random_bits": _random_bits,
    "to_float32": _float32,
    "to_float64": lambda values: values.astype(np.float64),
    "round_to_float32": _float32,
    "float_add": np.add,
    "float_multiply": np.multiply,
    "float_divide": np.divide,
    "float_minimum": lambda a, b: np.where(b < a, b, a),
    "float_maximum": lambda a, b: np.where(b > a, b, a),
    "fused_float32": _fused_float32,
    "is_nan": lambda reals: np.isnan(reals).astype(np.int64),
}
_WITH_STEP: dict[str, Callable[..., Any]] = {
    "shift_right": _shift_right,
    "divide": _divide,
    "fit": lambda step, values, low, high: fit(values, low, high, step.mode),
    "to_integer": _to_integer,
    "lookup": _look_up,
}


def apply(step: Value, operands: Sequence[Array]) -> Array:
    if step.operation in _PLAIN:
        return np.asarray(_PLAIN[step.operation](*operands))
    return np.asarray(_WITH_STEP[step.operation](step, *operands))


def widened(values: Array) -> Array:
    return np.asarray(values, np.float64 if values.dtype.kind == "f" else np.int64)


def _working_type(step: Value) -> type | None:
    """int32 for a common step whose bounds allow it, since that is twice as fast."""
    if step.precision or any(operand.precision for operand in step.operands):
        return None
    is_narrow = all(one.within(*steps.INT32) for one in (step, *step.operands))
    if step.operation == "shift_right":
        is_narrow &= step.mode in ("ties-up", "ties-away") and _with_half(step) <= steps.INT32[1]
    elif step.mode != "saturate":
        is_narrow &= step.operation in ("add", "subtract", "multiply", "minimum", "maximum")
    return np.int32 if is_narrow else np.int64


class Steps:
    """The steps that a result needs, ready to be run many times."""

    def __init__(self, result: Value, repeats: int = 1) -> None:
        """With `repeats`, a row of values holds the channels that many times."""
        self._ordered = ordered = steps.in_order([result])
        self._last_use = {operand: step for step in ordered for operand in step.operands}
        self._types = {step: _working_type(step) for step in ordered if step.operands}
        self._constants = {
            step: widened(np.tile(step.data, repeats) if step.data.ndim else step.data)
            for step in ordered
            if step.is_constant and step.data is not None
        }

    def run(self, leaf: Callable[[Value], Array]) -> Array:
        """`leaf` gives the values of loads, positions and products."""
        known = dict(self._constants)
        for step in self._ordered:
            if step.operands:
                dtype = self._types[step]
                operands: list[Array] = [
                    known[one].astype(dtype or (np.float64 if one.precision else np.int64), copy=False)
                    for one in step.operands
                ]
                known[step] = apply(step, operands)
            elif step not in known:
                known[step] = leaf(step)
            for operand in step.operands:
                if self._last_use[operand] is step:
                    known.pop(operand, None)
        return known[self._ordered[-1]]
