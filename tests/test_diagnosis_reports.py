"""What a diagnosis prints and writes."""

import json
import re
import subprocess
import sys
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare.check import check
from bitexact.compare.diagnosis import diagnose, observation, sets, storage, write_fit, write_replay
from bitexact.compare.diagnosis.derivation import derive
from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.unit import Unit
from bitexact.compare.scoreboard import Scoreboard
from bitexact.rtl.vector_set import VectorSet
from tests.oracle.accumulator import accumulate_under
from tests.support.commands import EXAMPLES, MODEL, STIMULI, assert_refused, bitexact
from tests.support.diagnosis import Bench, layer_graph, layer_model, write_dump
from tests.test_manual import blocks

SAMPLE = Path(__file__).parent / "data" / "diagnosis_version_1.json"
FAULT = "the clamp ignores the activation"
LAYOUT = {"axes": "NHWC:NCHW4c", "elements_per_word": 4, "weights": {"format": "decimal"}}


@pytest.fixture(scope="module")
def ambiguous(tmp_path_factory):
    """Three faults of the clamp differ only beyond int8, which these stimuli never reach."""
    model = layer_model(inputs=1, outputs=4, size=4, scale=0.7, activation="RELU")
    bench = Bench.of(model, tmp_path_factory.mktemp("fits"), 12, layout=LAYOUT)
    dump = bench.dump(bench.outputs(bench.planted(FAULT)))
    plain = {"axes": "NHWC:NHWC", "elements_per_word": 1}
    return bench, diagnose(check(bench.vectors, dump, layout=plain))


def test_the_json_is_the_committed_sample_and_every_field_is_documented(ambiguous):
    document = json.loads(json.dumps(ambiguous[1].to_json()))
    assert document == json.loads(SAMPLE.read_text())

    def keys(item):
        if isinstance(item, dict):
            return {*item, *(key for name, value in item.items() if name != "changes" for key in keys(value))}
        return {key for value in item for key in keys(value)} if isinstance(item, list) else set()

    manual = (EXAMPLES.parent / "docs" / "diagnosis.md").read_text().partition("## JSON")[2]
    assert keys(document) - set(re.findall(r"`(\w+)`", manual)) == set()


def test_the_separating_vectors_tell_every_two_groups_apart(ambiguous, tmp_path):
    bench, found = ambiguous
    (layer,) = found.layers
    inputs = write_replay(layer.separation.replay, tmp_path).read("input")
    results = {fit.name: bench.outputs(fit.target, inputs) for fit in layer.fits}
    groups = {(fit.group, results[fit.name].tobytes()) for fit in layer.fits}
    assert len(groups) == len(dict(groups)) == len({result for _, result in groups}) > 1
    for witness, fit in product(layer.separation.witnesses, layer.fits):
        assert results[fit.name][(witness.stimulus, *witness.coordinate)] == witness.values[fit.group]


