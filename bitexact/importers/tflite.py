"""Reads a .tflite flatbuffer. What cannot be simulated is marked, and refused only if it is compiled."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from bitexact.errors import ModelError
from bitexact.graph import ABSENT, Array, Graph, Operator, Quantization, Tensor, numbered
from bitexact.importers.tflite_limits import outside_format
from bitexact.importers.tflite_options import enum_names, read_options
from bitexact.importers.tflite_variables import with_initial_values, with_variable_names

MAX_OPERANDS = 65_536
SCHEMA_VERSION = 3

_BUILTIN_CODE_SLOT = 10
_TYPE_NAMES = enum_names(tflite.TensorType)
_OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)
_TYPES = {"FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64"}


def read_tflite(content: bytes) -> Graph:
    if content[4:8] != b"TFL3":
        raise ModelError("not a .tflite model: the TFL3 identifier is missing")
    try:
        graph = _read_graph(tflite.Model.GetRootAs(content), content)
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise ModelError("the model is damaged or cut short: a table points outside the file") from error
    _check_links(graph)
    return graph


def _read_graph(model: Any, content: bytes) -> Graph:
    if model.Version() != SCHEMA_VERSION:
        raise ModelError(f"the model has schema version {model.Version()}, not {SCHEMA_VERSION}")
    if not model.SubgraphsLength():
        raise ModelError("the model holds no graph")
    kinds = [
        _read_kind(model.OperatorCodes(index)) for index in numbered(model.OperatorCodesLength(), "codes")
    ]

    @cache
    def subgraph(number: int) -> Graph:
        if not 0 <= number < model.SubgraphsLength():
            raise ModelError(f"an operator calls graph {number}, and the model has {model.SubgraphsLength()}")
        stored = model.Subgraphs(number)
        tensors = tuple(
            _read_tensor(index, stored.Tensors(index), model, content)
            for index in numbered(stored.TensorsLength(), "tensors")
        )
        operators = tuple(
            _read_operator(index, stored.Operators(index), kinds, tensors)
            for index in numbered(stored.OperatorsLength(), "operators")
        )
        ends = _integers(stored.InputsAsNumpy()), _integers(stored.OutputsAsNumpy())
        return Graph(tensors, with_variable_names(operators), *ends)

    return with_initial_values(subgraph(0), subgraph)


def _vector(found: Array | int) -> Array:
    """The generated readers give 0 for a missing vector."""
    return np.zeros(0, np.uint8) if isinstance(found, int) else found


def _integers(found: Array | int) -> tuple[int, ...]:
    if _vector(found).size > MAX_OPERANDS:
        raise ModelError(f"the model is damaged: a list of axes or tensors has over {MAX_OPERANDS:,} entries")
    return tuple(_vector(found).tolist())


def _text(found: bytes | None) -> str:
    return (found or b"").decode(errors="replace")


def _read_kind(code: Any) -> str:
    # Either of two fields can hold the number. The package's BuiltinCode() would read some files as all ADD.
    number = max(code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
    name = _OPERATOR_NAMES.get(number, f"BUILTIN({number})")
    return f"CUSTOM({_text(code.CustomCode())})" if name == "CUSTOM" else name


def _read_tensor(index: int, tensor: Any, model: Any, content: bytes) -> Tensor:
    name, shape = _text(tensor.Name()), _integers(tensor.ShapeAsNumpy())
    type_name = _TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}")
    quantization = tensor.Quantization()
    unsupported = None
    is_packed = type_name == "INT4" and _read_buffer(model, tensor.Buffer(), content).size > 0
    type_name = "INT8" if is_packed else type_name
    if type_name not in _TYPES:
        unsupported = f"has type {type_name.lower()}"
    elif tensor.Sparsity() is not None:
        unsupported = "is stored sparsely"
    elif quantization is not None and quantization.DetailsType():
        unsupported = "has custom or block-wise quantization"
    dtype = np.dtype(type_name.lower() if type_name in _TYPES else np.void)
    if unsupported:
        return Tensor(index, name, shape, dtype, unsupported=unsupported)

    stored = _read_buffer(model, tensor.Buffer(), content)
    data = None
    if stored.size:
        count = math.prod(shape)
        if min(shape, default=0) < 0 or stored.size != (
            -(-count // 2) if is_packed else count * dtype.itemsize
        ):
            raise ModelError(
                f"tensor {index} is {'int4' if is_packed else dtype}{list(shape)}, "
                f"but its buffer holds {stored.size:,} bytes"
            )
        data = (unpacked_int4(stored)[:count] if is_packed else stored.view(dtype)).reshape(shape)
    quantization = _read_quantization(index, quantization)
    bits = 4 if is_packed else None
    return Tensor(index, name, shape, dtype, quantization, data, bits=bits, is_variable=tensor.IsVariable())


def unpacked_int4(packed: Array) -> Array:
    """Two values a byte, the low half first."""
    signed = packed.view(np.int8)
    return np.stack([signed << 4, signed], axis=-1).reshape(-1) >> 4


def _read_buffer(model: Any, index: int, content: bytes) -> Array:
    if index == 0 and not model.BuffersLength():
        return _vector(0)
    if index >= model.BuffersLength():
        raise ModelError(f"a tensor refers to buffer {index}, and the model has {model.BuffersLength()}")
    buffer = model.Buffers(index)
    if buffer.Offset() > 1:  # large models keep their weights after the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer.DataAsNumpy())


def _read_quantization(index: int, stored: Any) -> Quantization | None:
    if stored is None or not stored.ScaleLength():
        return None
    scales, zero_points = stored.ScaleAsNumpy(), _vector(stored.ZeroPointAsNumpy())
    if zero_points.size not in (1, scales.size):
        raise ModelError(f"tensor {index} has {scales.size} scales and {zero_points.size} zero points")
    if zero_points.size < scales.size:
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, stored.QuantizedDimension())


def _read_operator(index: int, stored: Any, kinds: Sequence[str], tensors: Sequence[Tensor]) -> Operator:
    if stored.OpcodeIndex() >= len(kinds):
        raise ModelError(f"operator {index} refers to code {stored.OpcodeIndex()}, which the model lacks")
    kind = kinds[stored.OpcodeIndex()]
    inputs, outputs = _integers(stored.InputsAsNumpy()), _integers(stored.OutputsAsNumpy())
    for link in (*(link for link in inputs if link != ABSENT), *outputs):
        if not 0 <= link < len(tensors):
            raise ModelError(f"operator {index} refers to tensor {link}, which the model lacks")
    options = read_options(kind, stored)
    if kind == "TRANSPOSE_CONV":  # into the order of the other convolutions, with the shape last
        shape, weights, image, bias = (*inputs, *[ABSENT] * 4)[:4]
        inputs = image, weights, bias, shape
    if kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        for link in _integers(stored.IntermediatesAsNumpy())[4:5]:
            if hidden := tensors[link].quantization:
                options["hidden_quantization"] = [float(hidden.scales[0]), int(hidden.zero_points[0])]
    operator = Operator(index, kind, inputs, outputs, options)
    return replace(operator, unsupported=outside_format(operator, tensors))


def _check_links(graph: Graph) -> None:
    for link in (*graph.inputs, *graph.outputs):
        if not 0 <= link < len(graph.tensors):
            raise ModelError(f"the model's inputs or outputs name tensor {link}, which it lacks")
    sourced: set[int] = set()
    for link in (*graph.inputs, *(link for operator in graph.operators for link in operator.outputs)):
        if link in sourced:
            raise ModelError(f"tensor {link} is written twice")
        sourced.add(link)
