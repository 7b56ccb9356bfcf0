"""Compares one layer's integer results with TensorFlow's and with the replay's, batch after batch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact.compare.emulation import causes
from bitexact.compare.emulation.causes import CAUSES
from bitexact.compare.emulation.differences import differ
from bitexact.compare.emulation.floats import Call, FloatLayer, NotEmulated, States, coding
from bitexact.compare.emulation.outputs import Output
from bitexact.compare.emulation.replay import Replay
from bitexact.compare.emulation.report import Cause, Example, LayerEmulation
from bitexact.compare.emulation.runtime import tf
from bitexact.graph import Array, Operator, Tensor
from bitexact.program import Layer
from bitexact.steps import type_range
from bitexact.target import Target
from bitexact.target.schema import Settings
from bitexact.target.target import LayerFacts
from bitexact.views import View


@dataclass(frozen=True)
class Batch:
    """Codes by tensor index. `first` is the number of its first stimulus."""

    first: int
    is_early: bool  # then the replay checks every value
    integer: Mapping[int, Array]  # from a program that gives out every tensor
    plain: dict[int, Array]  # the model's outputs, as a plain run gives them, if it is early
    drifted: dict[int, Any]  # TensorFlow's, end to end
    isolated_states: States
    drifted_states: States


@dataclass(frozen=True)
class Emulated:
    """A layer's outputs from TensorFlow."""

    alone: list[Any]
    drifted: list[Any]
    exact: Call  # for the values alone, in float64


class Examiner:
    def __init__(
        self,
        operator: Operator,
        record: Layer,
        tensors: Mapping[int, Tensor],
        target: Target,
        is_planar: bool,
    ) -> None:
        self._record, settings = record, _settings(operator, record, target)
        first = record.outputs[0] if record.outputs else Tensor(-1, "", (), np.dtype(np.int8))
        is_planar &= len(first.shape) > 2
        self.report = LayerEmulation(
            record.index, record.operator, first.name, first.shape, first.dtype.kind == "f", is_planar
        )
        self._has_own_steps = causes.has_own_steps(settings)
        follows_rescale = bool(record.settings) or record.operator == "REQUANTIZE"
        self._rounds_wrongly = follows_rescale and not causes.rounds_as_told(record, settings)
        self._float_layer: FloatLayer | None = None
        # A constant has nothing to emulate, and neither has an empty tensor.
        if record.outputs and all(one.data is not None or 0 in one.shape for one in record.outputs):
            return
        try:
            self._float_layer = FloatLayer(operator, record, tensors, settings)
        except NotEmulated as reason:
            self.report.not_emulated = str(reason)

    def emulate(self, batch: Batch) -> Emulated | None:
        """TensorFlow's part, which needs nothing of `examine` and so can run ahead of it."""
        indices, before = [tensor.index for tensor in self._record.outputs], dict(batch.isolated_states)
        batch.drifted.update({index: batch.integer[index] for index in indices})  # unless it is emulated
        if self._float_layer is None:
            return None
        try:
            with tf.device("/CPU:0"), np.errstate(all="ignore"):
                alone = self._float_layer.run(batch.integer, batch.isolated_states)
                drifted = self._float_layer.run(batch.drifted, batch.drifted_states)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError("TensorFlow has run out") from error
        except tf.errors.OpError as error:
            said = re.sub(r"\{\{.*?\}\}", "", error.message).strip().partition("\n")[0]
            self._float_layer, self.report.not_emulated = None, f"TensorFlow refuses it: {said}"
            return None
        batch.drifted.update(zip(indices, drifted, strict=True))
        return Emulated(alone, drifted, Call(self._float_layer, batch.integer, before, "float64"))

    def examine(self, batch: Batch, floats: Emulated | None, replay: Replay, views: Sequence[View]) -> None:
        replay.move_to(views)
        shortcut = floats and self._at_differences(batch, floats, replay, views)
        for output in [shortcut] if shortcut else self._at_every_value(batch, floats, replay, views):
            integer = output.integer
            if floats:
                signal, size = _power(integer, floats.exact.layer.outputs[output.number]), integer.size
                self.report.isolated.add(size, signal, output.of(integer), output.of(output.emulated))
                drifted = np.broadcast_to(floats.drifted[output.number], integer.shape)
                self.report.end_to_end.add(size, signal, integer, drifted)
            if output.places.size:
                self._explain(batch, output)
            if output.wrong.any():
                replay.adopt(output.view, integer)

    def _at_every_value(
        self, batch: Batch, floats: Emulated | None, replay: Replay, views: Sequence[View]
    ) -> Iterator[Output]:
        """A kernel can be wrong where it agrees with TensorFlow."""
        replayed = replay.run(views)
        for number, tensor in enumerate(self._record.outputs):
            integer, right = batch.integer[tensor.index], replayed[number]
            wrong = differ(integer, right)
            if tensor.index in batch.plain:
                wrong |= differ(batch.plain[tensor.index], right)
            yield _output(number, tensor, views[number], integer, right, wrong, floats, replay)

    def _at_differences(
        self, batch: Batch, floats: Emulated, replay: Replay, views: Sequence[View]
    ) -> Output | None:
        """Replays only the values that TensorFlow disputes. None if that will not do, or if one is wrong."""
        is_plain = (
            floats.exact.layer.exact_at and replay.is_at_plain_sum(views[0]) and not self._has_own_steps
        )
        if batch.is_early or not is_plain or self.report.unexplained:
            return None
        tensor = self._record.outputs[0]
        integer = batch.integer[tensor.index]
        output = _output(0, tensor, views[0], integer, integer, None, floats, replay)
        replay.assume(integer, lambda stimuli, places: (output.evidence.accumulators,) * 2)
        is_wrong = output.places.size and (output.unrounded.actual != output.of(integer)).any()
        return None if is_wrong else output

    def _explain(self, batch: Batch, output: Output) -> None:
        found = np.full(output.places.shape, CAUSES.index(Cause.UNEXPLAINED))
        if output.call:
            found = np.where(
                output.wrong | self._rounds_wrongly, found, self._causes(output.call.layer, output)
            )
        if output.number == 0:
            self.report.locate(output.within)
        for index, at, count in zip(*np.unique(found, return_index=True, return_counts=True), strict=True):
            self.report.causes[CAUSES[index]] += int(count)
            if CAUSES[index] not in self.report.examples:
                self.report.examples[CAUSES[index]] = _example(batch, output, at)

    def _causes(self, layer: FloatLayer, output: Output) -> Array:
        if output.tensor.dtype.kind == "f":
            return causes.float_causes(output.evidence)
        if layer.keeps_codes:
            departure = Cause.SCALES_IGNORED
        elif layer.approximates:
            departure = Cause.APPROXIMATION if layer.settings["steps"] is None else Cause.OWN_STEPS
        else:
            departure = Cause.OWN_STEPS if self._has_own_steps else Cause.UNEXPLAINED
        unround = (lambda: output.unrounded) if layer.rescales else None
        return causes.integer_causes(output.evidence, self._record, departure, unround)


