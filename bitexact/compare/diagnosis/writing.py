"""The files of a diagnosis. Each replaces only an untouched earlier one of its kind."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from bitexact.compare.diagnosis.unit import Replay
from bitexact.compare.diagnosis.walk import FITTED
from bitexact.errors import InputError
from bitexact.files import PathLike, replacing, spare
from bitexact.rtl.manifest import MANIFEST_NAME, Manifest
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.writer import write_vector_set
from bitexact.stimuli import Stimuli
from bitexact.target import Target
from bitexact.target.target import preset_names

_SEAL = "# Fitted by bitexact, which replaces this file only while it is unchanged: "


def write_fit(fitted: Target, path: PathLike, keep: Iterable[PathLike] = ()) -> None:
    """`keep` are the job's inputs."""
    path = Path(path)
    with replacing(path, keep) as scratch:
        if path.exists():
            seal, _, body = path.read_bytes().partition(b"\n")
            if seal != _seal(body):
                raise InputError(f"will not overwrite {path}: it is not a fit, or it was edited since")
        body = _shortest_toml(fitted).encode()
        scratch.write_bytes(_seal(body) + b"\n" + body)


def write_replay(replay: Replay, folder: PathLike, keep: Iterable[PathLike] = ()) -> VectorSet:
    """A vector set of the layer under the reference target, laid out as the one that was checked."""
    folder, unit = Path(folder), replay.unit
    spare([folder], keep)
    if (folder / MANIFEST_NAME).exists() and Manifest.read(folder).stimulus_origin != {"kind": replay.origin}:
        raise InputError(f"will not overwrite {folder}: it holds a vector set of another kind")
    stimuli = replace(Stimuli.from_arrays(unit.model, *replay.inputs), origin={"kind": replay.origin})
    return write_vector_set(unit.reference, unit.layer, stimuli, folder, layout=unit.layout)


def _seal(body: bytes) -> bytes:
    return f"{_SEAL}{hashlib.sha256(body).hexdigest()[:16]}".encode()


def _shortest_toml(target: Target) -> str:
    """The preset that it is named after and more overrides, if it is that. Otherwise every setting."""
    whole, base = target.to_dict(), target.name.removesuffix(FITTED)
    if base in preset_names():
        added = whole.get("override", [])[len(Target.load(base).overrides) :]
        about: dict[str, Any] = {
            key: whole[key] for key in ("name", "description", "evidence") if key in whole
        }
        document: dict[str, Any] = {"extends": base, **about}
        if added:
            document["override"] = added
        if Target(**document) == target:
            return tomli_w.dumps(document)
    return target.to_toml()
