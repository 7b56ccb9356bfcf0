"""What an emulation found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from tabulate import tabulate

from bitexact.compare.emulation.differences import Differences
from bitexact.graph import Array, Shape

SCHEMA_VERSION = 1
LAYERS_SHOWN = 12


class Cause(StrEnum):
    TIE = "tie"
    DOUBLE_ROUNDING = "double-rounding"
    DIRECTED_ROUNDING = "directed-rounding"
    MULTIPLIER_PRECISION = "multiplier-precision"
    FLOAT32_SUMMATION = "float32-summation"
    FLOAT32_ROUNDING = "float32-rounding"
    OVERFLOW = "overflow"
    APPROXIMATION = "approximation"
    SCALES_IGNORED = "scales-ignored"
    OWN_STEPS = "own-steps"
    UNEXPLAINED = "unexplained"


MEANINGS = {
    Cause.TIE: "the exact value lies halfway between two codes",
    Cause.DOUBLE_ROUNDING: "the target rounds more than once",
    Cause.DIRECTED_ROUNDING: "the target's last rounding is not to the nearest code",
    Cause.MULTIPLIER_PRECISION: "the target's multiplier is not quite the real factor",
    Cause.FLOAT32_SUMMATION: "TensorFlow's float32 sum is inexact: its products pass 2^24",
    Cause.FLOAT32_ROUNDING: "float32 rounding moved TensorFlow's result",
    Cause.OVERFLOW: "the accumulator, or a register after it, overflowed",
    Cause.APPROXIMATION: "the operator's own fixed-point approximation",
    Cause.SCALES_IGNORED: "the operator passes codes on, though their scales differ",
    Cause.OWN_STEPS: "the target's own steps compute another function",
    Cause.UNEXPLAINED: "the target's arithmetic does not account for it",
}


@dataclass(frozen=True)
class Example:
    """One value. What is not known, or not finite, is None."""

    stimulus: int
    output: int
    position: tuple[int, ...]
    integer: float | None  # what the kernel gave
    replayed: float | None  # what the target's arithmetic gives
    tensorflow: float | None
    exact: float | None  # the real result, in codes
    accumulator: int | None

    def __str__(self) -> str:
        facts = [f"bitexact {self.integer}"]
        facts += [f"the target's arithmetic {self.replayed}"] * (self.replayed != self.integer)
        facts += [f"TensorFlow {self.tensorflow}"] * (self.tensorflow is not None)
        facts += [f"exact {self.exact:.10g}"] if self.exact is not None else []
        facts += [f"accumulator {self.accumulator}"] * (self.accumulator is not None)
        return f"stimulus {self.stimulus}, at {list(self.position)}: {', '.join(facts)}"


@dataclass
class LayerEmulation:
    index: int
    operator: str
    name: str  # of its first output
    shape: Shape
    is_float: bool = False
    channels_first: bool = False
    not_emulated: str | None = None  # why
    isolated: Differences = field(default_factory=Differences)
    end_to_end: Differences = field(default_factory=Differences)
    causes: Counter[Cause] = field(default_factory=Counter)
    examples: dict[Cause, Example] = field(default_factory=dict)  # the first of each cause
    by_channel: Array = field(init=False, repr=False)  # how many values with a cause its first output has
    by_pixel: Array = field(init=False, repr=False)  # the same by row and column; empty unless it is an image

    def __post_init__(self) -> None:
        self.by_channel = np.zeros(self.shape[self._channel_axis] if self.shape else 1, np.int64)
        self.by_pixel = np.zeros(self.shape[self._pixel_axes] if len(self.shape) == 4 else (0, 0), np.int64)

    @property
    def _channel_axis(self) -> int:
        return 1 if self.channels_first else -1

    @property
    def _pixel_axes(self) -> slice:
        return slice(2, 4) if self.channels_first else slice(1, 3)

    @property
    def unexplained(self) -> int:
        return self.causes[Cause.UNEXPLAINED]

    def concern(self) -> tuple[int, float, float]:
        """For ranking: the first layers with something unexplained, then the largest and most differences."""
        if self.unexplained:
            return 1, -self.index, 0
        return 0, 0 if self.is_float else self.isolated.largest, -self.isolated.share_equal

    def locate(self, places: Array) -> None:
        coordinates = np.unravel_index(places, self.shape or (1,))
        np.add.at(self.by_channel, coordinates[self._channel_axis], 1)
        if self.by_pixel.size:
            np.add.at(self.by_pixel, coordinates[self._pixel_axes], 1)

    def to_json(self) -> dict[str, Any]:
        causes = [cause for cause in Cause if self.causes[cause]]
        return {
            "index": self.index,
            "operator": self.operator,
            "name": self.name,
            "shape": list(self.shape),
            "unit": "real" if self.is_float else "step",
            "not_emulated": self.not_emulated,
            "isolated": self.isolated.to_json() if self.isolated.values else None,
            "end_to_end": self.end_to_end.to_json() if self.end_to_end.values else None,
            "causes": {str(cause): self.causes[cause] for cause in causes},
            "examples": {
                str(cause): asdict(self.examples[cause]) | {"position": list(self.examples[cause].position)}
                for cause in causes
            },
        }


@dataclass
class TopOne:
    """Of an output that holds rows of scores: how many rows have their first largest at another place."""

    output: int
    name: str
    rows: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Emulation:
    model: str
    model_sha256: str
    target: str
    tensorflow: str
    stimuli: int
    origin: Mapping[str, Any]
    layers: list[LayerEmulation]
    top_1: list[TopOne]

    @property
    def causes(self) -> Counter[Cause]:
        return sum((layer.causes for layer in self.layers), Counter())

    @property
    def unexplained(self) -> int:
        return self.causes[Cause.UNEXPLAINED]

    @property
    def not_emulated(self) -> list[LayerEmulation]:
        return [layer for layer in self.layers if layer.not_emulated]

    @property
    def explained(self) -> bool:
        """Whether every layer was emulated, and every difference has a cause."""
        return not self.unexplained and not self.not_emulated

    @property
    def verdict(self) -> str:
        if self.unexplained:
            layers = [layer for layer in self.layers if layer.unexplained]
            return (
                f"UNEXPLAINED: {self.unexplained:,} value(s) in {len(layers)} layer(s). "
                f"The first is in layer {layers[0].index} ({layers[0].operator}), "
                f"{layers[0].examples[Cause.UNEXPLAINED]}."
            )
        if self.not_emulated:
            return f"INCOMPLETE: {len(self.not_emulated)} layer(s) could not be emulated."
        return "EXPLAINED: every difference has a cause."

    def first_with(self, cause: Cause) -> LayerEmulation:
        return next(layer for layer in self.layers if layer.causes[cause])

    def __bool__(self) -> bool:
        """So that `assert emulate(...)` cannot pass unless all is explained."""
        return self.explained

    def to_json(self) -> dict[str, Any]:
        causes = self.causes
        return {
            "format": "bitexact-emulation-report",
            "version": SCHEMA_VERSION,
            "model": {"name": self.model, "sha256": self.model_sha256},
            "target": self.target,
            "tensorflow": self.tensorflow,
            "stimuli": {"count": self.stimuli, **self.origin},
            "explained": self.explained,
            "unexplained": self.unexplained,
            "not_emulated": [layer.index for layer in self.not_emulated],
            "causes": {str(cause): causes[cause] for cause in Cause if causes[cause]},
            "top_1": [asdict(entry) for entry in self.top_1],
            "layers": [layer.to_json() for layer in self.layers],
        }

    def __str__(self) -> str:
        compared = [layer for layer in self.layers if layer.isolated.values]
        lines = [
            f"{self.model} under {self.target}, against TensorFlow {self.tensorflow}: "
            f"{self.stimuli:,} stimuli",
            "",
            *_table(compared),
            "",
            f"On identical inputs, {sum(layer.isolated.differing for layer in compared):,} of "
            f"{sum(layer.isolated.values for layer in compared):,} values differ.",
            *(f"{count:>12,}  {cause}: {MEANINGS[cause]}" for cause, count in self.causes.most_common()),
            *(
                f"End to end, the top-1 of output {top.output} changes in {top.changed:,} of {top.rows:,}."
                for top in self.top_1
            ),
        ]
        missing: dict[str, list[int]] = {}
        for layer in self.not_emulated:
            missing.setdefault(f"{layer.operator}: {layer.not_emulated}", []).append(layer.index)
        lines += [f"Not emulated, layer {', '.join(map(str, at))}, {why}." for why, at in missing.items()]
        return "\n".join([*lines, self.verdict])


def percent(differences: Differences) -> str:
    """The share equal. Only 100% says that all are."""
    return f"{min(differences.share_equal, 0.99999):.3%}" if differences.differing else "100%"


def figures(differences: Differences) -> list[str]:
    """The share equal, the largest difference, the bias and the signal-to-noise ratio."""
    snr = "" if differences.snr_db is None else f"{differences.snr_db:.1f}"
    largest = f"{differences.largest:{'.2g' if isinstance(differences.largest, float) else ','}}"
    return [percent(differences), largest, f"{differences.bias:+.2g}" if differences.differing else "0", snr]


def _table(layers: list[LayerEmulation]) -> list[str]:
    """A long one keeps the last layer, those with something unexplained, and those that differ most."""
    ranked = sorted(layers[:-1], key=LayerEmulation.concern, reverse=True)
    shown = sorted([*ranked[: LAYERS_SHOWN - 1], *layers[-1:]], key=lambda layer: layer.index)
    rows = [
        [
            layer.index,
            layer.operator[:17],
            *figures(layer.isolated),
            Cause.UNEXPLAINED
            if layer.unexplained
            else max(layer.causes, key=layer.causes.__getitem__, default=""),
            *(figures(layer.end_to_end)[column] for column in (0, 1, 3)),
        ]
        for layer in shown
    ]
    headers = ["\nlayer", "\noperator", "alone:\nequal", "\nmax", "\nbias", "SNR\ndB", "\nmain cause"]
    headers += ["end to end:\nequal", "\nmax", "SNR\ndB"]
    aligned = ["left" if column in (1, 6) else "right" for column in range(len(headers))]
    table = tabulate(rows, headers, "plain", disable_numparse=True, colalign=aligned if rows else None)
    hidden = len(layers) - len(shown)
    return [table, *[f"... and {hidden} more layer(s); --json and --html have them all"] * bool(hidden)]
