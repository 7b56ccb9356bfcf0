"""Traces. A traced program is the plain one with more outputs, so it runs the same kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.errors import InputError
from bitexact.graph import Array, Graph
from bitexact.lowering import Lowered
from bitexact.program import Counter, Layer, Map, Program
from bitexact.views import View

Key = tuple[str, int]  # what is traced, and the number of its tensor or layer
# From checked inputs, and whether the results are to keep an axis of stimuli, to outputs and total counts.
Run = Callable[[Sequence[Array], bool], tuple[list[Array], list[int]]]

_LIMITS = ("before_clamp", "wraps", "saturations")


class _OnDemand:
    """Results, or the function that gives them. A copy or a pickle holds the results."""

    def __init__(self, source: dict[Key, Any] | Callable[[], dict[Key, Any]]) -> None:
        self._source = source

    def results(self) -> dict[Key, Any]:
        source = self._source
        self._source = source = source if isinstance(source, dict) else source()
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnDemand, (self.results(),)


@dataclass(frozen=True)
class LayerTrace:
    """What a layer does not have is None."""

    index: int
    operator: str
    bit_exact: bool  # False from a float reduction or a libm function on
    accumulator: Array | None = field(repr=False)
    multiplier: Array | None = field(repr=False)
    shift: Array | None = field(repr=False)  # the total right shift
    scale: Array | None = field(repr=False)  # where the target scales in floating point
    overflows: int  # outputs whose sum the accumulator, or a partial sum, could not hold
    _limits: _OnDemand = field(repr=False, compare=False)

    @property
    def before_clamp(self) -> Array | None:
        return self._limits.results().get(("before_clamp", self.index))

    @property
    def wraps(self) -> int:
        """Outputs that wrapped in a step after the accumulator."""
        return int(self._limits.results().get(("wraps", self.index), 0))

    @property
    def saturations(self) -> int:
        """Outputs that a clamp or a saturating step changed."""
        return int(self._limits.results().get(("saturations", self.index), 0))


class Tensors(Mapping[int | str, Array]):
    """Arrays by tensor index or by name. It iterates over the indices."""

    def __init__(self, arrays: Mapping[int, Array], graph: Graph) -> None:
        self._arrays, self._graph = arrays, graph

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index in self._arrays:
            indices.setdefault(self._graph.tensors[index].name, []).append(index)
        return indices

    def __getitem__(self, key: int | str) -> Array:
        if not isinstance(key, str):
            return self._arrays[key]
        matches = self._by_name.get(key, [])
        if len(matches) > 1:
            raise InputError(f"tensors {matches} are all named {key!r}; use an index")
        if not matches:
            raise KeyError(key)
        return self._arrays[matches[0]]

    def __iter__(self) -> Iterator[int]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


@dataclass(frozen=True)
class Trace:
    target: str
    tensors: Tensors
    layers: Sequence[LayerTrace]  # by layer number; one that was not asked for holds only its operands


@dataclass
class _Probes:
    """What one program gives a trace."""

    outputs: dict[Key, View] = field(default_factory=dict)
    counters: dict[Key, Counter] = field(default_factory=dict)
    maps: list[Map] = field(default_factory=list)

    def program(self, plain: Program) -> Program:
        return replace(
            plain,
            outputs=tuple(self.outputs.values()),
            primitives=(*plain.primitives, *self.maps),
            counters=(*self.counters.values(), *plain.counters),
        )

    def read(self, outputs: Sequence[Array], counts: Sequence[int]) -> dict[Key, Any]:
        return dict(zip(self.outputs, outputs, strict=True)) | dict(zip(self.counters, counts, strict=False))

    def watch_limits(self, layer: Layer) -> None:
        if layer.before_clamp is None:
            return
        counts = []
        for name, flags in (("wraps", layer.wrapped), ("saturations", layer.saturated)):
            if flags:
                self.counters[name, layer.index] = Counter()
                counts.append((self.counters[name, layer.index], reduce(steps.maximum, flags)))
        dtype = np.int32 if layer.before_clamp.within(*steps.INT32) else np.int64
        self.outputs["before_clamp", layer.index] = output = View.new(layer.outputs[0].shape, dtype)
        self.maps.append(
            Map(layer.computed_as(output) if layer.computed_as else output, layer.before_clamp, tuple(counts))
        )


class Tracer:
    """The programs that trace some layers, or all, and the way from their results to a Trace.

    Following every value up to its clamp costs several runs, and is seldom wanted. Where a run is
    `repeatable`, that is left to a second program, which runs on a copy of the inputs when it is asked for.
    """

    def __init__(
        self,
        graph: Graph,
        lowered: Lowered,
        target: str,
        chosen: Sequence[int] | None,
        repeatable: bool = False,
    ) -> None:
        self._graph, self._layers, self._target, self._plain = graph, lowered.layers, target, lowered.program
        for index in chosen or ():
            if index not in range(len(lowered.layers)):
                raise InputError(f"there is no layer {index!r}; the last is {len(lowered.layers) - 1}")
        layers = (
            lowered.layers if chosen is None else [lowered.layers[index] for index in dict.fromkeys(chosen)]
        )
        touched = {tensor.index for layer in layers for tensor in (*layer.inputs, *layer.outputs)}
        self._first = _Probes()
        self._second = _Probes() if repeatable else self._first
        for index, view in lowered.tensors.items():
            if chosen is None or index in touched:
                self._first.outputs["tensor", index] = view
        for layer in layers:
            if layer.accumulators:
                self._first.outputs["accumulator", layer.index] = layer.accumulators
            if layer.accumulator_overflows:
                self._first.counters["overflows", layer.index] = layer.accumulator_overflows
            self._second.watch_limits(layer)
        self.program = self._first.program(self._plain)
        self._run_first: Run | None = None
        self._run_second: Run | None = None

    def trace(self, prepare: Callable[[Program], Run], inputs: Sequence[Array], *, stacked: bool) -> Trace:
        self._run_first = self._run_first or prepare(self.program)
        found = self._first.read(*self._run_first(inputs, stacked))
        if self._second is self._first:
            limits = _OnDemand({key: value for key, value in found.items() if key[0] in _LIMITS})
        else:
            limits = _OnDemand(partial(self._repeat, prepare, [array.copy() for array in inputs], stacked))

        def operand(layer: Layer, name: str) -> Array | None:
            return layer.operands[name].values.copy() if name in layer.operands else None

        layers = [
            LayerTrace(
                layer.index,
                layer.operator,
                layer.bit_exact,
                found.get(("accumulator", layer.index)),
                operand(layer, "multiplier"),
                operand(layer, "shift"),
                operand(layer, "scale"),
                found.get(("overflows", layer.index), 0),
                limits,
            )
            for layer in self._layers
        ]
        tensors = {index: array for (kind, index), array in found.items() if kind == "tensor"}
        return Trace(self._target, Tensors(tensors, self._graph), layers)

    def _repeat(
        self, prepare: Callable[[Program], Run], inputs: Sequence[Array], stacked: bool
    ) -> dict[Key, Any]:
        self._run_second = self._run_second or prepare(self._second.program(self._plain))
        return self._second.read(*self._run_second(inputs, stacked))


def counting_overflows(lowered: Lowered) -> tuple[Program, list[int]]:
    """The plain program with counters of overflows and wraps first, and the layer that each belongs to."""
    counters, extra = {}, []
    for layer in lowered.layers:
        if layer.accumulator_overflows:
            counters[layer.accumulator_overflows] = layer.index
        if layer.wrapped:
            counter, wrapped = Counter(), reduce(steps.maximum, layer.wrapped)
            counters[counter] = layer.index
            extra.append(Map(View.new(layer.outputs[0].shape, np.int8), wrapped, ((counter, wrapped),)))
    plain = lowered.program
    program = replace(plain, primitives=(*plain.primitives, *extra), counters=(*counters, *plain.counters))
    return program, list(counters.values())
