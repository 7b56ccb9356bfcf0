"""Runs a program that has host calls: the stretches between them on a back end, and the calls in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeGuard

import numpy as np

from bitexact.backends import Executable
from bitexact.graph import Array
from bitexact.program import HostCall, Primitive, Program
from bitexact.views import Buffer, View

Build = Callable[[Program], Executable]


def with_host_calls(program: Program, build: Build) -> Executable:
    primitives = program.needed_primitives()
    if not any(isinstance(primitive, HostCall) for primitive in primitives):
        return build(program)
    return _Split(program, primitives, build)


@dataclass(frozen=True)
class _Stretch:
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    executable: Executable


class _Split:
    """Whole buffers pass between the parts, each as [stimulus, element] or, for one, flat."""

    def __init__(self, program: Program, primitives: Sequence[Primitive], build: Build) -> None:
        self._program = program
        self._parts: list[
            tuple[HostCall | _Stretch, set[Buffer]]
        ] = []  # each with what nothing needs after it
        needed = {view.buffer for view in program.outputs}
        runs = [
            list(run)
            for _, run in groupby(primitives, lambda one: one if isinstance(one, HostCall) else None)
        ]
        for run in reversed(runs):
            written = dict.fromkeys(buffer for primitive in run for buffer in primitive.writes)
            read = dict.fromkeys(buffer for primitive in run for buffer in primitive.reads)
            reads = [
                buffer for buffer in read if buffer.data is None and buffer.size and buffer not in written
            ]
            writes = [buffer for buffer in written if buffer in needed]
            part: HostCall | _Stretch
            if isinstance(run[0], HostCall):
                part = run[0]
            else:
                inputs, outputs = (tuple(map(_whole, buffers)) for buffers in (reads, writes))
                part = _Stretch(reads, writes, build(Program(inputs, outputs, tuple(run), program.counters)))
            self._parts.insert(0, (part, {*reads, *part.writes} - needed))
            needed = needed.difference(written).union(reads)

    def run_one(self, inputs: tuple[object, ...], /) -> list[Array] | None:
        views = self._program.inputs
        arrays = [array for array, view in zip(inputs, views, strict=False) if _is_ready(array, view)]
        if not len(arrays) == len(inputs) == len(views):
            return None
        held = {view.buffer: array.reshape(-1) for view, array in zip(views, arrays, strict=True)}
        for part, dropped in self._parts:
            if isinstance(part, HostCall):
                result = held[part.output.buffer] = np.empty(part.output.size, part.output.dtype)
                _call(part, [_values(view, held) for view in part.inputs], result)
            else:
                outputs = part.executable.run_one(tuple(map(held.__getitem__, part.reads)))
                if outputs is None:
                    return None
                held.update(zip(part.writes, outputs, strict=True))
            for buffer in dropped:
                del held[buffer]
        return [_values(view, held).copy() for view in self._program.outputs]

    def run(self, inputs: Sequence[Array], stimuli: int) -> tuple[list[Array], Array]:
        held = {
            view.buffer: array.astype(view.dtype, copy=False).reshape(stimuli, view.size)
            for view, array in zip(self._program.inputs, inputs, strict=True)
        }
        counters = np.zeros((stimuli, len(self._program.counters)), np.int64)

        def values(view: View) -> Array:
            return np.broadcast_to(_values(view, held), (stimuli, *view.shape))

        for part, dropped in self._parts:
            if isinstance(part, HostCall):
                arguments = [values(view) for view in part.inputs]
                results = held[part.output.buffer] = np.empty((stimuli, part.output.size), part.output.dtype)
                for stimulus, result in enumerate(results):
                    _call(part, [argument[stimulus] for argument in arguments], result)
            else:
                outputs, counted = part.executable.run([held[buffer] for buffer in part.reads], stimuli)
                held.update(zip(part.writes, outputs, strict=True))
                counters += counted
            for buffer in dropped:
                del held[buffer]
        return [values(view).copy() for view in self._program.outputs], counters


def _is_ready(array: object, view: View) -> TypeGuard[Array]:
    return (
        type(array) is np.ndarray
        and (array.shape, array.dtype) == (view.shape, view.dtype)
        and array.flags.c_contiguous
    )


def _values(view: View, held: Mapping[Buffer, Array]) -> Array:
    """A dense view's elements, after the axis of stimuli if they have one."""
    size = view.size
    if not size:
        return np.zeros(view.shape, view.dtype)
    if view.buffer.data is not None:
        return view.constant()
    flat = held[view.buffer]
    return flat[..., view.offset : view.offset + size].reshape(flat.shape[:-1] + view.shape)


@np.errstate(all="ignore")
def _call(call: HostCall, arguments: Sequence[Array], flat: Array) -> None:
    flat.reshape(call.output.shape)[...] = call.function(*arguments)


def _whole(buffer: Buffer) -> View:
    return View(buffer, (buffer.size,), (1,))
