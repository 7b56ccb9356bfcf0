"""Replaces several files of a folder in one step, for any reader: an HDL simulator as well as bitexact.

The folder itself cannot be swapped: it can be a mount point or a working directory, and hold others' files.
So for a moment each file is a symbolic link through `current`, which one rename turns from `old` to `new`:

    folder/NAME -> .bitexact-XXXX/current/NAME        .bitexact-XXXX/current -> old, then new

A kill leaves such links, which read as the old files or the new ones, and the next writer settles them.
"""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bitexact.files import SCRATCH_PREFIX, flush_to_disk, naming_full_disk

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV)


@contextmanager
def replacing_group(
    folder: Path, names: Sequence[str], replaceable: Callable[[], Collection[str]]
) -> Iterator[Path]:
    """An empty folder to write `names` in. If the block succeeds, they take the place of an earlier group.

    `replaceable` lists that group's files, or raises if `folder` must be left alone.
    """
    with _locked(folder):
        for stale in folder.glob(f"{SCRATCH_PREFIX}*/current"):
            _settle(folder, stale.parent)
        replaceable()  # refuse before the work is done
    home = folder if folder.is_dir() else folder.parent
    # Not from tempfile, whose folders only their owner can read.
    scratch = home / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
    with naming_full_disk(folder):
        try:
            (scratch / "new").mkdir(parents=True)
            yield scratch / "new"
            if folder.is_dir():
                with _locked(folder):
                    _swap(folder, scratch, names, replaceable())
            else:
                (scratch / "new").rename(folder)
        finally:
            if not (scratch / "current").is_symlink():  # or files of the folder may still lead there
                shutil.rmtree(scratch, ignore_errors=True)


def _swap(folder: Path, scratch: Path, names: Sequence[str], earlier: Collection[str]) -> None:
    for name in names if earlier else ():
        flush_to_disk(scratch / "new" / name)
    try:
        (scratch / "old").mkdir()
        for name in earlier:
            (scratch / "old" / name).hardlink_to((folder / name).resolve())
        (scratch / "current").symlink_to("old")
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        # Without links, as on FAT, each file is replaced alone, in the order of `names`.
        for name in set(earlier).difference(names):
            (folder / name).unlink()
        for name in names:
            (scratch / "new" / name).replace(folder / name)
        return

    def link(path: Path, target: Path) -> None:
        (scratch / "link").symlink_to(target)
        (scratch / "link").replace(path)

    try:
        for name in dict.fromkeys([*names, *earlier]):
            link(folder / name, Path(scratch.name, "current", name))
        link(scratch / "current", Path("new"))
    finally:
        _settle(folder, scratch)


def _settle(folder: Path, scratch: Path) -> None:
    """Puts each file in place of the link to it, which changes nothing for a reader."""
    for path in list(folder.iterdir()):
        target = Path(scratch.name, "current", path.name)
        if path.is_symlink() and path.readlink() == target:
            if path.exists():
                (folder / target).replace(path)
            else:
                path.unlink()
    shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two writers take turns, where the file system has locks."""
    if not folder.is_dir():
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
