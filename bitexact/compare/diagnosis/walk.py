"""Goes through the layers in order, and judges each by the inputs that the device really had."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bitexact.compare.diagnosis.causes import Case, Causes
from bitexact.compare.diagnosis.derivation import derive
from bitexact.compare.diagnosis.findings import Derivation, Diagnosis, LayerDiagnosis, Verdict
from bitexact.compare.diagnosis.observation import ACCUMULATOR, Observation
from bitexact.compare.diagnosis.separation import separate
from bitexact.compare.diagnosis.storage import Rows, Store, parts
from bitexact.compare.diagnosis.tally import histogram
from bitexact.compare.diagnosis.unit import Unit
from bitexact.errors import Error
from bitexact.target import Target
from bitexact.target.target import preset_names

FITTED = "-fitted"  # ends the name of a fitted target
EXPLAINED = (Verdict.INHERITED, Verdict.ARITHMETIC, Verdict.INCONCLUSIVE, Verdict.PATTERN)
_UNTRIED = "no new stimuli are tried on a layer with a state, so its fits may well differ"


@dataclass(frozen=True, eq=False)
class Site:
    """A layer whose results are known under the reference target. Nothing is read until it is needed."""

    layer: int
    operator: str
    sources: tuple[int, ...]  # the tensors that feed its unit
    results: tuple[int, ...]
    size: int  # of the observed results
    channels_first: bool
    read_inputs: Callable[[], list[Rows]]
    rebuild: Callable[[list[Rows]], Unit | None]  # given the inputs
    observe: Callable[[], list[Observation]] | None = None  # None without a dump
    is_equal: bool = False  # where that is known without reading
    defect: str | None = None  # of a dump, apart from its values
    spans_layers: bool = False  # whether its unit has earlier layers too

    @cached_property
    def case(self) -> Case:
        """The layer as if it was fed the reference's inputs."""
        inputs = self.read_inputs()
        return Case(self.rebuild(inputs), inputs, self.observe() if self.observe else [], self.channels_first)


