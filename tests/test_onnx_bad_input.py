"""Damaged, inconsistent and unsupported ONNX files each give one clear error."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest

import bitexact as bx
from tests.support.onnx_builder import Codes, OnnxBuilder, onnx
from tests.support.onnx_cases import CASES
from tests.support.onnx_networks import NETWORKS, quantized_network
from tests.support.onnx_runtime import assert_matches_runtime

MUTATIONS = int(os.environ.get("BITEXACT_ONNX_MUTATIONS", "150"))
ONE, ZERO = np.float32(1), np.int8(0)
WEIGHTS = Codes(np.arange(-12, 12, dtype=np.int8).reshape(2, 3, 2, 2), ONE, ZERO)


def convolution(b=None, *more, weights=WEIGHTS, output=(ONE, ZERO), shape=(1, 3, 4, 4), **attributes):
    b = b or OnnxBuilder()
    b.group(
        "Conv",
        [Codes(b.input(b.integers(shape, "int8", 3)), ONE, ZERO), weights, *more],
        output,
        **attributes,
    )
    return b


def compiled(model, shapes=None):
    return bx.load(model.SerializeToString(), shapes, format="onnx").compile()


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = convolution().build()
    for length in range(len(content) - 25):  # past that, only the unused operator set is missing
        with pytest.raises(bx.ModelError, match=r"not an \.onnx model"):
            bx.load(content[:length], format="onnx")
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(bx.ModelError, match=r"text\.onnx: not an \.onnx model"):
        bx.load(tmp_path / "text.onnx")


def test_a_graph_past_the_limit_is_refused():
    model = convolution().model()
    model.graph.MergeFromString(b"\n\0" * 1_000_000)  # empty nodes
    with pytest.raises(bx.ModelError, match="operators; the limit is 1,000,000"):
        compiled(model)


def test_external_data_past_the_limit_is_refused_unread():
    model = convolution().model()
    weights = model.graph.initializer.add(name="huge", dims=[2**15, 2**14], data_type=onnx.TensorProto.FLOAT)
    weights.data_location = onnx.TensorProto.EXTERNAL
    with pytest.raises(bx.ModelError, match="limit of 2 GiB"):
        compiled(model)


def test_real_limits_do_not_clip_integers():
    b = OnnxBuilder(opset=10)
    b.node("Clip", b.input(np.int8([1, 2])), max=1e9)
    with pytest.raises(bx.UnsupportedError, match="is int8, not float32"):
        compiled(b.model())


def small_models():
    for seed, case in enumerate(CASES.values()):
        b = OnnxBuilder(seed)
        case(b, "int8", seed % 2)
        yield b.build()


def survives(content: bytes) -> bool:
    with contextlib.suppress(bx.Error):
        model = bx.load(content, format="onnx")
        if sum(np.prod(tensor.shape, dtype=float) for tensor in model.inputs) < 1e5:
            sim = model.compile()
            if sum(np.prod(tensor.shape) for layer in sim.layers for tensor in layer.outputs) < 1e6:
                sim.trace(*(np.ones(tensor.shape, tensor.dtype) for tensor in model.inputs))
        return True
    return False


@pytest.mark.filterwarnings("error")
def test_changed_bytes_raise_nothing_but_our_errors():
    rng, outcomes = np.random.default_rng(0), set()
    for content in small_models():
        for _ in range(MUTATIONS):
            changed = bytearray(content)
            changed[rng.integers(len(changed))] = rng.choice([0, 1, 2, 3, 7, 127, rng.integers(256)])
            outcomes.add(survives(bytes(changed)))
    assert outcomes == {True, False}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NETWORKS)
def test_changed_nodes_raise_nothing_but_our_errors(name):
    rng, outcomes = np.random.default_rng(0), set()
    for turn in range(MUTATIONS // 3):
        model = onnx.load_from_string(quantized_network(name, ("QDQ", "QOperator")[turn % 2], "int8")[0])
        node, other = (model.graph.node[place] for place in rng.integers(len(model.graph.node), size=2))
        place, change = rng.integers(len(node.input)), rng.integers(5)
        if change == 0:
            node.op_type, node.domain = other.op_type, other.domain
        elif change == 1:
            del node.input[place:]
        elif change == 2:
            node.input[place] = rng.choice(["", *other.input])
        elif change == 3:
            node.output.append("further")
        for attribute in node.attribute if change == 4 else ():
            attribute.i += rng.integers(-2, 3)
            attribute.ints[:1] = rng.integers(-1, 9, rng.integers(3)) if attribute.ints else []
        outcomes.add(survives(model.SerializeToString()))
    assert outcomes == {True, False}


def edited(change):
    model = convolution().model()
    change(model.graph)
    return model


def alone(operation, *inputs, **attributes):
    b = OnnxBuilder()
    b.node(operation, *(b.input(one) if np.ndim(one) > 1 else one for one in inputs), **attributes)
    return b.model()


IMAGE, REALS = np.zeros((1, 3, 4, 4), np.int8), np.zeros((1, 3, 4, 4), np.float32)
REFUSED = {
    "before anything writes it": lambda: edited(lambda graph: graph.node.reverse()),
    "written twice": lambda: edited(lambda graph: graph.node.append(graph.node[0])),
    "nothing writes the model's output": lambda: edited(lambda graph: graph.node.pop()),
    "is damaged: its data is not": lambda: edited(lambda graph: graph.initializer[2].dims.append(2)),
    "operator set is 9": lambda: convolution(OnnxBuilder(opset=9)).model(),
    "attribute of the wrong type, strides": lambda: convolution(strides=2).model(),
    "attribute shape is not supported": lambda: alone("Relu", REALS, shape=[1]),
    "lacks the attribute axis": lambda: alone("Concat", REALS, REALS),
    r"strides is \[2\], and needs 2": lambda: convolution(strides=[2]).model(),
    "kernel_shape": lambda: convolution(kernel_shape=[3, 3]).model(),
    "in 2 group.* do not fit": lambda: convolution(group=2).model(),
    "3 spatial axes": lambda: convolution(weights=Codes(WEIGHTS.values[..., None], ONE, ZERO)).model(),
    "has the scale 0.0": lambda: convolution(output=(0 * ONE, ZERO)).model(),
    "has the scale nan": lambda: convolution(weights=Codes(WEIGHTS.values, np.nan * ONE, ZERO)).model(),
    "3 scales along axis 1": lambda: convolution(
        weights=Codes(WEIGHTS.values, np.ones(3, "f4"), ZERO)
    ).model(),
    "2 scales and 3 zero points": lambda: alone("QuantizeLinear", REALS, np.ones(2, "f4"), np.zeros(3, "i1")),
    "uint8 zero point for int8 codes": lambda: alone("DequantizeLinear", IMAGE, ONE, np.uint8(0)),
    "bias needs the zero point 0": lambda: convolution(
        None, Codes(np.int32([1, 2]), 2 * ONE, np.int32(0))
    ).model(),
    "'Conv0_0' runs in float": lambda: alone("Conv", REALS, REALS),
    "'Conv2_0' runs in float": lambda: convolution(output=(ONE, np.int16(0))).model(),
    r"\(Hardmax\): this operator is not supported": lambda: alone("Hardmax", REALS),
    "computed at run time": lambda: alone("MatMulInteger", IMAGE, IMAGE, np.zeros((1, 1), np.int8)),
    "mode 'linear' is not supported": lambda: alone("Resize", IMAGE, None, np.ones(4, "f4"), mode="linear"),
    "dilations are not supported": lambda: alone("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 2]),
    "index is outside 0 to 2": lambda: alone("Gather", IMAGE, [-4], axis=1),
    "has type float16": lambda: alone("Relu", REALS.astype(np.float16)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_its_cause(message):
    with pytest.raises(bx.ModelError, match=message):
        compiled(REFUSED[message]())


def test_until_stops_before_an_unsupported_operator():
    b = convolution()
    b.node("Hardmax", b.node("DequantizeLinear", b.nodes[-1].output[0], ONE, ZERO))
    model = bx.load(b.build(), format="onnx")
    with pytest.raises(bx.UnsupportedError, match="--until 2"):
        model.compile()
    bx.assert_equal(
        model.compile(until=1).run(b.feed["x0"])[0], compiled(convolution().model()).run(b.feed["x0"])[0]
    )


@pytest.mark.parametrize(
    "model",
    [
        alone("QuantizeLinear", REALS, ONE),
        alone("Cast", REALS, to=3),
        alone("DynamicQuantizeLinear", REALS, outputs=3),
    ],
)
def test_nan_has_no_code(model):
    with pytest.raises(bx.InputError, match="NaN"):
        compiled(model).run(REALS + np.nan)


@pytest.mark.parametrize("operation", ["Add", "Mul", "Concat", "Softmax", "Sigmoid", "MatMul"])
def test_empty_tensors(operation):
    b = OnnxBuilder()
    operands = [
        b.codes((0, 4), "int8"),
        b.codes((4, 4) if operation in ("Concat", "MatMul") else (4,), "int8"),
    ]
    attributes = {"axis": 0} if operation == "Concat" else {}
    b.group(operation, operands[: 1 if operation[0] == "S" else 2], b.coding("int8"), **attributes)
    assert assert_matches_runtime(b.build(), b.feed).exact


def test_symbolic_sizes():
    model = convolution().model()
    axes = model.graph.input[0].type.tensor_type.shape.dim
    axes[0].dim_param = "batch"
    assert compiled(model).outputs[0].shape == (1, 2, 3, 3)
    assert compiled(model, {"x0": (5, 3, 4, 4)}).outputs[0].shape == (5, 2, 3, 3)
    assert compiled(model, {"x0": (0, 3, 4, 4)}).run(IMAGE[:0])[0].shape == (0, 2, 3, 3)
    axes[2].dim_param = "height"
    with pytest.raises(bx.InputError, match=r"'x0' .* symbolic shape \[1, 3, \?, 4\].*--shape"):
        compiled(model)
    assert compiled(model, {0: (1, 3, 9, 4)}).outputs[0].shape == (1, 2, 8, 3)


def test_external_data_is_read_only_from_beside_the_model(tmp_path):
    b, folder = convolution(), tmp_path / "model"
    folder.mkdir()
    path, data = folder / "m.onnx", folder / "weights.bin"
    onnx.save(b.model(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    model, stored = bx.load(path), data.read_bytes()
    bx.assert_equal(model.compile().run(b.feed["x0"])[0], compiled(b.model()).run(b.feed["x0"])[0])
    data.write_bytes(stored.replace(WEIGHTS.values.tobytes(), bytes(24)))
    assert bx.load(path).sha256 != model.sha256
    with pytest.raises(bx.ModelError, match="load the model by its path"):
        bx.load(path.read_bytes(), format="onnx")

    data.write_bytes(stored[:10])
    with pytest.raises(bx.ModelError, match=r"weights\.bin"):
        bx.load(path)
    data.unlink()
    with pytest.raises(bx.ModelError, match=r"'weights\.bin', which cannot be read"):
        bx.load(path)

    outside = tmp_path / "weights.bin"
    outside.write_bytes(stored)
    data.symlink_to(outside)
    for location in (data.name, "../weights.bin", str(outside)):
        moved = onnx.load(path, load_external_data=False)
        moved.graph.initializer[0].external_data[0].value = location
        (folder / "moved.onnx").write_bytes(moved.SerializeToString())
        with pytest.raises(bx.ModelError, match="outside the model's folder"):
            bx.load(folder / "moved.onnx")


def test_without_the_onnx_package_the_error_gives_the_install_command(tmp_path):
    (tmp_path / "m.onnx").write_bytes(convolution().build())
    script = "import sys; sys.modules['onnx'] = None; from bitexact.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "inspect", tmp_path / "m.onnx"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "pip install '" in done.stderr
    assert done.stderr.rstrip().endswith("[onnx]'")
