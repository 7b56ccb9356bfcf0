"""Convolutions and fully-connected layers."""

import itertools
import math

import numpy as np

from tests.oracle import OPERATORS
from tests.oracle.mac import real_multipliers
from tests.oracle.presets import LITERT_2_4
from tests.oracle.rounding import saturate
from tests.support.cases_draw import CHANNEL_COUNTS, SCALE_STYLES, TELLING_SCALES, Draw, code_range
from tests.support.model_builder import Operator, constant

WEIGHT_FORMATS = ("int8 per channel", "int8 per tensor", "uint8 per tensor")
# How scales and biases are chosen; see `_scales` and `_bias`.
REGIMES = (*SCALE_STYLES, "telling", "large multiplier", "tiny multiplier", "wrapping sum")
EXTREME_REGIMES = ("wrapping shift", "vanishing multiplier", "extreme codes")
SMALL_CODE_REGIMES = ("telling", "large multiplier", "tiny multiplier")


def conv_2d(draw: Draw):
    for weight_format, regime in _variants(repeats=4):
        groups = draw.pick((1, 1, 1, 2, 3, 4))
        depth, channels = (groups * draw.pick((1, 2, 3, 5, 8, 17)) for _ in range(2))
        kernel, image, options = _geometry(draw, *_any_window(draw))
        shapes = (draw.pick((1, 1, 2, 3)), *image, depth), (channels, *kernel, depth // groups)
        yield _case(draw, "CONV_2D", *shapes, options, weight_format, regime)
    # The windows that get kernels of their own, at every channel count on either side.
    for channels, (size, stride) in itertools.product(CHANNEL_COUNTS, ((1, 1), (1, 2), (3, 1), (3, 2))):
        depth = draw.pick(CHANNEL_COUNTS if size == 1 else (1, 3, 4, 8, 17))
        if draw.chance():
            depth, channels = channels, depth
        kernel, image, options = _geometry(draw, (size, size), (stride, stride), (1, 1))
        shapes = (1, *image, depth), (channels, *kernel, depth)
        yield _case(draw, "CONV_2D", *shapes, options, *_common_variant(draw))


def depthwise_conv_2d(draw: Draw):
    def case(depth, multiplier, window, variant, batch=1, positions=5):
        kernel, image, options = _geometry(draw, *window, positions)
        shapes = (batch, *image, depth), (1, *kernel, depth * multiplier)
        return _case(draw, "DEPTHWISE_CONV_2D", *shapes, options | {"depth_multiplier": multiplier}, *variant)

    for variant in _variants(repeats=4):
        depth, multiplier = draw.pick((1, 2, 3, 8, 17)), draw.pick((1, 1, 2, 3, 8))
        yield case(depth, multiplier, _any_window(draw), variant, batch=draw.pick((1, 1, 2, 3)))
    for depth, (size, stride) in itertools.product(CHANNEL_COUNTS, ((3, 1), (3, 2), (5, 1), (5, 2))):
        yield case(depth, 1, ((size, size), (stride, stride), (1, 1)), _common_variant(draw), positions=8)


def fully_connected(draw: Draw):
    def case(depth, channels, variant):
        leading = draw.pick(((), (1,), (1,), (2,), (7,), (13,), (2, 3), (1, 2, 3)))
        options = {"keep_num_dims": draw.chance()}
        shape = (*leading, depth)
        if not options["keep_num_dims"] and depth % 2 == 0 and draw.chance():
            shape = (*leading, 2, depth // 2)  # The input is flattened to the weights' depth.
        return _case(draw, "FULLY_CONNECTED", shape, (channels, depth), options, *variant)

    for variant in _variants(repeats=4):
        yield case(draw.pick(CHANNEL_COUNTS), draw.pick(CHANNEL_COUNTS), variant)
    for channels in CHANNEL_COUNTS:
        yield case(draw.pick((129, 256, 301, 640)), channels, _common_variant(draw))


def large_layers(draw: Draw):
    """Too slow for every test: filters cut into pieces, on ragged edges, and deep layers."""
    variants = itertools.cycle(itertools.product(WEIGHT_FORMATS[::2], ("extreme codes", *SCALE_STYLES)))
    for kernel, image, depth, channels in [
        ((3, 3), (8, 8), 16, 16),
        ((3, 3), (15, 17), 13, 9),
        ((4, 4), (7, 10), 16, 17),
        ((5, 2), (12, 7), 17, 24),
        ((6, 6), (7, 8), 11, 8),
        ((2, 7), (8, 9), 15, 5),
        ((2, 2), (27, 19), 1, 2),
    ]:
        options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
        shapes = (1 + (kernel == (3, 3) and depth == 16), *image, depth), (channels, *kernel, depth)
        yield _case(draw, "CONV_2D", *shapes, options, *next(variants))
    for depth, stride, dilation in [(33, 1, 1), (72, 2, 1), (100, 1, 2)]:
        kernel, image, options = _geometry(draw, (3, 3), (stride, stride), (dilation, dilation), 7)
        shapes = (1, *image, depth), (1, *kernel, depth)
        yield _case(draw, "DEPTHWISE_CONV_2D", *shapes, options | {"depth_multiplier": 1}, *next(variants))
    for channels in (48 * 16 + 7, 49 * 16):  # one pixel, and more strips than a tile has rows
        yield _case(draw, "FULLY_CONNECTED", (1, 9), (channels, 9), {}, *next(variants))
    for channels in (15, 16, 17, 32, 33, 48, 63, 64, 113):  # each width of a block, and each height
        yield _case(draw, "FULLY_CONNECTED", (11, 5), (channels, 5), {}, *next(variants))


def _variants(repeats):
    return itertools.product(WEIGHT_FORMATS, (*REGIMES * repeats, *EXTREME_REGIMES))


def _common_variant(draw):
    return draw.pick(WEIGHT_FORMATS), draw.pick((*SCALE_STYLES, "extreme codes"))


def _any_window(draw):
    """Kernel, strides and dilations, each as (height, width)."""
    choices = (1, 2, 3, 3, 4, 5), (1, 1, 2, 3, 4), (1, 1, 2, 3)
    return [(draw.pick(values), draw.pick(values)) for values in choices]


def _geometry(draw, kernel, strides, dilations, positions=5):
    padding = draw.pick(("SAME", "VALID"))
    options, image = {"padding": padding}, []
    for axis, size, stride, dilation in zip("hw", kernel, strides, dilations, strict=True):
        options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation}
        smallest = 1 if padding == "SAME" else (size - 1) * dilation + 1
        image.append(smallest + draw.integer(0, positions * stride - 1))
    return kernel, image, options


def _case(draw, kind, input_shape, weight_shape, options, weight_format, regime):
    dtype = weight_format.split()[0]
    axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
    channels = weight_shape[axis]
    scale_count = channels if "per channel" in weight_format else 1
    input_scale, weight_scales, output_scale = _scales(
        draw, regime, scale_count, math.prod(weight_shape) // channels
    )

    source = draw.quantized(dtype, input_scale)
    source = draw.feed(source, _codes(draw, regime, input_shape, dtype, source.zero_point))
    weight_zero_point = draw.zero_point(dtype) if dtype == "uint8" else 0
    weight_codes = _codes(draw, regime, weight_shape, dtype, weight_zero_point)
    weights = constant(weight_codes, weight_scales, weight_zero_point, axis)
    options = options | {"fused_activation_function": draw.activation()}
    operator = Operator(kind, [source, weights, None], [draw.quantized(dtype, output_scale)], options)

    if regime in SCALE_STYLES and draw.chance(0.25):
        operator.inputs = draw.pick(([source, weights], [source, weights, None]))
        return draw.case(f"{weight_format}, {regime}, no bias", operator)
    sums = OPERATORS[kind](operator, LITERT_2_4, draw.values[source], weight_codes).accumulator
    reals = real_multipliers(operator, channels)
    biases = [
        _bias(draw, regime, operator.outputs[0], real, draw.pick(channel_sums))
        for real, channel_sums in zip(reals, sums.reshape(-1, channels).T.tolist(), strict=True)
    ]
    operator.inputs[2] = constant(np.array(biases, np.int32), source.scales * weights.scales)
    return draw.case(f"{weight_format}, {regime}", operator)


def _codes(draw, regime, shape, dtype, zero_point):
    if regime == "extreme codes":  # Pairs of these products do not fit 16 bits.
        return draw.rng.choice(code_range(dtype), shape).astype(dtype)
    return draw.codes(shape, dtype, zero_point, 2 if regime in SMALL_CODE_REGIMES else 255)


def _scales(draw, regime, count, products):
    """The scales of the input, of `count` weight channels and of the output."""
    if regime == "telling":
        first, second, output = draw.pick(TELLING_SCALES)
        return first, [second] * count, output
    # By default, a multiplier that spreads the sums of random codes over the output's range.
    multiplier = {
        "large multiplier": draw.pick((0.75, 1.5, 3, 9)),
        "tiny multiplier": 2.0 ** draw.integer(-24, -19),
        "wrapping sum": 2.0**-26,
        "wrapping shift": 8,
        "vanishing multiplier": 2.0 ** draw.integer(-33, -30),
    }.get(regime, 0.005 / math.sqrt(products))
    style = regime if regime in SCALE_STYLES else draw.pick(SCALE_STYLES)
    source, output = draw.scale(style, 0.05), draw.scale(style, 0.05)
    return source, [draw.scale(style, multiplier * output / source) for _ in range(count)], output


def _bias(draw, regime, output, real, one_sum):
    """Moves one of the channel's sums onto, or next to, the point where the result steps."""
    if regime in ("wrapping sum", "vanishing multiplier"):
        return draw.pick((2**31 - 1 - draw.integer(0, 1000), -(2**31) + draw.integer(0, 1000)))
    if regime == "wrapping shift":
        return draw.pick((1, -1)) * 2 ** draw.integer(27, 30) - one_sum + draw.integer(-5, 5)
    tie = draw.integer(*code_range(output.dtype)) - output.zero_point + 0.5
    return saturate(round(tie / real) + draw.pick((0, 0, -1, 1)) - one_sum)


GENERATORS = {"CONV_2D": conv_2d, "DEPTHWISE_CONV_2D": depthwise_conv_2d, "FULLY_CONNECTED": fully_connected}
