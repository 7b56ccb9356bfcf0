"""Suites: their speed beside `run_many`, their gain from a second worker, and their memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import bitexact as bx
from bitexact.regress.executors import core_count
from bitexact.regress.run import run_suite
from tests.support.requirements import require

COUNT = 10_000

pytestmark = pytest.mark.benchmark(max_time=3, min_rounds=5)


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


@pytest.mark.parametrize("contender", ["regress", "run_many"])
def test_beside_run_many(race, kws, tmp_path, contender):
    """The ratio is the suite's share of the speed of `run_many`, whose set-up is not timed."""
    if contender == "regress":
        work = checking(suite_with_golden(tmp_path, kws, random=COUNT), 1)
    else:
        model = bx.load(kws)
        sim, stimuli = model.compile(), bx.Stimuli.random(model, COUNT).take(0, COUNT)
        work = lambda: sim.run_many(*stimuli)  # noqa: E731
    race("A suite, one core", f"{COUNT:,} of mlperf_kws", contender, work)


@pytest.mark.parametrize("jobs", [2, 1])
@pytest.mark.parametrize("count", [COUNT, 5 * COUNT])
def test_workers(race, kws, tmp_path, count, jobs):
    require(core_count() >= 2, "two cores")
    work = checking(suite_with_golden(tmp_path, kws, random=count), jobs)
    race("One case on local cores", f"{count:,} of mlperf_kws", f"--jobs {jobs}", work)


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
    stimuli = {"random": count}
    if source != "random":
        stimuli = {"input": f"clips.{source}"}
        save = np.save if source == "npy" else np.savez
        save(tmp_path / stimuli["input"], *bx.Stimuli.random(bx.load(kws), count).take(0, count))
    suite = suite_with_golden(tmp_path, kws, **stimuli)
    peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, suite])
    note("A suite's peak memory (MB)", source, f"{count:,} stimuli", int(peak) * 1024 / 1e6)
