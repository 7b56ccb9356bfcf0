"""The arithmetics that a search tries: the catalogue's faults, pairs of them, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bitexact.compare.diagnosis.findings import Fit
from bitexact.compare.diagnosis.unit import Unit
from bitexact.rtl.faults import catalogue, rescaling_faults
from bitexact.target import Target
from bitexact.target.schema import nested
from bitexact.target.target import preset_names

_MAC_ONLY = ("accumulator.", "input.", "weights.")
_DEFINITIONS = ("rules.", "operands.")  # they change nothing until a step names them

Changes = Mapping[int, Mapping[str, Any]]  # by layer, then by dotted key


@dataclass(frozen=True, eq=False)
class Faults:
    """One fault, or a second on top of it, in each of a unit's layers that can have it."""

    unit: Unit
    names: tuple[str, ...]
    family: str
    changes: Changes

    @cached_property
    def target(self) -> Target:
        return Target(extends=self.unit.target, name=self.name, override=_overrides(self.changes))

    @property
    def name(self) -> str:
        return ", and ".join(self.names)

    @property
    def kind(self) -> str:
        return "fault" if len(self.names) == 1 else "pair"

    def fit(self) -> Fit:
        return _fit(self.name, self.kind, self.changes, self.target)


@dataclass(frozen=True, eq=False)
class Preset:
    unit: Unit
    name: str
    kind = "preset"

    @property
    def target(self) -> Target:
        return Target.load(self.name)

    def fit(self) -> Fit:
        changes = {}
        for (layer, ours), (_, theirs) in zip(
            *map(self.unit.settings, (self.unit.target, self.target)), strict=True
        ):
            changes[layer.index] = {
                key: value
                for key, value in theirs.items()
                if value not in (None, ours.get(key)) and (layer.settings or not key.startswith(_MAC_ONLY))
            }
        return _fit(self.name, self.kind, changes, self.target)


Candidate = Faults | Preset


def presets(unit: Unit) -> list[Preset]:
    return [Preset(unit, name) for name in preset_names()]


def faults(unit: Unit, first: Faults | None = None) -> list[Faults]:
    """Every single fault; or with `first`, every second one."""
    layers = unit.settings(first.target if first else unit.target)
    found: dict[tuple[str, str], dict[int, Mapping[str, Any]]] = {}
    for layer, settings in [entry for entry in layers if entry[0].settings] or layers:
        rescales = any(name.endswith(("multiplier", "scale")) for name in layer.operands)
        for fault in catalogue(layer) if layer.settings else rescaling_faults(settings) if rescales else ():
            changes = found.setdefault((fault.name, fault.family), dict(first.changes) if first else {})
            changes[layer.index] = {**changes.get(layer.index, {}), **fault.changes}
    names = first.names if first else ()
    return [Faults(unit, (*names, name), family, changes) for (name, family), changes in found.items()]


def is_rule(*changes: Mapping[str, Any]) -> bool:
    """Whether a common rule takes the place of the whole requantizer."""
    return any(isinstance(own["rescale"][0], str) for own in changes if own.get("rescale"))


def distance(fit: Fit) -> tuple[int, bool, int]:
    """Sorts the fewest changes first. Among equals, a common rule or a width such as 24 is likelier."""
    if fit.kind == "preset":
        return max(sum(not key.startswith(_DEFINITIONS) for key in fit.changes), 1), True, 0
    widths = [value for key, value in fit.changes.items() if key.endswith(".bits")]
    oddity = sum((bits % 8 > 0) + (bits % 4 > 0) for bits in widths) - is_rule(fit.changes)
    return 1 + (fit.kind == "pair"), False, oddity


def _fit(name: str, kind: str, changes: Changes, target: Target) -> Fit:
    merged = {key: value for own in changes.values() for key, value in own.items()}
    return Fit(name, kind, merged, target, tuple(_overrides(changes)))


def _overrides(changes: Changes) -> list[dict[str, Any]]:
    return [{"layers": [layer], **nested(own)} for layer, own in changes.items() if own]
