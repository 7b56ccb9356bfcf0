"""The multiply-accumulate operators, each arranged as a convolution."""

import math

import numpy as np

from bitexact import steps
from bitexact.errors import ModelError, UnsupportedError
from bitexact.lowering.builder import LayerBuilder, lowers
from bitexact.lowering.products import Factor, mismatch, multiply_accumulate, read_factors
from bitexact.lowering.windows import slide, spread
from bitexact.program import Window
from bitexact.views import View

POINT = Window((1, 1))


@lowers("CONV_2D")
def convolution(layer: LayerBuilder) -> None:
    image, weights = _read_image(layer, channel_axis=0)
    depth, (channels, *_, group_inputs) = image.view.shape[3], weights.view.shape
    if depth % group_inputs or channels % (depth // group_inputs):
        raise mismatch(image, weights)
    _sliding(layer, image, weights.arranged(_one_set(weights.view)))


@lowers("DEPTHWISE_CONV_2D")
def depthwise_convolution(layer: LayerBuilder) -> None:
    image, weights = _read_image(layer, channel_axis=3)
    if weights.view.shape[0] != 1 or weights.view.shape[3] % image.view.shape[3]:
        raise mismatch(image, weights)
    _sliding(layer, image, weights.arranged(_one_set(weights.view).transpose((0, 4, 2, 3, 1))))


@lowers("TRANSPOSE_CONV")
def transposed_convolution(layer: LayerBuilder) -> None:
    """A plain convolution with the flipped filter, over the input with padding between its pixels."""
    image, weights = _read_image(layer, channel_axis=0)
    batch, height, width, depth = image.view.shape
    if weights.view.shape[3] != depth:
        raise mismatch(image, weights)
    if layer.has_input(3):
        layer.options = {**layer.options, "output_size": _output_size(layer, batch, weights.view.shape[0])}
    window, size = spread(layer, image.view.shape, weights.view.shape[1:3])
    rows, columns = (
        range(0, length * step, step)
        for length, step in zip((height, width), layer.options["stride"], strict=True)
    )
    shape = (batch, rows[-1] + 1, columns[-1] + 1, depth)
    if shape != image.view.shape:
        gaps = View.of(np.array(image.padding_value, image.view.dtype)).broadcast_to(shape)
        parts = [
            (lambda whole: whole, gaps),
            (lambda whole: whole.slice(1, rows).slice(2, columns), image.view),
        ]
        image = image.arranged(layer.assemble(shape, image.view.dtype, parts))
    flipped = _one_set(weights.view)
    for axis in (2, 3):
        flipped = flipped.slice(axis, range(flipped.shape[axis])[::-1])
    multiply_accumulate(layer, image, weights.arranged(flipped), window, size)


@lowers("FULLY_CONNECTED")
def fully_connected(layer: LayerBuilder) -> None:
    by_column = layer.options.get("weights_by_column", False)
    rows, weights = read_factors(layer, channel_axis=int(by_column), rank=2)
    by_row = layer.dense(_flipped(weights.view, by_column))
    channels, depth = by_row.shape
    if layer.options.get("shuffled"):
        raise UnsupportedError("shuffled weights are not supported")
    if rows.view.size % depth or (layer.options["keep_dims"] and rows.view.shape[-1:] != (depth,)):
        raise mismatch(rows, weights)
    count = rows.view.size // depth
    shape = (*rows.view.shape[:-1], channels) if layer.options["keep_dims"] else (count, channels)
    image = rows.arranged(rows.view.reshape((1, count, 1, depth)))
    filters = weights.arranged(by_row.reshape((1, channels, 1, 1, depth)))
    multiply_accumulate(layer, image, filters, POINT, (count, 1), shape)


@lowers("BATCH_MATMUL")
def batch_matmul(layer: LayerBuilder) -> None:
    flip_left, flip_right = layer.options["transpose_left"], layer.options["transpose_right"]
    left, right = read_factors(layer, channel_axis=-2 if flip_right else -1)
    if len(left.view.shape) < 2:
        raise mismatch(left, right)
    rows, columns = _flipped(left.view, flip_left), _flipped(right.view, not flip_right)
    (count, depth), channels = rows.shape[-2:], columns.shape[-2]
    try:
        batches = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    except ValueError:
        raise mismatch(left, right) from None
    if columns.shape[-1] != depth:
        raise mismatch(left, right)
    images = math.prod(batches)
    if not images:  # any one matrix will do
        for axis in range(len(columns.shape) - 2):
            columns = columns.slice(axis, range(1))
    elif math.prod(columns.shape[:-2]) > 1:
        columns = columns.broadcast_to((*batches, channels, depth))
    image = layer.dense(rows.broadcast_to((*batches, count, depth))).reshape((images, count, 1, depth))
    filters = layer.dense(columns).reshape((math.prod(columns.shape[:-2]), channels, 1, 1, depth))
    shape = (*batches, count, channels)
    multiply_accumulate(layer, left.arranged(image), right.arranged(filters), POINT, (count, 1), shape)


def _read_image(layer: LayerBuilder, channel_axis: int) -> tuple[Factor, Factor]:
    image, weights = read_factors(layer, channel_axis, rank=4)
    if len(image.view.shape) != 4 or 0 in image.view.shape[1:]:
        raise ModelError(f"its input has shape {list(image.view.shape)}, and needs to be NHWC images")
    return image, weights


def _output_size(layer: LayerBuilder, batch: int, channels: int) -> list[int]:
    """From the shape operand. One that arrives at run time must agree with the declared output."""
    given = layer.weights(3, ["int32"]).view.reshape((4,))
    shape = layer.integers(3, "output_shape") if given.is_constant else list(layer.output().shape)
    if len(shape) != 4 or (shape[0], shape[3]) != (batch, channels):
        raise ModelError(f"its output shape, {shape}, is not {batch} images of {channels} channels")
    if not given.is_constant:
        wrong = steps.differs(steps.load(given), steps.load(View.of(np.array(shape, np.int32))))
        layer.map(wrong, (4,), np.uint8, (wrong, f"its output shape must be the declared one, {shape}"))
    return shape[1:3]


def _sliding(layer: LayerBuilder, image: Factor, weights: Factor) -> None:
    layer.record.options["groups"] = image.view.shape[3] // weights.view.shape[4]
    multiply_accumulate(layer, image, weights, *slide(layer, image.view.shape, weights.view.shape[2:4]))


def _one_set(weights: View) -> View:
    return weights.reshape((1, *weights.shape))


def _flipped(matrices: View, flip: bool) -> View:
    rank = len(matrices.shape)
    return matrices.transpose((*range(rank - 2), rank - 1, rank - 2)) if flip else matrices
