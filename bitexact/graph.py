"""A model as its file describes it: tensors and operators with their original scales."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitexact.errors import ModelError

Array = NDArray[Any]
Shape = tuple[int, ...]

ABSENT = -1  # in place of an optional input
LEFT_OUT = "(left out)"  # the kind of an operator that only keeps the others' numbers as they were
MAX_ENTRIES = 1_000_000  # tensors of a graph, and operators


def numbered(count: int, what: str) -> range:
    if count > MAX_ENTRIES:
        raise ModelError(f"the model lists {count:,} {what}; the limit is {MAX_ENTRIES:,}")
    return range(count)


# Compiling asks these of thousands of short arrays, where min(), max() and dtype.name are mostly overhead.
def least(values: Array) -> Any:
    return values.item(values.argmin())


def greatest(values: Array) -> Any:
    return values.item(values.argmax())


@lru_cache(64)
def type_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (code - zero point), with one pair for the tensor or one for each slice of `axis`."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int = 0  # a negative one counts from the end


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    shape: Shape  # only a hint for an operator's output: lowering infers the real one
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    unsupported: str | None = None  # why no operator can use it
    bits: int | None = None  # of constants that the file packs tighter than their dtype
    is_variable: bool = False  # the operator that reads it also writes it, for the next run

    def describe(self) -> dict[str, Any]:
        described = {
            "index": self.index,
            "name": self.name,
            "shape": list(self.shape),
            "type": self.dtype.name,
        }
        if self.quantization is not None:
            described["scales"] = self.quantization.scales.tolist()
            described["zero_points"] = self.quantization.zero_points.tolist()
            if self.quantization.scales.size > 1:
                described["quantized_axis"] = self.quantization.axis
        return described


@dataclass(frozen=True, eq=False)
class Operator:
    index: int
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    unsupported: str | None = None  # why it cannot be compiled
    quantizations: Mapping[int, Quantization] = field(
        default_factory=dict
    )  # of inputs, in place of their own


@dataclass(frozen=True, eq=False)
class Graph:
    """Operators are in execution order, and each tensor has one source."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def outputs_before(self, until: int) -> tuple[int, ...]:
        """The outputs of the operators before `until`: whatever the rest of the model needs from them."""
        if until >= len(self.operators):
            return self.outputs
        needed = {*self.outputs, *(index for later in self.operators[until:] for index in later.inputs)}
        made = (index for operator in self.operators[:until] for index in operator.outputs)
        return tuple(index for index in made if index in needed)

    def feedback_after(self, until: int) -> list[Operator]:
        """The operators from `until` on that earlier ones depend on, through what they leave in variables."""
        kept, count = set(self.operators[:until]), -1
        while count < len(kept):
            count = len(kept)
            tensors = {index for operator in kept for index in operator.inputs}
            variables = {one.options["variable"] for one in kept if one.kind == "READ_VARIABLE"}
            for later in reversed(self.operators[until:]):
                if tensors.intersection(later.outputs) or (
                    later.kind == "ASSIGN_VARIABLE" and later.options["variable"] in variables
                ):
                    kept.add(later)
                    tensors.update(later.inputs)
        return [later for later in self.operators[until:] if later in kept]
