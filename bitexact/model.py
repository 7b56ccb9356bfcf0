"""A loaded model."""

import hashlib
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bitexact.errors import InputError, ModelError, allocating
from bitexact.graph import Graph, Operator, Tensor
from bitexact.simulator import Simulator
from bitexact.target import Target, TargetLike, as_target
from bitexact.views import check_shape

DEFAULT_TARGETS = {"tflite": "tflite-micro", "onnx": "onnxruntime"}  # by format
MAX_FILE_BYTES = 4 << 30

Shapes = Mapping[int | str, Sequence[int]]


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    graph: Graph = field(repr=False)
    content: bytes = field(repr=False)  # with any external data inside
    format: str = "tflite"

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(self.graph.tensors[index] for index in self.graph.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """As the file declares them. A simulator's `outputs` have the inferred shapes."""
        return tuple(self.graph.tensors[index] for index in self.graph.outputs)

    @property
    def operators(self) -> tuple[Operator, ...]:
        return self.graph.operators

    def compile(
        self,
        target: TargetLike | None = None,
        backend: str = "cpu",
        threads: int = 1,
        *,
        until: int | None = None,
        cpu_path: str | None = None,
    ) -> Simulator:
        """A simulator for a preset's name, a TOML path or a Target.

        `until` stops the model before that layer; its outputs are then what the rest would have read.
        """
        with allocating():
            return Simulator(
                self, self.target_for(target), backend, threads, self.layer_count(until), cpu_path
            )

    def target_for(self, target: TargetLike | None) -> Target:
        return as_target(DEFAULT_TARGETS[self.format] if target is None else target)

    def layer_count(self, until: int | None) -> int:
        count = len(self.operators)
        if until is not None and not (hasattr(until, "__index__") and 0 < until <= count):
            raise InputError(f"until must be a layer from 1 to {count}, not {until!r}")
        return count if until is None else until


def load(
    source: str | os.PathLike[str] | bytes, shapes: Shapes | None = None, *, format: str | None = None
) -> Model:
    """Reads a .tflite or .onnx file, or its bytes. `shapes` gives inputs other shapes, by position or name.

    `format` is "onnx" for a file whose name ends in .onnx, and otherwise "tflite", unless it is given.
    """
    if not isinstance(source, str | os.PathLike | bytes):
        raise InputError(f"a model is a path or bytes, not {type(source).__name__}")
    if not isinstance(shapes, Mapping | None):
        raise InputError("shapes must be a dictionary such as {0: (1, 96, 96, 3)}")
    name = "model" if isinstance(source, bytes) else Path(source).name
    format = format or ("onnx" if name.lower().endswith(".onnx") else "tflite")
    if format not in DEFAULT_TARGETS:
        raise InputError(f"format must be {' or '.join(map(repr, DEFAULT_TARGETS))}, not {format!r}")
    try:
        with allocating():
            content = source if isinstance(source, bytes) else _read(Path(source))
            if format == "onnx":  # each importer is slow to import, so only the one that is needed
                from bitexact.importers.onnx import read_onnx

                graph, content = read_onnx(
                    content, None if isinstance(source, bytes) else Path(source).parent
                )
            else:
                from bitexact.importers.tflite import read_tflite

                graph = read_tflite(content)
    except ModelError as error:
        raise ModelError(f"{name if isinstance(source, bytes) else source}: {error}") from None
    model = Model(name, _reshaped(graph, shapes or {}), content, format)
    for tensor in model.inputs if format == "onnx" else ():
        if -1 in tensor.shape:
            sizes = ", ".join("?" if size < 0 else str(size) for size in tensor.shape)
            raise InputError(
                f"input {tensor.name!r} of {name} has the symbolic shape [{sizes}]; "
                "fix it with --shape (shapes= in Python)"
            )
    return model


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ModelError(f"the file passes the limit of {MAX_FILE_BYTES >> 30} GiB")
            return file.read()
    except OSError as error:
        raise ModelError(f"cannot read it: {error.strerror}") from error


def _reshaped(graph: Graph, shapes: Shapes) -> Graph:
    tensors = list(graph.tensors)
    names = [tensors[index].name for index in graph.inputs]
    keys: dict[int | str, int] = {
        **dict(zip(names, graph.inputs, strict=True)),
        **dict(enumerate(graph.inputs)),
    }
    for key, shape in shapes.items():
        if key not in keys:
            raise InputError(f"the model has no input {key!r}; its inputs are {dict(enumerate(names))}")
        try:
            sizes = check_shape([operator.index(size) for size in shape])
        except (TypeError, ModelError) as error:
            raise InputError(f"the shape for input {key!r} is wrong: {error}") from None
        tensors[keys[key]] = replace(tensors[keys[key]], shape=sizes)
    return replace(graph, tensors=tuple(tensors))
