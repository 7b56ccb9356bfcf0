"""The stimuli of a job: users' arrays, a NumPy file, or seeded random ones."""

import hashlib
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bitexact.errors import InputError
from bitexact.files import reading_arrays
from bitexact.graph import Array, Tensor
from bitexact.inputs import checked_inputs
from bitexact.steps import type_range
from bitexact.views import check_shape

if TYPE_CHECKING:
    from bitexact.model import Model

LARGEST_LOADED = 1 << 22  # bytes; a larger array of a .npz file is unpacked to disk, and mapped


@dataclass(frozen=True)
class Stimuli:
    count: int
    origin: Mapping[str, Any]  # for reports and stored files
    take: Callable[[int, int], list[Array]]  # stimuli `start` to `stop`: an array for each input

    def __len__(self) -> int:
        return self.count

    def batches(self, size: int) -> Iterator[list[Array]]:
        for start in range(0, self.count, size):
            yield self.take(start, min(start + size, self.count))

    def part(self, first: int, last: int) -> "Stimuli":
        """Those from `first` to before `last`, numbered from 0."""
        origin = {**self.origin, "first": first} if first else self.origin
        return Stimuli(last - first, origin, lambda start, stop: self.take(first + start, first + stop))

    @classmethod
    def from_arrays(cls, model: "Model", *arrays: Array) -> "Stimuli":
        """One array for each input, with a leading axis of stimuli."""
        checked = checked_inputs(model.inputs, arrays, stacked=True)
        count = len(checked[0]) if checked else 0
        return cls(count, {"kind": "arrays"}, lambda start, stop: [array[start:stop] for array in checked])

    @classmethod
    def from_file(cls, model: "Model", path: str | os.PathLike[str]) -> "Stimuli":
        """A .npy or .npz file. An array is one stimulus, or several along a new or the batch axis."""
        try:
            arrays = _read_arrays(Path(path), _array_names(model))
            stimuli = cls.from_arrays(model, *map(_stacked, model.inputs, arrays))
            if not stimuli.count:
                raise InputError("it holds no stimuli")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        maps: list[Any] = [array.base for array in arrays if isinstance(array, np.memmap)]

        def take(start: int, stop: int) -> list[Array]:
            for mapped in maps:  # or the pages of earlier stimuli would pile up in this process
                mapped.madvise(mmap.MADV_DONTNEED)
            return stimuli.take(start, stop)

        return cls(stimuli.count, {"kind": "file", "name": Path(path).name}, take)

    @classmethod
    def random(cls, model: "Model", count: int, seed: int = 0) -> "Stimuli":
        """Uniform codes. Each stimulus depends only on the seed and its number, on every platform."""
        if not model.inputs:
            raise InputError(f"{model.name} has no inputs to feed")
        if count < 1:
            raise InputError(f"the number of stimuli must be positive, not {count}")

        def take(start: int, stop: int) -> list[Array]:
            return [
                _random(model, position, seed, range(start, stop)) for position in range(len(model.inputs))
            ]

        return cls(count, {"kind": "random", "seed": seed}, take)


def read_labels(path: str | os.PathLike[str]) -> Array:
    """The array of a .npy file, or the one named label, labels or y in a .npz file."""
    try:
        return np.atleast_1d(np.squeeze(_read_arrays(Path(path), [["label"], ["labels"], ["y"]])[0]))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_arrays(path: Path, schemes: list[list[str]]) -> list[Array]:
    """A .npz file gives the first list of names that it has. For one array, a lone one will do."""
    try:
        with reading_arrays("it is not a whole .npy or .npz file of plain arrays"):
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return [stored]
            with stored:
                for names in (*schemes, *([stored.files] if len(schemes[0]) == 1 else [])):
                    if len(set(names)) == len(schemes[0]) and set(names) <= set(stored.files):
                        return [_member(stored, name) for name in names]
        raise InputError(f"it holds the arrays {stored.files}, and needs {schemes[0]} or {schemes[1]}")
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from error


def _member(stored: "np.lib.npyio.NpzFile", name: str) -> Array:
    archive, file = stored.zip, f"{name}.npy"
    assert archive is not None
    if file not in archive.namelist() or archive.getinfo(file).file_size <= LARGEST_LOADED:
        return np.asarray(stored[name])
    with tempfile.TemporaryDirectory() as folder:  # the mapping outlives the file's name
        mapped: Array = np.lib.format.open_memmap(archive.extract(file, folder), "r")
    return mapped


def _array_names(model: "Model") -> list[list[str]]:
    count = len(model.inputs)
    numbered = [[f"{stem}_{position}" for position in range(count)] for stem in ("input", "arr")]
    return [[tensor.name for tensor in model.inputs], *numbered, ["x"]]


def _stacked(tensor: Tensor, array: Array) -> Array:
    if array.shape == tensor.shape:
        return np.asarray(array)[None]
    if tensor.shape[:1] == (1,) and array.ndim == len(tensor.shape) and array.shape[1:] == tensor.shape[1:]:
        return np.asarray(array)[:, None]
    if tensor.shape[:1] == (1,) and array.shape == tensor.shape[1:]:
        return np.asarray(array)[None, None]
    return np.asarray(array)


def _random(model: "Model", position: int, seed: int, numbers: range) -> Array:
    tensor = model.inputs[position]
    size = math.prod(check_shape(tensor.shape))
    dtype = np.dtype("<u2") if tensor.dtype.kind == "f" else tensor.dtype.newbyteorder("<")
    name, length = f"{seed},{position},%d".encode(), size * dtype.itemsize
    drawn = [hashlib.shake_128(name % number).digest(length) for number in numbers]
    codes = np.frombuffer(b"".join(drawn), dtype)
    if tensor.dtype.kind == "f":
        low, high = _real_range(model, tensor)
        codes = (low + (high - low) * (codes / 65536)).astype(np.float32)
    return codes.reshape(len(numbers), *tensor.shape)


def _real_range(model: "Model", tensor: Tensor) -> tuple[float, float]:
    """The reals that the first quantizer after a float input covers, or else -1 to 1."""
    reached = {tensor.index}
    for operator in model.operators:
        if reached.isdisjoint(operator.inputs):
            continue
        reached.update(operator.outputs)
        for output in (model.graph.tensors[index] for index in operator.outputs):
            if operator.kind == "QUANTIZE" and output.quantization is not None:
                scale, zero_point = (
                    float(output.quantization.scales[0]),
                    int(output.quantization.zero_points[0]),
                )
                low, high = type_range(output.dtype)
                return scale * (low - zero_point - 0.5), scale * (high - zero_point + 0.5)
    return -1.0, 1.0
