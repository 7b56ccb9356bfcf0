"""Steps in 32-bit lanes and estimated sums, against the oracle's integers and NumPy's float32."""

import itertools

import numpy as np
import pytest

from bitexact import steps
from bitexact.backends.cpu.estimates import estimate_of
from bitexact.backends.cpu.narrowing import is_int32, narrowed
from bitexact.program import Map
from bitexact.views import View
from tests.oracle.rounding import clamp, divide, fit, splitmix64, wrap
from tests.support.programs import assert_program_gives, random_codes, view_for
from tests.support.random_settings import ROUNDINGS

INT32 = steps.INT32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_steps_give(expected, build, *arrays, dtype=np.int32):
    views = [view_for(array) for array in arrays]
    result = build(*(steps.load(view, bounds_of(array)) for view, array in zip(views, arrays, strict=True)))
    output = View.new(np.shape(expected), dtype)
    assert_program_gives(expected, [Map(output, result)], dict(zip(views, arrays, strict=True)))
    return result


def bounds_of(array):
    return None if array.dtype.kind == "f" else (int(array.min()), int(array.max()))


def around_halves(rng, divisors):
    """Dividends at and beside the multiples of half of each divisor, and the ends of int32."""
    divisors = divisors.astype(np.int64)
    halves = rng.integers(-(2**31), 2**31, divisors.size) >> rng.integers(0, 31, divisors.size)
    near = halves * 2 // divisors * divisors // 2 + rng.integers(-1, 2, divisors.size)
    near[:2] = INT32
    return np.clip(near, *INT32).astype(np.int32)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_shifts_and_quotients(rng, rounding):
    amounts = rng.integers(0, 32, 1000).astype(np.int32)
    x = around_halves(rng, 1 << amounts.astype(np.int64))
    expected = [divide(a, 1 << n, rounding) for a, n in zip(x.tolist(), amounts.tolist(), strict=True)]
    assert_steps_give(expected, lambda a, n: steps.shift_right(a, n, rounding), x, amounts)
    expected = [divide(a, 8, rounding) for a in x.tolist()]
    assert_steps_give(expected, lambda a: steps.shift_right(a, 3, rounding), x)

    divisors = np.maximum(rng.integers(1, 2**31, 1000) >> rng.integers(0, 31, 1000), 1).astype(np.int32)
    x = around_halves(rng, divisors)
    expected = [divide(a, b, rounding) for a, b in zip(x.tolist(), divisors.tolist(), strict=True)]
    assert_steps_give(expected, lambda a, b: steps.divide(a, b, rounding), x, divisors)


def test_bit_lengths():
    x = np.array([-5, *((1 << bit) + step for bit in range(31) for step in (-1, 0, 1)), INT32[1]], np.int32)
    assert_steps_give([max(a, 0).bit_length() for a in x.tolist()], steps.bit_length, x)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_last_offset_and_clamp_at_the_ends_of_int32(dtype):
    low, high = steps.type_range(np.dtype(dtype))
    for reach, offset in itertools.product((2**31 - 1, 2**31 - 131, 300), (0, -3, 1)):
        x = np.array([-reach, reach, *range(-200, 290)], np.int32)
        assert_steps_give(
            np.clip(x.astype(int) + offset, low + 3, high),
            lambda a, offset=offset: steps.clamp(a + offset, low + 3, high),
            x,
            dtype=dtype,
        )


@pytest.mark.parametrize("overflow", ["wrap", "saturate", "saturate-to-zero"])
def test_fits(rng, overflow):
    x = random_codes(rng, (500,), np.int32) >> rng.integers(0, 32, 500).astype(np.int32)
    for bits, signed in itertools.product((1, 12, 31), (False, True)):
        limits = steps.integer_range(bits, signed)
        expected = [fit(a, bits, overflow, signed) for a in x.tolist()]
        assert_steps_give(expected, lambda a, limits=limits: steps.fit(a, *limits, overflow), x)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_float32_to_a_clamped_integer(rounding):
    halves = np.float32(
        [*np.arange(-9, 10) / 2, *(sign * (2**22 - at / 2) for sign in (1, -1) for at in range(-3, 9))]
    )
    x = np.concatenate(
        [halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf), np.float32([3e38, -3e38])]
    )
    whole = [divide(*real.as_integer_ratio(), rounding) for real in x.tolist()]
    # The last limit is one too far for the 32-bit form.
    for limit, is_narrow in ((127, True), (2**22 - 2, True), (2**22 - 1, False)):
        result = assert_steps_give(
            [clamp(number + 2, -limit, limit) for number in whole],
            lambda a, limit=limit: steps.clamp(steps.to_integer(a, rounding) + 2, -limit, limit),
            x,
        )
        assert is_int32(narrowed([result], [])[0].operands[0]) == is_narrow


