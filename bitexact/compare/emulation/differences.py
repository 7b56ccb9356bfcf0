"""Running totals of how two series of tensors differ. Their size does not depend on how many were seen."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bitexact.graph import Array

# A bin for each difference up to 8 steps, and then one for each doubling.
_SIZES = [*range(1, 10), *((1 << bits) + 1 for bits in range(4, 63))]
_BIN_STARTS = np.array([*(1 - size for size in _SIZES[::-1]), *_SIZES])


@dataclass
class Differences:
    """The integer result less TensorFlow's: in output steps, or in reals for a float tensor."""

    values: int = 0
    differing: int = 0
    largest: float = 0
    _total: float = 0
    _noise: float = 0
    _signal: float = 0
    _bins: Array = field(default_factory=lambda: np.zeros(_BIN_STARTS.size, np.int64), repr=False)

    @property
    def share_equal(self) -> float:
        return 1 - self.differing / self.values if self.values else 1.0

    @property
    def bias(self) -> float:
        return self._total / self.values if self.values else 0.0

    @property
    def rms(self) -> float:
        return math.sqrt(self._noise / self.values) if self.values else 0.0

    @property
    def snr_db(self) -> float | None:
        """The power of the integer result's reals over that of the differences; None if either is 0."""
        return 10 * math.log10(self._signal / self._noise) if self._signal and self._noise else None

    @property
    def histogram(self) -> list[tuple[int, int, int]]:
        """The lowest and highest difference, and the count, of each bin that holds any. Floats have none."""
        return [
            (int(_BIN_STARTS[at]), int(_BIN_STARTS[at + 1]) - 1, int(self._bins[at]))
            for at in np.flatnonzero(self._bins)
        ]

    def add(self, values: int, signal: float, integer: Array, emulated: Array) -> None:
        """Counts so many values, of which all but these were equal. `signal` is their sum of squares."""
        self.values, self._signal = self.values + values, self._signal + signal
        if integer.dtype.kind == "f":
            unlike = differ(integer, emulated)
            sizes = np.subtract(integer[unlike], emulated[unlike], dtype=np.float64)
            self.differing += sizes.size
            sizes = sizes[np.isfinite(sizes)]
            counts = np.ones(sizes.size, np.int64)
        else:
            sizes, counts = _counted(integer.ravel(), emulated.ravel())
            differing = int(counts.sum())
            self.differing += differing
            places = np.searchsorted(_BIN_STARTS, [*sizes.tolist(), 0], "right") - 1
            np.add.at(
                self._bins, places.clip(0, _BIN_STARTS.size - 2), [*counts.tolist(), values - differing]
            )
        self.largest = max(self.largest, np.abs(sizes).max(initial=0).item())
        self._total += float((sizes * counts.astype(np.float64)).sum())
        self._noise += float((sizes.astype(np.float64) ** 2 * counts).sum())

    def to_json(self) -> dict[str, Any]:
        return {
            "values": self.values,
            "differing": self.differing,
            "share_equal": self.share_equal,
            "largest": self.largest,
            "bias": self.bias,
            "rms": self.rms,
            "snr_db": self.snr_db,
            "histogram": [{"low": low, "high": high, "count": count} for low, high, count in self.histogram],
        }


def differ(a: Array, b: Array) -> Array:
    """Where two tensors differ. NaN equals NaN."""
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)) if a.dtype.kind == "f" else a != b)


def _counted(a: Array, b: Array) -> tuple[Array, Array]:
    """Each difference other than 0, and how often it occurs."""
    wide = a.astype(f"int{min(16 * a.itemsize, 64)}")
    wide -= b
    # Nearly all are small, and comparing is much faster than counting into bins.
    small = np.array([-2, -1, 1, 2])
    counts = [np.count_nonzero(wide == size) for size in small.tolist()]
    large = wide.take(np.flatnonzero(np.abs(wide) > 2))
    if a.itemsize == 1:
        sizes, others = np.arange(-255, 256), np.bincount(large + 255, minlength=511)
    else:
        sizes, others = np.unique(large, return_counts=True)
    sizes, every = np.concatenate([small, sizes]), np.concatenate([counts, others])
    return sizes[every > 0], every[every > 0]
