"""The outcomes of a run, as text and as JUnit XML."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from bitexact.errors import InputError
from bitexact.files import PathLike, replacing
from bitexact.regress.suite import Suite

JUNIT_VERSION = 1
_JUNIT_OPENING = re.compile(rb"(<\?xml[^>]*>)?\s*<testsuite|\Z")
_HEADS = {"passed": "PASS ", "written": "WROTE", "failed": "FAIL ", "error": "ERROR"}
_TOTALS = {"passed": "passed", "written": "written", "failed": "failed", "error": "could not run"}
# A simulator's log can hold what XML forbids, and what a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # passed, written, failed or error
    message: str = ""
    layer: int | None = None  # the first wrong one
    target: str | None = None
    stimuli: int = 0  # that were run
    resumed: int = field(default=0, compare=False)  # those of them that an interrupted run had done
    seconds: float = field(default=0, compare=False)  # on all workers together
    reproduce: str = ""

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "written")

    @property
    def details(self) -> str:
        lines = [self.message, *[f"To reproduce: {self.reproduce}"] * (not self.ok)]
        return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], "\n".join(lines))

    def __str__(self) -> str:
        facts = [f"target {self.target}"] * bool(self.target)
        facts += [f"{self.stimuli:,} {'stimulus' if self.stimuli == 1 else 'stimuli'}"] * bool(self.stimuli)
        facts += [f"{self.resumed:,} of them resumed"] * bool(self.resumed)
        head = f"{_HEADS[self.status]} {self.name}" + f" ({', '.join(facts)})" * bool(facts)
        return f"{head}\n{textwrap.indent(self.details, ' ' * 6)}".rstrip()


class Listener:
    """Is told how a run goes."""

    def begin(self, stimuli: int) -> None: ...

    def advance(self, stimuli: int) -> None: ...

    def conclude(self, outcome: Outcome) -> None: ...

    def note(self, message: str) -> None: ...


@dataclass(frozen=True)
class Report:
    suite: Suite
    outcomes: tuple[Outcome, ...]  # in the suite's order

    @property
    def counts(self) -> Counter[str]:
        return Counter(outcome.status for outcome in self.outcomes)

    @property
    def exit_status(self) -> int:
        return 2 if self.counts["error"] else 1 if self.counts["failed"] else 0

    def __bool__(self) -> bool:
        """So that `assert run_suite(...)` cannot pass on a failure."""
        return self.exit_status == 0

    def summary(self) -> str:
        counts = self.counts
        totals = ", ".join(
            f"{counts[status]:,} {words}" for status, words in _TOTALS.items() if counts[status]
        )
        return f"{'PASS' if self else 'FAIL'}: {totals}"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.outcomes), self.summary()])

    def write_junit(self, path: PathLike) -> None:
        check_junit_destination(Path(path))
        totals = {
            "name": self.suite.path.stem,
            "tests": str(len(self.outcomes)),
            "failures": str(self.counts["failed"]),
            "errors": str(self.counts["error"]),
            "time": f"{sum(outcome.seconds for outcome in self.outcomes):.3f}",
        }
        root = ElementTree.Element("testsuites", totals)
        suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
        _add_properties(suite, {"format": "bitexact-junit", "version": JUNIT_VERSION})
        for outcome in self.outcomes:
            case = ElementTree.SubElement(
                suite, "testcase", classname=totals["name"], name=outcome.name, time=f"{outcome.seconds:.3f}"
            )
            _add_properties(
                case, {"target": outcome.target, "stimuli": outcome.stimuli, "layer": outcome.layer}
            )
            if not outcome.ok:
                tag = "failure" if outcome.status == "failed" else "error"
                problem = ElementTree.SubElement(case, tag, message=outcome.details.partition("\n")[0])
                problem.text = outcome.details
        ElementTree.indent(root)
        text = _UNPRINTABLE.sub("?", ElementTree.tostring(root, "unicode"))
        with replacing(Path(path)) as new:
            new.write_text(f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n', encoding="utf-8")


def check_junit_destination(path: Path) -> None:
    """A suite's commands can read any file, so only an empty one or JUnit XML is replaced."""
    if path.is_file():
        with path.open("rb") as file:
            is_spare = bool(_JUNIT_OPENING.match(file.read(1000)))
    else:
        is_spare = not path.exists()
    if not is_spare:
        raise InputError(f"will not overwrite {path}: it is not JUnit XML")


def _add_properties(parent: ElementTree.Element, values: dict[str, object]) -> None:
    properties = ElementTree.SubElement(parent, "properties")
    for name, value in values.items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=str(value))
