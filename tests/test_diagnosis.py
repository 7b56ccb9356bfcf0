"""The search for the arithmetic behind a dump. It names what was planted, and nothing where nothing fits."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare.check import check
from bitexact.compare.diagnosis import (
    Verdict,
    candidates,
    diagnose,
    diagnose_outputs,
    diagnose_target,
    storage,
)
from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.probe import Probe
from bitexact.compare.diagnosis.unit import Unit
from bitexact.rtl.faults import catalogue
from bitexact.rtl.rebuild import rebuilt_models
from bitexact.rtl.writer import write_vector_set
from tests.support.cases import GENERATORS, cases_of
from tests.support.commands import MODEL, assert_refused, bitexact
from tests.support.diagnosis import (
    Bench,
    layer_graph,
    layer_model,
    try_a_drawn_corruption,
    try_a_drawn_fault,
    write_dump,
)
from tests.support.live_cases import live_cases_of
from tests.support.model_builder import Graph, Operator, Tensor, constant
from tests.support.onnx_runtime import installed
from tests.support.requirements import require
from tests.support.runtimes import require_runtime

TRUNCATES = "the second shift truncates (rounds down)"


@pytest.fixture
def bench(tmp_path):
    return Bench.of(layer_model(), tmp_path, 40)


@pytest.mark.parametrize("seed", range(4))  # benches/test_diagnosis.py draws 200
def test_a_drawn_fault_is_found(seed, tmp_path):
    assert try_a_drawn_fault(seed, tmp_path) in ("predicts", "alternatives")


@pytest.mark.parametrize("seed", range(2))
def test_drawn_corruption_gets_no_cause(seed, tmp_path):
    assert try_a_drawn_corruption(seed, tmp_path) == Verdict.UNEXPLAINED


def test_a_fault_that_misses_one_value_of_the_last_stimulus_is_no_explanation(bench, monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_BYTES", 0)
    monkeypatch.setattr(storage, "BATCH_VALUES", 2000)
    dumped = bench.outputs(bench.planted("padding reads 0, not the zero point"))
    assert bench.diagnose(dumped).layers[0].verdict == Verdict.ARITHMETIC
    dumped[-1, 0, 3, 3, 3] ^= 16
    found = bench.diagnose(dumped)
    assert (found.layers[0].verdict, found.layers[0].fits, found.fitted) == (Verdict.UNEXPLAINED, (), None)


@pytest.mark.parametrize(
    "names",
    [
        ("the accumulator has only 17 bits", "the accumulator saturates"),
        ("weights are read as unsigned", TRUNCATES),
    ],
)
def test_a_pair_of_faults_is_found(names, bench):
    dumped = bench.outputs(bench.planted(*names))
    found = bench.diagnose(dumped)
    assert found.layers[0].verdict == Verdict.ARITHMETIC
    assert set(found.layers[0].fits[0].name.split(", and ")) == set(names)
    assert np.array_equal(bench.outputs(found.fitted), dumped)


def test_all_pairs_tries_each_once(tmp_path, monkeypatch):
    names, whole = ["the accumulator has only 12 bits", "inputs are read as unsigned"], candidates.catalogue
    bench = Bench.of(layer_model(scale=8), tmp_path)
    dumped = bench.outputs(bench.planted(*names))
    few = [*names, TRUNCATES]  # the whole catalogue takes too long here
    monkeypatch.setattr(
        candidates, "catalogue", lambda layer: [one for one in whole(layer) if one.name in few]
    )
    (layer,) = bench.diagnose(dumped, all_pairs=True).layers
    assert ([fit.name for fit in layer.fits], layer.searched.pairs) == ([", and ".join(names)], 3)


def test_a_fault_in_a_step_of_another_rule_is_found_in_an_onnx_network(tmp_path):
    require(installed("onnx"), "onnx")
    from tests.support.onnx_networks import quantized_network

    model = bx.load(quantized_network("unet", "QDQ", "int8")[0], format="onnx")
    right, stimuli = model.compile(), bx.Stimuli.random(model, 1)
    device = bx.Target(extends="onnxruntime", override=[{"layers": [1], "rescale": "double-rounding-floor"}])
    write_vector_set(right, range(len(right.layers)), stimuli, tmp_path / "vectors")
    dumped = layer_outputs(model.compile(device), *stimuli.take(0, 1))
    for layer, values in enumerate(dumped):
        write_dump(tmp_path / f"layer{layer}.hex", values)
    found = diagnose(check(tmp_path / "vectors", tmp_path))
    assert found.first_wrong.fits[0].name == f"the requantizer rounds twice, as TFLite does, and {TRUNCATES}"
    assert {layer.verdict for layer in found.layers[2:]} == {Verdict.INHERITED}
    working = found.derivation.workings[1]
    assert (working.products[-1].exact_sum, working.steps[-1].value) == (
        working.accumulator,
        found.derivation.actual,
    )
    bx.assert_equal(layer_outputs(model.compile(found.fitted), *stimuli.take(0, 1)), dumped)


def test_accumulators_show_what_outputs_hide_and_say_the_stage(tmp_path):
    bench, dumps = Bench.of(layer_model(scale=0.001), tmp_path, 2), tmp_path / "dumps"
    dumps.mkdir()
    trace = bench.model.compile(bench.planted("padding reads 0, not the zero point")).trace_many(bench.inputs)
    assert np.array_equal(trace.tensors[3], bench.outputs())
    write_dump(dumps / "layer0.hex", trace.tensors[3])
    write_dump(dumps / "layer0_accumulator.hex", trace.layers[0].accumulator)
    (layer,) = diagnose(check(bench.vectors, dumps)).layers
    assert (layer.role, layer.stage, layer.verdict) == ("accumulator", "sum", Verdict.ARITHMETIC)
    assert [fit.name for fit in layer.fits] == ["padding reads 0, not the zero point"]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A set of the example's layers, and a device whose layers 0 and 2 have a fault each."""
    model, folder = bx.load(MODEL), tmp_path_factory.mktemp("network")
    stimuli, right = bx.Stimuli.random(model, 6), model.compile()
    write_vector_set(right, range(7), stimuli, folder)
    device = right.target
    for layer, name in ((0, TRUNCATES), (2, "padding reads 0, not the zero point")):
        device = next(one for one in catalogue(right.layers[layer]) if one.name == name).planted(
            device, layer
        )
    return folder, right, stimuli.take(0, 6)[0], device


