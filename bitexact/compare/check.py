"""Match a device's dumps with the files of a vector set, and compare them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bitexact.compare.report import CheckReport, DumpResult
from bitexact.compare.slots import compare
from bitexact.errors import Error, InputError
from bitexact.rtl.formats import FORMATS, read_elements
from bitexact.rtl.layout import Arrangement
from bitexact.rtl.layout_rules import Rules, apply_rules
from bitexact.rtl.manifest import FileEntry
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.waveform import Stream, Transfers

_FORMAT_OF_SUFFIX = {format.suffix: name for name, format in FORMATS.items()}


def check(
    folder: str | os.PathLike[str],
    *dumps: str | os.PathLike[str],
    layer: int | Sequence[int] | None = None,
    accumulator: bool = False,
    layout: Rules | None = None,
    stream: Stream | None = None,
) -> CheckReport:
    """Compare one dump per output, or one folder of dumps, with the vector set in `folder`.

    `layer` leaves out the set's other layers. With `accumulator`, the dumps are of accumulators. `layout`
    says how they differ from the set's files. With `stream`, the dump is a waveform.

    A dump that is wrong, short, long, absent from its folder or has unknown values gives a report that is
    not equal. A set or dump that cannot be understood raises InputError.
    """
    vector_set = VectorSet.open(folder)
    entries = results_of(vector_set, layer, accumulator)
    paths = [Path(dump) for dump in dumps]
    if len(paths) == 1 and paths[0].is_dir() and stream is None:
        pairs = _dumps_in(paths[0], vector_set, entries)
    elif len(paths) == len(entries) and (stream is None or len(paths) == 1):
        pairs = list(zip(entries, paths, strict=True))
    else:
        names = ", ".join(entry.name for entry in entries)
        raise InputError(
            f"give one dump for each output ({names}), or a folder of dumps, or choose a layer; "
            f"got {len(dumps)}"
        )
    arrangements = arrangements_of([_as_dumped(entry, dump) for entry, dump in pairs], layout)
    results = [
        _check_dump(vector_set, entry, dump, arrangement, stream)
        if dump.exists() or dump in paths
        else DumpResult(dump, entry, arrangement.total_slots, is_missing=True)
        for (entry, dump), arrangement in zip(pairs, arrangements, strict=True)
    ]
    return CheckReport(vector_set, tuple(results))


def diagnosed(report: CheckReport, *, all_pairs: bool = False) -> CheckReport:
    """A failed report with its diagnosis. Nothing that goes wrong on the way hides the failure."""
    if report.first_wrong_layer is None:
        return report
    from bitexact.compare.diagnosis import Diagnosis, diagnose  # a passing check needs no simulator

    try:
        found = diagnose(report, all_pairs=all_pairs)
    except Exception as error:
        why = str(error) if isinstance(error, Error | OSError) else f"{error!r}; please report this"
        found = Diagnosis(report.vector_set.manifest.target_name, notes=(f"there is no diagnosis: {why}",))
    return replace(report, diagnosis=found)


def results_of(
    vector_set: VectorSet, layer: int | Sequence[int] | None, accumulator: bool
) -> list[FileEntry]:
    """The files that a device's results are compared with. Together they hold at least one value."""
    held = vector_set.manifest.layers
    layers = held if layer is None else layer if isinstance(layer, Sequence) else [layer]
    for index in layers:
        if index not in held:
            raise InputError(f"the vector set {vector_set.folder} has no layer {index}; it has {list(held)}")
    files = vector_set.files("accumulator" if accumulator else "expected")
    entries = [entry for entry in files if entry.layer in layers]
    if not any(entry.size for entry in entries):
        what = "accumulators" if accumulator else "values"
        raise InputError(f"the vector set {vector_set.folder} has no {what} to compare")
    return entries


def arrangements_of(entries: Sequence[FileEntry], layout: Rules | None) -> list[Arrangement]:
    layouts = apply_rules(layout or {}, entries, for_dumps=True)
    return [replace(entry, layout=own).arrangement for entry, own in zip(entries, layouts, strict=True)]


def _as_dumped(entry: FileEntry, dump: Path) -> FileEntry:
    encoding = _FORMAT_OF_SUFFIX.get(dump.suffix.lower(), entry.layout.encoding)
    return replace(entry, layout=replace(entry.layout, encoding=encoding))


def _dumps_in(folder: Path, vector_set: VectorSet, due: list[FileEntry]) -> list[tuple[FileEntry, Path]]:
    """A path for each of `due`, whether it exists or not, and the accumulators that were dumped too."""
    own = vector_set.manifest.hashes if folder.samefile(vector_set.folder) else {}
    by_stem: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.name not in own:
            by_stem.setdefault(path.stem, []).append(path)
    layers, names = {entry.layer for entry in due}, {entry.name for entry in due}
    pairs = []
    for entry in vector_set.manifest.files:
        if entry.name in names or (entry.role == "accumulator" and entry.layer in layers):
            stem = f"layer{entry.layer}_{entry.kind}".replace("_expected", "")
            found = by_stem.get(stem, [])
            if len(found) > 1:
                raise InputError(f"{folder} has several dumps for {entry.name}: {found[0]} and {found[1]}")
            if found or entry.name in names:
                pairs.append((entry, found[0] if found else folder / f"{stem}.*"))
    return pairs


def _check_dump(
    vector_set: VectorSet, entry: FileEntry, dump: Path, arrangement: Arrangement, stream: Stream | None
) -> DumpResult:
    if stream is not None:
        transfers = Transfers(dump, stream, arrangement.word)
        result = compare(vector_set, entry, dump, arrangement, iter(transfers))
        return replace(
            result,
            faults=tuple(transfers.faults),
            read=lambda: iter(Transfers(dump, stream, arrangement.word)),
        )
    if dump.suffix.lower() in (".vcd", ".fst"):
        raise InputError(f"{dump} is a waveform: name its stream's clock, valid and data signals")
    result = compare(vector_set, entry, dump, arrangement, read_elements(dump, arrangement))
    own = [vector_set.folder / name for name in vector_set.manifest.names_from(entry.stem)]
    read = partial(read_elements, dump, arrangement) if dump.is_file() else None
    return replace(result, is_own_file=any(map(dump.samefile, own)), read=read)
