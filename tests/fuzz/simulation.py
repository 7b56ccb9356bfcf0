"""Takes a mutant model as far as it goes. Where it runs, all ways of running it must agree."""

import math
from random import Random

import numpy as np

import bitexact as bx

# Larger mutants are compiled and not run: they are slow, not faulty.
MOST_ELEMENTS, MOST_MACS = 1 << 19, 1 << 24


def simulate(rng: Random, model: bx.Model, target) -> str:
    sim = model.compile(target, threads=rng.choice((1, 1, 3)), cpu_path=rng.choice(bx.cpu_paths()))
    tensors = [*model.inputs, *(tensor for layer in sim.layers for tensor in layer.outputs)]
    if sum(math.prod(tensor.shape) for tensor in tensors) > MOST_ELEMENTS:
        return "compiled"
    if sum(layer.macs for layer in sim.layers) > MOST_MACS:
        return "compiled"
    count = rng.choice((1, 2, 4)) if model.inputs else 1
    inputs = [_values(rng, (count, *tensor.shape), tensor.dtype) for tensor in model.inputs]
    outputs = sim.run_many(*inputs)
    if rng.random() < 0.5:
        sim.reset()
        trace = sim.trace_many(*inputs)
        again = [trace.tensors[tensor.index] for tensor in sim.outputs]
    else:
        again = model.compile(target, cpu_path=rng.choice(bx.cpu_paths())).run_many(*inputs)
    for first, second in zip(outputs, again, strict=True):
        assert np.array_equal(first, second, equal_nan=True), "two ways of running one model differ"
    return "ran"


def _values(rng: Random, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    numbers = np.random.default_rng(rng.getrandbits(32))
    if dtype.kind == "f":
        return (numbers.normal(size=shape) * rng.choice((1, 10, 1e30))).astype(dtype)
    limits = np.iinfo(dtype)
    # Wide integers are mostly indices, which are refused unless they are small.
    style = rng.choice(("small", "small", "any") if dtype.itemsize > 2 else ("any", "any", "ends"))
    if style == "ends":
        return numbers.choice(np.array([limits.min, limits.max], dtype), shape)
    low, high = (0, 1) if style == "small" else (limits.min, limits.max)
    return numbers.integers(low, high, shape, dtype, endpoint=True)
