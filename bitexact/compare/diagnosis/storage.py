"""Arrays that go to a temporary file once they are many, so that a huge dump takes bounded memory."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from bitexact.graph import Array, Shape

MEMORY_BYTES = 16 << 20
BATCH_VALUES = 1 << 18


class FileArray:
    """A part of a file that is read and written by slices of its first axis."""

    def __init__(self, file: IO[bytes], offset: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._file, self._offset, self.shape, self.dtype = file, offset, shape, dtype
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: slice) -> Array:
        rows = self._seek(part)
        data = self._file.read(rows * self._row_bytes)
        return np.frombuffer(data, self.dtype).reshape(rows, *self.shape[1:])

    def __setitem__(self, part: slice, values: Array) -> None:
        self._seek(part)
        self._file.write(values.astype(self.dtype, copy=False).tobytes())

    def _seek(self, part: slice) -> int:
        rows = range(len(self))[part]
        self._file.seek(self._offset + rows.start * self._row_bytes)
        return len(rows)


Rows = Array | FileArray


class Store:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._in_memory = self._on_disk = 0

    def empty(self, shape: Shape, dtype: DTypeLike) -> Rows:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self._in_memory + size <= MEMORY_BYTES:
            self._in_memory += size
            return np.empty(shape, dtype)
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
        self._on_disk += size
        return FileArray(self._file, self._on_disk - size, shape, np.dtype(dtype))

    def keep(self, shape: Shape, dtype: DTypeLike, batches: Iterable[Array]) -> Rows:
        rows, start = self.empty(shape, dtype), 0
        for batch in batches:
            rows[start : start + len(batch)] = batch.reshape(len(batch), *shape[1:])
            start += len(batch)
        return rows

    def close(self) -> None:
        if self._file:
            self._file.close()


def parts(*arrays: Rows) -> Iterator[slice]:
    """Slices of the first axis, which the arrays share, that hold a bounded number of values."""
    count, size = len(arrays[0]), sum(math.prod(array.shape[1:]) for array in arrays)
    step = max(BATCH_VALUES // max(size, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
