"""Runs one case, and says what became of it. A case is its subject and its number, and nothing else."""

import importlib
import shutil
import signal
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

import bitexact as bx

# Each is a function (rng, empty folder) in that module. The weight is its share of a long run.
SUBJECTS = {
    "tflite": ("tflite_models", 8),
    "onnx": ("onnx_models", 6),
    "target": ("settings", 3),
    "layout": ("settings", 1),
    "manifest": ("settings", 1),
    "suite": ("settings", 1),
    "memory_file": ("data_files", 2),
    "input_file": ("data_files", 1),
    "waveform": ("data_files", 1),
}
HANG_CPU_SECONDS = 30  # a case takes about a hundredth of a second


class Hang(BaseException):
    pass


class Unwritable(Exception):
    """The mutant has no form as a file."""


@dataclass(frozen=True)
class Fault:
    kind: str  # the same for all cases that meet it
    details: str


def run_case(subject: str, number: int, folder: Path) -> str | Fault:
    """Gives "ran", "refused", "skipped" or a Fault. The case's files stay in `folder` until the next."""
    attempt = getattr(importlib.import_module(f"tests.fuzz.{SUBJECTS[subject][0]}"), subject)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        with _watchdog(), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows and invalid casts
            return attempt(Random(f"{subject} {number}"), folder) or "ran"
    except Unwritable:
        return "skipped"
    except bx.Error as error:
        return _fault(error.__cause__) if isinstance(error.__cause__, MemoryError) else "refused"
    except (Exception, Hang) as error:
        return _fault(error)


@contextmanager
def writing() -> Iterator[None]:
    """Around a serializer, which can refuse a mutant before the product has seen it."""
    try:
        yield
    except Exception as error:
        raise Unwritable from error


@contextmanager
def _watchdog() -> Iterator[None]:
    """Counts CPU time, so that a busy machine is no hang."""

    def expire(*_):
        raise Hang

    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, HANG_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def _fault(error: BaseException) -> Fault:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(str(Path(bx.__file__).parent))]
    frame = (ours or frames)[-1]
    place = "/".join(Path(frame.filename).parts[-2:])
    return Fault(
        f"{type(error).__name__} in {place}:{frame.name}",
        "".join(traceback.format_exception(error, limit=-6)),
    )