def layer_outputs(sim, inputs):
    tensors = sim.trace_many(inputs).tensors
    return [tensors[layer.outputs[0].index] for layer in sim.layers]


def test_inherited_errors_are_told_from_new_ones(network, tmp_path):
    folder, right, inputs, device = network
    dumped = layer_outputs(right.model.compile(device), inputs)
    for layer, values in enumerate(dumped):
        write_dump(tmp_path / f"layer{layer}.hex", values)
    found = diagnose(check(folder, tmp_path))
    assert [layer.verdict for layer in found.layers] == ["arithmetic", "inherited", "arithmetic"] + 4 * [
        "inherited"
    ]
    assert [layer.differing for layer in found.layers] == [
        np.count_nonzero(ours != theirs)
        for ours, theirs in zip(dumped, layer_outputs(right, inputs), strict=True)
    ]
    only_first = layer_outputs(right.model.compile(found.layers[0].fits[0].target), inputs)
    assert found.layers[2].new == np.count_nonzero(dumped[2] != only_first[2])
    assert 0 < found.layers[2].inherited < found.layers[2].differing
    bx.assert_equal(layer_outputs(right.model.compile(found.fitted), inputs), dumped)
    assert len(str(found).splitlines()) < 30

    # Layers without a dump are run again too, and one that was fed from the set's own file is judged by that.
    for layer in (1, 2, 3, 4, 6):
        (tmp_path / f"layer{layer}.hex").unlink()
    for values, verdict in ((only_first[5], "inherited"), (layer_outputs(right, inputs)[5], "equal")):
        write_dump(tmp_path / "layer5.hex", values)
        assert [layer.verdict for layer in diagnose(check(folder, tmp_path, layer=[0, 5])).layers] == [
            "arithmetic",
            verdict,
        ]


def test_after_unknown_values_nothing_is_blamed_on_later_layers(network, tmp_path):
    folder, right, inputs, _ = network
    outputs = layer_outputs(right, inputs)
    text = write_dump(tmp_path / "layer3.hex", outputs[3]).read_text()
    (tmp_path / "layer3.hex").write_text("xx" + text[2:])
    outputs[4].flat[0] += 1
    write_dump(tmp_path / "layer4.hex", outputs[4])
    found = diagnose(check(folder, tmp_path, layer=[3, 4]))
    assert [(layer.verdict, layer.unknown, layer.new) for layer in found.layers] == [
        ("incomplete", 1, 0),
        ("unexplained", 0, None),
    ]
    assert found.fitted is None


