"""Where a program's buffers and constants lie while it runs."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from bitexact.backends.arena import ALIGNMENT, plan_arena
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.selection import c_name
from bitexact.graph import Array
from bitexact.views import Buffer, View

Fields = dict[str, Any]  # of a C struct

NOWHERE: Fields = {"slot": c.BX_SLOT_CONSTANTS, "offset": 0}


@cache
def code_of(name: str) -> int:
    """The C enumerator for a type, an operation or a mode."""
    return int(getattr(c, c_name(name)))


def aligned_zeros(shape: Sequence[int], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare: Array = np.zeros(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, spare, -c.address_of(spare) % ALIGNMENT)


class Memory:
    """Gives `arrays` a slot each, and packs the other buffers into one arena by their lifetimes."""

    def __init__(self, arrays: Sequence[Buffer], uses: Sequence[Sequence[Buffer]]) -> None:
        """`uses` lists the buffers that each primitive touches."""
        self.keep_alive: list[Array] = []
        starts, self.arena_size = plan_arena(arrays, uses)
        self._places = {buffer: (slot, 0) for slot, buffer in enumerate(arrays, c.BX_SLOT_ARRAYS)}
        self._places |= {buffer: (c.BX_SLOT_ARENA, start) for buffer, start in starts.items()}

    def address(self, constants: Array | bytes) -> int:
        """Keeps constants alive, and gives their address."""
        if isinstance(constants, bytes):
            constants = np.frombuffer(constants, np.int64).copy()
        constants = np.ascontiguousarray(constants)
        self.keep_alive.append(constants)
        return c.address_of(constants)

    def place(self, view: View) -> Fields:
        buffer = view.buffer
        slot, start = (
            (c.BX_SLOT_CONSTANTS, self.address(buffer.data))
            if buffer.data is not None
            else self._places[buffer]
        )
        return {"slot": slot, "offset": start + view.offset * buffer.dtype.itemsize}
