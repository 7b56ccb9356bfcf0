"""How a target sums one layer's products, and the provable range of those sums."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bitexact.errors import TargetError
from bitexact.graph import Array, Shape
from bitexact.lowering.builder import LayerBuilder
from bitexact.lowering.datapath import Datapath, register_limits
from bitexact.program import Pair, Register, Summation
from bitexact.steps import Value
from bitexact.target.schema import Settings
from bitexact.views import View


@dataclass(frozen=True)
class Sums:
    summation: Summation | None
    low: Array  # of the finished accumulator, for each channel
    high: Array


def plan_sums(
    layer: LayerBuilder,
    weights: View,
    weight_range: Pair,
    bias: Array,
    inputs: Pair,
    padded_input: int,
    shape: Shape,
) -> Sums:
    """`inputs` is the range of the other factor of each product, which is `padded_input` at a padded tap.

    `shape` is the output's.
    """
    settings, taps = layer.settings, math.prod(weights.shape[2:])
    _check_order(settings)
    inputs = min(inputs[0], padded_input, 0), max(inputs[1], padded_input, 0)
    extremes = [weight * factor for weight in weight_range for factor in inputs]
    exact = Value("product", low=min(extremes), high=max(extremes))
    # Traces count what happens to outputs, not to single products.
    datapath = Datapath(layer, {}, bias.size, math.prod(shape) * taps, counted=False)
    product = datapath.run(exact, settings["accumulator.product_steps"], "accumulator.product_steps")
    steps_on_product = product is not exact
    if steps_on_product or not weights.is_constant:
        sums = product * taps
        low, high = np.minimum(sums.low, 0), np.maximum(sums.high, 0)
    else:
        flat = weights.constant().reshape(-1, bias.size, taps)
        wide = np.int32 if taps * max(-weight_range[0], weight_range[1]) < 2**31 else np.int64
        total, magnitude = (
            np.einsum("sct->sc", terms, dtype=wide).astype(np.int64) for terms in (flat, np.abs(flat))
        )
        positive, negative = (total + magnitude) // 2, (total - magnitude) // 2
        low = (positive * inputs[0] + negative * inputs[1]).min(axis=0)
        high = (positive * inputs[1] + negative * inputs[0]).max(axis=0)
    if max(-int(low.min()), int(high.max()), -int(bias.min()), int(bias.max())) >= 2**61:
        raise TargetError("accumulator: a sum could pass the 64 bits that the kernels hold")

    bias_last = settings["accumulator.bias"] == "last"

    def reach(low: Array, high: Array) -> tuple[int, int]:
        lowest, highest = (np.minimum(bias, 0), np.maximum(bias, 0)) if bias_last else (bias, bias)
        return int((low + lowest).min()), int((high + highest).max())

    layer.record.accumulator_bits = settings["accumulator.bits"]
    layer.record.accumulator_range = reach(low, high)

    partials = _partial_sums(settings)
    overflowing = [
        partial
        for partial in partials
        if max(int(low.min()), (partial.products or 0) * product.least) < partial.low
        or min(int(high.max()), (partial.products or 0) * product.most) > partial.high
    ]
    if any(partial.overflow == "wrap" for partial in overflowing):
        # A wrapped partial sum can have either sign, whatever its products were.
        farthest = min(taps * max(-partial.low for partial in partials), 2**61)
        low, high = np.full_like(low, -farthest), np.full_like(high, farthest)

    accumulator = Register(*register_limits(settings["accumulator.bits"], settings["accumulator.overflow"]))
    lowest, highest = reach(low, high)
    fits = accumulator.low <= lowest and highest <= accumulator.high
    low, high = (low + bias, high + bias) if fits else (np.array(accumulator.low), np.array(accumulator.high))
    skips_padding = settings["accumulator.padding"] == "skip"
    if fits and not overflowing and not steps_on_product and not (skips_padding and padded_input):
        return Sums(None, low, high)
    order, restarts = _order(settings, weights.shape[2:])
    summation = Summation(
        (*partials, accumulator),
        order,
        restarts,
        settings["accumulator.lanes"],
        bias_last,
        skips_padding=skips_padding,
        product=product if steps_on_product else None,
    )
    if summation.is_order_free:
        summation = replace(summation, restarts=np.zeros_like(restarts), lanes=order.size, bias_last=False)
    return Sums(summation, low, high)


def _partial_sums(settings: Settings) -> list[Register]:
    registers, inner = [], settings["accumulator.lanes"]
    for place, partial in enumerate(settings["accumulator.partial_sums"]):
        if partial["products"] % inner:
            raise TargetError(
                f"accumulator.partial_sums[{place}].products: it must be a multiple of the {inner} "
                f"that arrive at a time; the nearest is {max(round(partial['products'] / inner), 1) * inner}"
            )
        inner = partial["products"]
        registers.append(Register(*register_limits(partial["bits"], partial["overflow"]), inner))
    return registers


def _order(settings: Settings, window: Shape) -> tuple[Array, Array]:
    nesting, block, restart = (
        settings[f"accumulator.{key}"] for key in ("order", "channel_block", "restart")
    )
    row, column, channel = np.indices(window).reshape(3, -1)
    blocks, channel = np.divmod(channel, window[2] if block == "none" else block)
    coordinates = {"block": blocks, "row": row, "column": column, "channel": channel}
    keys = np.stack([coordinates[axis] for axis in nesting])
    order = np.lexsort(keys[::-1])
    watched = keys[: 0 if restart == "never" else nesting.index(restart) + 1, order]
    return order, np.asarray(np.diff(watched, prepend=watched[:, :1]).any(axis=0))


def _check_order(settings: Settings) -> None:
    nesting, restart = settings["accumulator.order"], settings["accumulator.restart"]
    if ("block" in nesting) == (settings["accumulator.channel_block"] == "none"):
        raise TargetError(
            'accumulator.order: it lists "block" if, and only if, accumulator.channel_block is set'
        )
    if restart not in ("never", *nesting):
        raise TargetError(f"accumulator.restart: '{restart}' is not in accumulator.order")
