"""Sliding windows over NHWC images, which the float operators and the replay share."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bitexact.compare.emulation.runtime import tf
from bitexact.graph import Array, Shape
from bitexact.program import Pair, Window


def padded(images: Array, window: Window, size: Pair, filler: int) -> Array:
    """Exactly the pixels that the windows of an output of that size reach over."""
    reach = [(size[axis] - 1) * window.stride[axis] + window.span[axis] for axis in (0, 1)]
    after = [max(reach[axis] - window.pad_before[axis] - images.shape[1 + axis], 0) for axis in (0, 1)]
    if any(window.pad_before) or any(after):
        pads = [(0, 0), *zip(window.pad_before, after, strict=True), (0, 0)]
        images = np.pad(images, pads, constant_values=filler)
    return images[:, : reach[0], : reach[1]]


def taps(images: Array, window: Window, size: Pair, filler: int) -> Array:
    """A view [image, output row, output column, window row, window column, channel]."""
    slid = sliding_window_view(padded(images, window, size, filler), window.span, (1, 2))
    (down, across), (high, wide) = window.stride, window.dilation
    return np.moveaxis(slid[:, ::down, ::across, :, ::high, ::wide], 3, 5)


def filters_for(weights: Array, depth: int, window: Window) -> Any:
    """OHWI weights as `convolve` takes them, for images of that depth."""
    hwio = weights.transpose(1, 2, 3, 0)
    if not _is_depthwise(hwio.shape, depth):
        return tf.constant(hwio)
    # TensorFlow's depthwise kernel has no dilation on the CPU.
    dilated = np.zeros((*window.span, *hwio.shape[2:]), hwio.dtype)
    dilated[:: window.dilation[0], :: window.dilation[1]] = hwio
    return tf.constant(dilated)


def convolve(images: Any, filters: Any, window: Window) -> Any:
    """TensorFlow's convolution of images that are padded already."""
    depth, (down, across) = images.shape[3], window.stride
    if _is_depthwise(filters.shape, depth):
        step = down if down == across else 1  # nor has it two strides
        by_input = tf.reshape(filters, (*filters.shape[:2], depth, -1))
        sums = tf.raw_ops.DepthwiseConv2dNative(
            input=images, filter=by_input, strides=[1, step, step, 1], padding="VALID"
        )
        return sums if down == across else sums[:, ::down, ::across]
    groups = depth // filters.shape[2]
    if groups > 1:
        parts = zip(tf.split(images, groups, 3), tf.split(filters, groups, 3), strict=True)
        return tf.concat([convolve(part, own, window) for part, own in parts], 3)
    return tf.raw_ops.Conv2D(
        input=images,
        filter=filters,
        strides=[1, down, across, 1],
        dilations=[1, *window.dilation, 1],
        padding="VALID",
    )


def _is_depthwise(hwio: Shape, depth: int) -> bool:
    return hwio[2] == 1 and depth > 1
