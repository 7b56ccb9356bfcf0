"""Suites: their speed beside `run_many`, their gain from a second worker, and their memory."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import bitexact as bx
from benches.support import best_in_turns
from bitexact.regress.executors import core_count
from bitexact.regress.run import run_suite
from tests.support.requirements import require

COUNT = 10_000


@pytest.fixture
def kws(corpus):
    return corpus / "models" / "mlperf_kws.tflite"


def suite_with_golden(folder, model, **stimuli):
    path = folder / "suite.toml"
    path.write_text(tomli_w.dumps({"case": [{"name": "kws", "model": str(model), **stimuli}]}))
    assert run_suite(path, update=True)
    return path


def checking(suite, jobs):
    """All of a run: reading the suite, loading, compiling, making the stimuli and comparing."""

    def check():
        assert run_suite(suite, jobs=jobs)

    return check


def stimuli_of(folder, model, source, count):
    """A case's setting for so many: drawn by the suite, or saved in a file."""
    if source == "random":
        return {"random": count}
    save = np.save if source == "npy" else np.savez
    save(folder / f"clips.{source}", *bx.Stimuli.random(bx.load(model), count).take(0, count))
    return {"input": f"clips.{source}"}


@pytest.mark.parametrize("source", ["random", "npy"])
def test_beside_run_many(note, kws, tmp_path, source):
    """The ratio is the suite's share of the speed of `run_many`, whose set-up is not timed."""
    suite, model = suite_with_golden(tmp_path, kws, **stimuli_of(tmp_path, kws, source, COUNT)), bx.load(kws)
    run_many = partial(model.compile().run_many, *bx.Stimuli.random(model, COUNT).take(0, COUNT))
    times = best_in_turns([checking(suite, 1), run_many], 12)
    for contender, best in zip(["regress", "run_many"], times, strict=True):
        note("A suite, one core (best time, ms)", f"{COUNT:,} of mlperf_kws, {source}", contender, best)


@pytest.mark.parametrize("count", [COUNT, 10 * COUNT])
def test_workers(note, kws, tmp_path, count):
    require(core_count() >= 2, "two cores")
    suite = suite_with_golden(tmp_path, kws, random=count)
    for jobs, best in zip((2, 1), best_in_turns([checking(suite, 2), checking(suite, 1)], 6), strict=True):
        note("One case on local cores (best time, ms)", f"{count:,} of mlperf_kws", f"--jobs {jobs}", best)


PEAK_MEMORY = """
import pathlib, re, sys
from bitexact.regress.run import run_suite
assert run_suite(sys.argv[1], jobs=1)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")
@pytest.mark.parametrize("count", [1000, 100_000])
@pytest.mark.parametrize("source", ["random", "npy", "npz"])
def test_peak_memory(note, kws, tmp_path, source, count):
    suite = suite_with_golden(tmp_path, kws, **stimuli_of(tmp_path, kws, source, count))
    peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, suite])
    note("A suite's peak memory (MB)", source, f"{count:,} stimuli", int(peak) * 1024 / 1e6)
