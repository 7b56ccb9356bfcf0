"""The fused convolution: bias first against recorded TensorFlow 1.15, bias last against live TensorFlow 2."""

import numpy as np
import pytest

import bitexact as bx
from bitexact.backends.cpu import _kernels, convolutions
from bitexact.dialects.tensorflow import convert_layout, fused_conv2d_bias_activation
from tests.frameworks.cases import fused_cases, recorded
from tests.frameworks.children import require_framework
from tests.frameworks.equality import assert_same

CASES = fused_cases(per_channel=True)
SMALL = CASES["configuration 6, Relu"]


def bias_first(name):
    return recorded("tensorflow-1.15.0.npz", name, CASES[name])[0]


@pytest.mark.parametrize("name", fused_cases())
def test_bias_first(name):
    case = CASES[name]
    for cpu_path in bx.cpu_paths():
        assert_same(fused_conv2d_bias_activation(**case, cpu_path=cpu_path), bias_first(name))

    packed = {key: convert_layout(case[key], "NHWC", "NCHW_VECT_C") for key in ("conv_input", "side_input")}
    packed |= {
        "filter": convert_layout(case["filter"], "HWIO", "OIHW_VECT_I"),
        "filter_format": "OIHW_VECT_I",
    }
    packed |= {"strides": [1, *case["strides"][:3]], "data_format": "NCHW_VECT_C", "threads": 2}
    output = fused_conv2d_bias_activation(**case | packed)
    assert_same(convert_layout(output, "NCHW_VECT_C", "NHWC"), bias_first(name))


@pytest.mark.parametrize("name", CASES)
def test_bias_last(name):
    expected = require_framework("tensorflow")("fused_bias_last", **CASES[name])
    assert_same(fused_conv2d_bias_activation(**CASES[name], order="bias-last"), expected)


def test_the_ties_tell_the_orders_apart():
    bias_last = fused_conv2d_bias_activation(**CASES["decimal ties"], order="bias-last")
    assert np.count_nonzero(bias_last != bias_first("decimal ties")) > 50


def test_it_is_one_convolution_on_the_fast_kernel(monkeypatch):
    kernels, choose = [], convolutions.choose_sum

    def watched(*arguments, **keywords):
        kernels.append(choose(*arguments, **keywords))
        return kernels[-1]

    monkeypatch.setattr(convolutions, "choose_sum", watched)
    fused_conv2d_bias_activation(**CASES["configuration 1, Relu"])
    assert [kernel.code for kernel in kernels] in ([_kernels.BX_SUM_BYTES], [_kernels.BX_SUM_WINOGRAD])


def test_the_target_is_the_accumulator():
    x = np.full((1, 1, 1, 4), 100, np.int8)
    arguments = x, x.swapaxes(2, 3), [0.0], None, "VALID", 1 / 512
    narrow = bx.Target(accumulator={"bits": 16, "overflow": "saturate"})
    assert fused_conv2d_bias_activation(*arguments).item() == round(40000 / 512)
    assert fused_conv2d_bias_activation(*arguments, target=narrow).item() == round(32767 / 512)


def test_an_empty_batch():
    empty = {key: SMALL[key][:0] for key in ("conv_input", "side_input")}
    assert_same(fused_conv2d_bias_activation(**SMALL | empty), np.zeros((0, 3, 3, 16), np.int8))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("conv_input", SMALL["conv_input"][0]),
        ("conv_input", SMALL["conv_input"].view(np.uint8)),
        ("filter", SMALL["filter"][:, :, :4]),
        ("filter", SMALL["filter"][:0]),
        ("filter", np.zeros((20, 20, 8, 16), np.int8)),
        ("bias", SMALL["bias"][:3]),
        ("bias", SMALL["bias"] * np.nan),
        ("strides", [2, 1, 1, 1]),
        ("strides", [1, 0, 1, 1]),
        ("padding", None),
        ("conv_input_scale", [1.0] * 16),
        ("side_input_scale", np.inf),
        ("side_input", None),
        ("side_input", SMALL["side_input"][:1]),
        ("activation_mode", "Tanh"),
        ("data_format", "NCHW"),
        ("filter_format", "OIHW_VECT_I"),
        ("order", "cudnn"),
    ],
)
def test_refusals_name_the_argument(argument, value):
    with pytest.raises(bx.InputError, match=rf"\b{argument}\b"):
        fused_conv2d_bias_activation(**SMALL | {argument: value})
