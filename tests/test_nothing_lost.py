"""Killed, interrupted or out of space, a command leaves as its output the old one or the new one, whole."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import bitexact as bx
from bitexact.files import SCRATCH_PREFIX
from bitexact.regress.golden import Golden
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.writer import write_vector_set
from tests.support import accidents
from tests.support.commands import MODEL, assert_refused, bitexact

# An earlier command and the one that replaces its output, in the working directory.
JOBS = {
    "a vector set": (
        ["vectors", MODEL, "--random=1", "--layer=1", "--out=."],
        ["vectors", MODEL, "--random=2", "--layer=1", "--layout=input.format=memb", "--out=."],
    ),
    "results": (
        ["run", MODEL, "--random=1", "--out=results.npz"],
        ["run", MODEL, "--random=2", "--out=results.npz"],
    ),
}


def seen(folder=Path()):
    """What any program reads there. Archives are unpacked, as they hold the time."""

    def read(path):
        if path.suffix != ".npz":
            return path.read_bytes()
        with np.load(path) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}

    return {path.name: read(path) for path in folder.iterdir() if path.is_file()}


class Job:
    def __init__(self, earlier, later):
        self.earlier, self.later = earlier, later
        assert bitexact(*earlier).exit_code == 0
        Path("notes.txt").write_text("the user's own")
        self.old = seen()
        assert self.run() == 0
        self.new = seen()
        assert self.old != self.new
        self.start_again()

    def run(self):
        return bitexact(*self.later).exit_code

    def start_again(self):
        """Also shows that the next command copes with whatever an accident left."""
        assert bitexact(*self.earlier).exit_code == 0
        assert seen() == self.old
        assert not any(path.is_symlink() for path in Path().iterdir())


@pytest.fixture(params=JOBS)
def job(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Job(*JOBS[request.param])


@pytest.mark.parametrize("accident", [accidents.kill, accidents.press_ctrl_c, accidents.fill_disk])
def test_an_accident_at_any_step_leaves_the_old_or_the_new(job, accident):
    outcomes = []
    for step in count():
        status = accidents.with_accident(accident, step, job.run)
        assert status in ((0, accidents.KILLED) if accident is accidents.kill else (0, 1, 2))
        assert seen() in (job.old, job.new), f"step {step}"
        outcomes.append(seen() == job.new)
        if not status:
            break
        job.start_again()
    assert False in outcomes
    assert outcomes[-1]


def test_a_write_that_the_system_refuses_names_the_output_and_leaves_the_old(job):
    def refused():
        assert_refused(bitexact(*job.later), os.strerror(errno.EFBIG), job.later[-1].removeprefix("--out="))

    for size in (0, 100, 500):
        assert accidents.with_file_size_limit(size, refused) == 0
        assert seen() == job.old
        assert not list(Path().glob(f"{SCRATCH_PREFIX}*"))


def test_a_golden_and_a_junit_report_outlast_kills_and_failed_writes(tmp_path):
    def update(stimuli):
        suite.write_text(f'[[case]]\nname = "c"\nmodel = "model.tflite"\nrandom = {stimuli}\n')
        return lambda: (
            bitexact("regress", suite, "--update", "--no-resume", "--jobs=1", "--junit", report).exit_code
        )

    def state():
        counted = ElementTree.parse(report).find(".//property[@name='stimuli']").get("value")
        return Golden.read(tmp_path / "suite.goldens" / "c.toml").provenance["stimuli"][0], counted[0]

    suite, report = tmp_path / "suite.toml", tmp_path / "junit.xml"
    shutil.copy(MODEL, tmp_path / "model.tflite")
    assert update(1)() == 0
    assert accidents.with_file_size_limit(200, update(2)) == 2
    states = [state()]
    while accidents.with_accident(accidents.kill, len(states) - 1, update(2)):
        states.append(state())
        assert update(1)() == 0
    assert {*states, state()} == {("1", "1"), ("2", "1"), ("2", "2")}


@pytest.mark.parametrize("exists", [False, True])
def test_a_first_set_appears_whole_or_not_at_all(exists, tmp_path):
    def write(folder):
        return bitexact("vectors", MODEL, "--random=1", "--layer=1", "--out", folder).exit_code

    assert write(tmp_path / "whole") == 0
    for step in count():
        folder = tmp_path / str(step)
        if exists:
            folder.mkdir()
        status = accidents.with_accident(accidents.kill, step, lambda folder=folder: write(folder))
        assert (seen(folder) if folder.exists() else {}) in ({}, seen(tmp_path / "whole"))
        assert write(folder) == 0
        if not status:
            break


def test_a_set_is_replaced_on_a_file_system_without_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.chdir(tmp_path)
    job = Job(*JOBS["a vector set"])
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert job.run() == 0
    assert seen() == job.new
    assert len(list(Path().iterdir())) == len(job.new)


def test_writers_of_one_set_take_turns(tmp_path):
    sim = bx.load(MODEL).compile()
    stimuli = bx.Stimuli.random(sim.model, 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: write_vector_set(sim, turn % 3, stimuli, tmp_path), range(12)))
    listed = VectorSet.open(tmp_path).manifest.hashes
    assert {path.name for path in tmp_path.iterdir()} == {*listed, "manifest.json"}


def test_a_set_does_not_replace_its_own_stimuli(tmp_path):
    options = ["--layer=0", "--format=npy", "--out", tmp_path]
    assert bitexact("vectors", MODEL, "--random=2", *options).exit_code == 0
    before = seen(tmp_path)
    refused = bitexact("vectors", MODEL, "--input", tmp_path / "input.npy", *options[1:], "--layer=1")
    assert_refused(refused, "input.npy", "an input of this job")
    assert seen(tmp_path) == before


def test_a_plot_does_not_replace_an_input_by_another_name(tmp_path):
    model = shutil.copy(MODEL, tmp_path)
    (tmp_path / "plot.png").symlink_to(model)
    refused = bitexact("sweep", model, "--random=1", "--vary=seed=1", "--plot", tmp_path / "plot.png")
    assert_refused(refused, "an input of this job")
    assert Path(model).read_bytes() == MODEL.read_bytes()


def test_a_replaced_file_keeps_its_permissions_and_a_link_to_it(tmp_path):
    real, link = tmp_path / "real.npz", tmp_path / "link.npz"
    real.touch(0o640)
    link.symlink_to(real.name)
    assert bitexact("run", MODEL, "--random=1", "--out", link).exit_code == 0
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert "output_0" in seen(tmp_path)["real.npz"]


def test_dpi_spares_a_package_that_it_did_not_write(tmp_path):
    (tmp_path / "bitexact_pkg.sv").write_text("package bitexact_pkg; endpackage\n")
    assert_refused(bitexact("dpi", "--out", tmp_path), "will not overwrite")
    assert seen(tmp_path) == {"bitexact_pkg.sv": b"package bitexact_pkg; endpackage\n"}
