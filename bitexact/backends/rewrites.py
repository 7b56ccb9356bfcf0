"""Turns a program into an equal one that kernels take better."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bitexact.backends.fusion import Evaluate, fused
from bitexact.program import Convolution, HostCall, Map, Program, Reduction, Window
from bitexact.steps import Value
from bitexact.views import View


def copy_of(view: View) -> Map:
    return Map(View.new(view.shape, view.dtype), Value("load", view=view))


def with_own_outputs(program: Program) -> Program:
    """Each output is written straight into the caller's array, so it must be a whole buffer of its own."""
    taken = {view.buffer for view in program.inputs}
    outputs, copies = [], []
    for view in program.outputs:
        if view.buffer in taken or view.is_constant or view.size != view.buffer.size:
            copies.append(copy_of(view))
            view = copies[-1].output
        taken.add(view.buffer)
        outputs.append(view)
    return replace(program, outputs=tuple(outputs), primitives=(*program.primitives, *copies))


def prepared_primitives(program: Program, evaluate: Evaluate) -> Iterator[Map | Reduction | Convolution]:
    for needed in fused(program, evaluate).needed_primitives():
        assert not isinstance(needed, HostCall)
        yield from _prepare_convolution(needed) if isinstance(needed, Convolution) else [needed]


def _prepare_convolution(layer: Convolution) -> list[Map | Convolution]:
    phases = layer.window.spacing[0] * layer.window.spacing[1]  # each needs filters of its own
    if 1 < phases <= 4096 and layer.window.dilation == (1, 1) and _padding_is_idle(layer):
        return _by_phases(layer)
    layer = _without_idle_taps(layer)
    batch, height, width, depth = layer.input.shape
    channels, pixels = layer.channels, batch * height * width
    if layer.filter_shape[2] == 1 and 1 < depth < channels:
        # With each input channel repeated, a depth multiplier is a plain depthwise layer.
        repeated = View.new((batch, height, width, channels), layer.input.dtype)
        copies = repeated.reshape((pixels, depth, channels // depth))
        sources = layer.input.reshape((pixels, depth, 1)).broadcast_to(copies.shape)
        return [Map(copies, Value("load", view=sources)), replace(layer, input=repeated)]
    if replace(layer.window, dilation=(1, 1)) == Window((1, 1)) and layer.output.shape[1:3] == (
        height,
        width,
    ):
        if 1 < layer.groups == channels < depth and layer.fixed_weights is not None:
            return _as_depthwise(layer)
        # Pixels are independent, so bands can be cut anywhere.
        column = (layer.weights.shape[0], pixels // layer.weights.shape[0], 1)
        layer = replace(
            layer,
            input=layer.input.reshape((*column, depth)),
            output=layer.output.reshape((*column, channels)),
        )
    return [layer]


def _as_depthwise(layer: Convolution) -> list[Map | Convolution]:
    """A pointwise layer with one output for each group. Each group's inputs become a column of pixels."""
    channels, taps = layer.channels, layer.filter_shape[2]
    pixels = layer.output.size // channels
    columns = copy_of(layer.input.reshape((pixels, 1, channels, taps)).transpose((0, 3, 1, 2)))
    depthwise = replace(
        layer,
        input=columns.output,
        output=layer.output.reshape((pixels, 1, 1, channels)),
        weights=layer.weights.reshape((1, channels, taps, 1, 1)),
        window=Window((taps, 1)),
    )
    return [columns, depthwise]


def _padding_is_idle(layer: Convolution) -> bool:
    """Whether taps that meet padding can be dropped, and the others summed in any order."""
    return (
        layer.fixed_weights is not None and not layer.summation and layer.padding_value == layer.input_offset
    )


def _by_phases(layer: Convolution) -> list[Map | Convolution]:
    """A transposed convolution without its gaps: each place among them gets output channels of its own."""
    window, weights, source = layer.window, layer.weights.constant()[0], layer.input
    batch, *size, channels = layer.output.shape
    pads, counts = [], []
    for axis, (spacing, pad, taps) in enumerate(
        zip(window.spacing, window.pad_before, window.size, strict=True)
    ):
        # Output spacing * q + phase meets pixel q + step through tap pad - phase + spacing * step.
        steps = np.arange(-(pad // spacing), (taps - 2 - pad + spacing) // spacing + 1)
        picked = pad - np.arange(spacing)[:, None] + spacing * steps
        place = 1 + 2 * axis
        with_zeros = np.insert(weights, taps, 0, axis=place)
        weights = with_zeros.take(np.where((picked >= 0) & (picked < taps), picked, taps), axis=place)
        source = source.slice(1 + axis, range(0, source.shape[1 + axis], spacing))
        pads.append(pad // spacing)
        counts.append(-(-size[axis] // spacing))
    by_phase = weights.transpose(1, 3, 0, 2, 4, 5)
    filters = View.of(by_phase.reshape(1, -1, *by_phase.shape[3:]))
    pixels = copy_of(source)
    sums = View.new((batch, *counts, filters.shape[1]), layer.accumulators.dtype)
    accumulator = Value("load", (), layer.accumulator.least, layer.accumulator.most, view=sums)
    phases = replace(
        layer,
        output=sums,
        input=pixels.output,
        weights=filters,
        weight_range=(min(layer.weight_range[0], 0), max(layer.weight_range[1], 0)),
        bias=np.tile(layer.bias, filters.shape[1] // channels),
        window=Window((filters.shape[2], filters.shape[3]), pad_before=(pads[0], pads[1])),
        accumulators=sums,
        accumulator=accumulator,
        result=accumulator,
    )
    woven = copy_of(sums.reshape((batch, *counts, *window.spacing, channels)).transpose((0, 1, 3, 2, 4, 5)))
    whole = woven.output.reshape(
        (batch, counts[0] * window.spacing[0], counts[1] * window.spacing[1], channels)
    )
    kept = Map(
        layer.accumulators, Value("load", view=whole.slice(1, range(size[0])).slice(2, range(size[1])))
    )
    finish = [] if layer.output.buffer is layer.accumulators.buffer else [Map(layer.output, layer.result)]
    return [pixels, *_prepare_convolution(phases), woven, kept, *finish]


def _without_idle_taps(layer: Convolution) -> Convolution:
    """Drops the window's outer rows and columns where they only ever meet padding that adds 0."""
    window, fixed = layer.window, layer.fixed_weights
    if fixed is None or window.size == (1, 1) or not _padding_is_idle(layer):
        return layer
    kept, pads = [], []
    for axis in (0, 1):
        first_places = np.arange(window.size[axis]) * window.dilation[axis] - window.pad_before[axis]
        last_places = first_places + (layer.output.shape[1 + axis] - 1) * window.stride[axis]
        busy = np.flatnonzero((last_places >= 0) & (first_places < layer.input.shape[1 + axis]))
        if not busy.size or first_places[busy[0]] > 0:
            return layer
        kept.append(slice(busy[0], busy[-1] + 1))
        pads.append(-int(first_places[busy[0]]))
    weights = View.of(fixed[None, :, kept[0], kept[1]])
    cropped = replace(window, size=(weights.shape[2], weights.shape[3]), pad_before=(pads[0], pads[1]))
    return replace(layer, weights=weights, window=cropped)