def _output(
    number: int,
    tensor: Tensor,
    view: View,
    integer: Array,
    replayed: Array,
    wrong: Array | None,
    floats: Emulated | None,
    replay: Replay,
) -> Output:
    emulated = np.broadcast_to(floats.alone[number], integer.shape) if floats else integer
    unlike, call = differ(integer, emulated), floats.exact if floats else None
    places = np.flatnonzero(unlike if wrong is None else unlike | wrong)
    flags = np.zeros(places.size, bool) if wrong is None else wrong.take(places)
    return Output(number, tensor, view, call, replay, integer, emulated, replayed, places, flags)


def _example(batch: Batch, output: Output, at: int) -> Example:
    evidence = output.evidence if output.call else None

    def number(values: Array | None) -> Any:
        return values[at].item() if values is not None and np.isfinite(values[at]) else None

    integer, replayed = output.of(output.integer), output.of(output.replayed)
    if output.tensor.index in batch.plain and integer[at] == replayed[at]:
        integer = output.of(batch.plain[output.tensor.index])
    return Example(
        stimulus=batch.first + int(output.stimuli[at]),
        output=output.number,
        position=tuple(map(int, np.unravel_index(output.within[at], output.tensor.shape))),
        integer=number(integer),
        replayed=number(replayed),
        tensorflow=number(evidence.emulated if evidence else None),
        exact=number(evidence.exact if evidence else None),
        accumulator=number(evidence.accumulators if evidence else None),
    )


def _power(codes: Array, tensor: Tensor) -> float:
    if tensor.dtype.kind == "f":
        return float(np.square(codes[np.isfinite(codes)], dtype=np.float64).sum())
    zero_points = coding(tensor, "float64")[1]
    low, high = type_range(codes.dtype)
    if codes.itemsize > 1 or zero_points.ndim or not low <= zero_points <= high:
        return float(np.square(codes - zero_points).sum())
    # A byte's distance from a zero point among the codes has a square of 16 bits.
    centred = np.subtract(codes, int(zero_points), dtype=np.int16).view(np.uint16)
    return float(np.square(centred, out=centred).sum(dtype=np.uint64))


def _settings(operator: Operator, record: Layer, target: Target) -> Settings:
    if record.settings:
        return record.settings
    kind, scales = operator.kind, None
    if kind == "REQUANTIZE":
        options = operator.options
        factors = (
            options["scales"][1] if "scales" in options else options.get("scale", options.get("multiplier"))
        )
        kind, scales = options["like"], "per-channel" if np.size(factors) > 1 else "per-tensor"
    input_type = record.inputs[0].dtype.name if record.inputs else ""
    return target.settings_for(LayerFacts(kind, record.index, input_type, scales))
