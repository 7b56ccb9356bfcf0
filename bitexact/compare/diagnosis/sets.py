"""The diagnosis of a failed check, from the vector set and the dumps alone."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from string import ascii_uppercase
from typing import Any

import numpy as np

from bitexact.compare.diagnosis.findings import Diagnosis, Verdict
from bitexact.compare.diagnosis.observation import ACCUMULATOR, Observation
from bitexact.compare.diagnosis.storage import Rows, Store
from bitexact.compare.diagnosis.unit import Unit
from bitexact.compare.diagnosis.walk import Site, Walk
from bitexact.compare.report import CheckReport, DumpResult
from bitexact.errors import InputError
from bitexact.rtl.layout import Layout
from bitexact.rtl.manifest import FileEntry
from bitexact.rtl.rebuild import rebuilt_models, target_of
from bitexact.rtl.vector_set import VectorSet
from bitexact.target import Target


def diagnose(report: CheckReport, *, all_pairs: bool = False) -> Diagnosis:
    """Why the dumps of a check differ. They are read again. `all_pairs` tries every pair of faults."""
    vectors, target = report.vector_set, target_of(report.vector_set)
    dumps = [result for result in report.results if not result.is_missing]
    with closing(Store()) as store:
        sites = [_site(vectors, layer, target, dumps, store) for layer in vectors.manifest.layers]
        judged = [site.layer for site in sites if site.observe]
        walk = Walk(target, store, all_pairs=all_pairs)
        found = walk.diagnose(sites, from_inputs=judged == list(range(len(judged))))
        notes = [*found.notes, *_wrong_fill(sites, dumps)] if found.fitted else list(found.notes)
    if len(dumps) < len(report.results) or len(notes) > len(found.notes):
        found = replace(found, fitted=None, presets=())
    if (first := found.first_wrong) and first.verdict == Verdict.UNEXPLAINED:
        sources = next(site for site in sites if site.layer == first.layer).sources
        notes += [
            f"layer {site.layer} feeds layer {first.layer} and was not checked, so the fault may be there"
            for site in sites
            if not site.observe and set(site.results) & set(sources)
        ]
    return replace(found, notes=tuple(notes))


def _wrong_fill(sites: list[Site], dumps: list[DumpResult]) -> Iterator[str]:
    for site in sites:
        differing = sum(result.differing for result in dumps if result.output.layer == site.layer)
        if differing and (excess := differing - site.case.wrong_count):
            yield f"{excess:,} slots of layer {site.layer}'s fill are wrong too, which no arithmetic explains"


def _site(vectors: VectorSet, layer: int, target: Target, dumps: list[DumpResult], store: Store) -> Site:
    described, dumps = vectors.manifest.layers[layer], [one for one in dumps if one.output.layer == layer]
    files = [entry for entry in vectors.manifest.files if entry.layer == layer]
    fed = {entry.tensor: entry for entry in files if entry.role == "input" and entry.per_stimulus}
    outputs = [entry for entry in files if entry.role == "expected"]

    @cache
    def stored(entry: FileEntry) -> Rows:
        dtype = entry.element.to_values(np.empty(0, np.uint8)).dtype
        return store.keep(entry.shape, dtype, vectors.batches(entry))

    def observation(result: DumpResult) -> Observation:
        if result.read is None or result.arrangement is None:
            raise InputError(f"{result.dump} cannot be read a second time; save it as a file")
        position = outputs.index(result.output) if result.output in outputs else ACCUMULATOR
        return Observation.of_dump(
            position, stored(result.output), result.arrangement, result.read(), result.found, store
        )

    def rebuild(inputs: list[Rows]) -> Unit | None:
        expected = {position: stored(entry) for position, entry in enumerate(outputs)}
        layout = {entry.kind: _rules(entry) for entry in files}
        units = (Unit(model, layer, target, layout) for model in rebuilt_models(vectors, layer))
        return next((unit for unit in units if inputs and unit.gives(inputs, expected)), None)

    return Site(
        layer,
        described["operator"],
        sources=tuple(tensor for tensor in fed if tensor is not None),
        results=tuple(each["index"] for each in described["outputs"]),
        size=sum(result.output.size for result in dumps if result.output.role == dumps[-1].output.role),
        channels_first=bool(described.get("options", {}).get("channels_first")),
        read_inputs=lambda: [stored(entry) for entry in fed.values()],
        rebuild=rebuild,
        observe=(lambda: [observation(result) for result in dumps if result.output.size]) if dumps else None,
        is_equal=bool(dumps) and all(result.equal for result in dumps),
        defect=next((result.defect for result in dumps if result.defect), None),
    )


def _rules(entry: FileEntry) -> dict[str, Any]:
    """A file's layout, as a user would declare it."""
    layout, first = entry.layout, int(entry.per_stimulus)
    keys = ("fill", "element_bits", "elements_per_word", "lane_order")
    rules = {key: getattr(layout, key) for key in keys if getattr(layout, key) != getattr(Layout, key)}
    if layout.axis_order and (layout.blocks or list(layout.axis_order) != sorted(layout.axis_order)):
        letters = ascii_uppercase[: len(entry.shape) - first]
        names = [*letters, *(f"{size}{letters[axis - first].lower()}" for axis, size in layout.blocks)]
        rules["axes"] = f"{letters}:{''.join(names[axis - first] for axis in layout.axis_order[first:])}"
    return {**rules, "format": layout.encoding}
