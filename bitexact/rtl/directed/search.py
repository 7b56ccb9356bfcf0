"""Packs a layer's cases into stimuli, the most telling first."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.rtl.directed.cases import KINDS, CaseFinder, Cases
from bitexact.rtl.directed.coverage import Coverage, Verdict, measure
from bitexact.rtl.directed.solver import solve
from bitexact.rtl.directed.subject import Subject
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.writer import write_vector_set
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli


@dataclass(frozen=True)
class Directed:
    subject: Subject
    inputs: Array  # of the layer itself, with a leading axis of stimuli
    cases: Cases  # also those that a limit on the stimuli cut off
    stimulus: Array  # of each case
    position: Array  # of each case, among the output's positions in row-major order
    coverage: Coverage
    lost_faults: tuple[str, ...]  # that the whole set catches better than what is left of it

    def write(
        self, folder: str | os.PathLike[str], simulator: Simulator | None = None, **options: Any
    ) -> VectorSet:
        """`simulator` is the subject's model on another back end. The options are `write_vector_set`'s."""
        simulator = simulator or self.subject.right.simulator
        stimuli = replace(Stimuli.from_arrays(self.subject.model, self.inputs), origin={"kind": "directed"})
        return write_vector_set(simulator, self.subject.layer.index, stimuli, folder, **options)

    def __str__(self) -> str:
        is_kept = self.stimulus < len(self.inputs)
        lines = [f"Cases: {self._counted(is_kept)}"]
        if not is_kept.all():
            needed = self.stimulus.max() + 1
            lines.append(
                f"Lost by keeping {len(self.inputs):,} of {needed:,} stimuli: {self._counted(~is_kept)}"
            )
            lines += [f"  and the fault: {name}" for name in self.lost_faults]
        return "\n".join([*lines, str(self.coverage)])

    def _counted(self, chosen: Array) -> str:
        counts = Counter(self.cases.kinds[chosen].tolist())
        return ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind])


def direct(subject: Subject, max_stimuli: int | None = None) -> Directed:
    """Solves for stimuli that drive the layer, with its own weights, into its corners."""
    if max_stimuli is not None and max_stimuli < 1:
        raise InputError(f"the number of stimuli must be positive, not {max_stimuli}")
    inputs, cases, stimulus, position = packed_cases(subject)

    # Only a run shows which stimuli catch the faults of order, padding and sign.
    whole = measure(subject, inputs)
    catches = Counter(finding.stimulus for finding in whole.findings if finding.stimulus is not None)
    order = np.array(
        [*dict.fromkeys([*(number for number, _ in catches.most_common()), *range(len(inputs))])]
    )
    inputs = inputs[order[:max_stimuli]]
    coverage = measure(subject, inputs)
    lost = tuple(
        before.fault.name
        for before, after in zip(whole.findings, coverage.findings, strict=True)
        if before.verdict != after.verdict and after.verdict != Verdict.OUTPUT
    )
    return Directed(subject, inputs, cases, np.argsort(order)[stimulus], position, coverage, lost)


def packed_cases(subject: Subject) -> tuple[Array, Cases, Array, Array]:
    """Stimuli, their cases, and each case's stimulus and position. Nothing is run or measured."""
    random, slots, tensor = np.random.default_rng(0), subject.slots, subject.layer.inputs[0]
    finder = CaseFinder(subject, random)
    cases, head = finder.find()
    stimulus, slot = np.divmod(_turns(slots.group_of(cases.channels)), len(slots.inner))
    position = slots.inner[slot]
    if slots.borders:
        # The first border stimulus follows the head, and the others come last.
        border, numbers, places = _border_cases(subject, finder.mid_scale, random)
        after_head = stimulus[:head].max(initial=0) + 1
        numbers = np.where(numbers, stimulus.max() + 1 + numbers, after_head)
        stimulus = np.concatenate([stimulus + (stimulus >= after_head), numbers])
        cases, position = Cases.join([cases, border]), np.concatenate([position, places])

    is_planar = subject.layer.options.get("channels_first", False)
    shape = (
        stimulus.max() + 1,
        *((*tensor.shape[:1], *tensor.shape[2:], tensor.shape[1]) if is_planar else tensor.shape),
    )
    inputs = random.integers(*subject.codes, shape, tensor.dtype, endpoint=True)
    slots.write(inputs, stimulus, position, cases.channels, cases.windows)
    if is_planar:
        inputs = np.ascontiguousarray(np.moveaxis(inputs, -1, 2))
    return inputs, cases, stimulus, position


def _turns(groups: Array) -> Array:
    """How many earlier entries are of the same group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def _border_cases(subject: Subject, sums: Array, random: np.random.Generator) -> tuple[Cases, Array, Array]:
    """Padded windows with sums near `sums`, for every channel and layout; their stimuli and positions."""
    slots, count = subject.slots, len(subject.weights)
    a_group = count // slots.groups
    layouts = list(slots.borders)
    while sum(map(len, layouts)) < a_group:
        layouts.append(layouts[-len(slots.borders)])
    numbers = np.repeat(np.arange(len(layouts)), [len(layout) for layout in layouts])
    channels = (np.arange(len(numbers))[:, None] % a_group + np.arange(0, count, a_group)).ravel()
    numbers, positions = (np.repeat(each, slots.groups) for each in (numbers, np.concatenate(layouts)))
    weights, constant = subject.terms(channels, slots.inside(positions))
    windows, _ = solve(weights, sums[channels] - constant, subject.codes, random)
    made = (weights * windows).sum(axis=1) + constant
    return Cases(np.full(len(channels), "border"), channels, made, windows), numbers, positions
