"""Put a finished vector set in its place without harming what is there."""

import hashlib
import os
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from bitexact.errors import InputError
from bitexact.file_groups import replacing_group
from bitexact.files import SCRATCH_PREFIX, PathLike, spare
from bitexact.rtl.manifest import MANIFEST_NAME, Manifest


def staged(
    folder: Path, names: Collection[str], keep: Iterable[PathLike] = ()
) -> AbstractContextManager[Path]:
    """An empty folder to write `names` and a manifest in. They reach `folder` only if the block succeeds."""
    sources = list(keep)

    def replaceable() -> list[str]:
        files = _replaceable_files(folder, names)
        spare((folder / name for name in files), sources)
        return files

    # The manifest is last: where files can only be replaced one by one, its hashes refuse a mix.
    return replacing_group(folder, [*names, MANIFEST_NAME], replaceable)


def _replaceable_files(folder: Path, names: Collection[str]) -> list[str]:
    """The files of the set now in `folder`. Refuses if `names` would displace anything else."""
    if not os.path.lexists(folder):
        return []
    if not folder.is_dir():
        raise InputError(f"will not write to {folder}: it is not a folder")
    if all(path.name.startswith(SCRATCH_PREFIX) for path in folder.iterdir()):
        return []
    try:
        listed = Manifest.read(folder).hashes
    except InputError as error:
        raise InputError(f"will not write to {folder}, which is not empty: {error}") from error
    ours = [name for name in listed if (folder / name).is_file()]
    for name in ours:
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != listed[name]:
                raise InputError(
                    f"will not replace {folder / name}, which has been edited; move or delete it first"
                )
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(f"will not overwrite {folder / name}: it is not part of the vector set there")
    return [*ours, MANIFEST_NAME]
