"""Targets: where they are found, how they extend each other, and which settings hold for a layer."""

import copy
import hashlib
import os
import pickle
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomli_w

from bitexact.errors import TargetError
from bitexact.files import read_settings_text
from bitexact.target.fields import Check, list_of, nearest, refuse, text
from bitexact.target.operands import BUILT_IN
from bitexact.target.schema import CONDITIONS, Settings, nested, read_settings
from bitexact.target.step_lists import Step, expand, operand_names

FORMAT_VERSION = 1

_FOLDER = Path(__file__).parent
_STEP_LISTS = ("steps", "rescale", "input_rescale", "accumulator.product_steps")


@dataclass(frozen=True)
class Override:
    """Settings for the layers that meet every condition."""

    conditions: Mapping[str, Any]
    settings: Settings
    origin: str  # its file and key, for messages

    @property
    def names_layers(self) -> bool:
        return "operators" in self.conditions or "layers" in self.conditions


@dataclass(frozen=True)
class LayerFacts:
    """What an override's conditions ask about."""

    operator: str
    layer: int
    input_type: str
    weight_scales: str | None  # None unless the layer multiplies and accumulates
    bias_type: str | None = None  # likewise

    def meet(self, conditions: Mapping[str, Any]) -> bool:
        kinds = conditions.get("operators")
        return (
            (kinds is None or self.operator in kinds or (bool(self.weight_scales) and "MAC" in kinds))
            and self.layer in conditions.get("layers", [self.layer])
            and self.input_type == conditions.get("input_type", self.input_type)
            and self.weight_scales == conditions.get("weight_scales", self.weight_scales)
            and self.bias_type == conditions.get("bias_type", self.bias_type)
        )


class Target:
    """An arithmetic. The keywords are the keys of a target file:

    `Target(extends="tflite-micro", accumulator={"bits": 20, "overflow": "saturate"})`
    """

    _about: Mapping[str, str]
    _settings: Settings
    _overrides: tuple[Override, ...]
    _origin: str

    def __init__(self, **document: Any) -> None:
        self._read(_plain(document), "Target()", Path(), ())

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Target":
        """A preset by its name, or a TOML file."""
        return _load(os.fspath(source), Path(), ())

    @property
    def name(self) -> str:
        return self._about["name"]

    @property
    def description(self) -> str:
        return self._about.get("description", "")

    @property
    def evidence(self) -> str:
        """What a preset was matched against. A target that extends it does not inherit that."""
        return self._about.get("evidence", "")

    @property
    def origin(self) -> str:
        """Its file, for messages."""
        return self._origin

    @property
    def overrides(self) -> tuple[Override, ...]:
        return self._overrides

    @cached_property
    def contents(self) -> bytes:
        """A key for caches: targets with equal contents compute alike."""
        overrides = [(entry.conditions, entry.settings) for entry in self._overrides]
        return hashlib.sha256(pickle.dumps((self._settings, overrides))).digest()

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """This target with settings, given by dotted key, changed on every layer."""
        try:
            read_settings(_plain(nested(changes)), Path(), "", {})
        except TargetError as error:
            raise TargetError(f"changing {self.name}: {error}") from None
        name = ", ".join([self.name, *(f"{key}={value}" for key, value in changes.items())])
        return type(self)(extends=self, name=name, **nested(changes))

    def to_dict(self) -> dict[str, Any]:
        """Every setting, with nothing left to inherit or to read: `Target(**that)` is this target."""
        document = {"format": FORMAT_VERSION, **self._about, **nested(self._settings)}
        if self._overrides:
            document["override"] = [
                {**entry.conditions, **nested(entry.settings)} for entry in self._overrides
            ]
        return copy.deepcopy(document)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())

    def settings_for(self, facts: LayerFacts) -> Settings:
        """The last match wins. A layer without weights has `steps` only from an override that names it."""
        settings = dict(self._settings)
        own_steps = facts.weight_scales is not None
        for override in self._overrides:
            if facts.meet(override.conditions):
                settings.update(override.settings)
                own_steps |= override.names_layers and "steps" in override.settings
        return settings if own_steps else {**settings, "steps": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def _read(self, document: dict[str, Any], origin: str, folder: Path, loading: tuple[Path, ...]) -> None:
        self._origin = origin
        try:
            header = {key: check(document[key], key) for key, check in _HEADER.items() if key in document}
            settings = read_settings(document, folder, "", _HEADER)
            overrides = [
                _read_override(entry, f"override[{place}]", origin, folder)
                for place, entry in enumerate(header.get("override", []))
            ]
            base = header.get("extends")
            base = _load(base, folder, loading, "extends: ") if isinstance(base, str) else base
            inherited = _inherited(base._overrides if base else (), settings, origin)
            about: dict[str, str] = {
                key: header[key] for key in ("name", "description", "evidence") if key in header
            }
            self._about = {"name": loading[-1].stem if loading else "custom", **about}
            self._settings = {**(base._settings if base else _defaults()), **settings}
            self._overrides = tuple(entry for entry in (*inherited, *overrides) if entry.settings)
            self._check_names()
        except TargetError as error:
            raise TargetError(f"{origin}: {error}") from None

    def _check_names(self) -> None:
        """An override may define what the steps of all layers use; lowering finds a layer that lacks it."""
        tables = [self._settings, *(entry.settings for entry in self._overrides)]
        known = {key: value for table in reversed(tables) for key, value in table.items()}
        operands = [
            *BUILT_IN,
            *(key.removeprefix("operands.") for key in known if key.startswith("operands.")),
        ]
        for table in tables:
            # A fault in `rescale` would otherwise be found in the `steps` that name it.
            for key, value in sorted(table.items(), key=lambda entry: entry[0] == "steps"):
                if key.startswith("operands.") and "from" in value:
                    value = [{"add": value["from"]}, *value["steps"]]
                elif key not in _STEP_LISTS and not key.startswith("rules."):
                    continue
                expanded_steps({**known, **table}, value, key)
                for name in operand_names(value):
                    if name not in operands:
                        raise refuse(key, f"there is no operand '{name}'; {nearest(name, operands)}")


TargetLike = Target | str | os.PathLike[str]


def as_target(target: TargetLike) -> Target:
    if not isinstance(target, Target | str | os.PathLike):
        raise TargetError(
            f"a target is a preset's name, a TOML path or a Target, not {type(target).__name__}"
        )
    return target if isinstance(target, Target) else Target.load(target)


def expanded_steps(settings: Settings, steps: list[Step | str], key: str) -> list[Step]:
    rules = {
        name.removeprefix("rules."): value for name, value in settings.items() if name.startswith("rules.")
    }
    return expand(steps, {**rules, "rescale": settings["rescale"]}, key)


@cache
def preset_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (_FOLDER / "presets").glob("*.toml")))


