"""A whole program on one GPU: its constants uploaded once, and its stimuli run in batches.

Each buffer holds one stimulus after another, so a batch is one launch of each kernel.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from bitexact.backends.arena import plan_arena
from bitexact.backends.cuda.device import Device, DeviceArray
from bitexact.backends.cuda.kernel import PerStimulus, Word
from bitexact.backends.cuda.plan import plan_kernels
from bitexact.backends.rewrites import with_own_outputs
from bitexact.graph import Array
from bitexact.program import Counter, Program
from bitexact.views import MAX_ELEMENTS, Buffer, View

# Larger batches are no faster, and delay Ctrl-C.
MOST_BATCH_BYTES = 4 << 30
USABLE_SHARE = 0.8  # of the free memory: allocations are rounded up

# A batch has a table of base addresses: these three, then the inputs, then the outputs.
_ZERO, _ARENA, _COUNTERS, _ARRAYS = range(4)


class CudaExecutable:
    def __init__(self, program: Program, device: Device) -> None:
        self._program = program = with_own_outputs(program)
        self._device = device
        self.kernels = plan_kernels(program, device.hardware)
        arrays = [view.buffer for view in (*program.inputs, *program.outputs)]
        uses = [kernel.buffers for kernel in self.kernels]
        starts, self._arena_size = plan_arena(arrays, uses)
        slots = {buffer: slot for slot, buffer in enumerate(arrays, _ARRAYS)}
        counters = {counter: index for index, counter in enumerate(program.counters)}
        with device.working():
            self._functions = device.load(self.kernels)
            used = dict.fromkeys(buffer for buffers in uses for buffer in buffers)
            self._constants = {
                buffer: device.dense(buffer.data) for buffer in used if buffer.data is not None
            }

        def terms(word: Word) -> tuple[int, int, int]:
            """The word is a slot's base, plus a number, plus a number for each stimulus."""
            if isinstance(word, PerStimulus):
                return _ZERO, 0, word.amount
            if isinstance(word, Counter):
                return _COUNTERS, 8 * counters[word], 0
            if not isinstance(word, View):
                return _ZERO, word, 0
            buffer, offset = word.buffer, word.offset * word.dtype.itemsize
            if buffer in self._constants:
                return _ZERO, self._constants[buffer].data.ptr + offset, 0
            return (slots[buffer], offset, 0) if buffer in slots else (_ARENA, offset, starts[buffer])

        words = [terms(word) for kernel in self.kernels for word in kernel.words]
        self._slots, self._fixed, self._per_stimulus = np.array(words, np.int64).reshape(-1, 3).T
        self._ends = list(accumulate(len(kernel.words) for kernel in self.kernels))
        largest = max((buffer.size for buffer in [*arrays, *starts]), default=1)
        self._most_indexable = MAX_ELEMENTS // max(largest, 1)
        self._bytes_per_stimulus = max(self._arena_size + sum(map(_bytes, arrays)) + 8 * len(counters), 1)
        self._largest_batch = 1  # that has fitted the memory

    def run_one(self, inputs: tuple[object, ...], /) -> None:
        return None

    def run(self, inputs: Sequence[Array], stimuli: int) -> tuple[list[Array], Array]:
        """The outputs stay on the device if any input is there."""
        device, views = self._device, self._program.outputs
        stays = any(map(device.holds, inputs))
        counters = np.zeros((stimuli, len(self._program.counters)), np.int64)
        with device.working():
            library = device.cupy if stays else np
            outputs = [library.empty((stimuli, *view.shape), view.dtype) for view in views]
            start, batch = 0, self._batch_size(stimuli)
            while start < stimuli:
                part = slice(start, min(start + batch, stimuli))
                try:
                    self._run_batch(
                        [array[part] for array in inputs], [array[part] for array in outputs], counters[part]
                    )
                    self._largest_batch = max(self._largest_batch, batch)
                    start = part.stop
                except MemoryError:
                    # The free memory was in pieces, or another process has taken it since.
                    batch = (part.stop - start) // 2
                    if not batch:
                        raise
        return outputs, counters

    def _batch_size(self, stimuli: int) -> int:
        most = min(self._most_indexable, MOST_BATCH_BYTES // self._bytes_per_stimulus, stimuli)
        if most <= self._largest_batch:
            return max(most, 1)  # asking the driver takes longer than a small run
        return max(min(most, int(self._device.free_bytes() * USABLE_SHARE) // self._bytes_per_stimulus), 1)

    def _run_batch(self, inputs: Sequence[Any], outputs: Sequence[Any], counters: Array) -> None:
        device, cupy, stimuli = self._device, self._device.cupy, len(counters)
        # First, or the pool would cut smaller arrays from the block that the last batch's arena left.
        arena = cupy.empty(stimuli * self._arena_size, np.uint8)
        results: list[DeviceArray] = [
            output
            if device.holds(output) and device.is_dense(output)
            else cupy.empty(output.shape, output.dtype)
            for output in outputs
        ]
        counted = cupy.zeros(counters.shape, np.int64) if counters.size else arena
        arrays = [arena, counted, *map(device.dense, inputs), *results]
        bases = np.array([0, *(array.data.ptr for array in arrays)], np.int64)
        words = bases[self._slots] + self._fixed + self._per_stimulus * stimuli
        for kernel, function, end in zip(self.kernels, self._functions, self._ends, strict=True):
            # CuPy passes an array of one item by value.
            arguments = words[end - len(kernel.words) : end].view(f"V{8 * len(kernel.words)}")
            function(
                (kernel.blocks(stimuli),), (kernel.threads,), (arguments,), shared_mem=kernel.shared_bytes
            )
        for output, result in zip([*outputs, counters], [*results, counted], strict=True):
            if result is output or not output.size:
                continue
            if device.holds(output):
                output[...] = result
            else:
                result.get(out=output)


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize
