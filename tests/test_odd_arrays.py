"""However an array lies in memory, every way in gives the results of a plain copy."""

import numpy as np
import pytest

import bitexact as bx
from tests.support.cases import cases_of
from tests.support.commands import bitexact
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def field_of_a_record(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


FORMS = {
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": swapped,
    "column-major": np.asfortranarray,
    "backwards": lambda array: np.flip(np.flip(array).copy()),
    "strided": field_of_a_record,
    "all at once": lambda array: read_only(swapped(array.T)).T,
}


@pytest.fixture(params=FORMS)
def odd(request):
    return FORMS[request.param]


def int16_layer():
    weights = constant(np.arange(-10, 11, dtype=np.int8).reshape(3, 7), 0.5)
    operands = [Tensor((2, 7), "int16", 1.0), weights, None]
    return Graph([Operator("FULLY_CONNECTED", operands, [Tensor((2, 3), "int16", 64.0)])]).to_bytes()


def float_ends():
    x, codes, y = Tensor((3, 5), "float32"), Tensor((3, 5), "int8", 0.01), Tensor((3, 5), "float32")
    return Graph([Operator("QUANTIZE", [x], [codes]), Operator("DEQUANTIZE", [codes], [y])]).to_bytes()


def only_moved():
    return Graph([Operator("SQUEEZE", [Tensor((1, 2, 3), "int32")], [Tensor((2, 3), "int32")])]).to_bytes()


def with_state():
    draw = LiveDraw(1)
    return draw.case("lstm", lstm_operator(draw), steps=1).model


@pytest.mark.parametrize(
    "build", [int16_layer, float_ends, only_moved, with_state, lambda: cases_of("MAXIMUM")[0].model]
)
def test_a_simulator(build, odd):
    sim = bx.load(build()).compile()
    plain = bx.Stimuli.random(sim.model, 3).take(0, 3)
    calls = [
        lambda form: sim.run(*(form(array[0]) for array in plain)),
        lambda form: sim.run_many(*map(form, plain)),
        lambda form: list(sim.trace_many(*map(form, plain)).tensors.values()),
    ]
    for call in calls:
        sim.reset()
        expected = call(np.copy)
        sim.reset()
        for actual, due in zip(call(odd), expected, strict=True):
            np.testing.assert_array_equal(actual, due, strict=True)


def test_single_operators(odd):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3000, 3000, (5, 9), np.int16), rng.integers(-100, 100, (9, 4), np.int8)
    bias = rng.integers(-(10**6), 10**6, 4, np.int32)
    given = odd(a), odd(b), odd(bias)
    expected = a.astype(np.int64) @ b + bias
    for _ in range(2):  # the second call finds the first one's plan
        assert bx.ops.matmul(*given).tolist() == expected.tolist()
    assert all(map(np.array_equal, given, (a, b, bias)))


def test_assert_equal(odd):
    for array in (np.arange(6, dtype=np.int32).reshape(2, 3), np.float32([[0.5, -1, 3], [1e-3, 2, 7]])):
        bx.assert_equal(odd(array), array)
        with pytest.raises(AssertionError):
            bx.assert_equal(odd(array), array[::-1])


@pytest.mark.parametrize("form", [swapped, np.asfortranarray])
def test_a_file_of_stimuli(form, tmp_path):
    (tmp_path / "model.tflite").write_bytes(int16_layer())
    stimuli = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 2, 7), np.int16)
    for name, array in {"plain": stimuli, "odd": form(stimuli)}.items():
        np.save(tmp_path / f"{name}.npy", array)
        options = ["--input", tmp_path / f"{name}.npy", "--layer=0", "--out", tmp_path / name]
        assert bitexact("vectors", tmp_path / "model.tflite", *options).exit_code == 0
    for name in ("input.hex", "expected.hex"):
        assert (tmp_path / "odd" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()
