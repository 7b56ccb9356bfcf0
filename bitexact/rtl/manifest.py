"""A vector set's manifest.json: what it holds, and how it is sealed, written and read."""

import hashlib
import json
import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from bitexact.errors import InputError, ModelError
from bitexact.graph import MAX_ENTRIES
from bitexact.rtl.elements import ElementType
from bitexact.rtl.formats import FORMATS
from bitexact.rtl.layout import Arrangement, Layout
from bitexact.views import check_shape

MANIFEST_NAME = "manifest.json"
FORMAT = "bitexact-vector-set"
VERSION = 1

Role = Literal["input", "operand", "accumulator", "expected"]

# File names end up in HDL strings and commands, and must not lead out of the folder.
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_ENTRY_TYPES = {"layer": int, "bits": int, "signed": bool, "per_stimulus": bool, "shape": list, "sha256": str}
_LAYER_TYPES = {"index": int, "operator": str, "inputs": list, "outputs": list, "options": dict}


def _require_file_name(name: str) -> None:
    if not _FILE_NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot be the name of a file in a vector set")


def _require_types(fields: dict[str, Any], types: dict[str, type]) -> None:
    for key, kind in types.items():
        if type(fields[key]) is not kind:
            raise TypeError(f"{key} is {fields[key]!r}")


@dataclass(frozen=True)
class FileEntry:
    """One memory file of a set."""

    name: str
    layer: int
    role: Role
    element: ElementType
    shape: tuple[int, ...]
    per_stimulus: bool  # whether the first axis of `shape` is the stimulus
    tensor: int | None = None  # of an input or an expected output: its index in the model
    operand: str | None = None
    sha256: str = ""
    layout: Layout = field(default_factory=Layout)

    def __post_init__(self) -> None:
        _require_file_name(self.name)

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def kind(self) -> str:
        """The stem that this file has in a set of one layer."""
        return self.stem.removeprefix(f"layer{self.layer}_")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def arrangement(self) -> Arrangement:
        return Arrangement(self.layout, self.element, self.shape, self.per_stimulus)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "layer": self.layer,
            "role": self.role,
            "tensor": self.tensor,
            "operand": self.operand,
            "type": "float" if self.element.floating else "integer",
            "bits": self.element.bits,
            "signed": self.element.signed,
            "per_stimulus": self.per_stimulus,
            "shape": list(self.shape),
            "layout": self.layout.to_json(len(self.shape)),
            "sha256": self.sha256,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "FileEntry":
        # Reading an unknown layout as a known one could compare the wrong values.
        layout = fields["layout"]
        is_known = set(layout) <= set(Layout.__annotations__) and layout["encoding"] in FORMATS
        if not is_known or fields["type"] not in ("integer", "float"):
            raise InputError(f"{fields['name']} has a layout or type that needs a newer bitexact")
        _require_types(fields, _ENTRY_TYPES)
        numbers = [
            *fields["shape"],
            *layout["axis_order"],
            *(n for block in layout.get("blocks", ()) for n in block),
        ]
        if fields["role"] not in get_args(Role) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError(f"the role, shape or layout of {fields['name']}")
        return cls(
            name=fields["name"],
            layer=fields["layer"],
            role=fields["role"],
            element=ElementType(fields["bits"], fields["signed"], fields["type"] == "float"),
            shape=tuple(fields["shape"]),
            per_stimulus=fields["per_stimulus"],
            tensor=fields["tensor"],
            operand=fields["operand"],
            sha256=fields["sha256"],
            layout=Layout.from_json(layout),
        )


