"""One call of `bx.ops` or of a dialect, on one thread, beside NumPy or the original, with equal results."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from benches.support import best_milliseconds
from bitexact import ops
from bitexact.dialects import caffe2, qnn, tensorflow, tensorquant
from bitexact.ops import kept
from tests.frameworks.children import Framework, require_framework
from tests.frameworks.equality import assert_same

SIZES = {"small": 32, "large": 512}

pytestmark = pytest.mark.benchmark(max_time=0.1, min_rounds=3)


def codes(*shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def reals(*shape):
    return np.random.default_rng(shape).normal(0, 1, shape).astype(np.float32)


def product(a, b):
    """Exact, and far faster than NumPy's integer product."""
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)


def matmul(n):
    a, b = codes(n, n + 5), codes(n + 5, n - 3)
    return lambda: ops.matmul(a, b), lambda: product(a, b)


def conv2d(n):
    x, weights = codes(1, n // 8 + 5, n // 8 + 5, 24), codes(n // 8 + 3, 3, 3, 24)

    def by_patches():
        patches = sliding_window_view(x, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
        sums = product(patches.reshape(-1, weights[0].size), weights.reshape(len(weights), -1).T)
        return sums.reshape(*patches.shape[:3], -1)

    return lambda: ops.conv2d(x, weights), by_patches


def depthwise_conv2d(n):
    x, weights = codes(1, n // 8 + 5, n // 8 + 5, 72), codes(1, 3, 3, 72)

    def by_taps():
        wide, size = x.astype(np.int32), x.shape[1] - 2
        return sum(wide[:, i : i + size, j : j + size] * weights[0, i, j] for i, j in np.ndindex(3, 3))

    return lambda: ops.depthwise_conv2d(x, weights), by_taps


def rescaled(sums, shift=38):
    return np.clip((sums.astype(np.int64) * 2**30 + (1 << shift - 1)) >> shift, -128, 127).astype(np.int8)


def requantize(n):
    sums = (reals(n, n) * 10_000).astype(np.int32)
    return lambda: ops.requantize(sums, 2**-8, target="tosa"), lambda: rescaled(sums)


def quantize(n):
    x = reals(n, n)

    def in_numpy():
        scaled = (x / np.float32(0.02)).astype(np.float64)
        return np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -128, 127).astype(np.int8)

    return lambda: ops.quantize(x, 0.02), in_numpy


def qnn_dense(n):
    x, weights = codes(n, n + 5), codes(n - 3, n + 5)
    return (
        lambda: qnn.dense(x, weights, 7, -2, 0.1, 0.2, units=len(weights)),
        lambda: product(x - np.float64(7), weights.T + np.float64(2)),
    )


def qnn_requantize(n):
    sums = (reals(n, n) * 10_000).astype(np.int32)
    return lambda: qnn.requantize(sums, 1.0, 0, 256.0, 0, rounding="UPWARD"), lambda: rescaled(sums)


def caffe2_int8_fc(n):
    x, weights, bias = codes(n, n + 5, dtype=np.uint8), codes(n - 3, n + 5, dtype=np.uint8), np.arange(n - 3)
    tensors = (x, 1.0, 120), (weights, 1.0, 128), (bias.astype(np.int32), 1.0, 0)

    def in_numpy():
        sums = product(x - np.float64(120), weights.T - np.float64(128)) + bias
        return np.clip(np.rint(sums.astype(np.float32) * np.float32(2**-11)) + 128, 0, 255)

    return lambda: caffe2.Int8FC(*tensors, 2048.0, 128, engine="DNNLOWP").data, in_numpy


def tensorquant_quantizer(n):
    x, quantizer = reals(n, n), tensorquant.FixedPointQuantizer_down(8, 4)
    return lambda: quantizer(x), lambda: np.clip(np.floor(x.astype(np.float64) * 16), -128, 127) / 16


JOBS = {
    "ops.matmul": matmul,
    "ops.conv2d": conv2d,
    "ops.depthwise_conv2d": depthwise_conv2d,
    "ops.requantize": requantize,
    "ops.quantize": quantize,
    "qnn.dense": qnn_dense,
    "qnn.requantize": qnn_requantize,
    "caffe2.Int8FC": caffe2_int8_fc,
    "tensorquant's quantizer": tensorquant_quantizer,
}


@pytest.mark.parametrize("contender", ["bitexact", "NumPy", "a first call"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", JOBS)
def test_beside_numpy(race, name, size, contender):
    ours, in_numpy = JOBS[name](SIZES[size])

    def planning():
        kept._kept.clear()
        ours()

    if contender == "bitexact":
        assert np.array_equal(ours(), in_numpy())
    work = {"bitexact": ours, "NumPy": in_numpy, "a first call": planning}[contender]
    race("Single operators", f"{name}, {size}", contender, work)


def unsigned(*shape):
    return codes(*shape, dtype=np.uint8)


RANGES = -1.0, 2.0, -0.5, 0.25
TENSORFLOW = {
    "quantize_v2": lambda n: (reals(n, n), -2.0, 3.0, "qint8", "MIN_FIRST"),
    "fake_quant_with_min_max_args": lambda n: (reals(n, n), -2.0, 3.0),
    "quantized_mat_mul": lambda n: (unsigned(n, n + 5), unsigned(n + 5, n - 3), *RANGES),
    "quantized_conv2d": lambda n: (
        unsigned(1, n // 8 + 5, n // 8 + 5, 24),
        unsigned(3, 3, 24, n // 8 + 3),
        *RANGES,
        [1, 1, 1, 1],
        "SAME",
    ),
}


@pytest.fixture(scope="module")
def original():
    require_framework("tensorflow")
    child = Framework("tensorflow")  # of its own, since threads can be set only at the start
    child("hold", {}, 1)
    return child


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", TENSORFLOW)
def test_beside_tensorflow(note, original, name, size):
    """TensorFlow is timed in its own process, on tensors that it holds already."""
    arguments, table = TENSORFLOW[name](SIZES[size]), "The TensorFlow dialect (best time, ms)"
    assert_same(getattr(tensorflow, name)(*arguments), original(name, *arguments))
    note(
        table,
        f"{name}, {size}",
        "bitexact",
        best_milliseconds(lambda: getattr(tensorflow, name)(*arguments), 30),
    )
    note(table, f"{name}, {size}", "TensorFlow", original("best_milliseconds", name, arguments, 30))
