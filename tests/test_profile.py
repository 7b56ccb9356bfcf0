"""Per-layer profiles. No test asserts a time: only who is charged, and that the parts make the whole."""

import json

import numpy as np
import pytest

import bitexact as bx
from tests.support.commands import MODEL, STIMULI, assert_refused, bitexact
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant


def depthwise_between_reshapes():
    """Its depth multiplier makes the back end add a kernel of its own."""
    flat, image = Tensor((1, 2048), "int8", scale=1.0), Tensor((1, 32, 32, 2), "int8", scale=1.0)
    wide, out = Tensor((1, 30, 30, 4), "int8", scale=9.0), Tensor((1, 3600), "int8", scale=9.0)
    weights = constant(np.ones((1, 3, 3, 4), np.int8), scale=1.0)
    options = {"padding": "VALID", "stride_w": 1, "stride_h": 1, "depth_multiplier": 2}
    layers = [
        Operator("RESHAPE", [flat, int32_constant(image.shape)], [image]),
        Operator("DEPTHWISE_CONV_2D", [image, weights], [wide], options),
        Operator("RESHAPE", [wide, int32_constant(out.shape)], [out]),
    ]
    return bx.load(Graph(layers).to_bytes())


@pytest.mark.parametrize("threads", [1, 2])
def test_time_is_charged_to_the_layer_that_needs_the_work(threads):
    sim = depthwise_between_reshapes().compile(threads=threads)
    profile = sim.profile(np.ones((1, 2048), np.int8), runs=2)
    macs = 30 * 30 * 4 * 3 * 3
    assert [(layer.operator, layer.shape, layer.share, layer.macs) for layer in profile.layers] == [
        ("RESHAPE", (1, 32, 32, 2), 0, 0),
        ("DEPTHWISE_CONV_2D", (1, 30, 30, 4), 1, macs),
        ("RESHAPE", (1, 3600), 0, 0),
    ]
    assert [layer.rate for layer in profile.layers] == [None, macs / profile.seconds, None]


def test_a_profile_leaves_the_state_alone():
    model = bx.load(Graph([lstm_operator(LiveDraw(0))]).to_bytes())
    (steps,) = bx.Stimuli.random(model, 2).take(0, 2)
    sim = model.compile()
    sim.run(steps[0])
    sim.profile(steps[1], runs=2)
    bx.assert_equal(sim.run(steps[1])[0], model.compile().run_many(steps)[0][1])


def test_bad_arguments_are_refused():
    sim = bx.load(MODEL).compile()
    with pytest.raises(bx.InputError, match="must be int8"):
        sim.profile(np.zeros(sim.inputs[0].shape, np.float32))
    with pytest.raises(bx.InputError, match="runs must be a positive whole number"):
        sim.profile(np.zeros(sim.inputs[0].shape, np.int8), runs=0)
    assert_refused(bitexact("profile", MODEL, "--input", "absent.npy"), "absent.npy")


def test_the_command_lists_what_inspect_does():
    report = json.loads(bitexact("profile", MODEL, "--input", STIMULI, "--runs", 2, "--json").stdout)
    assert report["format"] == 1
    layers = json.loads(bitexact("inspect", MODEL, "--json").stdout)["layers"]
    for key in ("index", "operator", "macs"):
        assert [layer[key] for layer in report["layers"]] == [layer[key] for layer in layers]
    assert sum(layer["share"] for layer in report["layers"]) == pytest.approx(1)
    lines = bitexact("profile", MODEL, "--target", "litert-2.4", "--until", 2).stdout.splitlines()
    assert lines[0].startswith("shapes.tflite under litert-2.4")
    assert lines[-1].split()[:2] == ["all", "2"]
