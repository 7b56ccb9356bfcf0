"""Simulate layers on stimuli, and store the result as a vector set."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bitexact.errors import Error, InputError
from bitexact.files import PathLike
from bitexact.rtl.elements import ElementType
from bitexact.rtl.formats import FORMATS
from bitexact.rtl.include import INCLUDE_NAME, in_hex, include_text
from bitexact.rtl.layout_rules import Rules, apply_rules
from bitexact.rtl.manifest import FileEntry, Manifest, Role
from bitexact.rtl.staging import staged
from bitexact.rtl.vector_set import VectorSet
from bitexact.rtl.words import CHUNK_ELEMENTS

if TYPE_CHECKING:
    from bitexact.graph import Tensor
    from bitexact.model import Model
    from bitexact.program import Layer
    from bitexact.simulator import Simulator
    from bitexact.stimuli import Stimuli
    from bitexact.trace import Trace

BATCH_VALUES = 1 << 21
NARROWEST_ACCUMULATOR = 32


def layers_through(model: Model, layer: int | Sequence[int]) -> int:
    """The `until` that compiles just enough of `model` for a vector set of `layer`, or of several."""
    return _chosen_layers(layer, len(model.operators), model.name)[-1] + 1


def write_vector_set(
    sim: Simulator,
    layer: int | Sequence[int],
    stimuli: Stimuli,
    folder: str | os.PathLike[str],
    progress: Callable[[int], object] = lambda count: None,
    layout: Rules | None = None,
    keep: Iterable[PathLike] = (),
) -> VectorSet:
    """Feed `stimuli` to the model, and write what goes into and comes out of `layer`, or of several.

    `folder` is new, empty or holds an earlier set, which is replaced. `progress` is told each batch's size.
    `layout` has the keys of a layout file. `keep` lists the job's input files, which are never replaced.
    """
    layers = _chosen_layers(layer, len(sim.layers), "the compiled model")
    if len(stimuli) == 0:
        raise InputError("a vector set needs at least one stimulus")
    first = sim.layers[layers[0]]
    layers = [index for index in layers if sim.layers[index].outputs]
    if not layers:
        raise InputError(f"layer {first.index} ({first.operator}) has no output to check")
    sim.reset()
    folder = Path(folder)
    plans = [plan for index in layers for plan in _plan_files(sim.layers[index], len(stimuli))]
    plans = list(_laid_out(plans, layout or {}, name_layers=len(layers) > 1))
    with staged(folder, [*(plan.entry.name for plan in plans), INCLUDE_NAME], keep) as staging:
        files = [_GrowingFile(staging, plan.entry) for plan in plans]
        for plan, file in zip(plans, files, strict=True):
            if plan.constant is not None and not plan.entry.per_stimulus:
                file.append(plan.constant)
        for batch in stimuli.batches(_batch_size(sim, plans)):
            trace = sim.trace_many(*batch, layers=layers)
            for plan, file in zip(plans, files, strict=True):
                if plan.entry.per_stimulus:
                    file.append(plan.values_in(trace, len(batch[0])))
            progress(len(batch[0]))
        written = [(plan, file.finish()) for plan, file in zip(plans, files, strict=True)]
        manifest = Manifest(
            model_name=sim.model.name,
            model_sha256=sim.model.sha256,
            target_name=sim.target.name,
            target_settings=sim.target.to_dict(),
            stimulus_count=len(stimuli),
            stimulus_origin=dict(stimuli.origin),
            layers={index: sim.layers[index].describe() for index in layers},
            files=tuple(entry for plan, entry in written if not plan.is_copy),
            extras={entry.name: entry.sha256 for plan, entry in written if plan.is_copy},
        )
        include = include_text(manifest).encode("ascii")
        (staging / INCLUDE_NAME).write_bytes(include)
        manifest.extras[INCLUDE_NAME] = hashlib.sha256(include).hexdigest()
        manifest.write(staging)
    return VectorSet(folder, manifest)


def _chosen_layers(layer: int | Sequence[int], count: int, owner: str) -> list[int]:
    layers = layer if isinstance(layer, Sequence) else [layer]
    if not layers:
        raise InputError("a vector set needs at least one layer")
    for index in layers:
        if not 0 <= index < count:
            raise InputError(f"there is no layer {index}: {owner} has {count} layers, numbered from 0")
    return sorted(set(layers))


@dataclass(frozen=True)
class _Plan:
    """A file to write, and where its values come from."""

    entry: FileEntry
    constant: NDArray[Any] | None = None
    is_copy: bool = False  # of another file, in another format

    def values_in(self, trace: Trace, count: int) -> NDArray[Any]:
        if self.constant is not None:
            return np.broadcast_to(self.constant, (count, *self.constant.shape))
        if self.entry.tensor is not None:
            return trace.tensors[self.entry.tensor]
        accumulator = trace.layers[self.entry.layer].accumulator
        assert accumulator is not None
        return accumulator


def _plan_files(layer: Layer, count: int) -> Iterator[_Plan]:
    for position, tensor in enumerate(layer.inputs):
        yield _plan_tensor(layer, "input", position, tensor, count)
    for name, operand in layer.operands.items():
        values = np.asarray(operand.values)
        is_float = values.dtype.kind == "f"
        element = ElementType.of(values.dtype) if is_float else ElementType(operand.bits, operand.signed)
        entry = FileEntry(f"{name}.hex", layer.index, "operand", element, values.shape, False, operand=name)
        yield _Plan(entry, values)
    if layer.accumulator_bits is not None:
        element = ElementType(max(NARROWEST_ACCUMULATOR, layer.accumulator_bits))
        shape = (count, *layer.outputs[0].shape)
        yield _Plan(FileEntry("accumulator.hex", layer.index, "accumulator", element, shape, True))
    for position, tensor in enumerate(layer.outputs):
        yield _plan_tensor(layer, "expected", position, tensor, count)


def _plan_tensor(layer: Layer, role: Role, position: int, tensor: Tensor, count: int) -> _Plan:
    name = f"{role}_{position}.hex" if position else f"{role}.hex"
    # A device produces its outputs for every stimulus, even those that fold to a constant.
    per_stimulus = role == "expected" or tensor.data is None
    shape = (count, *tensor.shape) if per_stimulus else tuple(tensor.shape)
    entry = FileEntry(
        name, layer.index, role, ElementType.of(tensor.dtype), shape, per_stimulus, tensor.index
    )
    return _Plan(entry, tensor.data)


def _laid_out(plans: list[_Plan], rules: Rules, name_layers: bool) -> Iterator[_Plan]:
    """`check` must read every file, and the include's checker every result. Where not, hex is added."""
    entries = [plan.entry for plan in plans]
    if name_layers:
        entries = [replace(entry, name=f"layer{entry.layer}_{entry.name}") for entry in entries]
    for plan, entry, layout in zip(plans, entries, apply_rules(rules, entries), strict=True):
        chosen = FORMATS[layout.encoding]
        asked = replace(entry, name=entry.stem + chosen.suffix, layout=layout)
        yield _Plan(asked, plan.constant, is_copy=not chosen.read)
        if not chosen.read or (layout.encoding != "hex" and entry.role in ("accumulator", "expected")):
            yield _Plan(in_hex(asked), plan.constant, is_copy=bool(chosen.read))


def _batch_size(sim: Simulator, plans: list[_Plan]) -> int:
    traced = sum(plan.entry.arrangement.slots for plan in plans if plan.entry.per_stimulus)
    fed = sum(int(np.prod(tensor.shape)) for tensor in sim.model.inputs)
    return max(BATCH_VALUES // max(traced + fed, 1), 1)


class _GrowingFile:
    """A memory file that is hashed and counted as it is written."""

    def __init__(self, folder: Path, entry: FileEntry) -> None:
        self._path, self._entry = folder / entry.name, entry
        self._path.touch(exist_ok=False)
        self._hash = hashlib.sha256()
        self._count = self._address = 0
        self._format = FORMATS[entry.layout.encoding]
        with self._naming_errors():
            self._write(self._format.header(entry.arrangement, entry.stem))

    def append(self, values: NDArray[Any]) -> None:
        arrangement = self._entry.arrangement
        step = CHUNK_ELEMENTS - CHUNK_ELEMENTS % arrangement.word.lanes
        with self._naming_errors():
            patterns = arrangement.arrange(values)
            for start in range(0, len(patterns), step):
                chunk = patterns[start : start + step]
                self._write(self._format.body(chunk, arrangement, self._address))
                self._address += len(chunk) // arrangement.word.lanes
        self._count += values.size

    def finish(self) -> FileEntry:
        if self._count != self._entry.size:
            raise Error(f"{self._entry.name} got {self._count} values for the shape {self._entry.shape}")
        self._write(self._format.footer)
        return replace(self._entry, sha256=self._hash.hexdigest())

    def _write(self, data: bytes) -> None:
        # Reopened each time, so that a set of hundreds of files needs no hundreds of descriptors.
        with self._path.open("ab") as stream:
            stream.write(data)
        self._hash.update(data)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._entry.name}: {error}") from error
