"""Stimuli that tell apart the arithmetics which all reproduce a dump."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from bitexact.compare.arrays import differences
from bitexact.compare.diagnosis.findings import Fit, Separation, Witness
from bitexact.compare.diagnosis.observation import ACCUMULATOR
from bitexact.compare.diagnosis.storage import BATCH_VALUES, parts
from bitexact.compare.diagnosis.unit import Replay, Unit
from bitexact.errors import Error
from bitexact.graph import Array
from bitexact.rtl.directed import Subject
from bitexact.rtl.directed.proofs import invisibility
from bitexact.rtl.directed.search import packed_cases
from bitexact.rtl.directed.variant import Variant
from bitexact.rtl.faults import Fault
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli

MOST_SOLVED = 3  # groups, for whose first member stimuli are solved
MOST_RANDOM = 256


def separate(
    unit: Unit, fits: Sequence[Fit], positions: Collection[int]
) -> tuple[tuple[Fit, ...], Separation | None]:
    """The fits with their groups. Only the results at `positions`, which the device shows, count."""
    if len(fits) < 2 or unit.has_state:
        return tuple(fits), None
    splitter = _Splitter(unit, fits, positions)
    solved: set[int] = set()
    while len(solved) < MOST_SOLVED and (
        group := next((g for g in splitter.groups if len(g) > 1 and g[0] not in solved), None)
    ):
        solved.add(group[0])
        for inputs in _stimuli_for(unit, [fits[member] for member in group]):
            splitter.offer(inputs)
    numbers = {member: number for number, group in enumerate(splitter.groups) for member in group}
    return tuple(replace(fit, group=numbers[at]) for at, fit in enumerate(fits)), splitter.separation()


def _stimuli_for(unit: Unit, fits: Sequence[Fit]) -> Iterator[list[Array]]:
    """Directed ones, with the first fit as the right layer and the others as its faults; and random ones."""
    first, *others = fits
    try:
        subject = Subject(unit.model, unit.layer, first.target)
        rivals = {
            Fault("rival", other.name, {**first.changes, **other.changes}): Variant(
                subject.model, unit.layer, other.target
            )
            for other in others
        }
        if subject.model.graph.inputs == unit.model.graph.inputs:
            subject.variants = {
                fault: variant
                for fault, variant in rivals.items()
                if not invisibility(subject, fault, variant, thorough=False)
            }
            if not subject.variants:
                return
            yield [packed_cases(subject)[0]]
    except Error:
        pass  # not a layer that can be solved for
    size = sum(int(np.prod(tensor.shape)) for tensor in (*unit.reference.inputs, *unit.reference.outputs))
    count = min(max(BATCH_VALUES // size, 1), MOST_RANDOM)
    yield Stimuli.random(unit.model, count).take(0, count)


class _Splitter:
    """Keeps just the stimuli that split a group. Groups list fits by number, and are sorted."""

    def __init__(self, unit: Unit, fits: Sequence[Fit], positions: Collection[int]) -> None:
        self._unit, self._fits, self._positions = unit, fits, positions
        self._simulators: list[Simulator | None] = [None] * len(fits)
        self.groups = [list(range(len(fits)))]
        self._kept: list[list[Array]] = []

    def offer(self, inputs: list[Array]) -> None:
        for part in parts(*inputs, np.empty((len(inputs[0]), *self._unit.record.outputs[0].shape), bool)):
            batch = [array[part] for array in inputs]
            try:
                results = {
                    member: self._run(member, batch)
                    for group in self.groups
                    if len(group) > 1
                    for member in group
                }
            except Error:
                continue  # some arithmetic takes only part of the input's codes
            while (stimulus := self._most_telling(results)) is not None:
                self._kept.append([array[stimulus].copy() for array in batch])
                split: dict[tuple[int, bytes], list[int]] = {}
                for group in self.groups:
                    for member in group:
                        own = b"".join(
                            array[stimulus].astype(_wide(array)).tobytes()
                            for array in results.get(member, ())
                        )
                        split.setdefault((group[0], own), []).append(member)
                self.groups = sorted(split.values())

    def separation(self) -> Separation | None:
        if not self._kept:
            return None
        inputs = [np.stack(arrays) for arrays in zip(*self._kept, strict=True)]
        results = [self._run(group[0], inputs) for group in self.groups]
        witnesses: list[Witness] = []
        for one, other in zip(*np.triu_indices(len(results), 1), strict=True):
            if all(witness.values[one] == witness.values[other] for witness in witnesses):
                for at, position in enumerate(self._positions):
                    if (differs := differences(results[one][at], results[other][at])).any():
                        place = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
                        role = "accumulator" if position == ACCUMULATOR else "output"
                        witnesses.append(
                            Witness(
                                place[0], role, place[1:], tuple(own[at][place].item() for own in results)
                            )
                        )
                        break
        return Separation(len(self._kept), tuple(witnesses), Replay(self._unit, inputs, "separating"))

    def _run(self, member: int, inputs: list[Array]) -> list[Array]:
        sim = self._simulators[member] = self._simulators[member] or self._unit.model.compile(
            self._fits[member].target
        )
        results = self._unit.run(sim, inputs, self._positions)
        return [results[position] for position in self._positions]

    def _most_telling(self, results: dict[int, list[Array]]) -> int | None:
        """The stimulus on which most members differ from the first of their group."""
        counts = np.sum(
            [
                differences(ours, theirs).reshape(len(ours), -1).any(axis=1)
                for first, *others in self.groups
                for other in others
                for ours, theirs in zip(results[first], results[other], strict=True)
            ],
            axis=0,
        )
        return int(counts.argmax()) if counts.any() else None


def _wide(array: Array) -> type:
    return np.float64 if array.dtype.kind == "f" else np.int64
