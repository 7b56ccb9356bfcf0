"""Large layers on one thread, as a share of what the core's dot-product instruction can do alone."""

import numpy as np
import pytest

from benches.support import best_in_turns
from bitexact import ops
from bitexact.backends.cpu import _kernels as c

TABLE = "Kernels (GMAC/s); Winograd's transform takes some past the ceiling"
# The input's shape, the weights', and the stride.
LAYERS = {
    "matmul 512x512x512": ((1, 512, 1, 512), (512, 1, 1, 512), 1),
    "matmul 1024x1024x1024": ((1, 1024, 1, 1024), (1024, 1, 1, 1024), 1),
    "matmul 128x4096x1000": ((1, 128, 1, 4096), (1000, 1, 1, 4096), 1),
    "1x1, 56x56x256 to 128": ((1, 56, 56, 256), (128, 1, 1, 256), 1),
    "3x3 with stride 2, 56x56x128 to 128": ((1, 56, 56, 128), (128, 3, 3, 128), 2),
    "3x3, 56x56x64 to 64": ((1, 56, 56, 64), (64, 3, 3, 64), 1),
    "3x3, 14x14x256 to 256": ((1, 14, 14, 256), (256, 3, 3, 256), 1),
    "5x5, 28x28x64 to 96": ((1, 28, 28, 64), (96, 5, 5, 64), 1),
}
ROUNDS = 200_000


@pytest.mark.parametrize("name", LAYERS)
def test_share_of_the_ceiling(note, name):
    *shapes, stride = LAYERS[name]
    image, weights = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in shapes)
    sim = ops.model(lambda x: [ops.conv2d(x, weights, stride=stride, padding="SAME")], image).compile()
    products = sim.run(image)[0].size * weights[0].size

    def multiply():
        return c.multiply_in_registers(sim.cpu_path, ROUNDS)

    ceiling, own = best_in_turns([multiply, lambda: sim.run(image)], 100)
    note(TABLE, name, "ceiling", multiply() / ceiling / 1e6)
    note(TABLE, name, "bitexact", products / own / 1e6)
