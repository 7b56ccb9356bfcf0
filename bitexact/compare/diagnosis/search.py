"""The search for an arithmetic that reproduces a unit's results: sift on a few values, confirm on all."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bitexact.compare.diagnosis.candidates import Candidate, Faults, distance, faults, presets
from bitexact.compare.diagnosis.findings import Fit, Search
from bitexact.compare.diagnosis.observation import Observation, is_beyond_chance
from bitexact.compare.diagnosis.probe import Probe
from bitexact.compare.diagnosis.storage import Rows
from bitexact.compare.diagnosis.unit import Unit
from bitexact.errors import Error
from bitexact.graph import Array

MOST_LAYERS = 8  # with weights, behind one result; beyond that, compiling each fault takes too long
PAIR_PASSES = 4  # each puts the whole catalogue on top of one fault
ALL_PAIRS = 10_000  # about how many there are
ENOUGH_MISSES = 64  # to be beyond chance


@dataclass(frozen=True)
class Outcome:
    fits: tuple[Fit, ...] = ()
    searched: Search = field(default_factory=Search)
    is_sure: bool = False  # stray errors would hardly ever fit as well


def search(
    unit: Unit,
    inputs: Sequence[Rows],
    seen: Sequence[Observation],
    *,
    only: Collection[str] | None = None,
    pairs: str = "likely",
) -> Outcome:
    """`only` names the faults and pairs to try beside the presets, in place of the whole catalogue.

    Where no single fault or preset fits, "none", the "likely" or "all" `pairs` are tried.
    """
    trial = _Trial(unit, inputs, seen)
    singles = faults(unit) if sum(bool(layer.macs) for layer in unit.reference.layers) <= MOST_LAYERS else []
    if only is not None:
        starts = (first for first in singles if any(name.startswith(f"{first.name}, and ") for name in only))
        seconds = [pair for first in starts for pair in faults(unit, first)]
        singles = [candidate for candidate in (*singles, *seconds) if candidate.name in only]
    trial.run([*singles, *presets(unit)])
    # An accumulator and its output can be wrong through one stray error, so they count once.
    wrong, size = max((each.wrong_count, each.size) for each in seen)
    is_sure = is_beyond_chance(wrong, size, trial.counts.total())
    if not trial.fitting and only is None and (pairs == "all" or (pairs == "likely" and is_sure)):
        if pairs == "all":
            for first in singles:
                trial.run_pairs(first)
        else:
            _climb(trial, singles)
        # One fault and a stray error must not pass for two faults.
        members = (
            single
            for pair in trial.fitting
            if isinstance(pair, Faults)
            for single in singles
            if single.name in pair.names
        )
        for single in dict.fromkeys(members):
            wrong = min(wrong, trial.misses(single, ENOUGH_MISSES * len(seen)) // len(seen))
        is_sure = is_beyond_chance(wrong, size, ALL_PAIRS)
    fits = sorted((candidate.fit() for candidate in trial.fitting), key=distance)
    return Outcome(tuple(fits), Search(**trial.counts), is_sure)


class _Trial:
    def __init__(self, unit: Unit, inputs: Sequence[Rows], seen: Sequence[Observation]) -> None:
        self._unit, self._inputs, self._seen = unit, inputs, seen
        self.probe = Probe.of(unit, inputs, seen)
        self.fitting: list[Candidate] = []
        self.glimpses: dict[Candidate, Array] = {}  # results on the probe
        self.counts: Counter[str] = Counter()
        self._pairs: set[frozenset[str]] = set()

    def run(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            try:
                sim = (self.probe.unit if self.probe else self._unit).model.compile(candidate.target)
                if self.probe:
                    self.glimpses[candidate] = self.probe.run(sim)
                if not self.probe or np.array_equal(self.glimpses[candidate], self.probe.actual):
                    sim = sim if sim.model is self._unit.model else self._unit.model.compile(candidate.target)
                    self.fitting += [candidate] * (not self._unit.misses(sim, self._inputs, self._seen))
            except Error:
                continue  # this arithmetic cannot compute the layer, so it is not the device's
            self.counts[f"{candidate.kind}s"] += 1

    def run_pairs(self, first: Faults, skipped: Collection[str] = ()) -> list[Faults]:
        """Those that were not tried yet."""
        try:
            pairs = faults(self._unit, first)
        except Error:
            return []
        pairs = [
            pair
            for pair in pairs
            if pair.names[1] not in skipped and frozenset(pair.names) not in self._pairs
        ]
        self._pairs.update(frozenset(pair.names) for pair in pairs)
        self.run(pairs)
        return pairs

    def misses(self, candidate: Candidate, enough: int) -> int:
        return self._unit.misses(self._unit.model.compile(candidate.target), self._inputs, self._seen, enough)


def _climb(trial: _Trial, singles: list[Faults]) -> None:
    """Takes the fault that comes nearest, finds the best second one, then the best partner for that one."""
    if not (probe := trial.probe):
        return
    is_wrong = probe.actual != probe.expected

    def remoteness(results: Array) -> float:
        # To change the same values is a sign even where the changes differ, as wraps and saturations do.
        sizes = np.log2(1 + np.abs(results.astype(float) - probe.actual))
        return float(
            (results != probe.actual).sum()
            + 2 * ((results != probe.expected) != is_wrong).sum()
            + sizes.sum() / 8
        )

    def nearest(candidates: Iterable[Faults], than: float) -> list[Faults]:
        scores = {each: remoteness(trial.glimpses[each]) for each in candidates if each in trial.glimpses}
        return sorted((each for each in scores if scores[each] < than), key=scores.__getitem__)

    def spoils(second: Faults, first: Faults) -> bool:
        """Whether most of what `second` changes is right, both with `first` and without."""
        changed = trial.glimpses.get(second, probe.expected) != probe.expected
        spoilt = int((changed & ~is_wrong & (trial.glimpses[first] == probe.expected)).sum())
        return spoilt > 8 and 4 * spoilt > 3 * changed.sum()

    by_name = {single.name: single for single in singles if single in trial.glimpses}
    best = remoteness(probe.expected)
    ranked = nearest(singles, best)
    # The best of each family comes before the second best of any.
    waiting = list(
        dict.fromkeys(
            [*(next(one for one in ranked if one.family == each.family) for each in ranked), *ranked]
        )
    )
    done: list[Faults] = []
    while waiting and len(done) < PAIR_PASSES + bool(trial.fitting):
        first, had_fit = waiting[0], bool(trial.fitting)
        done.append(first)
        pairs = trial.run_pairs(first, [name for name, second in by_name.items() if spoils(second, first)])
        if had_fit:
            return  # that pass listed the alternatives to the first fault
        best = min(best, remoteness(trial.glimpses[first]))
        fitting = [pair for pair in pairs if pair in trial.fitting]
        for pair in (fitting or nearest(pairs, best))[:1]:
            best = remoteness(trial.glimpses[pair])
            partner = [by_name[pair.names[1]]] if pair.names[1] in by_name else []
            waiting = partner + ([] if fitting else waiting)
        waiting = [single for single in waiting if single not in done]
