"""Compare a device's elements, from whatever source, with one file of a vector set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitexact.compare.arrays import LISTED_DIFFERENCES
from bitexact.compare.report import Difference, DumpResult
from bitexact.errors import InputError
from bitexact.rtl.layout import ANY_FILL, Arrangement
from bitexact.rtl.manifest import FileEntry
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.words import ElementQueue, Elements


def compare(
    vector_set: VectorSet,
    entry: FileEntry,
    dump: Path,
    arrangement: Arrangement,
    chunks: Iterator[Elements],
    listed: int = LISTED_DIFFERENCES,
) -> DumpResult:
    """`chunks` are the slots of `dump`, in its `arrangement`. Memory is bounded by a few stimuli."""
    queue = ElementQueue(chunks, arrangement.element)
    accumulators = _Accumulators(vector_set, entry)
    found = differing = unknown = 0
    first: list[Difference] = []

    def value(patterns: NDArray[Any], offset: int) -> int | float:
        number: int | float = arrangement.element.to_values(patterns[offset : offset + 1]).item()
        return number

    for values in vector_set.batches(entry):
        try:
            expected = arrangement.arrange(values)
        except InputError as error:
            raise InputError(f"the layout of {dump} cannot hold {entry.name}: {error}") from error
        actual = queue.take(len(expected))
        is_wrong = actual.unknown | (actual.patterns != expected[: len(actual)])
        if arrangement.layout.fill == ANY_FILL and arrangement.slots > arrangement.size:
            is_wrong &= np.resize(arrangement.sources >= 0, len(actual))
        wrong = np.flatnonzero(is_wrong)
        for offset in map(int, wrong[: listed - len(first)]):
            stimulus, slot = divmod(found + offset, arrangement.slots)
            index = arrangement.source_of(slot)
            first.append(
                Difference(
                    word=(found + offset) // arrangement.word.lanes,
                    stimulus=stimulus,
                    coordinate=_coordinate(index, arrangement.shape),
                    expected=value(expected, offset),
                    actual=None if actual.unknown[offset] else value(actual.patterns, offset),
                    accumulator=accumulators.at(stimulus, index),
                )
            )
        found += len(actual)
        differing += len(wrong)
        unknown += int(np.count_nonzero(actual.unknown[wrong]))
        if len(actual) < len(expected):
            break
    found += queue.finish()
    return DumpResult(
        dump, entry, arrangement.total_slots, found, differing, unknown, tuple(first), arrangement=arrangement
    )


def _coordinate(index: int, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if index < 0 else tuple(map(int, np.unravel_index(index, shape)))


class _Accumulators:
    """The accumulator behind each output, asked for by rising stimulus. Read only as far as needed."""

    def __init__(self, vector_set: VectorSet, output: FileEntry) -> None:
        self._batches: Iterator[NDArray[Any]] | None = None
        self._batch: NDArray[Any] = np.empty((0, 0))
        self._first_stimulus = 0
        for entry in vector_set.manifest.by_layer[output.layer]:
            if (entry.role, entry.shape, output.role) == ("accumulator", output.shape, "expected"):
                self._batches = vector_set.batches(entry)

    def at(self, stimulus: int, index: int) -> int | None:
        if self._batches is None or index < 0:
            return None
        while stimulus >= self._first_stimulus + len(self._batch):
            self._first_stimulus += len(self._batch)
            self._batch = next(self._batches)
        return int(self._batch[stimulus - self._first_stimulus, index])
