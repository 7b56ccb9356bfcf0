"""Applies a target's arithmetic to one layer's scales, and records the operands that it used."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.errors import TargetError
from bitexact.graph import Array, Shape
from bitexact.lowering.builder import LayerBuilder
from bitexact.lowering.datapath import Datapath
from bitexact.lowering.scales import Limits, Scale, activation_limits, quantization_of
from bitexact.program import Operand
from bitexact.steps import Value

SHIFT_BITS = 8


def rescale(
    layer: LayerBuilder, value: Value, scale: Scale, shape: Shape, key: str, prefix: str = ""
) -> Value:
    """value * scale, by the list of steps that the setting `key` holds."""
    datapath = _datapath(layer, scale, shape, {})
    result = datapath.run(value, layer.settings[key], key)
    _record_scale(layer, datapath, scale, shape, prefix)
    return result


def requantize(
    layer: LayerBuilder,
    value: Value,
    scale: Scale,
    shape: Shape,
    activation: Limits = "NONE",
    operands: Mapping[str, Any] | None = None,
) -> Value:
    """From an accumulator to the output's codes: by the layer's own steps, else rescale, offset and clamp."""
    output = layer.output()
    zero_point = quantization_of(output)[1]
    if layer.settings["steps"] is None:
        return clamp_output(layer, rescale(layer, value, scale, shape, "rescale") + zero_point, activation)

    low, high = layer.record.clamp = activation_limits(
        output, activation, layer.settings["activation_rounding"]
    )
    built_in = {"output_zero_point": zero_point, "output_min": low, "output_max": high, **(operands or {})}
    datapath = _datapath(layer, scale, shape, built_in)
    result = datapath.run(value, layer.settings["steps"], "steps")
    layer.used_steps, layer.record.before_clamp = True, datapath.before_clamp
    _record_scale(layer, datapath, scale, shape, "")
    if layer.settings["accumulator.bias"] == "steps" and "bias" in built_in and "bias" not in datapath.used:
        raise TargetError('steps: accumulator.bias is "steps", and no step uses it; add { add = "bias" }')
    if not result.within(*steps.type_range(output.dtype)):
        raise TargetError(
            f"steps: they can give {result.least} to {result.most}, which {output.dtype} cannot hold; "
            'end them with a fit, or with { clamp = ["output_min", "output_max"] }'
        )
    return result


def clamp_output(layer: LayerBuilder, value: Value, activation: Limits = "NONE") -> Value:
    rounding = layer.settings["activation_rounding"]
    return clamp_to(layer, value, activation_limits(layer.output(), activation, rounding))


def clamp_to(layer: LayerBuilder, value: Value, limits: tuple[int, int]) -> Value:
    layer.record.clamp, layer.record.before_clamp = limits, value
    clamped = steps.clamp(value, *limits)
    layer.record.saturated.append(steps.differs(value, clamped))
    return clamped


def record_multiplier(
    layer: LayerBuilder,
    multiplier: Array,
    shift: Array,
    bits: int = 32,
    signed: bool = True,
    prefix: str = "",
) -> None:
    layer.record.operands[f"{prefix}multiplier"] = Operand(multiplier, bits, signed)
    layer.record.operands[f"{prefix}shift"] = Operand.at_least(SHIFT_BITS, shift)


def channels_of(shape: Shape) -> int:
    return shape[-1] if shape else 1


def _datapath(layer: LayerBuilder, scale: Scale, shape: Shape, more: Mapping[str, Any]) -> Datapath:
    built_in = {
        "scale": scale.real,
        "multiplier": scale.multiplier,
        "shift": scale.shift,
        "fraction_bits": scale.fraction_bits,
        "left_shift": np.maximum(scale.exponent, 0),
        "right_shift": np.maximum(-scale.exponent, 0),
    }
    return Datapath(layer, {**built_in, **more}, channels_of(shape), math.prod(shape))


def _record_scale(layer: LayerBuilder, datapath: Datapath, scale: Scale, shape: Shape, prefix: str) -> None:
    """A layer with weights lists its operands for every channel, even where they are all alike."""
    listed = (channels_of(shape) if layer.weight_scales else scale.real.size,)
    settings, operands = layer.settings, layer.record.operands
    if not datapath.used.isdisjoint(("multiplier", "shift", "left_shift", "right_shift")):
        multiplier, shift = np.full(listed, scale.multiplier), np.full(listed, scale.shift)
        record_multiplier(
            layer, multiplier, shift, settings["multiplier.bits"], settings["multiplier.signed"], prefix
        )
    if "scale" in datapath.used:
        operands[f"{prefix}scale"] = Operand.of(np.full(listed, scale.real))
