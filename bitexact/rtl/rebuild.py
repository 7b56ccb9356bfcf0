"""One layer of a vector set as a model again, from the folder alone."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bitexact.errors import Error
from bitexact.graph import ABSENT, Array, Operator, Quantization, Tensor
from bitexact.isolate import graph_of_one
from bitexact.lowering import lower
from bitexact.model import Model
from bitexact.rtl.vector_set import VectorSet
from bitexact.target import Target

# Small constant inputs are recorded as options. By operator: their names, by position.
_INTEGER_INPUTS: dict[str, dict[int, str]] = {
    **{kind: {1: "axes"} for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: {1: "axis"} for kind in ("ARG_MAX", "ARG_MIN", "EXPAND_DIMS")},
    **{kind: {1: "pads"} for kind in ("PAD", "PADV2", "MIRROR_PAD")},
    **{kind: {1: "size"} for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    "BATCH_TO_SPACE_ND": {1: "block", 2: "crops"},
    "BROADCAST_TO": {1: "shape"},
    "SLICE": {1: "begin", 2: "size"},
    "SPACE_TO_BATCH_ND": {1: "block", 2: "pads"},
    "SPLIT": {0: "axis"},
    "SPLIT_V": {1: "sizes", 2: "axis"},
    "STRIDED_SLICE": {1: "begin", 2: "end", 3: "strides"},
    "TILE": {1: "repeats"},
    "TRANSPOSE": {1: "order"},
}


def target_of(vectors: VectorSet) -> Target:
    return Target(**vectors.manifest.target_settings)


def rebuilt_models(vectors: VectorSet, layer: int) -> Iterator[Model]:
    """The readings of a layer that give the set's operands. Callers hold them to its results too.

    There can be none: a set lacks the weights and states of recurrent layers, for example.
    """
    target, described = target_of(vectors), vectors.manifest.layers[layer]
    files = [entry for entry in vectors.manifest.files if entry.layer == layer]
    operands = {entry.operand: vectors.read(entry.name) for entry in files if entry.operand}
    constants = {
        entry.tensor: vectors.read(entry.name)
        for entry in files
        if entry.role == "input" and not entry.per_stimulus
    }
    named = [number for override in target.overrides for number in override.conditions.get("layers", ())]
    count = max([layer, *named]) + 1

    def reading(bias: Array | None) -> tuple[Model, Mapping[str, Array]]:
        tensors, operator = _operator(described, constants, operands.get("weights"), bias)
        model = Model(vectors.manifest.model_name, graph_of_one(tensors, operator, count), b"")
        vars(model)["sha256"] = vectors.manifest.model_sha256  # it stands for the same file
        made = lower(model.graph, target, count).layers[layer].operands
        return model, {name: operand.values for name, operand in made.items() if name != "weights"}

    # Overrides can ask for the bias's type, which a set does not record.
    stored = operands.get("bias")
    for dtype in (np.int32,) if stored is None else (np.int32, np.int64):
        bias = None if stored is None else stored.astype(dtype)
        # Lowering can ask for an input or an option that the set lacks, or that another tool has garbled.
        with suppress(Error, LookupError, TypeError, ValueError, AttributeError, OverflowError):
            model, made = reading(bias)
            # A target that folds the zero point stores the folded bias, and would fold it again.
            if bias is not None and (folded := made["bias"] - stored).any():
                model, made = reading((stored - folded).astype(bias.dtype))
            if all(np.array_equal(values, operands[name]) for name, values in made.items()):
                yield model


def _operator(
    described: dict[str, Any],
    constants: Mapping[int | None, Array],
    weights: Array | None,
    bias: Array | None,
) -> tuple[list[Tensor], Operator]:
    """The activations keep their numbers in the model. Constants get the next free ones."""
    kind, options = described["operator"], _options(described)
    own = {each["index"]: _tensor(each) for each in (*described["inputs"], *described["outputs"])}
    tensors = [own.get(index, Tensor(index, "", (), np.dtype(np.int8))) for index in range(max(own) + 1)]
    for index, tensor in own.items():
        if index in constants:
            tensors[index] = replace(tensor, data=constants[index].astype(tensor.dtype))

    def constant(name: str, values: Array, quantization: Quantization | None = None) -> int:
        tensors.append(Tensor(len(tensors), name, values.shape, values.dtype, quantization, values))
        return len(tensors) - 1

    links: dict[int, int] = {}
    if weights is not None:
        scales = _quantization(
            options["weight_scales"], options["weight_zero_points"], _channel_axis(kind, options)
        )
        links[1] = constant("weights", weights, scales)
    if bias is not None:
        links[2] = constant("bias", bias)
    for position, name in _INTEGER_INPUTS.get(kind, {}).items():
        if name in options:
            links[position] = constant(name, np.array(options[name], np.int64))
    if kind == "RESIZE_NEAREST_NEIGHBOR" and "onnx" in options:
        links[3] = constant("sizes", np.array(described["outputs"][0]["shape"], np.int64))
    fed = (each["index"] for each in described["inputs"])
    count = max([len(links) + len(described["inputs"]), *(position + 1 for position in links)])
    inputs = tuple(links[position] if position in links else next(fed, ABSENT) for position in range(count))
    outputs = tuple(each["index"] for each in described["outputs"])
    scaled = {position: own[index].quantization for position, index in enumerate(inputs) if index in own}
    quantizations = {position: each for position, each in scaled.items() if each}
    return tensors, Operator(described["index"], kind, inputs, outputs, options, quantizations=quantizations)


def _options(described: dict[str, Any]) -> dict[str, Any]:
    """Options are recorded in the core's words. A layer with its channels first needs ONNX's again."""
    options, shape = dict(described["options"]), described["outputs"][0]["shape"]
    if described["operator"] == "RESHAPE":
        return {"shape": shape}
    if not options.pop("channels_first", False):
        if "weight_scales" in options or described["operator"] == "TRANSPOSE":
            options.pop("onnx", None)
        return (
            {**options, "output_size": shape[1:3]} if described["operator"] == "TRANSPOSE_CONV" else options
        )
    if "window" in options:
        used = slice(4 - len(shape), None)  # a sequence is an image of one row
        options |= {
            "auto_pad": "NOTSET",
            "kernel_shape": options["window"][used],
            "strides": options["stride"][used],
            "dilations": options["dilation"][used],
            "pads": np.transpose(options["padding"][used]).ravel().tolist(),
            "group": options.get("groups", 1),
        }
    return options


def _channel_axis(kind: str, options: Mapping[str, Any]) -> int:
    if "onnx" in options:
        return int(kind == "TRANSPOSE_CONV")
    if kind == "BATCH_MATMUL":
        return -2 if options["transpose_right"] else -1
    return 3 if kind == "DEPTHWISE_CONV_2D" else int(options.get("weights_by_column", False))


def _tensor(described: dict[str, Any]) -> Tensor:
    scaled = None
    if "scales" in described:
        scaled = _quantization(
            described["scales"], described["zero_points"], described.get("quantized_axis", 0)
        )
    shape, dtype = tuple(described["shape"]), np.dtype(described["type"])
    return Tensor(described["index"], described["name"], shape, dtype, scaled)


def _quantization(scales: list[float], zero_points: list[int], axis: int) -> Quantization:
    return Quantization(np.array(scales, np.float32), np.array(zero_points, np.int64), axis)
