"""Maps that the planner folds away. The reference is the same layer on an input that NumPy prepared."""

import itertools
from functools import partial

import numpy as np
import pytest

import bitexact as bx
from bitexact import steps
from bitexact.backends.cpu import CpuExecutable, evaluate
from bitexact.backends.host import with_host_calls
from bitexact.backends.rewrites import prepared_primitives
from bitexact.lowering import lower
from bitexact.program import Counter, HostCall, Map, Program
from bitexact.views import View
from tests.support.comparison import assert_same_array
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant
from tests.support.programs import assert_program_gives, random_codes, view_for

SHAPE = (2, 7, 8, 5)
# Rows, then columns. The last leaves whole windows in the padding.
PADS = ([(1, 1), (1, 1)], [(0, 1), (1, 0)], [(0, 0), (0, 4)])
NARROW = {"bits": 14, "overflow": "saturate", "lanes": 4}


def layer_on(kind, image, padding, stride):
    rng = np.random.default_rng(1)
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    if kind == "MAX_POOL_2D":
        output = Tensor((), "int8", image.scale, image.zero_point)
        return Operator(kind, [image], [output], options | {"filter_height": 3, "filter_width": 3})
    shape = (5, 3, 3, 5) if kind == "CONV_2D" else (1, 3, 3, 5)
    operands = [
        image,
        constant(random_codes(rng, shape, "int8"), 0.01),
        constant(np.zeros(5, np.int32), 0.001),
    ]
    options |= {"dilation_h_factor": 1, "dilation_w_factor": 1} | (
        {"depth_multiplier": 1} if shape[0] == 1 else {}
    )
    return Operator(kind, operands, [Tensor((), "int8", 0.1 if shape[0] == 1 else 0.3, 3)], options)


@pytest.mark.parametrize(
    ("kind", "zero_point", "filler", "accumulator", "folds"),
    [
        ("CONV_2D", 9, 9, {}, True),
        ("CONV_2D", 9, 8, {}, False),
        ("CONV_2D", 9, 9, NARROW, True),
        ("CONV_2D", 9, 9, NARROW | {"zero_point": "fold"}, True),
        ("CONV_2D", 9, 9, NARROW | {"padding": "skip"}, False),
        ("CONV_2D", 9, 9, NARROW | {"padding": "zero"}, False),
        ("DEPTHWISE_CONV_2D", -128, -128, {}, True),
        ("MAX_POOL_2D", -128, -128, {}, True),
        ("MAX_POOL_2D", 100, 100, {}, False),
    ],
)
def test_pad_folds_only_where_it_is_the_layers_own_padding(kind, zero_point, filler, accumulator, folds):
    target = bx.Target(extends="tflite-micro", accumulator=accumulator)
    x = random_codes(np.random.default_rng(0), SHAPE, "int8")
    for pads, (padding, stride) in itertools.product(PADS, [("VALID", 1), ("VALID", 2), ("SAME", 2)]):
        amounts = [(0, 0), *pads, (0, 0)]
        padded = np.pad(x, amounts, constant_values=filler)
        source, between = (Tensor(shape, "int8", 0.1, zero_point) for shape in (SHAPE, padded.shape))
        operands = [source, int32_constant(amounts), constant(np.array(filler, np.int8), 0.1, zero_point)]
        layer = layer_on(kind, between, padding, stride)
        (expected,) = bx.load(Graph([layer]).to_bytes()).compile(target).run(padded)

        model = bx.load(Graph([Operator("PADV2", operands, [between]), layer]).to_bytes())
        sim = model.compile(target)
        assert_same_array(sim.run(x)[0], expected, f"{pads} {padding} {stride}")
        assert_same_array(sim.trace(x).tensors[sim.layers[0].outputs[0].index], padded, "the padded tensor")
        planned = list(prepared_primitives(lower(model.graph, target, 2).program, evaluate))
        assert (len(planned) == 1) == (folds and pads is not PADS[-1])


def test_a_chain_of_tables_is_one_table():
    rng = np.random.default_rng(0)
    x = random_codes(rng, (4, 300), "uint8")
    first = view = view_for(x)
    maps, expected = [], x
    for shape in ((4, 300), (1200,), (30, 40)):
        table = rng.permutation(256)
        maps.append(Map(View.new(shape, np.uint8), steps.lookup(table, steps.load(view.reshape(shape)))))
        view, expected = maps[-1].output, table[expected]
    assert_program_gives(expected, maps, {first: x})
    assert len(list(prepared_primitives(Program((first,), (view,), tuple(maps)), evaluate))) == 1


@pytest.mark.parametrize(("divisor", "folds"), [(4, True), (0, False)])
def test_a_check_folds_into_a_table_only_if_no_byte_fails_it(divisor, folds):
    x = np.arange(1, 256, dtype=np.uint8)
    view = view_for(x)
    quotient = steps.float_step("divide", steps.load(view), steps.constant(np.float32(divisor)), "float32")
    reals = Map(View.new(x.shape, np.float32), quotient)
    real, check = steps.load(reals.output), Counter("NaN")
    code = steps.clamp(steps.to_integer(real, "ties-up"), 0, 255)
    maps = reals, Map(View.new(x.shape, np.uint8), code, ((check, steps.is_nan(real)),))
    assert_program_gives((x.astype(int) + 2) // 4 if divisor else np.full(255, 255), maps, {view: x})
    program = Program((view,), (maps[1].output,), maps, (check,))
    assert len(list(prepared_primitives(program, evaluate))) == 2 - folds


def test_a_square_is_a_function_of_one_byte():
    x = np.arange(-128, 128, dtype=np.int8)
    view = view_for(x)
    square = Map(View.new(x.shape, np.int16), steps.load(view) * steps.load(view))
    assert_program_gives(x.astype(int) ** 2, [square], {view: x})
    (planned,) = prepared_primitives(Program((view,), (square.output,), (square,)), evaluate)
    assert len(planned.reads) == 1


def test_constants_that_differ_in_one_place_are_not_shared():
    x, first = np.zeros(5000, np.int32), np.arange(5000, dtype=np.int32)
    second, view = first + (first == 1234), view_for(x)
    difference = steps.load(view, (0, 0)) + steps.load(View.of(second)) - steps.load(View.of(first))
    assert_program_gives(first == 1234, [Map(view_for(x), difference)], {view: x})


def test_one_stimulus_passes_host_calls_quickly_unless_it_needs_a_look():
    x = np.arange(6, dtype=np.float32).reshape(2, 3) ** 2
    view, check = view_for(x), Counter("NaN")
    roots = HostCall(view_for(x), (view,), np.sqrt)
    real = steps.load(roots.output)
    doubled = Map(view_for(x), steps.float_step("add", real, real, "float32"), ((check, steps.is_nan(real)),))
    program = Program((view,), (doubled.output, view), (roots, doubled), (check,))
    run_one = with_host_calls(program, partial(CpuExecutable, path="portable", threads=1)).run_one
    result, echo = run_one((x,))
    assert_same_array(result, np.float32([[0, 2, 4], [6, 8, 10]]), "the result")
    assert not np.shares_memory(echo, x)
    for inputs in ((-x,), (x.astype(np.float64),), (x.ravel(),), (x.tolist(),), (x, x), ()):
        assert run_one(inputs) is None
