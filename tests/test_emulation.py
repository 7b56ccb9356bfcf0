"""Float emulation: each cause from a value worked out by hand, and wrong kernels that must not get one."""

import itertools
import json
import os
import re
import subprocess
import sys
import tracemalloc
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import bitexact as bx
from bitexact import steps
from bitexact.compare.emulation import Differences
from bitexact.lowering import products, scales
from tests import test_manual
from tests.support.cases import FAMILIES, cases_of
from tests.support.commands import MODEL, STIMULI, assert_refused, bitexact
from tests.support.live_cases import GENERATORS, live_cases_of
from tests.support.model_builder import Graph, Operator, Tensor
from tests.support.random_targets import random_case
from tests.support.requirements import require

ONE = np.ones((1, 1), np.int8)
SINGLE = "single-rounding"
TARGETS = ("tflite-micro", "litert-2.4", "xnnpack", "litert-optimized", "litert-1.2")


@pytest.fixture(autouse=True)
def _tensorflow():
    require(find_spec("tensorflow"), "TensorFlow")


def scaling(**options):
    return bx.ops.model(lambda sums: bx.ops.requantize(sums, **options), np.zeros(1, np.int32))


def column(*values, dtype=np.int32):
    return np.array(values, dtype)[:, None]


def unary(kind, source, output):
    return bx.load(Graph([Operator(kind, [source], [output])]).to_bytes())


