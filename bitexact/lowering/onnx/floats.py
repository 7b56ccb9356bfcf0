"""Float operators, and the integer arithmetic of shapes: the host's work, under their ONNX names."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from bitexact.errors import InputError, ModelError, UnsupportedError
from bitexact.graph import Array
from bitexact.lowering.adapted import AdaptedLayer
from bitexact.lowering.builder import ELEMENTS, checked_axis
from bitexact.lowering.onnx.layer import listed, restates
from bitexact.lowering.onnx.pointwise import softmax_axes
from bitexact.lowering.unquantized import truncated_quotient
from bitexact.views import View, broadcast_shape

FLOAT = ("float32",)

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise InputError("an integer Div meets a divisor of 0")
    return truncated_quotient(a, b)


def _leak(x: Array, slope: Any) -> Array:
    return np.where(x >= 0, x, x * slope)


def _hard_sigmoid(x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    return np.asarray(np.clip(x * alpha + beta, 0, 1))


def _gelu(x: Array, approximate: str) -> Array:
    cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return np.asarray(x / 2 * (1 + (np.tanh(cubic) if approximate == "tanh" else _erf(x / math.sqrt(2)))))


# Each is a function and how many inputs it takes, 0 for any. Attributes are passed by name.
_Table = dict[str, tuple[Callable[..., Any], int]]
_ON_ANY_TYPE: _Table = {
    "Abs": (np.abs, 1),
    "Add": (np.add, 2),
    "Div": (_divide, 2),
    "Max": (lambda *terms: reduce(np.maximum, terms), 0),
    "Min": (lambda *terms: reduce(np.minimum, terms), 0),
    "Mul": (np.multiply, 2),
    "Neg": (np.negative, 1),
    "Relu": (lambda x: np.where(x < 0, 0, x), 1),
    "Sub": (np.subtract, 2),
}
_CORRECTLY_ROUNDED: _Table = {
    "Ceil": (np.ceil, 1),
    "Floor": (np.floor, 1),
    "HardSigmoid": (_hard_sigmoid, 1),
    "HardSwish": (lambda x: x * _hard_sigmoid(x), 1),
    "LeakyRelu": (lambda x, alpha: _leak(x, alpha), 1),
    "PRelu": (lambda x, slope: np.where(x > 0, x, x * slope), 2),
    "Reciprocal": (np.reciprocal, 1),
    "Round": (np.rint, 1),
    "Sqrt": (np.sqrt, 1),
}
_FROM_LIBM: _Table = {
    "Erf": (_erf, 1),
    "Exp": (np.exp, 1),
    "Gelu": (_gelu, 1),
    "Log": (np.log, 1),
    "Pow": (np.power, 2),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 1),
    "Tanh": (np.tanh, 1),
}
_ELEMENTWISE = _ON_ANY_TYPE | _CORRECTLY_ROUNDED | _FROM_LIBM
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "GlobalAveragePool": np.mean,
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceSum": np.sum,
}


@restates(*_ELEMENTWISE)
def elementwise(layer: AdaptedLayer) -> None:
    kind, count = layer.operator.kind, len(layer.operator.inputs)
    function, wanted = _ELEMENTWISE[kind]
    if wanted not in (0, count):
        raise ModelError(f"it has {count} inputs, and needs {wanted}")
    first = layer.input(0, ELEMENTS if kind in _ON_ANY_TYPE else FLOAT).view
    others = ELEMENTS if kind == "Pow" else [first.dtype.name]
    views = [first, *(layer.input(position, others).view for position in range(1, count))]
    attributes = {
        name: layer.options[name] for name in ("alpha", "beta", "approximate") if name in layer.options
    }
    shape = broadcast_shape(*(view.shape for view in views))
    _finish(layer, partial(function, **attributes), views, shape, exact=kind not in _FROM_LIBM)


@restates("Clip")
def clip(layer: AdaptedLayer) -> None:
    has_real_limits = "min" in layer.options or "max" in layer.options
    source = layer.input(0, ["float32"] if has_real_limits else None).view
    ends: Any = np.finfo(source.dtype) if source.dtype.kind == "f" else np.iinfo(source.dtype)
    limits = [
        layer.input(position, [source.dtype.name]).view.reshape(())
        if layer.has_input(position)
        else View.of(np.array(layer.options.get(name, getattr(ends, name))).astype(source.dtype))
        for position, name in ((1, "min"), (2, "max"))
    ]

    def held(x: Array, low: Array, high: Array) -> Array:
        raised = np.where(x < low, low, x)
        return np.where(raised > high, high, raised)

    _finish(layer, held, [source, *limits], source.shape, exact=True)


@restates(*_REDUCTIONS)
def reduction(layer: AdaptedLayer) -> None:
    kind, source = layer.operator.kind, layer.input(0, FLOAT).view
    rank, keeps = len(source.shape), bool(layer.options.get("keepdims", 1))
    unnamed = range(
        2 * (kind == "GlobalAveragePool"), 0 if layer.options.get("noop_with_empty_axes") else rank
    )
    axes = tuple({checked_axis(axis, rank) for axis in listed(layer, 1, "axes") or unnamed})
    if any(source.shape[axis] == 0 for axis in axes):
        raise ModelError("it reduces an empty axis")
    shape = [
        1 if axis in axes else size for axis, size in enumerate(source.shape) if keeps or axis not in axes
    ]
    function = partial(_REDUCTIONS[kind], axis=axes, keepdims=keeps)
    _finish(layer, function, [source], shape, exact=kind in ("ReduceMax", "ReduceMin"))


@restates("Softmax", "LogSoftmax")
def softmax(layer: AdaptedLayer) -> None:
    source, logarithmic = layer.input(0, FLOAT).view, layer.operator.kind == "LogSoftmax"
    axes = softmax_axes(layer, len(source.shape))

    def shares(x: Array) -> Array:
        below = x - x.max(axes, keepdims=True, initial=-np.inf)
        powers = np.exp(below)
        total = powers.sum(axes, keepdims=True)
        return np.asarray(below - np.log(total) if logarithmic else powers / total)

    _finish(layer, shares, [source], source.shape, exact=False)


@restates("LayerNormalization")
def normalize(layer: AdaptedLayer) -> None:
    if len(layer.operator.outputs) > 1:
        raise UnsupportedError("the outputs of statistics are not supported")
    views = [layer.input(position, FLOAT).view for position in range(2 + layer.has_input(2))]
    shape, epsilon = views[0].shape, layer.options["epsilon"]
    axes = tuple(range(checked_axis(layer.options["axis"], len(shape)), len(shape)))

    def normalized(x: Array, gain: Array, offset: Array | int = 0) -> Array:
        centred = x - x.mean(axes, keepdims=True)
        return np.asarray(centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon) * gain + offset)

    _finish(layer, normalized, views, broadcast_shape(*(view.shape for view in views)), exact=False)


@restates("MatMul", "Gemm")
def matrix_product(layer: AdaptedLayer) -> None:
    options = layer.options
    views = [layer.input(position, FLOAT).view for position in range(2 + layer.has_input(2))]
    if min(len(views[0].shape), len(views[1].shape)) < 2:
        raise UnsupportedError("a vector in place of a matrix is not supported")
    a, b = (
        view.shape[:: -1 if options.get(flip) else 1]
        for view, flip in zip(views, ("transA", "transB"), strict=False)
    )
    if a[-1] != b[-2]:
        raise ModelError(f"shapes {list(a)} and {list(b)} cannot be multiplied")
    shape = broadcast_shape(
        (*broadcast_shape(a[:-2], b[:-2]), a[-2], b[-1]), *(view.shape for view in views[2:])
    )

    def product(left: Array, right: Array, addend: Array | int = 0) -> Array:
        plain = (left.T if options.get("transA") else left) @ (right.T if options.get("transB") else right)
        return np.asarray(plain * options.get("alpha", 1) + addend * options.get("beta", 1))

    _finish(layer, product, views, shape, exact=False)


@restates("Conv", "ConvTranspose", "AveragePool")
def refuse_window(layer: AdaptedLayer) -> None:
    raise UnsupportedError(
        f"node {layer.options['node']!r} runs in float, and only quantized layers can be simulated: "
        "each input must come from a DequantizeLinear of 8-bit codes, and the result must go only to a "
        "QuantizeLinear of the same type"
    )


def _finish(
    layer: AdaptedLayer,
    function: Callable[..., Array],
    views: Sequence[View],
    shape: Sequence[int],
    *,
    exact: bool,
) -> None:
    layer.finish(layer.host(function, views, shape, views[0].dtype, exact=exact))
