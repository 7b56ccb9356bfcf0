"""Runs a program a layer at a time, as it is written: none of a back end's kernels, and no rewriting."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from bitexact import steps
from bitexact.compare.emulation.replay.formulas import Steps, widened
from bitexact.compare.emulation.replay.sums import Sums
from bitexact.compare.emulation.windows import taps
from bitexact.graph import Array
from bitexact.program import Convolution, HostCall, Map, Primitive, Program, Reduction
from bitexact.steps import Value
from bitexact.views import Buffer, View

TILE = 1 << 17  # values at a time: steps run in the cache, and seldom hand the GIL to TensorFlow
ROW = 1 << 11  # and NumPy's innermost loop is long, however few the channels

# From stimuli and places in them to the sums there: exact, and as the registers hold them.
SumsAt = Callable[[Array, Array], Sequence[Any]]


class Replay:
    """Arrays have a leading axis of stimuli, of 1 for a constant. With state, a batch is one stimulus."""

    def __init__(self, program: Program) -> None:
        self._program = program
        needed = (*program.outputs, *(state.after for state in program.states))
        self._primitives = replace(program, outputs=needed, counters=()).needed_primitives()
        self._last_writers = {
            buffer: place for place, primitive in enumerate(self._primitives) for buffer in primitive.writes
        }
        self._sums = {one: Sums(one) for one in self._primitives if isinstance(one, Convolution)}
        self._steps_of = cache(Steps)
        self._states = [np.asarray(state.initial) for state in program.states]
        self._held: dict[Buffer, Array] = {}
        self._done = self._stimuli = 0
        self.latest: list[Primitive] = []  # those that the last `move_to` passed
        self.sums: dict[Buffer, SumsAt] = {}  # of those

    def start(self, inputs: Sequence[Array]) -> None:
        self._held, self._done, self._stimuli = {}, 0, len(inputs[0])
        for view, values in zip(self._program.inputs, inputs, strict=True):
            self.write(view, values)
        for state, values in zip(self._program.states, self._states, strict=True):
            self.write(state.before, values)

    def move_to(self, views: Sequence[View]) -> None:
        """Takes up the primitives that those views still need. `run` or `assume` must follow."""
        stop = max([self._done, *(self._last_writers.get(view.buffer, -1) + 1 for view in views)])
        self.latest, self._done, self.sums = self._primitives[self._done : stop], stop, {}

    def run(self, views: Sequence[View]) -> list[Array]:
        for primitive in self.latest:
            self.write(primitive.output, self._run(primitive))
        return [self.read(view) for view in views]

    def is_at_plain_sum(self, view: View) -> bool:
        """Whether one convolution alone makes that view, in its order, from sums that cannot overflow."""
        match self.latest:
            case [Convolution(summation=None, output=made)] if made.buffer is view.buffer:
                return all(one.is_dense and one.size == view.buffer.size for one in (made, view))
        return False

    def assume(self, values: Array, sums: SumsAt) -> None:
        """Takes these as the results of that convolution, and does not run it."""
        (convolution,) = self.latest
        assert isinstance(convolution, Convolution)
        self.write(convolution.output, values.reshape(-1, *convolution.output.shape))
        self.sums[convolution.accumulators.buffer] = sums

    def finish(self) -> None:
        after = [state.after for state in self._program.states]
        self.move_to(after)
        self._states = [values[0].copy() for values in self.run(after)]

    def adopt(self, view: View, values: Array) -> None:
        """Puts other values in a result's place, so that the next layer starts from those."""
        if view.is_constant:
            return
        self.write(view, values)
        made_here = {buffer for primitive in self.latest for buffer in primitive.writes}
        for primitive in self.latest:
            # The next layer may read the same values from before they were put in the model's order.
            if isinstance(primitive, Map) and primitive.output.buffer is view.buffer:
                source, shape = primitive.result.view, primitive.output.shape
                if source and source.buffer in made_here and source.shape == shape and not source.indices:
                    self.write(source, self.read(primitive.output))

    def read(self, view: View) -> Array:
        if not view.size:
            return np.zeros((1, *view.shape), view.dtype)
        flat = self._held[view.buffer] if view.buffer.data is None else view.buffer.data[None]
        if not view.indices:
            return _strided(flat, view)
        indices, places = dict(view.indices), np.array(view.offset)
        for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
            along = self.read(indices[axis]) if axis in indices else np.arange(size)
            places = places + stride * widened(along).reshape(-1, *_only(axis, size, len(view.shape)))
        return np.take_along_axis(flat, places.reshape(len(places), -1), 1).reshape(-1, *view.shape)

    def write(self, view: View, values: Array) -> None:
        if view.buffer not in self._held:
            self._held[view.buffer] = np.empty((self._stimuli, view.buffer.size), view.dtype)
        if view.size:
            _strided(self._held[view.buffer], view)[...] = values

    def _run(self, primitive: Primitive) -> Array:
        if isinstance(primitive, Convolution):
            return self._convolve(primitive)
        if isinstance(primitive, Reduction):
            return _reduce(primitive, self.read(primitive.input))
        if isinstance(primitive, HostCall):
            inputs = [self._for_each(view) for view in primitive.inputs]
            results = [primitive.function(*(one[at] for one in inputs)) for at in range(self._stimuli)]
            return np.stack([np.broadcast_to(result, primitive.output.shape) for result in results])
        return self._map(primitive)

    def _for_each(self, view: View) -> Array:
        return np.broadcast_to(self.read(view), (self._stimuli, *view.shape))

    def _map(self, primitive: Map) -> Array:
        shape = primitive.output.shape

        def loaded(view: View) -> Array:
            return self.read(view).reshape(-1, *[1] * (len(shape) - len(view.shape)), *view.shape)

        def leaf(step: Value) -> Array:
            if step.operation == "position":
                return np.arange(math.prod(shape)).reshape(shape)
            assert step.view is not None
            return loaded(step.view)

        if primitive.result.view:
            return loaded(primitive.result.view)
        return self._steps_of(primitive.result).run(leaf)

    def _convolve(self, convolution: Convolution) -> Array:
        images, weights = self._for_each(convolution.input), self.read(convolution.weights)
        exact = self._sums[convolution].exact(images, weights)
        held = self._sums[convolution].held(images, weights, exact)
        self.sums[convolution.accumulators.buffer] = lambda stimuli, places: [
            sums.reshape(len(sums), -1)[stimuli, places].astype(np.int64) for sums in (exact, held)
        ]
        if convolution.result is convolution.accumulator:
            return held

        size = convolution.output.size
        pixels = self._stimuli * size // convolution.channels
        most = max(ROW // convolution.channels, 1)
        abreast = next(count for count in range(most, 0, -1) if pixels % count == 0)
        rows = held.reshape(-1, abreast * convolution.channels)
        finish = self._steps_of(convolution.result, abreast)

        def leaf(first: int, tile: Array, step: Value) -> Array:
            if step.operation == "position":
                return (first * rows.shape[1] + np.arange(tile.size)).reshape(tile.shape) % size
            return tile if tile.dtype.kind == "i" else tile.astype(np.int32)

        results, count = np.empty(rows.shape, convolution.output.dtype), max(TILE // rows.shape[1], 1)
        for first in range(0, len(rows), count):
            part = slice(first, first + count)
            results[part] = finish.run(partial(leaf, first, rows[part]))
        return results.reshape(held.shape)


def _strided(flat: Array, view: View) -> Array:
    if view.is_dense:
        return flat[:, view.offset : view.offset + view.size].reshape(len(flat), *view.shape)
    strides = (flat.strides[0], *(stride * flat.itemsize for stride in view.strides))
    return as_strided(flat[:, view.offset :], (len(flat), *view.shape), strides)


def _only(axis: int, size: int, rank: int) -> list[int]:
    return [size if other == axis else 1 for other in range(rank)]


def _reduce(reduction: Reduction, images: Array) -> Array:
    _, height, width, depth = shape = reduction.output.shape
    filler = 0 if reduction.reducer == "sum" else steps.type_range(images.dtype)[0]
    windows = taps(images.reshape(-1, *images.shape[2:]), reduction.window, (height, width), filler)
    if reduction.reducer == "arg_max":
        results = windows.reshape(len(windows), height, width, -1, depth).argmax(3)
    else:
        results = windows.sum((3, 4), np.int64) if reduction.reducer == "sum" else windows.max((3, 4))
    return np.asarray(results.reshape(len(images), *shape))
