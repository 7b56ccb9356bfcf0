"""One layer in TensorFlow: dequantize, the float operator, quantize.

Tensors have a leading axis of stimuli, which is 1 for a constant.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bitexact.compare.emulation.runtime import tf
from bitexact.graph import ABSENT, Array, Operator, Tensor
from bitexact.lowering.scales import real_limits
from bitexact.program import Layer
from bitexact.steps import type_range
from bitexact.target.schema import Settings

States = dict[Hashable, Any]  # codes, by a variable's name or a variable tensor's index
Function = Callable[["Call"], Any]  # gives the reals of the output, or a list for several
Emulator = Callable[["FloatLayer"], Function]
EMULATORS: dict[str, Emulator] = {}


class NotEmulated(Exception):
    """Says what about a layer has no float counterpart here."""


def emulates(*kinds: str) -> Callable[[Emulator], Emulator]:
    def register(emulator: Emulator) -> Emulator:
        EMULATORS.update(dict.fromkeys(kinds, emulator))
        return emulator

    return register


def coding(tensor: Tensor, precision: str) -> tuple[Array, Array]:
    """Scales and zero points that broadcast over the tensor. Bare numbers stand for themselves."""
    quantization = tensor.quantization
    if quantization is None or tensor.dtype.kind == "f":
        return np.ones((), precision), np.zeros((), precision)
    after = len(tensor.shape) - 1 - quantization.axis % max(len(tensor.shape), 1)
    scales, zero_points = (
        values.astype(precision).reshape((-1, *[1] * after) if values.size > 1 else ())
        for values in (quantization.scales, quantization.zero_points)
    )
    return scales, zero_points


def dequantize(codes: Any, tensor: Tensor, precision: str) -> Any:
    reals = tf.cast(codes, precision)
    if tensor.quantization is None or tensor.dtype.kind == "f":
        return reals
    scales, zero_points = coding(tensor, precision)
    return tf.multiply(tf.subtract(reals, zero_points) if zero_points.any() else reals, scales)


def quantize(reals: Any, tensor: Tensor) -> Any:
    """Divides by the scale, rounds with ties to even, adds the zero point, and saturates."""
    if tensor.dtype.kind == "f" or not reals.dtype.is_floating:
        return tf.cast(reals, tensor.dtype)
    scales, zero_points = coding(tensor, reals.dtype.name)
    rounded = tf.math.rint(tf.realdiv(reals, scales))
    if tensor.dtype.itemsize > 2:  # float32 does not hold its limits
        rounded, zero_points = tf.cast(rounded, "float64"), zero_points.astype(np.float64)
    low, high = (zero_points.dtype.type(np.clip(end, -(2**62), 2**62)) for end in type_range(tensor.dtype))
    codes = tf.add(rounded, zero_points) if zero_points.any() else rounded
    return tf.cast(tf.minimum(tf.maximum(codes, low), high), tensor.dtype)


class FloatLayer:
    """`tensors` have their inferred shapes. An emulator reads the layer, and may say more about it."""

    def __init__(
        self, operator: Operator, record: Layer, tensors: Mapping[int, Tensor], settings: Settings
    ) -> None:
        self.kind, self.record, self.settings = operator.kind, record, settings
        self.options = {**operator.options, **record.options}
        self.is_onnx, self.names_scales = "onnx" in operator.options, bool(operator.quantizations)
        self.inputs = {
            position: replace(
                tensors[index], quantization=operator.quantizations.get(position, tensors[index].quantization)
            )
            for position, index in enumerate(operator.inputs)
            if index != ABSENT
        }
        self.outputs = list(record.outputs)
        self.approximates = False  # the integer algorithm is not the real function
        self.rescales = True  # its last steps are sums and scalings, which can be followed without rounding
        self.keeps_codes = False  # the integer operator takes no notice of the scales
        self.terms = 1  # the most that one output sums
        # For some outputs: their exact accumulators, the sums of their products' sizes, and a unit's worth.
        self.exact_at: Callable[[Mapping[int, Array], Array, Array], tuple[Array, ...]] | None = None
        self._constants: dict[tuple[int, str], Any] = {}
        if self.kind not in EMULATORS:
            raise NotEmulated("it has no float counterpart here")
        self._function = EMULATORS[self.kind](self)

    def has_own_algorithm(self) -> None:
        self.approximates, self.rescales = True, False

    def on_bare_codes(self) -> None:
        """For a layer whose tensors are plain numbers to it, whatever scales they carry."""
        self.inputs = {place: replace(one, quantization=None) for place, one in self.inputs.items()}
        self.outputs = [replace(one, quantization=None) for one in self.outputs]

    def copies(self, *positions: int) -> None:
        """For a layer that only moves or picks the values of those inputs."""
        tensors = [*(self.inputs[place] for place in positions if place in self.inputs), *self.outputs]
        if any(one.quantization is None for one in tensors) or (self.is_onnx and not self.names_scales):
            self.on_bare_codes()
            return
        codings = {tuple(part.tobytes() for part in coding(one, "float32")) for one in tensors}
        self.keeps_codes = len(codings) > 1

    def constant(self, position: int, precision: str) -> Any:
        if (position, precision) not in self._constants:
            tensor = self.inputs[position]
            self._constants[position, precision] = dequantize(
                np.asarray(tensor.data)[None], tensor, precision
            )
        return self._constants[position, precision]

    def run(self, codes: Mapping[int, Any], states: States) -> list[Any]:
        """The outputs' codes, from those of tensors by index. It updates `states`."""
        reals = self.reals(Call(self, codes, states, "float32"))
        return [quantize(one, tensor) for one, tensor in zip(reals, self.outputs, strict=True)]

    def reals(self, call: "Call") -> Sequence[Any]:
        results = self._function(call)
        return results if isinstance(results, list) else [results]


