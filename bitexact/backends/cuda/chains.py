"""How a thread holds the registers of ordered sums: in which type, and how many abreast."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact.backends.cuda.kernel import Kernel
from bitexact.backends.selection import c_name
from bitexact.backends.sums import NEVER, largest_product
from bitexact.program import Convolution, Summation
from bitexact.steps import INT32, type_range

CHAIN_BYTES = 384  # of a thread's registers; more would leave too few threads to hide the loads
RUNS_AND_PIXELS = (8, 4), (4, 4), (4, 2), (4, 1)


@dataclass(frozen=True)
class Chain:
    summation: Summation
    word: np.dtype[Any]  # holds every sum
    product: np.dtype[Any]  # holds a product, before any steps on it
    run: int
    pixels: int

    def describe(self, kernel: Kernel) -> None:
        summation, stages = self.summation, self.summation.registers
        overflows = ", ".join(c_name(stage.overflow) for stage in stages)
        kernel.alias(chain_word=self.word, Product=self.product)
        kernel.define(STAGE_COUNT=len(stages), STAGE_OVERFLOWS=f"{{{overflows}}}")
        kernel.define(ONE_LANE=summation.lanes == 1, SKIPS_PADDING=summation.skips_padding)
        kernel.numbers(lanes=summation.lanes, order_free=summation.is_order_free)
        # A register that is wider than the word changes none of its values.
        low, high = type_range(self.word)
        kernel.lists(
            stage_lows=[max(stage.low, low) for stage in stages],
            stage_highs=[min(stage.high, high) for stage in stages],
            stage_products=[stage.products or NEVER for stage in stages],
        )


def plan_chain(layer: Convolution, summation: Summation, *, counted: bool) -> Chain:
    product = largest_product(layer)
    stepped = max(-summation.product.least, summation.product.most) if summation.product else product
    word = _type_holding(_largest_sum(summation, stepped, int(np.abs(layer.bias).max())))
    output_bytes = word.itemsize * (len(summation.registers) + (summation.lanes > 1) + counted)
    fitting = [
        (run, pixels)
        for run, pixels in RUNS_AND_PIXELS
        if run * pixels * output_bytes <= CHAIN_BYTES
        and (run == 4 or (layer.groups == 1 and layer.channels > 4 and not summation.product))
        and (pixels == 1 or not summation.skips_padding)
        and pixels <= layer.output.size // layer.channels // layer.weights.shape[0]
    ]
    return Chain(summation, word, _type_holding(product), *[*fitting, RUNS_AND_PIXELS[-1]][0])


def _largest_sum(summation: Summation, product: int, bias: int) -> int:
    """A bound on the size of whatever a register is asked to fit. Fitting makes nothing larger."""
    total = summation.order.size * product + bias
    if summation.is_order_free:
        return total
    largest, addend = 0, summation.lanes * product
    for register in summation.registers:
        reach = max(-register.low, register.high)
        largest, addend = max(largest, reach + max(addend, bias)), reach
    return min(largest, total)


def _type_holding(size: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if size <= INT32[1] else np.int64)
