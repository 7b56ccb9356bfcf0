"""The diagnosis of results that come as arrays: another runtime's, or another target's."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from bitexact.compare.arrays import differences
from bitexact.compare.diagnosis.findings import Diagnosis
from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.storage import Rows, Store, parts
from bitexact.compare.diagnosis.unit import Unit
from bitexact.compare.diagnosis.walk import Site, Walk
from bitexact.errors import Error, InputError
from bitexact.files import reading_arrays
from bitexact.graph import ABSENT, LEFT_OUT, Array, Graph, Operator, Tensor
from bitexact.model import Model
from bitexact.results import COUNTS, batch_size
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli
from bitexact.target import TargetLike

Given = Stimuli | Array | Sequence[Array]
Outputs = Array | Sequence[Array] | Mapping[int | str, Array]

# What `run` writes beside tensors.
_RECORDS = re.compile("|".join([r"layer_\d+_\w+", "format", "target", *COUNTS]))


def diagnose_outputs(
    sim: Simulator, stimuli: Given, outputs: Outputs, *, all_pairs: bool = False
) -> Diagnosis:
    """Which arithmetic gave these results? `sim` is the reference.

    `outputs` are the model's, in order, or any of its tensors by index or name. Arrays hold one stimulus, or
    have a leading axis of them. Any of the model's inputs among them must be the stimuli.
    """
    stimuli = _stimuli(sim, stimuli)
    tensors = {tensor.index: tensor for tensor in sim.inputs} | _tensors(sim)
    if not isinstance(outputs, Mapping):
        listed = [outputs] if isinstance(outputs, np.ndarray) else list(outputs)
        if len(listed) != len(sim.outputs):
            raise InputError(f"the model has {len(sim.outputs)} output(s), and got {len(listed)}")
        outputs = {tensor.index: array for tensor, array in zip(sim.outputs, listed, strict=True)}
    actual: dict[int, Rows] = {}
    for key, array in outputs.items():
        found = [tensor for tensor in tensors.values() if key in (tensor.index, tensor.name)]
        if len(found) != 1:
            raise InputError(
                f"{len(found) or 'no'} results of the model's layers have the index or name {key!r}"
            )
        stacked = _stacked(found[0], array, len(stimuli))
        if differences(actual.setdefault(found[0].index, stacked)[:], stacked).any():
            raise InputError(f"tensor {found[0].index} is given twice, with different values")
    for position, tensor in enumerate(sim.inputs):
        if (fed := actual.pop(tensor.index, None)) is not None and any(
            differences(fed[part], stimuli.take(part.start, part.stop)[position]).any() for part in parts(fed)
        ):
            raise InputError(f"the results are of other stimuli: their input {tensor.name!r} differs")
    if not any(np.prod(rows.shape) for rows in actual.values()):
        raise InputError("there are no values to compare")
    with closing(Store()) as store:
        return _diagnose(sim, stimuli, actual, store, all_pairs)


def diagnose_target(
    sim: Simulator, stimuli: Given, other: TargetLike, *, all_pairs: bool = False
) -> Diagnosis:
    """Where and why another target's results differ from those of `sim`, layer by layer."""
    theirs = sim.model.compile(other, sim.backend, sim.threads, until=len(sim.layers))
    stimuli = _stimuli(sim, stimuli)
    with closing(Store()) as store:
        return _diagnose(
            sim, stimuli, _recorded(theirs, stimuli, list(_tensors(sim)), store), store, all_pairs
        )


def read_outputs(sim: Simulator, path: Path) -> Outputs:
    """A .npy file, or a .npz file whose arrays are named as `run` names them, or after their tensors."""
    keys: dict[str, int | str] = {}
    for tensor in (*sim.inputs, *_tensors(sim).values()):
        keys |= {tensor.name: tensor.name, f"tensor_{tensor.index}": tensor.index}
    for position, tensor in enumerate(sim.outputs):
        keys |= {f"{stem}_{position}": tensor.index for stem in ("output", "arr")}
    with reading_arrays(f"{path} is not a whole .npy or .npz file of plain arrays"):
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            # A misnamed array must not be left out of a pass. Constants and layers after `until` can be.
            own = {name for one in sim.model.graph.tensors for name in (one.name, f"tensor_{one.index}")}
            names = [
                one for one in stored.files if one in keys or not (one in own or _RECORDS.fullmatch(one))
            ]
            if len(names) == 1 and names[0] not in keys:
                return [stored[names[0]]]
            if strays := [name for name in names if name not in keys]:
                raise InputError(f"{path} holds {strays}, and needs output_0, tensor_N or a tensor's name")
            found: dict[int | str, Array] = {}
            for name in names:
                array = stored[name]
                if found.setdefault(keys[name], array).tobytes() != array.tobytes():
                    raise InputError(f"{path} holds tensor {keys[name]} twice, with different values")
            return found


def _stimuli(sim: Simulator, given: Given) -> Stimuli:
    if isinstance(given, Stimuli):
        return given
    arrays = [given] if isinstance(given, np.ndarray) else list(given)
    is_one = [np.shape(array) for array in arrays] == [tensor.shape for tensor in sim.inputs]
    stimuli = Stimuli.from_arrays(sim.model, *([array[None] for array in arrays] if is_one else arrays))
    if not stimuli.count:
        raise InputError("there are no stimuli")
    return stimuli


