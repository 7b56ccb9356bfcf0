"""Runs a program that keeps state. To a back end, each state is one more input and one more output."""

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bitexact.backends import Executable
from bitexact.backends.host import Build
from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.program import Program, State


class Memory:
    """The present value of each state. A simulator's runs and traces share one."""

    def __init__(self, states: Sequence[State]) -> None:
        self.lock = threading.Lock()
        self._states = states
        self.reset()
        _MEMORIES.add(self)

    def reset(self) -> None:
        with self.lock:
            self.values = [state.initial.copy() for state in self._states]


_MEMORIES: weakref.WeakSet[Memory] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    """The thread that held a lock does not exist in the child, and its run changed no state yet."""
    for memory in _MEMORIES:
        memory.lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_after_fork)


def with_state(program: Program, memory: Memory, build: Build) -> Executable:
    return _Stepping(program, memory, build) if program.states else build(program)


class _Stepping:
    """Stimuli are consecutive time steps. A call that fails leaves the state as it was."""

    def __init__(self, program: Program, memory: Memory, build: Build) -> None:
        self._program, self._memory = program, memory
        inputs = (*program.inputs, *(state.before for state in program.states))
        outputs = (*program.outputs, *(state.after for state in program.states))
        self._step = build(replace(program, inputs=inputs, outputs=outputs, states=()))
        self._refusals = [index for index, counter in enumerate(program.counters) if counter.refusal]

    def run_one(self, inputs: tuple[object, ...], /) -> list[Array] | None:
        self._acquire()
        try:
            results = self._step.run_one((*inputs, *self._memory.values))
            if results is None:
                return None
            count = len(self._program.outputs)
            self._memory.values = results[count:]
            return results[:count]
        finally:
            self._memory.lock.release()

    def run(self, inputs: Sequence[Array], stimuli: int) -> tuple[list[Array], Array]:
        outputs = [np.empty((stimuli, *view.shape), view.dtype) for view in self._program.outputs]
        counters = np.zeros((stimuli, len(self._program.counters)), np.int64)
        self._acquire()
        try:
            states = [value[None] for value in self._memory.values]
            for time in range(stimuli):
                now = slice(time, time + 1)
                results, counters[now] = self._step.run([*(array[now] for array in inputs), *states], 1)
                for output, result in zip(outputs, results, strict=False):
                    output[now] = result
                states = results[len(outputs) :]
            if not counters[:, self._refusals].any():
                self._memory.values = [state[0, ...] for state in states]
        finally:
            self._memory.lock.release()
        return outputs, counters

    def _acquire(self) -> None:
        if not self._memory.lock.acquire(blocking=False):
            raise InputError("this model keeps state, and another thread is running it; compile one for each")
