"""One output of a layer over a batch: the places that need a cause, and what is known of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bitexact.compare.emulation import causes
from bitexact.compare.emulation.causes import FLOAT32_ERROR, Evidence
from bitexact.compare.emulation.floats import Call, coding
from bitexact.compare.emulation.replay import Replay, Unrounded, Unrounder
from bitexact.graph import Array, Tensor
from bitexact.steps import type_range
from bitexact.views import View

OTHER_FLOAT_OPERATIONS = 16  # besides its sum: to dequantize, to quantize, and a libm function's error


@dataclass
class Output:
    number: int
    tensor: Tensor
    view: View
    call: Call | None  # of the float operator, in float64
    replay: Replay
    integer: Array
    emulated: Array
    replayed: Array
    places: Array  # flat, over the whole batch
    wrong: Array  # for each place, whether a kernel differs from the replay

    def __post_init__(self) -> None:
        self.stimuli, self.within = np.divmod(self.places, max(self.view.size, 1))

    def of(self, values: Array) -> Array:
        return values.take(self.places if len(values) > 1 else self.within)

    @cached_property
    def unrounded(self) -> Unrounded:
        return Unrounder(self.replay, type_range(self.tensor.dtype)).at(self.view, self.stimuli, self.within)

    @cached_property
    def evidence(self) -> Evidence:
        assert self.call
        call, layer = replace(self.call, states=dict(self.call.states)), self.call.layer
        sums = magnitudes = None
        scales, zero_points = coding(layer.outputs[self.number], "float64")
        operations = (layer.terms + OTHER_FLOAT_OPERATIONS) * FLOAT32_ERROR
        if layer.exact_at:
            sums, magnitudes, units = layer.exact_at(call.tensors, self.stimuli, self.within)
            exact = np.asarray(call.activated(sums * units)) / scales + zero_points
            error: Array | float = operations * magnitudes * units / scales
        else:
            exact = self.of(np.asarray(layer.reals(call)[self.number]) / scales + zero_points)
            # The exact value is the same operations in float64, so only their precision parts the two.
            error = np.inf
            if self.tensor.dtype.kind == "f":
                sizes = [np.abs(call.real(position)) for position in layer.inputs]
                largest = max(float(size[np.isfinite(size)].max(initial=0)) for size in sizes)
                error = operations * (np.abs(exact) * (1 + largest) + largest) + np.finfo(np.float32).tiny
        if self.tensor.dtype.kind != "f":
            exact = causes.saturated(exact, self.tensor.dtype)
        return Evidence(self.of(self.integer), self.of(self.emulated), exact, error, sums, magnitudes)
