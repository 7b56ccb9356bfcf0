"""Runs the kernels, the replay and TensorFlow side by side."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from bitexact.backends.arena import keep_freed_memory
from bitexact.compare.emulation.examiner import Batch, Emulated, Examiner
from bitexact.compare.emulation.floats import States
from bitexact.compare.emulation.replay import Replay
from bitexact.compare.emulation.report import Emulation, TopOne
from bitexact.compare.emulation.runtime import tf
from bitexact.errors import UnsupportedError
from bitexact.graph import LEFT_OUT, Array
from bitexact.lowering import lower
from bitexact.model import Model
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli
from bitexact.target import Target

VALUES_PER_LAYER = 1 << 20  # of a batch, on average: enough to dwarf the cost of calling TensorFlow
MOST_VALUES_PER_BATCH = 1 << 25
MOST_STIMULI_PER_BATCH = 4096
VALUES_REPLAYED_WHOLE = 1 << 23


class Session:
    def __init__(
        self, model: Model, target: Target, count: int, compile: Callable[[Model], Simulator]
    ) -> None:
        graph = model.graph
        if graph.feedback_after(count):
            raise UnsupportedError(f"earlier layers need those from {count} on for their state; drop --until")
        made = (index for operator in graph.operators[:count] for index in operator.outputs)
        opened = replace(model, graph=replace(graph, outputs=tuple(dict.fromkeys((*made, *graph.outputs)))))
        self._model, self._target = model, target
        self._plain, self._opened = compile(model), compile(opened)
        self._lowered = lowered = lower(opened.graph, target, count)
        self._replay = Replay(lowered.program)

        tensors = {
            index: replace(graph.tensors[index], shape=view.shape, dtype=view.dtype)
            for index, view in lowered.tensors.items()
        }
        tensors = dict(enumerate(graph.tensors)) | tensors
        tensors |= {tensor.index: tensor for layer in lowered.layers for tensor in layer.outputs}
        tensors |= {index: replace(tensors[index], data=None) for index in graph.inputs}
        self._examiners = {
            layer.index: Examiner(
                graph.operators[layer.index], layer, tensors, target, model.format == "onnx"
            )
            for layer in lowered.layers
            if layer.operator != LEFT_OUT
        }
        self._top_1 = {
            tensor.index: TopOne(number, tensor.name)
            for number, tensor in enumerate(self._plain.outputs)
            if tensor.shape[-1:] > (1,) and (len(tensor.shape) == 2 or math.prod(tensor.shape[:-1]) == 1)
        }
        self._values = max(sum(view.size for view in lowered.tensors.values()), 1)  # of one stimulus
        self._states: tuple[States, States] = {}, {}

    @property
    def batch_size(self) -> int:
        if self._lowered.program.states:
            return 1
        wanted = min(VALUES_PER_LAYER * len(self._examiners), MOST_VALUES_PER_BATCH)
        return min(max(wanted // self._values, 1), MOST_STIMULI_PER_BATCH)

    def run(self, stimuli: Stimuli, progress: Callable[[int], object]) -> Emulation:
        """TensorFlow runs here, where its large arrays come cheapest, and all else on a thread behind it."""
        size, worker = self.batch_size, ThreadPoolExecutor(1, initializer=partial(np.seterr, all="ignore"))
        loading = (worker.submit(self._load, at * size, one) for at, one in enumerate(stimuli.batches(size)))
        keep_freed_memory()
        try:
            loaded, earlier = next(loading, None), list[Future[None]]()
            while loaded:
                batch, loaded = loaded.result(), next(loading, None)
                tasks = [worker.submit(self._begin, batch)]
                for index, examiner in self._examiners.items():
                    tasks.append(worker.submit(self._examine, batch, index, examiner.emulate(batch)))
                tasks.append(worker.submit(self._end, batch))
                for task in earlier if loaded else [*earlier, *tasks]:
                    task.result()
                earlier = tasks
                progress(min(size, len(stimuli) - batch.first))
        finally:
            worker.shutdown(cancel_futures=True)
        return Emulation(
            self._model.name,
            self._model.sha256,
            self._target.name,
            tf.__version__,
            len(stimuli),
            stimuli.origin,
            [examiner.report for examiner in self._examiners.values()],
            list(self._top_1.values()),
        )

    def _load(self, first: int, inputs: Sequence[Array]) -> Batch:
        fed = {
            tensor.index: np.asarray(values, tensor.dtype)
            for tensor, values in zip(self._model.inputs, inputs, strict=True)
        }
        is_early = first * self._values < VALUES_REPLAYED_WHOLE
        return Batch(first, is_early, fed | _outputs(self._opened, inputs), {}, dict(fed), *self._states)

    def _begin(self, batch: Batch) -> None:
        inputs = [batch.integer[tensor.index] for tensor in self._model.inputs]
        if batch.is_early:
            batch.plain.update(_outputs(self._plain, inputs))
        self._replay.start(inputs)

    def _examine(self, batch: Batch, index: int, floats: Emulated | None) -> None:
        views = [self._lowered.tensors[tensor.index] for tensor in self._lowered.layers[index].outputs]
        with tf.device("/CPU:0"):
            self._examiners[index].examine(batch, floats, self._replay, views)

    def _end(self, batch: Batch) -> None:
        with tf.device("/CPU:0"):
            self._replay.finish()
        for index, top_1 in self._top_1.items():
            scores = batch.integer[index]
            changed = scores.argmax(-1) != np.asarray(batch.drifted.get(index, scores)).argmax(-1)
            top_1.rows, top_1.changed = top_1.rows + changed.size, top_1.changed + int(changed.sum())


def _outputs(simulator: Simulator, inputs: Sequence[Array]) -> dict[int, Array]:
    indices = (tensor.index for tensor in simulator.outputs)
    return dict(zip(indices, simulator.run_many(*inputs), strict=True))
