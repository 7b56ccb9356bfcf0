"""The layers behind one observed result, as a model that can be run under any target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bitexact.compare.arrays import differences
from bitexact.compare.diagnosis.observation import ACCUMULATOR, Observation
from bitexact.compare.diagnosis.storage import Rows, parts
from bitexact.errors import InputError
from bitexact.graph import LEFT_OUT, Array, Shape
from bitexact.lowering import Lowered, lower
from bitexact.model import Model
from bitexact.program import Layer
from bitexact.rtl.layout_rules import Rules
from bitexact.simulator import Simulator
from bitexact.target import Target
from bitexact.target.schema import Settings
from bitexact.target.target import LayerFacts

Results = dict[int, Array]  # by position among the outputs, or ACCUMULATOR


@dataclass(frozen=True, eq=False)
class Unit:
    """The model's outputs are those of `layer`. Mostly that is its only layer."""

    model: Model
    layer: int
    target: Target  # the reference
    layout: Rules = field(default_factory=dict)  # of the vector set that it came from

    @cached_property
    def reference(self) -> Simulator:
        return self.model.compile(self.target)

    @property
    def record(self) -> Layer:
        return self.reference.layers[self.layer]

    @cached_property
    def has_state(self) -> bool:
        return bool(self.lowered(self.target).program.states)

    def lowered(self, target: Target) -> Lowered:
        return lower(self.model.graph, target, len(self.model.operators))

    def settings(self, target: Target) -> list[tuple[Layer, Settings]]:
        """Of each layer. Lowering records only those of layers with weights."""
        layers = [
            layer for layer in self.lowered(target).layers if layer.operator != LEFT_OUT and layer.inputs
        ]
        facts = (
            LayerFacts(layer.operator, layer.index, layer.inputs[0].dtype.name, None) for layer in layers
        )
        return [
            (layer, layer.settings or target.settings_for(own))
            for layer, own in zip(layers, facts, strict=True)
        ]

    def with_input_shape(self, shape: Shape) -> "Unit":
        tensors = list(self.model.graph.tensors)
        (source,) = self.model.inputs
        tensors[source.index] = replace(source, shape=shape)
        return replace(
            self, model=replace(self.model, graph=replace(self.model.graph, tensors=tuple(tensors)))
        )

    def run(self, sim: Simulator, inputs: Sequence[Array], positions: Collection[int] = ()) -> Results:
        """Every output, and the accumulators if `positions` asks for them."""
        if ACCUMULATOR not in positions:
            return dict(enumerate(sim.run_many(*inputs)))
        trace = sim.trace_many(*inputs, layers=[self.layer])
        if (sums := trace.layers[self.layer].accumulator) is None:
            raise InputError(f"layer {self.layer} has no accumulator under {sim.target.name}")
        return {ACCUMULATOR: sums, **dict(enumerate(trace.tensors[tensor.index] for tensor in sim.outputs))}

    def gives(self, inputs: Sequence[Rows], expected: dict[int, Rows]) -> bool:
        """Whether the reference target makes just these results of these inputs."""
        self.reference.reset()
        for part in parts(*expected.values(), *inputs):
            results = self.run(self.reference, [rows[part] for rows in inputs], expected)
            for position, rows in expected.items():
                due = rows[part]
                if results[position].shape != due.shape or differences(results[position], due).any():
                    return False
        return True

    def misses(
        self, sim: Simulator, inputs: Sequence[Rows], seen: Sequence[Observation], enough: int = 1
    ) -> int:
        """How many known values the simulator does not reproduce. Counting can stop at `enough`."""
        count = 0
        sim.reset()
        for part in parts(*(each.expected for each in seen), *inputs):
            results = self.run(sim, [rows[part] for rows in inputs], [each.position for each in seen])
            count += sum(int(each.wrong(part, results[each.position]).sum()) for each in seen)
            if count >= enough:
                break
        return count


@dataclass(frozen=True, eq=False)
class Replay:
    """Stimuli for a unit, with a leading axis on each input."""

    unit: Unit
    inputs: list[Array]
    origin: str
