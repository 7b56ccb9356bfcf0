"""Single operators, against hand-worked values and the oracle. test_random_targets.py varies targets."""

import numpy as np
import pytest

import bitexact as bx
from bitexact import ops
from bitexact.rtl.writer import write_vector_set
from tests import oracle
from tests.oracle.presets import TFLITE_MICRO
from tests.oracle.rounding import clamp, double_rounding
from tests.support.model_builder import Graph, Operator, Tensor


def int8(values):
    return np.array(values, np.int8)


def int32(values):
    return np.array(values, np.int32)


def ruled(rule, **more):
    return bx.Target(extends="tflite-micro", rescale=rule, **more)


def codes(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape).astype(np.int8)


def test_quantize_rounds_ties_away_and_saturates():
    x = np.array([-0.75, -0.25, 0.25, 0.75, 1000, -1000], np.float32)
    assert ops.quantize(x, 0.5, 3).tolist() == [1, 2, 4, 5, 127, -128]
    assert ops.quantize(x, 0.5, 3, np.uint8).tolist() == [1, 2, 4, 5, 255, 0]
    assert ops.quantize(x, 0.5, dtype=np.int16).tolist() == [-2, -1, 1, 2, 2000, -2000]


def test_quantize_and_dequantize_along_an_axis():
    x = np.array([[1, 2], [3, 4]], np.float32)
    assert ops.quantize(x, [1, 0.5], [0, 10]).tolist() == [[1, 14], [3, 18]]
    assert ops.quantize(x, [1, 0.5], [0, 10], axis=0).tolist() == [[1, 2], [16, 18]]
    back = ops.dequantize(int8([[1, 2], [16, 18]]), [1, 0.5], [0, 10], axis=0)
    assert (back.dtype, back.tolist()) == (np.float32, x.tolist())


def test_two_roundings_differ_from_one():
    registers = {"multiplier": 1583594044, "shift": 40}
    assert ops.requantize(int32([7984]), **registers).tolist() == [12]
    assert ops.requantize(int32([7984]), **registers, target=ruled("single-rounding")).tolist() == [11]


@pytest.mark.parametrize(
    ("rule", "y"), [("double-rounding", -119), ("single-rounding", -119), ("float32", -120)]
)
def test_a_float32_scale_differs_from_both_integer_rules(rule, y):
    scales = 0.05296124517917633, 0.024093778803944588, 0.11484327912330627
    target = ruled(rule, multiplier={"derivation": "float32" if rule == "float32" else "float64"})
    assert ops.requantize(int32([585]), zero_point=-126, scales=scales, target=target).tolist() == [y]


@pytest.mark.parametrize(("rule", "y"), [("double-rounding", -3), ("double-rounding-up", -2)])
def test_a_negative_tie_in_the_second_rounding(rule, y):
    given = {"zero_point": -2, "multiplier": 1422834502, "shift": 40}
    assert ops.requantize(int32([-386]), **given, target=ruled(rule)).tolist() == [y]


@pytest.mark.parametrize(("rounding", "y"), [("ties-away", [-7, 7, 127]), ("ties-up", [-6, 7, 127])])
def test_negative_ties_in_a_shift(rounding, y):
    target = ruled([{"shift": 7, "rounding": rounding}])
    assert ops.requantize(int32([-832, 832, 26520]), target=target).tolist() == y


def test_requantize_by_channel_with_a_clamp():
    y = ops.requantize(int32([[10, 10], [-50, 900]]), [0.5, 0.25], 1, np.int16, clamp=(-9, 200))
    assert (y.dtype, y.tolist()) == (np.int16, [[6, 4], [-9, 200]])


def test_requantize_takes_the_overrides_of_the_operator_it_is_like():
    target = bx.Target(override=[{"operators": ["FULLY_CONNECTED"], "rescale": "float32"}])
    assert ops.requantize(int32([5]), 0.5, target=target).tolist() == [3]
    assert ops.requantize(int32([5]), 0.5, like="FULLY_CONNECTED", target=target).tolist() == [2]


@pytest.mark.parametrize(("sums", "y"), [([2**31 - 1, -(2**31)], 2**31), ([2**46, -(2**46)], 2**47)])
def test_float_scaling_saturates_to_32_or_48_bits(sums, y):
    target = bx.Target(steps=[{"scale": 4.0, "precision": "float32", "rounding": "floor"}])
    assert ops.requantize(np.array(sums), dtype=np.int64, target=target).tolist() == [y - 1, -y]


def test_pairs_of_products_saturate():
    a, b = np.array([[211, 171]], np.uint8), int8([[71], [107]])
    pairs = {"lanes": 2, "partial_sums": [{"bits": 16, "overflow": "saturate", "products": 2}]}
    assert ops.matmul(a, b).tolist() == [[33278]]
    assert ops.matmul(a, b, target=bx.Target(accumulator=pairs)).tolist() == [[32767]]