def test_a_set_whose_target_names_other_layers_is_diagnosed(network, tmp_path):
    _, right, inputs, device = network
    target = bx.Target(extends=right.target, override=[{"layers": [5], "accumulator": {"bits": 20}}])
    write_vector_set(
        right.model.compile(target), 0, bx.Stimuli.from_arrays(right.model, inputs), tmp_path / "set"
    )
    dump = write_dump(tmp_path / "dump.hex", layer_outputs(right.model.compile(device), inputs)[0])
    assert diagnose(check(tmp_path / "set", dump)).layers[0].fits[0].name == TRUNCATES


def test_a_preset_that_fits_an_inner_layer_leaves_the_earlier_ones_alone(network, tmp_path):
    _, right, inputs, _ = network
    vectors = write_vector_set(right, 2, bx.Stimuli.from_arrays(right.model, inputs), tmp_path / "set")
    (dumped,) = next(rebuilt_models(vectors, 2)).compile("fbgemm-acc16").run_many(vectors.read("input.hex"))
    found = diagnose(check(vectors.folder, write_dump(tmp_path / "dump.hex", dumped)))
    assert found.presets == ("fbgemm-acc16",)
    bx.assert_equal(layer_outputs(right.model.compile(found.fitted), inputs)[2], dumped)


def test_values_past_the_end_of_a_dump_are_no_evidence(bench):
    dumped = bench.outputs(bench.planted(TRUNCATES)).ravel()
    third = np.flatnonzero(dumped != bench.outputs().ravel())[2]
    assert bench.diagnose(dumped[: third + 1]).layers[0].verdict == Verdict.INCONCLUSIVE


def test_many_empty_or_missing_dumps_fit_a_screen(network, tmp_path):
    for layer in range(1, 6):
        (tmp_path / f"layer{layer}.hex").touch()
    lines = str(check(network[0], tmp_path)).splitlines()
    assert (len(lines), lines[-2]) == (9, "(4 more are wrong or missing; --json lists all)")


def test_wrong_fill_is_not_reproduced_by_any_target(tmp_path):
    bench = Bench.of(layer_model(outputs=3), tmp_path, layout={"axes": "NHWC:NHWC4c"})
    dumped = np.insert(bench.outputs(bench.planted(TRUNCATES)), 3, 0, axis=-1)
    dumped[0, 0, 0, 0, 3] = 1
    found = bench.diagnose(dumped)
    assert (found.layers[0].fits[0].name, found.fitted) == (TRUNCATES, None)
    assert "fill are wrong too" in str(found)


def test_one_target_must_reproduce_all_outputs_of_shared_layers():
    """The fault fits the first output, and would also change the second, which is right."""
    layer = layer_graph().operators[0]
    copies = [Tensor(layer.outputs[0].shape, "int8", 0.11, -9) for _ in range(2)]
    graph = Graph([layer, *(Operator("MAXIMUM", [layer.outputs[0]] * 2, [copy]) for copy in copies)])
    model = bx.load(graph.to_bytes())
    stimuli = bx.Stimuli.random(model, 2).take(0, 2)
    right, wrong = (
        model.compile(bx.Target(rescale=rule)) for rule in ("double-rounding", "double-rounding-floor")
    )
    found = diagnose_outputs(right, stimuli, [wrong.run_many(*stimuli)[0], right.run_many(*stimuli)[1]])
    assert [layer.verdict for layer in found.layers] == [Verdict.ARITHMETIC, Verdict.EQUAL]
    assert found.fitted is None


def test_between_two_targets_a_layer_without_weights_is_explained():
    a, b = Tensor((64, 16), "int8", 0.5, 3), Tensor((64, 16), "int8", 0.25, -5)
    model = bx.load(Graph([Operator("MUL", [a, b], [Tensor((64, 16), "int8", 8.0, 1)], {})]).to_bytes())
    found = diagnose_target(
        model.compile(), bx.Stimuli.random(model, 4), bx.Target(rescale="double-rounding-floor")
    )
    assert (found.layers[0].verdict, found.layers[0].fits[0].name) == (Verdict.ARITHMETIC, TRUNCATES)
    assert [working.steps[-1].value for working in found.derivation.workings] == [
        found.derivation.expected,
        found.derivation.actual,
    ]


