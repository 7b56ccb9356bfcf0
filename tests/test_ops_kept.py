"""A single operator may use an earlier call's plan, and never an earlier call's values."""

import numpy as np
import pytest

import bitexact as bx
from bitexact import ops
from bitexact.dialects import tensorflow
from bitexact.ops import kept


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows with each compile."""
    calls, compile_model = [], bx.Model.compile

    def counted(model, *arguments, **keywords):
        calls.append(model)
        return compile_model(model, *arguments, **keywords)

    monkeypatch.setattr(kept, "_kept", {})
    monkeypatch.setattr(bx.Model, "compile", counted)
    return calls


def draw(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def test_other_data_is_not_planned_again(compiles):
    b = draw(5, 3)
    results = {seed: ops.matmul(draw(4, 5, seed=seed), b.copy()) for seed in range(3)}
    for seed, result in results.items():
        assert np.array_equal(result, draw(4, 5, seed=seed).astype(np.int64) @ b)
    assert len(compiles) == 1


def test_arrays_that_were_changed_in_place():
    a, b, bias, zero_points = draw(4, 5), draw(5, 3), np.arange(3), np.arange(3)
    for changed in (a, b, bias, zero_points) * 2:
        changed.flat[-1] ^= 1
        expected = a.astype(np.int64) @ (b - zero_points) + bias
        assert np.array_equal(ops.matmul(a, b, bias, b_zero_point=zero_points), expected)


def test_a_plan_holds_none_of_the_callers_arrays(compiles):
    a, operands = draw(4, 5), (draw(5, 3), np.arange(3))
    b, bias = (array.copy() for array in operands)
    ops.matmul(a, *operands)
    for array in operands:
        array += 1
    assert np.array_equal(ops.matmul(a, b, bias), a.astype(np.int64) @ b + bias)
    assert len(compiles) == 1


def test_equal_bytes_of_another_type_or_shape():
    a, b = draw(4, 4), draw(4, 4, seed=1)
    for left, right in [(a, b), (a.view(np.uint8), b), (a, b.view(np.uint8)), (a, b.T), (a[:2], b)]:
        assert np.array_equal(ops.matmul(left, right), left.astype(np.int64) @ right)


def test_a_target_file_that_was_edited(tmp_path):
    base, own, a = tmp_path / "base.toml", tmp_path / "own.toml", np.full((4, 4), 127, np.int8)
    own.write_text('extends = "base.toml"')
    for bits in (12, 13, 12):
        base.write_text(f'[accumulator]\nbits = {bits}\noverflow = "saturate"')
        assert (ops.matmul(a, a, target=own) == 2 ** (bits - 1) - 1).all()


def test_a_formula_with_other_parameters(compiles):
    x = np.array([0.5, 1.5, 100], np.float32)
    for highest, mode, expected in [
        (127, "HALF_AWAY_FROM_ZERO", [1, 2, 100]),
        (127, "HALF_TO_EVEN", [0, 2, 100]),
        (63.5, "HALF_TO_EVEN", [1, 3, 127]),
    ] * 2:
        codes = tensorflow.quantize_v2(x, -highest, highest, "qint8", mode="SCALED", round_mode=mode)[0]
        assert codes.tolist() == expected
    assert len(compiles) == 3


def test_bad_data_is_refused_after_good():
    ops.quantize(np.ones(2, np.float32), 0.5)
    with pytest.raises(bx.InputError, match="NaN"):
        ops.quantize(np.array([1, np.nan], np.float32), 0.5)
    assert ops.requantize(np.array([4, 8]), 0.25).tolist() == [1, 2]
    with pytest.raises(bx.Error, match="bits"):
        ops.requantize(np.array([4, 2**40]), 0.25)


def test_the_least_recently_used_plan_goes(compiles, monkeypatch):
    monkeypatch.setattr(kept, "BUDGET_BYTES", 600_000)  # two small plans
    for columns in (1, 2, 1, 3, 1, 2):
        ops.matmul(draw(2, 2), draw(2, columns))
    assert [model.graph.tensors[1].shape[1] for model in compiles] == [1, 2, 3, 2]
