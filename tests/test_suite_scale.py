"""Resuming, local workers, and a real Dask cluster on loopback."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import bitexact as bx
from bitexact.regress import executors, fingerprints, plan, run
from bitexact.regress.run import run_suite
from tests.support.commands import EXAMPLES, MODEL, STIMULI, assert_refused, bitexact
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.requirements import require
from tests.support.suites import COPY, Progress, goldens, shell, small_chunks, wait_for, write_suite


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    small_chunks(monkeypatch)


def interrupt(suite, after, **options):
    def press_ctrl_c():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_suite(suite, listener=Progress(after, press_ctrl_c), jobs=1, **options)


def append(path, text="\n# edited"):
    with path.open("a") as file:
        file.write(text)


class TestResume:
    @pytest.fixture
    def interrupted(self, tmp_path):
        """Three of eight stimuli are done."""
        (tmp_path / "model.tflite").write_bytes(MODEL.read_bytes())
        (tmp_path / "x.npy").write_bytes(STIMULI.read_bytes())
        (tmp_path / "base.toml").write_text('extends = "tflite-micro"')
        (tmp_path / "npu.toml").write_text('extends = "base.toml"')
        suite = write_suite(tmp_path, model="model.tflite", target="npu.toml", input="x.npy")
        run_suite(suite, update=True, jobs=1)
        interrupt(suite, 3)
        return suite

    def test_only_the_rest_is_run_and_only_once(self, interrupted, monkeypatch):
        interrupt(interrupted, 5)
        chunks, run_chunk = [], run.run_chunk
        monkeypatch.setattr(run, "run_chunk", lambda *both: chunks.append(both[1][0]) or run_chunk(*both))
        result = bitexact("regress", interrupted, "--jobs=1")
        assert result.output.startswith("PASS  one (target npu, 8 stimuli, 5 of them resumed)")
        assert chunks == [5, 6, 7]
        assert run_suite(interrupted, jobs=1).outcomes[0].resumed == 0

    @pytest.mark.parametrize("what", ["model", "target", "stimuli", "suite", "bitexact", "option"])
    def test_nothing_is_reused_after_a_change(self, interrupted, tmp_path, monkeypatch, what):
        if what == "model":
            append(tmp_path / "model.tflite")
        elif what == "target":
            append(tmp_path / "base.toml", "\naccumulator.bits = 30")
        elif what == "stimuli":  # with the same size and time
            status = (tmp_path / "x.npy").stat()
            np.save(tmp_path / "x.npy", np.load(STIMULI)[::-1])
            os.utime(tmp_path / "x.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
        elif what == "suite":
            write_suite(tmp_path, model="model.tflite", target="npu.toml", input="x.npy", until=7)
        elif what == "bitexact":
            monkeypatch.setattr(plan, "build_digest", lambda: "another")
        (outcome,) = run_suite(interrupted, jobs=1, resume=what != "option").outcomes
        assert (outcome.resumed, outcome.stimuli, outcome.ok) == (0, 8, what != "stimuli")

    @pytest.mark.parametrize("name", ["a/b.py", "presets/c.toml", "kernels.so"])
    def test_each_of_bitexacts_files_counts(self, tmp_path, monkeypatch, name):
        monkeypatch.setattr(fingerprints, "PACKAGE", tmp_path)
        monkeypatch.setattr(fingerprints, "code_digest", fingerprints.code_digest.__wrapped__)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
        before = fingerprints.build_digest.__wrapped__()
        (tmp_path / name).write_text("2")
        assert fingerprints.build_digest.__wrapped__() != before

    def test_the_golden_is_read_anew(self, interrupted, tmp_path):
        interrupt(interrupted, 8)
        golden = tmp_path / "suite.goldens" / "one.toml"
        golden.write_text(golden.read_text().replace('SOFTMAX" = "', 'SOFTMAX" = "0'))
        (outcome,) = run_suite(interrupted, jobs=1).outcomes
        assert (outcome.status, outcome.layer, outcome.resumed) == ("failed", 6, 8)

    def test_torn_and_damaged_lines_are_run_again(self, interrupted, tmp_path):
        (journal,) = tmp_path.glob(".bitexact-work/*/*.journal")
        journal.write_bytes(journal.read_bytes().replace(b'"inputs": "', b'"inputs": "\xff', 1)[:-20])
        (outcome,) = run_suite(interrupted, jobs=1).outcomes
        assert (outcome.status, outcome.resumed) == ("passed", 1)

    @pytest.mark.parametrize(
        ("change", "resumed"),
        [
            ("", 2),
            ("rtl/unit.v", 0),
            ("rtl/new.v", 0),
            ("run", 0),
            ("options", 0),
            ("table", 0),
            ("shared/fifo.v", 0),
            ("-x", 0),
        ],
    )
    def test_a_command_resumes_until_anything_it_names_changes(self, tmp_path, change, resumed):
        (tmp_path / "rtl").mkdir()
        (tmp_path / "shared").mkdir()
        (tmp_path / "rtl" / "link").symlink_to("../shared")
        (tmp_path / "shared" / "loop").symlink_to("../rtl")
        for name in ("rtl/unit.v", "shared/fifo.v", "options", "table", "run"):
            (tmp_path / name).write_text(f"#!/bin/sh\n{COPY}")
        (tmp_path / "run").chmod(0o755)
        command = ["./run", "{suite}/options", "+table={suite}/table"]
        keys = {"layer": 5, "command": command, "stimuli_per_run": 1, "sources": ["rtl"]}
        interrupt(write_suite(tmp_path, keys), 2)
        if change == "-x":
            keys["command"].append(change)
        elif change:
            append(tmp_path / change)
        (outcome,) = run_suite(write_suite(tmp_path, keys), jobs=1).outcomes
        assert (outcome.status, outcome.stimuli, outcome.resumed) == ("passed", 5, resumed)

    def test_a_command_without_sources_starts_again(self, tmp_path):
        (tmp_path / "unit").write_text(COPY)
        suite = write_suite(tmp_path, shell('. "$1/unit"', stimuli_per_run=1))
        interrupt(suite, 5)
        (tmp_path / "unit").write_text("true")
        assert run_suite(suite, jobs=1).counts == {"failed": 1}

    def test_stimuli_that_change_during_a_run_are_an_error(self, interrupted, tmp_path):
        progress = Progress(4, lambda: append(tmp_path / "x.npy"))
        (outcome,) = run_suite(interrupted, listener=progress, jobs=1).outcomes
        assert (outcome.status, "x.npy changed while" in outcome.message) == ("error", True)


@pytest.fixture
def lstm(tmp_path):
    draw = LiveDraw(1)
    (tmp_path / "lstm.tflite").write_bytes(draw.case("lstm", lstm_operator(draw)).model)
    return tmp_path / "lstm.tflite"


class TestLocalCores:
    def test_one_case_spreads_over_workers(self, tmp_path):
        """Each run waits for the other to start."""
        script = f'echo >> "$1/here"; until [ $(wc -l < "$1/here") = 2 ]; do sleep 0.05; done; {COPY}'
        assert run_suite(write_suite(tmp_path, shell(script, stimuli_per_run=3, timeout=120)), jobs=2)

    def test_a_model_with_state_is_not_split_and_each_case_starts_from_reset(self, lstm, tmp_path):
        device = shell(f'cp expected.hex "$1"; {COPY}', name="device", layer=0, stimuli_per_run=1)
        suite = write_suite(tmp_path, {}, {"name": "two"}, device, model=lstm, random=70)
        assert run_suite(suite, update=True, jobs=1)
        assert len(set(goldens(tmp_path).values())) == 1
        assert run_suite(suite, jobs=2)
        model = bx.load(lstm)
        (steps,) = model.compile().run_many(*bx.Stimuli.random(model, 70).take(0, 70))
        assert bytes.fromhex((tmp_path / "expected.hex").read_text()) == steps.tobytes()

    def test_a_killed_worker_is_an_error_and_the_run_resumes(self, tmp_path):
        script = f'case "$PWD" in */4-4-*) mkdir "$1/once" && kill -s KILL $PPID;; esac; {COPY}'
        suite = write_suite(tmp_path, shell(script, stimuli_per_run=1, sources=["suite.toml"]))
        assert_refused(bitexact("regress", suite, "--jobs=2"), "a worker was killed")
        (outcome,) = run_suite(suite, jobs=1).outcomes
        assert (outcome.status, outcome.stimuli, outcome.resumed > 0) == ("passed", 5, True)

    def test_workers_that_cannot_be_forked_give_the_same(self, tmp_path, monkeypatch):
        suite = write_suite(tmp_path)
        run_suite(suite, update=True, jobs=1)
        monkeypatch.setattr(run, "local_cores", lambda workers, _: executors.local_cores(workers, "cuda"))
        assert run_suite(suite, jobs=2)


class Cluster:
    """Dask's own commands, on 127.0.0.1 only, in a folder that is not the client's."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.scheduler = self._start("scheduler", "--port=0", "--scheduler-file=address.json")
        file = folder / "address.json"
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        assert self.address.startswith("tcp://127.0.0.1:")
        options = self.address, "--no-nanny", "--nthreads=1", "--local-directory=."
        self.workers = {process.pid: process for process in [self._start("worker", *options) for _ in "ab"]}

    def _start(self, kind, *options):
        local = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        with (self.folder / f"{kind}{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *local, *options]
            environment = os.environ | {"PYTHONPATH": str(EXAMPLES.parent)}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    require(importlib.util.find_spec("distributed"), "Dask's distributed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


def test_a_dask_cluster(cluster, lstm, tmp_path, monkeypatch):
    """One test, since a cluster is slow to start."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "npu.toml").write_bytes((EXAMPLES / "targets" / "npu.toml").read_bytes())
    # Once `stall` exists, one run takes it, says which worker it is on, and hangs.
    stall = 'echo >> "$1/runs"; rmdir "$1/stall" && echo $PPID > "$1/worker" && sleep 500'
    cases = [
        {"name": "matrix", "target": ["tflite-micro", "npu.toml"], "random": 100},
        {"name": "state", "model": "lstm.tflite"},
        shell(f"{stall}; {COPY}", name="device", stimuli_per_run=1),
        {"name": "new", "input": STIMULI},
        {"name": "broken", "until": 99},
    ]
    write_suite(tmp_path, *cases)
    run_suite("suite.toml", ["matrix", "state"], update=True, jobs=1)
    local = run_suite("suite.toml", jobs=1)
    assert local.counts == {"passed": 4, "failed": 1, "error": 1}

    def kill_the_busy_worker():
        wait_for(lambda: (tmp_path / "worker").exists() and (tmp_path / "worker").read_text())
        cluster.workers[int((tmp_path / "worker").read_text())].kill()

    (tmp_path / "stall").mkdir()
    (tmp_path / "runs").unlink()
    progress = Progress(20, kill_the_busy_worker)
    remote = run_suite("suite.toml", scheduler=cluster.address, listener=progress)
    assert remote.outcomes == local.outcomes
    assert sorted(outcome.name for outcome in progress.outcomes) == sorted(one.name for one in local.outcomes)
    assert progress.done == progress.total == 223
    assert len((tmp_path / "runs").read_text()) > 5  # the lost one was run again

    with monkeypatch.context() as patch:
        patch.setattr(plan, "code_digest", lambda: "another")
        result = bitexact("regress", "suite.toml", "--case=state", "--scheduler", cluster.address)
        assert (result.exit_code, "has another bitexact" in result.output) == (2, True)

    monkeypatch.setattr(executors, "CONNECT_SECONDS", 2)
    (tmp_path / "stall").mkdir()
    with pytest.raises(bx.Error, match="the scheduler was lost"):
        run_suite("suite.toml", scheduler=cluster.address, listener=Progress(1, cluster.scheduler.kill))


def test_a_scheduler_that_cannot_be_used_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)  # so nothing is ever contacted
    suite = write_suite(tmp_path)
    assert_refused(bitexact("regress", suite, "--scheduler", ""), "address is empty")
    assert_refused(bitexact("regress", suite, "--scheduler", "unused"), "bitexact-sim[dask]")
    assert_refused(bitexact("regress", suite, "--scheduler", "unused", "--jobs=2"), "for local cores")
