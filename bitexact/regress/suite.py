"""Reads a suite file, and expands each entry into its cases: models x targets x stimuli."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from bitexact.errors import InputError, TargetError
from bitexact.files import SCRATCH_PREFIX, PathLike, read_settings_text
from bitexact.target.fields import Check, boolean, integer, list_of, nearest, number, refuse, table_of, text
from bitexact.target.target import preset_names

SUITE_VERSION = 1
LONGEST_NAME = 200  # bytes: a name becomes a file's
_LARGEST = 2**63 - 1


@dataclass(frozen=True)
class Source:
    """Of stimuli: a file, so many random ones, or with neither, directed ones."""

    file: Path | None = None
    count: int = 0
    seed: int = 0

    @property
    def is_directed(self) -> bool:
        return not (self.file or self.count)

    @property
    def label(self) -> str:
        return self.file.stem if self.file else "directed" if self.is_directed else f"seed{self.seed}"


@dataclass(frozen=True)
class Device:
    """The user's simulator."""

    folder: Path  # the suite's
    command: Sequence[str]
    layer: range | None  # None for all
    timeout: float = 600
    dump: str | None = None
    stimuli_per_run: int = 1000
    layout: Mapping[str, Any] = field(default_factory=dict)
    sources: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    """Its paths are absolute, since a worker may start anywhere."""

    name: str
    entry: str  # the name that the file gives
    model: Path
    target: str | None
    source: Source
    device: Device | None  # None for a case with a golden
    shapes: Mapping[int | str, Sequence[int]]
    until: int | None
    accumulator: bool


@dataclass(frozen=True)
class Suite:
    path: Path
    cases: tuple[Case, ...]

    @classmethod
    def read(cls, path: PathLike) -> "Suite":
        path = Path(path).absolute()
        try:
            document = tomllib.loads(read_settings_text(path))
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: cannot read it as TOML in UTF-8: {error}") from error
        try:
            return cls(path, _cases(document, path.parent))
        except TargetError as error:  # what the checks of single values raise
            raise InputError(f"{path}: {str(error).removeprefix('.')}") from None

    def select(self, patterns: Sequence[str]) -> list[Case]:
        """The cases whose own or entry's name matches any pattern, or with no pattern, all."""
        chosen = set()
        for pattern in patterns or ["*"]:
            names = [case.name for case in self.cases]
            found = {
                case.name
                for case in self.cases
                if fnmatchcase(case.name, pattern) or fnmatchcase(case.entry, pattern)
            }
            if not found:
                raise InputError(f"no case of {self.path} matches {pattern!r}; {nearest(pattern, names)}")
            chosen |= found
        return [case for case in self.cases if case.name in chosen]

    def golden_path(self, case: Case) -> Path:
        return self.path.with_suffix(".goldens") / f"{case.name}.toml"

    def work_folder(self, home: PathLike | None = None) -> Path:
        """For simulator runs, and for what an interrupted run had done."""
        return Path(home or self.path.parent).absolute() / f"{SCRATCH_PREFIX}work" / self.path.name


def _one_or_more(item: Check) -> Check:
    return lambda value, key: list_of(item, 1)(value, key) if isinstance(value, list) else item(value, key)


def _word(value: Any, key: str) -> str:
    if "\0" in text(value, key):
        raise refuse(key, "it holds a null character")
    return str(value)


def _path(value: Any, key: str) -> str:
    if not _word(value, key):
        raise refuse(key, "it is empty")
    return str(value)


def _name(value: Any, key: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text(value, key)):
        raise refuse(key, f"{value!r} becomes a file's name, so it may hold only letters, digits and _ . + -")
    return str(value)


def _command(value: Any, key: str) -> list[str]:
    if isinstance(value, str):
        raise refuse(key, 'no shell reads it, so give a list of arguments, such as ["./run.sh", "{dump}"]')
    return list(list_of(_word, 1)(value, key))


def _layers(value: Any, key: str) -> range | None:
    match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(value))
    layers = match and range(int(match[1]), int(match[2] or match[1]) + 1)
    if not layers and value != "all":
        raise refuse(key, f'{value!r} is not a number, a rising range such as "2-5", or "all"')
    return layers


def _seconds(value: Any, key: str) -> float:
    if not 0 < number(value, key) < 1e9:
        raise refuse(key, f"expected a positive number of seconds, not {value!r}")
    return float(value)


def _table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise refuse(key, f"expected a table, not {value!r}")
    return value


