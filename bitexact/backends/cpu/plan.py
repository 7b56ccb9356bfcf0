"""What the planners of single primitives are given, and what they give back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import Memory
from bitexact.graph import Array
from bitexact.program import Counter, Map

# Work is estimated in nanoseconds, roughly. Less than this is not worth handing to a thread.
WORTH_THREADS = 3_000


@dataclass(frozen=True)
class Planner:
    memory: Memory
    counters: Mapping[Counter, int]
    threads: int
    evaluate: Callable[[Map], Array]  # runs a map of constants, by its steps


@dataclass(frozen=True)
class Planned:
    kind: int
    description: bytes
    tasks: int
    work: float
    scratch_size: int = 0


def register_bytes(count: int) -> int:
    return count * c.BX_TILE * 8
