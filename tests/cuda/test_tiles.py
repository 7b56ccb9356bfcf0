"""Each convolution kernel at sizes around its tile, with a check that it is the one that ran."""

import itertools
from functools import partial

import numpy as np
import pytest

import bitexact as bx
from bitexact.backends.cuda.convolutions import PIXELS
from bitexact.backends.cuda.device import Device
from bitexact.backends.cuda.tiles import LARGE, MEDIUM, NARROW, SHORTEST_LARGE_FILTER
from tests.cuda.comparison import assert_equals_cpu, codes
from tests.cuda.networks import Network
from tests.support.comparison import assert_same_array

pytestmark = pytest.mark.usefixtures("cupy")


def assert_ran(launched, name, **macros):
    (kernel,) = (kernel for kernel in launched[-1] if kernel.name in ("gemm", "depthwise", "ordered"))
    assert kernel.name == name
    for macro, value in macros.items():
        assert f"#define {macro} {int(value)}\n" in kernel.source


def check(network, stimuli=1):
    trace = assert_equals_cpu(network.model(), network.stimuli(stimuli), traced=False)
    assert trace.layers[0].saturations <= trace.layers[0].accumulator.size // 2 + 1, (
        "the clamp hides too much"
    )


def around(size):
    return size - 1, size, size + 1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("tile", "channel_counts"),
    [(NARROW, (1, 31, 32, 65)), (MEDIUM, (33, 64, 127, 132))],
    ids=["narrow", "medium"],
)
def test_ragged_matrices(tile, channel_counts, dtype, path, launched):
    # Up to more tiles than the pipeline has stages, in chunks of 4 and of 16 bytes.
    depths = (1, 16, *around(tile.depth), 2 * tile.depth, 3 * tile.depth + 16, 5 * tile.depth - 4)
    rows = itertools.cycle((1, *around(tile.rows), 2 * tile.rows + 3))
    for depth, channels in itertools.product(depths, channel_counts):
        check(Network((next(rows), depth), dtype).dense(channels))
        assert_ran(launched, "gemm", TILE_COLUMNS=tile.columns, USES_MMA=path == "mma")


def test_ragged_large_tiles(launched):
    hardware = Device().hardware
    if hardware.path != "mma" or hardware.shared_bytes < LARGE.shared_bytes:
        pytest.skip("this GPU does not use the large tile")
    depths = [SHORTEST_LARGE_FILTER + extra for extra in (0, 16, LARGE.depth + 112)]
    networks = [
        Network((rows, depth)).dense(channels)
        for rows, depth, channels in zip(around(LARGE.rows), depths, (255, 256, 420), strict=True)
    ]
    for network in (*networks, Network((1, 13, 11, 128)).conv(212, 3, 2)):
        check(network)
        assert_ran(launched, "gemm", TILE_COLUMNS=LARGE.columns)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("depth", "size", "stride"), [(3, 3, 2), (3, 7, 2), (24, 1, 2), (16, 3, 1), (48, 2, 1)]
)
def test_tiles_that_span_padded_images_and_stimuli(depth, size, stride, dtype, path, launched):
    check(Network((2, 9, 7, depth), dtype).conv(20, size, stride), stimuli=5)
    assert_ran(
        launched, "gemm", CHUNK={3: 4, 24: 8}.get(depth, 16), CENTRED=dtype == "uint8", USES_MMA=path == "mma"
    )


@pytest.mark.parametrize(
    ("size", "stride", "dtype"), [(3, 1, "int8"), (3, 2, "uint8"), (5, 2, "int8"), (7, 1, "int8")]
)
def test_ragged_depthwise_rows(size, stride, dtype, launched):
    for width, channels in itertools.product((*around(2 * PIXELS), 13, 19), (4, 36)):
        check(Network((2, 5, width, channels), dtype).depthwise(size, stride), stimuli=3)
        assert_ran(launched, "depthwise", FILTER_WIDTH=size, STRIDE=stride)


@pytest.mark.parametrize(("dtype", "kernel"), [("int8", "gemm"), ("uint8", "gemm"), ("int16", "ordered")])
@pytest.mark.parametrize("weight_sets", [(), (2,)], ids=["one set", "a set for each image"])
@pytest.mark.parametrize("computed", [False, True], ids=["constant", "computed"])
def test_sets_of_weights(computed, weight_sets, dtype, kernel, launched):
    rng = np.random.default_rng(0)
    a, b = codes(rng, (3, 2, 131, 70), dtype), codes(rng, (3, *weight_sets, 70, 35), dtype)

    def multiply(a, weights=b[0]):
        return bx.ops.batch_matmul(
            a, weights, np.arange(35), a_zero_point=9, b_zero_point=0 if dtype == "int16" else 17
        )

    stimuli = [a, b] if computed else [a]
    assert_equals_cpu(bx.ops.model(multiply, *(array[0] for array in stimuli)), stimuli, traced=False)
    assert_ran(launched, kernel)


@pytest.mark.usefixtures("path")
def test_sums_wrap_past_32_bits(launched):
    a, b = np.full((1, 2, 70_000), 255, np.uint8), np.full((70_000, 3), -128, np.int8)
    trace = assert_equals_cpu(bx.ops.model(lambda a: bx.ops.matmul(a, b), a[0]), [a], traced=False)
    assert trace.layers[0].overflows == 6
    assert_ran(launched, "gemm")


def test_single_operators_take_the_back_end(launched):
    rng = np.random.default_rng(0)
    x, weights = codes(rng, (1, 4, 5, 6), "int8"), codes(rng, (7, 3, 3, 6), "int8")
    options = {"stride": 2, "padding": "SAME", "x_zero_point": -3}
    actual = bx.ops.conv2d_transpose(x, weights, backend="cuda", **options)
    assert_same_array(actual, bx.ops.conv2d_transpose(x, weights, **options), "the accumulator")
    assert_ran(launched, "gemm")


@pytest.mark.parametrize(("bits", "word"), [(16, "int32_t"), (31, "int32_t"), (32, "int64_t")])
def test_ragged_ordered_sums_keep_to_32_bits_only_where_those_suffice(bits, word, launched):
    """The biases start each sum at an end of its register, and half of the products push it further."""
    rng = np.random.default_rng(0)
    target = bx.Target(accumulator={"bits": bits, "overflow": "saturate"})
    for rows, channels in zip((5, 7, 8, 9), (7, 8, 9, 21), strict=True):
        a, b = codes(rng, (3, rows, 19), "int8"), codes(rng, (19, channels), "int8")
        bias = rng.choice([-(2 ** (bits - 1)), 2 ** (bits - 1) - 1], channels).astype(np.int32)
        model = bx.ops.model(partial(bx.ops.matmul, b=b, bias=bias), a[0])
        assert assert_equals_cpu(model, [a], target).layers[0].overflows
        assert_ran(launched, "ordered", RUN=8, PIXELS=4)
        assert f"using chain_word = {word};" in launched[-1][-1].source
