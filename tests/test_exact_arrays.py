"""The planner's integers stay exact on both sides of the width at which they leave int64."""

import numpy as np
import pytest

from bitexact.backends.exact import exact, multiplied, shifted_left

EDGES = [
    sign * (2**bits + offset) for bits in (0, 29, 31, 57, 58, 62) for offset in (-1, 0) for sign in (1, -1)
]


@pytest.mark.parametrize("others", [[], [1]])
def test_against_python_integers(others):
    for a in [*EDGES, -(2**63)]:
        values = exact(np.array([a, *others]))
        assert sum([values] * 16)[0] == 16 * a
        for amount in (0, 1, 5, 27, 63, 64, 100):
            assert sum([shifted_left(values, exact(amount))] * 16)[0] == 16 * (a << amount)
        for b in EDGES:
            assert sum([multiplied(values, exact(b))] * 16)[0] == 16 * a * b
            assert multiplied(values, exact(b), 62)[0] == a * b
