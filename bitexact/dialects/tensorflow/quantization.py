"""QuantizeV2 and Dequantize."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from bitexact import steps
from bitexact.dialects.arguments import along, axis_of, choice, floats, tensor
from bitexact.dialects.formulas import Float32, evaluate
from bitexact.dialects.tensorflow.ranges import (
    CODES,
    SMALLEST_NORMAL,
    finite,
    flushed,
    quantized_type,
    round_float32,
)
from bitexact.errors import InputError, UnsupportedError
from bitexact.graph import Array
from bitexact.ops.chain import Where
from bitexact.steps import Value, type_range

MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
ROUND_MODES = {"HALF_AWAY_FROM_ZERO": "ties-away", "HALF_TO_EVEN": "ties-even"}
LIMITS = "min_range and max_range"


class QuantizeV2(NamedTuple):
    output: Array
    output_min: Array
    output_max: Array


@np.errstate(all="ignore")
def quantize_v2(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
    **where: Unpack[Where],
) -> QuantizeV2:
    """float32 to codes of the type `T`, and the range that they really stand for."""
    x, dtype = tensor(input, "input", ["float32"]), quantized_type(T, "T")
    low, high, axis = _limits(x, min_range, max_range, mode, axis)
    rounding = ROUND_MODES[choice(round_mode, "round_mode", ROUND_MODES)]
    if rounding == "ties-even" and mode != "SCALED":
        raise InputError(f"round_mode HALF_TO_EVEN is only for mode SCALED, not {mode}")
    if (high < low).any():
        raise InputError("max_range must not be below min_range")
    least_span = np.maximum(1, np.maximum(abs(low), abs(high))) * floats(
        ensure_minimum_range, "ensure_minimum_range"
    )
    low = np.where(low < 0, low, np.float32(0))
    high = np.maximum(np.maximum(high, low + least_span), 0)

    lowest, highest = type_range(dtype)
    if mode == "SCALED":
        ends = np.float32(lowest + bool(narrow_range)), np.float32(highest)
        sides = [
            np.where(end * limit > 0, end / limit, np.finfo(np.float32).max)
            for end, limit in zip(ends, (low, high), strict=True)
        ]
        factor = np.minimum(*sides)
        low, high = flushed(ends[0] / factor), flushed(ends[1] / factor)
    else:
        factor = ((highest - lowest) / (high - low).astype(np.float64)).astype(np.float32)
    finite(LIMITS, factor, high - low)

    feels_subnormals = (factor * SMALLEST_NORMAL >= 0.25).any()

    def build(x: Value, low: Value, high: Value, factor: Value) -> Value:
        if feels_subnormals:
            is_normal = steps.differs(
                (Float32(x) / SMALLEST_NORMAL).rounded("toward-zero"), steps.constant(0)
            )
            x = (Float32(x) * is_normal).value
        if mode == "SCALED":
            return (Float32(x).clamp(low, high) * factor).rounded(rounding)
        if mode == "MIN_FIRST":
            # The range holds zero, so codes of up to 16 bits are all near it.
            return min_first_code(x, low, factor, dtype, is_small=dtype.itemsize <= 2)
        scaled = (Float32(x).clamp(low, high) - low) * factor
        return (scaled + lowest).rounded("ties-away") if lowest else (scaled + 0.5).rounded("toward-zero")

    parameters = {"min_range": low, "max_range": high, "factor": factor}
    operands = {"input": x} | {key: along(value, axis, x.ndim) for key, value in parameters.items()}
    return QuantizeV2(evaluate(f"QuantizeV2 {mode}", build, operands, dtype, where), low[()], high[()])


def quantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    *rest: Any,
    **more: Any,
) -> QuantizeV2:
    """`quantize_v2`, with `round_mode` before `name` as in `tf.quantization.quantize`."""
    return quantize_v2(input, min_range, max_range, T, mode, name, round_mode, *rest, **more)


@np.errstate(all="ignore")
def dequantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = "float32",
    **where: Unpack[Where],
) -> Array:
    """Codes to float32. The range is used as given."""
    codes = tensor(input, "input", CODES)
    if getattr(dtype, "name", getattr(dtype, "__name__", dtype)) != "float32":
        raise UnsupportedError(f"dtype {dtype!r} is not supported, only float32")
    low, high, axis = _limits(codes, min_range, max_range, mode, axis)
    lowest, highest = type_range(codes.dtype)
    offset = low
    if mode == "SCALED":
        scale = high / np.float32(highest)
        if lowest:
            from_low = low / np.float32(lowest + bool(narrow_range))
            scale = np.where(from_low < scale, scale, from_low)
    elif mode == "MIN_FIRST":
        scale = ((high - low).astype(np.float64) / (highest - lowest)).astype(np.float32)
        offset = np.where(low == high, low, round_float32(low / scale) * scale) - np.float32(lowest) * scale
    else:
        scale = (high - low) / np.float32(highest - lowest)
    scale = flushed(scale)
    finite(LIMITS, scale, offset)

    def build(code: Value, scale: Value, offset: Value) -> Float32:
        if mode == "SCALED":
            return Float32(code) * scale
        return (Float32(code) - (lowest if mode == "MIN_COMBINED" else 0)) * scale + offset

    operands = {
        "input": codes,
        "scale": along(scale, axis, codes.ndim),
        "offset": along(offset, axis, codes.ndim),
    }
    result: Array = evaluate(f"Dequantize {mode}", build, operands, np.float32, where)
    return result


def min_first_code(
    x: Value, low: Value, factor: Value, dtype: np.dtype[Any], is_small: bool = False
) -> Value:
    lowest, highest = type_range(dtype)
    start = (Float32(low) * factor).whole("ties-away", is_small=is_small) - lowest
    shifted = (Float32(x) * factor).whole("ties-away", is_small=is_small) - start
    # The highest int32 is no float32, so TensorFlow stops at the one below it.
    return steps.clamp(shifted.rounded("toward-zero"), lowest, min(highest, 2**31 - 128))


def _limits(x: Array, low: Any, high: Any, mode: str, axis: int | None) -> tuple[Array, Array, int | None]:
    choice(mode, "mode", MODES)
    if axis is None:
        shapes: list[tuple[int, ...]] = [(), (1,)]
        return (
            floats(low, "min_range", *shapes).reshape(()),
            floats(high, "max_range", *shapes).reshape(()),
            None,
        )
    if mode == "MIN_FIRST":
        raise InputError("mode MIN_FIRST takes no axis")
    axis = axis_of(x, axis)
    return floats(low, "min_range", (x.shape[axis],)), floats(high, "max_range", (x.shape[axis],)), axis