def test_the_reproducer_is_the_failing_stimulus_in_the_sets_layout(ambiguous, tmp_path):
    bench, found = ambiguous
    original, written = VectorSet.open(bench.vectors), write_replay(found.derivation.replay, tmp_path)
    assert written.manifest.model_sha256 == original.manifest.model_sha256
    for ours, theirs in zip(written.manifest.files, original.manifest.files, strict=True):
        lines = (bench.vectors / theirs.name).read_text().splitlines()
        count, first = (
            (len(lines) // 12, found.derivation.stimulus) if theirs.per_stimulus else (len(lines), 0)
        )
        assert (tmp_path / ours.name).read_text().splitlines() == lines[first * count : (first + 1) * count]


def test_nothing_is_overwritten_but_an_untouched_file_of_the_same_kind(ambiguous, tmp_path):
    bench, found = ambiguous
    fit, replay = tmp_path / "fit.toml", found.derivation.replay
    for _ in range(2):
        write_fit(found.fitted, fit)
        write_replay(replay, tmp_path / "one")
    assert np.array_equal(bench.outputs(fit), bench.outputs(bench.planted(FAULT)))
    with pytest.raises(bx.InputError, match="an input of this job"):
        write_fit(found.fitted, fit, keep=[fit])
    with pytest.raises(bx.InputError, match="an input of this job"):
        write_replay(replay, tmp_path / "one", keep=[tmp_path / "one"])
    for text in (fit.read_text() + "# mine\n", 'extends = "tosa"\n'):
        fit.write_text(text)
        with pytest.raises(bx.InputError, match="not a fit, or it was edited"):
            write_fit(found.fitted, fit)
        assert fit.read_text() == text
    for folder, message in ((bench.vectors, "another kind"), (tmp_path, "not empty")):
        with pytest.raises(bx.InputError, match=message):
            write_replay(replay, folder)
    assert VectorSet.open(bench.vectors).manifest.stimulus_count == 12


def test_the_command_derives_and_writes_separating_vectors_for_a_trace(ambiguous, tmp_path):
    bench, (model, fit, trace) = ambiguous[0], (tmp_path / name for name in ("m.tflite", "fit.toml", "y.npz"))
    model.write_bytes(bench.model.content)
    write_fit(ambiguous[1].fitted, fit)
    assert bitexact("run", model, "--random", 12, "--target", fit, "--trace", "--out", trace).exit_code == 0
    result = bitexact(
        "diagnose", model, "--random", 12, "--outputs", trace, "--derive", "--tell-apart", tmp_path / "t"
    )
    assert result.exit_code == 1
    assert all(f"[{row}, {column}, 0]" in result.stdout for row, column in product(range(3), repeat=2))
    assert VectorSet.open(tmp_path / "t").manifest.stimulus_count == ambiguous[1].layers[0].separation.stimuli


def test_without_a_fit_no_file_is_written_and_the_status_is_1(ambiguous, tmp_path):
    bench, plain = ambiguous[0], ["--layout", "axes=NHWC:NHWC", "--layout", "elements_per_word=1"]
    dump = write_dump(tmp_path / "dump.hex", bench.outputs()[..., ::-1])
    result = bitexact("check", bench.vectors, dump, *plain, "--fit", tmp_path / "fit.toml", "--json")
    assert (result.exit_code, json.loads(result.stdout)["diagnosis"]["reproduced"]) == (1, False)
    assert "no target was fitted" in result.stderr
    assert not (tmp_path / "fit.toml").exists()
    assert_refused(
        bitexact("check", bench.vectors, dump, *plain, "--reproducer", bench.vectors), "an input of this job"
    )


@pytest.mark.parametrize("error", [MemoryError(), OSError("disk full"), ZeroDivisionError()])
def test_a_diagnosis_that_cannot_run_leaves_the_failure_as_it_is(error, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(sets, "target_of", fail)
    bench = Bench.of(layer_model(), tmp_path, 1)
    result = bitexact("check", bench.vectors, bench.dump(~bench.outputs()))
    assert result.exit_code == 1
    assert re.search(r"(?s)288 of 288 values differ.*there is no diagnosis.*FAIL", result.stdout)


def test_a_scoreboard_is_diagnosed_and_a_pipe_is_not_read_twice(tmp_path):
    bench = Bench.of(layer_model(), tmp_path, 1)
    late, board = np.roll(bench.outputs(), 1), Scoreboard(bench.vectors)
    for value in late.ravel().tolist():
        board.add(value)
    assert diagnose(board.report()).layers[0].explanation == "the stream is 1 word late"
    command = [sys.executable, "-m", "bitexact", "check", bench.vectors, "/dev/stdin"]
    result = subprocess.run(command, input=bench.dump(late).read_text(), capture_output=True, text=True)
    assert result.returncode == 1
    assert "cannot be read a second time" in result.stdout


def test_memory_does_not_grow_with_the_dump(tmp_path, monkeypatch):
    for module, name in ((storage, "MEMORY_BYTES"), (storage, "BATCH_VALUES"), (observation, "BATCH_VALUES")):
        monkeypatch.setattr(module, name, 1 << 15)
    peaks = []
    for count in (64, 256):  # each stimulus has 8,192 outputs
        bench = Bench.of(layer_model(size=32, inputs=1), tmp_path, count)
        report = check(bench.vectors, bench.dump(np.roll(bench.outputs(), 1)))
        tracemalloc.start()
        assert diagnose(report).layers[0].explanation == "the stream is 1 word late"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 192 * 8192 // 4


@pytest.mark.parametrize(
    "accumulator",
    [
        {},
        {
            "bits": 15,
            "overflow": "saturate",
            "lanes": 3,
            "order": ["channel", "row", "column"],
            "bias": "last",
        },
        {"bits": 16, "lanes": 2, "partial_sums": [{"bits": 14, "overflow": "saturate", "products": 4}]},
    ],
)
def test_the_derivation_holds_every_product_register_and_step(accumulator):
    graph, target = layer_graph(size=4, inputs=2, outputs=2), bx.Target(accumulator=accumulator)
    unit, (_, weights, bias) = Unit(bx.load(graph.to_bytes()), 0, target), graph.operators[0].inputs
    (inputs,) = bx.Stimuli.random(unit.model, 2).take(0, 2)
    expected = unit.reference.run_many(inputs)[0]
    actual = expected.copy()
    actual[1, 0, 0, 2, 1] ^= 1
    derivation = derive(unit, [inputs], Observation.of_arrays(0, expected, actual, storage.Store()), None)
    (working,) = derivation.workings
    window = np.pad(inputs[1, 0].astype(int) - 7, [(1, 1), (1, 1), (0, 0)])[:3, 2:5]
    axes = (2, 0, 1) if "order" in accumulator else (0, 1, 2)
    products = (window * weights.data[1]).transpose(axes).ravel().tolist()
    assert [each.product for each in working.products] == products
    assert all(each.padded == (each.tap[0] == 0) for each in working.products)
    settings = dict(unit.record.settings)
    assert working.accumulator == accumulate_under(settings, [products], int(bias.data[1])).value
    if "order" in accumulator:
        sums = [accumulate_under(settings, [products[:count]], 0).value for count in range(3, 19, 3)]
        assert [each.registers[0] for each in working.products if each.registers] == sums
    assert bool(working.products[-1].registers) == bool(accumulator)
    assert [working.steps[0].value, working.steps[-1].value] == [working.accumulator, derivation.expected]
    assert f"multiply by {unit.record.operands['multiplier'].values[1]}" in str(derivation)


def test_the_manuals_examples_run_and_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(EXAMPLES)
    assert (
        bitexact("vectors", MODEL, "--layer", 2, "--input", STIMULI, "--out", "build/vectors").exit_code == 0
    )
    sessions = "".join(blocks("docs/diagnosis.md", "console")).split("$ bitexact ")[1:]
    assert len(sessions) >= 2
    for session in sessions:
        command, _, shown = session.partition("\n")
        result = bitexact(*command.split())
        assert result.exit_code == 1
        for passage in shown.split("...\n"):
            assert passage in result.stdout
    bx.Target.load("build/fit.toml")
    exec("".join(blocks("docs/diagnosis.md", "python")), {})
