"""A whole program, planned once and then run in one C call."""

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.convolutions import PackedConvolution, pack_convolution, plan_convolution
from bitexact.backends.cpu.maps import plan_map
from bitexact.backends.cpu.memory import Memory
from bitexact.backends.cpu.plan import WORTH_THREADS, Planned, Planner
from bitexact.backends.cpu.reductions import plan_reduction
from bitexact.backends.rewrites import prepared_primitives, with_own_outputs
from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.program import Convolution, Map, Primitive, Program, Reduction
from bitexact.views import Buffer, View

Prepared = Map | Reduction | PackedConvolution

PATH_VARIABLE = "BITEXACT_CPU_PATH"
NANOSECONDS_PER_CALL = 100_000_000  # Python sees Ctrl-C between calls


def cpu_paths() -> list[str]:
    """The instruction sets that this machine can run, the fastest last. All give the same bits."""
    return list(c.paths())


def choose_path(requested: str | None) -> str:
    path = requested or os.environ.get(PATH_VARIABLE) or cpu_paths()[-1]
    if path not in cpu_paths():
        raise InputError(f"this machine has no CPU path {path!r}; it has {', '.join(cpu_paths())}")
    return path


class CpuExecutable:
    def __init__(self, program: Program, path: str, threads: int, *, tabulate: bool = True) -> None:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= c.BX_MAX_THREADS:
            raise InputError(f"threads must be a whole number from 1 to {c.BX_MAX_THREADS}, not {threads!r}")
        program = with_own_outputs(program)
        primitives = list(_prepared(program, c.paths()[path]))
        arrays = [view.buffer for view in (*program.inputs, *program.outputs)]
        wanted = {*arrays, *(buffer for primitive in primitives for buffer in primitive.reads)}
        memory = Memory(arrays, [_touched(primitive, wanted) for primitive in primitives])
        counters = {counter: index for index, counter in enumerate(program.counters)}
        planner = Planner(memory, counters, threads, lambda table: evaluate(table.output, table, path=path))

        def plan(primitive: Prepared) -> Planned:
            if isinstance(primitive, Map):
                return plan_map(primitive, planner, tabulate=tabulate)
            if isinstance(primitive, Reduction):
                return plan_reduction(primitive, planner)
            output, sums = primitive.writes
            keeps_output = output in wanted and output is not sums
            return plan_convolution(primitive, planner, keeps_output=keeps_output, keeps_sums=sums in wanted)

        planned = [plan(primitive) for primitive in primitives]
        strides = [0, 0, 8 * len(counters), *(buffer.size * buffer.dtype.itemsize for buffer in arrays)]
        self._runner = c.Runner(
            path,
            memory.address(b"".join(_pack(primitive, memory) for primitive in planned)),
            len(planned),
            round_up(max((primitive.scratch_size for primitive in planned), default=0)),
            memory.arena_size,
            tuple(map(_template, program.inputs)),
            tuple(map(_template, program.outputs)),
            np.array(strides, np.int64),
            threads,
            memory.keep_alive,
        )
        self.run_one, self.start_clock = self._runner.run, self._runner.start_clock
        self.writes = [primitive.writes for primitive in primitives]  # in the order of the clock
        self._outputs, self._counter_count = program.outputs, len(counters)
        work = sum(primitive.work for primitive in planned) + 100
        self._stimuli_per_call = threads * math.ceil(NANOSECONDS_PER_CALL / work)

    def run(self, inputs: Sequence[Array], stimuli: int) -> tuple[list[Array], Array]:
        outputs = [c.new_array(_template(view, stimuli)) for view in self._outputs]
        counters = np.zeros((stimuli, self._counter_count), np.int64)
        for start in range(0, stimuli, self._stimuli_per_call):
            part = slice(start, min(start + self._stimuli_per_call, stimuli))
            dense = tuple(
                np.require(array[part], array.dtype.newbyteorder("="), ["C", "A", "E"]) for array in inputs
            )
            self._runner.run_into(
                dense, [array[part] for array in outputs], counters[part], part.stop - start
            )
        return outputs, counters


def _prepared(program: Program, byte_inputs: int) -> Iterator[Prepared]:
    for primitive in prepared_primitives(program, evaluate):
        if isinstance(primitive, Convolution):
            counted = primitive.overflows in program.counters
            yield from pack_convolution(primitive, counted=counted, byte_inputs=byte_inputs)
        else:
            yield primitive


def _touched(primitive: Prepared, wanted: set[Buffer]) -> list[Buffer]:
    writes = [
        buffer
        for buffer in primitive.writes
        if buffer in wanted or not isinstance(primitive, PackedConvolution)
    ]
    return [*primitive.reads, *writes]


def evaluate(output: View, *primitives: Primitive, path: str | None = None) -> Array:
    """What primitives that read only constants leave in `output`."""
    program = Program((), (output,), primitives)
    return CpuExecutable(program, choose_path(path), 1, tabulate=False).run([], 1)[0][0]


def _pack(primitive: Planned, memory: Memory) -> bytes:
    fields = {
        "kind": primitive.kind,
        "description": memory.address(primitive.description),
        "tasks": primitive.tasks,
        "worth_threads": primitive.work > WORTH_THREADS,
    }
    return c.pack_primitive(fields)


def _template(view: View, *stimuli: int) -> Array:
    """An array that holds no memory, and stands for a shape and a type."""
    shape = (*stimuli, *view.shape)
    return np.ndarray(shape, view.dtype, bytes(8), 0, (0,) * len(shape))
