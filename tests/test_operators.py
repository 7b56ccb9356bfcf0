"""Every CPU path and thread count against the oracle, on generated models."""

import itertools

import numpy as np
import pytest

import bitexact as bx
from tests.oracle import evaluate
from tests.oracle.presets import PRESETS
from tests.support.cases import FAMILIES, cases_of
from tests.support.comparison import assert_same_array, assert_same_tensors, assert_same_values, check_each

CPU_PATHS = ("portable", "avx2", "avx512-vnni", "neon-dot")
THREAD_COUNTS = (1, 3)


@pytest.fixture(params=CPU_PATHS)
def cpu_path(request):
    # Not `require`: CI cannot choose its processor.
    if request.param not in bx.cpu_paths():
        pytest.skip(f"this processor cannot run the {request.param} path")
    return request.param


def assert_same_outputs(outputs, case, tensors):
    for output, tensor in zip(outputs, case.graph.outputs, strict=True):
        index = case.graph.index(tensor)
        assert_same_array(output, tensors[index], f"output tensor {index}")


def assert_same_layer(actual, expected, preset):
    scales_in_float = actual.operator == "FULLY_CONNECTED" and preset in ("litert-2.4", "litert-2.3")
    assert_same_values(actual.accumulator, expected.accumulator, "the accumulator")
    if scales_in_float:
        assert (actual.multiplier, actual.shift, actual.scale.shape) == (None, None, (len(expected.shift),))
    else:
        assert_same_values(actual.multiplier, expected.multiplier, "the multiplier")
        assert_same_values(actual.shift, expected.shift, "the shift")
    assert_same_values(actual.before_clamp, expected.before_clamp, "the value before the clamp")
    assert_same_values(actual.overflows, expected.overflows, "the count of overflows")
    assert_same_values(actual.saturations, expected.saturations, "the count of saturations")


def test_every_cpu_path_is_tested():
    assert "portable" in bx.cpu_paths()
    assert set(bx.cpu_paths()) <= set(CPU_PATHS)


@pytest.mark.parametrize("family", FAMILIES)
def test_run_and_trace_equal_the_oracle(family, cpu_path):
    # The older presets differ from these two in lowering alone, so one path is enough for them.
    presets = list(PRESETS.items())[: None if cpu_path == "portable" else 2]
    settings = list(zip(presets, itertools.cycle(THREAD_COUNTS)))

    def check(case):
        model = bx.load(case.model)
        for (preset, arithmetic), threads in settings:
            expected = case.expected(arithmetic)
            try:
                sim = model.compile(preset, threads=threads, cpu_path=cpu_path)
                assert sim.cpu_path == cpu_path
                trace = sim.trace(*case.inputs)
                for position, layer in expected.layers.items():
                    assert_same_layer(trace.layers[position], layer, preset)
                assert_same_tensors(trace.tensors, expected.tensors)
                assert_same_outputs(sim.run(*case.inputs), case, expected.tensors)
            except AssertionError as error:
                raise AssertionError(f"{preset}, {threads} threads: {error}") from error

    check_each(cases_of(family), check)


@pytest.mark.parametrize("family", FAMILIES)
def test_run_many_equals_the_oracle(family, cpu_path):
    def check(case):
        # Rotating an input keeps its values legal, which matters for indices.
        stimuli = [[np.roll(array, offset) for array in case.inputs] for offset in range(4)]
        expected = [evaluate(case.graph, inputs, PRESETS["tflite-micro"]).tensors for inputs in stimuli]
        stacked = {index: np.stack([tensors[index] for tensors in expected]) for index in expected[0]}
        for threads in THREAD_COUNTS:
            sim = bx.load(case.model).compile("tflite-micro", threads=threads, cpu_path=cpu_path)
            assert_same_outputs(sim.run_many(*map(np.stack, zip(*stimuli, strict=True))), case, stacked)

    check_each(cases_of(family)[::5], check)
