"""What back ends need to know of a convolution's sums."""

import math

import numpy as np

from bitexact.graph import Array, Shape
from bitexact.program import Convolution, Register, Summation, Window
from bitexact.steps import INT32, type_range

NEVER = 2**62
EXACT = Register(-NEVER, NEVER - 1, "wrap")


def is_order_free(layer: Convolution) -> bool:
    """Whether the exact sum of all products, padding included, only has to be wrapped."""
    summation = layer.summation
    return summation is None or (
        summation.is_order_free
        and not summation.product
        and not (summation.skips_padding and layer.padding_value != layer.input_offset)
    )


def is_modular(layer: Convolution, *, counted: bool) -> bool:
    """Whether the sum modulo 2^32, in any order, gives all that is wanted. Overflows may be `counted`."""
    if layer.summation is None:
        return layer.accumulator.within(*INT32)
    return is_order_free(layer) and layer.summation.registers[0].high <= INT32[1] and not counted


def largest_product(layer: Convolution) -> int:
    """The greatest size that a product can have, in the padding too."""
    codes = *type_range(layer.input.dtype), layer.padding_value
    return max(abs((code - layer.input_offset) * weight) for code in codes for weight in layer.weight_range)


def summation_of(layer: Convolution) -> Summation:
    """The layer's own, or else one group in a register that cannot overflow."""
    taps = math.prod(layer.filter_shape)
    return layer.summation or Summation((EXACT,), np.arange(taps), np.zeros(taps, bool), taps)


def first_and_last_bias(layer: Convolution, summation: Summation) -> tuple[Array, Array]:
    none = np.zeros_like(layer.bias)
    return (none, layer.bias) if summation.bias_last else (layer.bias, none)


def ordered_taps(filter_shape: Shape, window: Window, order: Array, restarts: Array) -> Array:
    """A bx_tap for each place in the order."""
    row, column, _ = np.unravel_index(order, filter_shape)
    fields = row * window.dilation[0], column * window.dilation[1], restarts
    return np.stack(fields, axis=1).astype(np.int32)
