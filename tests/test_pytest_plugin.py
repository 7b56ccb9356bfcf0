"""The pytest plugin, in a user's project, found through its entry point."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support.commands import EXAMPLES, MODEL
from tests.support.suites import write_suite
from tests.test_manual import blocks

ROOT = EXAMPLES.parent

USERS_TESTS = f"""
import os, numpy as np, pytest, bitexact as bx

def test_model(bitexact_golden):
    model = bx.load({str(MODEL)!r})
    bitexact_golden.check(model.compile(os.environ["TARGET"]), bx.Stimuli.random(model, 20))

@pytest.mark.parametrize("name", ["a/b", "a b", "A b"])
def test_arrays(bitexact_golden, name):
    bitexact_golden.arrays(text=np.frombuffer(name.encode(), np.uint8))
    shape = (2, 3) if "npu" in os.environ["TARGET"] else (3, 2)
    bitexact_golden.arrays(same=np.int8([1]), shape=np.zeros(shape))

def test_nothing_is_no_check(bitexact_golden):
    for arrays in ({{}}, {{"x": np.zeros(0)}}, {{"x": [1]}}):
        with pytest.raises(bx.InputError):
            bitexact_golden.arrays(**arrays)
"""


@pytest.fixture
def project(tmp_path):
    """Runs pytest with no plugins but ours, as pyproject.toml declares it."""
    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]
    installed = tmp_path / ".site" / "plugin-0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: plugin\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[pytest11]\nbitexact = {entry_points['bitexact']}\n")
    (tmp_path / "pytest.ini").touch()

    def run(*options, target="tflite-micro"):
        paths = os.pathsep.join([str(ROOT), str(installed.parent)])
        settings = {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TARGET": target}
        command = [sys.executable, "-m", "pytest", "-p", "bitexact", "-q", *options]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )

    return run


def totals(result):
    return re.sub(r" in [\d.]+s.*", "", result.stdout.splitlines()[-1])


def test_other_projects_pay_nothing(project, tmp_path):
    (tmp_path / "suite.toml").write_text("[[case]]\ntitle = 'of another tool'")
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_modules():\n    print('loaded', *sorted(sys.modules))"
    )
    result = project("-s")
    assert totals(result) == "1 passed"
    ours = [
        name for name in result.stdout.split() if name.startswith(("bitexact", "numpy", "click", "xxhash"))
    ]
    assert ours == ["bitexact", "bitexact.errors", "bitexact.regress", "bitexact.regress.pytest_plugin"]


def test_suites_and_the_fixture(project, tmp_path):
    write_suite(tmp_path, target=["tflite-micro", "litert-2.4"])
    (tmp_path / "test_users.py").write_text(USERS_TESTS + blocks("docs/suites.md", "python")[0])
    shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("suite*", ".*"))
    (tmp_path / "suite_broken.toml").write_text("[case]\nmodel = 'a.tflite'")
    missing = project("--continue-on-collection-errors")
    assert totals(missing) == "8 failed, 1 passed, 1 error"
    assert "start each with [[case]]" in missing.stdout
    assert "--case one.litert-2.4" in missing.stdout
    assert not list(tmp_path.glob("*.goldens"))

    (tmp_path / "suite_broken.toml").unlink()
    assert totals(project("-p", "xdist.plugin", "-n", "2", "--bitexact-update")) == "9 passed"
    assert len(list(tmp_path.glob("*.goldens/*"))) == 2 + 1 + 3 * 2 + 2

    changed = project(target=str(EXAMPLES / "targets" / "npu.toml"))
    assert totals(changed) == "4 failed, 5 passed"
    assert "the first layer that changed is 0 CONV_2D" in changed.stdout
    assert "array shape is the first that changed" in changed.stdout
