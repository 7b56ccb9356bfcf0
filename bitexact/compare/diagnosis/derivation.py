"""One value's whole derivation. The products and steps come from the compiled program itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bitexact import steps
from bitexact.backends.cpu import CpuExecutable, choose_path
from bitexact.compare.diagnosis.findings import Derivation, Fit, Number, Product, Step, Working
from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.storage import Rows
from bitexact.compare.diagnosis.unit import Replay, Unit
from bitexact.graph import Array
from bitexact.program import Convolution, HostCall, Layer, Map, Primitive, Register
from bitexact.steps import Value
from bitexact.target import Target
from bitexact.views import View

MOST_STEPS = 64

_WORDS = {
    "add": "add {1}",
    "subtract": "subtract {1}",
    "multiply": "multiply by {1}",
    "divide": "divide by {1}, {mode}",
    "shift_left": "shift left by {1}",
    "shift_right": "shift right by {1}, {mode}",
    "fit": "{mode} to [{1}, {2}]",
    "minimum": "at most {1}",
    "maximum": "at least {1}",
    "float_multiply": "multiply by {1}",
    "to_integer": "round to an integer, {mode}",
    "lookup": "look up in a table",
}


def derive(unit: Unit, inputs: Sequence[Rows], seen: Observation, fit: Fit | None) -> Derivation:
    """Of the first wrong value."""
    stimulus = int(np.flatnonzero(seen.wrong_by_stimulus)[0])
    part = slice(stimulus, stimulus + 1)
    wrong = seen.wrong(part)
    place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    fed = [np.array(rows[part]) for rows in inputs]
    arithmetics = [(unit.target.name, unit.target), *([(fit.name, fit.target)] if fit else [])]
    workings = tuple(
        _working(unit, name, target, fed, max(seen.position, 0), place) for name, target in arithmetics
    )
    expected, actual = seen.expected[part][place].item(), seen.values(part)[0][place].item()
    replay = Replay(unit, fed, "reproducer")
    return Derivation(unit.layer, stimulus, seen.role, place[1:], expected, actual, workings, replay)


def _working(
    unit: Unit, name: str, target: Target, fed: list[Array], output: int, place: tuple[int, ...]
) -> Working:
    result = unit.run(unit.model.compile(target), fed)[output][place].item()
    lowered = unit.lowered(target)
    program, layer = lowered.program, lowered.layers[unit.layer]
    if output or any(isinstance(primitive, HostCall) for primitive in program.primitives):
        return Working(name, None, (), None, (), result)
    convolution = _convolution(layer, program.primitives)
    shown = steps.in_order(_roots(layer, convolution, program.primitives))[-MOST_STEPS:]
    views = {
        value: View.new(layer.outputs[0].shape, value.precision or np.int64)
        for value in shown
        if not value.is_constant
    }
    maps = [
        Map(layer.computed_as(view) if layer.computed_as else view, value) for value, view in views.items()
    ]
    more = [convolution.input, convolution.weights] if convolution else []
    more += [layer.accumulators] if layer.accumulators else []
    traced = replace(program, outputs=(*views.values(), *more), primitives=(*program.primitives, *maps))
    arrays = CpuExecutable(traced, choose_path(None), 1).run(fed, 1)[0]

    channel = (
        place[2 if layer.computed_as and layer.options.get("channels_first") else -1] if place[1:] else 0
    )
    numbers: dict[Value, Number] = {
        value: array[place].item() for value, array in zip(views, arrays, strict=False)
    }
    for value in shown:
        if value.is_constant and value.data is not None:
            numbers[value] = value.data.flat[channel % value.data.size].item()
    accumulator = int(arrays[-1][place]) if layer.accumulators else None
    bias = None
    products: tuple[Product, ...] = ()
    if convolution and accumulator is not None:
        bias = int(convolution.bias[channel])
        products = _products(
            convolution, arrays[-3][0], arrays[-2][0], _position(layer, convolution, place), accumulator
        )
    return Working(
        name, bias, products, accumulator, tuple(_steps(list(views), numbers, convolution)), result
    )


def _convolution(layer: Layer, primitives: Sequence[Primitive]) -> Convolution | None:
    found = [primitive for primitive in primitives if isinstance(primitive, Convolution)]
    return (
        found[-1]
        if layer.settings and found and found[-1].output.size == np.prod(layer.outputs[0].shape)
        else None
    )


def _roots(layer: Layer, convolution: Convolution | None, primitives: Sequence[Primitive]) -> list[Value]:
    """The steps that end in the layer's output, where they are one expression."""
    if convolution:
        return [convolution.result]
    if layer.before_clamp is None:
        return []
    results = (primitive.result for primitive in primitives if isinstance(primitive, Map))
    return [
        next(
            (result for result in results if layer.before_clamp in steps.in_order([result])),
            layer.before_clamp,
        )
    ]


def _steps(
    values: list[Value], numbers: dict[Value, Number], convolution: Convolution | None
) -> Iterator[Step]:
    previous = None
    for value in values:
        operands = [numbers.get(operand, "...") for operand in value.operands]
        if value.operation == "load":
            text = "accumulator" if convolution else "load"
        elif value.operation in _WORDS:
            text = _WORDS[value.operation].format(*operands, mode=value.mode)
            text += f" (on {operands[0]})" * (value.operands[0] is not previous)
        else:
            listed = f"({', '.join(map(str, operands))})" * (value.operands not in ((), (previous,)))
            text = value.operation.replace("_", " ") + listed
        previous = value
        yield Step(text, numbers[value])


def _position(layer: Layer, convolution: Convolution, place: tuple[int, ...]) -> tuple[int, ...]:
    """The value's image, row, column and channel, as the convolution counts them."""
    at, shape = list(place[1:]), list(layer.outputs[0].shape)
    if layer.options.get("channels_first"):
        at, shape = ([own[0], *own[2:], own[1]] for own in (at, shape))
    return tuple(map(int, np.unravel_index(np.ravel_multi_index(at, shape), convolution.output.shape)))


def _products(
    convolution: Convolution, image: Array, weights: Array, at: tuple[int, ...], accumulator: int
) -> tuple[Product, ...]:
    """In the order of summation. Registers are shown only if they end in the kernel's own accumulator."""
    window, summation, (number, *corner, channel) = convolution.window, convolution.summation, at
    taps = list(np.ndindex(convolution.filter_shape))
    first_input = channel // (convolution.channels // convolution.groups) * convolution.filter_shape[2]
    bias, listed = int(convolution.bias[channel]), []
    total = 0 if summation and summation.bias_last else bias
    restarts, is_restart = [], False
    for turn, tap in enumerate([taps[index] for index in summation.order] if summation else taps):
        row, column = (
            corner[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] - window.pad_before[axis]
            for axis in (0, 1)
        )
        is_padded = not (0 <= row < image.shape[1] and 0 <= column < image.shape[2])
        is_restart |= bool(summation and summation.restarts[turn])
        if is_padded and summation and summation.skips_padding:
            continue
        code = (
            convolution.padding_value if is_padded else int(image[number, row, column, first_input + tap[2]])
        )
        factor, weight = code - convolution.input_offset, int(weights[(number % len(weights), channel, *tap)])
        total += factor * weight
        listed.append(Product(tap, is_padded, factor, weight, factor * weight, total, None))
        restarts.append(is_restart)
        is_restart = False
    if not summation or not listed:
        return tuple(listed)

    registers, last = summation.registers, len(summation.registers) - 1
    held, counts, shown = (
        [0] * last + [_fitted(0 if summation.bias_last else bias, registers[-1])],
        [0] * last,
        [],
    )
    group, lanes = [], 1 if summation.is_order_free else summation.lanes
    for product, ends in zip(listed, [*restarts[1:], True], strict=True):
        group.append(product.product)
        if not ends and len(group) < lanes:
            shown.append(product)
            continue
        term, count, group, before = sum(group), len(group), [], list(held)
        for level, register in enumerate(registers):
            before[level] = held[level] = _fitted(held[level] + term, register)
            if level == last or not (ends or counts[level] + count == register.products):
                counts[level:last] = [counts[level] + count, *counts[level + 1 :]] if level < last else []
                break
            term, count, held[level], counts[level] = held[level], counts[level] + count, 0, 0
        shown.append(replace(product, registers=tuple(before)))
    agrees = _fitted(held[-1] + bias * summation.bias_last, registers[-1]) == accumulator
    return tuple(shown if agrees else listed)


def _fitted(value: int, register: Register) -> int:
    if register.low <= value <= register.high:
        return value
    wrapped = (value - register.low) % (register.high - register.low + 1) + register.low
    return {"wrap": wrapped, "saturate": min(max(value, register.low), register.high)}.get(
        register.overflow, 0
    )
