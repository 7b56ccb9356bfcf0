"""One result of a layer: what was expected, and the stream of slots that came instead."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bitexact.compare.arrays import differences
from bitexact.compare.diagnosis.storage import BATCH_VALUES, Rows, Store, parts
from bitexact.graph import Array
from bitexact.rtl.elements import ElementType
from bitexact.rtl.layout import ANY_FILL, Arrangement, Layout
from bitexact.rtl.words import ElementQueue, Elements

ACCUMULATOR = -1  # in place of the position of an output
LONGEST_SLIP = 64  # in words
BY_CHANCE = 1e-6  # a claim that stray errors could earn more often than this is not made


@dataclass(frozen=True, eq=False)
class Observation:
    position: int  # among the layer's outputs, or ACCUMULATOR
    expected: Rows  # [stimulus, ...]
    arrangement: Arrangement
    patterns: Rows  # flat, in the dump's order; of a long dump, only a little more than is due
    unknown: Rows | None
    found: int

    @classmethod
    def of_dump(
        cls,
        position: int,
        expected: Rows,
        arrangement: Arrangement,
        chunks: Iterator[Elements],
        found: int,
        store: Store,
    ) -> "Observation":
        kept = min(
            found, arrangement.total_slots + max(LONGEST_SLIP * arrangement.word.lanes, arrangement.slots)
        )
        patterns, unknown = (
            store.empty((kept,), arrangement.element.pattern_dtype),
            store.empty((kept,), bool),
        )
        queue = ElementQueue(chunks, arrangement.element)
        for part in parts(patterns):
            elements = queue.take(part.stop - part.start)
            patterns[part], unknown[part] = elements.patterns, elements.unknown
        # A dump's elements can be wider than the set's, and hold what those cannot.
        wide = Arrangement(arrangement.layout, arrangement.element, expected.shape, True)
        return cls(position, expected, wide, patterns, unknown, found)

    @classmethod
    def of_arrays(cls, position: int, expected: Rows, actual: Rows, store: Store) -> "Observation":
        element, size = ElementType.of(actual.dtype), math.prod(actual.shape)
        batches = (element.to_patterns(actual[part].reshape(-1)) for part in parts(actual))
        patterns = store.keep((size,), element.pattern_dtype, batches)
        return cls(
            position, expected, Arrangement(Layout(), element, actual.shape, True), patterns, None, size
        )

    @property
    def role(self) -> str:
        return "accumulator" if self.position == ACCUMULATOR else "output"

    @property
    def size(self) -> int:
        return math.prod(self.expected.shape)

    def against(self, expected: Rows) -> "Observation":
        return replace(self, expected=expected)

    def slots(self, start: int, stop: int) -> Elements:
        """Of the dump. Those outside it are unknown."""
        inside = slice(max(start, 0), max(min(stop, len(self.patterns)), start, 0))
        patterns = self.patterns[inside]
        unknown = np.zeros(len(patterns), bool) if self.unknown is None else self.unknown[inside]
        if len(patterns) == stop - start:
            return Elements(patterns, unknown)
        before = min(inside.start - start, stop - start)
        margins = before, stop - start - before - len(patterns)
        return Elements(np.pad(patterns, margins), np.pad(unknown, margins, constant_values=True))

    def streams(self, shift: int = 0) -> Iterator[tuple[int, Array, Elements]]:
        """In batches of whole stimuli: the first slot's number, the slots due, and those `shift` later."""
        count, slots = len(self.expected), self.arrangement.slots
        step = max(BATCH_VALUES // slots, 1)
        for first in range(0, count, step):
            due, start = self.arrangement.arrange(self.expected[first : first + step]), first * slots
            found = self.slots(start + shift, start + shift + len(due))
            if self.arrangement.layout.fill == ANY_FILL:
                found = replace(
                    found, unknown=found.unknown | np.resize(self.arrangement.sources < 0, len(due))
                )
            yield start, due, found

    def values(self, part: slice) -> tuple[Array, Array]:
        """Some stimuli's values in the expected shape, and which of them are known."""
        shape = (part.stop - part.start, *self.expected.shape[1:])
        slots = self.slots(part.start * self.arrangement.slots, part.stop * self.arrangement.slots)
        unknown = slots.unknown if self.arrangement.is_plain else self._flags.restore(slots.unknown)
        return self.arrangement.restore(slots.patterns).reshape(shape), (unknown == 0).reshape(shape)

    def wrong(self, part: slice, predicted: Array | None = None) -> Array:
        """Which known values are not those predicted, by default the expected ones."""
        actual, known = self.values(part)
        return np.asarray(
            known & differences(actual, self.expected[part] if predicted is None else predicted)
        )

    @cached_property
    def wrong_by_stimulus(self) -> Array:
        counts = [
            np.count_nonzero(self.wrong(part).reshape(part.stop - part.start, -1), axis=1)
            for part in parts(self.expected)
        ]
        return np.concatenate(counts)

    @property
    def wrong_count(self) -> int:
        return int(self.wrong_by_stimulus.sum())

    @cached_property
    def unknown_count(self) -> int:
        return self.size - sum(int(np.count_nonzero(self.values(part)[1])) for part in parts(self.expected))

    @property
    def known_count(self) -> int:
        """Only these are evidence."""
        return self.size - self.unknown_count

    @property
    def fits_its_type(self) -> bool:
        """A dump can have wider elements than its tensor."""
        batches = (self.values(part)[0] for part in parts(self.expected))
        return not any(differences(actual.astype(self.expected.dtype), actual).any() for actual in batches)

    @cached_property
    def is_constant(self) -> bool:
        """Whether all of several known slots are the same, as from a dead port."""
        seen: set[int] = set()
        for _, _, slots in self.streams():
            if (known := slots.patterns[~slots.unknown]).size:
                seen |= {int(known.min()), int(known.max())}
        return len(seen) == 1 and self.size > 1

    @cached_property
    def _flags(self) -> Arrangement:
        layout = replace(self.arrangement.layout, element_bits=None)
        return Arrangement(layout, ElementType(8, signed=False), self.expected.shape, True)


def is_beyond_chance(wrong: int, values: int, candidates: int) -> bool:
    """Whether so many stray errors would hardly ever be just what one of the candidates predicts.

    The strays that are easiest to hit are errors of one step, of which there are C(values, wrong) * 2^wrong.
    """
    ways = math.lgamma(values + 1) - math.lgamma(wrong + 1) - math.lgamma(values - wrong + 1)
    return math.log(max(candidates, 1)) - ways - wrong * math.log(2) < math.log(BY_CHANCE)
