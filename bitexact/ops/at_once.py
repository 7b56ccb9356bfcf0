"""Runs one operator on arrays."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypedDict

import numpy as np

from bitexact.backends.cpu import choose_path
from bitexact.errors import Error, InputError, ModelError, TargetError
from bitexact.graph import ABSENT, Array
from bitexact.model import DEFAULT_TARGETS
from bitexact.ops import kept
from bitexact.ops.recording import Call, Recording
from bitexact.steps import INT32
from bitexact.target import Target, TargetLike, as_target
from bitexact.views import View

_ELEMENT_WISE = ("ADD", "MUL", "FORMULA")


class Where(TypedDict, total=False):
    """How an operator on arrays is computed. In a recorded model, `compile` says that instead."""

    target: TargetLike | None
    backend: str
    threads: int
    cpu_path: str | None


def run_at_once(call: Call, operands: Mapping[str, Array | None], where: Where) -> Array:
    call = replace(call, options={**call.options, "alone": True})  # so no later layer can finish its work
    try:
        result = _run_on_any_data(call, operands, where)
    except Error:
        result = None
    return _run_on_constants(call, operands, where) if result is None else result


def _run_on_any_data(call: Call, operands: Mapping[str, Array | None], where: Where) -> Array | None:
    """By a simulator that takes the data as its inputs, and so serves again. None if there can be none."""
    arrays = {name: array for name, array in operands.items() if array is not None}
    first = next(iter(arrays.values()))
    if first.size <= 1:  # a lone value is folded into the steps, and some formulas count on that
        return None
    alike = {name: array for name, array in arrays.items() if array.shape == first.shape}
    data = alike if call.kind in _ELEMENT_WISE else dict([next(iter(alike.items()))])
    options = {**call.options, "any_data": True}
    if (
        call.kind == "REQUANTIZE"
        and first.dtype == np.int64
        and INT32[0] <= first.min() <= first.max() <= INT32[1]
    ):
        options["bounds"] = INT32
    call = replace(call, options=options)
    target = as_target(DEFAULT_TARGETS["tflite"] if (given := where.get("target")) is None else given)
    where = {**where, "target": target}  # a file is read once, so the key is of what is compiled
    key = _key(call, operands, data, target, where) if where.get("backend", "cpu") == "cpu" else None
    known, sim = kept.recall(key)
    if not known:
        recording = Recording()
        inputs = {name: recording.add(name, array.shape, array.dtype) for name, array in data.items()}
        result = call.record(recording, {**operands, **inputs})
        try:
            sim = recording.model(call.kind, list(inputs.values()), [result]).compile(**where)
        except (ModelError, TargetError):
            sim = None
        ends = (*sim.inputs, *sim.outputs) if sim else ()
        kept.keep(key, sim, sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in ends))
    return sim.run(*data.values())[0] if sim else None


def _key(
    call: Call, operands: Mapping[str, Array | None], fed: Collection[str], target: Target, where: Where
) -> bytes | None:
    arrays = {name: array for name, array in operands.items() if array is not None}
    options, constants = dict(call.options), [array for name, array in arrays.items() if name not in fed]
    quantizations = {**call.quantizations, ABSENT: call.output[1]}
    for entry in filter(None, quantizations.values()):
        constants += [entry.scales, entry.zero_points]
    if "formula" in options:
        views = [View.new(x.shape, x.dtype) if name in fed else View.of(x) for name, x in arrays.items()]
        options["formula"] = options["formula"].steps_on(views)
        if options["formula"] is None:
            return None
    return kept.key_of(
        constants,
        call.kind,
        options,
        [None if array is None else (array.shape, array.dtype.str) for array in operands.values()],
        {place: entry.axis for place, entry in quantizations.items() if entry},
        np.dtype(call.output[0]).str,
        target.contents,
        where.get("threads", 1),
        choose_path(where.get("cpu_path")),
    )


def _run_on_constants(call: Call, operands: Mapping[str, Array | None], where: Where) -> Array:
    """The data's own range can allow what its type's does not. All refusals are worded here."""
    recording = Recording()
    result = call.record(recording, operands)
    try:
        return recording.model(call.kind, (), [result]).compile(**where).run()[0]
    except (ModelError, InputError, TargetError) as error:
        names = [tensor.name for tensor in recording.tensors[:-1]] + ["the output"]
        message = re.sub(r"\btensor (\d+)", lambda match: names[int(match[1])], str(error))
        kind_of_error = TargetError if isinstance(error, TargetError) else InputError
        raise kind_of_error(message.replace(f"layer 0 ({call.kind}): ", "")) from None
