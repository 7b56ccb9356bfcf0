"""What custom accumulators and steps cost, on one thread."""

import importlib.util
import math

import numpy as np
import pytest

import bitexact as bx
from tests.support.requirements import require

pytestmark = pytest.mark.benchmark(max_time=0.3, min_rounds=2)

SATURATING_BITS = 16
OUTPUT = [{"add": "output_zero_point"}, {"clamp": ["output_min", "output_max"]}]
MULTIPLY = {"multiply": "multiplier"}


def shift(rounding, amount="shift"):
    return {"shift": amount, "rounding": rounding}


# A list may fold into the kernel's one multiplication and rounding, or may run step by step.
STEP_LISTS = {
    "ties to even": [MULTIPLY, shift("ties-even"), *OUTPUT],
    "float32": ["float32", *OUTPUT],
    "two roundings with a narrow register between": [
        shift("ties-away", 2),
        {"fit": 18, "overflow": "saturate"},
        MULTIPLY,
        {"shift_left": 2},
        shift("ties-even"),
        *OUTPUT,
    ],
    "a wrapping product": [MULTIPLY, {"fit": 48, "overflow": "wrap"}, shift("floor"), *OUTPUT],
    "PReLU": ["single-rounding", {"if_negative": [{"multiply": 13}, shift("ties-up", 7)]}, *OUTPUT],
    "stochastic": [MULTIPLY, shift("stochastic"), *OUTPUT],
}


def loop_over_k(a, b):
    limit = 1 << (SATURATING_BITS - 1)
    a, b = a.astype(np.int32), b.astype(np.int32)
    sums, products = np.zeros((2, len(a), b.shape[1]), np.int32)
    for k in range(len(b)):
        sums += np.multiply(a[:, k, None], b[k], out=products)
        np.clip(sums, -limit, limit - 1, out=sums)
    return sums


def apytypes_matmul(a, b):
    require(importlib.util.find_spec("apytypes"), "apytypes")
    import apytypes

    apytypes.reset_thread_pool(1)
    left, right = (apytypes.APyFixedArray.from_array(x, int_bits=8, frac_bits=0) for x in (a, b))
    with apytypes.APyFixedAccumulatorContext(
        int_bits=SATURATING_BITS, frac_bits=0, overflow=apytypes.OverflowMode.SAT
    ):
        return left @ right


@pytest.mark.parametrize(
    ("shape", "contender"),
    [
        (shape, contender)
        for shape in [(64, 256, 64), (256, 576, 256), (512, 512, 512), (3136, 576, 64)]
        for contender in ["bitexact", "one call of bx.ops", "NumPy loop over k", "APyTypes"]
        if contender != "APyTypes" or math.prod(shape) < 10**8  # it takes seconds beyond that
    ],
    ids=str,
)
def test_matmul_that_saturates_after_every_product(race, shape, contender):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, shape[:2], np.int8), rng.integers(-128, 128, shape[1:], np.int8)
    target = bx.Target(accumulator={"bits": SATURATING_BITS, "overflow": "saturate"})
    sim = bx.ops.model(lambda x: bx.ops.matmul(x, b), a).compile(target)
    work = {
        "bitexact": lambda: sim.run(a)[0],
        "one call of bx.ops": lambda: bx.ops.matmul(a, b, target=target),
        "NumPy loop over k": lambda: loop_over_k(a, b),
        "APyTypes": lambda: apytypes_matmul(a, b),
    }[contender]
    if contender == "bitexact":
        bx.assert_equal(work(), loop_over_k(a, b))
        assert (work() != a.astype(np.int64) @ b).mean() > 0.5, "it must really saturate"
    race("A matrix product that saturates at 16 bits", "x".join(map(str, shape)), contender, work)


def mobilenet(corpus, target):
    model = bx.load(corpus / "models" / "mobilenet_v2_int8.tflite")
    sim, (x,) = model.compile(target), bx.Stimuli.random(model, 1).take(0, 1)
    return lambda: sim.run(x[0])


@pytest.mark.parametrize("overflow", ["wrap", "saturate"])
def test_accumulator_that_cannot_overflow(race, corpus, overflow):
    target = bx.Target(extends="tflite-micro", accumulator={"overflow": overflow})
    race("A 32-bit accumulator", "MobileNetV2", overflow, mobilenet(corpus, target))


@pytest.mark.parametrize("contender", ["double-rounding", "custom"])
@pytest.mark.parametrize("name", STEP_LISTS)
def test_custom_steps(race, corpus, name, contender):
    steps = {"steps": STEP_LISTS[name]} if contender == "custom" else {}
    race(
        "Steps on MobileNetV2", name, contender, mobilenet(corpus, bx.Target(extends="tflite-micro", **steps))
    )
