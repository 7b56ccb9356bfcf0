"""Chooses the cheapest kernel that provably gives a convolution's sums, and gives it its constants."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu import winograd
from bitexact.backends.cpu.instructions import NO_STEPS, assemble
from bitexact.backends.cpu.memory import Fields, code_of
from bitexact.backends.cpu.packing import Strips
from bitexact.backends.cpu.plan import Planner
from bitexact.backends.sums import (
    EXACT,
    NEVER,
    first_and_last_bias,
    is_modular,
    is_order_free,
    largest_product,
    ordered_taps,
    summation_of,
)
from bitexact.graph import Array
from bitexact.program import Convolution, Summation
from bitexact.steps import INT32, in_order, integer_range, type_range

WIDE_SUMS = (c.BX_SUM_WIDE, c.BX_SUM_ORDERED)  # these leave int64
FEW_PIXELS = 12  # up to so many, reading weights costs more than widening them, however fast products are


@dataclass(frozen=True)
class SumKernel:
    code: int
    weight_type: Any
    centre: int  # staging subtracts it from each input code
    summation: Summation
    cost: float  # nanoseconds for a product, roughly
    segment_units: int = 0  # of a wide sum
    widens_weights: bool = False
    weight_centres: Array | None = None  # of each channel, if its weights fit bytes only less that

    @property
    def unit_width(self) -> int:
        return 4 // int(np.dtype(self.weight_type).itemsize)

    @cached_property
    def group_ends(self) -> Array:
        """For each place in the order, whether a group of lanes ends with it."""
        restarts = self.summation.restarts
        places = np.arange(restarts.size)
        since_restart = places - np.maximum.accumulate(np.where(restarts, places, 0))
        return np.append(since_restart[1:] % self.summation.lanes == 0, True)


def choose_sum(layer: Convolution, *, depthwise: bool, counted: bool, byte_inputs: int) -> SumKernel:
    summation, taps = layer.summation, math.prod(layer.filter_shape)
    lowest, highest = type_range(layer.input.dtype)
    least_weight, most_weight = layer.weight_range
    word_centre = 0 if highest < 2**15 else 2**15
    offset_fits_words = lowest - layer.input_offset >= -(2**15) and highest - layer.input_offset < 2**15
    # Any centre but the offset is made up for in the bias, which takes the weights' sums.
    fixed = layer.fixed_weights is not None

    def weights_fit(bits: int) -> bool:
        return integer_range(bits)[0] <= least_weight and most_weight <= integer_range(bits)[1]

    product, largest_bias = largest_product(layer), int(np.abs(layer.bias).max())
    # A wrap shows against the sum modulo 2^32, as long as that is the true one.
    narrow_register = summation is not None and summation.registers[-1].high < INT32[1]
    needs_more_bits = counted and not (narrow_register and taps * product + largest_bias <= INT32[1])
    if is_order_free(layer) and weights_fit(16) and (fixed or offset_fits_words):
        # Any order will do, so take the one in which neighbours are staged together.
        order = np.arange(taps).reshape(layer.window.size).T.reshape(-1) if depthwise else np.arange(taps)
        unordered = Summation(summation.registers if summation else (), order, np.zeros(taps, bool), taps)
        centre = word_centre if fixed else layer.input_offset
        # Beside a multiply and a separate add, widening is free.
        cheap = byte_inputs == c.BX_NO_BYTES or layer.output.size <= FEW_PIXELS * layer.channels
        widens = cheap and fixed and weights_fit(8) and not depthwise
        words = SumKernel(c.BX_SUM_WORDS, np.int16, centre, unordered, 0.015, widens_weights=widens)
        if is_modular(layer, counted=needs_more_bits):
            return _cheapest_modular(layer, words, byte_inputs, fit_bytes=weights_fit(8), counted=counted)
        largest_unit = 2 * max(centre - lowest, highest - centre) * max(-least_weight, most_weight, 1)
        if largest_unit <= INT32[1]:
            return replace(words, code=c.BX_SUM_WIDE, segment_units=INT32[1] // largest_unit)

    summation = summation_of(layer)
    accumulator = summation.registers[-1]
    largest_addend = max(min(summation.lanes, taps) * product, largest_bias * summation.bias_last)
    if (
        [register.overflow for register in summation.registers] == ["saturate"]
        and not (summation.product or summation.skips_padding)
        and weights_fit(16)
        and offset_fits_words
        and accumulator.high + largest_addend < INT32[1]
    ):
        return SumKernel(
            c.BX_SUM_COUNTING if counted else c.BX_SUM_SATURATING,
            np.int16,
            layer.input_offset,
            summation,
            0.05,
        )
    return SumKernel(c.BX_SUM_ORDERED, np.int32, word_centre, summation, 0.5)


def _cheapest_modular(
    layer: Convolution, words: SumKernel, byte_inputs: int, *, fit_bytes: bool, counted: bool
) -> SumKernel:
    if (weights := layer.fixed_weights) is None:
        return words
    if byte_inputs == c.BX_NO_BYTES:
        # To count wraps, all 32 bits of a sum are needed.
        if not counted and winograd.is_exact(layer) and winograd.pays(layer):
            return replace(words, code=c.BX_SUM_WINOGRAD, cost=0.008, widens_weights=False)
    elif layer.input.dtype.itemsize == 1:
        centre = type_range(layer.input.dtype)[0] + 128 * (byte_inputs == c.BX_SIGNED_BYTES)
        as_bytes = SumKernel(c.BX_SUM_BYTES, np.int8, centre, words.summation, 0.006)
        if fit_bytes:
            return as_bytes
        centres = weights.min(axis=(1, 2, 3)).astype(np.int32) + 128
        if layer.groups == 1 and (weights.max(axis=(1, 2, 3)) - centres < 128).all():
            return replace(as_bytes, weight_centres=centres)
    return words


def sum_fields(layer: Convolution, kernel: SumKernel, strips: Strips, planner: Planner) -> tuple[Fields, int]:
    """The biases, limits and stages, and the number of step registers that they need."""
    memory, summation = planner.memory, kernel.summation
    first, last = first_and_last_bias(layer, summation)
    low, high = (summation.registers[-1].low, summation.registers[-1].high) if summation.registers else INT32
    wrap_shift, registers, product_steps = 0, 1, NO_STEPS
    if kernel.code in (c.BX_SUM_SATURATING, c.BX_SUM_COUNTING):
        first = np.clip(first, *INT32)
    elif kernel.code != c.BX_SUM_ORDERED:
        if (weights := layer.fixed_weights) is not None:
            first = first + (kernel.centre - layer.input_offset) * weights.sum(axis=(1, 2, 3), dtype=np.int64)
        wrap_shift = max(31 - high.bit_length(), 0)
    elif summation.product:
        leaves = [value for value in in_order([summation.product]) if value.operation == "product"]
        product_steps, registers = assemble(
            memory, leaves, summation.product, by_strip=strips.lay_out, wide_ends=True
        )

    stages = [
        {
            "low": stage.low,
            "high": stage.high,
            "overflow": code_of(stage.overflow),
            "products": stage.products or NEVER,
        }
        for stage in (*summation.registers, *[EXACT] * c.BX_MAX_SUM_STAGES)
    ]
    bias_type = np.int64 if kernel.code in WIDE_SUMS else np.int32
    fields = {
        "sum": kernel.code,
        "first_bias": memory.address(strips.lay_out(first.astype(bias_type))),
        "last_bias": memory.address(strips.lay_out(last.astype(bias_type))),
        "low": low,
        "high": high,
        "wrap_shift": wrap_shift,
        "ordered": {
            "taps": memory.address(
                ordered_taps(layer.filter_shape, layer.window, summation.order, summation.restarts)
            ),
            "lanes": summation.lanes,
            "skips_padding": summation.skips_padding,
            "order_free": summation.is_order_free,
            "input_addend": kernel.centre - layer.input_offset,
            "product_steps": product_steps,
            "stage_count": len(summation.registers),
            "stages": stages[: c.BX_MAX_SUM_STAGES],
            "overflow_counter": planner.counters.get(layer.overflows, -1),
        },
    }
    return fields, max(registers, 1)