def _tensors(sim: Simulator) -> dict[int, Tensor]:
    """All that layers compute."""
    return {tensor.index: tensor for layer in sim.layers for tensor in layer.outputs if tensor.data is None}


def _stacked(tensor: Tensor, array: Array, count: int) -> Array:
    which = f"tensor {tensor.index} ({tensor.name!r})"
    if (
        not isinstance(array, np.ndarray)
        or hasattr(array, "mask")
        or array.dtype.newbyteorder("=") != tensor.dtype
    ):
        given = array.dtype if type(array) in (np.ndarray, np.memmap) else type(array).__name__
        raise InputError(
            f"{which} must be a NumPy array of {tensor.dtype}, not {given}; nothing is cast for you"
        )
    shapes = [(count, *tensor.shape), *([tensor.shape] if count == 1 else [])]
    shapes += [(count, *tensor.shape[1:])] if tensor.shape[:1] == (1,) else []
    if array.shape not in shapes:
        raise InputError(
            f"{which} must have shape {list(shapes[0])} for these stimuli, not {list(array.shape)}"
        )
    return np.asarray(array, tensor.dtype).reshape(shapes[0])


def _recorded(sim: Simulator, stimuli: Stimuli, wanted: Sequence[int], store: Store) -> dict[int, Rows]:
    """Tensors for all stimuli, from a simulator that was just made."""
    kept: dict[int, Rows] = {}
    start = 0
    for batch in stimuli.batches(batch_size(sim, traced=True)):
        tensors = sim.trace_many(*batch).tensors
        for index in wanted:
            if index not in kept:
                kept[index] = store.empty((len(stimuli), *tensors[index].shape[1:]), tensors[index].dtype)
            kept[index][start : start + len(batch[0])] = tensors[index]
        start += len(batch[0])
    return kept


def _diagnose(
    sim: Simulator, stimuli: Stimuli, actual: dict[int, Rows], store: Store, all_pairs: bool
) -> Diagnosis:
    model, known = sim.model, [*sim.model.graph.inputs, *actual]
    fresh = model.compile(
        sim.target, sim.backend, sim.threads, until=len(sim.layers)
    )  # the caller's keeps its state
    expected = _recorded(fresh, stimuli, known, store)
    tensors = list(model.graph.tensors)
    for layer in sim.layers:
        for tensor in layer.outputs:  # with their inferred shapes, and their values if those are constant
            tensors[tensor.index] = tensor

    def site(operator: Operator) -> Site:
        part = _part(model, tensors, operator, set(known))
        outputs = {
            position: index
            for position, index in enumerate(operator.outputs)
            if index in actual and np.prod(actual[index].shape)
        }
        seen = [
            Observation.of_arrays(position, expected[index], actual[index], store)
            for position, index in outputs.items()
        ]

        def rebuild(inputs: list[Rows]) -> Unit | None:
            unit = Unit(part, operator.index, sim.target)
            try:
                return (
                    unit
                    if inputs and unit.gives(inputs, {each.position: each.expected for each in seen})
                    else None
                )
            except Error:
                return None  # it needs a state that other layers keep

        return Site(
            operator.index,
            operator.kind,
            sources=part.graph.inputs,
            results=operator.outputs,
            size=sum(each.size for each in seen),
            channels_first=bool(sim.layers[operator.index].options.get("channels_first")),
            read_inputs=lambda: [expected[index] for index in part.graph.inputs],
            rebuild=rebuild,
            observe=lambda: seen,
            is_equal=not any(each.wrong_count for each in seen),
            spans_layers=sum(each.kind != LEFT_OUT for each in part.operators) > 1,
        )

    sites = [site(operator) for operator in model.operators if not actual.keys().isdisjoint(operator.outputs)]
    found = Walk(sim.target, store, all_pairs=all_pairs).diagnose(sites, from_inputs=True)
    first = found.first_wrong
    if first and any(each.spans_layers and each.layer == first.layer for each in sites):
        note = f"layer {first.layer} counts as one with the layers before it whose results were not given"
        return replace(found, notes=(*found.notes, note))
    return found


def _part(model: Model, tensors: list[Tensor], last: Operator, known: set[int]) -> Model:
    """The layers that make the results of `last` from known tensors. All keep their numbers."""
    operators = [Operator(index, LEFT_OUT, (), ()) for index in range(len(model.operators))]
    needed: dict[int, None] = {}
    for operator in model.operators[last.index :: -1]:
        if operator is last or any(index in needed and index not in known for index in operator.outputs):
            operators[operator.index] = operator
            needed |= {
                index: None for index in operator.inputs if index != ABSENT and tensors[index].data is None
            }
    made = {index for operator in operators for index in operator.outputs}
    sources = tuple(index for index in needed if index in known and index not in made)
    return replace(model, graph=Graph(tuple(tensors), tuple(operators), sources, last.outputs))
