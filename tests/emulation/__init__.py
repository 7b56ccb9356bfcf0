"""Runs the tests of the kernels again, on a path that this processor lacks."""

import os
import subprocess
import sys
from pathlib import Path

EMULATION = Path(__file__).parent
ROOT = EMULATION.parent.parent
FLAGS = ["-std=c11", "-O1", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]
KERNEL_TESTS = ("test_operators.py", "test_random_targets.py", "test_dot_kernels.py")
KERNEL_TESTS += ("test_map_kernels.py", "test_narrow_steps.py")  # which run every path in each test


def assert_kernel_tests_pass(selection, *options, **environment):
    tests = [ROOT / "tests" / name for name in KERNEL_TESTS]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, "-k", selection, *tests],
        env={**os.environ, **environment},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    summary = result.stdout.splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary
