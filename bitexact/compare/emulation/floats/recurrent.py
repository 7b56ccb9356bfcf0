"""Operators with state, which is quantized after each time step. A batch is one stimulus."""

from typing import Any

import numpy as np

from bitexact.compare.emulation.floats.layer import (
    Call,
    FloatLayer,
    Function,
    coding,
    dequantize,
    emulates,
    quantize,
)
from bitexact.compare.emulation.runtime import tf
from bitexact.lowering.recurrent import BIASES, CELL, HIDDEN, INPUT_WEIGHTS, RECURRENT_WEIGHTS


def _recall(call: Call, position: int) -> Any:
    """As in the runtimes, only an int8 state starts at its zero point."""
    tensor = call.layer.inputs[position]
    initial = np.full(tensor.shape, coding(tensor, "float32")[1] * (tensor.dtype == np.int8), tensor.dtype)
    return dequantize(
        tf.reshape(call.states.get(tensor.index, initial), tensor.shape), tensor, call.precision
    )


def _keep(call: Call, position: int, reals: Any) -> Any:
    tensor = call.layer.inputs[position]
    call.states[tensor.index] = quantize(reals, tensor)
    return _recall(call, position)


def _bias(call: Call, position: int, *factors: int) -> Any:
    """Its codes are the accumulator's, whatever scale the file gives it."""
    unit = np.prod([coding(call.layer.inputs[factor], "float64")[0] for factor in factors])
    return (call.codes(position)[0] * unit).astype(call.precision)


@emulates("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(layer: FloatLayer) -> Function:
    layer.has_own_algorithm()
    clip = layer.options["cell_clip"]
    time_axis = 0 if layer.options["time_major"] else 1

    def run(call: Call) -> Any:
        weights, recurrent = (
            tf.concat([call.real(first + gate)[0] for gate in range(4)], 0)
            for first in (INPUT_WEIGHTS, RECURRENT_WEIGHTS)
        )
        bias = np.concatenate([_bias(call, BIASES + gate, 0, INPUT_WEIGHTS + gate) for gate in range(4)])
        hidden, cell, outputs = _recall(call, HIDDEN), _recall(call, CELL), []
        for fed in tf.unstack(tf.matmul(call.real(0)[0], weights, transpose_b=True) + bias, axis=time_axis):
            entry, forget, update, shown = tf.split(
                fed + tf.matmul(hidden, recurrent, transpose_b=True), 4, 1
            )
            cell = tf.sigmoid(forget) * cell + tf.sigmoid(entry) * tf.tanh(update)
            cell = _keep(call, CELL, tf.clip_by_value(cell, -clip, clip) if clip > 0 else cell)
            outputs.append(tf.sigmoid(shown) * tf.tanh(cell))
            hidden = _keep(call, HIDDEN, outputs[-1])
        return tf.stack(outputs, time_axis)[None]

    return run


@emulates("SVDF")
def svdf(layer: FloatLayer) -> Function:
    layer.approximates = True  # its state is rounded on the way, and the kernels skip its activation
    (filters, memory), (batch, units) = layer.inputs[2].shape, layer.outputs[0].shape

    def run(call: Call) -> Any:
        newest = tf.matmul(call.real(0)[0], call.real(1)[0], transpose_b=True)
        older = tf.reshape(_recall(call, 4), (batch, filters, memory))[..., 1:]
        history = _keep(call, 4, tf.concat([older, newest[..., None]], 2))
        products = tf.reshape(history, (batch, filters, memory)) * call.real(2)
        sums = tf.reduce_sum(tf.reshape(products, (1, batch, units, -1)), 3)
        return call.activated(sums + _bias(call, 3, 2, 4) if 3 in layer.inputs else sums)

    return run


@emulates("VAR_HANDLE", "CALL_ONCE", "ASSIGN_VARIABLE", "READ_VARIABLE")
def variable(layer: FloatLayer) -> Function:
    """A variable holds codes."""
    layer.on_bare_codes()

    def run(call: Call) -> list[Any]:
        if layer.kind == "READ_VARIABLE":
            return [tf.convert_to_tensor(call.states[layer.options["variable"]])]
        if layer.kind == "ASSIGN_VARIABLE":
            call.states[layer.options["variable"]] = call.codes(0)
        for position, name in enumerate(layer.options.get("variables", ())):
            call.states.setdefault(name, call.codes(position))
        return []

    return run
