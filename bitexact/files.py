"""Writing an output file without ever harming what is there, and naming what goes wrong with a file."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bitexact.errors import Error, InputError

PathLike = str | os.PathLike[str]

SCRATCH_PREFIX = ".bitexact-"
MAX_SETTINGS_BYTES = 64 << 20


@contextmanager
def replacing(path: Path, keep: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A file in a new folder that becomes `path` if the block succeeds. It spares all of `keep`."""
    if path.exists() and not path.is_file():
        raise InputError(f"will not write {path}: it is not a plain file")
    spare([path], keep)
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    with (
        naming_full_disk(path),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=real.parent) as folder,
    ):
        new = Path(folder, real.name)
        yield new
        if real.exists():
            flush_to_disk(new)
            shutil.copymode(real, new)
        new.replace(real)


def spare(outputs: Iterable[Path], keep: Iterable[PathLike]) -> None:
    """Refuses an output that is one of `keep`, by any name or link."""
    sources = [source for source in keep if os.path.exists(source)]  # noqa: PTH110 (it takes any string)
    for path in outputs:
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(f"will not overwrite {path}: it is an input of this job")


def flush_to_disk(path: Path) -> None:
    """Before the old file goes: some file systems report a full disk only now."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def read_settings_text(path: Path) -> str:
    """A file that people write. Any other, given by mistake, raises a ValueError before it fills memory."""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise ValueError(f"it passes the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
    return path.read_text(encoding="utf-8-sig")


@contextmanager
def reading_arrays(complaint: str) -> Iterator[None]:
    """NumPy passes on whatever its header's parser, a decompressor or a false size raises."""
    try:
        yield
    except (Error, OSError):
        raise
    except Exception:
        raise InputError(complaint) from None


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """The system names no file when a write fails, or only a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
