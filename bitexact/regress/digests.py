"""Digests of every layer's results. They depend on the values alone, not on how the work was cut up.

A case's stimuli fall into blocks, by their count. Each block gives a row of digests: one of the inputs, then
one for each layer. A golden keeps a digest of each column and of each row.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from bitexact.backends.arena import keep_freed_memory
from bitexact.errors import InputError, allocating
from bitexact.graph import Array
from bitexact.lowering import Lowered
from bitexact.model import Model
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli
from bitexact.target import Target

MOST_BLOCKS = 64  # part of the goldens' format
INPUTS = "inputs"
# On the CPU a batch is hashed while it is still in the cache. A GPU needs large ones.
BATCH_BYTES = {"cpu": 1 << 22, "cuda": 1 << 26}

Row = dict[str, str]  # digests by label


def blocks_of(count: int) -> list[range]:
    return cut(range(count), -(-count // MOST_BLOCKS))


def cut(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def combined(texts: Iterable[str]) -> str:
    return xxh3_64_hexdigest("\n".join(texts).encode(errors="backslashreplace"))


class Stream:
    """The digest of one tensor, over as many stimuli as it is given."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> None:
        self._dtype = dtype.newbyteorder("<")
        self._hash = xxh3_64(f"{self._dtype.str}{list(shape)}".encode())

    def add(self, values: Array) -> None:
        self._hash.update(np.ascontiguousarray(values, self._dtype))  # type: ignore[arg-type]

    def digest(self) -> str:
        return self._hash.hexdigest()


class Digester(Simulator):
    """A simulator whose runs give every layer's outputs, and with `accumulators` its sums too."""

    def __init__(
        self, model: Model, target: Target, backend: str, threads: int, until: int, *, accumulators: bool
    ) -> None:
        self._accumulators = accumulators
        self._labels = [INPUTS] * len(model.inputs)
        self._kinds = [(tensor.shape, tensor.dtype) for tensor in model.inputs]
        with allocating():
            super().__init__(model, target, backend, threads, until, None)
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._kinds)
        self._batch = max(BATCH_BYTES[backend] // max(size, 1), 1) * threads
        keep_freed_memory()

    def _lower(self, until: int) -> Lowered:
        lowered, views = super()._lower(until), []
        for layer in lowered.layers:
            label = f"{layer.index} {layer.operator}"
            if self._accumulators and (sums := layer.accumulators):
                views.append(sums)
                self._labels.append(f"{label} accumulator")
                # How wide lowering stores the sums is no part of the result.
                self._kinds.append(
                    ((sums.size,), np.dtype(np.float64 if sums.dtype.kind == "f" else np.int64))
                )
            views += [lowered.tensors[tensor.index] for tensor in layer.outputs]
            self._labels += [label] * len(layer.outputs)
            self._kinds += [(tensor.shape, tensor.dtype) for tensor in layer.outputs]
        if not any(view.size for view in views):
            raise InputError(f"{self.model.name} has no layer with an output to check")
        return replace(lowered, program=replace(lowered.program, outputs=tuple(views)))

    def rows(self, stimuli: Stimuli, numbers: range) -> list[Row]:
        """A row for each block among `numbers`. A model that keeps state starts them from reset."""
        self.reset()
        return [self._row(stimuli, block) for block in blocks_of(len(stimuli)) if block.start in numbers]

    def _row(self, stimuli: Stimuli, block: range) -> Row:
        streams = [Stream(*kind) for kind in self._kinds]
        for batch in cut(block, self._batch):
            inputs = stimuli.take(batch.start, batch.stop)
            try:
                outputs = self.run_many(*inputs)
            except InputError as error:
                raise InputError(f"counting from stimulus {batch.start}: {error}") from None
            for stream, values in zip(streams, (*inputs, *outputs), strict=True):
                stream.add(values)
        digests: dict[str, list[str]] = {}
        for label, stream in zip(self._labels, streams, strict=True):
            digests.setdefault(label, []).append(stream.digest())
        return {label: combined(own) for label, own in digests.items()}
