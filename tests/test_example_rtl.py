"""The example Verilog unit in real simulators, through the demo."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bitexact.compare.check import check
from bitexact.compare.diagnosis import diagnose
from bitexact.rtl.directed import Verdict, direct, requantizer_unit
from bitexact.rtl.directed.stored import stored_layer
from bitexact.rtl.vector_set import VectorSet
from tests.support.requirements import require
from tests.support.runtimes import require_runtime

EXAMPLES = Path(__file__).parents[1] / "examples"
LAYER_OUTPUT_TENSOR = 10


def run_demo(out, *options, examples=EXAMPLES, simulators_hidden=False):
    environment = {**os.environ, "PATH": str(out)} if simulators_hidden else None
    command = [sys.executable, examples / "demo.py", "--out", out, *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def values(dump):
    """Read without bitexact's own parser."""
    lines = [line for line in dump.read_text().splitlines() if not line.startswith("//")]
    return np.frombuffer(bytes.fromhex("".join(lines)), np.int8).tolist()


@pytest.mark.parametrize(("simulator", "program"), [("icarus", "iverilog"), ("verilator", "verilator")])
def test_the_right_unit_passes_each_bug_is_caught_and_the_recordings_are_current(
    simulator, program, tmp_path
):
    require(shutil.which(program), program)
    out = tmp_path / """a "folder's" $name"""
    result = run_demo(out, "--simulator", simulator)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"with {simulator.title()}" in result.stdout
    assert result.stdout.index("PASS") < result.stdout.index("FAIL")
    for name in ("right.hex", "bug.hex"):
        assert values(out / name) == values(EXAMPLES / "recorded" / name)

    # Each bug in Verilog gives exactly what the catalogue's fault of that name gives.
    subject, inputs = stored_layer(VectorSet.open(out / "directed"))
    variants = {fault.name: variant for fault, variant in subject.variants.items()}
    right = values(out / "directed-right.hex")
    assert right == subject.right.run(inputs)[0].ravel().tolist()
    bugs = runpy.run_path(EXAMPLES / "demo.py")["BUGS"]
    assert len(bugs) >= 8
    for bug, name in bugs.items():
        assert (
            right != values(out / f"directed-{bug}.hex") == variants[name].run(inputs)[0].ravel().tolist()
        ), bug
        if simulator == "icarus":  # Verilator's dumps are the same, as just shown
            (found,) = diagnose(check(out / "directed", out / f"directed-{bug}.hex")).layers
            assert found.fits[0].name == name
            assert name in found.explanation


def test_the_requantizer_alone_passes_vectors_from_a_target_alone(tmp_path):
    require(shutil.which("iverilog"), "iverilog")
    directed = direct(requantizer_unit("tflite-micro"), 4)
    assert directed.coverage.names(Verdict.MISSED) == []
    expected = directed.write(tmp_path).read("expected.hex")
    count, channels = expected.size, expected.shape[-1]
    (tmp_path / "bench.v").write_text(f"""
        module bench;
          reg [31:0] sums[0:{count - 1}], multipliers[0:{channels - 1}];
          reg [7:0] shifts[0:{channels - 1}], results[0:{count - 1}];
          integer i;
          wire [7:0] result;
          requantizer unit (
              sums[i], multipliers[i % {channels}], shifts[i % {channels}][5:0],
              -8'd5, -8'd120, 8'd119, result);
          initial begin
            $readmemh("accumulator.hex", sums);
            $readmemh("multiplier.hex", multipliers);
            $readmemh("shift.hex", shifts);
            for (i = 0; i < {count}; i = i + 1) #1 results[i] = result;
            $writememh("dump.hex", results);
          end
        endmodule""")
    build = ["iverilog", "-g2012", "bench.v", EXAMPLES / "rtl" / "requantizer.v"]
    subprocess.run(build, cwd=tmp_path, check=True)
    for bug, is_equal in [([], True), (["+bug=ties-up"], False)]:
        subprocess.run(["vvp", "-n", "a.out", *bug], cwd=tmp_path, check=True)
        assert (values(tmp_path / "dump.hex") == expected.ravel().tolist()) == is_equal


def test_the_right_unit_equals_litert_and_the_bug_is_one_too_high():
    runtime, model = require_runtime("litert-2.4"), (EXAMPLES / "shapes.tflite").read_bytes()
    stimuli = np.load(EXAMPLES / "shapes_stimuli.npy")
    real = np.ravel([runtime.run(model, [x])[LAYER_OUTPUT_TENSOR] for x in stimuli])
    assert values(EXAMPLES / "recorded" / "right.hex") == real.tolist()
    assert set(values(EXAMPLES / "recorded" / "bug.hex") - real) == {0, 1}


def test_without_a_simulator_the_demo_checks_recordings_and_says_so(tmp_path):
    result = run_demo(tmp_path, simulators_hidden=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "using a dump recorded from the unit" in result.stdout
    assert result.stdout.index("PASS") < result.stdout.index("FAIL")


@pytest.mark.parametrize(
    ("source", "replaced"),
    [("recorded/right.hex", "bug.hex"), ("recorded/bug.hex", "right.hex"), ("demo.py", "bug.hex")],
    ids=["bug missed", "right unit fails", "dump unreadable"],
)
def test_the_demo_fails_on_any_other_outcome(source, replaced, tmp_path):
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    shutil.copyfile(examples / source, examples / "recorded" / replaced)
    result = run_demo(tmp_path / "out", examples=examples, simulators_hidden=True)
    assert result.returncode == 1
    assert "the check should have exited with" in result.stderr
