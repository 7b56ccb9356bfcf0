"""Exact comparison of arrays, for use in tests."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from bitexact.compare.diagnosis.runs import Given
    from bitexact.simulator import Simulator

LISTED_DIFFERENCES = 10


def assert_equal(
    actual: ArrayLike, expected: ArrayLike, *, sim: "Simulator | None" = None, stimuli: "Given | None" = None
) -> None:
    """Raise AssertionError unless both have the same shape and values.

    Nothing is broadcast, and comparing no values at all is a failure. Integers are compared by value,
    whatever their types. Floats are compared bit for bit, and only with floats of the same type.
    Two lists of arrays, such as a model's outputs, are compared array by array.
    The message names any pattern in the errors. Given the `sim` and `stimuli` whose outputs are `expected`,
    it names the arithmetic too.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if (sim is None) != (stimuli is None):
        raise TypeError("give both sim and stimuli, or neither")
    try:
        _assert_equal(actual, expected)
    except AssertionError as error:
        if sim is None or stimuli is None:
            raise AssertionError(str(error)) from None
        from bitexact.compare.diagnosis.short import arithmetic_form

        raise AssertionError(f"{error}\n{arithmetic_form(sim, stimuli, actual)}") from None


def _assert_equal(actual: ArrayLike, expected: ArrayLike) -> None:
    if _is_array_list(actual) and _is_array_list(expected):
        if len(actual) != len(expected):
            raise AssertionError(f"expected {len(expected)} arrays, and got {len(actual)}")
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            try:
                _assert_equal(*pair)
            except AssertionError as error:
                raise AssertionError(f"array {position}: {error}") from None
        return
    if np.ma.is_masked(actual) or np.ma.is_masked(expected):
        raise AssertionError("masked values cannot be compared")
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        raise AssertionError(f"shapes differ: expected {expected.shape}, actual {actual.shape}")
    if expected.size == 0:
        raise AssertionError(f"there is nothing to compare: both have the shape {expected.shape}")
    differs = differences(actual, expected)
    if not differs.any():
        return
    lines = [f"{np.count_nonzero(differs):,} of {expected.size:,} values differ; the first:"]
    for index in np.flatnonzero(differs)[:LISTED_DIFFERENCES]:
        at = np.unravel_index(index, expected.shape)
        lines.append(f"  {list(map(int, at))}: expected {expected[at]!s}, actual {actual[at]!s}")
    from bitexact.compare.diagnosis.short import short_form  # only a failure pays for it

    raise AssertionError("\n".join([*lines, *short_form(actual, expected)]))


def _is_array_list(given: object) -> TypeGuard[Sequence[NDArray[Any]]]:
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(one, np.ndarray) for one in given)
    )


def differences(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    if actual.dtype.kind in "biu" and expected.dtype.kind in "biu":
        return np.asarray(actual != expected)
    if actual.dtype.type is expected.dtype.type and expected.dtype.type in (
        np.float16,
        np.float32,
        np.float64,
    ):
        patterns = f"u{expected.itemsize}"
        native = expected.dtype.type
        return np.asarray(actual.astype(native).view(patterns) != expected.astype(native).view(patterns))
    raise AssertionError(
        f"types cannot be compared exactly: expected {expected.dtype}, actual {actual.dtype}"
    )
