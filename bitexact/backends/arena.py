"""Packs a program's inner buffers into one block of memory, by their lifetimes."""

from collections.abc import Sequence

import numpy as np

from bitexact.views import Buffer

ALIGNMENT = 64


def round_up(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def plan_arena(arrays: Sequence[Buffer], uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's first byte, and the arena's size. Constants and `arrays` lie elsewhere.

    `uses` lists the buffers that each primitive touches.
    """
    starts: dict[Buffer, int] = {}
    outside, arena_size = set(arrays), 0
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    live: list[tuple[int, int, int]] = []  # start, end, last use
    for time, buffers in enumerate(uses):
        live = [block for block in live if block[2] >= time]
        for buffer in buffers:
            if buffer.data is None and buffer not in outside and buffer not in starts:
                size = round_up(buffer.size * buffer.dtype.itemsize)
                start = starts[buffer] = _first_gap(live, size)
                live = sorted([*live, (start, start + size, last_use[buffer])])
                arena_size = max(arena_size, start + size)
    return starts, arena_size


def _first_gap(live: Sequence[tuple[int, int, int]], size: int) -> int:
    start = 0
    for block_start, block_end, _ in live:
        if block_start - start >= size:
            break
        start = block_end
    return start


def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc hands each batch the last one's memory, not new pages."""
    np.empty(31 << 20, np.uint8)
