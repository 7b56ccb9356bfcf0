"""How large the errors are, and where they fall."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bitexact.compare.diagnosis.findings import Bucket, HeatMap, Pattern
from bitexact.compare.diagnosis.observation import BY_CHANCE, Observation
from bitexact.compare.diagnosis.storage import parts
from bitexact.graph import Array

EXACT_BUCKETS = 8  # larger differences share a bucket for each power of two
MAP_SIDE = 48
LANE_COUNTS = (64, 32, 16, 8, 4, 2)
MOST_LISTED = 4


def histogram(observations: Sequence[Observation]) -> tuple[Bucket, ...]:
    """Of integers only."""
    counts: Counter[int] = Counter()
    for seen in observations:
        for part in parts(seen.expected) if seen.wrong_count and seen.expected.dtype.kind != "f" else ():
            wrong = seen.wrong(part)
            actual, expected = seen.values(part)[0][wrong], seen.expected[part][wrong]
            # Unsigned, so that the size of a difference is exact at any width.
            larger, gap = actual > expected, actual.astype(np.uint64) - expected.astype(np.uint64)
            size = np.where(larger, gap, -gap)
            rank = np.where(size <= EXACT_BUCKETS, size, EXACT_BUCKETS + np.frexp(size - 1)[1]).astype(int)
            ranks, found = np.unique(np.where(larger, rank, -rank), return_counts=True)
            counts.update(dict(zip(ranks.tolist(), found.tolist(), strict=True)))
    return tuple(_bucket(rank, counts[rank]) for rank in sorted(counts))


def _bucket(rank: int, count: int) -> Bucket:
    bits = abs(rank) - EXACT_BUCKETS
    low, high = (abs(rank), abs(rank)) if bits <= 0 else (2 ** (bits - 1) + 1, 2**bits)
    return Bucket(low, high, count) if rank > 0 else Bucket(-high, -low, count)


class Places:
    """Wrong values by place. The last axis holds the channels, unless `channels_first`."""

    def __init__(self, seen: Observation, channels_first: bool = False) -> None:
        self._seen, shape = seen, seen.expected.shape[1:] or (1,)
        self._axis = 1 if channels_first and len(shape) > 1 else len(shape) - 1
        self._channels = shape[self._axis]
        self._stimulus_step, self._channel_step = _step(len(seen.expected)), _step(self._channels)
        self._totals = np.zeros(shape, np.int64)
        self._by_stimulus = np.zeros(
            (-(-len(seen.expected) // self._stimulus_step), self._channels), np.int64
        )
        others = tuple(1 + axis for axis in range(len(shape)) if axis != self._axis)
        for part in parts(seen.expected):
            if seen.wrong_by_stimulus[part].any():
                wrong = seen.wrong(part).reshape(-1, *shape)
                self._totals += wrong.sum(axis=0)
                rows = np.arange(part.start, part.stop) // self._stimulus_step
                np.add.at(self._by_stimulus, rows, wrong.sum(axis=others))
        self._image = self._totals.sum(axis=(0, self._axis)) if len(shape) == 4 else None

    def heat_maps(self) -> tuple[HeatMap, ...]:
        by_stimulus = _binned(self._by_stimulus, 1, self._channel_step)
        maps = [HeatMap("stimulus", "channel", self._stimulus_step, self._channel_step, by_stimulus)]
        if self._image is not None and self._image.size > 1:
            rows, columns = map(_step, self._image.shape)
            maps.append(HeatMap("row", "column", rows, columns, _binned(self._image, rows, columns)))
        return tuple(maps)

    def confinements(self, padded: Array | None = None) -> list[Pattern]:
        """Regions that hold every error. `padded` marks the rows and columns whose windows read padding."""
        # At worst, a region holds none of the unknown values: a short dump's errors are all near its start.
        count, known = self._seen.wrong_count, self._seen.known_count / self._seen.size
        return [
            Pattern(kind, f"every wrong value is {where}", exact=False)
            for kind, where, share, choices in self._regions(padded)
            if share < known and count * math.log(share / known) + math.log(choices) < math.log(BY_CHANCE)
        ]

    def _regions(self, padded: Array | None) -> Iterator[tuple[str, str, float, int]]:
        """Each with its share of all values, and how many regions like it there are."""
        channels = np.flatnonzero(self._by_stimulus.sum(axis=0))
        period = next((n for n in LANE_COUNTS if n < self._channels and np.ptp(channels % n) == 0), None)
        if period and len(channels) > 1 and 2 * len(channels) > self._channels // period:
            where = f"in lane {channels[0] % period} of {period}: channels {_listed(channels)}"
            yield "lane", where, -(-self._channels // period) / self._channels, 2 * period
        elif len(channels) <= MOST_LISTED or np.ptp(channels) < len(channels):
            yield "channel", *_among("channel", channels, self._channels)
        arrangement = self._seen.arrangement
        if (lanes := arrangement.word.lanes) > 1:
            is_hit = (arrangement.sources >= 0) & (self._totals.ravel()[arrangement.sources] > 0)
            if np.ptp(hit := np.flatnonzero(is_hit) % lanes) == 0:
                share = np.count_nonzero(arrangement.sources[hit[0] :: lanes] >= 0) / arrangement.size
                yield "lane", f"element {hit[0]} of its word", float(share), lanes
        if self._image is not None:
            ring = np.ones(self._image.shape, bool)
            ring[1:-1, 1:-1] = False
            for mask, where in (
                (padded, "at the border, where windows read padding"),
                (ring, "at the border"),
            ):
                if mask is not None and not self._image[~mask].any():
                    yield "border", where, float(mask.mean()), 2
                    break
            for axis, noun in enumerate(("row", "column")):
                if len(lines := np.flatnonzero(self._image.sum(axis=1 - axis))) == 1:
                    yield noun, *_among(noun, lines, self._image.shape[axis])
        if len(stimuli := np.flatnonzero(self._seen.wrong_by_stimulus)) == 1:
            yield "stimulus", *_among("stimulus", stimuli, len(self._seen.expected))


def _among(noun: str, hit: Array, total: int) -> tuple[str, float, int]:
    choices = math.comb(total, len(hit)) if len(hit) <= MOST_LISTED else total**2
    return f"in {noun}{'s' * (len(hit) > 1)} {_listed(hit)}", len(hit) / total, choices


def _listed(numbers: Array) -> str:
    if len(numbers) <= MOST_LISTED:
        return ", ".join(map(str, numbers))
    return f"{numbers[0]}, {numbers[1]}, ... {numbers[-1]}"


def _step(length: int) -> int:
    return -(-length // MAP_SIDE)


def _binned(counts: Array, row_step: int, column_step: int) -> list[list[int]]:
    for axis, step in enumerate((row_step, column_step)):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], step), axis)
    cells: list[list[int]] = counts.tolist()
    return cells
