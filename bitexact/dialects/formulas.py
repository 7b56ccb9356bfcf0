"""Element-wise arithmetic for dialects: written as the original writes it, and run on the back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bitexact import steps
from bitexact.graph import Array
from bitexact.lowering.formula import Formula
from bitexact.ops.chain import Node, Where, apply
from bitexact.steps import Value

SMALL = 2**20


@dataclass(frozen=True)
class Float32:
    """A step whose operators are float32 ones: each is rounded, and none is fused."""

    value: Value

    def __add__(self, other: "Term") -> "Float32":
        return self._step("add", other)

    def __sub__(self, other: "Term") -> "Float32":
        return self + Float32(_value(other)) * -1

    def __mul__(self, other: "Term") -> "Float32":
        return self._step("multiply", other)

    def __truediv__(self, other: "Term") -> "Float32":
        return self._step("divide", other)

    def fused(self, factor: "Term", addend: "Term") -> "Float32":
        """self * factor + addend, rounded once."""
        return Float32(steps.fused_multiply_add(self.value, _value(factor), _value(addend), "float32"))

    def clamp(self, low: "Term", high: "Term") -> "Float32":
        return self._step("minimum", high)._step("maximum", low)

    def rounded(self, rounding: str) -> Value:
        return steps.to_integer(steps.to_float(self.value, "float32"), rounding)

    def whole(self, rounding: str, *, is_small: bool = False) -> "Float32":
        """Rounded, as a float. Where nothing past `SMALL` can occur or matter, 32 bits do it faster."""
        rounded = self.rounded(rounding)
        return Float32(steps.clamp(rounded, -SMALL, SMALL) if is_small else rounded)

    def _step(self, operation: str, other: "Term") -> "Float32":
        return Float32(steps.float_step(operation, self.value, _value(other), "float32"))


Term = Float32 | Value | float | np.floating[Any]


def evaluate(
    name: str,
    build: Callable[..., Value | Float32],
    operands: Mapping[str, Any],
    dtype: DTypeLike,
    where: Where,
) -> Any:
    """`build` of the broadcast operands. NaN in the first is refused; the others must be checked already."""
    arrays: dict[str, Array | Node] = {
        key: operand if isinstance(operand, Node) else np.asarray(operand)
        for key, operand in operands.items()
    }
    not_nan = (0,) if next(iter(arrays.values())).dtype.kind == "f" else ()
    formula = Formula(name, lambda *values: _value(build(*values)), not_nan)
    return apply("FORMULA", arrays, {}, (dtype, None), {"formula": formula}, where)


def wrapped_to_int32(value: Value) -> Value:
    return steps.fit(value, *steps.INT32, "wrap")


def _value(term: Term) -> Value:
    if isinstance(term, Float32):
        return term.value
    return term if isinstance(term, Value) else steps.constant(np.float32(term))
