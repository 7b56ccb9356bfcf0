"""Walks a graph, and hands each operator to its lowering function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bitexact.errors import Error, ModelError, TargetError, UnsupportedError
from bitexact.graph import LEFT_OUT, Graph, Tensor
from bitexact.lowering import (  # noqa: F401 (importing them registers their operators)
    activations,
    convert,
    elementwise,
    formula,
    lookups,
    mac,
    movement,
    pooling,
    recurrent,
    resize,
    slicing,
    softmax,
    stages,
    variables,
)
from bitexact.lowering.adapted import AdaptedLayer
from bitexact.lowering.builder import LOWERINGS, ProgramBuilder
from bitexact.lowering.onnxruntime import lower_by_method
from bitexact.program import Layer, Program
from bitexact.target import Target
from bitexact.target.fields import nearest
from bitexact.views import Buffer, View


@dataclass(frozen=True)
class Lowered:
    program: Program
    layers: tuple[Layer, ...]
    outputs: tuple[Tensor, ...]
    tensors: dict[int, View]  # the inputs, and all that operators make, by index
    makers: dict[Buffer, int]  # the layer that writes each buffer
    refusal: ModelError | None = None  # why a partial lowering stopped


def lower(graph: Graph, target: Target, until: int, *, partial: bool = False) -> Lowered:
    """Lowers the operators before `until`. If `partial`, stops at an unsupported one instead of raising."""
    check_target(target, len(graph.operators))
    builder = ProgramBuilder(graph, target)
    inputs = tuple(builder.find(index).view for index in graph.inputs)
    layers: list[Layer] = []
    multiplies: dict[int, bool] = {}
    makers: dict[Buffer, int] = {}
    refusal = None
    for operator in (*graph.operators[:until], *([] if partial else graph.feedback_after(until))):
        try:
            layer, first = AdaptedLayer(builder, operator), len(builder.primitives)
            layers.append(_lower_layer(layer))
            makers |= {buffer: operator.index for own in builder.primitives[first:] for buffer in own.writes}
            if operator.kind != LEFT_OUT:  # what such a layer was is not known
                multiplies[operator.index] = layer.weight_scales is not None
        except Error as error:
            place = f"layer {operator.index} ({operator.kind})"
            if isinstance(error, TargetError):
                raise TargetError(f"{target.origin}: {place}: {error}") from None
            if not isinstance(error, UnsupportedError):
                raise type(error)(f"{place}: {error}") from None
            hint = f"; --until {operator.index} (until= in Python) stops before it" if operator.index else ""
            if operator.index >= until:
                hint = "; earlier layers need it for their state"
            refusal = UnsupportedError(f"{place}: {error}{hint}")
            if not partial:
                raise refusal from None
            break
    _check_named_layers(target, graph, multiplies)
    del layers[until:]
    outputs = [builder.find(index) for index in graph.outputs_before(len(layers))]
    program = Program(
        inputs,
        tuple(output.view for output in outputs),
        tuple(builder.primitives),
        tuple(builder.checks),
        tuple(builder.states.values()),
    )
    made = [*graph.inputs, *(tensor.index for layer in layers for tensor in layer.outputs)]
    made += [index for index in builder.known if graph.tensors[index].is_variable]
    tensors = {index: builder.find(index).view for index in (*made, *graph.outputs_before(len(layers)))}
    declared = tuple(output.tensor for output in outputs)
    return Lowered(program, tuple(layers), declared, tensors, makers, refusal)


def check_target(target: Target, layer_count: int | None = None) -> None:
    """An override that can match nothing is a mistake, and would pass unseen."""
    for override in target.overrides:
        for kind in override.conditions.get("operators", ()):
            if kind not in LOWERINGS and kind != "MAC" and kind not in _restatements():
                kinds = [*(LOWERINGS | _restatements()), "MAC"]
                raise TargetError(
                    f"{override.origin}.operators: there is no '{kind}'; {nearest(kind, kinds)}"
                )
        for layer in override.conditions.get("layers", ()):
            if layer_count is not None and layer >= layer_count:
                raise TargetError(
                    f"{override.origin}.layers: there is no layer {layer}; the nearest is {layer_count - 1}"
                )


def _check_named_layers(target: Target, graph: Graph, multiplies: Mapping[int, bool]) -> None:
    """A layer number that is off by one must not leave its settings silently unused."""
    for override in target.overrides:
        numbers, kinds = override.conditions.get("layers"), override.conditions.get("operators")
        if not numbers or not multiplies.keys() >= set(numbers):
            continue
        named = ", ".join(f"layer {number} is {graph.operators[number].kind}" for number in numbers[:3])
        if kinds and not any(
            graph.operators[number].kind in (*kinds, "REQUANTIZE") or ("MAC" in kinds and multiplies[number])
            for number in numbers
        ):
            raise TargetError(f"{override.origin}: no layer meets both its operators and its layers; {named}")
        unused = [key for key in override.settings if key.startswith(("accumulator.", "input.", "weights."))]
        if unused and not any(multiplies[number] for number in numbers):
            raise TargetError(
                f"{override.origin}.{unused[0]}: it is only for multiply-accumulate layers; {named}"
            )


def _restatements() -> dict[str, Callable[..., None]]:
    from bitexact.lowering.onnx import RESTATEMENTS  # here, so that other models do not pay for it

    return RESTATEMENTS


def _lower_layer(layer: AdaptedLayer) -> Layer:
    operator = layer.operator
    if operator.kind == LEFT_OUT:
        return layer.record
    is_onnx = "onnx" in operator.options
    if operator.kind not in (_restatements() if is_onnx else LOWERINGS):
        raise UnsupportedError(operator.unsupported or "this operator is not supported")
    if operator.unsupported:
        raise UnsupportedError(operator.unsupported)
    (_restatements()[operator.kind] if is_onnx else lower_by_method)(layer)
    return layer.finished()
