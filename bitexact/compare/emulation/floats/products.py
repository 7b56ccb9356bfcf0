"""The multiply-accumulate operators, and the exact sums of single outputs from the model's own tensors."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bitexact.compare.emulation.floats.layer import (
    Call,
    FloatLayer,
    Function,
    coding,
    emulates,
    with_rank,
)
from bitexact.compare.emulation.floats.spatial import on_images, pad_images
from bitexact.compare.emulation.runtime import tf
from bitexact.compare.emulation.windows import convolve, filters_for, taps
from bitexact.graph import Array
from bitexact.program import Window

PRODUCTS_AT_A_TIME = 1 << 18

# Takes the codes of both inputs, and gives a function from outputs to both factors' codes, and channels.
Factors = Callable[[Array, Array], Callable[[Array, Array], tuple[Array, Array, Array]]]

# To OHWI, from the model's order of the weights' axes: TFLite's, then ONNX's.
_ORDERS = {
    "CONV_2D": ((0, 1, 2, 3), (0, 2, 3, 1)),
    "DEPTHWISE_CONV_2D": ((3, 1, 2, 0), (0, 2, 3, 1)),
    "TRANSPOSE_CONV": ((0, 1, 2, 3), (1, 2, 3, 0)),
}


class _Products:
    """What the operators share: the bias, and the worth of one step of the accumulator."""

    def __init__(self, layer: FloatLayer, channels: int, terms: int, factors: Factors) -> None:
        self._layer, self._factors = layer, factors
        (input_scale, input_zero_point), (scales, zero_points) = (
            (part.ravel() for part in coding(layer.inputs[place], "float64")) for place in (0, 1)
        )
        sizes = (layer.inputs[place].dtype.itemsize for place in (0, 1))
        self._product_type = np.int32 if min(sizes) == 1 else np.int64
        self.alpha = np.float32(layer.options.get("alpha", 1))
        self._units = np.broadcast_to(input_scale * scales * float(self.alpha), channels)
        self._zero_points = int(input_zero_point[0]), np.broadcast_to(zero_points.astype(np.int32), channels)
        bias = np.asarray(layer.inputs[2].data).ravel() if 2 in layer.inputs else np.zeros(1, np.int64)
        if bias.dtype.kind == "f":  # the hardware gets it as codes of the accumulator
            bias = np.rint(bias / self._units.astype(np.float32))
        self._bias = np.broadcast_to(bias.astype(np.int64), channels)
        if layer.options.get("raw") and layer.settings["accumulator.bias"] == "steps":
            self._bias = self._bias - layer.record.operands["bias"].values  # which a later layer adds
        self._real_bias = tf.constant((self._bias * self._units).astype(np.float32))
        layer.terms, layer.exact_at = terms, self._exact_at

    def biased(self, sums: Any) -> Any:
        return tf.nn.bias_add(sums, self._real_bias) if self._bias.any() else sums

    def _exact_at(self, tensors: Mapping[int, Array], stimuli: Array, places: Array) -> tuple[Array, ...]:
        call = Call(self._layer, tensors, {}, "float64")
        factors_of, count = (
            self._factors(call.codes(0), call.codes(1)),
            PRODUCTS_AT_A_TIME // self._layer.terms + 1,
        )
        parts = []
        for first in range(0, len(places), count):
            inputs, weights, channels = factors_of(
                stimuli[first : first + count], places[first : first + count]
            )
            centred = np.subtract(
                inputs.reshape(len(channels), -1), self._zero_points[0], dtype=self._product_type
            )
            products = centred * (weights.reshape(centred.shape) - self._zero_points[1][channels, None])
            bias = self._bias[channels]
            parts.append(
                (
                    products.sum(1, np.int64) + bias,
                    np.abs(products).sum(1, np.int64) + np.abs(bias),
                    self._units[channels],
                )
            )
        return tuple(np.concatenate(part) for part in zip(*parts, strict=True))


@emulates(*_ORDERS)
def convolution(layer: FloatLayer) -> Function:
    options, (image, weights) = layer.options, (layer.inputs[0], layer.inputs[1])
    pads, order = options["pads"], _ORDERS[layer.kind][layer.is_onnx]
    window = Window(*(tuple(options.get(name, (1, 1))) for name in ("window", "stride", "dilation")))
    window = replace(window, pad_before=(pads[0][0], pads[1][0]))

    def as_planes(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:2], math.prod(shape[2:-1]), shape[-1])

    def as_ohwi(values: Array) -> Array:
        return values.reshape(-1, *as_planes(weights.shape)).transpose(0, *(1 + axis for axis in order))

    to_nhwc = (0, 2, 3, 1) if layer.is_onnx else (0, 1, 2, 3)
    planes = as_planes(layer.outputs[0].shape)
    _, *size, channels = (planes[axis] for axis in to_nhwc)
    depth, group_depth = as_planes(image.shape)[to_nhwc[3]], as_planes(weights.shape)[order[3]]

    def factors(codes: Array, filters: Array) -> Callable[[Array, Array], tuple[Array, Array, Array]]:
        nhwc = codes.reshape(-1, *as_planes(image.shape)[1:]).transpose(to_nhwc)
        ohwi, slid, zero_point = as_ohwi(filters), window, int(coding(image, "float64")[1])
        if layer.kind == "TRANSPOSE_CONV":
            nhwc, ohwi, slid = _as_plain_convolution(nhwc, ohwi, window, zero_point)
        windows = taps(nhwc, slid, (size[0], size[1]), zero_point)
        by_group = np.moveaxis(windows.reshape(*windows.shape[:5], -1, group_depth), 5, 3)

        def at(stimuli: Array, places: Array) -> tuple[Array, Array, Array]:
            coordinates = np.unravel_index(places, planes)
            number, row, column, channel = (coordinates[axis] for axis in to_nhwc)
            images, group = (
                stimuli % len(codes) * planes[0] + number,
                channel * depth // group_depth // channels,
            )
            return by_group[images, row, column, group], ohwi[stimuli % len(ohwi), channel], channel

        return at

    products = _Products(layer, channels, math.prod(window.size) * group_depth, factors)

    def prepared(reals: Any) -> list[Any]:
        if layer.kind == "TRANSPOSE_CONV":
            return [tf.constant(ohwi.transpose(1, 2, 0, 3)) for ohwi in as_ohwi(np.asarray(reals))]
        return [filters_for(ohwi, depth, window) for ohwi in as_ohwi(np.asarray(reals))]

    def slide(filters: Any, images: Any) -> Any:
        if layer.kind == "TRANSPOSE_CONV":
            return products.biased(_transposed(images, filters, window, size))
        return products.biased(convolve(pad_images(images, pads), filters, window))

    constant_filters = cache(lambda: prepared(layer.constant(1, "float32")))

    def convolved(call: Call) -> Any:
        sets, reals = prepared(call.real(1)) if weights.data is None else constant_filters(), call.real(0)
        if len(sets) == 1:
            return call.activated(on_images(layer, partial(slide, sets[0]), reals))
        each = [on_images(layer, partial(slide, one), reals[at % len(reals)]) for at, one in enumerate(sets)]
        return call.activated(tf.concat(each, 0))

    return convolved


def _transposed(images: Any, filters: Any, window: Window, size: list[int]) -> Any:
    """The whole result, then the part of it that the padding and the output's size leave."""
    dilated = np.zeros((*window.span, *filters.shape[2:]), np.float32)
    dilated[:: window.dilation[0], :: window.dilation[1]] = filters
    whole = [(images.shape[1 + axis] - 1) * window.stride[axis] + window.span[axis] for axis in (0, 1)]
    sums = tf.nn.conv2d_transpose(
        images, dilated, [len(images), *whole, filters.shape[2]], window.stride, "VALID"
    )
    (top, left), (height, width) = window.pad_before, size
    missing = [[0, max(top + height - whole[0], 0)], [0, max(left + width - whole[1], 0)]]
    return pad_images(sums, missing)[:, top : top + height, left : left + width]


