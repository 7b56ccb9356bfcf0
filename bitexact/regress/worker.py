"""Runs one chunk of a case, in whichever process or on whichever machine it lands."""

import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from bitexact.errors import Error, InputError, allocating
from bitexact.model import Model
from bitexact.regress.device import simulate
from bitexact.regress.digests import Digester, Row
from bitexact.regress.fingerprints import code_digest
from bitexact.regress.golden import Verdict, caveats_of
from bitexact.regress.kept import recalled
from bitexact.regress.plan import Plan, open_model, open_stimuli
from bitexact.regress.suite import Device
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.writer import layers_through, write_vector_set
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli

Sim = TypeVar("Sim", bound=Simulator)


@dataclass(frozen=True)
class Result:
    stimuli: int = 0
    rows: list[Row] = field(default_factory=list)
    caveats: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0
    problem: Verdict | None = None


def run_chunk(plan: Plan, chunk: range) -> Result:
    began = time.perf_counter()
    try:
        if code_digest() != plan.code:
            raise Error(f"the worker on {socket.gethostname()} has another bitexact; install the same one")
        with allocating():
            device = plan.case.device
            result = _simulated(plan, device, chunk) if device else _digested(plan, chunk)
        plan.watch.verify()
    except (Error, OSError) as error:
        result = Result(problem=Verdict("error", str(error)))
    return replace(result, seconds=time.perf_counter() - began)


def _model(plan: Plan) -> Model:
    model = open_model(plan.case, plan.setting)
    if model.sha256 != plan.provenance["model_sha256"]:
        raise InputError(f"{plan.case.model} changed while the suite ran, or is another file on a worker")
    return model


def _stimuli(plan: Plan) -> Stimuli:
    plan.watch.verify()
    key = plan.setting, plan.case.name
    return recalled("stimuli", key, lambda: open_stimuli(plan.case.source, _model(plan)))


def _compiled(plan: Plan, chunk: range, until: int | None, make: Callable[..., Sim], **options: Any) -> Sim:
    model, setting = _model(plan), plan.setting
    count = model.layer_count(until)
    key = make, model, plan.case.target, plan.provenance["target_sha256"], count, options
    sim = recalled(
        "simulator", key, lambda: make(model, plan.target, setting.backend, setting.threads, count, **options)
    )
    if sim.is_stateful and len(chunk) < plan.count:
        raise Error("this is a fault in bitexact; please report it: a model with state was split")
    return sim


def _digested(plan: Plan, chunk: range) -> Result:
    digester = _compiled(plan, chunk, plan.case.until, Digester, accumulators=plan.case.accumulator)
    return Result(len(chunk), digester.rows(_stimuli(plan), chunk), caveats_of(digester))


def _simulated(plan: Plan, device: Device, chunk: range) -> Result:
    """Each run has a new folder, where no earlier dump can lie. Only that of a failure is kept."""
    plan.runs_folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{chunk[0]}-{chunk[-1]}-", dir=plan.runs_folder))
    problem = None
    try:
        vector_set = _write_vectors(plan, device, chunk, folder)
        problem = simulate(device, vector_set, accumulator=plan.case.accumulator)
    finally:
        if problem is None:
            shutil.rmtree(folder, ignore_errors=True)
    if problem and len(chunk) < plan.count:
        note = f"\nThis run had stimuli {chunk[0]} to {chunk[-1]}, and numbers them from 0."
        problem = replace(problem, message=problem.message + note)
    return Result(vector_set.manifest.stimulus_count, problem=problem)


def _write_vectors(plan: Plan, device: Device, chunk: range, folder: Path) -> VectorSet:
    model = _model(plan)
    layers = device.layer or range(len(model.operators))
    if plan.case.source.is_directed:
        from bitexact.rtl.directed import Subject, direct

        return direct(Subject(model, layers[0], plan.target)).write(folder, layout=device.layout)
    sim = _compiled(plan, chunk, layers_through(model, layers), Simulator, cpu_path=None)
    stimuli = _stimuli(plan).part(chunk.start, chunk.stop)
    return write_vector_set(sim, layers, stimuli, folder, layout=device.layout)
