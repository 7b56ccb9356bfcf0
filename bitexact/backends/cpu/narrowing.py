"""Finds the steps that can run on 32 bits, which the step machine does twice as many at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.rescale import Rescale
from bitexact.backends.selection import Instruction
from bitexact.graph import Array
from bitexact.steps import INT32, Value, in_order

_SHIFTS = ("shift_left", "shift_right")
_ON_INTEGERS = {"add", "subtract", "multiply_narrow", "divide", "minimum", "maximum", "fit", *_SHIFTS}
_ON_INTEGERS |= {"select_negative", "differs", "bit_length", "lookup"}
_FLOAT_ARITHMETIC = {f"float_{name}" for name in ("add", "multiply", "divide", "minimum", "maximum")}
_FLOAT_LIMIT = c.BX_NARROW_FLOAT_LIMIT
_LONGEST_UNFOLDED_CHAIN = 5  # values


def is_int32(value: Value) -> bool:
    return not value.precision and value.within(*INT32)


def is_float32(value: Value) -> bool:
    return value.precision == "float32"


def runs_narrow(value: Value, instruction: Instruction) -> bool:
    operation, operands = instruction.operation, instruction.operands
    if operation in ("rescale", "dither"):
        return True
    if operation in _ON_INTEGERS:
        return all(map(is_int32, (value, *operands))) and (operation not in _SHIFTS or operands[1].most < 32)
    if operation == "to_float32_narrow":
        return is_float32(value)
    if not all(map(is_float32, operands)):
        return False
    if operation in ("to_integer", "is_nan"):
        return value.within(-_FLOAT_LIMIT, _FLOAT_LIMIT)
    return operation in (*_FLOAT_ARITHMETIC, "fused_float32") and is_float32(value)


def worth_folding(chain: Sequence[Value]) -> bool:
    """A few steps on 32 bits are quicker than a rescale's 64-bit product, unless they round to bytes."""
    rounds = any(step.operation == "shift_right" and step.mode != "floor" for step in chain[1:])
    to_bytes = chain[-1].most - chain[-1].least < 256
    return len(chain) > _LONGEST_UNFOLDED_CHAIN or (rounds and to_bytes) or not all(map(is_int32, chain))


def split_at_bytes(
    result: Value, instructions: Mapping[Value, Instruction], inputs: Sequence[Value], dtype: np.dtype[Any]
) -> tuple[Value, Rescale | None]:
    """An earlier value, and the last steps from it, if the kernel that stores bytes can do those itself."""

    def constants_of(value: Value, operation: str, mode: str = "floor") -> list[Array]:
        found = instructions.get(value)
        terms = found.operands[1:] if found and (found.operation, found.mode) == (operation, mode) else []
        fixed = all(term.is_constant and term not in inputs and is_int32(term) for term in terms)
        return (
            [np.atleast_1d(term.low) for term in terms] if fixed and not value.operands[0].is_constant else []
        )

    last = instructions.get(result)
    if not last or dtype.itemsize != 1 or result.precision or not result.within(*steps.type_range(dtype)):
        return result, None
    if last.rescale:
        return last.operands[0], last.rescale
    limits, value = constants_of(result, "fit", "saturate"), result.operands[0]
    if (
        not limits
        or value.precision
        or not value.within(INT32[0] + 128, INT32[1])
        or (limits[0] > limits[1]).any()
    ):
        return result, None
    low, high = np.clip(np.broadcast_arrays(*limits), *steps.type_range(dtype))
    fields = {"low": low, "high": high}
    if value.operands and (offset := constants_of(value, "add")) and is_int32(value.operands[0]):
        value, fields["offset"] = value.operands[0], offset[0]
    return value, Rescale("unscaled", fields)


