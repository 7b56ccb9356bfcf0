"""What several benchmarks need."""

import importlib.util
import os
import subprocess
import sys
import timeit
from pathlib import Path

from tests.support.requirements import require

ROOT = Path(__file__).parents[1]


def require_litert():
    require(importlib.util.find_spec("ai_edge_litert"), "ai-edge-litert")


def python(*arguments):
    """A function that runs a whole process. It may cache its bytecode, as an installed package has."""
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def run():
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def command(*arguments):
    return python("-m", "bitexact", *arguments)


def best_milliseconds(work, rounds=10):
    return 1e3 * min(timeit.repeat(work, number=1, repeat=rounds))


def best_in_turns(works, rounds):
    """Each one's best milliseconds. Taking turns, they share whatever else slows the machine."""
    turns = [[best_milliseconds(work, 1) for work in works] for _ in range(rounds)]
    return list(map(min, zip(*turns, strict=True)))
