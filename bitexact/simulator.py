"""A model compiled for one target and one back end."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from bitexact.backends import Executable
from bitexact.backends.cpu import CpuExecutable, choose_path
from bitexact.backends.host import Build, with_host_calls
from bitexact.backends.state import Memory, with_state
from bitexact.errors import InputError, allocating
from bitexact.graph import Array, Tensor
from bitexact.inputs import checked_inputs
from bitexact.lowering import Lowered, lower
from bitexact.program import Layer, Program
from bitexact.target import Target
from bitexact.trace import Run, Trace, Tracer, counting_overflows

if TYPE_CHECKING:
    from bitexact.backends.cuda import CudaBackend
    from bitexact.model import Model
    from bitexact.profiling import Profile

BACKENDS = ("cpu", "cuda")


class Simulator:
    """Made by `Model.compile`. The arrays that it returns are the caller's."""

    def __init__(
        self, model: "Model", target: Target, backend: str, threads: int, until: int, cpu_path: str | None
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"there is no back end {backend!r}; there are {', '.join(BACKENDS)}")
        self.model, self.target, self.backend, self.threads = model, target, backend, threads
        self.cpu_path = choose_path(cpu_path)
        self._gpu = _open_gpu() if backend == "cuda" else None
        self._lowered = self._lower(until)
        self._memory = Memory(self._lowered.program.states)
        self._executable = self._build(self._lowered.program)
        self._run_one = self._executable.run_one
        self._last_tracer: tuple[tuple[int, ...] | None, Tracer] | None = None

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.model.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._lowered.outputs

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._lowered.layers

    @property
    def is_stateful(self) -> bool:
        return bool(self._lowered.program.states)

    def run(self, *inputs: Array) -> list[Array]:
        """The model's outputs for one stimulus, given as one array for each input."""
        try:
            outputs = self._run_one(inputs)
        except MemoryError:
            outputs = None  # the general way reports it
        if outputs is not None:
            return outputs
        arrays = self._checked(inputs, stacked=False)
        return [
            output[0, ...] for output in self._execute(self._executable, self._lowered.program, arrays)[0]
        ]

    def run_many(self, *inputs: Array) -> list[Array]:
        """Like `run`, with one more leading axis on every array: the stimulus."""
        arrays = self._checked(inputs, stacked=True)
        return self._execute(self._executable, self._lowered.program, arrays)[0]

    def trace(self, *inputs: Array, layers: Iterable[int] | None = None) -> Trace:
        """Every tensor and each layer's inner values for one stimulus, or only those of some `layers`."""
        return self._trace(self._checked(inputs, stacked=False), layers, stacked=False)

    def trace_many(self, *inputs: Array, layers: Iterable[int] | None = None) -> Trace:
        """Like `trace`, with a leading axis of stimuli on every array. Counts are totals."""
        return self._trace(self._checked(inputs, stacked=True), layers, stacked=True)

    def run_counting(self, *inputs: Array) -> tuple[list[Array], list[int]]:
        """Like `run_many`, with each layer's total of overflows and wraps, and without a trace's arrays."""
        program, owners, executable = self._counting
        outputs, counters = self._execute(executable, program, self._checked(inputs, stacked=True))
        totals = [0] * len(self.layers)
        for layer, count in zip(owners, counters.sum(axis=0).tolist(), strict=False):
            totals[layer] += count
        return outputs, totals

    @cached_property
    def _counting(self) -> tuple[Program, list[int], Executable]:
        program, owners = counting_overflows(self._lowered)
        with allocating():
            return program, owners, self._build(program)

    def profile(self, *inputs: Array, runs: int = 20) -> "Profile":
        """Each layer's best time in so many runs of one stimulus. A model's state is left as it is."""
        from bitexact.profiling import Profiler

        with allocating():
            profiler = Profiler(self, self._lowered)
        arrays = self._checked(inputs, stacked=False)
        return profiler.measure(
            partial(self._execute, profiler.executable, self._lowered.program, arrays), runs
        )

    def reset(self) -> None:
        """Returns a stateful model to its state after compiling."""
        self._memory.reset()

    def _lower(self, until: int) -> Lowered:
        return lower(self.model.graph, self.target, until)

    def _checked(self, inputs: Sequence[object], *, stacked: bool) -> list[Array]:
        return checked_inputs(self.inputs, inputs, self._gpu.adopt if self._gpu else None, stacked=stacked)

    def _build(self, program: Program) -> Executable:
        def around(on_backend: Build) -> Executable:
            return with_state(program, self._memory, partial(with_host_calls, build=on_backend))

        if self._gpu:
            return self._gpu.build(around)
        return around(partial(CpuExecutable, path=self.cpu_path, threads=self.threads))

    def _execute(
        self, executable: Executable, program: Program, arrays: Sequence[Array]
    ) -> tuple[list[Array], Array]:
        stimuli = len(arrays[0]) if arrays else 1
        with allocating():
            outputs, counters = executable.run(arrays, stimuli)
        for counter, counts in zip(program.counters, counters.T, strict=True):
            if counter.refusal and counts.any():
                which = f"stimulus {counts.nonzero()[0][0]}: " if stimuli > 1 else ""
                raise InputError(which + counter.refusal)
        return outputs, counters

    def _trace(self, arrays: Sequence[Array], layers: Iterable[int] | None, *, stacked: bool) -> Trace:
        if not isinstance(layers, Iterable | None):
            raise InputError(f"layers must be a list of layer numbers, not {layers!r}")
        chosen = None if layers is None else tuple(layers)
        prepared = self._last_tracer
        if prepared is None or prepared[0] != chosen:
            repeatable = not (self._gpu or self._lowered.program.states)
            tracer = Tracer(self.model.graph, self._lowered, self.target.name, chosen, repeatable)
            prepared = self._last_tracer = chosen, tracer
        with allocating():
            return prepared[1].trace(self._prepare, arrays, stacked=stacked)

    def _prepare(self, program: Program) -> Run:
        with allocating():
            executable = self._build(program)
        has_short_cut = not (self._gpu or program.states) and all(
            counter.refusal for counter in program.counters
        )

        def run(arrays: Sequence[Array], stacked: bool) -> tuple[list[Array], list[int]]:
            if (
                has_short_cut
                and not stacked
                and (outputs := executable.run_one(tuple(array[0, ...] for array in arrays)))
            ):
                return outputs, []
            outputs, counters = self._execute(executable, program, arrays)
            return outputs if stacked else [output[0, ...] for output in outputs], counters.sum(
                axis=0
            ).tolist()

        return run


def _open_gpu() -> "CudaBackend":
    from bitexact.backends.cuda import CudaBackend  # here, so that a run on the CPU does not pay for it

    return CudaBackend()
