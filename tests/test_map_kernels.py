"""Each way in which the CPU moves, looks up and reduces elements, against NumPy."""

import itertools

import numpy as np
import pytest

from bitexact import steps
from bitexact.backends.rewrites import copy_of
from bitexact.program import Map, Reduction, Window
from bitexact.views import View
from tests.support.programs import assert_program_gives, random_codes, view_for

ITEMS = ("uint8", "int16", "int32", "int64")
REDUCED = ("int8", "uint8", "int16", "uint16", "int32")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ITEMS)
def test_transposes(rng, dtype):
    planes = [*itertools.product((2, 3, 4, 5, 16, 37), repeat=2), (3, 211), (211, 3), (700, 190)]
    cases = [((2, *plane), (0, 2, 1)) for plane in planes]
    cases += [((17, 3, 2, 19), order) for order in itertools.permutations(range(4))]
    for shape, order in cases:
        x = random_codes(rng, shape, dtype)
        view = view_for(x)
        assert_program_gives(x.transpose(order), [copy_of(view.transpose(order))], {view: x}, (shape, order))


@pytest.mark.parametrize("dtype", ITEMS)
def test_runs_of_every_length_land_in_a_filled_tensor(rng, dtype):
    for width in (1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 33, 70, 513, 5000):
        x, fillers = random_codes(rng, (5, width), dtype), random_codes(rng, (5, 1), dtype)
        view, column, whole = view_for(x), view_for(fillers), View.new((5, width + 2), dtype)
        expected = np.repeat(fillers, width + 2, axis=1)
        expected[:, 1:-1] = x[::-1]
        parts = [
            Map(whole, steps.load(column.broadcast_to(whole.shape))),
            Map(whole.slice(1, range(1, width + 1)), steps.load(view.slice(0, range(4, -1, -1)))),
        ]
        assert_program_gives(expected, parts, {view: x, column: fillers}, width)


@pytest.mark.parametrize("dtype", ITEMS)
def test_gathers_along_each_axis(rng, dtype):
    x = random_codes(rng, (3, 4, 300), dtype)
    view = view_for(x)
    for axis, step in itertools.product(range(3), (1, 2)):
        source, picked = view.slice(2, range(0, 300, step)), x[..., ::step]
        index = rng.integers(0, picked.shape[axis], 70).astype(np.int32)
        taken = source.take(axis, View.of(index))
        assert_program_gives(picked.take(index, axis), [copy_of(taken)], {view: x}, axis)
        halves = Map(View.new(taken.shape, dtype), steps.shift_right(steps.load(taken), 1, "floor"))
        assert_program_gives(picked.take(index, axis) >> 1, [halves], {view: x}, axis)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("entries", ITEMS)
def test_every_entry_of_a_table_of_bytes(rng, dtype, entries):
    table = random_codes(rng, (256,), entries)
    for size in (1, 31, 32, 65, 256, 13000):
        x = np.resize(rng.permutation(256), size).astype(np.uint8).view(dtype)
        view, lowest = view_for(x), np.iinfo(dtype).min
        lookup = Map(View.new(x.shape, entries), steps.lookup(table, steps.load(view) - lowest))
        assert_program_gives(table[x.astype(int) - lowest], [lookup], {view: x}, size)


def test_long_steps_on_a_word_become_a_table(rng):
    x = rng.permutation(1 << 16).astype(np.uint16).view(np.int16).reshape(256, 256)
    view, expected = view_for(x), x.T.astype(np.int64)
    value = steps.load(view.transpose((1, 0)))
    for factor in range(3, 15, 2):
        value = steps.fit(value * factor + 1, -(2**15), 2**15 - 1, "wrap")
        expected = (expected * factor + 1).astype(np.int16).astype(np.int64)
    assert_program_gives(expected, [Map(View.new(x.shape, np.int16), value)], {view: x})


def reduced(x, reducer, window, size):
    def one(row, column):
        top, left = (
            at * window.stride[axis] - window.pad_before[axis] for axis, at in enumerate((row, column))
        )
        taps = x[:, max(top, 0) : top + window.size[0], max(left, 0) : left + window.size[1]].astype(np.int64)
        flat = taps.reshape(len(x), -1, x.shape[3])
        return {"sum": np.sum, "maximum": np.max, "arg_max": np.argmax}[reducer](flat, axis=1)

    return np.array([[one(row, column) for column in range(size[1])] for row in range(size[0])]).transpose(
        2, 0, 1, 3
    )


def assert_reduces(x, reducer, window, size):
    view, expected = view_for(x), reduced(x, reducer, window, size)
    dtype = x.dtype if reducer == "maximum" else np.int64 if (reducer, x.itemsize) == ("sum", 4) else np.int32
    reduction = Reduction(View.new(expected.shape, dtype), view, reducer, window)
    assert_program_gives(expected, [reduction], {view: x}, (reducer, x.shape, window))


@pytest.mark.parametrize("dtype", REDUCED)
def test_sliding_windows(rng, dtype):
    for reducer, channels, _ in itertools.product(("sum", "maximum"), (1, 3, 40, 600), range(4)):
        extent, stride = rng.integers(1, 5, 2), rng.integers(1, 6, 2)
        before, after = rng.integers(0, extent, (2, 2))
        x = random_codes(rng, (2, *rng.integers(4, 14, 2), channels), dtype)
        x[0] = np.iinfo(dtype).min + (x[0] & 3)  # so that padding with any other value shows
        size = (x.shape[1:3] + before + after - extent) // stride + 1
        window = Window(tuple(extent.tolist()), tuple(stride.tolist()), pad_before=tuple(before.tolist()))
        assert_reduces(x, reducer, window, size)


@pytest.mark.parametrize("dtype", REDUCED)
def test_rows_with_equal_largest_values(rng, dtype):
    ends = np.iinfo(dtype)
    shapes = [(40, 1, 1), (2100, 3, 1), (50, 9, 1), (700, 21, 1), (17, 96, 1), (17, 97, 1), (3, 50, 19)]
    for (rows, count, channels), reducer in itertools.product(shapes, ("sum", "maximum", "arg_max")):
        x = rng.choice(np.array([ends.min, ends.min + 1, ends.max], dtype), (1, rows, count, channels))
        x[0, 0] = ends.min
        assert_reduces(x, reducer, Window((1, count)), (rows, 1))
    for count in (2**15, 2**15 + 1):
        x = np.full((1, 1, count, 1), ends.max - 1, dtype)
        x[0, 0, -1] = ends.max
        assert_reduces(x, "arg_max", Window((1, count)), (1, 1))
