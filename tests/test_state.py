"""Models that keep state: partial models, the commands, and the accumulator inside recurrent layers."""

import json

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare.diagnosis import diagnose_outputs
from tests.oracle.rounding import scaler
from tests.support.commands import assert_refused, bitexact
from tests.support.comparison import assert_same_array, assert_same_values
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant

NARROW = bx.Target(extends="tflite-micro", accumulator={"bits": 15, "overflow": "saturate"})
CONCATENATION, ASSIGNMENT = 14, 16  # the wake-word model's first use of a history, and its update


@pytest.fixture
def wake_word(corpus):
    return corpus / "models" / "wakeword_okay_nabu.tflite"


@pytest.fixture
def lstm_case():
    draw = LiveDraw(1)
    return draw.case("lstm", lstm_operator(draw), steps=6)


def stimuli_of(case):
    return np.stack([inputs[0] for inputs in case.steps])


def saturating_sum(products, start=0):
    """What NARROW holds at the end, and whether it was ever too small."""
    total, clipped = 0, False
    for term in (start, *products):
        exact = total + int(term)
        total = min(max(exact, -(2**14)), 2**14 - 1)
        clipped |= total != exact
    return total, clipped


def test_a_partial_model_still_updates_the_variables_that_it_reads(wake_word):
    model = bx.load(wake_word)
    (stimuli,) = bx.Stimuli.random(model, 12).take(0, 12)
    whole = model.compile().trace_many(stimuli).tensors
    for until in range(1, len(model.operators), 3):
        sim = model.compile(until=until)
        assert len(sim.layers) == until
        for index, array in sim.trace_many(stimuli).tensors.items():
            assert_same_array(array, whole[index], f"tensor {index} until {until}")


def test_vectors_are_consecutive_steps_from_reset(wake_word, tmp_path):
    result = bitexact(
        "vectors", wake_word, "--layer", CONCATENATION, "--random", 4, "--out", tmp_path / "set"
    )
    assert result.exit_code == 0, result.output
    codes = bytes.fromhex((tmp_path / "set" / "expected.hex").read_text())
    frames = np.frombuffer(codes, np.int8).reshape(4, 5, 40)
    assert (frames[0, :2] == -128).all()
    assert_same_array(frames[1:, :2], frames[:-1, 3:], "the history")
    assert bitexact("check", tmp_path / "set", tmp_path / "set" / "expected.hex").exit_code == 0


def test_a_variable_is_not_blamed_for_what_was_written_to_it(wake_word):
    sim = bx.load(wake_word).compile()
    stimuli = bx.Stimuli.random(sim.model, 1)
    layer = next(layer for layer in sim.layers if layer.operator == "READ_VARIABLE")
    index = layer.outputs[0].index
    read = sim.trace_many(*stimuli.take(0, 1)).tensors[index]
    read.flat[0] ^= 1
    (found,) = diagnose_outputs(sim, stimuli, {index: read}).layers
    assert (found.differing, found.inherited, found.new) == (1, None, None)


def test_layers_without_outputs_are_listed_and_have_no_vectors(wake_word, tmp_path):
    assert "ASSIGN_VARIABLE" in bitexact("inspect", wake_word).output
    assert "stream/states" in bitexact("inspect", wake_word, "--layer", ASSIGNMENT).output
    assert json.loads(bitexact("inspect", wake_word, "--json").stdout)["layers"][0]["outputs"] == []
    result = bitexact("vectors", wake_word, "--layer", ASSIGNMENT, "--random", 1, "--out", tmp_path / "set")
    assert_refused(result, "ASSIGN_VARIABLE", "no output")


def test_an_lstm_has_vectors_for_its_operands(lstm_case, tmp_path):
    (tmp_path / "lstm.tflite").write_bytes(lstm_case.model)
    result = bitexact(
        "vectors", tmp_path / "lstm.tflite", "--layer", 0, "--random", 3, "--out", tmp_path / "set"
    )
    assert result.exit_code == 0, result.output
    names = {path.stem for path in (tmp_path / "set").iterdir()}
    assert {"input_weights", "recurrent_multiplier", "hidden_shift", "expected"} <= names
    assert bitexact("check", tmp_path / "set", tmp_path / "set" / "expected.hex").exit_code == 0
    assert "recurrent_multiplier" in bitexact("inspect", tmp_path / "lstm.tflite", "--layer", 0).output