class Walk:
    def __init__(self, target: Target, store: Store, *, all_pairs: bool) -> None:
        self._target, self._store, self._causes = target, store, Causes(all_pairs=all_pairs)
        self._device: dict[int, Rows | None] = {}  # tensors that are not the reference's; None if unknown
        self._cases: dict[int, Case] = {}  # of the layers that differ
        self._notes: list[str] = []

    def diagnose(self, sites: Sequence[Site], *, from_inputs: bool) -> Diagnosis:
        """`from_inputs` says that every layer behind the results is judged, back to the model's inputs."""
        layers = []
        last = max((site.layer for site in sites if site.observe and not site.is_equal), default=-1)
        for site in sites:
            if site.is_equal:
                layers.append(
                    LayerDiagnosis(site.layer, site.operator, Verdict.EQUAL, "equal", values=site.size)
                )
            elif site.observe:
                layers.append(self._judge(site, is_last=site.layer == last))
            elif site.layer < last and not self._device.keys().isdisjoint(site.sources):
                self._pass_on(site, self._rerun(site))
        layers = _agreeing(layers)
        derivation = None
        for at, layer in enumerate(layers):
            if layer.new and (case := self._cases[layer.layer]).unit and not case.unit.has_state:
                fits, separation = separate(case.unit, layer.fits, [each.position for each in case.seen])
                layers[at] = replace(layer, fits=fits, separation=separation)
                derivation = self._derive(case, layers[at])
                break
            if len(layer.fits) > 1 and _UNTRIED not in self._notes:
                self._notes.append(_UNTRIED)
        is_whole = not any(site.defect for site in sites)
        by_layer = {site.layer: site for site in sites}
        presets = self._presets(by_layer, layers) if is_whole else ()
        # A whole preset would also change the layers that were not judged, and so the inputs of these.
        fitted = self._fitted(by_layer, layers, presets if from_inputs else ()) if is_whole else None
        return Diagnosis(self._target.name, tuple(layers), presets, derivation, tuple(self._notes), fitted)

    def _judge(self, site: Site, *, is_last: bool) -> LayerDiagnosis:
        # A testbench can chain its layers, or feed each from the set's own file.
        cases, is_lost, reruns = [site.case], False, None
        if not self._device.keys().isdisjoint(site.sources):
            if reruns := self._rerun(site):
                seen = [each.against(reruns[each.position]) for each in site.case.seen]
                cases.insert(0, replace(site.case, inputs=self._fed(site), seen=seen))
            is_lost = reruns is None
        cases.sort(key=lambda case: case.wrong_count)
        attempts = []
        for case in cases if site.case.wrong_count else [site.case]:
            attempts.append((case, self._causes.find(site.layer, site.operator, case, site.defect)))
            if attempts[-1][1].verdict in EXPLAINED:
                break
        case, layer = attempts[-1] if attempts[-1][1].verdict in EXPLAINED else attempts[0]
        self._cases[site.layer] = case

        pairs = [pair for pair in zip(site.case.seen, case.seen, strict=True) if pair[0].role == layer.role]
        inherited = sum(
            int((theirs.wrong(part) & ~ours.wrong(part)).sum())
            for theirs, ours in pairs
            for part in parts(ours.expected)
        )
        plain = [theirs for theirs, _ in pairs]
        layer = replace(
            layer,
            differing=sum(each.wrong_count for each in plain),
            inherited=inherited,
            histogram=histogram(plain),
        )
        if not case.wrong_count and site.case.wrong_count:
            layer = replace(
                layer,
                verdict=Verdict.INHERITED,
                explanation="it is right for its inputs, and only passes on their errors",
                heat_maps=site.case.places(plain[0]).heat_maps(),
            )
        elif is_lost and layer.verdict == Verdict.UNEXPLAINED:
            why = "its inputs are wrong or unknown, and it cannot be run again on the device's own"
            layer = replace(layer, inherited=None, new=None, explanation=why)
        elif not site.sources and layer.verdict == Verdict.UNEXPLAINED:
            why = "it reads a state that other layers wrote, so the fault may be theirs"
            layer = replace(layer, inherited=None, new=None, explanation=why)
        if not is_last:
            is_passed_on = case is not site.case and not case.wrong_count
            self._pass_on(site, reruns if is_passed_on else None)
        return layer

    def _fed(self, site: Site) -> list[Rows]:
        fed = (
            self._device.get(tensor, own) for tensor, own in zip(site.sources, site.case.inputs, strict=True)
        )
        return [rows for rows in fed if rows is not None]

    def _rerun(self, site: Site) -> dict[int, Rows] | None:
        """The reference target's results for the device's inputs."""
        unit, fed = site.case.unit, self._fed(site)
        if unit is None or len(fed) < len(site.sources):
            return None
        kept: dict[int, Rows] = {}
        outputs = (np.broadcast_to(0, (len(fed[0]), *tensor.shape)) for tensor in unit.record.outputs)
        unit.reference.reset()
        try:
            for part in parts(*fed, *outputs):
                results = unit.run(
                    unit.reference, [rows[part] for rows in fed], [each.position for each in site.case.seen]
                )
                for position, array in results.items():
                    if position not in kept:
                        kept[position] = self._store.empty((len(fed[0]), *array.shape[1:]), array.dtype)
                    kept[position][part] = array
        except Error:
            return None  # the device's values are outside what the layer takes
        return kept

    def _pass_on(self, site: Site, computed: dict[int, Rows] | None) -> None:
        """Notes what later layers got from this one: its dump, or else what was `computed`."""
        dumped = {each.position: each for each in site.case.seen if each.position != ACCUMULATOR}
        for position, tensor in enumerate(site.results):
            if (seen := dumped.get(position)) is None:
                self._device[tensor] = computed[position] if computed else None
            elif seen.unknown_count or not seen.fits_its_type:
                self._device[tensor] = None
            elif seen.wrong_count:
                batches = (seen.values(part)[0] for part in parts(seen.expected))
                self._device[tensor] = self._store.keep(seen.expected.shape, seen.expected.dtype, batches)

    def _derive(self, case: Case, layer: LayerDiagnosis) -> Derivation | None:
        assert case.unit is not None
        seen = next(each for each in case.seen if each.role == layer.role and each.wrong_count)
        try:
            return derive(case.unit, case.inputs, seen, layer.fits[0] if layer.fits else None)
        except Error as error:
            self._notes.append(f"no value of layer {layer.layer} could be derived: {error}")
            return None

    def _case(self, site: Site) -> Case:
        return self._cases.get(site.layer) or site.case

    def _presets(self, sites: Mapping[int, Site], layers: Sequence[LayerDiagnosis]) -> tuple[str, ...]:
        """Those that reproduce the right layers as well as the wrong ones."""
        names = list(preset_names())
        for layer in sorted(layers, key=lambda layer: layer.new == 0):
            if layer.new != 0:
                fitting = {fit.name for fit in layer.fits if fit.kind == "preset"}
                names = [name for name in names if name in fitting]
            elif names:
                case = self._case(sites[layer.layer])
                names = [name for name in names if case.is_reproduced_by(Target.load(name))]
        return tuple(names)

    def _fitted(
        self, sites: Mapping[int, Site], layers: Sequence[LayerDiagnosis], presets: Sequence[str]
    ) -> Target | None:
        """One target for all layers, if each has a fit."""
        wrong = [layer for layer in layers if layer.verdict not in (Verdict.EQUAL, Verdict.INHERITED)]
        if not all(layer.fits for layer in wrong):
            return None
        if not wrong:
            return self._target
        if wrong[0].fits[0].name in presets:
            return wrong[0].fits[0].target
        overrides = [override for layer in wrong for override in layer.fits[0].overrides]
        # A preset's settings were copied into overrides, and two results can have layers in common.
        for layer in layers:
            if sites[layer.layer].spans_layers or (layer.fits and layer.fits[0].kind == "preset"):
                earlier = [override for override in overrides if override["layers"][0] <= layer.layer]
                if not self._case(sites[layer.layer]).is_reproduced_by(
                    Target(extends=self._target, override=earlier)
                ):
                    self._notes.append(f"the fits, put into one target, do not reproduce layer {layer.layer}")
                    return None
        said = "; ".join(f"layer {layer.layer}: {layer.fits[0].name}" for layer in wrong)
        doubt = " (inconclusive)" * any(layer.verdict == Verdict.INCONCLUSIVE for layer in wrong)
        name, description = f"{self._target.name}{FITTED}", f"{self._target.name}, but {said}{doubt}"
        return Target(extends=self._target, name=name, description=description, override=overrides)


def _agreeing(layers: list[LayerDiagnosis]) -> list[LayerDiagnosis]:
    """Layers share a datapath, so a fault that fits more of them goes first among its equals."""
    votes = Counter(fit.name for layer in layers for fit in layer.fits)
    agreed = []
    for layer in layers:
        equals = [fit for fit in layer.fits if fit.kind == layer.fits[0].kind]
        best = max(equals, key=lambda fit: votes[fit.name], default=None)
        if best is not None and best is not layer.fits[0]:
            explanation = layer.explanation.replace(layer.fits[0].name, best.name, 1)
            layer = replace(
                layer, fits=(best, *(fit for fit in layer.fits if fit is not best)), explanation=explanation
            )
        agreed.append(layer)
    return agreed
