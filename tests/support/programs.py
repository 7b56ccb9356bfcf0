"""Runs hand-made programs, to reach a kernel without a model around it."""

import numpy as np

import bitexact as bx
from bitexact.backends.cpu import CpuExecutable
from bitexact.program import Program
from bitexact.views import View
from tests.support.comparison import assert_same_array


def random_codes(rng, shape, dtype):
    return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]


def view_for(array) -> View:
    return View.new(array.shape, array.dtype)


def assert_program_gives(expected, primitives, inputs, what=""):
    """`expected` is the last primitive's whole buffer, on every path. `inputs` maps views to arrays."""
    buffer = primitives[-1].output.buffer
    program = Program(tuple(inputs), (View(buffer, (buffer.size,), (1,)),), tuple(primitives))
    for path in bx.cpu_paths():
        (actual,) = CpuExecutable(program, path, 2).run([array[None] for array in inputs.values()], 1)[0]
        assert_same_array(actual[0], np.asarray(expected, buffer.dtype).ravel(), f"{what} on {path}")
