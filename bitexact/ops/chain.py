"""Builds the graph behind single operators: run at once on arrays, or recorded into a model."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from bitexact.errors import InputError
from bitexact.graph import Array, Operator, Quantization, Tensor
from bitexact.model import Model
from bitexact.ops.at_once import Where as Where
from bitexact.ops.at_once import run_at_once
from bitexact.ops.recording import Call, Recording
from bitexact.ops.recording import Node as Node

Data = TypeVar("Data", Array, Node)


def model(function: Callable[..., Node | Sequence[Node]], *examples: Array, name: str = "model") -> Model:
    """Records what `function` does with single operators. The examples give its inputs' shapes and types."""
    recording = Recording()
    arrays = [checked(example, f"example {position}") for position, example in enumerate(examples)]
    inputs = [
        recording.add(f"input_{position}", array.shape, array.dtype) for position, array in enumerate(arrays)
    ]
    results = function(*inputs)
    outputs: list[Any] = list(results) if isinstance(results, list | tuple) else [results]
    if not outputs or not all(isinstance(output, Node) for output in outputs):
        raise InputError("the function must return what single operators made of its inputs")
    return recording.model(name, inputs, outputs, _fingerprint(recording))


def checked(operand: Data, name: str) -> Data:
    if isinstance(operand, Node):
        return operand
    if not isinstance(operand, np.ndarray | np.generic) or hasattr(operand, "mask"):
        raise InputError(f"{name} must be a NumPy array, not a {type(operand).__name__}")
    return np.asarray(operand, operand.dtype.newbyteorder("="))


def check_where(where: Where) -> None:
    if unknown := set(where) - set(Where.__annotations__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def apply(
    kind: str,
    operands: Mapping[str, Array | Node | None],
    quantizations: Mapping[int, Quantization],
    output: tuple[DTypeLike, Quantization | None],
    options: Mapping[str, Any],
    where: Where,
) -> Any:
    """One operator. `operands` are its inputs in order, under the caller's names for them."""
    check_where(where)
    nodes = [operand for operand in operands.values() if isinstance(operand, Node)]
    if nodes and where:
        raise InputError(f"inside a model, give {', '.join(where)} to compile() and not to an operator")
    call = Call(kind, quantizations, output, options)
    if nodes:
        return call.record(nodes[0].recording, operands)
    return run_at_once(call, cast(Mapping[str, Array | None], operands), where)


def _fingerprint(recording: Recording) -> bytes:
    """Stands for the file that a recorded model lacks, so that vector sets can tell models apart."""
    digest = hashlib.sha256()

    def feed(item: Any) -> None:
        if isinstance(item, Tensor | Operator | Quantization):
            item = vars(item)
        if isinstance(item, Mapping):
            for key, value in item.items():
                feed(key)
                feed(value)
        elif isinstance(item, np.ndarray):
            digest.update(f"{item.dtype}{item.shape}".encode() + item.tobytes())
        else:
            digest.update(f"{item};".encode())

    feed(dict(enumerate([*recording.tensors, *recording.operators])))
    return digest.digest()
