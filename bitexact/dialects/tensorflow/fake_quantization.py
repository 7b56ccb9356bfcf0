"""The FakeQuantWithMinMax family, as TensorFlow 2.22 computes it, or `version="1.15"`."""

from typing import Any, Unpack

import numpy as np

from bitexact.dialects.arguments import floats, tensor, whole
from bitexact.dialects.formulas import Float32, evaluate
from bitexact.dialects.tensorflow.ranges import finite, is_version_1, round_float32
from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.ops.chain import Where
from bitexact.steps import Value


def fake_quant_with_min_max_args(
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    version: str = "2.22",
    **where: Unpack[Where],
) -> Array:
    """Rounds float32 to the nearest of 2^num_bits levels, over a range nudged to hold zero."""
    x = tensor(inputs, "inputs", ["float32"])
    low, high = floats(min, "min"), floats(max, "max")
    if low == high:
        raise InputError("min must be below max")
    return _fake_quantize(x, low, high, num_bits, narrow_range, version, where)


def fake_quant_with_min_max_vars(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    version: str = "2.22",
    **where: Unpack[Where],
) -> Array:
    """It divides by the step where `args` multiplies, so near ties they differ. (0, 0) gives zeros."""
    x, low, high = tensor(inputs, "inputs", ["float32"]), floats(min, "min"), floats(max, "max")
    return _fake_quantize(x, low, high, num_bits, narrow_range, version, where, divides=True)


def fake_quant_with_min_max_vars_per_channel(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    version: str = "2.22",
    **where: Unpack[Where],
) -> Array:
    """With a range for each slice of the last axis."""
    x = tensor(inputs, "inputs", ["float32"])
    if not x.ndim:
        raise InputError("inputs must have an axis of channels")
    low, high = floats(min, "min", x.shape[-1:]), floats(max, "max", x.shape[-1:])
    return _fake_quantize(x, low, high, num_bits, narrow_range, version, where, divides=is_version_1(version))


@np.errstate(all="ignore")
def _fake_quantize(
    x: Array,
    low: Array,
    high: Array,
    bits: int,
    narrow: bool,
    version: str,
    where: Where,
    *,
    divides: bool = False,
) -> Array:
    first, last = np.float32(bool(narrow)), np.float32(2 ** whole(bits, "num_bits", 2, 16) - 1)
    unset = (low == 0) & (high == 0)
    high = np.where(unset, np.float32(1), high)
    if (low >= high).any():
        raise InputError("min must be below max")
    old, step = is_version_1(version), (high - low) / (last - first)
    inverse = 1 / step if old else (last - first) / (high - low)
    finite("min and max", step, inverse)
    zero_point = round_float32(np.clip(first - low / step, first, last))
    low, high = (first - zero_point) * step, np.where(unset, np.float32(0), (last - zero_point) * step)

    def build(x: Value, low: Value, high: Value, step: Value, inverse: Value, zero: Value) -> Float32:
        shifted = Float32(x).clamp(low, high) - low
        levels = shifted / step if divides else shifted * inverse
        if old:
            return (levels + 0.5).whole("floor", is_small=True) * step + low
        return (levels - zero + 0.5).whole("floor", is_small=True) * step

    operands = {"inputs": x, "min": low, "max": high, "step": step, "inverse": inverse}
    operands["zero"] = np.floor(-low * inverse + np.float32(0.5))
    result: Array = evaluate("FakeQuant", build, operands, np.float32, where)
    return result
