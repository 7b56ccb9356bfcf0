"""Pins down what a case depends on, and cuts it into chunks for workers. Nothing is compiled here."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitexact.errors import InputError
from bitexact.model import Model, load
from bitexact.regress.device import command_files, source_files
from bitexact.regress.digests import blocks_of, combined, cut
from bitexact.regress.fingerprints import Watch, build_digest, code_digest, file_digest
from bitexact.regress.golden import provenance_of
from bitexact.regress.kept import recalled
from bitexact.regress.suite import Case, Source
from bitexact.stimuli import Stimuli
from bitexact.target import Target

CHUNK_VALUES = 1 << 24  # of activations: enough to dwarf the cost of handing a chunk to a worker
MOST_RUNS = 1_000_000
_STATEFUL_KINDS = ("READ_VARIABLE", "ASSIGN_VARIABLE")


@dataclass(frozen=True)
class Setting:
    """What all cases of a run share."""

    backend: str
    threads: int
    work: Path
    token: str  # of this run: a worker keeps nothing from an earlier one


@dataclass(frozen=True)
class Plan:
    """All that a worker needs, beside the case's files."""

    case: Case
    setting: Setting
    target: Target
    count: int
    provenance: Mapping[str, Any]
    watch: Watch
    code: str
    key: str | None  # of all that a result depends on; None where that is not known

    @property
    def runs_folder(self) -> Path:
        return self.setting.work / f"{self.case.name}.runs"


def open_model(case: Case, setting: Setting) -> Model:
    return recalled("model", (setting, case.model, case.shapes), lambda: load(case.model, case.shapes))


def open_stimuli(source: Source, model: Model) -> Stimuli:
    if source.file:
        return Stimuli.from_file(model, source.file)
    # Directed stimuli are solved for by the worker. Until then, one stands for them all.
    return Stimuli.random(model, source.count or 1, source.seed)


def plan_case(case: Case, setting: Setting) -> tuple[Plan, list[range]]:
    model = open_model(case, setting)
    target, stimuli = model.target_for(case.target), open_stimuli(case.source, model)
    read = [*filter(None, [case.source.file]), *(source_files(case.device) if case.device else ())]
    watch, provenance = Watch.over(read), provenance_of(model, target, stimuli)
    key = None
    # A command can read any file, so its results are kept only where the suite says which.
    if case.device is None or case.device.sources:
        read += command_files(case.device) if case.device else []
        how = [build_digest(), setting.backend, os.environ.get("BITEXACT_CPU_PATH", "")]
        key = combined(
            [repr(case), repr(provenance), *how, *(f"{path} {file_digest(path)}" for path in read)]
        )
    plan = Plan(case, setting, target, len(stimuli), provenance, watch, code_digest(), key)
    size = _chunk_size(case, model, plan.count)
    if plan.count > size * MOST_RUNS:
        raise InputError(f"it passes the limit of {MOST_RUNS:,} runs of its command; raise stimuli_per_run")
    return plan, cut(range(plan.count), size)


def _chunk_size(case: Case, model: Model, count: int) -> int:
    tensors = model.graph.tensors
    if any(one.kind in _STATEFUL_KINDS for one in model.operators) or any(one.is_variable for one in tensors):
        return count
    if case.device:
        return case.device.stimuli_per_run
    block = len(blocks_of(count)[0])
    values = sum(abs(math.prod(tensor.shape)) for tensor in tensors if tensor.data is None)
    return block * math.ceil(CHUNK_VALUES / (block * max(values, 1)))
