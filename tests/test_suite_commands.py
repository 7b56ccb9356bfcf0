"""Cases that run the user's simulator."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from bitexact.regress.run import run_suite
from tests.support.commands import EXAMPLES, STIMULI, bitexact
from tests.support.requirements import require
from tests.support.suites import COPY, Witness, shell, wait_for, write_suite


def outcome_of(folder, keys, **options):
    (outcome,) = run_suite(write_suite(folder, keys), **{"jobs": 1, **options}).outcomes
    return outcome


def kept_runs(folder):
    return sorted(folder.glob(".bitexact-work/*/*.runs/*"))


@pytest.mark.parametrize(
    "keys",
    [
        shell(COPY),
        shell("cp accumulator.hex dump.hex", accumulator=True),
        shell("cp expected.hex out.txt", dump="out.txt"),
        shell("cp expected.npy dump.npy", layout={"format": "npy"}),
        shell("for n in 4 5; do cp layer${n}_expected.hex {dump}/layer$n.hex; done", layer="4-5"),
        shell("test {count} = 5 && cp '{vectors}/expected.hex' '{dump}'"),
    ],
)
def test_a_right_dump_passes_and_leaves_nothing(tmp_path, keys):
    outcome = outcome_of(tmp_path, keys)
    assert (outcome.status, outcome.stimuli) == ("passed", 5), outcome
    assert kept_runs(tmp_path) == []
    assert not (tmp_path / "suite.goldens").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("true", "the command left no dump.hex"),
        (": > dump.hex", "The dump is empty"),
        ("sed '$d' expected.hex > dump.hex", "too short by 1"),
        ("cat expected.hex expected.hex > dump.hex", "too long"),
        ("sed '$s/.*/xx/' expected.hex > dump.hex", "1 of them unknown"),
        ("echo garbage! > dump.hex", "cannot be checked"),
        ("mkdir dump.hex", "no dump for layer 5"),
        (f"{COPY}; echo no licence >&2; exit 1", "status 1\nThe end of command.log:\n  no licence"),
        (f"{COPY}; kill -s KILL $$", "ended by signal 9"),
        (f"{COPY}; touch -t 200001010000 dump.hex", "dump.hex is stale"),
        ("ln -s expected.hex dump.hex", "the vector set's own file"),
        (f"echo 00 >> expected.hex; {COPY}", "has changed since it was written"),
    ],
)
def test_anything_else_fails_even_with_update(tmp_path, script, message):
    outcome = outcome_of(tmp_path, shell(script), update=True)
    assert outcome.status == "failed"
    assert message in outcome.message
    assert len(kept_runs(tmp_path)) == 1


def test_an_earlier_runs_dump_is_never_read(tmp_path):
    script = f'test -e "$1/ran" && exit; touch "$1/ran"; {COPY}; exit 1'
    assert "status 1" in outcome_of(tmp_path, shell(script)).message
    assert "left no dump.hex" in outcome_of(tmp_path, shell(script)).message
    assert len(kept_runs(tmp_path)) == 1


def test_a_missing_layer_fails_and_the_first_wrong_one_is_named(tmp_path):
    right = "cp layer3_expected.hex dump/layer3.hex"
    assert "no dump for layer 4, 5" in outcome_of(tmp_path, shell(right, layer="3-5")).message
    wrong = f"{right}; for n in 4 5; do sed 's/.*/00/' layer${{n}}_expected.hex > dump/layer$n.hex; done"
    assert outcome_of(tmp_path, shell(wrong, layer="3-5")).layer == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layer": 5, "command": ["./absent"]}, "cannot start"),
        (shell("true", dump="expected.hex"), "a file that bitexact writes"),
        (shell(COPY, random=10**10), "limit of 1,000,000 runs"),
        (shell(COPY, layer=7), "there is no layer 7"),
        (shell(COPY, sources=["*.v"]), "no file matches '*.v'"),
        (shell(COPY, layout={"lanes": 2}), "no key 'lanes'"),
        (shell(f'{COPY}; echo >> "$1/suite.toml"', sources=["suite.toml"]), "changed while the suite ran"),
    ],
)
def test_what_cannot_run_is_an_error(tmp_path, keys, message):
    outcome = outcome_of(tmp_path, keys)
    assert (outcome.status, message in outcome.message) == ("error", True), outcome


def test_arguments_and_paths_stay_text(tmp_path):
    folder = tmp_path / "it's $HOME; {count}"
    folder.mkdir()
    (folder / "run").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > arguments\ncp expected.hex "$1"; exit 1\n')
    (folder / "run").chmod(0o755)
    words = ["$(echo a) b", "{tcl} *", ""]
    outcome = outcome_of(folder, {"layer": 5, "command": ["./run", "{dump}", *words]})
    (run,) = kept_runs(folder)
    expected = [str(run / "dump.hex"), *words]
    assert (run / "arguments").read_text().splitlines() == expected
    (run / "arguments").unlink()
    subprocess.run(["sh", "-c", outcome.message.splitlines()[-1]], check=False)
    assert (run / "arguments").read_text().splitlines() == expected


def test_runs_share_out_the_stimuli_and_the_first_failure_is_reported(tmp_path):
    script = f'cp input.hex "$1/$(basename "$PWD" | cut -d- -f1).hex"; {COPY}'
    assert outcome_of(tmp_path, shell(script, layer=0, stimuli_per_run=3, input=STIMULI), jobs=2).stimuli == 8
    parts = [(tmp_path / f"{first}.hex").read_text() for first in (0, 3, 6)]
    assert outcome_of(tmp_path, shell(script, layer=0, input=STIMULI)).ok
    assert "".join(parts) == (tmp_path / "0.hex").read_text()

    late = f'case "$PWD" in */0-1-*) {COPY};; */2-3-*) sleep 0.3; exit 2;; *) exit 3;; esac'
    outcome = outcome_of(tmp_path, shell(late, stimuli_per_run=2, random=40), jobs=2)
    assert outcome.message.startswith("the command ended with status 2")
    assert outcome.message.endswith("This run had stimuli 2 to 3, and numbers them from 0.")


def test_directed_stimuli(tmp_path):
    outcome = outcome_of(tmp_path, shell(f'cp manifest.json "$1"; {COPY}', directed=True))
    stimuli = json.loads((tmp_path / "manifest.json").read_text())["stimuli"]
    assert (outcome.status, outcome.stimuli) == ("passed", stimuli["count"])
    assert stimuli["origin"] == {"kind": "directed"}


class TestNoProcessIsLeft:
    STUBBORN = "trap '' TERM INT HUP; sleep 500 &"

    def test_at_the_time_limit(self, tmp_path):
        witness = Witness(tmp_path)
        outcome = outcome_of(tmp_path, shell(f"{witness.hold}; {COPY}; {self.STUBBORN} wait", timeout=1))
        assert (outcome.status, "passed its time limit of 1 s" in outcome.message) == ("failed", True)
        witness.wait_until_all_ended()

    def test_after_a_pass(self, tmp_path):
        witness = Witness(tmp_path)
        assert outcome_of(tmp_path, shell(f"{witness.hold}; {self.STUBBORN} {COPY}")).ok
        witness.wait_until_all_ended()

    @pytest.mark.parametrize(("how", "jobs"), [(signal.SIGINT, 2), (signal.SIGKILL, 2), (signal.SIGKILL, 1)])
    def test_when_the_run_is_interrupted_or_killed(self, tmp_path, how, jobs):
        witness = Witness(tmp_path)
        suite = write_suite(tmp_path, shell(f"{witness.hold}; {self.STUBBORN} wait", stimuli_per_run=1))
        run = subprocess.Popen(
            [sys.executable, "-m", "bitexact", "regress", suite, f"--jobs={jobs}"],
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        wait_for(lambda: witness.is_held() and witness.arrivals == jobs)
        (os.killpg if how == signal.SIGINT else os.kill)(run.pid, how)  # a terminal signals the whole group
        _, errors = run.communicate(timeout=120)  # the workers hold this pipe too
        assert (run.returncode, errors) == ((2, "Error: interrupted\n") if how == signal.SIGINT else (-9, ""))
        witness.wait_until_all_ended()


def test_the_example_passes_in_icarus_and_its_bug_fails(tmp_path):
    require(shutil.which("iverilog"), "iverilog")
    assert bitexact("regress", EXAMPLES / "rtl" / "suite.toml", "--work", tmp_path, "--jobs=1").exit_code == 0
    command = [str(EXAMPLES / "rtl" / "simulate.sh"), "{count}", "+bug=truncate"]
    outcome = outcome_of(tmp_path, {"layer": 2, "random": 1, "command": command})
    assert (outcome.status, outcome.layer) == ("failed", 2)
    _, *check = shlex.split(outcome.message.splitlines()[-1])
    assert bitexact(*check).exit_code == 1
