"""What format version 1 of each output held, it still holds. Fields may be added; none may change.

Vector sets, targets and goldens, which bitexact reads back, have their samples opened by their own tests.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from bitexact.rtl.layout import Layout
from bitexact.rtl.vector_set import VectorSet
from tests.support.commands import MODEL, assert_refused, bitexact

DATA = Path(__file__).parent / "data"
SAMPLES = DATA / "outputs_format_1"
REPORTS = {
    "inspect": [MODEL, "--until=1"],
    "sweep": [MODEL, "--random=2", "--vary=accumulator.bits=15"],
    "coverage": ["vector_set_format_1"],
    "check": ["vector_set_format_1", "vector_set_format_1/input.hex"],
}
RESULTS = ["run", MODEL, "--random=2", "--until=2", "--trace", "--out"]


def fields(value, path=""):
    """The path and type of every value. All entries of a list, or of a table by number, count as one."""
    if isinstance(value, dict):
        return {found for key, entry in value.items() for found in fields(entry, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for entry in value for found in fields(entry, f"{path}[]")}
    return set() if value is None else {(path, type(value).__name__)}


@pytest.mark.parametrize("command", REPORTS)
def test_a_report_has_the_version_and_fields_of_its_sample(command, monkeypatch):
    monkeypatch.chdir(DATA)
    sample = json.loads((SAMPLES / f"{command}.json").read_text())
    report = json.loads(bitexact(command, *REPORTS[command], "--json").stdout)
    assert 1 in (sample["format"], sample.get("version"))
    assert (report["format"], report.get("version")) == (sample["format"], sample.get("version"))
    assert fields(sample) <= fields(report)


def test_results_have_the_version_and_arrays_of_their_sample(tmp_path):
    assert bitexact(*RESULTS, tmp_path / "results.npz").exit_code == 0
    with np.load(SAMPLES / "results.npz") as sample, np.load(tmp_path / "results.npz") as results:
        assert sample["format"] == 1
        for name, array in sample.items():
            np.testing.assert_array_equal(results[name], array, name, strict=True)


def test_a_layout_file_of_version_1_is_read_and_a_later_one_refused(tmp_path):
    vectors = ["vectors", MODEL, "--random=1", "--layer=0", "--out", tmp_path / "set", "--layout"]
    assert bitexact(*vectors, DATA / "layout_format_1.toml").exit_code == 0
    stored = VectorSet.open(tmp_path / "set")
    assert stored.file("expected").layout == Layout(
        "memb", (0, 1, 4, 2, 3, 5), ((4, 8),), "any", 9, 2, "high-first"
    )
    assert stored.file("weights").layout == Layout("raw", (0, 1, 2, 3))
    (tmp_path / "later.toml").write_text("version = 2")
    assert_refused(bitexact(*vectors, tmp_path / "later.toml"), "later.toml has version 2")
