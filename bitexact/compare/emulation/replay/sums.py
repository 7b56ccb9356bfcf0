"""A convolution's sums: exact, and as the target's registers hold them."""

from functools import partial
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.compare.emulation.replay.formulas import Steps, fit
from bitexact.compare.emulation.runtime import tf
from bitexact.compare.emulation.windows import convolve, filters_for, padded, taps
from bitexact.graph import Array
from bitexact.program import Convolution, Summation
from bitexact.steps import Value

FLOAT32_INTEGERS = 2**24  # float32 holds every integer up to here


class Sums:
    """Images are [stimulus, image, row, column, channel], and weights [stimulus, set, ...] or one for all."""

    def __init__(self, convolution: Convolution) -> None:
        self._convolution, self._size = (
            convolution,
            (convolution.output.shape[1], convolution.output.shape[2]),
        )
        self._precision, self._filters = "float64", None
        if (weights := convolution.fixed_weights) is not None:
            reach = max(map(abs, (*steps.type_range(convolution.input.dtype), convolution.padding_value)))
            sizes = np.abs(weights).sum(axis=(1, 2, 3), dtype=np.int64)
            if (reach * sizes + np.abs(self._addend(weights))).max() <= FLOAT32_INTEGERS:
                self._precision = "float32"
            self._filters = self._prepared(weights)

    def exact(self, images: Array, weights: Array) -> Array:
        """With the bias. They are float32 where that is wide enough that no partial sum can round."""
        if self._filters is not None:
            sums = self._convolved(images.reshape(-1, *images.shape[2:]), *self._filters)
        else:
            sets = np.broadcast_to(weights, (*images.shape[:2], *weights.shape[2:]))
            places = np.ndindex(images.shape[:2])
            sums = np.stack([self._convolved(images[at][None], *self._prepared(sets[at])) for at in places])
        return sums.reshape(len(images), *self._convolution.output.shape)

    def held(self, images: Array, weights: Array, exact: Array) -> Array:
        summation = self._convolution.summation
        if summation is None:
            return exact
        if summation.is_order_free and not (summation.product or summation.skips_padding):
            (register,) = summation.registers
            return fit(exact.astype(np.int64), register.low, register.high, "wrap")
        return self._in_order(images, weights, summation)

    def _addend(self, weights: Array) -> Array:
        totals = weights.sum(axis=(1, 2, 3), dtype=np.int64)
        return np.asarray(self._convolution.bias - self._convolution.input_offset * totals)

    def _prepared(self, weights: Array) -> tuple[Any, Array]:
        depth, window = self._convolution.input.shape[3], self._convolution.window
        return filters_for(weights.astype(self._precision), depth, window), self._addend(weights)

    def _convolved(self, images: Array, filters: Any, addend: Array) -> Array:
        window, filler = self._convolution.window, self._convolution.padding_value
        codes = padded(self._padded_type(images), window, self._size, filler)
        sums = convolve(tf.cast(codes, self._precision), filters, window)
        if self._precision == "float32":
            return np.asarray(tf.nn.bias_add(sums, addend.astype(np.float32)))
        return np.asarray(np.asarray(sums, np.int64) + addend)

    def _padded_type(self, images: Array) -> Array:
        low, high = steps.type_range(images.dtype)
        return images if low <= self._convolution.padding_value <= high else images.astype(np.int32)

    def _in_order(self, images: Array, weights: Array, summation: Summation) -> Array:
        convolution, window = self._convolution, self._convolution.window
        codes = self._padded_type(images.reshape(-1, *images.shape[2:]))
        inputs = taps(codes, window, self._size, convolution.padding_value)
        inside = taps(np.ones((1, *images.shape[2:4], 1), bool), window, self._size, False)
        outputs, groups = convolution.output.shape, convolution.groups
        by_group = weights.reshape(*weights.shape[:2], 1, 1, groups, -1, *weights.shape[3:])
        on_product = Steps(summation.product) if summation.product else None

        def leaf(products: Array, place: int, step: Value) -> Array:
            if step.operation == "position":
                return np.arange(convolution.output.size).reshape(outputs) * summation.order.size + place
            return products

        chain = _Chain(summation, (len(images), *outputs))
        chain.add_bias(0 if summation.bias_last else convolution.bias)
        for place, tap in enumerate(summation.order):
            row, column, channel = np.unravel_index(tap, convolution.filter_shape)
            factors = inputs[..., row, column, channel :: convolution.filter_shape[2]].astype(np.int64)
            factors = factors.reshape(len(images), *outputs[:3], groups, 1) - convolution.input_offset
            products = (factors * by_group[..., row, column, channel]).reshape(len(images), *outputs)
            if on_product:
                products = on_product.run(partial(leaf, products, place))
            if summation.restarts[place]:
                chain.spill(everything=True)
            chain.add(products, inside[..., row, column, :] if summation.skips_padding else np.True_)
        chain.spill(everything=True)
        chain.add_bias(convolution.bias if summation.bias_last else 0)
        return chain.values[-1]


class _Chain:
    """The open group of products, then each register. Where taps are skipped, counts differ by pixel."""

    def __init__(self, summation: Summation, shape: tuple[int, ...]) -> None:
        self._registers = summation.registers
        self._capacities = [summation.lanes, *(register.products for register in summation.registers[:-1])]
        self.values = [np.zeros(shape, np.int64) for _ in range(len(self._registers) + 1)]
        self._counts: list[Any] = [0] * len(self.values)

    def add_bias(self, bias: Array | int) -> None:
        last = self._registers[-1]
        self.values[-1] = fit(self.values[-1] + bias, last.low, last.high, last.overflow)

    def add(self, products: Array, taken: Any) -> None:
        self.values[0] += products if taken.all() else products * taken
        self._counts[0] = self._counts[0] + taken
        self.spill(everything=False)

    def spill(self, *, everything: bool) -> None:
        for stage, register in enumerate(self._registers):
            due = np.asarray(everything or self._counts[stage] == self._capacities[stage])
            if not due.any():
                return
            moved, count = self.values[stage] * due, self._counts[stage] * due
            total = self.values[stage + 1] + moved
            self.values[stage + 1] = fit(total, register.low, register.high, register.overflow)
            self.values[stage] -= moved
            self._counts[stage : stage + 2] = self._counts[stage] - count, self._counts[stage + 1] + count
