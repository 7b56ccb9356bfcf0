"""Bounds how far steps on two bytes are from a linear function, as a quantized addition's are.

Where the whole interval rounds to one integer, that is the result. The kernel runs the steps on the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bitexact.graph import Array
from bitexact.steps import Value, in_order, type_range
from bitexact.views import View

# Covers, many times over, the rounding of float64 steps and of the arithmetic here.
_SLACK = 2.0**-44
_LARGEST = 2.0**64  # beyond which a float32 step could overflow soon
_SAMPLE = np.arange(0, 256, 5)[:, None], np.arange(1, 256, 7)
_MOST_DOUBTS = 1  # in the sample; more mean exact ties, which the steps would have to settle all the time


@dataclass(frozen=True)
class _Line:
    """Within `error` of first * a + second * b + constant, for the inputs as unsigned bytes a and b."""

    first: float = 0
    second: float = 0
    constant: float = 0
    error: float = 0

    @property
    def reach(self) -> float:
        return 255 * (abs(self.first) + abs(self.second)) + abs(self.constant) + self.error

    @property
    def is_number(self) -> bool:
        return self.first == self.second == self.error == 0

    def plus(self, other: "_Line") -> "_Line":
        error = self.error + other.error + _SLACK * (self.reach + other.reach)
        return _Line(
            self.first + other.first, self.second + other.second, self.constant + other.constant, error
        )

    def times(self, factor: float) -> "_Line":
        error = (self.error + _SLACK * self.reach) * abs(factor)
        return _Line(self.first * factor, self.second * factor, self.constant * factor, error)

    def rounded(self, mode: str | None) -> "_Line":
        return self.plus(_Line(error=0.5 if str(mode).startswith("ties") else 1))

    def in_float32(self) -> "_Line":
        return self.plus(_Line(error=self.reach * 2.0**-24 + 2.0**-149))


def estimate_of(result: Value, inputs: Sequence[tuple[Value, View]], output: View) -> Array | None:
    """A bx_estimate, if the steps are a rounded and clamped line that is seldom in doubt."""
    if len(inputs) != 2 or any(view.dtype.itemsize != 1 for view in (inputs[0][1], inputs[1][1], output)):
        return None
    lowest = [type_range(view.dtype)[0] for view in (inputs[0][1], inputs[1][1], output)]
    low, high, offset = *type_range(output.dtype), -lowest[2]
    if (result.operation, result.mode) == ("fit", "saturate"):
        result, *limits = result.operands
        if any(limit.least != limit.most or not limit.within(low, high) for limit in limits):
            return None
        low, high = limits[0].least, limits[1].least
    if result.operation == "add" and result.operands[1].least == result.operands[1].most:
        result, offset = result.operands[0], offset + result.operands[1].least
    if result.operation not in ("shift_right", "to_integer") or not str(result.mode).startswith("ties"):
        return None

    lines = {inputs[0][0]: _Line(1, 0, lowest[0]), inputs[1][0]: _Line(0, 1, lowest[1])}
    for value in in_order(result.operands):
        line = lines.get(value) or _line_of(value, [lines[operand] for operand in value.operands])
        if line is None or not line.reach < _LARGEST:
            return None
        lines[value] = line
    unrounded = _unrounded(result, [lines[operand] for operand in result.operands])
    fields = unrounded and _in_integers(unrounded.plus(_Line(constant=offset + 0.5)))
    if not fields:
        return None
    flips = [0x80808080 if end else 0 for end in lowest]
    return np.array([*flips, *fields, low - lowest[2], high - lowest[2]], np.int64).astype(np.int32)


def _unrounded(value: Value, terms: Sequence[_Line]) -> _Line | None:
    if value.operation == "to_integer":
        return terms[0]
    return terms[0].times(2.0 ** -terms[1].constant) if terms[1].is_number else None


def _line_of(value: Value, terms: Sequence[_Line]) -> _Line | None:
    match value.operation, terms:
        case "constant", _ if value.data is not None and not value.data.ndim:
            return _Line(constant=float(value.data)) if float(value.data) == value.data.item() else None
        case "add" | "float_add", [a, b]:
            return a.plus(b)
        case "subtract", [a, b]:
            return a.plus(b.times(-1))
        case "multiply" | "float_multiply", [a, b] if b.is_number:
            return a.times(b.constant)
        case "float_divide", [a, b] if b.is_number and abs(b.constant) > 1 / _LARGEST:
            return a.times(1 / b.constant)
        case "shift_left", [a, b] if b.is_number:
            return a.times(2.0**b.constant)
        case "shift_right", _ if line := _unrounded(value, terms):
            return line.rounded(value.mode)
        case "fused_float32", [a, b, c] if b.is_number:
            return a.times(b.constant).plus(c).in_float32()
        case "to_float32", [a] if value.operands[0].within(-(2**24), 2**24):
            return a
        case "to_float32" | "round_to_float32", [a]:
            return a.in_float32()
    return None


def _in_integers(line: _Line) -> list[int] | None:
    """The factors, addend, error and shift of a line whose floor is wanted.

    Its error is never 0, so a tie always lies strictly inside the interval, and is left to the steps.
    """
    slopes = line.first, line.second
    ends = [line.constant + 255 * sum(pick(slope, 0) for slope in slopes) for pick in (min, max)]
    shift = 31 - math.ceil(max(map(abs, ends)) + line.error + 1).bit_length()
    if shift < 16:
        return None
    unit = 2.0**shift
    factors = [round(slope * unit) for slope in slopes]
    misses = [255 * (slope * unit - factor) for slope, factor in zip(slopes, factors, strict=True)]
    addend = math.floor((line.constant - line.error) * unit + sum(min(miss, 0) for miss in misses)) - 1
    top = math.ceil((line.constant + line.error) * unit + sum(max(miss, 0) for miss in misses)) + 1
    fractions = (_SAMPLE[0] * factors[0] + _SAMPLE[1] * factors[1] + addend) % (1 << shift)
    doubts = np.count_nonzero(fractions + (top - addend) >= 1 << shift)
    return [*factors, addend, top - addend, shift] if doubts <= _MOST_DOUBTS else None