def _format(value: Any, key: str) -> int:
    if value != FORMAT_VERSION:
        raise refuse(key, f"this release reads format {FORMAT_VERSION}, not {value!r}")
    return FORMAT_VERSION


_HEADER: dict[str, Check] = {
    "format": _format,
    "name": text,
    "description": text,
    "evidence": text,
    "extends": lambda value, key: value if isinstance(value, Target) else text(value, key),
    "override": list_of(lambda value, _: value),
}


def _read_override(entry: Any, key: str, origin: str, folder: Path) -> Override:
    if not isinstance(entry, dict):
        raise refuse(key, "expected a table; start it with [[override]]")
    settings = read_settings(entry, folder, f"{key}.", CONDITIONS)
    conditions = {
        name: check(entry[name], f"{key}.{name}") for name, check in CONDITIONS.items() if name in entry
    }
    if not conditions:
        raise refuse(key, f"it needs one of {', '.join(CONDITIONS)}")
    return Override(conditions, settings, f"{origin}: {key}")


def _inherited(overrides: tuple[Override, ...], settings: Settings, origin: str) -> list[Override]:
    """What a target sets for every layer replaces what its base set for some; `steps`, on MAC layers."""
    kept, steps_remain = [], False
    for entry in overrides:
        names_others = entry.names_layers and entry.conditions.get("operators") != ["MAC"]
        replaced = settings.keys() - ({"steps"} if names_others else set())
        remaining = {key: value for key, value in entry.settings.items() if key not in replaced}
        steps_remain |= "steps" in remaining
        kept.append(replace(entry, settings=remaining))
    if steps_remain and "steps" in settings:
        kept.append(Override({"operators": ["MAC"]}, {"steps": settings["steps"]}, f"{origin}: steps"))
    return kept


def _plain(value: Any) -> Any:
    """Python's spellings of what TOML holds."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(entry) for entry in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_settings_text(path))
    except (OSError, ValueError, RecursionError) as error:
        raise TargetError(f"{path}: cannot read it as TOML: {error}") from error


@cache
def _defaults() -> Settings:
    return read_settings(_parse(_FOLDER / "defaults.toml"), _FOLDER, "", {})


@cache
def _preset(name: str) -> Target:
    return _load_file(_FOLDER / "presets" / f"{name}.toml", name, ())


def _load(source: str, folder: Path, loading: tuple[Path, ...], key: str = "") -> Target:
    if source in preset_names():
        return _preset(source)
    path = folder / source
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it takes any string)
        if path.suffix.lower() == ".toml":
            raise TargetError(f"{key}there is no file {path}")
        raise TargetError(
            f"{key}'{source}' is neither a preset nor a file; {nearest(source, preset_names())}"
        )
    if path.resolve() in loading:
        cycle = " -> ".join(link.name for link in (*loading, path))
        raise TargetError(f"{key}the files form a cycle, {cycle}; end it at a preset such as 'tflite-micro'")
    return _load_file(path, str(path), loading)


def _load_file(path: Path, origin: str, loading: tuple[Path, ...]) -> Target:
    target, document = Target.__new__(Target), _parse(path)
    if not document:
        raise TargetError(f'{origin}: the file sets nothing; start it with extends = "tflite-micro"')
    target._read(document, origin, path.parent, (*loading, path.resolve()))
    return target
