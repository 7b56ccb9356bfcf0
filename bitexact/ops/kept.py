"""Keeps the simulators of recent single operators, so that a call like an earlier one plans nothing.

A key holds the contents of all that was compiled in, never an object's identity or a file's name. So an array
or a target file that has changed gives another key.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from bitexact.graph import Array
from bitexact.simulator import Simulator

BUDGET_BYTES = 64 << 20
LARGEST_CONSTANTS = 2 << 20
_PLAN_BYTES = 256 << 10  # a generous guess at a simulator without its weights and arena
_COPIES_OF_CONSTANTS = 6  # in the key, the model, and the widened and the packed weights

_kept: dict[bytes, tuple[Simulator | None, int]] = {}  # with its size, the least recently used first


def key_of(constants: Sequence[Array], *facts: Any) -> bytes | None:
    """None for a call that is too large to keep, or too strange."""
    if sum(array.nbytes for array in constants) > LARGEST_CONSTANTS:
        return None
    try:
        return pickle.dumps((facts, [(array.dtype.str, array.shape, array.tobytes()) for array in constants]))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def recall(key: bytes | None) -> tuple[bool, Simulator | None]:
    """Whether the key is known, and its simulator if it could be compiled."""
    if key is None or (entry := _kept.pop(key, None)) is None:
        return False, None
    _kept[key] = entry
    return True, entry[0]


def keep(key: bytes | None, sim: Simulator | None, array_bytes: int) -> None:
    if key is None:
        return
    size = _PLAN_BYTES + _COPIES_OF_CONSTANTS * len(key) + array_bytes
    if size > BUDGET_BYTES // 2:
        return
    _kept[key] = sim, size
    # On a copy, since other threads may be calling too.
    total = 0
    for older, (_, size) in reversed(_kept.copy().items()):
        total += size
        if total > BUDGET_BYTES:
            _kept.pop(older, None)
