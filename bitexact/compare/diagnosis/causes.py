"""What is wrong with one layer, given its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bitexact.compare.diagnosis.findings import Fit, LayerDiagnosis, Pattern, Search, Verdict
from bitexact.compare.diagnosis.observation import ACCUMULATOR, Observation
from bitexact.compare.diagnosis.patterns import REORDERINGS, exact_pattern
from bitexact.compare.diagnosis.probe import reads_padding
from bitexact.compare.diagnosis.search import Outcome, search
from bitexact.compare.diagnosis.storage import Rows
from bitexact.compare.diagnosis.tally import Places
from bitexact.compare.diagnosis.unit import Unit
from bitexact.errors import Error
from bitexact.graph import Array
from bitexact.target import Target

MOST_SEARCHES = 6  # of the whole catalogue; later layers get the presets, and the faults found so far


@dataclass(frozen=True, eq=False)
class Case:
    """`seen` expects what the reference target makes of `inputs`. Without a unit, nothing can be run."""

    unit: Unit | None
    inputs: list[Rows]
    seen: list[Observation]
    channels_first: bool

    @property
    def wrong_count(self) -> int:
        return sum(each.wrong_count for each in self.seen)

    def places(self, seen: Observation) -> Places:
        return Places(seen, self.channels_first)

    def is_reproduced_by(self, target: Target) -> bool:
        try:
            return self.unit is not None and not self.unit.misses(
                self.unit.model.compile(target), self.inputs, self.seen
            )
        except Error:
            return False

    @property
    def padded(self) -> Array | None:
        """The rows and columns of the output whose windows read padding."""
        layer = self.unit and self.unit.record
        if not (self.unit and layer and "window" in layer.options) or layer.operator == "TRANSPOSE_CONV":
            return None
        return (
            reads_padding(self.unit, 0)[:, None] | reads_padding(self.unit, 1)
            if len(layer.outputs[0].shape) == 4
            else None
        )


class Causes:
    """Remembers what it found, since layers share their faults."""

    def __init__(self, *, all_pairs: bool) -> None:
        self._all_pairs, self._searches = all_pairs, 0
        self._found: set[str] = set()

    def find(self, layer: int, operator: str, case: Case, defect: str | None) -> LayerDiagnosis:
        wrong = [each for each in case.seen if each.wrong_count]
        roles = [each.role for each in wrong or case.seen]
        role = "output" if "output" in roles else "accumulator"
        counted = [each for each in case.seen if each.role == role]
        new, unknown = sum(each.wrong_count for each in counted), sum(each.unknown_count for each in counted)
        found = LayerDiagnosis(
            layer,
            operator,
            Verdict.INCOMPLETE,
            "",
            role,
            sum(each.size for each in counted),
            unknown,
            new=new,
        )
        if not wrong:
            return replace(found, explanation=f"no known value is wrong, but {defect or 'the fill is'}")

        first = next(each for each in wrong if each.role == role)
        places, exact = case.places(first), [exact_pattern(each) for each in wrong]
        patterns = [pattern for pattern in dict.fromkeys(exact) if pattern]
        is_reordered = any(pattern.kind in REORDERINGS for pattern in patterns)
        outcome = Outcome() if is_reordered else self._search(case, has_pattern=all(exact))
        if outcome.fits:
            verdict, explanation = _fitted(outcome, patterns, new, bool(unknown))
        elif all(exact):
            verdict, explanation = Verdict.PATTERN, f"{'; '.join(pattern.text for pattern in patterns)}"
        else:
            verdict, explanation = Verdict.UNEXPLAINED, _unexplained(outcome.searched, case)
            patterns += places.confinements(case.padded)
        sums = [each for each in case.seen if each.position == ACCUMULATOR and not each.unknown_count]
        stage = None if not sums or verdict == Verdict.PATTERN else "sum" if sums[0].wrong_count else "steps"
        return replace(
            found,
            verdict=verdict,
            explanation=explanation,
            stage=stage,
            heat_maps=places.heat_maps(),
            patterns=tuple(patterns),
            fits=outcome.fits,
            searched=outcome.searched,
        )

    def _search(self, case: Case, *, has_pattern: bool) -> Outcome:
        if case.unit is None:
            return Outcome()
        self._searches += 1
        only = self._found if self._searches > MOST_SEARCHES else None
        pairs = "none" if has_pattern else "all" if self._all_pairs else "likely"
        outcome = search(case.unit, case.inputs, case.seen, only=only, pairs=pairs)
        self._found.update(fit.name for fit in outcome.fits)
        return outcome


def said(fit: Fit) -> str:
    return f"it computes as {fit.name} does" if fit.kind == "preset" else fit.name


def _fitted(
    outcome: Outcome, patterns: Sequence[Pattern], count: int, has_unknown: bool
) -> tuple[Verdict, str]:
    cause, known = said(outcome.fits[0]), " among the known values" * has_unknown
    if patterns:
        return Verdict.INCONCLUSIVE, f"{patterns[0].text}; it would also look so if {cause}"
    if not outcome.is_sure:
        doubt = "too few values tell, and a stray error could look the same"
        return Verdict.INCONCLUSIVE, f"perhaps {cause}: that reproduces every value{known}, but {doubt}"
    explained = "the one difference" if count == 1 else f"all {count:,} differences"
    return Verdict.ARITHMETIC, f"{cause}; that explains {explained}{known} and changes nothing else"


def _unexplained(searched: Search, case: Case) -> str:
    if case.unit is None:
        return "no cause was found; the layer cannot be run on its own, so no arithmetic was tried"
    tried = f"{searched.faults:,} faults, {searched.presets:,} presets and {searched.pairs:,} pairs of faults"
    return f"no cause was found: none of {tried} reproduces it"
