"""The presets of LiteRT's optimized kernels and of XNNPACK, against the live runtime."""

import functools
import re
from collections import Counter

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__

import bitexact as bx
from tests.support import model_editing
from tests.support.cases import cases_of
from tests.support.cases_lanes import cases_on_lanes
from tests.support.comparison import assert_same_array, assert_same_tensors, check_each
from tests.support.runtime_gaps import gaps_of
from tests.support.runtimes import produced_tensors, require_runtime
from tests.test_corpus import (
    INT8_MODELS,
    UINT8_MODELS,
    UNTIL,
    as_the_runtime_needs,
    random_inputs,
    read_model,
)

RUNTIMES = {"litert-optimized": "litert-2.4-optimized", "xnnpack": "litert-2.4-xnnpack"}
MACS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# Where the reference kernels give other results. For the other claimed operators they give the same.
OWN_RULES = {
    "litert-optimized": {*MACS, "ADD", "MUL", "MEAN", "QUANTIZE", "DEQUANTIZE"},
    "xnnpack": {*MACS, "ADD", "SUB", "MUL", "QUANTIZE", "MAX_POOL_2D", "RESIZE_BILINEAR"},
}
# This MUL's output scale is 3e-35. C leaves a shift that long undefined, and the kernels disagree on it.
UNDEFINED_FROM = {"traffic_convlstm_uint8": 75}
SLOW_MODELS = ("deeplab_v3_int8", "kws_lstm_unrolled")


def claimed_operators(preset):
    claim = re.search(r"uint8: (.*?)\.", bx.Target.load(preset).evidence)[1]
    return re.findall(r"[A-Z][A-Z_0-9]+", claim)


def is_modelled(preset, kind, dtype):
    if kind == "RESIZE_BILINEAR":
        return preset == "xnnpack" or dtype == "int8"
    return kind != "SOFTMAX" and (preset, kind) != ("xnnpack", "MEAN")


def wraps_in_xnnpack(case):
    """Its AVX-512 kernels add a negative zero point to -2^31 and give 127. Its AVX2 kernels saturate."""
    negative_zero_point = "wrapping shift" in case.name and case.operator.outputs[0].zero_point < 0
    return negative_zero_point and __cpu_features__.get("AVX512F")


def runs(preset, case):
    kind = case.operator.kind
    crashes = kind == "DEPTHWISE_CONV_2D" and "no bias" in case.name
    refused = preset == "xnnpack" and "differing quantization" in case.name
    wraps = preset == "xnnpack" and wraps_in_xnnpack(case)
    modelled = is_modelled(preset, kind, case.operator.inputs[0].dtype)
    return modelled and not (crashes or refused or wraps or gaps_of("litert-2.4", case))


@functools.cache
def cases_for(kind):
    return [*cases_of(kind), *cases_on_lanes(kind)]


@pytest.mark.parametrize(
    ("preset", "kind"), [(preset, kind) for preset in RUNTIMES for kind in claimed_operators(preset)]
)
def test_claimed_operator_equals_the_runtime(preset, kind):
    runtime, seen = require_runtime(RUNTIMES[preset]), Counter()

    def check(case):
        file, dtype = case.model, case.operator.inputs[0].dtype
        if (kind, dtype) == ("DEPTHWISE_CONV_2D", "uint8"):
            file = model_editing.with_single_scales_on_axis_0(file)  # or XNNPACK passes the layer over
        taken = runtime.run_delegated(file, case.inputs) if preset == "xnnpack" else {}
        (expected,) = (taken or runtime.run(file, case.inputs)).values()
        model = bx.load(file)
        sim = model.compile(preset)
        assert_same_array(sim.run(*case.inputs)[0], expected, "the output")
        if taken or preset != "xnnpack":
            seen[dtype] += 1
            if not seen["reference fails"]:
                reference = model.compile("litert-2.4").run(*case.inputs)[0]
                seen["reference fails"] = not np.array_equal(reference, expected)

    check_each([case for case in cases_for(kind) if runs(preset, case)], check)
    for dtype in ("int8", "uint8"):
        assert seen[dtype] >= 9 or not is_modelled(preset, kind, dtype)
    assert bool(seen["reference fails"]) == (kind in OWN_RULES[preset])


@pytest.mark.parametrize("preset", RUNTIMES)
@pytest.mark.parametrize("name", [name for name in (*INT8_MODELS, *UINT8_MODELS) if name not in SLOW_MODELS])
def test_published_model_equals_the_runtime_up_to_its_first_unmodelled_layer(corpus, name, preset):
    runtime = require_runtime(RUNTIMES[preset])
    file = as_the_runtime_needs(read_model(corpus, name, preset), name, preset)
    operators = bx.load(file).operators[: (UNTIL | UNDEFINED_FROM).get(name)]
    dtype = "uint8" if name in UINT8_MODELS else "int8"
    stop = next((op.index for op in operators if not is_modelled(preset, op.kind, dtype)), len(operators))
    file = model_editing.section(file, 0, stop)
    model = bx.load(file)
    inputs = random_inputs(model)
    if preset == "xnnpack":
        assert runtime.run_delegated(file, inputs)
        kept = [tensor.index for tensor in model.outputs]
    else:
        kept = produced_tensors(file)
    expected = runtime.run(file, inputs, kept)
    assert_same_tensors(model.compile(preset).trace(*inputs).tensors, expected)
    if name == "mobilenet_v2_int8":  # Behind a RELU, smaller models can hide the roundings.
        with pytest.raises(AssertionError, match="differs"):
            assert_same_tensors(model.compile("litert-2.4").trace(*inputs).tensors, expected)


def test_a_trace_counts_each_saturation_once_across_lanes_and_tail():
    # Four times 127 passes int8 in all 13 channels: 8 in the lanes and 5 in the tail.
    def network(x):
        return bx.ops.requantize(x, 4.0, like="DEPTHWISE_CONV_2D")

    x = np.full((2, 13), 127, np.int8)
    layer = bx.ops.model(network, x).compile("litert-optimized").trace(x).layers[0]
    assert layer.saturations == 26
    assert (layer.before_clamp == 508).all()
