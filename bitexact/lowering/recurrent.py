"""Recurrent operators, unrolled over their time steps."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from bitexact import steps
from bitexact.errors import ModelError, UnsupportedError
from bitexact.graph import Quantization, Shape, Tensor
from bitexact.lowering import fixed_point
from bitexact.lowering.builder import SIGNED_CODES, Activation, LayerBuilder, lowers
from bitexact.lowering.function_tables import INT16, squash_int16
from bitexact.lowering.inner import InnerLayer
from bitexact.lowering.requantize import rescale
from bitexact.lowering.scales import derive_scale, power_of_two, quantization_of, scale_ratio
from bitexact.steps import Value
from bitexact.views import View

MAX_TIME_STEPS = 4096  # each becomes primitives of its own
GATE_EXPONENT = -12  # of the scale of a gate before its activation
GATE_UNIT = 2.0**-15  # and its scale after
WORDS = 1 << 16  # entries in the table of a function
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, HIDDEN, CELL = 1, 5, 12, 18, 19  # positions among the inputs

_DENSE = {"keep_dims": True}
_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalization": (20, 21, 22, 23)}


@lowers("SVDF")
def svdf(layer: LayerBuilder) -> None:
    """Like the runtimes' integer kernels, this ignores the fused activation."""
    source, output = layer.input(0, ["int8"], rank=2), layer.output(["int8"])
    features, times = layer.constant(1, ["int8"]), layer.constant(2, SIGNED_CODES)
    bias, rank = layer.constant(3, ["int32"]) if layer.has_input(3) else None, layer.options["rank"]
    if len(times.shape) != 2 or not times.view.size or rank < 1 or times.shape[0] % rank:
        raise ModelError(f"its time weights, of shape {list(times.shape)}, do not have the rank {rank}")
    (batch, depth), (filters, memory) = source.shape, times.shape
    _checked_weights(features, (filters, depth))
    _checked_weights(times, times.shape)
    state = layer.variable(4, [times.view.dtype.name], (batch, filters * memory))

    # Micro adds an int8 state's zero point after the clamp, and lets the sum wrap.
    scale, zero_point = quantization_of(state.tensor)
    symmetric = _with_scale(state.tensor, scale)
    newest = InnerLayer(layer, "FULLY_CONNECTED", [source, features], symmetric, _DENSE).result("feature_")
    if zero_point:
        moved = steps.fit(steps.load(newest) + zero_point, *steps.type_range(newest.dtype), "wrap")
        newest = layer.map(moved, newest.shape, newest.dtype)
    older = state.view.reshape((batch, filters, memory)).slice(2, range(1, memory))
    history = layer.assemble(
        (batch, filters, memory),
        state.view.dtype,
        [
            (partial(View.slice, axis=2, kept=range(memory - 1)), older),
            (
                partial(View.slice, axis=2, kept=range(memory - 1, memory)),
                newest.reshape((batch, filters, 1)),
            ),
        ],
    )
    layer.update(state, history)
    # Each unit is one group of a convolution: the histories of its `rank` filters.
    operands = [
        replace(state, view=history.reshape((batch, 1, 1, filters * memory))),
        replace(times, view=times.view.reshape((filters // rank, 1, 1, rank * memory))),
        bias,
    ]
    sums = InnerLayer(layer, "CONV_2D", operands, output, {"stride": [1, 1], "padding": "VALID"})
    layer.finish(sums.result("time_").reshape((batch, filters // rank)))


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(layer: LayerBuilder) -> None:
    source = layer.input(0, SIGNED_CODES, rank=3)
    dtype = layer.output([source.view.dtype.name]).dtype
    _refuse_variants(layer)
    time_axis = 0 if layer.options["time_major"] else 1
    times, batch, depth = source.shape[time_axis], source.shape[1 - time_axis], source.shape[2]
    if times > MAX_TIME_STEPS:
        raise UnsupportedError(f"a run has {times:,} time steps, and the limit is {MAX_TIME_STEPS:,}")
    units = layer.constant(INPUT_WEIGHTS, ["int8"]).view.size // max(depth, 1)
    hidden = layer.variable(HIDDEN, [dtype.name], (batch, units))
    cell = layer.variable(CELL, ["int16"], (batch, units))
    unit = _Cell.of(layer, hidden, cell)
    biases = _all_gates(layer, BIASES, ["int32" if dtype == np.int8 else "int64"], (units,))
    weights = _all_gates(layer, INPUT_WEIGHTS, ["int8"], (units, depth))
    recurrent = _all_gates(layer, RECURRENT_WEIGHTS, ["int8"], (units, units))

    def gate_sums(operands: list[Activation], dtype: str, prefix: str) -> View:
        output = _with_scale(replace(cell.tensor, dtype=np.dtype(dtype)), np.float32(2**GATE_EXPONENT))
        return InnerLayer(layer, "FULLY_CONNECTED", operands, output, _DENSE).result(prefix)

    def at(time: int, sequence: View) -> View:
        return sequence.slice(time_axis, range(time, time + 1))

    from_inputs = gate_sums([source, weights, biases], "int16", "input_")
    outputs: list[tuple[Callable[[View], View], View]] = []
    now, memory = hidden.view, cell.view
    for time in range(times):
        fed = at(time, from_inputs)
        # LiteRT saturates only the sum of the two parts.
        fed_back = gate_sums(
            [replace(hidden, view=now), recurrent], "int32" if unit.in_fixed_point else "int16", "recurrent_"
        )
        total = steps.clamp(steps.load(fed) + steps.load(fed_back.reshape(fed.shape)), *INT16)
        now, memory = unit.step(total, fed.shape, memory)
        outputs.append((partial(at, time), now.reshape((*fed.shape[:2], units))))
    layer.update(hidden, now)
    layer.update(cell, memory)
    layer.finish(layer.assemble((*source.shape[:2], units), dtype, outputs))


@dataclass(frozen=True)
class _Cell:
    """What follows an LSTM's sums: Micro's tables and multipliers, or LiteRT's fixed point and shifts."""

    layer: LayerBuilder
    in_fixed_point: bool
    hidden: Tensor
    hidden_quantization: tuple[float, int]
    scale: np.float32
    exponent: int
    limits: tuple[int, int]

    @classmethod
    def of(cls, layer: LayerBuilder, hidden: Activation, cell: Activation) -> "_Cell":
        in_fixed_point = layer.method("fixed-point") == "fixed-point"
        scale = quantization_of(cell.tensor)[0]
        # Micro's tanh takes the cell to have the nearest power of two as its scale.
        exponent, highest = round(math.log2(scale)), -9 if in_fixed_point else -4
        if not -15 <= exponent <= highest:
            raise UnsupportedError(f"its cell's scale, {scale}, is outside 2^-15 to 2^{highest}")
        if in_fixed_point and power_of_two(scale) is None:
            raise UnsupportedError(f"its cell's scale, {scale}, is not a power of two, which LiteRT needs")
        clip = layer.options["cell_clip"]
        limit = int(min(float(scale_ratio(layer.settings, clip, 1, scale)), INT16[1])) if clip > 0 else 0
        clips = limit > 0 if in_fixed_point else clip > 0
        hidden_scale, zero_point = quantization_of(hidden.tensor)
        quantization = float(hidden_scale), zero_point
        if in_fixed_point:
            quantization = layer.options.get("hidden_quantization", quantization)
        limits = (-limit, limit) if clips else INT16
        return cls(layer, in_fixed_point, hidden.tensor, quantization, scale, exponent, limits)

    def step(self, sums: Value, sums_shape: Shape, memory: View) -> tuple[View, View]:
        """The next hidden state and cell, from the sums of the input, forget, cell and output gates."""
        layer, shape = self.layer, memory.shape
        # The cell gate's tanh is the second half of the table.
        halves = np.repeat(np.array([0, 0, WORDS, 0], np.int32), shape[1])
        gates = self._look_up(self._gate_table, sums + steps.load(View.of(halves)), sums_shape)
        gates = gates.reshape((shape[0], 4 * shape[1]))

        def gate(number: int) -> Value:
            return steps.load(gates.slice(1, range(number * shape[1], (number + 1) * shape[1])))

        kept, added = gate(1) * steps.load(memory), gate(0) * gate(2)
        if self.in_fixed_point:
            kept, added = (
                steps.fit(fixed_point.shift_away(product, shift), *INT16, "wrap")
                for product, shift in ((kept, 15), (added, 30 + self.exponent))
            )
        else:
            kept = steps.clamp(self._scaled(kept, self.scale, self.scale, shape, "forget_"), *INT16)
            added = steps.clamp(self._scaled(added, GATE_UNIT, self.scale, shape, "update_"), *INT16)
        memory = layer.map(steps.clamp(kept + added, *self.limits), shape, np.int16)
        shown = gate(3) * steps.load(self._look_up(self._cell_table, steps.load(memory), shape))
        scale, zero_point = self.hidden_quantization
        codes = self._scaled(shown, GATE_UNIT, scale, shape, "hidden_") + zero_point
        return layer.map(
            steps.clamp(codes, *steps.type_range(self.hidden.dtype)), shape, self.hidden.dtype
        ), memory

    @cached_property
    def _gate_table(self) -> View:
        words = steps.load(_all_words())
        logistic, tanh = (self._squash(words, GATE_EXPONENT, is_tanh) for is_tanh in (False, True))
        first_half = steps.load(View.of(np.array([[-1], [0]], np.int16)))
        both = steps.select_negative(first_half, logistic, tanh)
        return self.layer.map(both, (2, WORDS), np.int16).reshape((2 * WORDS,))

    @cached_property
    def _cell_table(self) -> View:
        return self.layer.map(self._squash(steps.load(_all_words()), self.exponent, True), (WORDS,), np.int16)

    def _look_up(self, table: View, codes: Value, shape: Shape) -> View:
        places = self.layer.map(codes - INT16[0], shape, np.int32)
        return self.layer.dense(table.take(0, places.reshape((places.size,)))).reshape(shape)

    def _scaled(
        self, gated: Value, unit: float | np.float32, divisor: float | np.float32, shape: Shape, prefix: str
    ) -> Value:
        scale = derive_scale(self.layer.settings, GATE_UNIT, unit, divisor)
        return rescale(self.layer, gated, scale, shape, "rescale", prefix)

    def _squash(self, codes: Value, exponent: int, is_tanh: bool) -> Value:
        if self.in_fixed_point:
            result = (fixed_point.tanh if is_tanh else fixed_point.logistic)(codes, 15 + exponent, 16)
        else:
            shift = exponent - GATE_EXPONENT
            result = squash_int16(
                steps.shift_right(codes * (3 << max(shift, 0)), max(-shift, 0), "ties-up"), is_tanh
            )
        return steps.clamp(result, *INT16)


def _all_words() -> View:
    """A back end fills a table of constants once, and every time step shares it."""
    return View.of(np.arange(INT16[0], INT16[1] + 1, dtype=np.int16))


def _refuse_variants(layer: LayerBuilder) -> None:
    used = [name for name, positions in _EXTRAS.items() if any(map(layer.has_input, positions))]
    used += [] if layer.has_input(INPUT_WEIGHTS) else ["coupled input and forget gates"]
    used += ["diagonal recurrent weights"] if layer.options["diagonal"] else []
    used += [] if layer.options["activation"] == "TANH" else [f"the activation {layer.options['activation']}"]
    if used:
        raise UnsupportedError(f"an LSTM with {' and '.join(used)} is not supported")


def _with_scale(tensor: Tensor, scale: ArrayLike) -> Tensor:
    scales = np.array(scale, ndmin=1)
    return replace(tensor, quantization=Quantization(scales, np.zeros(scales.shape, np.int64)))


def _checked_weights(operand: Activation, shape: Shape) -> np.float32:
    """Their one scale."""
    scale, zero_point = quantization_of(operand.tensor)
    if operand.shape != shape or zero_point:
        raise ModelError(f"tensor {operand.tensor.index} needs the shape {list(shape)} and the zero point 0")
    return scale


def _all_gates(layer: LayerBuilder, first: int, types: Collection[str], shape: Shape) -> Activation:
    """The four gates' weights, or biases, as those of one layer with four times the channels."""
    parts = [layer.constant(first + gate, types) for gate in range(4)]
    if any(part.shape != shape for part in parts):
        raise ModelError(f"inputs {first} to {first + 3} need the shape {list(shape)}")
    joined = np.concatenate([part.view.constant() for part in parts])
    tensor = replace(parts[0].tensor, shape=joined.shape, data=joined)
    if len(shape) == 2:
        scales = np.repeat([_checked_weights(part, shape) for part in parts], shape[0])
        tensor = _with_scale(tensor, scales)
    return Activation(tensor, View.of(joined))
