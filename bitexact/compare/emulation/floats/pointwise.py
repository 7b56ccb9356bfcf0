"""Operators on single values, or on broadcast pairs. ONNX's float operators keep their own names."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bitexact.compare.emulation.floats.layer import Call, FloatLayer, Function, NotEmulated, emulates
from bitexact.compare.emulation.runtime import tf


def _divide(a: Any, b: Any) -> Any:
    return tf.realdiv(a, b) if a.dtype.is_floating else tf.truncatediv(a, b)


def _hard_sigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return tf.clip_by_value(x * alpha + beta, 0, 1)


def _prelu(x: Any, alpha: Any) -> Any:
    return tf.where(x >= 0, x, x * alpha)


def _gelu(x: Any, approximate: bool | str) -> Any:
    return tf.nn.gelu(x, approximate in (True, "tanh"))


# By the names of the kinds that each serves. Options are passed by name.
_RESCALING: dict[str, Callable[..., Any]] = {
    "ABS Abs": tf.abs,
    "ADD Add": tf.add,
    "Ceil": tf.math.ceil,
    "DIV Div": _divide,
    "FLOOR Floor": tf.floor,
    "FLOOR_DIV": tf.math.floordiv,
    "FLOOR_MOD": tf.math.floormod,
    "LEAKY_RELU LeakyRelu PRELU PRelu": _prelu,
    "MAXIMUM Max": lambda *terms: reduce(tf.maximum, terms),
    "MINIMUM Min": lambda *terms: reduce(tf.minimum, terms),
    "MUL Mul": tf.multiply,
    "NEG Neg": tf.negative,
    "Reciprocal": tf.math.reciprocal,
    "Relu": tf.nn.relu,
    "Round": tf.math.rint,
    "SQRT Sqrt": tf.sqrt,
    "SQUARE": tf.square,
    "SQUARED_DIFFERENCE": tf.math.squared_difference,
    "SUB Sub": tf.subtract,
}
_APPROXIMATED: dict[str, Callable[..., Any]] = {
    "Erf": tf.math.erf,
    "EXP Exp": tf.exp,
    "GELU Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HARD_SWISH HardSwish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "Log": tf.math.log,
    "LOGISTIC Sigmoid": tf.sigmoid,
    "Pow": lambda x, power: tf.pow(x, tf.cast(power, x.dtype)),
    "RSQRT": tf.math.rsqrt,
    "TANH Tanh": tf.tanh,
}
_FUNCTIONS = {kind: one for kinds, one in (_RESCALING | _APPROXIMATED).items() for kind in kinds.split()}


@emulates(*_FUNCTIONS)
def pointwise(layer: FloatLayer) -> Function:
    function = _FUNCTIONS[layer.kind]
    options = {
        name: layer.options[name] for name in ("alpha", "beta", "approximate") if name in layer.options
    }
    if function in _APPROXIMATED.values():
        layer.has_own_algorithm()
    if layer.inputs[0].dtype.itemsize > 2 or not layer.kind.isupper():
        layer.on_bare_codes()
    elif layer.kind in ("MINIMUM", "MAXIMUM"):
        layer.copies(0, 1)
    return lambda call: call.activated(function(*call.broadcast(*layer.inputs), **options))


@emulates("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def relu(layer: FloatLayer) -> Function:
    if layer.settings["method"] == "clamp-only":
        layer.copies(0)
    return lambda call: call.activated(call.real(0), layer.kind)


@emulates("Clip")
def clip(layer: FloatLayer) -> Function:
    layer.on_bare_codes()

    def clipped(call: Call) -> Any:
        values = call.value(0)
        for position, name, limit in ((1, "min", tf.maximum), (2, "max", tf.minimum)):
            if position in layer.inputs:
                values = limit(values, call.broadcast(position)[0])
            elif name in layer.options:
                values = limit(values, layer.options[name])
        return values

    return clipped


@emulates("QUANTIZE", "DEQUANTIZE")
def convert(layer: FloatLayer) -> Function:
    if len(layer.inputs) > 1:
        raise NotEmulated("its scales are computed at run time, or by blocks")
    return lambda call: call.real(0)


@emulates("CAST")
def cast(layer: FloatLayer) -> Function:
    layer.on_bare_codes()
    return lambda call: tf.cast(call.codes(0), layer.outputs[0].dtype)


@emulates("REQUANTIZE")
def requantize(layer: FloatLayer) -> Function:
    """The accumulators in float32, times one float32 factor: as TensorFlow tests its fused convolution."""
    options, late = layer.options, layer.record.operands.get("bias")
    if "scales" in options:
        first, second, divisor = (np.asarray(scales, np.float64) for scales in options["scales"])
        factor = first * second / divisor
    elif "scale" in options:
        factor = np.asarray(options["scale"], np.float64)
    else:
        factor = np.ldexp(np.asarray(options["multiplier"], np.float64), -np.asarray(options["shift"]))

    def scaled(call: Call) -> Any:
        sums = tf.cast(call.codes(0), call.precision)
        biased = sums if late is None else sums + late.values.astype(call.precision)
        return call.activated(biased * factor.astype(call.precision))

    return scaled
