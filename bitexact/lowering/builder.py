"""What a lowering function works with: checked access to its operands, and ways to emit primitives."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from bitexact import steps
from bitexact.errors import ModelError, TargetError, UnsupportedError
from bitexact.graph import ABSENT, Array, Graph, Operator, Shape, Tensor, type_name
from bitexact.lowering.scales import quantization_of
from bitexact.program import Counter, HostCall, Layer, Map, Primitive, State
from bitexact.steps import Value
from bitexact.target import Target
from bitexact.target.fields import one_of
from bitexact.target.schema import Settings
from bitexact.target.target import LayerFacts
from bitexact.views import View, check_shape

BYTES = ("int8", "uint8")
CODES = (*BYTES, "int16", "uint16")
SIGNED_CODES = ("int8", "int16")
INDICES = ("int32", "int64")
INTEGERS = (*CODES, "uint32", *INDICES)
ELEMENTS = (*INTEGERS, "float32", "float64")

MAX_FOLDED_ELEMENTS = 1 << 24

Lowering = Callable[["LayerBuilder"], None]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*kinds: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclass(frozen=True)
class Activation:
    """A tensor with its inferred shape, and the dense view that holds it."""

    tensor: Tensor
    view: View
    bounds: tuple[int, int] | None = None  # where they are known to be tighter than the type's
    late_bias: tuple[Array, Array] | None = None  # that bare sums still lack, and their folded zero point

    @property
    def shape(self) -> Shape:
        return self.view.shape


def checked_type(tensor: Tensor, types: Collection[str] | None = None) -> Tensor:
    if tensor.unsupported:
        raise UnsupportedError(f"tensor {tensor.index} {tensor.unsupported}, which is not supported")
    types = ELEMENTS if types is None else types
    if type_name(tensor.dtype) in types:
        return tensor
    advice = "; only quantized layers can be simulated" if tensor.dtype.kind == "f" else ""
    raise UnsupportedError(f"tensor {tensor.index} is {tensor.dtype}, not {' or '.join(types)}{advice}")


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank


class ProgramBuilder:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.primitives: list[Primitive] = []
        self.checks: list[Counter] = []
        self.known: dict[int, Activation] = {}
        self.states: dict[Hashable, State] = {}
        self.inexact: set[int] = set()  # tensors outside the bit-exact claim
        for index in graph.inputs:
            tensor = checked_type(graph.tensors[index])
            self.known[index] = Activation(replace(tensor, data=None), View.new(tensor.shape, tensor.dtype))

    def find(self, index: int) -> Activation:
        if index not in self.known:
            tensor = checked_type(self.graph.tensors[index])
            if tensor.data is None and 0 not in tensor.shape:
                raise ModelError(f"tensor {index} is read before anything writes it")
            shape = check_shape(tensor.shape)
            data = np.zeros(shape, tensor.dtype) if tensor.data is None else tensor.data
            self.known[index] = Activation(tensor, View.of(data))
        return self.known[index]


class LayerBuilder:
    def __init__(self, program: ProgramBuilder, operator: Operator) -> None:
        self.operator, self.options = operator, operator.options
        self.record = Layer(operator.index, operator.kind, options=dict(operator.options))
        self.weight_scales: str | None = None  # a layer with weights says, before it reads its settings
        self.bias_type: str | None = None  # likewise
        self.settings_of = operator.kind  # what overrides take the layer for
        self.used_steps = False
        self.random_streams = 0
        self._program = program
        self._inputs: dict[int, Tensor] = {}
        self._outputs: dict[int, Tensor] = {}
        self._methods_checked = False

    @cached_property
    def settings(self) -> Settings:
        facts = LayerFacts(
            self.settings_of, self.operator.index, self.input_type, self.weight_scales, self.bias_type
        )
        return self._program.target.settings_for(facts)

    @property
    def input_type(self) -> str:
        return type_name(self._inputs[min(self._inputs)].dtype) if self._inputs else ""

    def method(self, *others: str) -> str:
        """Which algorithm the target picks, of "reference" and the others that this operator has."""
        self._methods_checked = True
        return str(one_of(("reference", *others))(self.settings["method"], "method"))

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != ABSENT

    def input(
        self, position: int, types: Collection[str] | None = None, rank: int | None = None
    ) -> Activation:
        found = self._find(position, types)
        if rank is not None and len(found.shape) != rank:
            raise ModelError(f"input {position} has shape {list(found.shape)}, and needs {rank} axes")
        self._inputs[position] = found.tensor
        return found

    def weights(self, position: int, types: Collection[str]) -> Activation:
        """Constant weights are an operand of the layer; computed ones are an input."""
        found = self._find(position, types)
        return found if found.view.is_constant else self.input(position)

    def constant(self, position: int, types: Collection[str] | None) -> Activation:
        found = self._find(position, types)
        if not found.view.is_constant:
            raise UnsupportedError(
                f"input {position} is computed at run time, and only a constant is supported"
            )
        return found

    def integers(self, position: int, name: str, count: int | None = None) -> list[int]:
        """A small constant such as a shape or a list of axes, which is recorded as the option `name`."""
        values: list[int] = self.constant(position, INDICES).view.constant().reshape(-1).tolist()
        if count not in (None, len(values)):
            raise ModelError(f"its {name} has {len(values)} entries, and needs {count}")
        self.record.options[name] = values
        return values

    def output(self, types: Collection[str] | None = None, position: int = 0) -> Tensor:
        """The output's type and quantization. Its shape is for the lowering to find."""
        if position >= len(self.operator.outputs):
            raise ModelError(f"output {position} is missing")
        return checked_type(self._program.graph.tensors[self.operator.outputs[position]], types)

    def emit(self, primitive: Primitive) -> None:
        self._program.primitives.append(primitive)

    def map(
        self, result: Value, shape: Sequence[int], dtype: DTypeLike, *refusals: tuple[Value, str]
    ) -> View:
        """A new tensor of results. The run fails with a refusal's message wherever its value is 1."""
        output = View.new(shape, dtype)
        assert result.precision or result.within(*steps.type_range(output.dtype))
        place = f"layer {self.operator.index} ({self.operator.kind})"
        counts = tuple(
            (Counter(f"{place}: {message}"), flag) for flag, message in refusals if not flag.equals(0)
        )
        self._program.checks += [counter for counter, _ in counts]
        self.emit(Map(output, result, counts))
        return output

    def compute(self, result: Value, shape: Sequence[int], dtype: DTypeLike) -> Value:
        """Stores an inner result, so that it is computed once and in a primitive of its own."""
        return steps.load(self.map(result, shape, dtype), (result.least, result.most))

    def host(
        self,
        function: Callable[..., Array],
        inputs: Sequence[View],
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        exact: bool,
    ) -> View:
        """Float work in NumPy. It is `exact` if it is correctly rounded, so that every machine agrees."""
        output = View.new(shape, dtype)
        self.record.bit_exact &= exact
        if all(view.is_constant for view in inputs):
            with np.errstate(all="ignore"):
                return View.of(
                    np.asarray(function(*(view.constant() for view in inputs)), dtype).reshape(shape)
                )
        self.emit(HostCall(output, tuple(map(self.dense, inputs)), function))
        return output

    def has_state(self, key: Hashable) -> bool:
        return key in self._program.states

    def read_state(self, key: Hashable, initial: Array | None = None) -> View:
        """What was last written under `key`, in this run or the one before. After a reset it is `initial`."""
        if key not in self._program.states:
            if initial is None:
                raise ModelError(f"variable {key!r} is read before anything writes it")
            before = View.new(initial.shape, initial.dtype)
            self._program.states[key] = State(before, before, initial)
        return self._program.states[key].after

    def write_state(self, key: Hashable, view: View) -> None:
        state = self._program.states[key]
        if (view.shape, view.dtype) != (state.before.shape, state.before.dtype):
            raise ModelError("it changes the shape or type of a state")
        self._program.states[key] = replace(state, after=self.dense(view))

    def variable(self, position: int, types: Collection[str], shape: Shape) -> Activation:
        """An input that this layer alone keeps between runs. As in the runtimes, only int8 starts offset."""
        tensor = checked_type(self._program.graph.tensors[self._link(position)], types)
        if not tensor.is_variable or self.has_state(tensor.index):
            raise ModelError(f"input {position} must be a variable tensor that no other layer has")
        offset = quantization_of(tensor)[1] if tensor.dtype == np.int8 else 0
        # It takes no memory yet: the layer may still be refused.
        initial = np.broadcast_to(tensor.dtype.type(offset), check_shape(shape))
        return Activation(replace(tensor, shape=shape, data=None), self.read_state(tensor.index, initial))

    def update(self, variable: Activation, view: View) -> None:
        """Gives a variable its value for the next run, which is also the one that a trace shows."""
        view = self.dense(view).reshape(variable.shape)
        self.write_state(variable.tensor.index, view)
        self._program.known[variable.tensor.index] = replace(variable, view=view)

    def dense(self, view: View) -> View:
        if view.is_dense and view.size:
            return view
        if view.is_constant and view.size <= max(view.buffer.size, MAX_FOLDED_ELEMENTS):
            return View.of(view.constant())
        return self.assemble(view.shape, view.dtype, [(lambda whole: whole, view)])

    def assemble(
        self, shape: Sequence[int], dtype: DTypeLike, parts: Sequence[tuple[Callable[[View], View], View]]
    ) -> View:
        """A new tensor, into whose regions the views are copied in order. Constants are copied at once."""
        output = View.new(shape, dtype)
        if output.size > MAX_FOLDED_ELEMENTS or not all(source.is_constant for _, source in parts):
            for region, source in parts:
                self.emit(Map(region(output), Value("load", view=source)))
            return output
        places, folded = View.of(np.arange(output.size).reshape(output.shape)), np.zeros(output.size, dtype)
        for region, source in parts:
            folded[region(places).constant()] = source.constant()
        return View.of(folded.reshape(output.shape))

    def finish(self, view: View, position: int = 0, *, sums: Value | None = None) -> None:
        """Makes a view the operator's output. Bare `sums` have the type that the target gave them."""
        declared, view = self.output(position=position), self.dense(view)
        if view.dtype != declared.dtype and sums is None:
            raise ModelError(f"its output is declared {declared.dtype}, and it makes {view.dtype}")
        data: Array | None = view.constant() if view.is_constant else None
        self._outputs[position] = tensor = replace(declared, shape=view.shape, dtype=view.dtype, data=data)
        self._program.known[tensor.index] = Activation(
            tensor, view, (sums.least, sums.most) if sums else None
        )

    def leave_bias(self, bias: Array, folded_zero_point: Array) -> None:
        """Hands the steps of a later layer what this one's bare sums do not hold."""
        index, known = self.output().index, self._program.known
        known[index] = replace(known[index], late_bias=(bias, folded_zero_point))

    def finish_with(self, result: Value, shape: Sequence[int], *refusals: tuple[Value, str]) -> None:
        self.finish(self.map(result, shape, self.output().dtype, *refusals))

    def finished(self) -> Layer:
        if len(self._outputs) != len(self.operator.outputs):
            raise ModelError(f"it lists {len(self.operator.outputs)} outputs, and makes {len(self._outputs)}")
        if not self._methods_checked:
            self.method()
        if self.settings["steps"] is not None and not self.used_steps:
            raise TargetError("steps: this layer has no place for them; narrow the override that gives them")
        self.record.inputs = tuple(tensor for _, tensor in sorted(self._inputs.items()))
        self.record.outputs = tuple(tensor for _, tensor in sorted(self._outputs.items()))
        self.record.bit_exact &= self._program.inexact.isdisjoint(self.operator.inputs)
        if not self.record.bit_exact:
            self._program.inexact.update(self.operator.outputs)
        return self.record

    def _link(self, position: int) -> int:
        if not self.has_input(position):
            raise ModelError(f"input {position} is missing")
        return self.operator.inputs[position]

    def _find(self, position: int, types: Collection[str] | None) -> Activation:
        if self._program.graph.tensors[self._link(position)].is_variable:
            raise UnsupportedError(f"input {position} is a variable tensor, which is not supported here")
        found = self._program.find(self._link(position))
        checked_type(found.tensor, types)
        if position in self.operator.quantizations:
            return replace(
                found, tensor=replace(found.tensor, quantization=self.operator.quantizations[position])
            )
        return found
