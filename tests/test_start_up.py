"""Nothing is imported before it is used."""

import subprocess
import sys

import bitexact as bx
from bitexact.cli import HOMES
from tests.support.commands import MODEL, bitexact


def test_the_package_and_the_command_line_start_without_numpy():
    script = "import sys, bitexact.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    modules = loaded.stdout.split()
    assert "numpy" not in modules
    assert {name for name in modules if name.startswith("bitexact.")} == {"bitexact.cli", "bitexact.errors"}


def test_a_run_of_a_tflite_model_loads_nothing_for_onnx_or_a_terminal(tmp_path):
    arguments = "run", MODEL, "--random", "1", "--out", tmp_path / "out.npz"
    command = [sys.executable, "-X", "importtime", "-m", "bitexact", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "bitexact.importers.tflite" in imports
    for unused in ("bitexact.importers.onnx", "bitexact.lowering.onnx.", "tqdm", "tabulate"):
        assert unused not in imports


def test_every_public_name_and_command_is_where_its_table_says():
    assert all(getattr(bx, name) for name in bx.__all__)
    listed = bitexact("--help").stdout.partition("Commands:\n")[2]
    assert [line.split()[0] for line in listed.splitlines()] == sorted(HOMES)