@pytest.mark.parametrize(
    ("runtime", "preset"),
    [
        ("litert-2.4", "litert-2.4"),
        ("litert-2.4-optimized", "litert-optimized"),
        ("litert-2.4-xnnpack", "xnnpack"),
    ],
)
def test_each_of_literts_kernels_is_named(runtime, preset, tmp_path):
    file = tmp_path / "conv.tflite"
    file.write_bytes(layer_graph(size=24).to_bytes())
    inputs = np.random.default_rng(0).integers(-128, 128, (8, 1, 24, 24, 8), np.int8)
    np.save(tmp_path / "x.npy", inputs)
    np.save(tmp_path / "y.npy", [require_runtime(runtime).run(file.read_bytes(), [x])[3] for x in inputs])
    result = bitexact(
        "diagnose", file, "--input", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy", "--json"
    )
    assert result.exit_code == (preset != "litert-2.4")
    assert {"litert-2.4", "litert-optimized", "xnnpack"} & set(json.loads(result.stdout)["presets"]) == {
        preset
    }


def test_one_value_that_only_float32_gives_is_a_hint_and_no_more():
    x, y = Tensor((1, 1), "int8", 0.05296124517917633), Tensor((1, 1), "int8", 0.11484327912330627, -126)
    operands = [x, constant(np.int8([[1]]), 0.024093778803944588), constant(np.int32([585]))]
    sim = bx.load(Graph([Operator("FULLY_CONNECTED", operands, [y], {})]).to_bytes()).compile()
    found = diagnose_outputs(sim, np.int8([[0]]), np.int8([[-120]]))
    assert found.layers[0].verdict == Verdict.INCONCLUSIVE
    assert "xnnpack" in found.presets
    assert "tosa" not in found.presets


def test_bad_outputs_are_refused(tmp_path):
    def run(*options):
        return bitexact("diagnose", MODEL, "--random", 2, *options)

    for array, message in (
        (np.zeros((2, 4), int), "nothing is cast"),
        (np.zeros((3, 4), np.int8), "shape [2, 1, 4]"),
    ):
        np.save(tmp_path / "y.npy", array)
        assert_refused(run("--outputs", tmp_path / "y.npy"), message)
    np.savez(tmp_path / "y.npz", a=1, b=2)
    assert_refused(run("--outputs", tmp_path / "y.npz"), "needs output_0")
    bitexact("run", MODEL, "--random", 2, "--trace", "--out", tmp_path / "y.npz")
    assert_refused(run("--outputs", tmp_path / "y.npz", "--seed", 1), "of other stimuli")
    with np.load(tmp_path / "y.npz") as stored:
        right = dict(stored)
    for name, message in (("output_0", "twice, with different values"), ("output1", "holds ['output1']")):
        np.savez(tmp_path / "y.npz", **{**right, name: right["output_0"] + 1})
        assert_refused(run("--outputs", tmp_path / "y.npz"), message)
    assert_refused(run("--outputs", Path(__file__)), "is not a whole .npy")
    assert_refused(run(), "either --outputs FILE or --against")


@pytest.mark.parametrize(
    ("kind", "size", "stride"),
    [*product(["CONV_2D"], [70, 71], [1, 2, 3]), ("DEPTHWISE_CONV_2D", 90, 2), ("FULLY_CONNECTED", 40, 1)],
)
def test_windows_cut_from_a_large_layer_keep_their_padding(kind, size, stride):
    model = layer_model(kind, size, stride=stride, outputs=16)
    unit, (inputs,) = Unit(model, 0, bx.Target()), bx.Stimuli.random(model, 3).take(0, 3)
    device = bx.Target(accumulator={"padding": "zero"}, rescale="double-rounding-floor")
    right, actual = (model.compile(target).run_many(inputs)[0] for target in (unit.target, device))
    probe = Probe.of(unit, [inputs], [Observation.of_arrays(0, right, actual, storage.Store())])
    assert np.array_equal(probe.run(probe.unit.model.compile(device)), probe.actual)
    assert probe.unit.model.inputs[0].shape != model.inputs[0].shape


@pytest.mark.parametrize(
    "kind",
    [
        "TRANSPOSE_CONV",
        "BATCH_MATMUL",
        "ADD",
        "MEAN",
        "PAD",
        "SPLIT",
        "STRIDED_SLICE",
        "CONCATENATION",
        "LOGISTIC",
    ],
)
def test_layers_are_rebuilt_from_a_set_alone(kind, tmp_path):
    case = (cases_of if kind in GENERATORS else live_cases_of)(kind)[0]
    model = bx.load(case.model)
    inputs = case.inputs if kind in GENERATORS else case.steps[0]
    stimuli = bx.Stimuli.from_arrays(model, *(array[None] for array in inputs))
    rebuilt = next(rebuilt_models(write_vector_set(model.compile(), 0, stimuli, tmp_path), 0))
    bx.assert_equal(rebuilt.compile().run(*inputs), model.compile().run(*inputs))