def narrowed(results: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """Equal steps on the same leaves, more of which fit 32 bits. Only the step machine can run them."""
    moved: dict[Value, Value] = {}
    for value in in_order(results):
        rewritten = _rewritten(_on(moved, value), inputs)
        if rewritten is not value:
            moved[value] = rewritten
    return [moved.get(result, result) for result in results]


def _on(moved: Mapping[Value, Value], value: Value) -> Value:
    if moved.keys().isdisjoint(value.operands):
        return value
    return replace(value, operands=tuple(moved.get(operand, operand) for operand in value.operands))


def _rewritten(value: Value, inputs: Sequence[Value]) -> Value:
    match value.operation, value.operands:
        case "round_to_float32", [exact] if exact.operation in _FLOAT_ARITHMETIC:
            if all(map(is_float32, exact.operands)):
                return replace(exact, precision="float32")
        case "fit", [wide, low, high] if value.mode == "saturate" and not is_int32(wide):
            held = _held(wide, min(low.least, high.least), max(low.most, high.most))
            return replace(value, operands=(held, low, high)) if held else value
        case "shift_right", [wrapped, amount] if (wrapped.operation, wrapped.mode) == ("fit", "wrap"):
            # Constants that a map loads like tensors cannot be replaced by others.
            if all(term.is_constant and term not in inputs for term in (amount, *wrapped.operands[1:])):
                return _shifted_before_wrap(wrapped, amount, str(value.mode)) or value
        case "shift_right", [total, amount] if (total.operation, value.mode) == ("add", "floor"):
            return _dithered(value, total.operands[0], total.operands[1], amount, inputs) or value
    return value


def _dithered(
    result: Value, scaled: Value, noise: Value, amount: Value, inputs: Sequence[Value]
) -> Value | None:
    """Stochastic rounding of a 32-bit value, or of its product with a constant, as one step."""
    if noise.operation != "random_bits" or not is_int32(result):
        return None
    key, counter, bits = noise.operands
    value, factor = scaled.operands if scaled.operation == "multiply" else (scaled, steps.constant(1))
    if not (
        counter.operation == "position"
        and all(term.is_constant and term not in inputs for term in (key, bits, amount, factor))
        and np.array_equal(bits.low, amount.low)
        and is_int32(factor)
        and is_int32(value)
        and not value.is_constant
    ):
        return None
    words = np.array([key.least], np.int64).view(np.int32)
    return Value("dither", (value, factor, amount), result.low, result.high, data=words)


def _held(value: Value, low: int, high: int) -> Value | None:
    """An int32 that a clamp to this range cannot tell from the value."""
    if is_int32(value):
        return value
    if max(-low, high) > _FLOAT_LIMIT:
        return None
    match value.operation, value.operands:
        case "to_integer", [real] if is_float32(real):
            return replace(value, low=-_FLOAT_LIMIT, high=_FLOAT_LIMIT)
        case "add", [wide, term] if term.within(-_FLOAT_LIMIT, _FLOAT_LIMIT):
            held = _held(wide, low - term.most, high - term.least)
            return held and held + term
        case "select_negative", [test, *choices]:
            first, second = (_held(choice, low, high) for choice in choices)
            return first and second and steps.select_negative(test, first, second)
    return None


def _shifted_before_wrap(wrapped: Value, amount: Value, rounding: str) -> Value | None:
    """A wrap takes off high bits and a shift low ones, so they commute if the shift carries nothing.

    A floor does not. Nor does rounding to odd, and two bits of that keep all that another rounding needs.
    """
    wide, low, high = wrapped.operands
    kept = 0 if rounding == "floor" else 2
    span = high.most + 1
    is_signed = low.equals(-span) and high.equals(span - 1)
    if is_int32(wide) or not is_signed or amount.least <= kept or amount.most - kept >= span.bit_length():
        return None
    early = amount - kept
    shifted = steps.shift_right(wide, early, "to-odd" if kept else "floor")
    limits = (steps.shift_right(limit, early, "floor") for limit in (low, high))
    if not is_int32(shifted):
        return None
    return steps.shift_right(steps.fit(shifted, next(limits), next(limits), "wrap"), kept, rounding)
