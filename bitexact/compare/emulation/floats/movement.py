"""Operators that reshape, reorder, join, pad or pick. Each works on one stimulus at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bitexact.compare.emulation.floats.layer import Call, FloatLayer, Function, NotEmulated, emulates
from bitexact.compare.emulation.runtime import tf

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _moving(
    layer: FloatLayer, move: Callable[..., Any], data: Sequence[int] = (0,), indices: Sequence[int] = ()
) -> Function:
    layer.copies(*data)

    def moved(call: Call) -> list[Any]:
        operands = [*map(call.value, data), *(tf.cast(call.codes(place), tf.int64) for place in indices)]
        each = [tf.unstack(operand) for operand in operands]
        count = max(map(len, each))
        results = [move(*(rows[at % len(rows)] for rows in each)) for at in range(count)]
        parts = zip(*results, strict=True) if isinstance(results[0], list) else [results]
        return [tf.stack(part) for part in parts]

    return moved


def _axis(layer: FloatLayer) -> int:
    return int(np.ravel(layer.options["axis"])[0])


def _pairs(layer: FloatLayer, name: str) -> Any:
    return np.reshape(layer.options[name], (-1, 2))


@emulates("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(layer: FloatLayer) -> Function:
    layer.copies(0)

    def reshaped(call: Call) -> Any:
        values = call.value(0)
        return tf.reshape(values, (len(values), *layer.outputs[0].shape))

    return reshaped


@emulates("TRANSPOSE")
def transpose(layer: FloatLayer) -> Function:
    layer.copies(0)
    order = layer.options["order"]
    return lambda call: tf.transpose(call.value(0), [0, *(1 + axis % len(order) for axis in order)])


@emulates("CONCATENATION", "PACK")
def join(layer: FloatLayer) -> Function:
    function = tf.concat if layer.kind == "CONCATENATION" else tf.stack
    return _moving(layer, lambda *parts: function(parts, _axis(layer)), list(layer.inputs))


@emulates("SPLIT", "SPLIT_V")
def split(layer: FloatLayer) -> Function:
    axis = _axis(layer)
    sizes = [output.shape[axis] for output in layer.outputs]
    return _moving(layer, lambda values: tf.split(values, sizes, axis), [int(layer.kind == "SPLIT")])


@emulates("UNPACK")
def unpack(layer: FloatLayer) -> Function:
    return _moving(layer, lambda values: tf.unstack(values, axis=_axis(layer)))


@emulates("PAD", "PADV2", "MIRROR_PAD")
def pad(layer: FloatLayer) -> Function:
    mode = layer.options.get("mode", "constant")
    if layer.is_onnx and mode != "constant":
        raise NotEmulated(f"the mode {mode!r} has no float counterpart here")

    def padded(values: Any, filler: Any = None) -> Any:
        filler = tf.cast(layer.options.get("value", 0), values.dtype) if filler is None else filler
        return tf.pad(values, _pairs(layer, "pads"), mode, tf.reshape(filler, ()))

    return _moving(layer, padded, [position for position in (0, 2) if position in layer.inputs])


@emulates("SLICE")
def slice_block(layer: FloatLayer) -> Function:
    return _moving(layer, lambda values: tf.slice(values, layer.options["begin"], layer.options["size"]))


@emulates("STRIDED_SLICE")
def strided_slice(layer: FloatLayer) -> Function:
    options, shape = layer.options, layer.inputs[0].shape
    if options.get("end_is_offset"):
        raise NotEmulated("TensorFlow has no slice whose end is an offset")
    if not layer.is_onnx:
        arguments = [options[name] for name in ("begin", "end", "strides", *_MASKS)]
        return _moving(layer, lambda values: tf.strided_slice(values, *arguments))
    slices = [slice(None)] * len(shape)
    for entry, start in enumerate(options["starts"]):
        axis = options["axes"][entry] if 3 in layer.inputs else entry
        end, step = options["ends"][entry], options["steps"][entry] if 4 in layer.inputs else 1
        stop = None if end in (2**31 - 1, 2**63 - 1) else int(np.clip(end, -shape[axis] - 1, shape[axis]))
        slices[axis] = slice(int(np.clip(start, -shape[axis], shape[axis])), stop, step)
    return _moving(layer, lambda values: values[tuple(slices)])


@emulates("GATHER")
def gather(layer: FloatLayer) -> Function:
    axis, batch_axes = _axis(layer) % len(layer.inputs[0].shape), layer.options["batch_dims"]
    length = layer.inputs[0].shape[axis]
    # ONNX counts negative indices from the end. End to end, one may also have drifted out of range.
    return _moving(
        layer,
        lambda values, places: tf.gather(values, places % length, axis=axis, batch_dims=batch_axes),
        indices=[1],
    )


@emulates("GATHER_ND")
def gather_points(layer: FloatLayer) -> Function:
    lengths = layer.inputs[0].shape[: layer.inputs[1].shape[-1]]
    return _moving(layer, lambda values, places: tf.gather_nd(values, places % lengths), indices=[1])


@emulates("TILE")
def tile(layer: FloatLayer) -> Function:
    return _moving(layer, lambda values: tf.tile(values, layer.options["repeats"]))


@emulates("BROADCAST_TO", "Expand", "FILL")
def broadcast(layer: FloatLayer) -> Function:
    shape = np.array(layer.outputs[0].shape, np.int32)
    return _moving(layer, lambda values: tf.broadcast_to(values, shape), [int(layer.kind == "FILL")])


@emulates("Where")
def choose(layer: FloatLayer) -> Function:
    return _moving(layer, lambda a, b, mask: tf.where(mask != 0, a, b), [1, 2], indices=[0])


@emulates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def rearrange_blocks(layer: FloatLayer) -> Function:
    function = tf.nn.depth_to_space if layer.kind == "DEPTH_TO_SPACE" else tf.nn.space_to_depth
    block = layer.options["block"]

    def rearranged(values: Any) -> Any:
        if block == 1:  # which TensorFlow refuses
            return values
        if not layer.is_onnx:
            return function(values, block)
        if layer.options.get("mode") == "CRD":
            values = tf.gather(values, np.arange(values.shape[1]).reshape(-1, block**2).T.ravel(), axis=1)
        return tf.transpose(function(tf.transpose(values, (0, 2, 3, 1)), block), (0, 3, 1, 2))

    return _moving(layer, rearranged)


@emulates("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def rearrange_batch(layer: FloatLayer) -> Function:
    to_batch = layer.kind == "SPACE_TO_BATCH_ND"
    function, margins = (tf.space_to_batch, "pads") if to_batch else (tf.batch_to_space, "crops")
    return _moving(layer, lambda values: function(values, layer.options["block"], _pairs(layer, margins)))
