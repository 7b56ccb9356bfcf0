"""Storage in a program, and the strided ways of looking at it. All data movement is a copy between views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from bitexact.errors import ModelError
from bitexact.graph import Array, Shape

MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1


def check_shape(shape: Sequence[int]) -> Shape:
    if len(shape) > MAX_RANK:
        raise ModelError(f"a tensor has {len(shape)} axes; the limit is {MAX_RANK}")
    return _checked_sizes(tuple(shape))


@lru_cache(1024)
def _checked_sizes(sizes: Shape) -> Shape:
    checked = tuple(map(int, sizes))
    if min(checked, default=0) < 0:
        raise ModelError(f"shape {list(checked)} has a negative size")
    if math.prod(max(size, 1) for size in checked) > MAX_ELEMENTS:
        raise ModelError(f"shape {list(checked)} passes the limit of {MAX_ELEMENTS:,} elements")
    return checked


def broadcast_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return check_shape(shapes[0])
    try:
        return check_shape(np.broadcast_shapes(*shapes))
    except ValueError:
        raise ModelError(
            f"shapes {' and '.join(str(list(one)) for one in shapes)} do not broadcast"
        ) from None


@lru_cache(1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    dtype: np.dtype[Any]
    data: Array | None = field(default=None, repr=False)  # flat, if the contents are constant


@dataclass(frozen=True)
class View:
    """Element (i, j, ...) is buffer[offset + i * strides[0] + ...].

    Where an axis has an index, a dense int32 vector whose values are in range, index[i] stands for i.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    indices: tuple[tuple[int, "View"], ...] = ()

    @classmethod
    def new(cls, shape: Sequence[int], dtype: DTypeLike) -> "View":
        shape = check_shape(shape)
        return cls(Buffer(math.prod(shape), np.dtype(dtype)), shape, dense_strides(shape))

    @classmethod
    def of(cls, constant: Array) -> "View":
        shape = check_shape(constant.shape)
        flat = (constant if constant.flags.aligned else constant.copy()).ravel()
        return cls(Buffer(flat.size, flat.dtype, flat), shape, dense_strides(shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def buffers(self) -> list[Buffer]:
        return [self.buffer, *(index.buffer for _, index in self.indices)] if self.indices else [self.buffer]

    @property
    def is_constant(self) -> bool:
        return self.buffer.data is not None and all(index.is_constant for _, index in self.indices)

    @property
    def is_dense(self) -> bool:
        if self.indices:
            return False
        dense = dense_strides(self.shape)
        return self.strides == dense or all(
            size == 1 or own == stride
            for size, own, stride in zip(self.shape, self.strides, dense, strict=True)
        )

    def constant(self) -> Array:
        """The values of a constant view."""
        data = self.buffer.data
        assert data is not None
        if self.is_dense or self.size == 0:
            return data[self.offset :][: self.size].reshape(self.shape)
        if not self.indices:
            strides = [stride * data.itemsize for stride in self.strides]
            return as_strided(data[self.offset :], self.shape, strides, writeable=False)
        indices = {axis: index.constant() for axis, index in self.indices}
        coordinates: tuple[Array, ...] = np.ix_(
            *(indices.get(axis, range(size)) for axis, size in enumerate(self.shape))
        )
        places = sum(along * stride for along, stride in zip(coordinates, self.strides, strict=True))
        return np.asarray(data[self.offset + places])

    def reshape(self, shape: Sequence[int]) -> "View":
        shape = check_shape(shape)
        assert self.size == 0 or self.is_dense
        if math.prod(shape) != self.size:
            raise ModelError(f"shape {list(self.shape)} cannot become {list(shape)}")
        return View(self.buffer, shape, dense_strides(shape), self.offset)

    def transpose(self, order: Sequence[int]) -> "View":
        assert not self.indices
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        shape = check_shape(shape)
        if shape == self.shape:
            return self
        assert not self.indices
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, shape, (*[0] * (len(shape) - len(own)), *own), self.offset)

    def slice(self, axis: int, kept: range) -> "View":
        assert not kept or 0 <= min(kept[0], kept[-1]) <= max(kept[0], kept[-1]) < self.shape[axis]
        stride = self.strides[axis]
        return replace(
            self,
            shape=_with(self.shape, axis, len(kept)),
            strides=_with(self.strides, axis, stride * (kept.step if len(kept) > 1 else 1)),
            offset=self.offset + (kept.start * stride if kept else 0),
        )

    def take(self, axis: int, index: "View") -> "View":
        assert index.is_dense
        assert index.dtype == np.int32
        shape = check_shape(_with(self.shape, axis, index.size))
        return replace(self, shape=shape, indices=(*self.indices, (axis, index)))


def _with(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])