def test_products_give_int32_unless_the_accumulator_is_wider():
    a = np.full((1, 4), -32768, np.int16)
    narrow, wide = (
        ops.matmul(a, a.T, [7]),
        ops.matmul(a, a.T, [7], target=bx.Target(accumulator={"bits": 48})),
    )
    assert (narrow.dtype, narrow.item(), wide.dtype, wide.item()) == (np.int32, 7, np.int64, 2**32 + 7)


def test_matrix_products_equal_numpy():
    a, b = codes(2, 1, 5, 33), codes(3, 33, 18, seed=1)
    exact = (a.astype(int) - 3) @ (b.astype(int) + 2) + np.arange(18)
    given = {"bias": np.arange(18), "a_zero_point": 3, "b_zero_point": -2}
    assert np.array_equal(ops.batch_matmul(a, b, **given), exact)
    assert np.array_equal(ops.matmul(a[1, 0], b[2], **given), exact[1, 2])
    flipped = ops.batch_matmul(
        a.swapaxes(2, 3), b.swapaxes(1, 2), transpose_a=True, transpose_b=True, **given
    )
    assert np.array_equal(flipped, exact)


def test_convolutions_by_hand():
    x, weights = int8([1, 2, 3, 4]).reshape(1, 2, 2, 1), int8([1, 10, -1, 0]).reshape(1, 2, 2, 1)
    for convolve in (ops.conv2d, ops.depthwise_conv2d):
        assert convolve(x, weights, [100]).item() == 118
        assert convolve(x, weights, padding="same", x_zero_point=1).ravel().tolist() == [8, -2, 32, 3]
        assert convolve(x, weights, padding=(0, 1), stride=(1, 2)).ravel().tolist() == [10, -2]


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"padding": (0, 1)}, [10, 102, 20]),
        ({"padding": "SAME", "output_size": (1, 4)}, [1, 10, 102, 20]),
    ],
)
def test_a_transposed_convolution_scatters(options, y):
    x, weights = int8([1, 2]).reshape(1, 1, 2, 1), int8([1, 10, 100]).reshape(1, 1, 3, 1)
    assert ops.conv2d_transpose(x, weights, stride=(1, 2), **options).ravel().tolist() == y


def test_skipped_padding_adds_nothing_where_no_sum_can_overflow():
    target, ones = bx.Target(accumulator={"zero_point": "fold", "padding": "skip"}), int8([[[[1], [1], [1]]]])
    y = ops.conv2d(int8([[[[7]]]]), ones, padding="SAME", x_zero_point=5, target=target)
    assert y.item() == 7 - 3 * 5


def test_channels_outside_blocks_are_visited_with_a_stride():
    order = {"order": ["row", "column", "channel", "block"], "channel_block": 2}
    target = bx.Target(accumulator={"bits": 8, "overflow": "saturate", **order})
    assert ops.matmul(int8([[100, -100, 100, -100]]), int8([[1]] * 4), target=target).item() == 127 - 200


def test_pools():
    x = int8([[1, 2, -1], [-1, -2, -2]]).reshape(1, 2, 3, 1)
    assert ops.average_pool(x, (1, 2), zero_point=5).ravel().tolist() == [2, -2]
    assert ops.average_pool(x, 2, padding="SAME").ravel().tolist() == [0, -2]
    assert ops.max_pool(x, 2, 1, "SAME").ravel().tolist() == [2, 2, -1, -1, -2, -2]


@pytest.mark.parametrize(("function", "kind"), [(ops.add, "ADD"), (ops.mul, "MUL")])
@pytest.mark.parametrize("scales", [(0.5, 0.25, 1.0), (0.5, 0.25, 8.0), (0.031, 0.017, 0.043)])
def test_add_and_mul_equal_the_oracle_on_every_pair(function, kind, scales):
    a = np.arange(-128, 128).astype(np.int8)[:, None]
    b, given = a.T[:, ::5], list(zip(scales, (3, -7, 1), strict=True))
    tensors = [Tensor((), "int8", *entry) for entry in given]
    graph = Graph([Operator(kind, tensors[:2], tensors[2:])])
    expected = oracle.evaluate(graph, [a, b], TFLITE_MICRO).tensors[2]
    assert np.array_equal(function(a, b, *given), expected)
    assert np.array_equal(function(a, b, *given, clamp=(-5, 9)), expected.clip(-5, 9))


