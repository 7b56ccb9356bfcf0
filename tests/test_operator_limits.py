"""What the further TFLite operators refuse, and what they give where the runtimes give nothing."""

from dataclasses import replace

import numpy as np
import pytest

import bitexact as bx
from tests.support.comparison import assert_same_array
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant

STRIDES = {"stride_h": 1, "stride_w": 1}
WEIGHTS = constant(np.ones((2, 1, 1, 2), np.int8), 1.0)


def codes(shape=(1, 2, 2, 2), dtype="int8", scale=1.0, zero_point=0):
    return Tensor(shape, dtype, scale, zero_point)


def plain(dtype, shape=(2,)):
    return Tensor(shape, dtype)


def layer(kind, inputs, output=None, **options):
    return Operator(kind, inputs, [output or replace(inputs[0])], options)


def compiled(operator, target="litert-2.4"):
    return bx.load(Graph([operator]).to_bytes()).compile(target)


def lstm_with(position, change):
    operator = lstm_operator(LiveDraw(0))
    operator.inputs[position] = change(operator.inputs[position])
    return operator


REFUSED = {
    "peepholes": lstm_with(10, lambda _: constant(np.ones(7, np.int16), 1.0)),
    "a projection": lstm_with(16, lambda _: WEIGHTS),
    "coupled input and forget gates": lstm_with(1, lambda _: None),
    "is outside 2.-15 to 2.-9": lstm_with(19, lambda cell: replace(cell, scale=0.007)),
    "the limit is 4,096": lstm_with(0, lambda x: replace(x, shape=(5000, 5000, x.shape[2]))),
    "not a power of two": lstm_with(19, lambda cell: replace(cell, scale=0.0007)),
    "must be a variable tensor": lstm_with(18, lambda hidden: replace(hidden, is_variable=False)),
    "need the shape": lstm_with(6, lambda _: WEIGHTS),
    "do not have the rank 0": layer("SVDF", [codes((1, 2)), *[constant(np.ones((2, 2), np.int8), 1.0)] * 2]),
    "variable tensor, which is not supported": layer("RELU", [replace(codes(), is_variable=True)], codes()),
    "no VAR_HANDLE names": Operator("READ_VARIABLE", [plain("int32")], [codes()]),
    "calls the main graph": Operator("CALL_ONCE", [], []),
    "int16 tensor 0 has a zero point": layer("RELU", [codes(dtype="int16", zero_point=1)]),
    "64-bit bias needs int16": layer(
        "CONV_2D", [codes(), WEIGHTS, constant(np.ones(2, np.int64))], **STRIDES
    ),
    "only the weights": layer("ADD", [codes(), replace(WEIGHTS, dtype="int4")]),
    "only quantized layers": layer("CONV_2D", [plain("float32", (1, 2, 2, 2)), WEIGHTS], **STRIDES),
    "is not 1 images of 2 channels": layer(
        "TRANSPOSE_CONV", [int32_constant([1, 2, 2, 3]), WEIGHTS, codes()], codes(), **STRIDES
    ),
    "needs the scale 1/32768": layer("TANH", [codes(dtype="int16", scale=2**-12)]),
    "pot_scale_int16": layer(
        "ADD", [codes(dtype="int16")] * 2, codes((), "int16", 4.0), pot_scale_int16=True
    ),
    "has the scale 0": layer("GELU", [codes()], codes(scale=0.0)),
    "is not finite": layer("LEAKY_RELU", [codes()], alpha=float("nan")),
    "do not broadcast": layer("PRELU", [codes(), codes((3,))]),
    "divides by zero": layer("FLOOR_DIV", [plain("int32"), int32_constant([1, 0])]),
    "fused activation on int32": layer("ADD", [plain("int32")] * 2, fused_activation_function="RELU"),
    "only on constants": layer("MUL", [plain("int64")] * 2),
    "an index is outside 0 to 1": layer("GATHER_ND", [codes(), int32_constant([[0, 2]])]),
    "do not address": layer("GATHER_ND", [codes((2,)), int32_constant([[0, 0]])]),
    "can mirror": layer("MIRROR_PAD", [codes((2,)), int32_constant([[2, 0]])], mode=0),
    "negative size": layer("TILE", [codes((2,)), int32_constant([-1])]),
    "do not divide": layer("SPACE_TO_BATCH_ND", [codes(), int32_constant([3, 1]), int32_constant([0] * 4)]),
    "do not fit": layer("BATCH_TO_SPACE_ND", [codes(), int32_constant([2, 1]), int32_constant([0] * 4)]),
    "differ in scale": layer("REDUCE_MAX", [codes(), int32_constant([1])], codes(scale=2.0)),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_refused_when_compiled(phrase):
    with pytest.raises(bx.Error, match=phrase):
        compiled(REFUSED[phrase])


@pytest.mark.parametrize(
    ("phrase", "operator", "good", "bad"),
    [
        ("no square root", layer("RSQRT", [codes((2,))]), [0, 4], [4, -1]),
        (
            "divides by zero",
            layer("DIV", [int32_constant(7), plain("int32")], plain("int32")),
            [1, -2],
            [1, 0],
        ),
        ("outside 0 to 1", layer("GATHER_ND", [WEIGHTS, plain("int32", (1,))], codes()), [1], [-1]),
        ("NaN or too large", layer("CAST", [plain("float32")], plain("int8")), [-128.9, 127.9], [0, 128]),
        ("NaN or too large", layer("CAST", [plain("float32")], plain("int32")), [0, -(2**31)], [0, np.nan]),
        (
            "must be the declared one",
            layer(
                "TRANSPOSE_CONV",
                [plain("int32", (4,)), WEIGHTS, replace(WEIGHTS)],
                codes((2, 1, 1, 2)),
                **STRIDES,
            ),
            [2, 1, 1, 2],
            [2, 2, 1, 2],
        ),
    ],
)
def test_refused_when_run(phrase, operator, good, bad):
    sim = compiled(operator)
    sim.run(np.array(good, sim.inputs[0].dtype))
    with pytest.raises(bx.Error, match=phrase):
        sim.run(np.array(bad, sim.inputs[0].dtype))


@pytest.mark.parametrize(
    "operator",
    [
        *(layer(kind, [codes((0, 3))]) for kind in ("LEAKY_RELU", "GELU", "EXP", "RSQRT", "ABS")),
        *(layer(kind, [codes((0, 3), "int16", 2**-15)]) for kind in ("TANH", "SOFTMAX", "RELU")),
        *(
            layer(kind, [codes((0, 3)), constant(np.ones(3, np.int8), 1.0)])
            for kind in ("PRELU", "SQUARED_DIFFERENCE")
        ),
        layer("BATCH_MATMUL", [codes((0, 3)), constant(np.ones((3, 3), np.int8), 1.0)]),
        layer("SQRT", [plain("float32", (0, 3))]),
        layer("FLOOR_DIV", [plain("int32", (0, 3)), int32_constant(2)]),
        layer("TILE", [codes((0, 3)), int32_constant([2, 1])]),
        layer("GATHER_ND", [constant(np.ones((2, 3), np.int8), 1.0), plain("int32", (0, 1))], codes()),
    ],
    ids=lambda operator: operator.kind,
)
def test_empty_tensors_work(operator):
    operator.options = {"beta": 1.0} if operator.kind == "SOFTMAX" else {}
    sim = compiled(operator)
    assert sim.run(np.zeros(sim.inputs[0].shape, sim.inputs[0].dtype))[0].shape == (0, 3)


def test_an_empty_batch_against_several_matrices():
    sim = compiled(layer("BATCH_MATMUL", [codes((0, 1, 4, 3)), constant(np.ones((2, 3, 5), np.int8), 1.0)]))
    assert sim.run(np.zeros((0, 1, 4, 3), np.int8))[0].shape == (0, 2, 4, 5)


def test_an_int16_softmax_whose_sum_passes_31_bits_holds_the_sum_there():
    source = codes((1, 70_000), "int16", 2**-12)
    sim = compiled(layer("SOFTMAX", [source], codes((), "int16", 2**-15), beta=1.0))
    # 32767 / 2^31 of 32768 is just under a half.
    assert not sim.run(np.zeros(source.shape, np.int16))[0].any()


def test_int4_weights_are_four_bits_wide_in_vector_sets():
    weights = Tensor((1, 3), "int4", 1.0, data=np.array([[-8, 7, -1]], np.int8))
    operand = compiled(layer("FULLY_CONNECTED", [codes((1, 3)), weights])).layers[0].operands["weights"]
    assert operand.bits == 4
    assert_same_array(operand.values, weights.data, "the weights")


def test_the_bias_type_picks_the_accumulator_and_multiplier():
    def registers(bias_type):
        inputs = [
            codes((1, 1), "int16"),
            constant(np.ones((1, 1), np.int8), 0.1),
            constant(np.zeros(1, bias_type)),
        ]
        record = compiled(layer("FULLY_CONNECTED", inputs), "tflite-micro").layers[0]
        return record.accumulator_bits, *(record.operands[key].values[0] for key in ("multiplier", "shift"))

    assert registers(np.int32) == (32, 1717986944, 34)
    assert registers(np.int64) == (48, 26214, 18)


def test_a_reduced_multiplier_saturates_where_a_rounded_one_carries():
    def registers(rounding):
        target = bx.Target(multiplier={"bits": 16, "rounding": rounding})
        operands = compiled(layer("RELU", [codes(scale=1 - 2**-20)], codes()), target).layers[0].operands
        return operands["multiplier"].values[0], operands["shift"].values[0]

    assert (registers("reduced"), registers("ties-away")) == ((32767, 15), (16384, 14))
