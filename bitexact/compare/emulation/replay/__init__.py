"""The witness against the kernels: the target's arithmetic again, in NumPy, from exact sums of its own."""

from bitexact.compare.emulation.replay.program import Replay
from bitexact.compare.emulation.replay.unrounded import Unrounded, Unrounder

__all__ = ["Replay", "Unrounded", "Unrounder"]
