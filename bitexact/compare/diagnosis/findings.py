"""What a diagnosis finds. The JSON report holds these fields under the same names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from bitexact.compare.report import json_number

if TYPE_CHECKING:
    from bitexact.compare.diagnosis.unit import Replay
    from bitexact.target import Target

FORMAT = "bitexact-diagnosis"
VERSION = 1

Number = int | float
_PYTHON_ONLY = {"json": False}


class Verdict(StrEnum):
    EQUAL = "equal"
    INHERITED = "inherited"  # right for the wrong inputs that it was given
    ARITHMETIC = "arithmetic"  # a target reproduces every value
    INCONCLUSIVE = "inconclusive"  # one does, but stray errors could look the same
    PATTERN = "pattern"  # the right values, moved or with damaged bits
    INCOMPLETE = "incomplete"  # every value that is there and known is right
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Bucket:
    """How many values have actual - expected from `low` to `high`."""

    low: int
    high: int
    count: int


@dataclass(frozen=True)
class HeatMap:
    """Errors by two coordinates. A cell covers `row_step` by `column_step` of them."""

    rows: str
    columns: str
    row_step: int
    column_step: int
    counts: list[list[int]]


@dataclass(frozen=True)
class Pattern:
    kind: str
    text: str
    exact: bool  # it reproduces the dump; otherwise it only says where all the errors lie


@dataclass(frozen=True)
class Fit:
    """An arithmetic that reproduces every value of a layer."""

    name: str
    kind: str  # fault, pair or preset
    changes: Mapping[str, Any]  # from the reference target, by dotted key
    target: "Target" = field(repr=False, compare=False, metadata=_PYTHON_ONLY)
    overrides: tuple[dict[str, Any], ...] = field(repr=False, compare=False, metadata=_PYTHON_ONLY)
    group: int = 0  # no stimulus was found that tells fits of one group apart


@dataclass(frozen=True)
class Search:
    """How many candidates were run."""

    faults: int = 0
    presets: int = 0
    pairs: int = 0


@dataclass(frozen=True)
class Witness:
    """A value on which groups of fits disagree."""

    stimulus: int
    role: str  # output or accumulator
    coordinate: tuple[int, ...]
    values: tuple[Number, ...]  # by group


@dataclass(frozen=True)
class Separation:
    """New stimuli for a layer, on which no two groups of fits give the same results."""

    stimuli: int
    witnesses: tuple[Witness, ...]
    replay: "Replay" = field(repr=False, compare=False, metadata=_PYTHON_ONLY)


@dataclass(frozen=True)
class LayerDiagnosis:
    """The counts are of outputs, or of accumulators where `role` says so."""

    layer: int
    operator: str
    verdict: Verdict
    explanation: str
    role: str = "output"
    values: int = 0
    unknown: int = 0  # x, z, or past the dump's end
    differing: int = 0  # known, and not the expected value
    inherited: int | None = 0  # differing, but right for the device's own inputs; None if that is not known
    new: int | None = 0  # wrong for the device's own inputs
    stage: str | None = None  # "sum" or "steps", where accumulators tell
    histogram: tuple[Bucket, ...] = ()  # of the differing values
    heat_maps: tuple[HeatMap, ...] = ()  # of the new errors; of the differing values if there are none
    patterns: tuple[Pattern, ...] = ()
    fits: tuple[Fit, ...] = ()  # the fewest changes first
    searched: Search = Search()
    separation: Separation | None = None


@dataclass(frozen=True)
class Product:
    tap: tuple[int, ...]  # kernel row, kernel column, input channel
    padded: bool
    input: int  # as the multiplier sees it
    weight: int
    product: int
    exact_sum: int  # so far, with a bias that comes first
    registers: tuple[int, ...] | None  # partial sums, then the accumulator, wherever a group of lanes ends


@dataclass(frozen=True)
class Step:
    text: str
    value: Number


@dataclass(frozen=True)
class Working:
    """How one arithmetic arrives at a value."""

    arithmetic: str
    bias: int | None  # in the accumulator
    products: tuple[Product, ...]
    accumulator: int | None
    steps: tuple[Step, ...]
    result: Number


@dataclass(frozen=True)
class Derivation:
    """One wrong value, worked out under the reference target and then under the best fit, if there is one."""

    layer: int
    stimulus: int
    role: str
    coordinate: tuple[int, ...]
    expected: Number  # for the device's own inputs
    actual: Number
    workings: tuple[Working, ...]
    replay: "Replay" = field(repr=False, compare=False, metadata=_PYTHON_ONLY)

    def __str__(self) -> str:
        from bitexact.compare.diagnosis.summary import derivation_text

        return derivation_text(self, every_product=True)


@dataclass(frozen=True)
class Diagnosis:
    target: str  # the reference
    layers: tuple[LayerDiagnosis, ...] = ()
    presets: tuple[str, ...] = ()  # that reproduce every layer
    derivation: Derivation | None = None
    notes: tuple[str, ...] = ()  # what could not be done, and why
    fitted: "Target | None" = field(default=None, repr=False, compare=False, metadata=_PYTHON_ONLY)

    @property
    def first_wrong(self) -> LayerDiagnosis | None:
        return next((layer for layer in self.layers if layer.verdict != Verdict.EQUAL), None)

    def to_json(self) -> dict[str, Any]:
        first = self.first_wrong
        return {
            "format": FORMAT,
            "version": VERSION,
            "first_wrong_layer": first and first.layer,
            "reproduced": self.fitted is not None,
            **_plain(self),
        }

    def __str__(self) -> str:
        from bitexact.compare.diagnosis.summary import summary

        return summary(self)


def _plain(item: Any) -> Any:
    if is_dataclass(item):
        shown = (each.name for each in fields(item) if each.metadata != _PYTHON_ONLY)
        return {name: _plain(getattr(item, name)) for name in shown}
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return json_number(item) if isinstance(item, float) else str(item) if isinstance(item, str) else item
