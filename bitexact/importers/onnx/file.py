"""From the protobuf to a checked Network. Only this module needs the onnx package."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Error as ProtobufError
from onnx import external_data_helper, helper, numpy_helper

from bitexact.errors import ModelError
from bitexact.graph import Shape, numbered
from bitexact.importers.onnx.attributes import check_attributes
from bitexact.importers.onnx.network import TYPES, VOID, Declared, Network, Node

OLDEST_OPSET = 10  # the first with quantized operators
MAX_BYTES = 2 << 30  # of a protobuf

_TOO_LARGE = f"with its external data the model passes the limit of {MAX_BYTES >> 30} GiB"
_STANDARD = ("", "ai.onnx")
_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_CONSTANT_FORMS = {"value_int": "int64", "value_ints": "int64", "value_float": "f4", "value_floats": "f4"}
_DAMAGE = (ValueError, TypeError, KeyError, OverflowError, OSError, onnx.checker.ValidationError)


def read_network(content: bytes, folder: Path | None) -> tuple[Network, bytes]:
    try:
        model = onnx.load_model_from_string(content)
    except ProtobufError as error:
        raise ModelError("not an .onnx model, or one that is damaged or cut short") from error
    graph = model.graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD), default=None)
    if opset is None or not graph.output:
        raise ModelError("not an .onnx model, or one that is cut short: it lacks an operator set or outputs")
    if opset < OLDEST_OPSET:
        raise ModelError(f"its operator set is {opset}, and quantized models need {OLDEST_OPSET} or later")
    numbered(len(graph.node), "operators")
    numbered(len(graph.initializer) + len(graph.input), "inputs and constants")
    if _take_in_external_data(graph, folder):
        try:
            content = model.SerializeToString()
        except (ValueError, ProtobufError) as error:
            raise ModelError(_TOO_LARGE) from error

    declared = {_text(tensor.name): _read_constant(tensor) for tensor in graph.initializer}
    inputs = {_text(given.name): _read_input(given) for given in graph.input if given.name not in declared}
    outputs = [(_text(output.name), _shape_of(output)) for output in graph.output]
    network = Network([], declared | inputs, list(inputs), outputs, opset)
    known = set(network.declared)
    for position, stored in enumerate(graph.node):
        node = _read_node(stored, position)
        _check_links(node, known)
        if node.operation == "Constant":
            network.declared[node.outputs[0]] = _constant_of(node)
        else:
            check_attributes(node)
            network.nodes.append(node)
    for name, _ in outputs:
        if name not in known:
            raise ModelError(f"nothing writes the model's output {name!r}")
    return network, content


def _text(found: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return found.decode(errors="backslashreplace") if isinstance(found, bytes) else found


def _take_in_external_data(graph: Any, folder: Path | None) -> bool:
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    external = [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]
    if sum(map(_stored_bytes, external)) >= MAX_BYTES:
        raise ModelError(_TOO_LARGE)
    for tensor in external:
        location = _text({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))
        subject = f"tensor {tensor.name!r} keeps its data in {location!r}"
        if folder is None:
            raise ModelError(f"{subject}; load the model by its path")
        try:
            if not (folder / location).resolve().is_relative_to(folder.resolve()):
                raise ModelError(f"{subject}, which is outside the model's folder")
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (*_DAMAGE, RuntimeError) as error:
            raise ModelError(f"{subject}, which cannot be read: {error}") from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return bool(external)


def _stored_bytes(tensor: Any) -> int:
    """By its shape. A type that cannot be simulated counts as one byte."""
    declared = _typed(tensor.data_type, tuple(tensor.dims))
    return max(math.prod(declared.shape), 0) * max(declared.dtype.itemsize, 1)


def _typed(number: int, shape: Shape) -> Declared:
    name = _TYPE_NAMES.get(number, f"number {number}")
    return Declared(shape, TYPES.get(name, VOID), None, None if name in TYPES else f"has type {name}")


def _shape_of(value: Any) -> Shape:
    axes = value.type.tensor_type.shape.dim
    return tuple(max(axis.dim_value, -1) if axis.HasField("dim_value") else -1 for axis in axes)


def _read_input(value: Any) -> Declared:
    shape = _shape_of(value) if value.type.tensor_type.HasField("shape") else (-1, -1)
    return _typed(value.type.tensor_type.elem_type, shape)


def _read_constant(tensor: Any) -> Declared:
    is_mask = tensor.data_type == onnx.TensorProto.BOOL
    declared = _typed(onnx.TensorProto.UINT8 if is_mask else tensor.data_type, tuple(tensor.dims))
    if declared.unsupported:
        return declared
    damaged = f"tensor {tensor.name!r} is damaged: its data is not {declared.dtype}{list(declared.shape)}"
    try:
        data = numpy_helper.to_array(tensor)
    except _DAMAGE as error:
        raise ModelError(damaged) from error
    if data.shape != declared.shape:
        raise ModelError(damaged)
    return Declared(data.shape, declared.dtype, data.astype(declared.dtype, copy=False))


def _read_node(stored: Any, position: int) -> Node:
    domain, operation = _text(stored.domain), _text(stored.op_type)
    node = Node(
        _text(stored.name) or f"#{position}",
        operation if domain in _STANDARD else f"{domain}.{operation}",
        [_text(name) for name in stored.input],
        [_text(name) for name in stored.output],
    )
    while node.outputs and not node.outputs[-1]:
        node.outputs.pop()
    for attribute in stored.attribute:
        try:
            value = helper.get_attribute_value(attribute)
        except _DAMAGE as error:
            raise ModelError(f"{node} has a damaged attribute, {attribute.name!r}") from error
        if isinstance(value, onnx.TensorProto):
            value = _read_constant(value)
        elif attribute.name in ("to", "output_dtype") and isinstance(value, int):
            value = _TYPE_NAMES.get(value, f"number {value}").encode()
        node.attributes[_text(attribute.name)] = _text(value) if isinstance(value, bytes) else value
    return node


def _constant_of(node: Node) -> Declared:
    for form, value in node.attributes.items():
        if isinstance(value, Declared):
            return value
        if form in _CONSTANT_FORMS and np.asarray(value).dtype.kind in "if":
            with np.errstate(all="ignore"):
                data = np.asarray(value).astype(_CONSTANT_FORMS[form])
            return Declared(data.shape, data.dtype, data)
    return Declared((), VOID, None, "is a sparse or text constant")


def _check_links(node: Node, known: set[str]) -> None:
    for name in filter(None, node.inputs):
        if name not in known:
            raise ModelError(f"{node} reads {name!r} before anything writes it")
    if not node.outputs:
        raise ModelError(f"{node} has no output")
    for name in filter(None, node.outputs):
        if name in known:
            raise ModelError(f"tensor {name!r} is written twice")
        known.add(name)