@pytest.mark.parametrize("operation", ["add", "multiply", "divide", "minimum", "maximum"])
@pytest.mark.parametrize("output", ["float32", "float64"])
def test_float32_arithmetic(rng, operation, output):
    a, b = np.ldexp(
        rng.integers(1, 2**13, (2, 1001)) * rng.choice([-1, 1], (2, 1001)), rng.integers(-20, 0, (2, 1001))
    )
    a[::3] *= 2.0**-125
    a, b, c = a.astype(np.float32), b.astype(np.float32), random_codes(rng, (1001,), np.int32)
    expected = getattr(np, operation)(getattr(np, operation)(a, b), c.astype(np.float32))

    def build(x, y, z):
        return steps.float_step(operation, steps.float_step(operation, x, y, "float32"), z, "float32")

    assert_steps_give(expected, build, a, b, c, dtype=output)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_shift_moves_before_a_wrap(rng, rounding):
    x = random_codes(rng, (600,), np.int32) >> 8 << rng.integers(0, 8, 600).astype(np.int32)
    multiplier = 21 << 22
    for bits, amount in ((48, 31), (40, 30), (36, 35)):
        limits = steps.integer_range(bits)
        result = assert_steps_give(
            [divide(wrap(a * multiplier, bits), 1 << amount, rounding) for a in x.tolist()],
            lambda a, n=amount, ends=limits: steps.shift_right(
                steps.fit(a * multiplier, *ends, "wrap"), n, rounding
            ),
            x,
        )
        wraps = [value for value in steps.in_order(narrowed([result], [])) if value.mode == "wrap"]
        assert [is_int32(value.operands[0]) for value in wraps] == [True]


@pytest.mark.parametrize(
    ("factor", "amount"), [(1, 1), (1, 9), (-77, 8), (2**31 - 1, 31), (2**30 + 5, 40), (3, 62)]
)
def test_stochastic_rounding(rng, factor, amount):
    x, key = random_codes(rng, (1000,), np.int32) >> 1, 5 << 32 | 7
    expected = [
        a * factor + (splitmix64(key, place + 1) >> 64 - amount) >> amount
        for place, a in enumerate(x.tolist())
    ]

    def build(a):
        return steps.shift_right(
            a * factor + steps.random_bits(key, steps.position(x.size), amount), amount, "floor"
        )

    assert narrowed([assert_steps_give(expected, build, x)], [])[0].operation == "dither"


def every_pair(types):
    return [
        codes.ravel().astype(np.uint8).view(dtype)
        for codes, dtype in zip(np.indices((256, 256)), types, strict=True)
    ]


def assert_estimated(expected, build, a, b, dtype):
    """Gives whether the steps had an estimate."""
    result = assert_steps_give(
        np.clip(expected, *steps.type_range(np.dtype(dtype))), build, a, b, dtype=dtype
    )
    loads = [(value, value.view) for value in steps.in_order([result]) if value.view]
    return estimate_of(result, loads, View.new(a.shape, dtype)) is not None


TYPES = [("int8",) * 3, ("uint8",) * 3, ("uint8", "int8", "int8")]


@pytest.mark.parametrize("types", TYPES)
def test_sums_of_every_two_bytes_in_integers(rng, types):
    a, b = every_pair(types[:2])
    estimated = []
    for trial in range(12):
        zeros, factors = rng.integers(-100, 100, 3).tolist(), rng.integers(2**29, 2**31, 3).tolist()
        factors = [2**30] * 3 if trial == 0 else factors  # a quarter of these sums are ties
        sign, amount = (-1) ** trial, 17 + (trial + 2) % 4

        def total(x, y, shifted, zeros=zeros, factors=factors, sign=sign, amount=amount):
            terms = [shifted(((code - zeros[at]) << 20) * factors[at], 31) for at, code in enumerate((x, y))]
            both = terms[0] + terms[1] if sign > 0 else terms[0] - terms[1]
            return shifted(shifted(both * factors[2], 31), amount + 1) + zeros[2]

        def build(x, y, total=total):
            codes = total(x, y, lambda value, n: steps.shift_right(value, n, "ties-away"))
            return steps.clamp(codes, *steps.type_range(np.dtype(types[2])))

        expected = total(
            a.astype(int), b.astype(int), lambda v, n: np.sign(v) * (abs(v) + (1 << n >> 1) >> n)
        )
        estimated.append(assert_estimated(expected, build, a, b, types[2]))
    assert not estimated[0]
    assert sum(estimated) >= 9


@pytest.mark.parametrize("types", TYPES)
def test_sums_of_every_two_bytes_in_float32(rng, types):
    a, b = every_pair(types[:2])
    estimated = 0
    for scales in rng.uniform(0.3, 1, (12, 3)).astype(np.float32):

        def build(x, y, scales=scales):
            first, second, unit = map(steps.constant, scales)
            terms = (
                steps.float_step("multiply", x - 3, first, "float32"),
                steps.float_step("multiply", y, second, "float32"),
            )
            real = steps.float_step("divide", steps.float_step("add", *terms, "float32"), unit, "float32")
            return steps.clamp(
                steps.to_integer(real, "ties-even") + -9, *steps.type_range(np.dtype(types[2]))
            )

        reals = ((a.astype(np.float32) - 3) * scales[0] + b * scales[1]) / scales[2]
        estimated += assert_estimated(np.rint(reals) - 9, build, a, b, types[2])
    assert estimated >= 8