@dataclass(frozen=True)
class Call:
    layer: FloatLayer
    tensors: Mapping[int, Any] = field(repr=False)
    states: States = field(repr=False)
    precision: str

    def codes(self, position: int) -> Any:
        tensor = self.layer.inputs[position]
        return self.tensors[tensor.index] if tensor.data is None else tensor.data[None]

    def real(self, position: int) -> Any:
        if self.layer.inputs[position].data is not None:
            return self.layer.constant(position, self.precision)
        return dequantize(self.codes(position), self.layer.inputs[position], self.precision)

    def value(self, position: int) -> Any:
        """Like `real`, but plain integers stay integers."""
        tensor = self.layer.inputs[position]
        is_plain = tensor.quantization is None and tensor.dtype.kind != "f"
        return tf.convert_to_tensor(self.codes(position)) if is_plain else self.real(position)

    def broadcast(self, *positions: int) -> list[Any]:
        """Values with as many axes as the output."""
        rank = 1 + len(self.layer.outputs[0].shape)
        values = [self.value(position) for position in positions]
        return [with_rank(one, rank) for one in values]

    def activated(self, reals: Any, activation: str | list[int] | None = None) -> Any:
        """After the fused activation, which is a name or the lowest and highest code."""
        activation = activation or self.layer.options.get("activation", "NONE")
        if activation in ("NONE", "RELU", "RELU6"):
            return {"NONE": lambda same: same, "RELU": tf.nn.relu, "RELU6": tf.nn.relu6}[activation](reals)
        if isinstance(activation, str):
            low, high = real_limits(activation, -np.inf, np.inf)
        else:
            low, high = (dequantize(code, self.layer.outputs[0], self.precision) for code in activation)
        return tf.minimum(tf.maximum(reals, low), high)


def with_rank(values: Any, rank: int) -> Any:
    shape = tuple(values.shape)
    return (
        values
        if len(shape) == rank
        else tf.reshape(values, (shape[0], *[1] * (rank - len(shape)), *shape[1:]))
    )
