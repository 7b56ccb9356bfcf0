"""Whole 8-bit models through Python, beside LiteRT's reference kernels and XNNPACK."""

import functools
import math
import sys

import pytest

import bitexact as bx
from benches import by_hand
from benches.support import best_milliseconds, python, require_litert
from tests.support import model_editing
from tests.test_corpus import INT8_MODELS, UINT8_MODELS, UNTIL, as_the_runtime_needs, read_model

TARGET = "litert-2.4"
MANY_MACS = 500_000
FEW_MACS = ("edsr", "hello_world", "magic_wand", "micro_speech", "mlperf_ad")
MODELS = sorted({*INT8_MODELS, *UINT8_MODELS} - {*FEW_MACS})
SMALL_TO_LARGE = ("mlperf_kws", "mlperf_resnet8", "mlperf_vww", "yolo_fastest_320", "mobilenet_v2_int8")
LARGEST = ("deeplab_v3_dm05_uint8", "deeplab_v3_int8", "mobilenet_v2_int8", "traffic_convlstm_uint8")

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=2, min_time=2e-4)


@functools.cache
def for_litert(corpus, name):
    """Without the custom operator at the end of some, which bitexact does not run either."""
    require_litert()
    content = as_the_runtime_needs(read_model(corpus, name, TARGET), name, TARGET)
    return model_editing.section(content, 0, UNTIL[name]) if name in UNTIL else content


@functools.lru_cache(1)
def loaded(corpus, name):
    model = bx.load(read_model(corpus, name, TARGET))
    return model, [stimuli[0] for stimuli in bx.Stimuli.random(model, 1).take(0, 1)]


def inference(corpus, name, contender, threads):
    model, inputs = loaded(corpus, name)
    if contender != "bitexact":
        return functools.partial(by_hand.inference(for_litert(corpus, name), contender, threads), *inputs)
    sim = model.compile(TARGET, threads=threads, until=UNTIL.get(name))
    assert (sum(layer.macs for layer in sim.layers) > MANY_MACS) == (name in MODELS)
    return functools.partial(sim.run, *inputs)


@pytest.mark.parametrize("contender", ["bitexact", "XNNPACK", "reference"])
@pytest.mark.parametrize("name", MODELS)
def test_one_thread(race, corpus, name, contender):
    race("sim.run above 0.5 million MACs, one thread", name, contender, inference(corpus, name, contender, 1))


@pytest.mark.parametrize("contender", ["bitexact", "XNNPACK"])
@pytest.mark.parametrize("name", MODELS)
def test_two_threads(race, corpus, name, contender):
    race(
        "sim.run above 0.5 million MACs, two threads", name, contender, inference(corpus, name, contender, 2)
    )


@pytest.mark.parametrize("contender", ["bitexact", "XNNPACK", "reference"])
@pytest.mark.parametrize("name", FEW_MACS)
def test_tiny_models(race, corpus, name, contender):
    race("sim.run on smaller models", name, contender, inference(corpus, name, contender, 1))


@pytest.mark.parametrize("contender", ["bitexact", "reference, keeping its tensors", "with before_clamp"])
@pytest.mark.parametrize("name", SMALL_TO_LARGE)
def test_trace(race, corpus, name, contender):
    model, inputs = loaded(corpus, name)
    if contender.startswith("reference"):
        made = [index for operator in model.operators for index in operator.outputs]
        work = functools.partial(by_hand.inference(for_litert(corpus, name), "reference", 1, made), *inputs)
    else:
        trace = functools.partial(model.compile(TARGET).trace, *inputs)
        work = trace if contender == "bitexact" else lambda: [layer.before_clamp for layer in trace().layers]
    race("A trace of every tensor and accumulator", name, contender, work)


@pytest.mark.benchmark(max_time=0.4, min_rounds=4)
@pytest.mark.parametrize("contender", ["bitexact", "XNNPACK"])
@pytest.mark.parametrize("name", ["mlperf_kws", "mobilenet_v2_int8", "kws_lstm_unrolled"])
def test_load_and_compile(race, note, corpus, name, contender):
    path, table = corpus / "models" / f"{name}.tflite", "Load and compile"
    if contender == "XNNPACK":
        require_litert()
        race(table, name, contender, lambda: by_hand.interpreter_of(path.read_bytes(), contender))
        return
    race(table, name, contender, lambda: bx.load(path).compile(TARGET))
    allowance = 30 * best_milliseconds(inference(corpus, name, contender, 1)) + 50
    note(f"{table} (best time, ms)", name, "30 inferences + 50 ms", allowance)


PEAK_MEMORY = """
import re, sys, pathlib, bitexact as bx
model = bx.load(sys.argv[1])
model.compile("litert-2.4", until=int(sys.argv[2])).run_many(*bx.Stimuli.random(model, 1).take(0, 1))
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def largest_live_set(sim):
    """The most bytes of activations that are needed at one time."""
    sizes, born, last_read = {}, {}, {tensor.index: len(sim.layers) for tensor in sim.outputs}
    for layer in sim.layers:
        for tensor in (*layer.inputs, *layer.outputs):
            if tensor.data is None:
                sizes[tensor.index] = tensor.dtype.itemsize * math.prod(tensor.shape)
                born.setdefault(tensor.index, layer.index)
                last_read[tensor.index] = max(last_read.get(tensor.index, 0), layer.index)
    return max(
        sum(size for index, size in sizes.items() if born[index] <= layer.index <= last_read[index])
        for layer in sim.layers
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", LARGEST)
def test_peak_memory(note, corpus, name, tmp_path):
    """A fresh process that loads, compiles and runs, beside 150 MB + 4 * (weights + live activations)."""
    path, until = tmp_path / "model.tflite", UNTIL.get(name)
    path.write_bytes(read_model(corpus, name, TARGET))
    model = bx.load(path)
    weights = sum(tensor.data.nbytes for tensor in model.graph.tensors if tensor.data is not None)
    allowance = 150 + 4 * (weights + largest_live_set(model.compile(TARGET, until=until))) / 1e6
    peak = python("-c", PEAK_MEMORY, path, until or len(model.operators))()
    note("Peak memory (MB)", name, "allowance", allowance)
    note("Peak memory (MB)", name, "bitexact", int(peak) * 1024 / 1e6)
