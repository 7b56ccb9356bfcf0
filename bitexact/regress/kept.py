"""Successive cases and chunks mostly need the same model and simulator, so the last of each is kept."""

import threading
from collections.abc import Callable
from typing import TypeVar

Kept = TypeVar("Kept")

_LAST = threading.local()  # a Dask worker runs several chunks at once, and a simulator can have state


def recalled(slot: str, key: object, make: Callable[[], Kept]) -> Kept:
    kept = vars(_LAST)
    if slot not in kept or kept[slot][0] != key:
        kept.pop(slot, None)  # two are never held at once
        kept[slot] = key, make()
    made: Kept = kept[slot][1]
    return made


def forget() -> None:
    """Frees what this thread has kept."""
    vars(_LAST).clear()
