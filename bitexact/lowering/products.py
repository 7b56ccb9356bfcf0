"""The part that all multiply-accumulate operators share: each is one convolution."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bitexact import steps
from bitexact.errors import ModelError, TargetError
from bitexact.graph import Array, Shape
from bitexact.lowering.accumulator import plan_sums
from bitexact.lowering.builder import CODES, INDICES, Activation, LayerBuilder
from bitexact.lowering.lanes import tail_of_filters, with_scalar_tail
from bitexact.lowering.operand_formats import OperandFormat
from bitexact.lowering.requantize import requantize
from bitexact.lowering.scales import channel_quantization, derive_scale, quantization_of
from bitexact.program import Convolution, Operand, Pair, Window
from bitexact.steps import Value
from bitexact.views import View


@dataclass(frozen=True)
class Factor:
    """One side of the products, in the width and signedness of the target's multiplier."""

    view: View
    bounds: Pair
    scales: Array  # one, or one for each output channel
    zero_point: int = 0  # of an input; that of weights is subtracted already
    padding_value: int = 0

    def arranged(self, view: View) -> "Factor":
        return replace(self, view=view)


def read_factors(layer: LayerBuilder, channel_axis: int, rank: int | None = None) -> tuple[Factor, Factor]:
    """Inputs 0 and 1, in the model's own axis order. `channel_axis` holds the weights' output channels."""
    image, stored = layer.input(0, CODES), layer.weights(1, CODES)
    layer.bias_type = _bias_type(layer, image)
    if len(stored.shape) < 2 or rank not in (None, len(stored.shape)) or not stored.view.size:
        raise ModelError(
            f"its weights have shape {list(stored.shape)}, and need {rank or 2} axes, none empty"
        )
    weights = _read_weights(layer, stored, channel_axis % len(stored.shape))
    scale, zero_point = quantization_of(image.tensor)
    form = OperandFormat.of(layer.settings, "input", image.view.dtype)
    view, bounds = form.of_tensor(layer, image.view)
    padding_value = 0 if layer.settings["accumulator.padding"] == "zero" else form.of_padding(zero_point)
    return Factor(view, bounds, np.array([scale]), zero_point + form.rebias, padding_value), weights


def multiply_accumulate(
    layer: LayerBuilder,
    image: Factor,
    weights: Factor,
    window: Window,
    size: Pair,
    shape: Shape | None = None,
) -> None:
    """Convolves NHWC images with sets of OHWI weights, to outputs of `size`, and finishes the layer."""
    settings, filters = layer.settings, layer.dense(weights.view)
    nhwc = (image.view.shape[0], *size, filters.shape[1])
    shape = nhwc if shape is None else shape
    bias = own_bias = _read_bias(layer, nhwc[3])
    offset = image.zero_point
    if settings["accumulator.zero_point"] == "fold" and offset:
        if not filters.is_constant or filters.shape[0] > 1:
            raise TargetError(
                "accumulator.zero_point: it can be folded only into the bias of constant weights"
            )
        bias, offset = bias - offset * filters.constant().sum(axis=(0, 2, 3, 4), dtype=np.int64), 0
    layer.record.operands["bias"] = Operand.at_least(32, bias)
    layer.record.settings = settings
    layer.record.macs = math.prod(nhwc) * math.prod(filters.shape[2:])

    summed_bias = np.zeros_like(bias) if settings["accumulator.bias"] == "steps" else bias
    reach = image.bounds[0] - offset, image.bounds[1] - offset
    sums = plan_sums(layer, filters, weights.bounds, summed_bias, reach, image.padding_value - offset, shape)
    accumulators = View.new(nhwc, np.int32 if settings["accumulator.bits"] <= 32 else np.int64)
    layer.record.accumulators = accumulators.reshape(shape)
    accumulator = Value("load", (), _bound(sums.low), _bound(sums.high), view=layer.record.accumulators)

    in_tail = tail_of_filters(layer, nhwc[3])
    if layer.options.get("raw"):
        layer.used_steps = True
        result, output = accumulator, accumulators
    else:
        scale = derive_scale(
            settings, image.scales[0], weights.scales, quantization_of(layer.output(CODES))[0]
        )
        operands = {"bias": bias, "input_zero_point": image.zero_point}
        activation = layer.options.get("activation", "NONE")
        result = with_scalar_tail(
            layer,
            in_tail,
            lambda: requantize(layer, accumulator, scale, shape, activation, operands),
        )
        output = View.new(nhwc, layer.output().dtype)
    primitive = Convolution(
        output=output,
        input=layer.dense(image.view),
        weights=filters,
        weight_range=weights.bounds,
        bias=summed_bias,
        window=window,
        input_offset=offset,
        padding_value=image.padding_value,
        summation=sums.summation,
        accumulators=accumulators,
        accumulator=accumulator,
        result=result,
    )
    layer.emit(primitive)
    layer.record.accumulator_overflows = primitive.overflows if sums.summation else None
    layer.finish(output.reshape(shape), sums=accumulator if output is accumulators else None)
    if output is accumulators and settings["accumulator.bias"] == "steps":
        if offset != image.zero_point and layer.options.get("alone"):
            raise TargetError(
                "this target folds the zero point into a bias that its steps add, and an array of sums "
                "cannot carry that; chain this operator and requantize with bx.ops.model"
            )
        layer.leave_bias(own_bias, bias - own_bias)