def test_tables():
    reversed_codes = np.arange(127, -129, -1).astype(np.int8)
    assert ops.table(int8([-128, 0, 127]), reversed_codes).tolist() == [127, -1, -128]
    x, entries = int8([-9, 0, 2, 4, 6, 8, 99]), np.array([0, -5, 10], np.int16)
    assert ops.table(x, entries, start=0, shift=2).tolist() == [0, 0, 0, -5, -5, 10, 10]
    assert ops.table(x, entries, start=0, shift=2, interpolate="ties-away").tolist() == [
        0,
        0,
        -3,
        -5,
        3,
        10,
        10,
    ]
    unrounded = ops.table(x, entries, start=0, shift=2, interpolate="unrounded")
    assert (unrounded.dtype, unrounded.tolist()) == (np.int64, [0, 0, -10, -20, 10, 40, 40])


def test_gather():
    x, indices = codes(2, 3, 4), int32([[2, 0], [1, 1]])
    assert np.array_equal(ops.gather(x, indices, 1), x[:, indices])
    assert np.array_equal(ops.gather(x, indices, 1, batch_dims=1), [x[0, [2, 0]], x[1, [1, 1]]])


def test_a_chain_runs_and_exports_vectors(tmp_path):
    weights, xs = codes(9, 4), codes(3, 2, 9, seed=1)

    def network(x):
        return ops.requantize(ops.matmul(x, weights, [1, 2, 3, 4]), multiplier=2**30, shift=38)

    model = ops.model(network, xs[0])
    sums = xs.astype(int) @ weights + [1, 2, 3, 4]
    expected = [clamp(double_rounding(value, 2**30, -7), -128, 127) for value in sums.ravel().tolist()]
    simulator, stimuli = model.compile(), bx.Stimuli.from_arrays(model, xs)
    assert simulator.run_many(xs)[0].ravel().tolist() == expected
    assert network(xs[0]).ravel().tolist() == expected[:8]

    products, scaled = (
        write_vector_set(simulator, layer, stimuli, tmp_path / str(layer)) for layer in (0, 1)
    )
    assert np.array_equal(products.read("weights.hex"), weights)
    assert np.array_equal(products.read("expected.hex"), sums)
    assert np.array_equal(scaled.read("input.hex"), sums)
    assert (tmp_path / "1" / "expected.hex").read_text().split() == [f"{y & 255:02x}" for y in expected]


def test_a_chain_of_wide_accumulators_exports_them_whole(tmp_path):
    x = np.full((1, 1, 4), -32768, np.int16)
    model = ops.model(lambda a: ops.requantize(ops.matmul(a, x[0].T), 2.0**-28), x[0])
    target = ruled("single-rounding", accumulator={"bits": 40}, multiplier={"bits": 16})
    simulator, stimuli = model.compile(target), bx.Stimuli.from_arrays(model, x)
    products, scaled = (
        write_vector_set(simulator, layer, stimuli, tmp_path / str(layer)) for layer in (0, 1)
    )
    assert products.read("expected.hex").item() == scaled.read("input.hex").item() == 2**32
    assert scaled.read("expected.hex").item() == 16


def test_a_recorded_model_keeps_its_own_weights_and_hash():
    weights, x = int8([[2]]), int8([[3]])
    first = ops.model(lambda a: ops.matmul(a, weights), x)
    weights[0, 0] = 5
    assert first.compile().run(x)[0].item() == 6
    assert first.sha256 != ops.model(lambda a: ops.matmul(a, weights), x).sha256


