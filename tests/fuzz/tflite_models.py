"""Mutates the generated cases' graphs before they are written, so that most mutants pass the importer."""

import copy
import functools
import os
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

import bitexact as bx
from bitexact.target.target import preset_names
from tests.fuzz import mutations
from tests.fuzz.engine import writing
from tests.fuzz.simulation import simulate
from tests.support import cases, live_cases
from tests.support.cases_draw import Draw
from tests.support.live_draw import LiveDraw
from tests.support.model_builder import OPTION_ENUMS, OPTION_TABLES, Graph

FAMILIES = [(generator, Draw) for generator in cases.GENERATORS.values()]
FAMILIES += [(generator, LiveDraw) for generator in live_cases.GENERATORS.values()]
TYPES = ("int8", "uint8", "int16", "int32", "int64", "float32")


def tflite(rng: Random, folder: Path) -> str:
    graph = seed_graph(rng)
    with writing(), np.errstate(all="ignore"):
        for _ in range(rng.choice((1, 1, 1, 2, 3))):
            rng.choice(CHANGES)(rng, graph)
        content = graph.to_bytes()
    path = folder / "model.tflite"
    path.write_bytes(mutations.damaged(rng, content) if rng.random() < 0.15 else content)
    target = rng.choice(("tflite-micro", "litert-2.4", rng.choice(preset_names())))
    return simulate(rng, bx.load(path), target)


def seed_graph(rng: Random) -> Graph:
    family = rng.randrange(len(FAMILIES))
    return copy.deepcopy(rng.choice(_graphs(family)))


@functools.cache
def _graphs(family: int) -> list[Graph]:
    generator, draw = FAMILIES[family]
    most = int(os.environ.get("BITEXACT_FUZZ_GRAPHS", "60"))  # the oracle evaluates each, which takes time
    return [case.graph for case in islice(generator(draw([cases.SEED, family])), most)]


def _reshape(tensor, shape) -> None:
    if tensor.data is not None:
        tensor.data = mutations.resized(tensor.data, shape)
    tensor.shape = shape
    if np.ndim(tensor.scale) and tensor.axis in range(len(shape)):
        tensor.scale = mutations.resized(tensor.scales, [shape[tensor.axis]])


def _one_shape(rng: Random, graph: Graph) -> None:
    tensor = rng.choice([*graph.inputs, *(one for one in graph.tensors if one.data is not None)])
    _reshape(tensor, mutations.integers(rng, tensor.shape))


def _one_size_everywhere(rng: Random, graph: Graph) -> None:
    """Keeps the graph consistent, and so reaches the kernels with new sizes."""
    old = rng.choice([size for tensor in graph.inputs for size in tensor.shape] + [*graph.outputs[0].shape])
    new = rng.choice(mutations.SIZES)
    for tensor in graph.tensors:
        if tensor.data is not None and tensor.scale is None and tensor.data.size <= 8:
            tensor.data = np.where(tensor.data == old, new, tensor.data).astype(tensor.data.dtype)
        else:
            _reshape(tensor, [new if size == old else size for size in tensor.shape])


def _types(rng: Random, graph: Graph) -> None:
    chosen, new = rng.choice(graph.tensors), rng.choice(TYPES)
    alike = [
        one for one in graph.tensors if (one.dtype, one.data is None) == (chosen.dtype, chosen.data is None)
    ]
    for tensor in rng.choice(([chosen], alike, alike)):
        tensor.dtype, tensor.zero_point = new, 0
        tensor.data = None if tensor.data is None else tensor.data.astype(new)


def _quantization(rng: Random, graph: Graph) -> None:
    tensor, change = rng.choice(graph.tensors), rng.randrange(8)
    if change == 0:
        tensor.scale = rng.choice((None, [1.0, 0.5], [0.5] * tensor.shape[-1]))
    elif change == 1:
        tensor.axis = mutations.integer(rng, tensor.axis, 32)
    elif change < 4:
        tensor.zero_point = mutations.integer(rng, tensor.zero_point, 64)
    else:
        tensor.scale = mutations.elements(rng, tensor.scales)


def _constant(rng: Random, graph: Graph) -> None:
    tensor = rng.choice([one for one in graph.tensors if one.data is not None] or graph.inputs)
    if tensor.data is None:
        tensor.data = mutations.resized(np.arange(7).astype(tensor.dtype), tensor.shape)
        graph.inputs.remove(tensor)
    elif rng.random() < 0.15:
        tensor.data = None
        graph.inputs.append(tensor)
    else:
        tensor.data = mutations.elements(rng, tensor.data)


def _option(rng: Random, graph: Graph) -> None:
    options = rng.choice(graph.operators).options
    if not options:
        return _one_size_everywhere(rng, graph)
    name = rng.choice(list(options))
    value = options[name]
    if name in OPTION_ENUMS:
        options[name] = rng.randrange(6)
    elif isinstance(value, bool | np.bool_):
        options[name] = not value
    elif isinstance(value, float):
        options[name] = mutations.real(rng, value)
    elif np.ndim(value):
        options[name] = mutations.integers(rng, value)
    else:
        options[name] = mutations.integer(rng, int(value), 32)


def _links(rng: Random, graph: Graph) -> None:
    operator, change = rng.choice(graph.operators), rng.randrange(5)
    if change == 0:
        other = rng.choice(seed_graph(rng).operators)
        if OPTION_TABLES.get(other.kind) != OPTION_TABLES.get(operator.kind):
            operator.options = other.options
        operator.kind = other.kind
    elif change == 1:
        graph.outputs = rng.choices(graph.tensors, k=rng.randrange(4))
    else:
        side = "outputs" if change == 2 else "inputs"
        links = list(getattr(operator, side))
        place = rng.randrange(len(links) + 1)
        links[place : place + 1] = rng.choice(([], [None], [rng.choice(graph.tensors)]))
        setattr(operator, side, links)


CHANGES = (*[_one_shape, _one_size_everywhere, _quantization, _constant, _option] * 2, _types, _links)
