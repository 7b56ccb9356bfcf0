"""Arrays of whole numbers that cannot overflow: int64 while they are small, and Python's integers after.

An int64 array from here needs at most `SMALL_BITS`, so a sum of up to 16 of them needs no check.
"""

from typing import Any

import numpy as np

from bitexact.graph import Array, greatest, least

SMALL_BITS = 58


def exact(values: Any) -> Array:
    array = np.atleast_1d(values)
    return array.astype(
        np.int64 if array.dtype != object and _bits(array) <= SMALL_BITS else object, copy=False
    )


def shifted_left(values: Array, amount: Array) -> Array:
    is_small = values.dtype != object and _bits(values) + greatest(amount) <= SMALL_BITS
    return (values if is_small else values.astype(object)) << amount


def multiplied(values: Array, factor: Array, bits: int = SMALL_BITS) -> Array:
    is_small = values.dtype != object and _magnitude(values) * _magnitude(factor) <= 1 << bits
    product: Array = (values if is_small else values.astype(object)) * factor
    return product


def _magnitude(values: Array) -> int:
    return int(abs(values.item()) if values.size == 1 else max(greatest(values), -least(values)))


def _bits(values: Array) -> int:
    return _magnitude(values).bit_length()