def _as_plain_convolution(
    nhwc: Array, ohwi: Array, window: Window, filler: int
) -> tuple[Array, Array, Window]:
    (down, across), (count, height, width, depth) = window.stride, nhwc.shape
    spread = np.full((count, height * down, width * across, depth), filler, nhwc.dtype)
    spread[:, ::down, ::across] = nhwc
    top, left = (window.span[axis] - 1 - window.pad_before[axis] for axis in (0, 1))
    return spread, ohwi[:, :, ::-1, ::-1], replace(window, stride=(1, 1), pad_before=(top, left))


@emulates("FULLY_CONNECTED", "BATCH_MATMUL")
def matrix_product(layer: FloatLayer) -> Function:
    options, output = layer.options, layer.outputs[0].shape
    flips_left = bool(options.get("transpose_left") or options.get("transA"))
    if layer.kind == "FULLY_CONNECTED":
        flips_right = not options.get("weights_by_column")
    else:
        flips_right = bool(options["transpose_right"])
    depth, channels = layer.inputs[1].shape[-2:][:: -1 if flips_right else 1]
    left = layer.inputs[0].shape
    if layer.kind == "FULLY_CONNECTED" and not flips_left:
        left, output = (math.prod(left) // depth, depth), (math.prod(output) // channels, channels)
    rank = 1 + len(output)

    def factors(a: Array, b: Array) -> Callable[[Array, Array], tuple[Array, Array, Array]]:
        rows, columns = (
            np.swapaxes(codes.reshape(-1, *[1] * (len(output) - len(shape)), *shape), -1, -2 if flip else -1)
            for codes, shape, flip in ((a, left, flips_left), (b, layer.inputs[1].shape, not flips_right))
        )

        def at(stimuli: Array, places: Array) -> tuple[Array, Array, Array]:
            *batch, row, column = (stimuli, *np.unravel_index(places, output))
            first, second = (
                side[(*(along % size for along, size in zip(batch, side.shape, strict=False)), line)]
                for side, line in ((rows, row), (columns, column))
            )
            return first, second, column

        return at

    products = _Products(layer, channels, depth, factors)

    def multiplied(call: Call) -> Any:
        a, b = tf.reshape(call.real(0), (-1, *left)), call.real(1)
        if len(b) == 1 and len(b.shape) == 3 and not flips_left:
            sums = tf.matmul(tf.reshape(a, (-1, depth)), tf.reshape(b, b.shape[1:]), False, flips_right)
        else:
            sums = tf.matmul(with_rank(a, rank), with_rank(b, rank), flips_left, flips_right)
        biased = products.biased(sums if products.alpha == 1 else sums * products.alpha)
        return call.activated(tf.reshape(biased, (-1, *layer.outputs[0].shape)))

    return multiplied
