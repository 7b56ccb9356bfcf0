"""The expression graph that turns loaded elements into a result, with provable bounds on every value.

Building a graph computes nothing but those bounds. They drop steps that cannot change a value, fold
constants, and refuse whatever could pass the 64 bits that the back ends hold.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitexact.errors import TargetError
from bitexact.graph import Array, greatest, least, type_name
from bitexact.views import View

Bound = int | Array  # one for the tensor, or an int64 for each channel of the last axis

LONGEST_SHIFT = 63
FLOAT_TO_INTEGER_LIMIT = 2**50


@dataclass(eq=False, repr=False, slots=True)  # not frozen, which would treble the cost of making one
class Value:
    """One step, which never changes. Its operation and mode are named as in the arithmetic header."""

    operation: str
    operands: tuple["Value", ...] = ()
    low: Bound = 0
    high: Bound = 0
    mode: str | None = None
    precision: str | None = None  # "float32" or "float64"; integers have none
    view: View | None = None  # of a load
    data: Array | None = None  # of a constant or a lookup
    least: int = field(init=False)
    most: int = field(init=False)

    def __post_init__(self) -> None:
        self.least = self.low if isinstance(self.low, int) else int(least(self.low))
        self.most = self.high if isinstance(self.high, int) else int(greatest(self.high))

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    def equals(self, number: int) -> bool:
        return self.least == self.most == number

    def within(self, low: int, high: int) -> bool:
        return low <= self.least and self.most <= high

    def __add__(self, other: "Term") -> "Value":
        other = as_value(other)
        return self if other.equals(0) else _monotone("add", operator.add, self, other)

    def __sub__(self, other: "Term") -> "Value":
        other = as_value(other)
        return self if other.equals(0) else _monotone("subtract", operator.sub, self, other)

    def __mul__(self, other: "Term") -> "Value":
        other = as_value(other)
        return self if other.equals(1) else _monotone("multiply", operator.mul, self, other)

    def __lshift__(self, amount: "Term") -> "Value":
        amount = _shift_amount(amount)
        return self if amount.equals(0) else _monotone("shift_left", operator.lshift, self, amount)

    def __neg__(self) -> "Value":
        return constant(0) - self


Term = Value | int | Array


def integer_range(bits: int, signed: bool = True) -> tuple[int, int]:
    low = -(1 << (bits - 1)) if signed else 0
    return low, low + (1 << bits) - 1


def type_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return integer_range(8 * dtype.itemsize, dtype.kind == "i")


INT32, INT64 = integer_range(32), integer_range(64)


def constant(values: ArrayLike) -> Value:
    """A number, or one for each channel."""
    if type(values) is int:
        return _number(values)
    data = np.asarray(values)
    if data.dtype.kind == "f":
        is_one = data.size == 1 or (data.size and (data == data.flat[0]).all())
        return Value(
            "constant", precision=type_name(data.dtype), data=np.array(data.flat[0] if is_one else data)
        )
    if data.size == 1:
        return _number(int(data.item()))
    low, high = int(least(data)), int(greatest(data))
    if low == high:
        return _number(low)
    _check_constants(low, high)
    data = data.astype(np.int64)
    return Value("constant", low=data, high=data, data=data)


@lru_cache(1024)
def _number(number: int) -> Value:
    _check_constants(number, number)
    data = np.array(number, np.int64)
    data.flags.writeable = False
    return Value("constant", low=number, high=number, data=data)


def _check_constants(low: int, high: int) -> None:
    if low < INT64[0] or high > INT64[1]:
        raise TargetError("a constant passes the 64 signed bits that the kernels hold")


def as_value(term: Term) -> Value:
    return term if isinstance(term, Value) else constant(term)


def load(view: View, bounds: tuple[Bound, Bound] | None = None) -> Value:
    """The elements of a view, broadcast against the others. `bounds` must be provable."""
    if view.is_constant and view.size == 1:
        return constant(view.constant().reshape(()))
    if view.dtype.kind == "f":
        return Value("load", precision=type_name(view.dtype), view=view)
    if bounds is None and view.is_constant and view.size:
        assert view.buffer.data is not None
        bounds = int(view.buffer.data.min()), int(view.buffer.data.max())
    return Value("load", (), *(bounds or type_range(view.dtype)), view=view)


def position(count: int) -> Value:
    """The number of each of `count` elements, in row-major order."""
    return Value("position", low=0, high=max(count - 1, 0))


def shift_right(value: Value, amount: Term, rounding: str) -> Value:
    amount = _shift_amount(amount)
    if amount.equals(0):
        return value
    return _rounded("shift_right", operator.rshift, value, amount, rounding)


def divide(value: Value, divisor: Term, rounding: str) -> Value:
    divisor = as_value(divisor)
    if divisor.least < 1:
        raise TargetError(f"a divisor must be positive, not {divisor.least}")
    return value if divisor.equals(1) else _rounded("divide", operator.floordiv, value, divisor, rounding)


def minimum(a: Value, other: Term) -> Value:
    b = as_value(other)
    if _never_above(a, b):
        return a
    return _step("minimum", (a, b), _smaller(a.low, b.low), _smaller(a.high, b.high))


def maximum(a: Value, other: Term) -> Value:
    b = as_value(other)
    if _never_above(b, a):
        return a
    return _step("maximum", (a, b), _larger(a.low, b.low), _larger(a.high, b.high))


def fit(value: Value, lowest: Term, highest: Term, overflow: str) -> Value:
    """What a register of that range holds: `overflow` is wrap, saturate or saturate-to-zero."""
    low, high = as_value(lowest), as_value(highest)
    if _never_above(low, value) and _never_above(value, high):
        return value
    bounds = low.low, high.high
    if overflow == "wrap" and value.is_constant and low.is_constant and high.is_constant:
        exact, first, last = (np.asarray(term.data, object) for term in (value, low, high))
        return constant(np.asarray((exact - first) % (last - first + 1) + first, np.int64))
    if overflow == "saturate":
        bounds = (
            _smaller(_larger(value.low, low.low), high.low),
            _smaller(_larger(value.high, low.high), high.high),
        )
    return _step("fit", (value, low, high), *bounds, mode=overflow)


def clamp(value: Value, low: Term, high: Term) -> Value:
    return fit(value, low, high, "saturate")


def select_negative(test: Value, if_negative: Term, otherwise: Term) -> Value:
    a, b = as_value(if_negative), as_value(otherwise)
    if test.most < 0 or test.least >= 0:
        return a if test.most < 0 else b
    return _step("select_negative", (test, a, b), _smaller(a.low, b.low), _larger(a.high, b.high))


def assuming(value: Value, low: int, high: int) -> Value:
    """The value with tighter bounds, for steps whose results are thrown away wherever those do not hold."""
    lowest, highest = (_smaller(_larger(bound, low), high) for bound in (value.low, value.high))
    return value if value.within(low, high) else Value("add", (value, constant(0)), lowest, highest)


def differs(a: Value, b: Value) -> Value:
    """1 where the two differ, else 0."""
    return constant(0) if a is b else Value("differs", (a, b), 0, 1)


def bit_length(value: Value) -> Value:
    return _step("bit_length", (value,), max(value.least, 0).bit_length(), max(value.most, 0).bit_length())


def random_bits(key: int, counter: Value, bits: Term) -> Value:
    bits = _shift_amount(bits)
    return Value("random_bits", (constant(key), counter, bits), 0, (1 << bits.most) - 1)


def lookup(table: Array, index: Value) -> Value:
    """table[index], with the index held inside the table."""
    if index.is_constant:
        return constant(table[np.clip(index.low, 0, table.size - 1)])
    return Value("lookup", (index,), int(table.min()), int(table.max()), data=table.astype(np.int64))


def to_float(value: Value, precision: str) -> Value:
    if value.precision is None:
        return Value(f"to_{precision}", (value,), precision=precision)
    if value.precision == "float64" and precision == "float32":
        return Value("round_to_float32", (value,), precision=precision)
    return value


def float_step(operation: str, a: Value, b: Value, precision: str) -> Value:
    """A correctly rounded add, multiply, divide, minimum or maximum of values converted to `precision`."""
    exact = Value(f"float_{operation}", (to_float(a, precision), to_float(b, precision)), precision="float64")
    return to_float(exact, precision)


def fused_multiply_add(a: Value, b: Value, c: Value, precision: str) -> Value:
    return Value(
        f"fused_{precision}", tuple(to_float(term, precision) for term in (a, b, c)), precision=precision
    )


def to_integer(value: Value, rounding: str) -> Value:
    return Value("to_integer", (value,), -FLOAT_TO_INTEGER_LIMIT, FLOAT_TO_INTEGER_LIMIT, mode=rounding)


def is_nan(value: Value) -> Value:
    return Value("is_nan", (value,), 0, 1)


def in_order(results: Iterable[Value]) -> list[Value]:
    """Every step that the results need, each after its operands."""
    ordered: dict[Value, None] = {}
    pending = list(results)[::-1]
    while pending:
        for operand in pending[-1].operands:
            if operand not in ordered:
                pending.append(operand)
                break
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _never_above(a: Value, b: Value) -> bool:
    if a.most <= b.least or isinstance(a.high, int) or isinstance(b.low, int):
        return a.most <= b.least
    return bool((a.high <= b.low).all())


def _smaller(a: Bound, b: Bound) -> Bound:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else np.minimum(a, b)


def _larger(a: Bound, b: Bound) -> Bound:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else np.maximum(a, b)


def _shift_amount(term: Term) -> Value:
    amount = as_value(term)
    if not amount.within(0, LONGEST_SHIFT):
        worst = amount.least if amount.least < 0 else amount.most
        raise TargetError(f"a shift by {worst} bits is outside 0 to {LONGEST_SHIFT}")
    return amount


def _step(
    operation: str, operands: tuple[Value, ...], low: Bound, high: Bound, mode: str | None = None
) -> Value:
    is_fixed = operands[0].is_constant and all(operand.is_constant for operand in operands)
    if is_fixed and (low is high or np.all(low == high)):
        return constant(low)
    return Value(operation, operands, low, high, mode)


def _extremes(function: Callable[[Any, Any], Any], a: Value, b: Value) -> tuple[Bound, Bound]:
    """The bounds of a function that is monotone in each operand."""
    overall = [function(x, y) for x in (a.least, a.most) for y in (b.least, b.most)]
    low, high = min(overall), max(overall)
    ends = [[value.low] if value.is_constant else [value.low, value.high] for value in (a, b)]
    if INT64[0] <= low and high <= INT64[1]:
        if type(a.low) is type(a.high) is type(b.low) is type(b.high) is int:
            return low, high
        corners = [function(x, y) for x in ends[0] for y in ends[1]]
        return reduce(_smaller, corners), reduce(_larger, corners)
    # The worst of different channels need not meet, so look at each with unbounded integers.
    wide = [[np.atleast_1d(end).astype(object) for end in both] for both in ends]
    exact = np.stack(np.broadcast_arrays(*(function(x, y) for x in wide[0] for y in wide[1])))
    if exact.min() < INT64[0] or exact.max() > INT64[1]:
        bits = max(exact.max(), ~exact.min()).bit_length() + 1
        raise TargetError(f"a value could need {bits} bits, and the kernels hold 64")
    return exact.min(axis=0).astype(np.int64), exact.max(axis=0).astype(np.int64)


def _monotone(operation: str, function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    return _step(operation, (a, b), *_extremes(function, a, b))


def _rounded(operation: str, floor: Callable[[Any, Any], Any], a: Value, b: Value, rounding: str) -> Value:
    low, high = _extremes(floor, a, b)
    if rounding != "floor":
        high = _smaller(high + (high < INT64[1]), _larger(a.high, 0))
    return _step(operation, (a, b), low, high, rounding)
