"""The time to diagnose a million values, and the outcomes for drawn faults and corruptions."""

from collections import Counter

import numpy as np
import pytest

from bitexact.compare.check import check
from bitexact.compare.diagnosis import Verdict, diagnose
from tests.support.diagnosis import Bench, layer_model, try_a_drawn_corruption, try_a_drawn_fault

DRAWS = 200
LAYERS = {
    "64 images of 32x32x16": ({"size": 32, "inputs": 16, "outputs": 16}, 64),
    "1 image of 128x128x64": ({"size": 128, "inputs": 32, "outputs": 64}, 1),
}
DEVICES = {
    "a tie rule": ["the second shift breaks ties upward"],
    "a short multiplier": ["the scale's multiplier has only 16 bits"],
    "padding": ["padding reads 0, not the zero point"],
    "two faults": ["the accumulator has only 17 bits", "the accumulator saturates"],
    "stray errors": [],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_million_values(layer, device, race, tmp_path):
    options, count = LAYERS[layer]
    bench = Bench.of(layer_model(**options), tmp_path, count)
    dumped = bench.outputs(bench.planted(*DEVICES[device]))
    assert dumped.size == 2**20
    if not DEVICES[device]:
        dumped.flat[np.random.default_rng(0).choice(dumped.size, 1000)] ^= 1
    report = check(bench.vectors, bench.dump(dumped))
    (found,) = diagnose(report).layers
    assert found.verdict == (Verdict.ARITHMETIC if DEVICES[device] else Verdict.UNEXPLAINED)
    race("Diagnosis of 2^20 values", f"{layer}, {device}", "bitexact", lambda: diagnose(report))


@pytest.mark.parametrize("draw", [try_a_drawn_fault, try_a_drawn_corruption], ids=["faults", "corruptions"])
def test_drawn(draw, tmp_path, capsys):
    outcomes = Counter(str(draw(seed, tmp_path)) for seed in range(DRAWS))
    with capsys.disabled():
        print(f"\n{draw.__name__}, {DRAWS} draws: {dict(outcomes)}")
