"""What `emulate` costs against TensorFlow's own part: the two float passes, alone and end to end.

The kernels, the replay with its exact sums, the causes, the statistics and all compiling count as ours.
`emulate` does those beside the float passes, so its time is given as it runs and also on one thread.
TensorFlow's import is in none of the times.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec

import pytest

import bitexact as bx
from tests.support.requirements import require

STIMULI = {
    "mlperf_ad": 30000,
    "mlperf_kws": 1500,
    "mlperf_resnet8": 800,
    "mlperf_vww": 400,
    "mobilenet_v2_int8": 20,
}
ROUNDS = 3


def at_once(_, function, *arguments):
    future = Future()
    future.set_result(function(*arguments))
    return future


@pytest.mark.parametrize("name", STIMULI)
def test_emulate_against_tensorflow_alone(name, corpus, note, monkeypatch):
    require(find_spec("tensorflow"), "TensorFlow")
    from bitexact.compare.emulation.floats import FloatLayer

    model = bx.load(corpus / "models" / f"{name}.tflite")
    stimuli = bx.Stimuli.random(model, STIMULI[name]).take(0, STIMULI[name])
    bx.emulate(model, *(values[:1] for values in stimuli))
    run, in_tensorflow = FloatLayer.run, []

    def timed(*arguments):
        start = time.perf_counter()
        results = run(*arguments)
        in_tensorflow.append(time.perf_counter() - start)
        return results

    def whole():
        start = time.perf_counter()
        assert bx.emulate(model, *stimuli)
        return time.perf_counter() - start

    def one_round():
        in_tensorflow.clear()
        as_it_runs = whole()
        with monkeypatch.context() as patched:
            patched.setattr(FloatLayer, "run", timed)
            patched.setattr(ThreadPoolExecutor, "submit", at_once)
            on_one_thread = whole()
        return sum(in_tensorflow), as_it_runs, on_one_thread

    rounds = zip(*(one_round() for _ in range(ROUNDS)), strict=True)
    for contender, seconds in zip(["TensorFlow's part", "emulate", "on one thread"], rounds, strict=True):
        note("Float emulation (s)", f"{name}, {STIMULI[name]:,} stimuli", contender, min(seconds))
