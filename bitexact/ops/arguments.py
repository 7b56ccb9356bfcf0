"""Checks the parameters of single operators, and puts them as a graph holds them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bitexact.errors import InputError
from bitexact.graph import Array, Quantization, greatest, least

Padding = str | ArrayLike


def integers(values: ArrayLike, name: str) -> Array:
    array = _array(values, name)
    if array.dtype.kind not in "iu" or (array.size and int(array.max()) >= 2**63):
        raise InputError(f"{name} must hold whole numbers of at most 64 signed bits, not {array.dtype}")
    return array.astype(np.int64)


def integer(value: ArrayLike, name: str) -> int:
    array = integers(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one whole number, not a list")
    return int(array)


def reals(values: ArrayLike, name: str) -> Array:
    array = _array(values, name)
    if (
        array.dtype.kind not in "iuf"
        or not array.size
        or not (least(array) >= 0 and greatest(array) < np.inf)
    ):
        raise InputError(f"{name} must hold finite numbers that are not negative")
    return array.astype(np.float64)


def quantization(scale: ArrayLike, zero_point: ArrayLike, prefix: str = "", axis: int = 0) -> Quantization:
    """Scales are float32, as in every model format."""
    scales, zero_points = reals(scale, f"{prefix}scale"), integers(zero_point, f"{prefix}zero_point")
    count = max(scales.size, zero_points.size)
    if max(scales.ndim, zero_points.ndim) > 1 or not {scales.size, zero_points.size} <= {1, count}:
        raise InputError(f"{prefix}scale and {prefix}zero_point must be numbers, or lists of one length")
    with np.errstate(over="ignore"):
        return Quantization(np.full(count, scales, np.float32), np.full(count, zero_points), axis)


def pair(value: ArrayLike, name: str) -> list[int]:
    array = integers(value, name)
    if array.shape not in ((), (2,)):
        raise InputError(f"{name} must be a number, or one for the rows and one for the columns")
    return [int(array.flat[0]), int(array.flat[-1])]


def padding_option(padding: Padding) -> str | list[list[int]]:
    if isinstance(padding, str):
        return padding.upper()
    array = integers(padding, "padding")
    if array.shape not in ((), (2,), (2, 2)):
        raise InputError(
            'padding must be "SAME", "VALID", a number, (rows, columns) or ((top, bottom), (left, right))'
        )
    pads: list[list[int]] = np.broadcast_to(array if array.ndim == 2 else array[..., None], (2, 2)).tolist()
    return pads


def limits_option(clamp: ArrayLike | None) -> str | list[int]:
    """The fused activation that clamps to these codes."""
    if clamp is None:
        return "NONE"
    limits = integers(clamp, "clamp")
    if limits.shape != (2,):
        raise InputError("clamp must be (lowest, highest)")
    return [int(limit) for limit in limits]


def element_type(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype).newbyteorder("=")
    except TypeError:
        raise InputError(f"dtype {dtype!r} is no NumPy type") from None


def _array(values: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
