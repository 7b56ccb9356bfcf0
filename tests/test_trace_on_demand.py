"""What a trace computes only when asked is still of the run that made it."""

import pickle

import numpy as np
import pytest

import bitexact as bx

CODES = np.array([[-300, -128, 5, 127, 300, 301]], np.int32)


def doubling():
    return bx.ops.model(lambda x: bx.ops.requantize(x, scale=2.0, zero_point=1), CODES.astype(np.int16))


@pytest.mark.parametrize("stacked", [False, True])
def test_changed_arrays_and_later_traces_leave_it_alone(stacked):
    sim = doubling().compile()
    trace_of = sim.trace_many if stacked else sim.trace
    x = (CODES[None] if stacked else CODES).astype(np.int16)
    expected = 2 * x.astype(np.int32) + 1
    first = trace_of(x)
    for array in (x, *first.tensors.values()):
        array[...] = 0
    second = trace_of(x, layers=[0])
    del sim, trace_of
    assert second.layers[0].saturations == 0
    assert first.layers[0].saturations == 5
    bx.assert_equal(first.layers[0].before_clamp, expected)


def test_a_trace_can_be_pickled():
    trace = doubling().compile().trace(CODES.astype(np.int16))
    layer = pickle.loads(pickle.dumps(trace)).layers[0]
    assert (layer.saturations, layer.before_clamp.tolist()) == (5, (2 * CODES + 1).tolist())


def test_a_trace_of_no_layers_has_nothing():
    layer = doubling().compile().trace(CODES.astype(np.int16), layers=[]).layers[0]
    assert (layer.before_clamp, layer.wraps, layer.saturations) == (None, 0, 0)
