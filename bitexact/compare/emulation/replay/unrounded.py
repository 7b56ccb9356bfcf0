"""What a layer's steps would give for some of its outputs, if nothing rounded and nothing overflowed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.compare.emulation.replay.formulas import apply, widened
from bitexact.compare.emulation.replay.program import Replay
from bitexact.graph import Array, Shape
from bitexact.program import Convolution, Map, Pair
from bitexact.steps import Value
from bitexact.views import View

FLOAT32_SLACK = 2.0**-22  # of a factor that took up to four float32 operations to derive
MULTIPLIER_SLACK = 2  # in its last place: a mean's multiplier is rounded twice

_CONVERSIONS = ("to_float32", "to_float64", "round_to_float32")
_SUMS = {"add": 1, "float_add": 1, "subtract": -1}
_EXTREMES = ("minimum", "maximum", "float_minimum", "float_maximum")


@dataclass(frozen=True)
class Unrounded:
    actual: Array  # with the rounding
    value: Array
    slack: Any = 0.0  # how far the precision of the multipliers can have moved `value`
    varies: bool = True  # with the stimulus
    directed: Any = False  # its last rounding is not to the nearest
    overflowed: Any = False

    @classmethod
    def exactly(cls, actual: Array, *, varies: bool) -> "Unrounded":
        return cls(actual, actual.astype(np.float64), varies=varies)


class Unrounder:
    """Follows single elements back through the primitives that a replay ran last."""

    def __init__(self, replay: Replay, codes: Pair) -> None:
        self._replay, self._codes = replay, codes

    def at(self, view: View, stimuli: Array, places: Array) -> Unrounded:
        return self._load(view, view.shape, stimuli, places)

    def _load(self, view: View, shape: Shape, stimuli: Array, places: Array) -> Unrounded:
        coordinates = np.unravel_index(places, shape or (1,))[len(shape or (1,)) - len(view.shape) :]
        coordinates = tuple(along * (size > 1) for along, size in zip(coordinates, view.shape, strict=True))
        stored = self._replay.read(view)
        actual = widened(stored[(stimuli * (len(stored) > 1), *coordinates)])
        found = Unrounded.exactly(actual, varies=not view.is_constant)
        strided = (along * stride for along, stride in zip(coordinates, view.strides, strict=True))
        addresses = sum(strided, np.full(places.shape, view.offset))
        for writer in () if view.indices else self._replay.latest:
            if isinstance(writer, Map | Convolution) and writer.output.buffer is view.buffer:
                own = _places_in(writer.output, addresses)
                found = _where(own >= 0, self._result(writer, stimuli, np.maximum(own, 0)), found)
        return found

    def _result(self, writer: Map | Convolution, stimuli: Array, places: Array) -> Unrounded:
        known: dict[Value, Unrounded] = {}
        for step in steps.in_order([writer.result]):
            if step.operands:
                known[step] = self._apply(step, [known[operand] for operand in step.operands])
            elif step.data is not None:
                values = step.data[places % step.data.size] if step.data.ndim else step.data
                known[step] = Unrounded.exactly(widened(values), varies=False)
            elif step.view is None:
                known[step] = Unrounded.exactly(places, varies=False)
            elif isinstance(writer, Convolution):
                exact, held = self._replay.sums[writer.accumulators.buffer](stimuli, places)
                known[step] = Unrounded(held, exact.astype(np.float64), overflowed=held != exact)
            else:
                known[step] = self._load(step.view, writer.output.shape, stimuli, places)
        return known[writer.result]

    def _apply(self, step: Value, operands: Sequence[Unrounded]) -> Unrounded:
        actual, name = apply(step, [one.actual for one in operands]), step.operation
        if name == "random_bits":
            return Unrounded(actual, np.zeros(()))
        if not any(one.varies for one in operands):
            return Unrounded.exactly(actual, varies=False)
        a, b, c = (*operands, operands[-1], operands[-1])[:3]
        if name in _SUMS:
            result = _sum(a, b, _SUMS[name])
        elif name in ("multiply", "float_multiply"):
            result = _product(a, b)
        elif name == "fused_float32":
            result = _sum(_product(a, b), c, 1)
        elif name in ("shift_left", "shift_right"):
            result = _scaled(a, 2.0 ** (b.value if name == "shift_left" else -b.value))
        elif name in ("divide", "float_divide"):
            result = _scaled(a, 1 / b.value)
        elif name in _EXTREMES:
            result = _where((a.value < b.value) == name.endswith("minimum"), a, b)
        elif name == "select_negative":
            result = _where(a.actual < 0, b, c)
        elif name == "fit":
            result = self._fit(step, a, b.value, c.value, actual)
        elif name in (*_CONVERSIONS, "to_integer"):
            result = a
        else:
            return Unrounded.exactly(actual, varies=True)
        if name in ("shift_right", "divide", "to_integer"):
            result = replace(result, directed=not str(step.mode).startswith("ties"))
        return replace(result, actual=actual, varies=True)

    def _fit(self, step: Value, source: Unrounded, low: Array, high: Array, actual: Array) -> Unrounded:
        """A clamp within the output's codes belongs to the operator. Any other limit is a register's."""
        if step.mode == "saturate" and step.within(*self._codes):
            return replace(source, value=np.clip(source.value, low, high))
        return replace(source, overflowed=source.overflowed | (actual != source.actual))


def _sum(a: Unrounded, b: Unrounded, sign: int) -> Unrounded:
    slack = (
        a.slack
        + b.slack
        + sum(FLOAT32_SLACK * abs(one.value) for one in (a, b) if one.actual.dtype.kind == "f")
    )
    return _joined(a, b, a.value + sign * b.value, slack)


def _product(a: Unrounded, b: Unrounded) -> Unrounded:
    value = a.value * b.value
    slack = a.slack * abs(b.value) + b.slack * abs(a.value) + FLOAT32_SLACK * abs(value)
    for factor, other in ((a, b), (b, a)):
        if not factor.varies and factor.actual.dtype.kind == "i":
            slack = slack + MULTIPLIER_SLACK * abs(other.value)
    return _joined(a, b, value, slack)


def _joined(a: Unrounded, b: Unrounded, value: Array, slack: Array) -> Unrounded:
    return Unrounded(value, value, slack, True, a.directed | b.directed, a.overflowed | b.overflowed)


def _scaled(source: Unrounded, factor: Array) -> Unrounded:
    return replace(source, value=source.value * factor, slack=source.slack * abs(factor))


def _where(test: Array, a: Unrounded, b: Unrounded) -> Unrounded:
    if test.all():
        return a
    parts = ("actual", "value", "slack", "directed", "overflowed")
    return Unrounded(**{name: np.where(test, getattr(a, name), getattr(b, name)) for name in parts})


def _places_in(region: View, addresses: Array) -> Array:
    """Which element of a region lies at each address of its buffer; -1 for none."""
    if region.is_dense and region.size == region.buffer.size:
        return addresses
    every = View.of(np.arange(region.buffer.size)).buffer
    places = np.full(region.buffer.size, -1)
    places[replace(region, buffer=every).constant().ravel()] = np.arange(region.size)
    return places[addresses]
