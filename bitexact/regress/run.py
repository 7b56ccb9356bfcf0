"""Runs a suite: plans its cases, hands out their chunks, and judges each case once its chunks are in."""

import shlex
import shutil
import traceback
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from bitexact.errors import Error, InputError, allocating
from bitexact.files import PathLike
from bitexact.regress.executors import Pool, cluster, core_count, local_cores
from bitexact.regress.golden import Golden, Verdict, settle
from bitexact.regress.journal import Journal
from bitexact.regress.kept import forget
from bitexact.regress.plan import Plan, Setting, plan_case
from bitexact.regress.report import Listener, Outcome, Report
from bitexact.regress.suite import Case, Suite
from bitexact.regress.worker import Result, run_chunk


def run_suite(
    suite: Suite | PathLike,
    select: Sequence[str] = (),
    *,
    update: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    backend: str = "cpu",
    threads: int = 1,
    work: PathLike | None = None,
    resume: bool = True,
    listener: Listener | None = None,
) -> Report:
    """Runs the cases whose names match `select`, or all. The arguments are the command's options.

    A case that cannot run is an outcome like any other. What stops the whole run raises Error.
    """
    if jobs is not None and scheduler is not None:
        raise InputError("--jobs is for local cores; a scheduler uses the workers that it has")
    suite = suite if isinstance(suite, Suite) else Suite.read(suite)
    cases = suite.select([select] if isinstance(select, str) else select)
    setting = Setting(backend, threads, suite.work_folder(work), uuid.uuid4().hex)
    run = _Run(suite, setting, listener or Listener(), update=update)
    _prepare(setting.work)
    with ExitStack() as stack:
        stack.callback(forget)
        pool = None if scheduler is None else stack.enter_context(cluster(scheduler, run.listener.note))
        run.begin(cases, resume=resume)
        chunks = sum(len(tally.due) for tally in run.tallies)
        workers = min(jobs or (core_count() // max(threads, 1) if backend == "cpu" else 1), chunks)
        if pool is None and workers > 1:
            pool = stack.enter_context(local_cores(workers, backend))
        for finished in _spread(run.tallies, pool) if pool else _in_turn(run.tallies):
            run.record(*finished)
    for tally in run.tallies:
        tally.journal.remove()
        with suppress(OSError):  # it stays if it holds a failure
            tally.plan.runs_folder.rmdir()
    return Report(suite, tuple(run.outcomes[case.name] for case in cases))


class _Tally:
    """One case's results, by chunk."""

    def __init__(self, plan: Plan, chunks: Sequence[range], *, resume: bool) -> None:
        self.plan, self.chunks, self.journal = plan, chunks, Journal(plan)
        earlier = self.journal.read() if resume else {}
        if not earlier:
            self.journal.remove()
        self.results = {chunk: earlier[chunk] for chunk in chunks if chunk in earlier}
        self.resumed = sum(result.stimuli for result in self.results.values())
        self.due = [chunk for chunk in chunks if chunk not in self.results]
        self.counted: list[Result] = []
        self.reported = 0  # to the progress bar

    def advance(self) -> bool:
        """Results count in the stimuli's order, so the first problem is the same however workers race."""
        while not self.is_decided and self.chunks[len(self.counted)] in self.results:
            self.counted.append(self.results.pop(self.chunks[len(self.counted)]))
        return self.is_decided

    @property
    def is_decided(self) -> bool:
        return len(self.counted) == len(self.chunks) or self.has_problem

    @property
    def has_problem(self) -> bool:
        return bool(self.counted and self.counted[-1].problem)


class _Run:
    def __init__(self, suite: Suite, setting: Setting, listener: Listener, *, update: bool) -> None:
        self.suite, self.setting, self.listener, self.update = suite, setting, listener, update
        self.tallies: list[_Tally] = []
        self.outcomes: dict[str, Outcome] = {}

    def begin(self, cases: Sequence[Case], *, resume: bool) -> None:
        for case in cases:
            try:
                with allocating():
                    self.tallies.append(_Tally(*plan_case(case, self.setting), resume=resume))
            except (Error, OSError) as error:
                self._conclude(Outcome(case.name, "error", str(error), reproduce=self._command(case)))
        self.listener.begin(sum(tally.plan.count for tally in self.tallies))
        for tally in self.tallies:
            shutil.rmtree(tally.plan.runs_folder, ignore_errors=True)
            self._advance(tally, sum(map(len, tally.results)))

    def record(self, tally: _Tally, chunk: range, result: Result) -> None:
        tally.journal.add(chunk, result)
        tally.results[chunk] = result
        self._advance(tally, len(chunk))

    def _advance(self, tally: _Tally, stimuli: int) -> None:
        stimuli = tally.plan.count - tally.reported if tally.advance() else stimuli
        tally.reported += stimuli
        self.listener.advance(stimuli)
        if tally.is_decided:
            case, verdict = tally.plan.case, self._judge(tally)
            outcome = Outcome(
                case.name,
                verdict.status,
                verdict.message,
                verdict.layer,
                tally.plan.target.name,
                sum(result.stimuli for result in tally.counted),
                tally.resumed,
                sum(result.seconds for result in tally.counted),
                self._command(case),
            )
            self._conclude(outcome)
            for result in tally.counted:
                result.rows.clear()

    def _judge(self, tally: _Tally) -> Verdict:
        plan, last = tally.plan, tally.counted[-1]
        if last.problem or plan.case.device:
            return last.problem or Verdict("passed")
        rows = [row for result in tally.counted for row in result.rows]
        golden = Golden.of({**plan.provenance, **last.caveats}, plan.count, rows)
        try:
            return settle(golden, self.suite.golden_path(plan.case), update=self.update)
        except (Error, OSError) as error:
            return Verdict("error", str(error))

    def _conclude(self, outcome: Outcome) -> None:
        self.outcomes[outcome.name] = outcome
        self.listener.conclude(outcome)

    def _command(self, case: Case) -> str:
        words = ["bitexact", "regress", str(self.suite.path), "--case", case.name]
        words += ["--backend", self.setting.backend] * (self.setting.backend != "cpu")
        words += ["--threads", str(self.setting.threads)] * (self.setting.threads != 1)
        words += ["--work", str(self.setting.work.parents[1])] * (
            self.setting.work != self.suite.work_folder()
        )
        return shlex.join(words)


_Finished = tuple[_Tally, range, Result]


def _due(tallies: Sequence[_Tally]) -> Iterator[tuple[_Tally, range]]:
    """Once a case has a problem, no more of it is handed out."""
    return ((tally, chunk) for tally in tallies for chunk in tally.due if not tally.is_decided)


def _in_turn(tallies: Sequence[_Tally]) -> Iterator[_Finished]:
    return ((tally, chunk, run_chunk(tally.plan, chunk)) for tally, chunk in _due(tallies))


def _spread(tallies: Sequence[_Tally], pool: Pool) -> Iterator[_Finished]:
    """Each chunk has one future, so one that Dask runs again after losing a worker still counts once."""
    due = _due(tallies)
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    pending: dict[Future[Result], tuple[_Tally, range]] = {}
    undecided = sum(not tally.is_decided for tally in tallies)
    try:
        while undecided:
            for tally, chunk in islice(due, pool.backlog - len(pending)):
                future = pool.executor.submit(run_chunk, tally.plan, chunk)
                pending[future] = tally, chunk
                future.add_done_callback(finished.put)
            future = finished.get()
            tally, chunk = pending.pop(future)
            if not tally.is_decided:
                yield tally, chunk, _result(future)
                undecided -= tally.is_decided
                if pool.cancels and tally.has_problem:
                    for idle in [future for future, (owner, _) in pending.items() if owner is tally]:
                        idle.cancel()
    except BrokenExecutor as error:
        raise Error("a worker was killed, perhaps for lack of memory; run again to resume") from error


def _result(future: "Future[Result]") -> Result:
    error = CancelledError() if future.cancelled() else future.exception()
    if isinstance(error, CancelledError):
        raise Error("the scheduler was lost, or cancelled the work; run again to resume")
    if error is None or isinstance(error, BrokenExecutor):
        return future.result()
    cause = "".join(traceback.format_exception(error)).rstrip()
    return Result(problem=Verdict("error", f"a worker could not run it\n{cause}"))


def _prepare(work: Path) -> None:
    try:
        work.mkdir(parents=True, exist_ok=True)
        (work.parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise InputError(f"cannot write in {work}: {error.strerror}; choose a place with --work") from error
