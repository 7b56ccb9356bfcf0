"""Where a program's buffers and constants lie while it runs."""

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from bitexact.backends.arena import ALIGNMENT, plan_arena, round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.selection import c_name
from bitexact.graph import Array
from bitexact.views import Buffer, View

Fields = dict[str, Any]  # of a C struct

POOL_BYTES = 16 << 10
SMALLEST_COMPARED_BYTES = 1 << 10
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
        self._shared: dict[bytes, int] = {}
        self._large: dict[Hashable, Array] = {}  # by a sample of their bytes
        self._pool: Array = np.zeros(0, np.uint8)
        starts, self.arena_size = plan_arena(arrays, uses)
        self._places = {buffer: (slot, 0) for slot, buffer in enumerate(arrays, c.BX_SLOT_ARRAYS)}
        self._places |= {buffer: (c.BX_SLOT_ARENA, start) for buffer, start in starts.items()}

    def address(self, constants: Array | bytes) -> int:
        """Keeps constants alive, and gives their address."""
        if isinstance(constants, bytes):
            constants = np.frombuffer(constants, np.int64).copy()
        constants = np.ascontiguousarray(constants)
        if constants.nbytes >= SMALLEST_COMPARED_BYTES:
            # The time steps of an unrolled network have equal weights, which then stay in the cache.
            raw = constants.reshape(-1).view(np.uint8)
            twin = self._large.setdefault((constants.dtype, raw.size, raw[:: raw.size // 61].tobytes()), raw)
            if twin is not raw and (twin == raw).all():
                return c.address_of(twin)
        self.keep_alive.append(constants)
        return c.address_of(constants)

    def shared_address(self, constants: Array | bytes) -> int:
        """Like `address`, for small constants: equal ones are kept once, aligned and close together."""
        data = constants if isinstance(constants, bytes) else constants.tobytes()
        if data not in self._shared:
            if len(data) >= self._pool.size:
                self._pool = aligned_zeros([max(round_up(len(data)), POOL_BYTES)], np.uint8)
                self.keep_alive.append(self._pool)
            self._pool.data[: len(data)] = data
            self._shared[data], self._pool = c.address_of(self._pool), self._pool[round_up(len(data)) :]
        return self._shared[data]

    def place(self, view: View) -> Fields:
        buffer = view.buffer
        slot, start = (
            (c.BX_SLOT_CONSTANTS, self.address(buffer.data))
            if buffer.data is not None
            else self._places[buffer]
        )
        return {"slot": slot, "offset": start + view.offset * buffer.dtype.itemsize}
