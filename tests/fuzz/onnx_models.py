"""Mutates the generated ONNX cases' protobufs."""

from pathlib import Path
from random import Random

import numpy as np

import bitexact as bx
from bitexact.importers.onnx.attributes import ATTRIBUTES
from tests.fuzz import mutations
from tests.fuzz.engine import writing
from tests.fuzz.simulation import simulate
from tests.support.onnx_builder import OnnxBuilder, helper, numpy_helper
from tests.support.onnx_cases import CASES
from tests.support.onnx_networks import NETWORKS

TYPES = ("int8", "uint8", "int16", "uint16", "int32", "int64", "float32", "bool")
TEXTS = """SAME_UPPER SAME_LOWER VALID NOTSET constant reflect edge wrap nearest linear cubic floor ceil
    align_corners asymmetric half_pixel pytorch_half_pixel CRD tanh not_larger"""


def onnx(rng: Random, folder: Path) -> str:
    b = OnnxBuilder(rng.getrandbits(32), rng.choice((21, 21, 21, 17, 13, 10)))
    source = rng.randrange(20)
    if source == 0:
        rng.choice(list(NETWORKS.values()))(b)
    elif source < 7:
        _any_node(rng, b)
    else:
        rng.choice(list(CASES.values()))(b, rng.choice(("int8", "uint8")), rng.random() < 0.5)
    model = b.model()
    with writing(), np.errstate(all="ignore"):
        for _ in range(rng.choice((0, 1) if 0 < source < 7 else (1, 1, 1, 2, 3))):
            rng.choice(CHANGES)(rng, model.graph)
    content, path = model.SerializeToString(), folder / "model.onnx"
    path.write_bytes(mutations.damaged(rng, content) if rng.random() < 0.15 else content)
    return simulate(rng, bx.load(path), rng.choice((None, None, None, "tflite-micro", "fbgemm-pairs")))


def _any_node(rng: Random, b: OnnxBuilder) -> None:
    """Any operator on plausible operands: the cases leave out those that only move or are float."""
    shape, dtype = b.sizes(rng.choice((1, 2, 4, 4)), 1, 5), rng.choice(("int8", "uint8"))

    def operand():
        length = rng.choice((1, 1, len(shape), 2 * len(shape)))
        small = np.int64([rng.randint(-1, 3) for _ in range(length)])
        scales = np.float32([1, 1, 2, 1.5][: len(shape)])
        return rng.choice((small, small, small, scales, b.reals(*shape[-1:]), b.reals(), None, "x0"))

    others = [operand() for _ in range(rng.choice((0, 0, 1, 1, 1, 2, 3)))]
    operation, form = rng.choice(list(ATTRIBUTES)), rng.randrange(4)
    if form == 0:
        first = b.codes(shape, dtype)
        b.group(operation, [first, *others], b.pick(b.coding(dtype), (first.scale, first.zero_point)))
    elif form == 1:
        b.node(operation, b.input(b.integers(shape, rng.choice(TYPES[:6]), 9)), *others)
    else:
        fed = b.input(b.reals(*shape))
        b.node(operation, rng.choice((fed, fed, b.reals(*shape), np.int64(shape))), *others)
    node = next(node for node in b.nodes if node.op_type == operation)
    for name, default in ATTRIBUTES[operation].items():
        if rng.random() < (0.5 if isinstance(default, type) else 0.2):
            _set_attribute(rng, node, name, default)


def _set_attribute(rng: Random, node, name: str, like) -> None:
    kind = like if isinstance(like, type) else type(like)
    if name in ("to", "output_dtype"):
        value = rng.randrange(14)
    elif kind is list:
        value = mutations.integers(rng, [1, 2] if like is list else like) or [0]
    elif kind in (str, bytes):
        value = rng.choice(TEXTS.split())
    elif kind is float:
        value = mutations.real(rng)
    else:
        value = mutations.integer(rng, like if type(like) is int else 1, 64)
    kept = [one for one in node.attribute if one.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def _attribute(rng: Random, graph) -> None:
    node = rng.choice([node for node in graph.node if node.attribute] or graph.node)
    known = ATTRIBUTES.get(node.op_type) or {"axis": 1}
    if node.attribute and rng.random() < 0.7:
        known = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    _set_attribute(rng, node, *rng.choice(list(known.items())))


def _store(tensor, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))


def _constant(rng: Random, graph) -> None:
    tensor, change = rng.choice(graph.initializer), rng.randrange(6)
    values = numpy_helper.to_array(tensor)
    if change == 0:
        _store(tensor, values.astype(rng.choice(TYPES)))
    elif change == 1:
        _store(tensor, mutations.resized(values, mutations.integers(rng, values.shape)))
    elif change == 2:
        graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, values.shape))
        graph.initializer.remove(tensor)
    else:
        _store(tensor, mutations.elements(rng, values))


def _input(rng: Random, graph) -> None:
    given = rng.choice(graph.input)
    described = given.type.tensor_type
    shape = [axis.dim_value for axis in described.shape.dim]
    if rng.random() < 0.15:
        described.elem_type = rng.randrange(24)
    else:
        given.CopyFrom(
            helper.make_tensor_value_info(given.name, described.elem_type, mutations.integers(rng, shape))
        )


def _one_size_everywhere(rng: Random, graph) -> None:
    axes = [axis for given in graph.input for axis in given.type.tensor_type.shape.dim]
    old, new = rng.choice(axes).dim_value, rng.choice(mutations.SIZES)
    for axis in axes:
        axis.dim_value = new if axis.dim_value == old else axis.dim_value
    for tensor in graph.initializer:
        shape = [new if size == old else size for size in tensor.dims]
        _store(tensor, mutations.resized(numpy_helper.to_array(tensor), shape))


def _links(rng: Random, graph) -> None:
    node, other, change = rng.choice(graph.node), rng.choice(graph.node), rng.randrange(6)
    place = rng.randrange(len(node.input))
    if change == 0:
        node.op_type = rng.choice(list(ATTRIBUTES))
    elif change == 1:
        del node.input[place:]
    elif change == 2:
        node.output[rng.randrange(2) :] = [rng.choice(("", "further"))]
    elif change == 3:
        graph.output.add().name = rng.choice([*other.input, *other.output])
    else:
        node.input[place : place + rng.randrange(2)] = [rng.choice(["", *other.input, *other.output])]


CHANGES = (*[_attribute, _constant, _input, _one_size_everywhere] * 2, _links)
