"""What passes a stated limit is refused before it is allocated, and no file is ever unpickled."""

import io
import os
import pickle
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tflite

import bitexact as bx
from tests.support.commands import MODEL, assert_refused, bitexact
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant
from tests.test_check import SAMPLE

RUN = ["run", MODEL, "--out=out.npz"]
VECTORS = ["vectors", MODEL, "--random=1", "--layer=0", "--out=out"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def refused(arguments, *phrases):
    with in_little_memory():
        assert_refused(bitexact(*arguments), *phrases)
    assert not list(Path().glob("out*"))


def codes(*shape):
    return Tensor(shape, "int8", 1.0)


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["inspect", "huge.tflite"], "4 GiB"),
        (["inspect", "huge.onnx"], "4 GiB"),
        (["targets", "huge.toml"], "64 MiB"),
        (["targets", "table.toml"], "64 MiB"),
        (["regress", "huge.toml"], "64 MiB"),
        ([*VECTORS, "--layout=huge.toml"], "64 MiB"),
    ],
)
def test_the_size_of_a_file(arguments, limit):
    for name in ("huge.tflite", "huge.onnx", "huge.toml"):
        Path(name).touch()
        os.truncate(name, (4 << 30) + 1)  # a hole, which takes no space
    Path("table.toml").write_text('operands.curve = { file = "huge.toml" }')
    refused(arguments, "huge.", f"limit of {limit}")


@pytest.mark.parametrize(("what", "slot"), [("tensors", 4), ("operators", 10)])
def test_the_size_of_a_graph(what, slot):
    content = bytearray(MODEL.read_bytes())
    table = tflite.Model.GetRootAs(content).Subgraphs(0)._tab
    struct.pack_into("<I", content, table.Vector(table.Offset(slot)) - 4, 1_000_001)
    Path("big.tflite").write_bytes(content)
    refused(["inspect", "big.tflite"], f"1,000,001 {what}; the limit is 1,000,000")


@pytest.mark.parametrize(
    "operator",
    [
        Operator("TILE", [constant(np.int8([[1, 2]]), 1.0), int32_constant([2**15, 2**15])], [codes(1)]),
        Operator("PAD", [codes(1, 1), int32_constant([[0, 2**16]] * 2)], [codes(1)]),
        Operator("BROADCAST_TO", [codes(1), int32_constant([2**16] * 2)], [codes(1)]),
        Operator("RESIZE_BILINEAR", [codes(1, 2, 2, 1), int32_constant([2**30] * 2)], [codes(1)]),
        Operator("RESIZE_NEAREST_NEIGHBOR", [codes(1, 2, 2, 1), int32_constant([2**30] * 2)], [codes(1)]),
        Operator("ADD", [codes(2**16, 1), codes(2**16)], [codes(1)]),
        Operator("BATCH_MATMUL", [codes(2**16, 1), codes(1, 2**16)], [codes(1)]),
    ],
    ids=lambda operator: operator.kind,
)
def test_the_size_of_an_inferred_tensor(operator):
    Path("big.tflite").write_bytes(Graph([operator]).to_bytes())
    refused(["inspect", "big.tflite"], "limit of 2,147,483,647 elements")


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ([*RUN, "--random=1", "--shape=1,65536,65536,1"], "limit of 2,147,483,647 elements"),
        ([*RUN, "--random=1", "--shape=1,1,1,1,1,1,12,12,1"], "the limit is 8"),
        ([*RUN, "--random=1", "--threads=257"], "from 1 to 256"),
        ([*VECTORS, "--layout=axes=NHWC:NHWC99999c99999w"], "the limit is 268,435,456"),
        ([*VECTORS, "--layout=elements_per_word=8193"], "limit of 65,536 bits"),
    ],
)
def test_the_limits_of_options(arguments, limit):
    refused(arguments, limit)


def test_huge_strides_of_a_transposed_convolution_need_no_memory():
    operands = [int32_constant([1, 1, 1, 1]), constant(np.int8([[[[3]]]]), 1.0), codes(1, 1, 1, 1)]
    options = {"stride_h": 2**14, "stride_w": 2**14, "padding": "SAME"}
    model = bx.load(Graph([Operator("TRANSPOSE_CONV", operands, [codes(1, 1, 1, 1)], options)]).to_bytes())
    with in_little_memory():
        assert model.compile().run(np.int8([[[[5]]]]))[0].item() == 15


def test_a_refused_layer_allocates_no_state():
    operator = lstm_operator(LiveDraw(0))
    source, operator.options["time_major"] = operator.inputs[0], False
    source.shape, operator.inputs[5] = (2**22, 1, source.shape[2]), constant(np.int8([[1]]), 1.0)
    Path("big.tflite").write_bytes(Graph([operator]).to_bytes())
    refused(["inspect", "big.tflite"], "inputs 5 to 8 need the shape")


def npy_with_header(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + bytes(144)


def stored_as(name, content):
    if name.endswith(".npz"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("x.npy", content)
    else:
        Path(name).write_bytes(content)
    return name


READERS = {
    "stimuli.npy": lambda name: [*RUN, "--input", name],
    "stimuli.npz": lambda name: [*RUN, "--input", name],
    "labels.npy": lambda name: ["sweep", MODEL, "--random=1", "--vary=seed=1", "--labels", name],
    "dump.npy": lambda name: ["check", SAMPLE, name],
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("shape", [b"(%d,)" % 2**60, b"(%d,)" % 2**64, b"'(1,)", b"((1,)"])
def test_an_array_with_a_false_header(name, shape):
    content = npy_with_header(b"{'descr': 'i1', 'fortran_order': False, 'shape': %s}\n" % shape)
    assert_refused(bitexact(*READERS[name](stored_as(name, content))), name, "not a whole .npy")


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", READERS)
def test_nothing_is_unpickled(name):
    objects = io.BytesIO()
    np.save(objects, np.array([LeavesATrace()]))
    for content in (objects.getvalue(), pickle.dumps(LeavesATrace())):
        assert_refused(bitexact(*READERS[name](stored_as(name, content))))
    assert not Path("unpickled").exists()
    np.load(io.BytesIO(objects.getvalue()), allow_pickle=True)
    assert Path("unpickled").exists()
