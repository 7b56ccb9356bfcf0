"""Lets primitives read past the maps before them. A map that nothing else needs is then never run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bitexact.backends.maps import table_of, with_loads
from bitexact.graph import Array
from bitexact.program import Convolution, Map, Primitive, Program, Reduction, Window
from bitexact.steps import Value, type_range
from bitexact.views import Buffer, View, dense_strides

Evaluate = Callable[[View, Primitive], Array]  # what a primitive that reads only constants leaves in a view
Writers = Mapping[Buffer, Sequence[Primitive]]

LARGEST_FOLDED_MAP = 1 << 17
MOST_COMPOSED_STEPS = 256  # so that a long chain of tables compiles in linear time


def fused(program: Program, evaluate: Evaluate) -> Program:
    writers: dict[Buffer, list[Primitive]] = {}
    folded: dict[Buffer, Buffer] = {}
    primitives = []
    for primitive in program.needed_primitives():
        if isinstance(primitive, Map):
            primitive = _composed(_with_better_loads(primitive, writers, folded, evaluate), writers, evaluate)
        elif isinstance(primitive, Convolution | Reduction):
            primitive = _padding_itself(primitive, writers)
        writers.setdefault(primitive.output.buffer, []).append(primitive)
        primitives.append(primitive)
    return replace(program, primitives=tuple(primitives))


def _is_whole(view: View) -> bool:
    return view.size == view.buffer.size and view.is_dense


def _only_writer(buffer: Buffer, writers: Writers) -> Map | None:
    match writers.get(buffer):
        case [Map() as writer] if _is_whole(writer.output):
            return writer
    return None


def _with_better_loads(
    primitive: Map, writers: Writers, folded: dict[Buffer, Buffer], evaluate: Evaluate
) -> Map:
    """Equal loads become one, and a table that steps fill from constants is filled once, here."""
    loads, first = {}, dict[View, Value]()
    for value in primitive.values:
        if not value.view:
            continue
        buffer = value.view.buffer
        if value.view.indices and (writer := _only_writer(buffer, writers)):
            is_constant = all(source.data is not None for source in writer.reads)
            if is_constant and buffer not in folded and buffer.size <= LARGEST_FOLDED_MAP:
                folded[buffer] = View.of(evaluate(writer.output, Map(writer.output, writer.result))).buffer
        if buffer in folded:
            loads[value] = replace(value, view=replace(value.view, buffer=folded[buffer]))
        elif (twin := first.setdefault(value.view, value)) is not value and twin.within(
            value.least, value.most
        ):
            loads[value] = twin
    return with_loads(primitive, loads) if loads else primitive


def _only_load(primitive: Map) -> Value | None:
    """The one dense load that a map is a function of."""
    leaves = [
        value for value in primitive.values if not value.operands and (value.data is None or value.data.ndim)
    ]
    view = leaves[0].view if len(leaves) == 1 else None
    return leaves[0] if view and view.is_dense and view.size == primitive.output.size else None


def _composed(primitive: Map, writers: Writers, evaluate: Evaluate) -> Map:
    """A function of a table of bytes is one table."""
    load = _only_load(primitive)
    if not (load and load.view and _is_whole(load.view)) or load is primitive.result:
        return primitive
    writer = _only_writer(load.view.buffer, writers)
    source = writer and _only_load(writer)
    if not (writer and source and source.view and source.view.dtype.itemsize == 1):
        return primitive
    result = writer.result
    is_stored_as_it_is = result.precision == load.precision and result.within(load.least, load.most)
    only_checks = all(counter.refusal for counter, _ in primitive.counts)
    if not (is_stored_as_it_is and only_checks) or len(writer.values) > MOST_COMPOSED_STEPS:
        return primitive
    byte = replace(source, view=source.view.reshape(load.view.shape))
    both = with_loads(primitive, {load: with_loads(writer, {source: byte}).result})
    for _, flag in both.counts:
        flags = table_of(Map(View.new(both.output.shape, np.uint8), flag), [byte])
        if evaluate(flags.output, flags).any():
            return primitive
    return Map(both.output, both.result)


def _padding_itself(layer: Convolution | Reduction, writers: Writers) -> Convolution | Reduction:
    """The layer on the image inside a padded one, if its own padding acts like the filler."""
    padded, window = layer.input, layer.window
    match writers.get(padded.buffer):
        case [
            Map(whole, Value("load", view=View() as filler)),
            Map(inner, Value("load", view=View() as image)),
        ]:
            pass
        case _:
            return layer
    if not (
        _is_whole(padded)
        and _is_whole(whole)
        and filler.is_constant
        and not any(filler.strides)
        and image.is_dense
        and image.shape == inner.shape
        and image.dtype == filler.dtype == padded.dtype
        and whole.shape == padded.shape
        and inner.strides == dense_strides(padded.shape)
        and (image.shape[0], image.shape[3]) == (padded.shape[0], padded.shape[3])
        and _pads_with(layer, int(filler.constant().flat[0]))
    ):
        return layer
    top, left = divmod(inner.offset // padded.shape[3], padded.shape[2])
    wider = replace(window, pad_before=(window.pad_before[0] + top, window.pad_before[1] + left))
    return replace(layer, input=image, window=wider) if _always_meets(wider, image, layer.output) else layer


def _pads_with(layer: Convolution | Reduction, filler: int) -> bool:
    if isinstance(layer, Reduction):
        return layer.reducer == "maximum" and filler == type_range(layer.input.dtype)[0]
    # An accumulator that skips padding would group and count the taps differently.
    skips = layer.summation is not None and layer.summation.skips_padding
    return filler == layer.padding_value and not skips and layer.window.spacing == (1, 1)


def _always_meets(window: Window, image: View, output: View) -> bool:
    """Whether every window spans some of the image, as kernels expect."""
    return all(
        0 <= pad < span and (output.shape[1 + axis] - 1) * stride - pad < image.shape[1 + axis]
        for axis, (pad, span, stride) in enumerate(
            zip(window.pad_before, window.span, window.stride, strict=True)
        )
    )
