"""Operators that combine the values of a window, or of whole axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bitexact.compare.emulation.floats.layer import Call, FloatLayer, Function, NotEmulated, emulates
from bitexact.compare.emulation.runtime import tf

_REDUCERS = {
    **dict.fromkeys(("MEAN", "ReduceMean", "GlobalAveragePool"), tf.reduce_mean),
    **dict.fromkeys(("SUM", "ReduceSum"), tf.reduce_sum),
    **dict.fromkeys(("REDUCE_MAX", "ReduceMax"), tf.reduce_max),
    **dict.fromkeys(("REDUCE_MIN", "ReduceMin"), tf.reduce_min),
}


def on_images(layer: FloatLayer, function: Callable[[Any], Any], reals: Any) -> Any:
    """A function of NHWC images, on those of all stimuli, and in the model's order of axes."""
    shape, is_planar = layer.inputs[0].shape, layer.options.get("channels_first")
    if is_planar:
        planes = tf.reshape(reals, (-1, shape[1], math.prod(shape[2:-1]), shape[-1]))
        results = tf.transpose(function(tf.transpose(planes, (0, 2, 3, 1))), (0, 3, 1, 2))
    else:
        results = function(tf.reshape(reals, (-1, *shape[1:])))
    return tf.reshape(results, (-1, *layer.outputs[0].shape))


def pad_images(images: Any, pads: list[list[int]], filler: float = 0) -> Any:
    return tf.pad(images, [[0, 0], *pads, [0, 0]], constant_values=filler) if any(map(any, pads)) else images


@emulates("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(layer: FloatLayer) -> Function:
    window, stride, pads = (layer.options[name] for name in ("window", "stride", "pads"))
    if layer.kind == "MAX_POOL_2D" or not layer.is_onnx:
        layer.copies(0)

    def pooled(images: Any) -> Any:
        if layer.kind == "MAX_POOL_2D":
            return tf.nn.max_pool2d(pad_images(images, pads, -math.inf), window, stride, "VALID")
        averages = tf.nn.avg_pool2d(pad_images(images, pads), window, stride, "VALID")
        if layer.options.get("count_include_pad") or not any(map(any, pads)):
            return averages
        inside = pad_images(tf.ones_like(images[:1, :, :, :1]), pads)
        return averages / tf.nn.avg_pool2d(inside, window, stride, "VALID")

    return lambda call: call.activated(on_images(layer, pooled, call.real(0)))


@emulates(*_REDUCERS)
def reduction(layer: FloatLayer) -> Function:
    shape, reducer = layer.inputs[0].shape, _REDUCERS[layer.kind]
    axes = layer.options.get("axes") or []
    if not axes and layer.is_onnx and not layer.options.get("noop_with_empty_axes"):
        axes = range(2 * (layer.kind == "GlobalAveragePool"), len(shape))
    axes = sorted({1 + axis % len(shape) for axis in axes})
    layer.terms = math.prod(shape[axis - 1] for axis in axes)
    # This one rounds the scaled zero point apart from the sum.
    layer.approximates = layer.settings["method"] == "late-zero-point"
    if layer.kind.startswith("REDUCE"):
        layer.copies(0)
    return lambda call: tf.reshape(reducer(call.value(0), axes), (-1, *layer.outputs[0].shape))


@emulates("ARG_MAX", "ARG_MIN")
def arg_extreme(layer: FloatLayer) -> Function:
    axis = 1 + int(np.ravel(layer.options["axis"])[0]) % len(layer.inputs[0].shape)
    find = tf.argmax if layer.kind == "ARG_MAX" else tf.argmin
    return lambda call: tf.reshape(find(call.value(0), axis), (-1, *layer.outputs[0].shape))


@emulates("SOFTMAX", "Softmax", "LogSoftmax")
def softmax(layer: FloatLayer) -> Function:
    shape, joins_axes = layer.inputs[0].shape, layer.options.get("opset", 13) < 13
    axis = layer.options.get("axis", 1 if joins_axes else -1) % len(shape)
    layer.has_own_algorithm()
    layer.terms = math.prod(shape[axis:]) if joins_axes else shape[axis]
    function = tf.nn.log_softmax if layer.kind == "LogSoftmax" else tf.nn.softmax

    def shares(call: Call) -> Any:
        rows = tf.reshape(
            call.real(0), (-1, *shape[:axis], layer.terms, *shape[axis + 1 :] * (not joins_axes))
        )
        return tf.reshape(function(rows * layer.options.get("beta", 1), 1 + axis), (-1, *shape))

    return shares


@emulates("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
def resize(layer: FloatLayer) -> Function:
    layer.copies(0)
    if layer.is_onnx:
        return _repeat(layer)
    options = {name: layer.options[name] for name in ("size", "align_corners", "half_pixel_centers")}
    if options["align_corners"] and options["half_pixel_centers"]:
        raise NotEmulated("TensorFlow does not take align_corners with half_pixel_centers")
    if layer.kind == "RESIZE_BILINEAR":
        layer.has_own_algorithm()

    def resized(images: Any) -> Any:
        if layer.kind == "RESIZE_NEAREST_NEIGHBOR":
            return tf.raw_ops.ResizeNearestNeighbor(images=images, **options)
        if images.dtype == tf.float32:
            return tf.raw_ops.ResizeBilinear(images=images, **options)
        return _bilinear_in_float64(images, **options)

    return lambda call: on_images(layer, resized, call.real(0))


def _bilinear_in_float64(images: Any, size: list[int], align_corners: bool, half_pixel_centers: bool) -> Any:
    """TensorFlow's own gives float32, whatever it takes."""
    for axis, outputs in enumerate(size, 1):
        inputs, corner, centre = images.shape[axis], align_corners and outputs > 1, half_pixel_centers / 2
        places = (np.arange(outputs) + centre) * (inputs - corner) / (outputs - corner) - centre
        places = np.clip(places, 0, inputs - 1)
        first, second = (tf.gather(images, end(places).astype(int), axis=axis) for end in (np.floor, np.ceil))
        images = first + (second - first) * (places % 1).reshape(-1, *[1] * (3 - axis))
    return images


def _repeat(layer: FloatLayer) -> Function:
    """ONNX's Resize, where its modes agree that each value is repeated."""
    options, sizes = layer.options, zip(layer.inputs[0].shape, layer.outputs[0].shape, strict=True)
    factors = [divmod(after, before) for before, after in sizes]
    modes = options["coordinate_transformation_mode"], options["nearest_mode"].split("_")[0]
    repeating = (("asymmetric", "floor"), ("half_pixel", "round"), ("pytorch_half_pixel", "round"))
    scales = layer.inputs.get(1 if options["opset"] < 11 else 2)
    is_whole = not any(rest for _, rest in factors) and not (scales and (np.asarray(scales.data) % 1).any())
    if not is_whole or (options["opset"] >= 11 and modes not in repeating):
        raise NotEmulated("TensorFlow has no resizing with these factors and modes")

    def repeated(call: Call) -> Any:
        values = call.real(0)
        for axis, (factor, _) in enumerate(factors, 1):
            values = tf.repeat(values, factor, axis)
        return values

    return repeated
