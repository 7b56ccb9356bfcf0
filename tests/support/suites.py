"""Writes suites, and stands in for a user's simulator."""

import os
import shlex
import time
from pathlib import Path

import tomli_w

from bitexact.regress import plan
from bitexact.regress.report import Listener
from tests.support.commands import MODEL

# A perfect device, in a shell: commands start in the vector set's folder.
COPY = "cp expected.hex dump.hex"


def write_suite(folder, *cases, **keys):
    """One case from the keywords, or several. Each is of the example's model unless it says otherwise."""
    entries = []
    for case in cases or [{}]:
        entry = {"name": "one", "model": MODEL, **keys, **case}
        entry |= {} if entry.keys() & {"input", "random", "directed"} else {"random": 5}
        entries.append(
            {key: str(value) if isinstance(value, Path) else value for key, value in entry.items()}
        )
    path = folder / "suite.toml"
    path.write_text(tomli_w.dumps({"case": entries}), encoding="utf-8")
    return path


def shell(script, **keys):
    """A case's keys for a command, whose script has the suite's folder as $1."""
    return {"layer": 5, "command": ["sh", "-c", script, "sh", "{suite}"], **keys}


def goldens(folder):
    return {path.name: path.read_bytes() for path in (folder / "suite.goldens").iterdir()}


def small_chunks(monkeypatch):
    """Makes each block of stimuli a chunk."""
    monkeypatch.setattr(plan, "CHUNK_VALUES", 1)


class Progress(Listener):
    """Counts, and calls `action` once `after` stimuli are done."""

    def __init__(self, after=None, action=None):
        self.total, self.done, self.outcomes, self.notes = None, 0, [], []
        self._after, self._action = after, action

    def begin(self, stimuli):
        self.total = stimuli

    def advance(self, stimuli):
        self.done += stimuli
        if self._after is not None and self.done >= self._after:
            self._after = None
            self._action()

    def conclude(self, outcome):
        self.outcomes.append(outcome)

    def note(self, message):
        self.notes.append(message)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Witness:
    """A named pipe that processes hold open, and so tells when the last of them has ended."""

    def __init__(self, folder):
        self.hold = (
            f"exec 9>{shlex.quote(str(folder / 'witness'))}; echo >&9"  # for a shell, and its children
        )
        os.mkfifo(folder / "witness")
        self._pipe = os.open(folder / "witness", os.O_RDONLY | os.O_NONBLOCK)
        self.arrivals = 0

    def is_held(self):
        try:
            while lines := os.read(self._pipe, 100):
                self.arrivals += len(lines)
        except BlockingIOError:
            return True
        return False

    def wait_until_all_ended(self):
        wait_for(lambda: not self.is_held())
        os.close(self._pipe)
        assert self.arrivals