def _shapes(value: Any, key: str) -> dict[int | str, list[int]]:
    return {
        int(name) if name.isdecimal() else name: list_of(integer(0, _LARGEST))(sizes, f"{key}.{name}")
        for name, sizes in _table(value, key).items()
    }


def _version(value: Any, key: str) -> int:
    if value != SUITE_VERSION:
        raise refuse(key, f"this release reads version {SUITE_VERSION}, not {value!r}")
    return SUITE_VERSION


_DEVICE_KEYS: dict[str, Check] = {
    "command": _command,
    "layer": _layers,
    "timeout": _seconds,
    "dump": _name,
    "stimuli_per_run": integer(1, _LARGEST),
    "layout": _table,
    "sources": list_of(_path, 1),
}
_KEYS: dict[str, Check] = {
    "name": _name,
    "model": _one_or_more(_path),
    "target": _one_or_more(_path),
    "input": _one_or_more(_path),
    "random": integer(1, 10**12),
    "seed": _one_or_more(integer(-_LARGEST, _LARGEST)),
    "directed": boolean,
    "shapes": _shapes,
    "until": integer(1, _LARGEST),
    "accumulator": boolean,
    **_DEVICE_KEYS,
}


def _cases(document: dict[str, Any], folder: Path) -> tuple[Case, ...]:
    if not isinstance(document.get("case"), list) or not document["case"]:
        raise refuse("case", "the suite has none; start each with [[case]]")
    entries = table_of({"version": _version, "case": list_of(table_of(_KEYS, ["name", "model"]))})(
        document, ""
    )
    cases: dict[str, Case] = {}
    for place, entry in enumerate(entries["case"]):
        key = f"case[{place}]"
        for case in _expanded(entry, key, folder):
            if len(case.name.encode()) > LONGEST_NAME:
                raise refuse(key, f"the name {case.name!r} is longer than {LONGEST_NAME} bytes")
            # Some file systems ignore case.
            if cases.setdefault(case.name.casefold(), case) is not case:
                raise refuse(key, f"two cases are named {case.name!r}")
    return tuple(cases.values())


def _expanded(entry: dict[str, Any], key: str, folder: Path) -> Iterator[Case]:
    """A key that is a list adds to the name, however short, so that a longer list renames no golden."""

    def listed(name: str, default: Any = None) -> list[Any]:
        value = entry.get(name, default)
        return value if isinstance(value, list) else [value]

    def is_list(name: str) -> bool:
        return isinstance(entry.get(name), list)

    if "seed" in entry and "random" not in entry:
        raise refuse(key, "'seed' is for 'random'")
    kinds = [kind for kind in ("input", "random", "directed") if entry.get(kind)]
    if not kinds:
        raise refuse(key, 'it has no stimuli; give random = 100 or input = "FILE.npy"')
    sources = [Source(folder / file) for file in listed("input", [])]
    sources += [Source(None, entry["random"], seed) for seed in listed("seed", 0) if "random" in kinds]
    sources += [Source()] * ("directed" in kinds)
    device = _device(entry, key, folder)
    for model, target, source in product(listed("model"), listed("target"), sources):
        is_file = target is not None and target not in preset_names()
        labels = [Path(model).stem] * is_list("model")
        labels += [Path(target).stem if is_file else target] * is_list("target")
        labels += [source.label] * (len(kinds) > 1 or is_list("input") or is_list("seed"))
        yield Case(
            ".".join([entry["name"], *(re.sub(r"[^\w.+-]", "_", label) for label in labels)]),
            entry["name"],
            folder / model,
            str(folder / target) if is_file else target,
            source,
            device,
            entry.get("shapes", {}),
            entry.get("until"),
            entry.get("accumulator", False),
        )


def _device(entry: dict[str, Any], key: str, folder: Path) -> Device | None:
    own = {name: entry[name] for name in _DEVICE_KEYS if name in entry}
    if "command" not in own:
        if stray := [*own, *["directed"] * entry.get("directed", False)]:
            raise refuse(key, f"'{stray[0]}' is for a case with a 'command'")
        return None
    if "layer" not in own:
        raise refuse(key, "a 'command' needs the 'layer' that it simulates")
    if "until" in entry:
        raise refuse(key, "'until' is for a case with a golden; a 'command' runs the model up to its 'layer'")
    if entry.get("directed") and len(own["layer"] or ()) != 1:
        raise refuse(key, "'directed' solves for one layer at a time")
    return Device(folder, **own)
