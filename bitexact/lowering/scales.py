"""From a model's real scales to multipliers, shifts and clamp limits."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitexact.errors import ModelError, TargetError, UnsupportedError
from bitexact.graph import Array, Tensor, greatest, least
from bitexact.steps import type_range
from bitexact.target.schema import Settings

Limits = str | list[int]  # the name of a fused activation, or its lowest and highest code

LONGEST_TOTAL_SHIFT = 62

_ACTIVATIONS = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def round_ties_away(reals: ArrayLike) -> Array:
    fraction, whole = np.modf(np.asarray(reals, np.float64))
    return np.asarray(whole + np.trunc(2 * fraction))


_ROUNDINGS: dict[str, Any] = {
    "ties-away": round_ties_away,
    "ties-even": np.rint,
    "floor": np.floor,
    "ceiling": np.ceil,
}


@dataclass(frozen=True)
class Scale:
    """A real factor for the tensor or for each channel, and its fixed-point form: multiplier / 2^shift."""

    real: Array
    multiplier: Array
    shift: Array
    fraction_bits: int

    @property
    def exponent(self) -> Array:
        return self.fraction_bits - self.shift

    @classmethod
    def fixed(
        cls,
        real: ArrayLike,
        fraction_bits: int = 31,
        rounding: str = "ties-away",
        max_shift: int | None = None,
        shared_shift: bool = False,
    ) -> "Scale":
        """The largest shift at which the multiplier has `fraction_bits`. The defaults are TFLite's."""
        real, round_off = np.asarray(real, np.float64), _ROUNDINGS[rounding]
        if not np.isfinite(real).all():
            raise ModelError("its scales give a factor that is not finite")
        fraction, exponent = np.frexp(real)
        carries = round_off(np.ldexp(fraction, fraction_bits)) == 2**fraction_bits
        shift = fraction_bits - exponent.astype(np.int64) - carries
        if shared_shift and real.any():
            shift = np.full_like(shift, np.asarray(shift)[real > 0].min())
        if max_shift is not None:
            shift = np.minimum(shift, max_shift)
        vanishes = shift > LONGEST_TOTAL_SHIFT
        multiplier = np.where(vanishes, 0, round_off(np.ldexp(real, shift))).astype(np.int64)
        return cls(real, multiplier, np.where(vanishes, fraction_bits, shift), fraction_bits)

    @classmethod
    def for_target(cls, real: ArrayLike, settings: Settings) -> "Scale":
        fraction_bits = settings["multiplier.bits"] - settings["multiplier.signed"]
        if not fraction_bits:
            raise TargetError("multiplier.bits: a signed multiplier needs more than 1 bit; the nearest is 2")
        limit, rounding = settings["multiplier.max_shift"], settings["multiplier.rounding"]
        dropped = max(31 - fraction_bits, 0) if rounding == "reduced" else 0
        return cls.fixed(
            real,
            fraction_bits + dropped,
            "ties-away" if rounding == "reduced" else rounding,
            None if limit == "none" else limit + dropped,
            settings["multiplier.shared_shift"],
        ).reduced(fraction_bits)

    def reduced(self, fraction_bits: int) -> "Scale":
        """With the multiplier rounded again, to fewer bits. It saturates where it would carry."""
        dropped = self.fraction_bits - fraction_bits
        if not dropped:
            return self
        multiplier = np.minimum((self.multiplier + (1 << (dropped - 1))) >> dropped, (1 << fraction_bits) - 1)
        return Scale(self.real, np.asarray(multiplier), np.asarray(self.shift - dropped), fraction_bits)


def scale_ratio(settings: Settings, first: ArrayLike, second: ArrayLike, divisor: ArrayLike) -> Array:
    """first * second / divisor, from float32 scales, in the precision that the target derives it in."""
    derivation = settings["multiplier.derivation"]
    product_type = np.float64 if derivation == "float64" else np.float32
    quotient_type = np.float32 if derivation == "float32" else np.float64
    with np.errstate(all="ignore"):
        product = np.asarray(first, product_type) * np.asarray(second, product_type)
        if derivation == "float32-reciprocal":
            return np.asarray(product * (1 / np.asarray(divisor, np.float32)), np.float64)
        return np.asarray(np.asarray(product, quotient_type) / np.asarray(divisor, quotient_type), np.float64)


def power_of_two(scale: np.float32) -> int | None:
    """The exponent, if the runtimes take the scale for a power of two."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 0.001 else None


def derive_scale(settings: Settings, first: ArrayLike, second: ArrayLike, divisor: ArrayLike) -> Scale:
    return Scale.for_target(scale_ratio(settings, first, second, divisor), settings)


def channel_quantization(tensor: Tensor, axis: int, *, allow_zero: bool = False) -> tuple[Array, Array]:
    """The scales and zero points of a tensor: one of each, or one for each slice of `axis`."""
    quantization = tensor.quantization
    if quantization is None:
        raise UnsupportedError(f"tensor {tensor.index} has no scale and zero point")
    scales, zero_points = quantization.scales, quantization.zero_points
    along = quantization.axis in (axis, axis - len(tensor.shape)) and tensor.shape[axis:][:1] == (
        scales.size,
    )
    if scales.size > 1 and not along:
        raise ModelError(
            f"tensor {tensor.index} of shape {list(tensor.shape)} has {scales.size} scales along axis "
            f"{quantization.axis}, and needs one, or one for each slice of axis {axis}"
        )
    low, high = type_range(tensor.dtype)
    for extreme in (least, greatest)[: scales.size]:  # a NaN is both
        scale = extreme(scales)
        if not (0 < scale < math.inf or (allow_zero and scale == 0)):
            raise ModelError(f"tensor {tensor.index} has the scale {np.float32(scale)}")
    for extreme in (least, greatest)[: zero_points.size]:
        if not low <= extreme(zero_points) <= high:
            raise ModelError(
                f"tensor {tensor.index} is {tensor.dtype} with the zero point {extreme(zero_points)}"
            )
    return scales, zero_points


def quantization_of(tensor: Tensor) -> tuple[np.float32, int]:
    if tensor.quantization is not None and tensor.quantization.scales.size > 1:
        raise UnsupportedError(
            f"tensor {tensor.index} has several scales or zero points, and needs one of each"
        )
    scales, zero_points = channel_quantization(tensor, 0)
    return scales[0], int(zero_points[0])


def activation_limits(tensor: Tensor, activation: Limits, rounding: str = "ties-away") -> tuple[int, int]:
    """The codes that a fused activation clamps to."""
    low, high = type_range(tensor.dtype)
    if not isinstance(activation, str):
        if not low <= activation[0] <= activation[1] <= high:
            raise ModelError(f"the clamp {activation} must ascend, within {tensor.dtype}")
        return activation[0], activation[1]

    def code(real: float, unlimited: int) -> int:
        if math.isinf(real):
            return unlimited
        scale, zero_point = quantization_of(tensor)
        with np.errstate(over="ignore"):
            steps = np.float32(min(max(float(np.float32(real) / scale), -(2.0**40)), 2.0**40))
        if rounding == "ties-even":
            return min(max(int(np.rint(steps + np.float32(zero_point))), low), high)
        return min(max(zero_point + int(round_ties_away(steps)), low), high)

    lowest, highest = real_limits(activation, -math.inf, math.inf)
    return code(lowest, low), code(highest, high)


def real_limits(activation: str, lowest: float, highest: float) -> tuple[float, float]:
    """The reals that a fused activation clamps to, or those given where it has no limit."""
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {activation} is not supported")
    low, high = _ACTIVATIONS[activation]
    return lowest if low is None else low, highest if high is None else high
