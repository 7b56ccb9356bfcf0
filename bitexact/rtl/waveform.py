"""Sample a valid/ready stream from a VCD or FST file."""

import difflib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from bitexact.errors import Error, InputError
from bitexact.rtl.words import CHUNK_ELEMENTS, Elements, WordType

Level = int | str  # text if any bit is unknown


@dataclass(frozen=True)
class Stream:
    """Full signal names. A word moves at each rising clock edge with valid and ready high, out of reset."""

    clock: str
    valid: str
    data: str
    ready: str | None = None
    reset: str | None = None
    reset_n: str | None = None


class Transfers:
    """A stream's words. Once they are read, `faults` says where it is unknown whether a word moved."""

    def __init__(self, path: Path, stream: Stream, word: WordType) -> None:
        self._word = word
        self._signals = _load(path, stream, word)
        self.faults: list[str] = []

    def __iter__(self) -> Iterator[Elements]:
        words = self._words()
        while chunk := list(islice(words, CHUNK_ELEMENTS // self._word.lanes)):
            yield self._word.from_levels(chunk)

    def _words(self) -> Iterator[Level]:
        probes = {role: _Probe(signal) for role, signal in self._signals.items() if role != "clock"}
        data = probes.pop("data")
        gates = [(role, probe, int(role != "reset")) for role, probe in probes.items()]
        first_doubts: dict[str, int] = {}
        previous: Level | None = None
        has_ticked = False
        for time, clock in self._signals["clock"]:
            if has_ticked and clock not in (0, 1):
                first_doubts.setdefault("clock", time)  # as after $dumpoff: words may pass unseen
            # As in Verilog, a change from 0 or to 1 is a rising edge.
            if previous is not None and clock != previous and (previous == 0 or clock == 1):
                has_ticked = True
                levels = [(role, probe.before(time), enabling) for role, probe, enabling in gates]
                if all(level != 1 - enabling for _, level, enabling in levels):
                    unknown = [role for role, level, enabling in levels if level != enabling]
                    for role in unknown + ["clock"] * ((previous, clock) != (0, 1)):
                        first_doubts.setdefault(role, time)
                    if not unknown:
                        level = data.before(time)
                        yield "x" * self._word.bits if level is None else level
            previous = clock
        has_reset = "reset" in probes or "reset_n" in probes
        hint = "" if has_reset else " If that is during reset, name the reset signal."
        self.faults = [
            f"The stream's {role} is unknown at time {time}, so a word may or may not have moved.{hint}"
            for role, time in first_doubts.items()
        ]


class _Probe:
    """A signal's level just before each of a rising series of times: what a flip-flop sees."""

    def __init__(self, signal: Any) -> None:
        self._changes: Iterator[tuple[int, Level]] = iter(signal)
        self._next = next(self._changes, None)
        self._level: Level | None = None

    def before(self, time: int) -> Level | None:
        while self._next is not None and self._next[0] < time:
            self._level = self._next[1]
            self._next = next(self._changes, None)
        return self._level


def _load(path: Path, stream: Stream, word: WordType) -> dict[str, Any]:
    try:
        import pywellen  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError as error:
        raise Error("reading a waveform needs pywellen: pip install pywellen") from error
    path.open("rb").close()  # for the system's own message
    try:
        with _refusing_warnings(path):
            waveform = pywellen.Waveform(str(path), multi_threaded=False)
            variables = list(waveform.all_vars())
            return {
                role: _find(path, variables, name, word if role == "data" else None).signal
                for role, name in vars(stream).items()
                if name is not None
            }
    except (Error, KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        raise InputError(f"{path} is not a whole VCD or FST file: {error}") from error


@contextmanager
def _refusing_warnings(path: Path) -> Iterator[None]:
    """pywellen skips changes whose time runs backwards, and says so only on the process's standard output.

    On standard error it prints its panics, whose exceptions say the same.
    """
    sys.stdout.flush()
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as panics:
        with _redirected(1, printed.fileno()), _redirected(2, panics.fileno()):
            yield
        printed.seek(0)
        if warning := printed.readline().decode(errors="replace").strip():
            raise InputError(f"{path} cannot be read in full: {warning}")


@contextmanager
def _redirected(descriptor: int, into: int) -> Iterator[None]:
    original = os.dup(descriptor)
    os.dup2(into, descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


def _find(path: Path, variables: list[Any], name: str, word: WordType | None) -> Any:
    # Verilator puts a scope of its own around the design.
    found = [each for each in variables if each.full_name in (name, f"TOP.{name}")]
    if len({str(each.signal_id) for each in found}) > 1:
        raise InputError(f"{path} has several signals named {name}")
    if not found:
        near = difflib.get_close_matches(name, [each.full_name for each in variables], 5, 0)
        raise InputError(f"{path} has no signal {name}; the nearest are: {', '.join(near) or 'none'}")
    if (bits := found[0].bitwidth) != (word.bits if word else 1):
        due = f"{word}; set elements_per_word or element_bits" if word else "one bit"
        raise InputError(f"{path}: {name} has {bits or 'no'} bits, and should be {due}")
    return found[0]
