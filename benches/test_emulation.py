"""What `emulate` costs against TensorFlow's own part: the two float passes, alone and end to end.

The kernels, the replay with its exact sums, the causes, the statistics and all compiling count as ours.
`emulate` does those beside the float passes, so its time is given as it runs and also on one thread.
TensorFlow's import is in none of the times.
"""

import time
from concurrent.futures import ThreadPoolExecutor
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

    as_it_runs = whole()
    monkeypatch.setattr(FloatLayer, "run", timed)
    monkeypatch.setattr(ThreadPoolExecutor, "map", lambda _, function, items: map(function, items))
    on_one_thread = whole()
    figures = {"TensorFlow's part": sum(in_tensorflow), "emulate": as_it_runs, "on one thread": on_one_thread}
    for contender, seconds in figures.items():
        note("Float emulation (s)", f"{name}, {STIMULI[name]:,} stimuli", contender, seconds)
