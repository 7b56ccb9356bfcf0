"""The pytest plugin. Every pytest run beside bitexact loads this, so it imports nothing until it is used."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from bitexact.regress.pytest_items import GoldenFixture


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("bitexact")
    group.addoption("--bitexact-update", action="store_true", help="Write missing and changed goldens.")
    group.addoption("--bitexact-backend", default="cpu", metavar="NAME", help="Where suites compute.")
    parser.addini(
        "bitexact_suites", "The names of suite files.", "args", ["suite.toml", "suite_*.toml", "*_suite.toml"]
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".toml" or file_path.parent.suffix == ".goldens":
        return None
    patterns = parent.config.getini("bitexact_suites")
    if not (parent.session.isinitpath(file_path) or any(map(file_path.match, patterns))):
        return None
    # Another project's suite.toml is none of our business. One of ours, however broken, must not be skipped.
    content = file_path.read_bytes().replace(b"\0", b"").lower()
    if b"case" not in content or not any(word in content for word in (b"model", b".tflite", b".onnx")):
        return None
    from bitexact.regress.pytest_items import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@pytest.fixture
def bitexact_golden(request: pytest.FixtureRequest) -> GoldenFixture:
    """Holds a simulator's layers, or named arrays, to a golden beside the test's file."""
    from bitexact.regress.pytest_items import GoldenFixture

    return GoldenFixture(request)
