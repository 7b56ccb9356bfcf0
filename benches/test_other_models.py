"""Stateful and int16x8 models beside each of LiteRT's settings, and ONNX models beside ONNX Runtime."""

import functools
import importlib.util

import pytest

import bitexact as bx
from benches import by_hand, test_models
from tests.support.requirements import require
from tests.test_corpus import BEYOND, INT16_MODELS, STATEFUL_MODELS
from tests.test_onnx_models import CORPUS

pytestmark = test_models.pytestmark


def runnable(names):
    return [name for name in names if (name, test_models.TARGET) not in BEYOND]


def inference(corpus, name, contender):
    if contender != "bitexact":
        return test_models.inference(corpus, name, contender, 1)
    model, inputs = test_models.loaded(corpus, name)
    return functools.partial(model.compile(test_models.TARGET).run, *inputs)


@pytest.mark.parametrize("contender", ["bitexact", *by_hand.RESOLVERS])
@pytest.mark.parametrize("name", runnable(STATEFUL_MODELS))
def test_stateful(race, corpus, name, contender):
    race("Stateful models", name, contender, inference(corpus, name, contender))


@pytest.mark.parametrize("contender", ["bitexact", *by_hand.RESOLVERS])
@pytest.mark.parametrize("name", runnable(INT16_MODELS))
def test_int16x8(race, corpus, name, contender):
    race("int16x8 models", name, contender, inference(corpus, name, contender))


def onnx_runtime(content, feeds):
    """One thread, and the runtime's default optimizations."""
    require(importlib.util.find_spec("onnxruntime"), "onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


@pytest.mark.parametrize("contender", ["bitexact", "ONNX Runtime"])
@pytest.mark.parametrize("name", CORPUS)
def test_onnx(race, corpus, name, contender):
    model = bx.load(corpus / "models" / f"{name}.onnx", {0: CORPUS[name][0]})
    ((x,),) = bx.Stimuli.random(model, 1).take(0, 1)
    if contender == "bitexact":
        sim = model.compile()
        race("ONNX models", name, contender, lambda: sim.run(x))
    else:
        race("ONNX models", name, contender, onnx_runtime(model.content, {model.inputs[0].name: x}))
