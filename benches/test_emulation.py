"""What `emulate` costs beyond TensorFlow's own part: its two float passes, each layer alone and end to end.

The kernels, the replay with its exact sums, the causes, the statistics and all compiling count as ours.
Times are CPU seconds, and leave out TensorFlow's import.
"""

import time
from importlib.util import find_spec

import pytest

import bitexact as bx
from bitexact.compare.emulation import emulate
from tests.support.requirements import require

STIMULI = {
    "mlperf_ad": 20000,
    "mlperf_kws": 1000,
    "mlperf_resnet8": 500,
    "mlperf_vww": 250,
    "mobilenet_v2_int8": 16,
}


@pytest.mark.parametrize("name", STIMULI)
def test_emulate_against_tensorflow_alone(name, corpus, note, monkeypatch):
    require(find_spec("tensorflow"), "TensorFlow")
    from bitexact.compare.emulation.floats import FloatLayer

    run, in_tensorflow = FloatLayer.run, []

    def timed(*arguments):
        start = time.process_time()
        results = run(*arguments)
        in_tensorflow.append(time.process_time() - start)
        return results

    monkeypatch.setattr(FloatLayer, "run", timed)
    model = bx.load(corpus / "models" / f"{name}.tflite")
    stimuli = bx.Stimuli.random(model, STIMULI[name]).take(0, STIMULI[name])
    emulate(model, *(values[:1] for values in stimuli))
    in_tensorflow.clear()
    start = time.process_time()
    report = emulate(model, *stimuli)
    whole = time.process_time() - start
    case = f"{name}, {STIMULI[name]:,} stimuli"
    note("Float emulation (CPU s)", case, "TensorFlow's part", sum(in_tensorflow))
    note("Float emulation (CPU s)", case, "emulate", whole)
    assert report.explained
