"""TensorFlow's own functions, under their own names, on NumPy arrays."""

import functools
import timeit

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import test_util
from tensorflow.python.ops import array_ops, gen_math_ops, gen_nn_ops

_HOMES = (tf.quantization, tf.compat.v1, gen_nn_ops, gen_math_ops, array_ops, test_util)
_QUANTIZED = ("qint8", "quint8", "qint16", "quint16", "qint32")
_HELD = {}
_MOVERS = ("depth_to_space", "space_to_depth", "argmax", "reshape", "reduce_min", "reduce_max")


def _find(name):
    return next(getattr(home, name) for home in _HOMES if hasattr(home, name))


def __getattr__(name):
    function = _find(name)
    convert = _to_tensorflow if name.islower() and name not in _MOVERS else _as_plain_tensor

    def call(*arguments, **keywords):
        keywords = {key: convert(value) for key, value in keywords.items()}
        return _to_numpy(function(*map(convert, arguments), **keywords))

    return call


def _as_plain_tensor(value):
    return tf.constant(value) if isinstance(value, np.ndarray) else value


def compiled(name, x, block_size, data_format):
    """Only XLA takes the channels-first formats on a CPU."""
    move = functools.partial(getattr(tf.compat.v1, name), block_size=block_size, data_format=data_format)
    return tf.function(move, jit_compile=True, autograph=False)(x).numpy()


def fused_bias_last(
    conv_input,
    filter,
    bias,
    strides,
    padding,
    conv_input_scale,
    side_input_scale,
    side_input,
    activation_mode,
):
    """The internal operator that TensorFlow 2 keeps to check cuDNN 8 against."""
    inputs = [
        conv_input,
        filter,
        bias,
        side_input,
        np.float32(conv_input_scale),
        np.float32(side_input_scale),
    ]
    qint8, float32 = tf.qint8.as_datatype_enum, tf.float32.as_datatype_enum
    attributes = {
        "T": qint8,
        "TArgs": [float32, qint8],
        "num_args": 2,
        "num_host_args": 2,
        "strides": strides,
        "padding": padding,
        "fused_ops": ["BiasAdd", "Relu"] if activation_mode == "Relu" else ["BiasAdd"],
    }
    tensors = [tf.convert_to_tensor(_to_tensorflow(value)) for value in inputs]
    flat = tuple(item for pair in attributes.items() for item in pair)
    return _to_numpy(execute.execute(b"_FusedConv2D", 1, tensors, flat, context.context())[0])


def hold(case, threads):
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    _HELD["case"] = {name: _to_tensorflow(value) for name, value in case.items()}


def best_milliseconds(name, arguments, rounds):
    call = functools.partial(_find(name), *map(_to_tensorflow, arguments))
    return 1e3 * min(timeit.repeat(call, number=1, repeat=rounds))


def emulate_held():
    _HELD["output"] = _fused_in_float(**_HELD["case"])


def emulated():
    return _to_numpy(_HELD["output"] if "output" in _HELD else _fused_in_float(**_HELD["case"]))


def _fused_in_float(
    conv_input,
    filter,
    bias,
    strides,
    padding,
    conv_input_scale,
    side_input_scale,
    side_input,
    activation_mode,
):
    """The float emulation that TensorFlow's own test holds the fused operator to, within 1."""
    x, weights, side = (
        tf.quantization.dequantize(codes, -128, 127) for codes in (conv_input, filter, side_input)
    )
    total = tf.nn.conv2d(x, weights, strides, padding) * conv_input_scale + side_input_scale * side
    total = tf.nn.bias_add(total, bias)
    total = tf.nn.relu(total) if activation_mode == "Relu" else total
    return tf.quantization.quantize(total, -128, 127, tf.qint8).output


def _to_tensorflow(value):
    if isinstance(value, np.ndarray) and f"q{value.dtype}" in _QUANTIZED:
        return tf.bitcast(value, f"q{value.dtype}")
    return tf.as_dtype(value) if isinstance(value, str) and value in _QUANTIZED else value


def _to_numpy(result):
    if isinstance(result, tuple | list):
        return tuple(map(_to_numpy, result))
    if result.dtype.is_quantized:
        result = tf.bitcast(result, result.dtype.name[1:])
    return np.asarray(result.numpy())
