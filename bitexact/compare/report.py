"""The result of a check, as text and as JSON."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitexact.rtl.layout import Arrangement
from bitexact.rtl.manifest import FileEntry
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.words import Elements

if TYPE_CHECKING:
    from bitexact.compare.diagnosis.findings import Diagnosis

REPORT_FORMAT = "bitexact-check-report"
REPORT_VERSION = 1
LISTED_DUMPS = 3  # that are wrong


@dataclass(frozen=True)
class Difference:
    word: int  # the address in the dump
    stimulus: int
    coordinate: tuple[int, ...] | None  # within the output tensor; None for fill
    expected: int | float
    actual: int | float | None  # None when the word has x or z digits
    accumulator: int | float | None  # None when the layer has none

    def to_json(self) -> dict[str, Any]:
        return {
            "word": self.word,
            "stimulus": self.stimulus,
            "coordinate": None if self.coordinate is None else list(self.coordinate),
            "expected": json_number(self.expected),
            "actual": json_number(self.actual),
            "accumulator": json_number(self.accumulator),
        }


@dataclass(frozen=True)
class DumpResult:
    """One dump against one expected output."""

    dump: Path
    output: FileEntry
    due: int  # values and fill
    found: int = 0
    differing: int = 0  # among the values that both files have; unknown ones count
    unknown: int = 0
    first_differences: tuple[Difference, ...] = ()
    is_own_file: bool = False  # the dump is the set's expected file itself
    is_missing: bool = False  # from a folder of dumps
    faults: tuple[str, ...] = ()  # of a stream's handshake
    # For a diagnosis, which reads the dump again. A pipe cannot be.
    arrangement: Arrangement | None = field(default=None, repr=False, compare=False)
    read: Callable[[], Iterator[Elements]] | None = field(default=None, repr=False, compare=False)

    @property
    def equal(self) -> bool:
        return self.found == self.due and not (self.differing or self.is_missing or self.faults)

    @property
    def defect(self) -> str | None:
        """What is wrong apart from the values that are there and known."""
        if self.found != self.due:
            return f"the dump is too {'long' if self.found > self.due else 'short'}"
        return (
            "the stream's handshake is unknown"
            if self.faults
            else "some are unknown"
            if self.unknown
            else None
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "dump": str(self.dump),
            "expected_file": self.output.name,
            "layer": self.output.layer,
            "equal": self.equal,
            "missing": self.is_missing,
            "faults": list(self.faults),
            "values_expected": self.due,
            "values_found": self.found,
            "values_differing": self.differing,
            "values_unknown": self.unknown,
            "first_differences": [difference.to_json() for difference in self.first_differences],
        }

    def __str__(self) -> str:
        if self.is_missing:
            return f"{self.dump} is missing, so {self.output.name} was not checked."
        fill = f" ({self.due - self.output.size:,} are fill)" * (self.due > self.output.size)
        counts = f"{self.dump} against {self.output.name}: expected {self.due:,} values{fill}"
        lines = [f"{counts}, found {self.found:,}", *self.faults]
        if self.is_own_file:
            lines.append("Note: this dump is the set's own file, so no device was checked.")
        if self.found == 0:
            lines.append("The dump is empty.")
        elif excess := self.found - self.due:
            lines.append(f"The dump is too {'long' if excess > 0 else 'short'} by {abs(excess):,}.")
        if self.differing:
            compared = min(self.found, self.due)
            unknown = f", {self.unknown:,} of them unknown (x or z)" if self.unknown else ""
            lines.append(f"{self.differing:,} of {compared:,} values differ{unknown}")
        if listed := len(self.first_differences):
            lines[-1] += f"; the first {listed}:" if listed < self.differing else ":"
            lines.append(self._table())
        return "\n".join(lines)

    def _table(self) -> str:
        from tabulate import tabulate  # slow to import, and a passing check needs no table

        rows = [
            {
                "word": difference.word,
                "stimulus": difference.stimulus,
                "coordinate": "fill" if difference.coordinate is None else list(difference.coordinate),
                "expected": difference.expected,
                "actual": "unknown" if difference.actual is None else difference.actual,
                **({} if difference.accumulator is None else {"accumulator": difference.accumulator}),
            }
            for difference in self.first_differences
        ]
        # Parsing numbers would round floats that differ in the last bit to the same text.
        return tabulate(rows, headers="keys", disable_numparse=True, stralign="right")


@dataclass(frozen=True)
class CheckReport:
    vector_set: VectorSet
    results: tuple[DumpResult, ...]
    diagnosis: "Diagnosis | None" = None

    @property
    def equal(self) -> bool:
        return all(result.equal for result in self.results)

    @property
    def first_wrong_layer(self) -> int | None:
        """Among the layers that have a dump."""
        wrong = (result.output.layer for result in self.results if not (result.equal or result.is_missing))
        return min(wrong, default=None)

    def __bool__(self) -> bool:
        """So that `assert check(...)` cannot pass on a mismatch."""
        return self.equal

    def to_json(self) -> dict[str, Any]:
        manifest = self.vector_set.manifest
        return {
            "format": REPORT_FORMAT,
            "version": REPORT_VERSION,
            "equal": self.equal,
            "vector_set": str(self.vector_set.folder),
            "model": {"name": manifest.model_name, "sha256": manifest.model_sha256},
            "target": manifest.target_name,
            "stimuli": manifest.stimulus_count,
            "first_wrong_layer": self.first_wrong_layer,
            "results": [result.to_json() for result in self.results],
            "diagnosis": self.diagnosis and self.diagnosis.to_json(),
        }

    def __str__(self) -> str:
        shown = [*(self.results if self.equal else self._failures()), *filter(None, [self.diagnosis])]
        return "\n".join([self.vector_set.summary(), *map(str, shown), self._verdict()])

    def _failures(self) -> list[DumpResult | str]:
        """A simulation that ends early spoils every dump of a network, and they must not fill the screen."""
        wrong = [one for one in self.results if not one.equal]
        if self.diagnosis and self.diagnosis.layers:
            # The diagnosis has a line for each later layer.
            first = [one for one in wrong if one.output.layer == self.first_wrong_layer][-1]
            later = (one for one in wrong if one is not first and one.defect)
            wrong = [first, *(replace(one, first_differences=()) for one in later)]
        wrong.sort(key=lambda one: one.is_missing)
        rest = len(wrong) - LISTED_DUMPS
        return [
            *wrong[:LISTED_DUMPS],
            *[f"({rest:,} more are wrong or missing; --json lists all)"] * (rest > 0),
        ]

    def _verdict(self) -> str:
        layers = self.vector_set.manifest.layers
        if self.equal:
            checked = len({result.output.layer for result in self.results})
            part = f", in {checked} of the set's {len(layers)} layers" * (checked < len(layers))
            are_sums = all(result.output.role == "accumulator" for result in self.results)
            total = sum(result.output.size for result in self.results)
            return f"PASS: all {total:,} {'accumulators' if are_sums else 'values'} are equal{part}"
        causes = []
        if (first := self.first_wrong_layer) is not None:
            where = f"; the first wrong layer is {first} ({layers[first]['operator']})"
            causes.append("the device does not match" + where * (len(layers) > 1))
        if missing := sorted({result.output.layer for result in self.results if result.is_missing}):
            causes.append(f"there is no dump for layer {', '.join(map(str, missing))}")
        return f"FAIL: {'; '.join(causes)}"


def json_number(value: int | float | None) -> int | float | str | None:
    """JSON has no infinity or NaN."""
    return value if value is None or math.isfinite(value) else str(value)
