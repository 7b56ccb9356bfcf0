"""The kernels that only larger layers reach, against the oracle, at the limits of their proofs."""

from operator import mul

import numpy as np
import pytest

import bitexact as bx
from bitexact import ops
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu import convolutions, executable, winograd
from tests.oracle.presets import TFLITE_MICRO
from tests.oracle.rounding import fit
from tests.oracle.windows import image_windows
from tests.support.cases_draw import Draw
from tests.support.cases_mac import large_layers
from tests.support.comparison import assert_same_values, check_each
from tests.test_operators import assert_same_layer, assert_same_outputs

pytestmark = pytest.mark.parametrize("path", bx.cpu_paths())


@pytest.fixture(scope="module")
def cases():
    return list(large_layers(Draw(0)))


@pytest.fixture
def kernels(monkeypatch, path):
    """Those that are chosen, on this path. Every layer is also split among the threads."""
    chosen, choose = [], convolutions.choose_sum

    def recording(*arguments, **options):
        chosen.append(choose(*arguments, **options))
        return chosen[-1]

    monkeypatch.setattr(convolutions, "choose_sum", recording)
    monkeypatch.setenv(executable.PATH_VARIABLE, path)
    for module in (convolutions, executable):
        monkeypatch.setattr(module, "WORTH_THREADS", 0)
    return chosen


def has_winograd(path):
    return c.paths()[path] == c.BX_NO_BYTES


def exact_sums(image, filters, padding):
    """Of one image, in Python's integers."""
    pixels, flat = image.tolist(), filters.reshape(len(filters), -1).tolist()
    windows = image_windows(
        image.shape[:2], filters.shape[1:3], {"padding": padding, "stride_h": 1, "stride_w": 1}
    )

    def sums(taps):
        patch = [value for tap in taps for value in (pixels[tap[0]][tap[1]] if tap else [0] * image.shape[2])]
        return [sum(map(mul, patch, weights)) for weights in flat]

    return np.array([[sums(taps) for taps in row] for row in windows])


@pytest.mark.parametrize("threads", [1, 3])
def test_large_layers_equal_the_oracle(cases, kernels, monkeypatch, path, threads):
    monkeypatch.setattr(winograd, "pays", lambda layer: True)

    def check(case):
        expected = case.expected(TFLITE_MICRO)
        sim = bx.load(case.model).compile("tflite-micro", threads=threads)
        if case.operator.kind == "CONV_2D":
            assert kernels[-1].code == (c.BX_SUM_WINOGRAD if has_winograd(path) else c.BX_SUM_BYTES)
        assert_same_outputs(sim.run(*case.inputs), case, expected.tensors)
        assert_same_layer(sim.trace(*case.inputs).layers[0], expected.layers[0], "tflite-micro")

    check_each(cases, check)
    assert any(kernel.weight_centres is not None for kernel in kernels) != has_winograd(path)


@pytest.mark.parametrize(
    ("weight", "reach", "by_patches"),
    [(3640, 2**29 - 1, True), (-3640, -(2**29), True), (3640, 2**29, False), (3641, 2**29 - 1, False)],
)
def test_winograd_stops_where_an_operand_or_a_sum_would_not_fit(kernels, path, weight, reach, by_patches):
    image = np.full((1, 8, 9, 16), 255, np.uint8)
    image[0, 5:, ::2] = 0
    filters = np.full((2, 3, 3, 16), weight, np.int16)
    bias = np.array([reach - 255 * weight * 9 * 16, 0], np.int32)
    expected = exact_sums(image[0], filters, "VALID") + bias
    assert reach in expected
    assert_same_values(ops.conv2d(image, filters, bias)[0], expected, "the sums")
    assert (kernels[-1].code == c.BX_SUM_WINOGRAD) == (by_patches and has_winograd(path))


@pytest.mark.parametrize("channels", [1, 16, 31, 40, 64, 65])
def test_bare_sums_in_blocks_of_every_shape(kernels, channels):
    rng = np.random.default_rng(channels)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((11, 5), (5, channels)))
    assert_same_values(ops.matmul(a, b), a.astype(np.int64) @ b, "the sums")


def test_winograd_wraps_a_narrow_accumulator(kernels, path):
    rng = np.random.default_rng(0)
    image, filters = (rng.choice(np.int8([-128, 127]), shape) for shape in ((1, 9, 8, 16), (3, 3, 3, 16)))
    target = bx.Target(accumulator={"bits": 17, "overflow": "wrap"})
    exact = exact_sums(image[0], filters, "SAME")
    expected = np.vectorize(lambda total: fit(int(total), 17, "wrap"))(exact)
    assert (expected != exact).any()
    sums = ops.conv2d(image, filters, padding="SAME", target=target)
    assert_same_values(sums[0], expected, "the sums")
    assert (kernels[-1].code == c.BX_SUM_WINOGRAD) == has_winograd(path)


@pytest.mark.parametrize("bits", [32, 33, 48])
@pytest.mark.parametrize(("weights", "depth"), [(np.int8([-128, 127]), 1101), (np.int16([-32767, 32767]), 7)])
def test_sums_beyond_32_bits(kernels, path, bits, weights, depth):
    rng = np.random.default_rng(1)
    a, b = rng.choice(np.int16([-32768, 32767]), (7, depth)), rng.choice(weights, (depth, 37))
    a[0], a[1], b[:, 0], b[:, -1] = -32768, 32767, *weights
    exact = exact_sums(a[None], b.T.reshape(-1, 1, 1, depth), "VALID")[0]
    expected = np.vectorize(lambda total: fit(int(total), bits, "wrap"), otypes=[np.int64])(exact)
    target = bx.Target(accumulator={"bits": bits, "overflow": "wrap"})
    sim = ops.model(lambda rows: [ops.matmul(rows, b)], a).compile(target)
    assert_same_values(sim.run(a)[0], expected, "the sums")
    layer = sim.trace(a).layers[0]
    assert_same_values(layer.accumulator, expected, "the traced sums")
    assert layer.overflows == np.count_nonzero(expected != exact)
    assert (layer.overflows > 0) == (bits < 48)
    assert kernels[-1].code == c.BX_SUM_WIDE