M, IMAGE, UNIT = codes(2, 2), codes(1, 2, 2, 1), (1.0, 0)
BAD_CALLS = {
    "must be a NumPy array": lambda: ops.matmul([[1]], M),
    "float32": lambda: ops.matmul(M.astype(np.float32), M),
    "int64": lambda: ops.matmul(M, M.astype(np.int64)),
    "2 axes": lambda: ops.matmul(IMAGE, M),
    "do not fit": lambda: ops.matmul(M, codes(3, 2)),
    "bias has 3 values": lambda: ops.matmul(M, M, [1, 2, 3]),
    "bias must hold whole numbers": lambda: ops.matmul(M, M, [1.0, 2.0]),
    "zero point 200": lambda: ops.matmul(M, M, a_zero_point=200),
    "outside -8 to 7": lambda: ops.matmul(int8([[8]]), int8([[1]]), target=bx.Target(input={"bits": 4})),
    "weights.convert": lambda: ops.matmul(M, M, target=bx.Target(weights={"bits": 2})),
    "stride": lambda: ops.conv2d(IMAGE, IMAGE, stride=0),
    "dilation": lambda: ops.conv2d(IMAGE, IMAGE, dilation=(1, 2, 3)),
    "FULL": lambda: ops.conv2d(IMAGE, IMAGE, padding="full"),
    "padding": lambda: ops.conv2d(IMAGE, IMAGE, padding=-1),
    "window": lambda: ops.max_pool(IMAGE, 0),
    "nothing is cast": lambda: ops.quantize(np.ones(2), 1.0),
    "scale": lambda: ops.quantize(np.ones(2, np.float32), 0),
    "no NumPy type": lambda: ops.requantize(int32([1]), dtype="int7"),
    "both multiplier and shift": lambda: ops.requantize(int32([1]), multiplier=1),
    "finite": lambda: ops.requantize(int32([1]), float("nan")),
    "needs 1 or 2 values": lambda: ops.requantize(int32([1, 2]), [1, 2, 3]),
    "multiplier must fit": lambda: ops.requantize(int32([1]), multiplier=256, shift=0, target="ita"),
    "must ascend": lambda: ops.requantize(int32([1]), clamp=(5, 4)),
    "give it to the operator before": lambda: ops.requantize(int32([1]), bias=[1]),
    "'bias'": lambda: ops.requantize(int32([1]), target="ne16"),
    "nearest is 'CONV_2D'": lambda: ops.requantize(int32([1]), like="CONV2D"),
    r"\(scale, zero point\)": lambda: ops.add(M, M, 1.0, UNIT, UNIT),
    "uint8": lambda: ops.mul(M, M.view(np.uint8), UNIT, UNIT, UNIT),
    "nearest is 'ties-even'": lambda: ops.table(M, M[0], interpolate="ties-evn"),
    "ind(ex|ices)": lambda: ops.gather(M, int32([2])),
    "axis": lambda: ops.gather(M, int32([0]), axis=[0, 1]),
    "compile": lambda: ops.model(lambda x: ops.matmul(x, M, target="ita"), M),
    "must return": lambda: ops.model(lambda x: M, M),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments_are_named(message):
    with pytest.raises(bx.Error, match=message):
        BAD_CALLS[message]()


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="strides"):
        ops.conv2d(IMAGE, IMAGE, strides=2)


@pytest.mark.parametrize("preset", ["nvdla", "ne16"])
def test_a_bias_that_the_steps_add_is_never_lost(preset):
    a, b = (np.array([[9, 7]], np.uint8 if preset == "ne16" else np.int8), int8([[2], [3]]))
    sums = ops.matmul(a, b, [10], target=preset)
    assert sums.item() == 9 * 2 + 7 * 3
    assert ops.requantize(sums, bias=[10], target=preset).item() == 49
    with pytest.raises(bx.TargetError, match="bias"):
        ops.requantize(sums, target=preset)
    with pytest.raises(bx.TargetError, match=r"bx\.ops\.model"):
        ops.matmul(a, b, [10], a_zero_point=4, target=preset)
    for early, late in (([10], None), (None, [10])):
        chain = ops.model(
            lambda x, early=early, late=late: ops.requantize(
                ops.matmul(x, b, early, a_zero_point=4), bias=late
            ),
            a,
        )
        assert chain.compile(preset).run(a)[0].item() == 5 * 2 + 3 * 3 + 10


def test_wide_accumulators_and_small_multipliers_do_not_wrap_unseen():
    wide = bx.Target(accumulator={"bits": 48}, multiplier={"bits": 16})
    sums = np.array([2**40, 2**33])
    assert ops.requantize(sums, scale=2**-35, target=wide).tolist() == [32, 0]
    with pytest.raises(bx.TargetError, match="64"):
        ops.requantize(sums, scale=2**-30, target=wide.replace({"multiplier.bits": 32}))
    with pytest.raises(bx.TargetError, match=r"raise accumulator\.bits"):
        ops.requantize(sums, scale=2**-35)
    small = {"accumulator": np.int32([1000, -1000]), "multiplier": 3, "shift": 8}
    with pytest.raises(bx.TargetError, match="single-rounding"):
        ops.requantize(**small)
    assert ops.requantize(**small, target=bx.Target(rescale="single-rounding")).tolist() == [12, -12]


@pytest.mark.parametrize(("stride", "taps", "crop"), [(2, 3, 1), (4, 8, 2), (3, 2, 0), (5, 5, 4)])
def test_a_transposed_convolution_scatters_each_pixel(stride, taps, crop):
    rng = np.random.default_rng(stride)
    x, weights = (rng.integers(-128, 128, shape, np.int8) for shape in ((2, 3, 4, 5), (17, taps, taps, 5)))
    whole = np.zeros((2, 2 * stride + taps, 3 * stride + taps, 17), np.int64)
    for row, column in np.ndindex(3, 4):
        patch = np.einsum("nc,oyxc->nyxo", x[:, row, column] - np.int64(5), weights)
        whole[:, row * stride :, column * stride :][:, :taps, :taps] += patch
    sums = ops.conv2d_transpose(x, weights, stride=stride, padding=((crop, 0), (0, crop)), x_zero_point=5)
    bx.assert_equal(sums, whole[:, crop:, : whole.shape[2] - crop])


def test_requantizing_no_channels():
    assert ops.requantize(np.zeros((3, 0), np.int32), scale=0.5).shape == (3, 0)