@dataclass(frozen=True)
class Manifest:
    model_name: str
    model_sha256: str
    target_name: str
    target_settings: dict[str, Any]
    stimulus_count: int
    stimulus_origin: dict[str, Any]
    layers: dict[int, dict[str, Any]]  # by the layer's number in the model
    files: tuple[FileEntry, ...]
    extras: dict[str, str] = field(default_factory=dict)  # the hashes of files that bitexact never reads

    def __post_init__(self) -> None:
        for name in self.extras:
            _require_file_name(name)

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {entry.name: entry.sha256 for entry in self.files} | self.extras

    @cached_property
    def by_layer(self) -> dict[int, list[FileEntry]]:
        files: dict[int, list[FileEntry]] = {}
        for entry in self.files:
            files.setdefault(entry.layer, []).append(entry)
        return files

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.hashes)

    def names_from(self, prefix: str) -> list[str]:
        """The names that begin so. All are ASCII."""
        names = self._sorted_names
        return names[bisect_left(names, prefix) : bisect_left(names, f"{prefix}\x80")]

    def write(self, folder: Path) -> None:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "model": {"name": self.model_name, "sha256": self.model_sha256},
            "target": {"name": self.target_name, "settings": self.target_settings},
            "stimuli": {"count": self.stimulus_count, "origin": self.stimulus_origin},
            "layers": list(self.layers.values()),
            "files": [entry.to_json() for entry in self.files],
            "extras": [{"name": name, "sha256": sha256} for name, sha256 in self.extras.items()],
        }
        # Seal what a reader will see: JSON turns integer keys into strings, which sort differently.
        document = json.loads(json.dumps(document))
        text = json.dumps({**document, "checksum": checksum(document)}, indent=2)
        (folder / MANIFEST_NAME).write_bytes(f"{text}\n".encode("ascii"))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        document = _read_sealed(path)
        try:
            manifest = cls(
                model_name=document["model"]["name"],
                model_sha256=document["model"]["sha256"],
                target_name=document["target"]["name"],
                target_settings=document["target"]["settings"],
                stimulus_count=document["stimuli"]["count"],
                stimulus_origin=document["stimuli"]["origin"],
                layers={layer["index"]: layer for layer in document["layers"]},
                files=tuple(map(FileEntry.from_json, document["files"])),
                extras={extra["name"]: extra["sha256"] for extra in document.get("extras", ())},
            )
            manifest._check_consistent()
        except (InputError, ModelError) as error:
            raise InputError(f"{path}: {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged: a field is missing or malformed ({error})") from error
        return manifest

    def _check_consistent(self) -> None:
        """The checksum catches accidents. This catches a manifest that another tool sealed wrongly."""
        types = {"model_name": str, "target_name": str, "target_settings": dict, "stimulus_count": int}
        _require_types(vars(self), types | {"stimulus_origin": dict})
        for layer in self.layers.values():
            _require_types(layer, _LAYER_TYPES)
            for numbered in (layer, *layer["inputs"], *layer["outputs"]):
                if type(numbered["index"]) is not int or not 0 <= numbered["index"] <= 2 * MAX_ENTRIES:
                    raise ValueError(f"an index is {numbered['index']!r}")
        if len(self.hashes) != len(self.files) + len(self.extras):
            raise ValueError("a file is listed twice")
        for entry in self.files:
            if entry.layer not in self.layers:
                raise ValueError(f"{entry.name} is of layer {entry.layer}, which is not listed")
            is_result = entry.role in ("accumulator", "expected")
            stimuli = entry.shape[:1] if entry.per_stimulus else None
            if (is_result or entry.per_stimulus) and stimuli != (self.stimulus_count,):
                raise ValueError(f"{entry.name} does not hold {self.stimulus_count} stimuli")
            check_shape(entry.arrangement.shape)


def checksum(document: dict[str, Any]) -> str:
    """A hash of a manifest's content that indentation, line ends and key order do not change."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _read_sealed(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} is not a vector set: it is not a folder with a {MANIFEST_NAME}")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not the manifest of a bitexact vector set")
    if (version := document.get("version")) != VERSION:
        raise InputError(f"{path} has format version {version!r}; this bitexact reads version {VERSION}")
    if document.get("checksum") != checksum(document):
        raise InputError(f"{path} is damaged or was edited: its content does not match its checksum")
    return document
