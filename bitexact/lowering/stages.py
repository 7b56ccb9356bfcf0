"""Parts of a datapath as operators of their own. No model format has them; single operators do."""

import math

import numpy as np

from bitexact import steps
from bitexact.errors import ModelError, TargetError
from bitexact.graph import Array
from bitexact.lowering.builder import INDICES, INTEGERS, LOWERINGS, LayerBuilder, lowers
from bitexact.lowering.datapath import Datapath
from bitexact.lowering.lanes import tail_of_filters, with_scalar_tail
from bitexact.lowering.requantize import channels_of, requantize
from bitexact.lowering.scales import Scale, derive_scale
from bitexact.program import Operand
from bitexact.target.fields import one_of
from bitexact.target.step_lists import operand_names
from bitexact.target.target import expanded_steps


@lowers("REQUANTIZE")
def requantize_accumulators(layer: LayerBuilder) -> None:
    source, options = layer.input(0, INTEGERS), layer.options
    layer.output(INTEGERS)

    def per_channel(values: object, name: str) -> Array:
        array = np.asarray(values)
        if array.ndim > 1 or array.size not in (1, channels_of(source.shape)):
            raise ModelError(f"{name} needs 1 or {channels_of(source.shape)} values, not {list(array.shape)}")
        return array

    factors = options["scales"][1] if "scales" in options else options.get("scale", options.get("multiplier"))
    layer.settings_of = one_of(LOWERINGS)(options["like"], "like")
    layer.weight_scales = "per-channel" if np.size(factors) > 1 else "per-tensor"
    settings = layer.settings
    if "scales" in options:
        scale = derive_scale(settings, *(per_channel(entry, "scales") for entry in options["scales"]))
    elif "scale" in options:
        scale = Scale.for_target(per_channel(options["scale"], "scale"), settings)
    else:
        multiplier, shift = (per_channel(options[name], name) for name in ("multiplier", "shift"))
        bits, signed = settings["multiplier.bits"], settings["multiplier.signed"]
        if (
            not steps.constant(multiplier).within(*steps.integer_range(bits, signed))
            or np.abs(shift).max() > 127
        ):
            raise TargetError(f"multiplier must fit multiplier.bits = {bits} and .signed, and shift 8 bits")
        multiplier, shift = np.broadcast_arrays(multiplier, shift)
        scale = Scale(np.ldexp(multiplier.astype(np.float64), -shift), multiplier, shift, bits - signed)

    operands, (bias, folded_zero_point) = {}, source.late_bias or (None, 0)
    if layer.has_input(1):
        if settings["accumulator.bias"] != "steps":
            raise TargetError(
                "this target adds the bias to the accumulator, so give it to the operator before"
            )
        bias = per_channel(layer.constant(1, INDICES).view.constant(), "bias")
    if bias is not None:
        operands["bias"] = bias + folded_zero_point
        layer.record.operands["bias"] = Operand.at_least(32, operands["bias"])
    accumulator = steps.load(source.view, source.bounds or options.get("bounds"))
    result = with_scalar_tail(
        layer,
        tail_of_filters(layer, channels_of(source.shape)),
        lambda: requantize(layer, accumulator, scale, source.shape, options["activation"], operands),
    )
    held = max(settings["accumulator.bits"], 32)
    if layer.record.wrapped and not accumulator.within(*steps.integer_range(held)):
        raise TargetError(
            f"the accumulators need more than {held} bits, and would wrap; raise accumulator.bits"
        )
    if layer.record.wrapped and _shifts_left_needlessly(layer, scale):
        raise TargetError(
            f"the target's rule takes multipliers of {settings['multiplier.bits']} bits, and would shift "
            'these accumulators left until they wrap; set multiplier.bits, or use "single-rounding"'
        )
    layer.finish_with(result, source.shape)


def _shifts_left_needlessly(layer: LayerBuilder, scale: Scale) -> bool:
    """Whether given registers are too small for a rule that makes up for it before the multiplier."""
    small = (scale.multiplier != 0) & (np.abs(scale.multiplier) < 1 << (scale.fraction_bits - 1))
    names = operand_names([*expanded_steps(layer.settings, layer.settings["steps"], "steps")])
    return (
        "multiplier" in layer.options and "left_shift" in names and bool((small & (scale.exponent > 0)).any())
    )


@lowers("TABLE")
def look_up(layer: LayerBuilder) -> None:
    source, entries = layer.input(0, INTEGERS), layer.constant(1, INTEGERS).view.constant()
    if entries.ndim not in (1, 2) or not entries.size:
        raise ModelError("entries must be one row, or a row for each channel")
    layer.record.operands["table"] = Operand.of(entries)
    datapath = Datapath(layer, {"table": entries}, channels_of(source.shape), math.prod(source.shape))
    result = datapath.run(steps.load(source.view, source.bounds), layer.options["steps"], "table")
    layer.finish_with(result, source.shape)
