"""Runs the kernels, the replay and TensorFlow side by side."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from bitexact.compare.emulation.examiner import Batch, Examiner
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

VALUES_PER_BATCH = 1 << 23  # over all layers
MOST_STIMULI_PER_BATCH = 4096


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
        self._states: tuple[States, States] = {}, {}

    @property
    def batch_size(self) -> int:
        if self._lowered.program.states:
            return 1
        values = sum(view.size for view in self._lowered.tensors.values())
        return min(max(VALUES_PER_BATCH // max(values, 1), 1), MOST_STIMULI_PER_BATCH)

    def run(self, stimuli: Stimuli, progress: Callable[[int], object]) -> Emulation:
        first = 0
        with ThreadPoolExecutor(1) as worker, tf.device("/CPU:0"), np.errstate(all="ignore"):
            for inputs in stimuli.batches(self.batch_size):
                self._step(first, inputs, worker)
                first += len(inputs[0])
                progress(len(inputs[0]))
        return Emulation(
            self._model.name,
            self._model.sha256,
            self._target.name,
            tf.__version__,
            first,
            stimuli.origin,
            [examiner.report for examiner in self._examiners.values()],
            list(self._top_1.values()),
        )

    def _step(self, first: int, inputs: Sequence[Array], worker: Executor) -> None:
        fed = {
            tensor.index: np.asarray(values, tensor.dtype)
            for tensor, values in zip(self._model.inputs, inputs, strict=True)
        }
        plain: dict[int, Array] = {}
        batch = Batch(first, fed | _outputs(self._opened, inputs), plain, dict(fed), *self._states)
        emulated = worker.map(lambda examiner: examiner.emulate(batch), self._examiners.values())
        plain.update(_outputs(self._plain, inputs))
        self._replay.start(inputs)
        for (index, examiner), floats in zip(self._examiners.items(), emulated, strict=True):
            views = [self._lowered.tensors[tensor.index] for tensor in self._lowered.layers[index].outputs]
            examiner.examine(batch, floats, self._replay, views)
        self._replay.finish()
        for index, top_1 in self._top_1.items():
            changed = plain[index].argmax(-1) != np.asarray(batch.drifted.get(index, plain[index])).argmax(-1)
            top_1.rows, top_1.changed = top_1.rows + changed.size, top_1.changed + int(changed.sum())


def _outputs(simulator: Simulator, inputs: Sequence[Array]) -> dict[int, Array]:
    indices = (tensor.index for tensor in simulator.outputs)
    return dict(zip(indices, simulator.run_many(*inputs), strict=True))
