"""Golden files: what they hold, how they are stored, and how one differs from today's results."""

import importlib.metadata
import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import tomli_w

from bitexact.errors import InputError
from bitexact.files import replacing
from bitexact.model import Model
from bitexact.regress.digests import INPUTS, Row, blocks_of, combined
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli
from bitexact.target import Target

FORMAT = "bitexact-golden"
VERSION = 1
_PROSE = ("name", "description", "evidence")  # of a target
_ABOUT = {"model": "model_sha256", "target": "target_sha256"}


class _Damaged(InputError):
    """A golden of ours, which an update may replace."""


@dataclass(frozen=True)
class Golden:
    provenance: Mapping[str, Any]  # it explains a failure, and never causes one
    digests: Mapping[str, str]  # the inputs, then each layer in order
    blocks: Mapping[str, str]  # of stimuli, by their first and last number

    @classmethod
    def of(cls, provenance: Mapping[str, Any], count: int, rows: Sequence[Row]) -> "Golden":
        return cls(
            provenance,
            {label: combined(row[label] for row in rows) for label in rows[0]},
            {
                f"{block[0]}-{block[-1]}" if len(block) > 1 else str(block[0]): combined(row.values())
                for block, row in zip(blocks_of(count), rows, strict=True)
            },
        )

    @classmethod
    def read(cls, path: Path) -> "Golden":
        content = path.read_bytes()
        try:
            document = tomllib.loads(content.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            if FORMAT.encode() in content:
                raise _Damaged(f"the golden {path} is damaged: {error}") from error
            document = {}
        if document.get("format") != FORMAT:
            raise InputError(f"{path} is not a golden in UTF-8; move or delete it")
        if (version := document.get("version")) != VERSION:
            raise InputError(f"the golden {path} has version {version!r}, and this release reads {VERSION}")
        for name in cls.__annotations__:
            if not isinstance(document.get(name), dict):
                raise _Damaged(f"the golden {path} is damaged: it has no [{name}]")
        return cls(*(document[name] for name in cls.__annotations__))

    def write(self, path: Path) -> None:
        stamped = replace(self, provenance={**self.provenance, "bitexact": _release()})
        with replacing(path) as new:
            new.write_bytes(tomli_w.dumps({"format": FORMAT, "version": VERSION, **asdict(stamped)}).encode())

    def first_change(self, stored: "Golden") -> str | None:
        """The label of the first digest that differs, or that only one of them has."""
        labels = [*self.digests, *stored.digests]
        return next((label for label in labels if self.digests.get(label) != stored.digests.get(label)), None)

    def differences(self, stored: "Golden") -> list[str]:
        """A line for each, the most telling first."""
        first = self.first_change(stored)
        blocks = [span for span, digest in self.blocks.items() if stored.blocks.get(span) != digest]
        if first is None:
            return (
                [] if self.blocks == stored.blocks else ["the golden's blocks do not agree with its digests"]
            )
        if first == INPUTS:
            was, now = stored.provenance.get("stimuli"), self.provenance.get("stimuli")
            lines = [f"the stimuli are not the golden's{f': it has {was}, not {now}' * (was != now)}"]
        elif first not in stored.digests or first not in self.digests:
            lacking = "the golden" if first in self.digests else "this run"
            lines = [f"the layers are not the golden's: {lacking} has no {first}"]
        elif not self.blocks:
            lines = [f"{first} is the first that changed"]
        else:
            changed = [label for label, digest in self.digests.items() if stored.digests.get(label) != digest]
            lines = [f"the first layer that changed is {first}"]
            if later := changed[1:]:
                more = f" and {len(later) - 3} more" * (len(later) > 3)
                lines.append(f"Later ones that changed: {', '.join(later[:3])}{more}.")
            if blocks:
                share = f"{len(blocks)} of {len(self.blocks)} blocks"
                lines.append(f"The change shows in {share} of stimuli, first in {blocks[0]}.")
        return [*lines, *self._causes(stored, first)]

    def _causes(self, stored: "Golden", first: str) -> list[str]:
        was, now = stored.provenance, self.provenance
        causes = [
            f"The {name} has changed{f' from {was.get(name)} to {now[name]}' * (was.get(name) != now[name])}."
            for name, key in _ABOUT.items()
            if key in now and was.get(key) != now[key]
        ]
        if not causes and first != INPUTS and self.blocks:
            release = was.get("bitexact")
            causes.append(f"The model and target are the same. bitexact was {release}, and is {_release()}.")
        inexact, layer = now.get("first_layer_not_bit_exact"), self.layer_of(first)
        if inexact is not None and layer is not None and layer >= inexact:
            causes.append(
                f"Layer {inexact} is float work, which varies by machine; until = {inexact} leaves it out."
            )
        return causes

    @staticmethod
    def layer_of(label: str | None) -> int | None:
        number = (label or "").partition(" ")[0]
        return int(number) if number.isdecimal() else None


@dataclass(frozen=True)
class Verdict:
    status: str  # passed, written, failed or error
    message: str = ""
    layer: int | None = None  # the first wrong one


def settle(golden: Golden, path: Path, *, update: bool, option: str = "--update") -> Verdict:
    """Compares with the golden at `path`. With `update`, replaces that unless it would stay the same."""
    try:
        stored = Golden.read(path)
    except FileNotFoundError:
        differences, layer = [f"there is no golden {path}; {option} writes it"], None
    except _Damaged as error:
        differences, layer = [f"{error}; restore it, or let {option} write it again"], None
    else:
        differences, layer = golden.differences(stored), golden.layer_of(golden.first_change(stored))
        is_current = golden.provenance.items() <= stored.provenance.items()
        if not differences and (is_current or not update):
            return Verdict("passed")
    if not update:
        return Verdict("failed", "\n".join(differences), layer)
    was_there = path.exists()
    golden.write(path)
    return Verdict("written", "\n".join(differences[:1] * was_there))


def provenance_of(model: Model, target: Target, stimuli: Stimuli) -> dict[str, Any]:
    settings = {key: value for key, value in target.to_dict().items() if key not in _PROSE}
    origin = stimuli.origin
    source = f"random, seed {origin['seed']}" if "seed" in origin else f"from {origin.get('name', 'arrays')}"
    return {
        "model": model.name,
        "model_sha256": model.sha256,
        "target": target.name,
        "target_sha256": sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest(),
        "stimuli": f"{len(stimuli)} {source}",
    }


def caveats_of(sim: Simulator) -> dict[str, Any]:
    """The part of the provenance that only a compiled model knows."""
    inexact = [layer.index for layer in sim.layers if not layer.bit_exact]
    return {"first_layer_not_bit_exact": inexact[0]} if inexact else {}


def _release() -> str:
    try:
        return importlib.metadata.version("bitexact-sim")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
