"""The search for an arithmetic that reproduces a unit's results: sift on a few values, confirm on all."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from bitexact.compare.diagnosis.candidates import Candidate, Faults, distance, faults, is_rule, presets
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
COMMON_OVERFLOW = "the accumulator saturates"
REQUANTIZER = ("rounding", "multiplier")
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
    wrong, size = max((each.wrong_count, each.known_count) for each in seen)
    is_sure = is_beyond_chance(wrong, size, trial.counts.total())
    if not trial.fitting and only is None and (pairs == "all" or (pairs == "likely" and is_sure)):
        if pairs == "all":
            for first in singles:
                trial.run_pairs(first)
        elif trial.probe:
            _LikelyPairs(trial, trial.probe, singles).run()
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

    def run_pairs(self, first: Faults, is_wanted: Callable[[Faults], bool] = bool) -> list[Faults]:
        """Those that were not tried yet."""
        try:
            pairs = faults(self._unit, first)
        except Error:
            return []
        pairs = [pair for pair in pairs if frozenset(pair.names) not in self._pairs and is_wanted(pair)]
        self._pairs.update(frozenset(pair.names) for pair in pairs)
        self.run(pairs)
        return pairs

    def misses(self, candidate: Candidate, enough: int) -> int:
        return self._unit.misses(self._unit.model.compile(candidate.target), self._inputs, self._seen, enough)


class _LikelyPairs:
    """Takes the fault that comes nearest, finds the best second one, then the best partner for that one."""

    def __init__(self, trial: _Trial, probe: Probe, singles: list[Faults]) -> None:
        self._trial, self._probe, self._is_wrong = trial, probe, probe.actual != probe.expected
        self._singles = {single.name: single for single in singles if single in trial.glimpses}

    def run(self) -> None:
        trial, singles = self._trial, self._singles.values()
        ranked = self._nearest(singles, self._remoteness(self._probe.expected))
        # The best of each family comes before the second best of any.
        leaders = [next(one for one in ranked if one.family == each.family) for each in ranked]
        waiting = list(dict.fromkeys([*leaders, *ranked]))
        # Saturation shows only in a narrow accumulator, so no ranking of single faults finds it.
        if saturation := self._singles.get(COMMON_OVERFLOW):
            narrow = trial.run_pairs(saturation, lambda pair: pair.family == "accumulator")
            waiting = self._partners(pair for pair in narrow if pair in trial.fitting) or waiting
        self._climb(waiting)
        # Nor does it find the faults of steps that only another rule has.
        if not trial.fitting and ranked and ranked[0].family in REQUANTIZER:
            for rule in (single for single in singles if is_rule(*single.changes.values())):
                trial.run_pairs(
                    rule, lambda pair: pair.family in REQUANTIZER and pair.names[1] not in self._singles
                )

    def _climb(self, waiting: list[Faults]) -> None:
        trial, best = self._trial, math.inf
        done: list[Faults] = []
        while waiting and len(done) < PAIR_PASSES + bool(trial.fitting):
            first, had_fit = waiting[0], bool(trial.fitting)
            done.append(first)
            pairs = trial.run_pairs(first, self._is_harmless)
            if had_fit:
                return  # that pass listed the alternatives to the other fault
            best = min(best, self._remoteness(trial.glimpses[first]))
            if fitting := [pair for pair in pairs if pair in trial.fitting]:
                waiting = self._partners(fitting)
            elif better := self._nearest(pairs, best):
                best, waiting = self._remoteness(trial.glimpses[better[0]]), self._partners(better) + waiting
            waiting = [single for single in waiting if single not in done]

    def _partners(self, pairs: Iterable[Faults]) -> list[Faults]:
        """The second fault of the first pair, as a single one."""
        return [self._singles[pair.names[1]] for pair in islice(pairs, 1) if pair.names[1] in self._singles]

    def _remoteness(self, results: Array) -> float:
        # To change the same values is a sign even where the changes differ, as wraps and saturations do.
        elsewhere = (results != self._probe.expected) != self._is_wrong
        sizes = np.log2(1 + np.abs(results.astype(float) - self._probe.actual))
        return float(np.count_nonzero(results != self._probe.actual) + 2 * elsewhere.sum() + sizes.sum() / 8)

    def _nearest(self, candidates: Iterable[Faults], than: float) -> list[Faults]:
        glimpses = self._trial.glimpses
        scores = {each: self._remoteness(glimpses[each]) for each in candidates if each in glimpses}
        return sorted((each for each in scores if scores[each] < than), key=scores.__getitem__)

    def _is_harmless(self, pair: Faults) -> bool:
        """False if most of what the second fault changes is right, both with the first and without."""
        if pair.names[1] not in self._singles:
            return True
        first, second = (
            self._trial.glimpses[self._singles[name]] != self._probe.expected for name in pair.names
        )
        spoilt = np.count_nonzero(second & ~first & ~self._is_wrong)
        return bool(spoilt <= 8 or 4 * spoilt <= 3 * np.count_nonzero(second))
