"""Tells whether files, or bitexact itself, have changed."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from bitexact.errors import InputError
from bitexact.regress.digests import combined

PACKAGE = Path(__file__).parents[1]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


@cache
def code_digest() -> str:
    """Of the sources and presets: the same wherever one release is installed."""
    return _package_digest((".py", ".toml"))


@cache
def build_digest() -> str:
    """Also of the compiled kernels, and of NumPy, which does the float work."""
    return combined([code_digest(), _package_digest((".so", ".h", ".cu", ".cuh")), np.__version__])


def _package_digest(suffixes: tuple[str, ...]) -> str:
    paths = [
        f"{home}/{name}" for home, _, names in os.walk(PACKAGE) for name in names if name.endswith(suffixes)
    ]
    return combined(
        f"{path.removeprefix(str(PACKAGE))} {xxh3_128(Path(path).read_bytes()).hexdigest()}"
        for path in sorted(paths)
    )


@dataclass(frozen=True)
class Watch:
    """Files that are read as a run goes on, and so must stay as they were when it began."""

    stamps: dict[Path, tuple[int, int]]

    @classmethod
    def over(cls, paths: Iterable[Path]) -> "Watch":
        return cls({path: _stamp(path) for path in paths})

    def verify(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise InputError(f"{path} changed while the suite ran")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
