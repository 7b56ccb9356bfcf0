"""The fuzzer reaches the product, and notices each kind of fault. `make sanitize` runs many more cases."""

import importlib.util
import os

import numpy as np
import pytest

import bitexact as bx
from bitexact.errors import allocating
from tests.fuzz import engine
from tests.support.requirements import require


@pytest.fixture(autouse=True)
def quick_graphs(monkeypatch):
    require(importlib.util.find_spec("onnx") and importlib.util.find_spec("pywellen"), "onnx and pywellen")
    monkeypatch.setenv("BITEXACT_FUZZ_GRAPHS", os.environ.get("BITEXACT_FUZZ_GRAPHS", "2"))


@pytest.mark.parametrize("subject", engine.SUBJECTS)
def test_some_mutants_run_and_the_others_are_refused(subject, tmp_path):
    outcomes = {engine.run_case(subject, number, tmp_path / "case") for number in range(40)}
    assert outcomes - {"skipped", "compiled"} == {"ran", "refused"}


def spin():
    while True:
        pass


def allocate():
    with allocating():
        np.empty(1 << 60, np.int8)


@pytest.mark.parametrize(
    ("misdeed", "kind"),
    [
        (spin, "Hang"),
        (allocate, "MemoryError"),
        (lambda: [][0], "IndexError"),
        (lambda: np.float32([np.nan]).astype(np.int8), "RuntimeWarning"),
    ],
)
def test_a_fault_is_noticed(misdeed, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "HANG_CPU_SECONDS", 0.05 if misdeed is spin else 30)
    importlib.import_module("tests.fuzz.data_files")
    monkeypatch.setattr(bx, "load", lambda _: misdeed())
    assert kind in engine.run_case("input_file", 0, tmp_path / "case").kind