def mismatch(image: Factor, weights: Factor) -> ModelError:
    return ModelError(
        f"weights of shape {list(weights.view.shape)} do not fit an input of {list(image.view.shape)}"
    )


def _read_weights(layer: LayerBuilder, stored: Activation, channel_axis: int) -> Factor:
    scales, zero_points = channel_quantization(stored.tensor, channel_axis, allow_zero=True)
    layer.weight_scales = "per-channel" if scales.size > 1 else "per-tensor"
    form = OperandFormat.of(layer.settings, "weights", stored.view.dtype, stored.tensor.bits)
    zero_points = zero_points + form.rebias
    layer.record.options.update(weight_scales=scales.tolist(), weight_zero_points=zero_points.tolist())
    wide = np.int16 if max(form.bits, 8 * stored.view.dtype.itemsize) <= 8 else np.int32
    offsets = zero_points.astype(wide).reshape(-1, *[1] * (len(stored.shape) - channel_axis - 1))
    if not stored.view.is_constant:
        centred = steps.load(*form.of_tensor(layer, stored.view)) - steps.load(View.of(offsets))
        return Factor(layer.map(centred, stored.shape, wide), (centred.least, centred.most), scales)
    codes = form.of_constants(stored.view.constant())
    layer.record.operands["weights"] = Operand(codes, form.bits, form.signed)
    values = codes.astype(wide)
    if zero_points.any():
        np.subtract(values, offsets, out=values)
    return Factor(View.of(values), (int(values.min()), int(values.max())), scales)


def _bias_type(layer: LayerBuilder, image: Activation) -> str:
    if layer.options.get("raw"):  # bare sums, whose later requantization could not tell the two apart
        return "int32"
    if layer.has_input(2):
        return layer.constant(2, INDICES).view.dtype.name
    return str(layer.options.get("bias_type", "int64" if image.view.dtype == np.int16 else "int32"))


def _read_bias(layer: LayerBuilder, channels: int) -> Array:
    if not layer.has_input(2):
        return np.zeros(channels, np.int64)
    bias = layer.constant(2, INDICES).view.constant()
    if bias.size != channels:
        raise ModelError(f"its bias has {bias.size} values for {channels} output channels")
    return bias.reshape(-1).astype(np.int64)


def _bound(values: Array) -> steps.Bound:
    return values if values.ndim else int(values)