def in_child(program, **environment):
    command = [sys.executable, "-c", f"{program}; from bitexact.cli import main; main()"]
    command += ["emulate", str(MODEL), "--random=1"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


class TestCauses:
    @pytest.mark.parametrize(
        ("cause", "accumulator", "scale", "settings", "integer", "tensorflow"),
        [
            ("tie", 10, 0.25, {"rescale": SINGLE}, 3, 2),
            ("double-rounding", 7984, 1583594044 / 2**40, {}, 12, 11),  # 11.4992
            ("directed-rounding", 6, 0.125, {"rescale": "double-rounding-floor"}, 0, 1),
            ("multiplier-precision", 100, 0.3, {"multiplier": {"bits": 5}, "rescale": SINGLE}, 31, 30),
            ("float32-rounding", 2**25 + 1, 2**-26, {"rescale": SINGLE}, 1, 0),
            ("overflow", 300, 1.0, {"rescale": [SINGLE, {"fit": 9, "overflow": "wrap"}]}, -128, 127),
            ("own-steps", 5, 1.0, {"rescale": [SINGLE, {"add": 2}]}, 7, 5),
        ],
    )  # fmt: skip
    def test_of_scaling(self, cause, accumulator, scale, settings, integer, tensorflow):
        report = bx.emulate(scaling(scale=scale), column(accumulator), target=bx.Target(**settings))
        assert report.causes == {cause: 1}
        for example in report.layers[0].examples.values():
            assert (example.integer, example.tensorflow) == (integer, tensorflow)
            assert example.exact == min(accumulator * scale, 127)

    def test_a_sum_past_what_float32_holds(self):
        """1,041 products of 127 by 127 are odd, and above 2^24. With 1,040 they are below it."""
        x = np.full((2, 1, 1041), 127, np.int8)
        x[0, 0, 0] = 0
        report = bx.emulate(bx.ops.model(lambda a: bx.ops.matmul(a, x[1].T), x[0]), x)
        assert report.causes == {"float32-summation": 1}
        example = report.layers[0].examples["float32-summation"]
        assert (example.stimulus, example.accumulator) == (1, 1041 * 127 * 127)

    @pytest.mark.parametrize(("overflow", "held"), [("wrap", 48387 - 65536), ("saturate", 32767)])
    def test_a_narrow_accumulator(self, overflow, held):
        x = np.array([[[127, 127, 0]], [[127, 127, 127]]], np.int8)
        target = bx.Target(accumulator={"bits": 16, "overflow": overflow})
        report = bx.emulate(bx.ops.model(lambda a: bx.ops.matmul(a, x[1].T), x[0]), x, target=target)
        assert report.causes == {"overflow": 1}
        example = report.layers[0].examples["overflow"]
        assert (example.integer, example.accumulator) == (held, 48387)

    def test_an_approximation(self):
        """Halfway along a segment of the table, the straight line is below the curve."""
        model = unary("TANH", Tensor((1,), "int16", 2**-12), Tensor((1,), "int16", 2**-15))
        report = bx.emulate(model, column(0, 2688, dtype=np.int16))
        assert report.causes == {"approximation": 1}
        assert report.layers[0].examples["approximation"].exact == pytest.approx(32768 * np.tanh(2688 / 4096))

    def test_scales_that_an_operator_ignores(self):
        model = unary("RELU6", Tensor((1,), "int8", 0.5), Tensor((1,), "int8", 0.25))
        assert bx.emulate(model, column(0, 3, dtype=np.int8)).causes == {"scales-ignored": 1}
        assert not bx.emulate(model, column(0, 3, dtype=np.int8), target="litert-2.4").causes


class TestWrongKernels:
    @pytest.fixture
    def tamper(self, monkeypatch):
        """Changes each simulator's outputs after its kernels ran."""

        def install(change):
            run_many = bx.Simulator.run_many

            def wrong(sim, *inputs):
                outputs = run_many(sim, *inputs)
                change({tensor.index: array for tensor, array in zip(sim.outputs, outputs, strict=True)})
                return outputs

            monkeypatch.setattr(bx.Simulator, "run_many", wrong)

        return install

    @pytest.fixture
    def run_as(self, monkeypatch):
        """Makes the kernels compute another arithmetic than the one that they are asked for."""
        compile = bx.Model.compile
        return lambda **settings: monkeypatch.setattr(
            bx.Model,
            "compile",
            lambda model, target, *rest, **options: compile(
                model, bx.Target(extends=target, **settings), *rest, **options
            ),
        )

    @pytest.mark.parametrize("layer", range(7))
    def test_one_step_in_one_value_of_any_layer(self, tamper, layer):
        index = bx.load(MODEL).operators[layer].outputs[0]

        def flip(outputs):
            if index in outputs:
                outputs[index][3].flat[2] ^= 1

        tamper(flip)
        result = bitexact("emulate", MODEL, "--input", STIMULI, "--json")
        assert result.exit_code == 1
        first = next(one for one in json.loads(result.stdout)["layers"] if "unexplained" in one["causes"])
        example = first["examples"]["unexplained"]
        assert (first["index"], first["causes"]["unexplained"], example["stimulus"]) == (layer, 1, 3)
        assert example["integer"] == example["replayed"] ^ 1

    @pytest.fixture
    def late_batches(self, monkeypatch):
        """After one stimulus, plain sums are replayed only where TensorFlow differs."""
        from bitexact.compare.emulation import session

        names = "MOST_STIMULI_PER_BATCH", "VALUES_REPLAYED_WHOLE"
        return lambda: [monkeypatch.setattr(session, name, 1) for name in names]

    @pytest.mark.parametrize("layer", range(7))
    def test_likewise_late_in_a_long_run(self, tamper, late_batches, layer):
        model, calls = bx.load(MODEL), itertools.count()
        index = model.operators[layer].outputs[0]

        def flip(outputs):
            if index in outputs and len(outputs) > 1 and next(calls) == 3:
                outputs[index][0].flat[2] ^= 1

        tamper(flip)
        late_batches()
        first = next(one for one in bx.emulate(model, bx.Stimuli.random(model, 5)).layers if one.unexplained)
        assert (first.index, first.unexplained, first.examples["unexplained"].stimulus) == (layer, 1, 3)

    def test_late_batches_get_the_causes_of_a_whole_replay(self, late_batches, monkeypatch):
        from bitexact.compare.emulation import session

        model = bx.load(MODEL)
        monkeypatch.setattr(session, "MOST_STIMULI_PER_BATCH", 1)
        whole = bx.emulate(model, bx.Stimuli.random(model, 30), target="tflite-micro")
        late_batches()
        late = bx.emulate(model, bx.Stimuli.random(model, 30), target="tflite-micro")
        assert whole.causes["double-rounding"] > 10
        assert [one.to_json() for one in late.layers] == [one.to_json() for one in whole.layers]

    def test_a_fault_that_only_the_plain_program_has(self, tamper):
        tamper(lambda outputs: [array.__ixor__(1) for array in outputs.values() if len(outputs) == 1])
        report = bx.emulate(bx.load(MODEL), np.load(STIMULI)[:1].reshape(1, 1, 12, 12, 1))
        assert [layer.unexplained for layer in report.layers] == [0] * 6 + [4]

    def test_ties_the_wrong_way_even_where_tensorflow_agrees(self, run_as):
        """-2.5 and -3.5 must go to -3 and -4. TensorFlow gives -2 and -4, and this kernel -2 and -3."""
        model, sums = scaling(scale=0.25), column(-10, -14, 10)
        assert bx.emulate(model, sums).causes == {"tie": 2}
        run_as(rescale="double-rounding-up")
        report = bx.emulate(model, sums)
        assert report.causes == {"unexplained": 2, "tie": 1}
        assert not report
        assert "bitexact -2, the target's arithmetic -3, TensorFlow -2, exact -2.5" in str(report)

    @pytest.mark.parametrize(
        "fault", [{"rescale": "single-rounding"}, {"accumulator": {"bits": 12, "overflow": "saturate"}}]
    )
    def test_only_the_wrong_layer_is_blamed(self, run_as, fault):
        run_as(override=[{"layers": [2], **fault}])
        model = bx.load(MODEL)
        report = bx.emulate(model, bx.Stimuli.random(model, 40))
        assert [layer.index for layer in report.layers if layer.unexplained] == [2]

    def test_likewise_where_onnx_layers_stay_channels_last(self, run_as, corpus):
        require(find_spec("onnx"), "onnx")
        model = bx.load(corpus / "models" / "mlperf_resnet8_qdq.onnx")
        run_as(override=[{"layers": [3], "rescale": "double-rounding-floor"}])
        report = bx.emulate(model, bx.Stimuli.random(model, 1))
        assert [layer.index for layer in report.layers if layer.unexplained] == [3]

    @pytest.mark.parametrize("fault", ["multiplier", "bias"])
    def test_a_wrong_program_that_kernel_and_replay_share(self, monkeypatch, fault):
        def slightly_small(*arguments):
            scale = scales.derive_scale(*arguments)
            return replace(scale, multiplier=scale.multiplier - (scale.multiplier >> 12))

        read_bias = products._read_bias
        if fault == "multiplier":
            monkeypatch.setattr(products, "derive_scale", slightly_small)
        else:
            monkeypatch.setattr(products, "_read_bias", lambda *arguments: read_bias(*arguments) + 1)
        model = bx.load(MODEL)
        assert bx.emulate(model, bx.Stimuli.random(model, 40)).layers[0].unexplained

    def test_a_program_with_the_wrong_tie_rule(self, monkeypatch):
        shift = steps.shift_right
        monkeypatch.setattr(steps, "shift_right", lambda value, amount, _: shift(value, amount, "ties-up"))
        assert bx.emulate(scaling(scale=0.25), column(-14)).causes == {"unexplained": 1}


class TestCoverage:
    @pytest.mark.parametrize(
        "name", ["mlperf_ad", "mlperf_kws", "mlperf_resnet8", "mlperf_vww", "mobilenet_v2_int8"]
    )
    def test_published_models_leave_nothing_unexplained(self, corpus, name):
        model = bx.load(corpus / "models" / f"{name}.tflite")
        stimuli = bx.Stimuli.random(model, 1).take(0, 1)[0]
        if name.startswith("mlperf"):
            real = np.load(corpus / "inputs" / f"{name}.npz")["x"].reshape(-1, *stimuli.shape[1:])[:4]
            stimuli = np.concatenate([stimuli, real])
        report = bx.emulate(model, stimuli)
        assert report, report
        assert report.causes["double-rounding"]
        assert max(layer.isolated.largest for layer in report.layers) == 1
        assert len(str(report).splitlines()) <= 26

    @pytest.mark.parametrize(
        "name",
        ["wakeword_okay_nabu.tflite", "mnist_lstm.tflite", "micro_kws_qop.onnx", "mlperf_kws_qdq.onnx"],
    )
    def test_stateful_and_onnx_models(self, corpus, name):
        require(find_spec("onnx") or name.endswith("tflite"), "onnx")
        model = bx.load(corpus / "models" / name)
        report = bx.emulate(model, bx.Stimuli.random(model, 3))
        assert report, report
        assert max(layer.isolated.largest for layer in report.layers) <= 2
        assert report.layers[-1].end_to_end.values == 3 * np.prod(report.layers[-1].shape)

    def test_generated_operators(self):
        drawn = [(case, [x[None] for x in case.inputs]) for f in FAMILIES for case in cases_of(f)[1::31]]
        for family in GENERATORS:
            cases = live_cases_of(family)[1 :: 3 if family in ("movement", "unquantized") else 23]
            drawn += [(case, list(map(np.stack, zip(*case.steps, strict=True)))) for case in cases]
        causes = Counter()
        for number, (case, stimuli) in enumerate(drawn):
            report = bx.emulate(bx.load(case.model), *stimuli, target=TARGETS[number % len(TARGETS)])
            assert not report.unexplained, f"{case}\n{report}"
            assert all(layer.not_emulated.startswith("TensorFlow") for layer in report.not_emulated), report
            causes += report.causes
        assert {"tie", "double-rounding", "multiplier-precision", "approximation"} <= set(causes)

    def test_generated_onnx_operators(self):
        require(find_spec("onnx"), "onnx")
        from tests.support.onnx_builder import OnnxBuilder
        from tests.support.onnx_cases import CASES

        for number, (name, build) in enumerate([*CASES.items()] * 2):
            b = OnnxBuilder(number)
            build(b, "int8" if number % 3 else "uint8", number < len(CASES))
            model, stimuli = bx.load(b.build(), format="onnx"), [np.stack([x, x]) for x in b.feed.values()]
            report = bx.emulate(model, *stimuli)
            assert report, f"{name}\n{report}"
            assert all(layer.isolated.largest <= 1 for layer in report.layers), f"{name}\n{report}"

    @pytest.mark.parametrize(
        ("coordinates", "rounding"), [("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil")]
    )
    def test_an_onnx_resize_that_repeats(self, coordinates, rounding):
        require(find_spec("onnx"), "onnx")
        from tests.support.onnx_builder import OnnxBuilder

        b = OnnxBuilder()
        modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        b.node("Resize", b.input(b.integers((1, 2, 3, 4), "int8")), None, np.float32([1, 1, 2, 3]), **modes)
        report = bx.emulate(bx.load(b.build(), format="onnx"), *(x[None] for x in b.feed.values()))
        assert report
        assert (report.layers[0].isolated.values, report.causes) == (144, {})

    def test_random_targets(self):
        """The oracle says that the kernels are right here, so the replay must agree with them."""
        for case in map(random_case, [*range(40), 141, 213]):
            try:
                simulator = case.model.compile(case.target)
                result = simulator.run(*case.inputs)[0]
            except bx.Error:
                continue
            assert np.array_equal(result, case.expected["output"])
            report = bx.emulate(case.model, *(np.stack([x, x]) for x in case.inputs), target=case.target)
            assert report, f"{case.name}\n{report}"

    def test_what_cannot_be_emulated_is_named(self, tmp_path):
        model = bx.ops.model(lambda x: bx.ops.table(x, np.arange(256).astype(np.int8)), ONE)
        report = bx.emulate(model, ONE[None])
        assert (report.explained, report.unexplained, report.to_json()["not_emulated"]) == (False, 0, [0])
        resize = next(
            case
            for case in cases_of("RESIZE_NEAREST_NEIGHBOR")
            if all(case.operator.options[name] for name in ("align_corners", "half_pixel_centers"))
        )
        (tmp_path / "m.tflite").write_bytes(resize.model)
        result = bitexact("emulate", tmp_path / "m.tflite", "--random=1")
        assert result.exit_code == 2
        assert "Not emulated, layer 0, RESIZE_NEAREST_NEIGHBOR: TensorFlow does not" in result.stdout

    def test_what_tensorflow_refuses_is_named(self):
        a, b = np.ones((2, 1, 2, 1, 2, 1, 2), np.int8), np.ones((2, 1, 2, 1, 2, 1), np.int8)
        report = bx.emulate(bx.ops.model(lambda x: bx.ops.add(x, b, (1, 0), (1, 0), (1, 0)), a), a[None])
        assert not report
        assert report.layers[0].not_emulated.startswith("TensorFlow refuses it: Broadcast")


class TestFigures:
    @pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
    @pytest.mark.parametrize(("size", "spread"), [(999, 100), (70000, 60), (70000, 127)])
    def test_totals(self, dtype, size, spread):
        gain, middle = {"int16": 200, "int32": 10**7}.get(dtype, 1), 128 * (dtype == "uint8")
        a, b = np.random.default_rng(size).integers(-spread, spread, (2, size)) * gain + middle
        totals = Differences()
        totals.add(size + 5, 1e6, a.astype(dtype), b.astype(dtype))
        every = np.append(a - b, [0] * 5)
        assert (totals.differing, totals.largest) == (np.count_nonzero(every), np.abs(every).max())
        assert totals.bias == pytest.approx(every.mean())
        assert totals.snr_db == pytest.approx(10 * np.log10(1e6 / np.square(every, dtype=float).sum()))
        assert sum(count for *_, count in totals.histogram) == every.size
        assert all(count == ((low <= every) & (every <= high)).sum() for low, high, count in totals.histogram)

    def test_error_grows_end_to_end_and_changes_the_top_one(self):
        """A half becomes 1 and not 0; the next layer is exact, and makes it 4 steps."""

        def network(x):
            return bx.ops.matmul(
                bx.ops.requantize(x, scale=0.5, zero_point=0), np.array([[4, 0]], np.int8), [0, 2]
            )

        report = bx.emulate(bx.ops.model(network, np.zeros((1, 1), np.int32)), column(1, 2, 0)[:, None])
        last = report.layers[1]
        assert (last.isolated.differing, last.end_to_end.histogram) == (0, [(0, 0, 5), (4, 4, 1)])
        assert last.end_to_end.snr_db == pytest.approx(10 * np.log10((16 + 16 + 3 * 4) / 16))
        assert [(top.rows, top.changed) for top in report.top_1] == [(3, 1)]

    def test_batches_add_up_in_flat_memory(self, monkeypatch):
        from bitexact.compare.emulation import session

        model = bx.load(MODEL)
        whole = bx.emulate(model, bx.Stimuli.random(model, 400))
        monkeypatch.setattr(session, "MOST_STIMULI_PER_BATCH", 40)
        held = []
        tracemalloc.start()
        try:
            parts = bx.emulate(
                model,
                bx.Stimuli.random(model, 400),
                progress=lambda _: held.append(tracemalloc.get_traced_memory()[0]),
            )
        finally:
            tracemalloc.stop()
        assert held[-1] - held[2] < 40 * whole.layers[0].isolated.values / 400 * 4
        for a, b in zip(whole.layers, parts.layers, strict=True):
            assert a.isolated.values == b.isolated.values
            assert a.causes["double-rounding"] == pytest.approx(b.causes["double-rounding"], abs=5)


class TestUse:
    def test_the_manual_and_its_sample(self, tmp_path, monkeypatch):
        test_manual.test_commands_and_python_run("docs/emulation.md", tmp_path, monkeypatch)
        names = {}
        exec("".join(test_manual.blocks("docs/emulation.md", "python")), names)
        text = (test_manual.ROOT / "docs/samples/emulation.json").read_text()
        sample = json.loads(text, parse_float=lambda digits: pytest.approx(float(digits)))
        assert names["report"].to_json() == sample | {"tensorflow": names["report"].tensorflow}
        page = (test_manual.ROOT / "docs/emulation.md").read_text()
        assert [key for key in re.findall(r'"([\w-]+)":', text) if f"`{key}`" not in page] == []

    def test_until(self):
        result = bitexact("emulate", MODEL, "--random=1", "--until=2", "--json")
        assert [layer["index"] for layer in json.loads(result.stdout)["layers"]] == [0, 1]

    def test_bad_arguments(self):
        model = bx.load(MODEL)
        with pytest.raises(bx.InputError, match="no stimuli"):
            bx.emulate(model, np.zeros((0, 1, 12, 12, 1), np.int8))
        with pytest.raises(bx.InputError, match="float32"):
            bx.emulate(model, np.zeros((1, 1, 12, 12, 1), np.float32))
        with pytest.raises(bx.InputError, match="not a Simulator"):
            bx.emulate(model.compile(), bx.Stimuli.random(model, 1))
        assert_refused(bitexact("emulate", Path("missing.tflite"), "--random=1"), "missing.tflite")

    @pytest.mark.parametrize(
        ("function", "size"), [(lambda x: x, 4), (lambda x: bx.ops.requantize(x, scale=0.5), 0)]
    )
    def test_comparing_nothing_is_no_pass(self, function, size):
        stimuli = np.zeros((2, size), np.int32)
        with pytest.raises(bx.InputError, match="nothing to compare"):
            bx.emulate(bx.ops.model(function, stimuli[0]), stimuli)

    def test_without_tensorflow(self):
        result = in_child("import sys; sys.modules['tensorflow'] = None")
        assert result.returncode == 2
        assert 'pip install ".[tensorflow]"' in result.stderr

    def test_onednn_is_refused(self):
        result = in_child("import tensorflow", TF_ENABLE_ONEDNN_OPTS="1")
        assert result.returncode == 2
        assert "set TF_ENABLE_ONEDNN_OPTS=0" in result.stderr
