"""The graph behind single operators, as it grows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bitexact.errors import InputError
from bitexact.graph import ABSENT, Array, Graph, Operator, Quantization, Tensor
from bitexact.model import Model


@dataclass
class Recording:
    tensors: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def add(self, name: str, shape: Sequence[int], dtype: DTypeLike, **more: Any) -> "Node":
        tensor = Tensor(len(self.tensors), name, tuple(shape), np.dtype(dtype), **more)
        self.tensors.append(tensor)
        return Node(self, tensor.index, tensor.dtype)

    def index_of(self, operand: "Array | Node | None", name: str) -> int:
        if operand is None:
            return ABSENT
        if not isinstance(operand, Node):
            return self.add(name, operand.shape, operand.dtype, data=operand.copy()).index
        if operand.recording is not self:
            raise InputError(f"{name} belongs to another model")
        return operand.index

    def model(
        self, name: str, inputs: Sequence["Node"], outputs: Sequence["Node"], content: bytes = b""
    ) -> Model:
        ends = (tuple(self.index_of(node, "an output") for node in nodes) for nodes in (inputs, outputs))
        return Model(name, Graph(tuple(self.tensors), tuple(self.operators), *ends), content)


@dataclass(frozen=True, eq=False)
class Node:
    """Stands for an array while `model` records a function."""

    recording: Recording = field(repr=False)
    index: int
    dtype: np.dtype[Any]  # accumulators count as int32 here, whatever the target will make them


@dataclass(frozen=True)
class Call:
    kind: str
    quantizations: Mapping[int, Quantization]
    output: tuple[DTypeLike, Quantization | None]
    options: Mapping[str, Any]

    def record(self, recording: Recording, operands: Mapping[str, Array | Node | None]) -> Node:
        inputs = tuple(recording.index_of(operand, name) for name, operand in operands.items())
        number, (dtype, quantization) = len(recording.operators), self.output
        result = recording.add(f"{self.kind.lower()}_{number}", (), dtype, quantization=quantization)
        recording.operators.append(
            Operator(
                number, self.kind, inputs, (result.index,), self.options, quantizations=self.quantizations
            )
        )
        return result