def test_changing_a_result_does_not_change_the_state(lstm_case):
    sim, stimuli = bx.load(lstm_case.model).compile(), stimuli_of(lstm_case)
    expected = sim.run_many(stimuli)[0]
    assert not np.array_equal(sim.run(stimuli[0])[0], expected[0])
    sim.reset()
    for time, stimulus in enumerate(stimuli):
        arrays = [*sim.trace(stimulus).tensors.values()][1:] if time % 2 else sim.run(stimulus)
        assert_same_array(arrays[0], expected[time], f"step {time}")
        for array in arrays:
            array[...] = 1


def test_a_call_that_fails_leaves_the_state(lstm_case):
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    division = Operator("DIV", [constant(one), Tensor((1,), "int32")], [Tensor((1,), "int32")])
    sim, stimuli = bx.load(Graph([lstm_case.operator, division]).to_bytes()).compile(), stimuli_of(lstm_case)
    expected = bx.load(lstm_case.model).compile().run_many(stimuli)[0]
    sim.run(stimuli[0], one)
    with pytest.raises(bx.InputError, match="divides by zero"):
        sim.run(stimuli[4], zero)
    with pytest.raises(bx.InputError, match="stimulus 1"):
        sim.run_many(stimuli[4:], np.stack([one, zero]))
    assert_same_array(sim.run(stimuli[1], one)[0], expected[1], "the second step")


def test_svdf_sums_in_the_targets_accumulator():
    rng = np.random.default_rng(0)
    features, times = (rng.integers(-127, 128, shape).astype(np.int8) for shape in ((6, 9), (6, 4)))
    bias, stimuli = rng.integers(-999, 999, 3).astype(np.int32), rng.integers(-128, 128, (8, 1, 9), np.int8)
    inputs = [Tensor((1, 9), "int8", 1.0), constant(features, 2**-7), constant(times, 2**-7), constant(bias)]
    state = Tensor((1, 24), "int8", 1.0, is_variable=True)
    graph = Graph([Operator("SVDF", [*inputs, state], [Tensor((), "int8", 1.0)], {"rank": 2})])

    def codes(sums):
        return [min(max(scaler(2**-7, "double")(total), -128), 127) for total, _ in sums]

    history, expected, overflows = np.zeros((6, 4), int), [], 0
    for (x,) in stimuli.astype(int):
        first = [saturating_sum(x * row) for row in features]
        history = np.column_stack([history[:, 1:], codes(first)])
        second = [saturating_sum(*pair) for pair in zip((history * times).reshape(3, 8), bias, strict=True)]
        expected.append([codes(second)])
        overflows += sum(clipped for _, clipped in first + second)
    trace = bx.load(graph.to_bytes()).compile(NARROW).trace_many(stimuli)
    assert_same_values(trace.tensors[graph.index(graph.outputs[0])], expected, "the output")
    assert trace.layers[0].overflows == overflows > 0


def test_an_lstm_sums_in_the_targets_accumulator(lstm_case):
    operator, model = lstm_case.operator, bx.load(lstm_case.model)
    source, output = operator.inputs[0], lstm_case.graph.index(operator.outputs[0])
    (x,) = lstm_case.steps[0]
    trace = model.compile(NARROW).trace(x)
    time_axis = int(not operator.options["time_major"])
    later = np.moveaxis(trace.tensors[output], time_axis, 0)[:-1].astype(int) - operator.outputs[0].zero_point
    overflows = sum(
        saturating_sum(row * weights, bias)[1]
        for gate in range(4)
        for row in x.reshape(-1, x.shape[2]).astype(int) - source.zero_point
        for weights, bias in zip(operator.inputs[1 + gate].data, operator.inputs[12 + gate].data, strict=True)
    )
    overflows += sum(
        saturating_sum(row * weights)[1]
        for gate in range(4)
        for row in later.reshape(-1, later.shape[2])
        for weights in operator.inputs[5 + gate].data
    )
    assert trace.layers[0].overflows == overflows > 0
    assert not np.array_equal(trace.tensors[output], model.compile().run(x)[0])
