"""Runs the user's simulator on a vector set, and judges what it leaves."""

import glob
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bitexact.compare.check import check, results_of
from bitexact.errors import InputError
from bitexact.files import SCRATCH_PREFIX
from bitexact.regress.golden import Verdict
from bitexact.regress.suite import Device
from bitexact.rtl.manifest import MANIFEST_NAME
from bitexact.rtl.vector_set import VectorSet

LOG_NAME = "command.log"
LOG_LINES, LOG_BYTES = 15, 4000  # shown of its end


def simulate(device: Device, vector_set: VectorSet, *, accumulator: bool) -> Verdict | None:
    """None only if the command ends in time with status 0, and leaves a new dump that is equal."""
    folder, began = vector_set.folder, (vector_set.folder / MANIFEST_NAME).stat().st_mtime_ns
    dump = _prepare_dump(device, vector_set, accumulator)
    places = {"vectors": folder, "dump": dump, "count": vector_set.manifest.stimulus_count}
    command = _arguments(device, places)
    fault = _run(command, folder, device.timeout) or _unfit(dump, vector_set, began)
    again = [f"cd {shlex.quote(str(folder))} && {shlex.join(command)}"]
    layer, details = None, _log_tail(folder / LOG_NAME)
    if fault is None:
        again.append(
            shlex.join(["bitexact", "check", str(folder), str(dump), *["--accumulator"] * accumulator])
        )
        try:
            report = check(folder, dump, accumulator=accumulator)
        except InputError as error:
            fault = f"the dump cannot be checked: {error}"
        else:
            if report.equal:
                return None
            layer, details = report.first_wrong_layer, [str(report)]
            fault = "the dump does not match" + f"; the first wrong layer is {layer}" * (layer is not None)
    kept = ["The run's folder is kept. To repeat it:", *(f"  {line}" for line in again)]
    return Verdict("failed", "\n".join([fault, *details, *kept]), layer)


def source_files(device: Device) -> list[Path]:
    """The files that the suite says the command depends on. A folder stands for all in it."""
    files = set()
    for pattern in device.sources:
        names = glob.glob(pattern, root_dir=device.folder, recursive=True)  # noqa: PTH207 (it can be absolute)
        found = {one for name in names for one in _files_in(device.folder / name, ())}
        if not found:
            raise InputError(f"sources: no file matches {pattern!r}")
        files |= found
    return sorted(files)


def _files_in(path: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    """Links to folders are followed, which `rglob` does not do: projects link to shared RTL."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in parents:
        for child in path.iterdir():
            if not child.name.startswith(SCRATCH_PREFIX):  # what a run itself writes is no source
                yield from _files_in(child, (*parents, real))


def command_files(device: Device) -> list[Path]:
    """The program, and the files that its arguments name, alone or at the end of an option."""
    program, *arguments = _arguments(device, {})
    named = [shutil.which(program) or program, *(word[max(word.find("/"), 0) :] for word in arguments)]
    return [Path(name) for name in named if os.path.isabs(name) and os.path.isfile(name)]  # noqa: PTH113, PTH117


def _arguments(device: Device, places: Mapping[str, object]) -> list[str]:
    """Other braces are left alone: Tcl, Verilog and shells use them too."""
    places = {"suite": device.folder, **places}
    program, *arguments = (
        re.sub(r"\{(\w+)\}", lambda match: str(places.get(match[1], match[0])), word)
        for word in device.command
    )
    return [str(device.folder / program) if "/" in program else program, *arguments]


def _prepare_dump(device: Device, vector_set: VectorSet, accumulator: bool) -> Path:
    """One result goes in a file, and several in a folder."""
    first, *others = results_of(vector_set, None, accumulator)
    dump = vector_set.folder / (device.dump or ("dump" if others else f"dump{Path(first.name).suffix}"))
    if dump.exists() or dump.name == LOG_NAME:
        raise InputError(f"dump: {dump.name} is a file that bitexact writes; choose another name")
    if others:
        dump.mkdir()
    return dump


def _run(command: Sequence[str], folder: Path, timeout: float) -> str | None:
    """What went wrong, if anything did."""
    with (folder / LOG_NAME).open("wb") as log, _process_group() as group:
        try:
            process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
            )
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror}") from error
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return f"the command passed its time limit of {timeout:g} s, and was killed"
        finally:
            # Some programs, such as `timeout`, leave for a group of their own.
            _kill_group(process.pid)
            process.kill()
            process.wait()
    if status < 0:
        return f"the command was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"the command ended with status {status}" if status else None


@contextmanager
def _process_group() -> Iterator[int]:
    """A group that ends with the block. Its leader waits on a pipe, and so also ends it if we are killed."""
    guard = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]
    with subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            _kill_group(leader.pid)


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _unfit(dump: Path, vector_set: VectorSet, began: int) -> str | None:
    """Both times are the file system's, whose clock need not be this machine's."""
    if not dump.exists():
        return f"the command left no {dump.name}"
    own = [path.stat() for name in vector_set.manifest.hashes if (path := vector_set.folder / name).exists()]
    for path in filter(Path.is_file, sorted(dump.iterdir()) if dump.is_dir() else [dump]):
        status = path.stat()
        if any(os.path.samestat(status, one) for one in own):
            return f"{path.name} is the vector set's own file, so no device was checked"
        if status.st_mtime_ns < began:
            return f"{path.name} is stale: it is older than the vector set"
    return None


def _log_tail(path: Path) -> list[str]:
    with suppress(FileNotFoundError), path.open("rb") as log:
        log.seek(max(path.stat().st_size - LOG_BYTES, 0))
        if lines := log.read().decode(errors="replace").splitlines()[-LOG_LINES:]:
            return [f"The end of {LOG_NAME}:", *(f"  {line}" for line in lines)]
    return []
