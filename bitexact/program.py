"""What a back end runs: a list of three integer primitives. It knows no framework and no target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bitexact.graph import Array, Shape, Tensor, greatest, least
from bitexact.steps import Value, in_order
from bitexact.views import Buffer, View

Pair = tuple[int, int]  # rows, then columns


@dataclass(frozen=True, eq=False)
class Counter:
    """A total for each stimulus. With a `refusal`, any count makes the run fail with that message."""

    refusal: str | None = None


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pad_before: Pair = (0, 0)
    spacing: Pair = (1, 1)  # a promise that only every so many rows and columns hold more than padding

    @property
    def span(self) -> Pair:
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1


@dataclass(frozen=True, eq=False)
class Map:
    """output = result, element by element: copies, tables and steps. Each count adds up a value of 0 or 1."""

    output: View
    result: Value
    counts: tuple[tuple[Counter, Value], ...] = ()

    @cached_property
    def values(self) -> list[Value]:
        return in_order([self.result, *(flag for _, flag in self.counts)])

    @cached_property
    def reads(self) -> list[Buffer]:
        return [buffer for value in self.values if value.view for buffer in value.view.buffers]

    @property
    def writes(self) -> list[Buffer]:
        return [self.output.buffer]


@dataclass(frozen=True, eq=False)
class Reduction:
    """The sum, maximum or arg_max of each channel, over the part of a window inside a dense NHWC input."""

    output: View
    input: View
    reducer: str
    window: Window

    @property
    def reads(self) -> list[Buffer]:
        return [self.input.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return [self.output.buffer]


@dataclass(frozen=True)
class Register:
    """Holds a running sum. A partial one spills into the next register after so many products."""

    low: int
    high: int
    overflow: str
    products: int | None = None


@dataclass(frozen=True, eq=False)
class Summation:
    """How products are added where that is not simply exact.

    Groups of `lanes` products are summed exactly, and added to the first register. The last register is the
    accumulator, which alone takes the bias.
    """

    registers: tuple[Register, ...]
    order: Array  # indices into one output channel's flattened weights
    restarts: Array  # for each place in the order, whether groups and partial sums end before it
    lanes: int = 1
    bias_last: bool = False
    skips_padding: bool = False
    product: Value | None = None  # steps on each product, which is their only leaf that is a "product"

    @property
    def is_order_free(self) -> bool:
        """Wraps on the way cancel, so such a sum is one group, and is fitted once, with its bias."""
        return [register.overflow for register in self.registers] == ["wrap"]


@dataclass(frozen=True, eq=False)
class Convolution:
    """Sums (input - input_offset) * weight over a window of a dense NHWC input, in groups of channels.

    A matrix product has a 1x1 window, and a depthwise layer one group for each input channel. There is one
    set of weights, or one for each image. `result` loads `accumulator` and nothing else, and a back end
    stores `accumulators` only if something else reads them too.
    """

    output: View
    input: View
    weights: View  # dense [set, output channel, row, column, input channel of the group]
    weight_range: tuple[int, int]
    bias: Array
    window: Window
    input_offset: int
    padding_value: int
    summation: Summation | None  # None if nothing can overflow
    accumulators: View
    accumulator: Value
    result: Value
    overflows: Counter = field(default_factory=Counter)  # of outputs whose sum any register changed

    @property
    def channels(self) -> int:
        return self.weights.shape[1]

    @property
    def filter_shape(self) -> Shape:
        return self.weights.shape[2:]

    @property
    def groups(self) -> int:
        return self.input.shape[3] // self.filter_shape[2]

    @cached_property
    def fixed_weights(self) -> Array | None:
        """The weights, if they are one constant set."""
        return self.weights.constant()[0] if self.weights.is_constant and self.weights.shape[0] == 1 else None

    @property
    def reads(self) -> list[Buffer]:
        return [self.input.buffer, self.weights.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return [self.output.buffer, self.accumulators.buffer]


@dataclass(frozen=True, eq=False)
class HostCall:
    """Float work around the integer layers: a NumPy function of one stimulus's dense inputs.

    No back end sees one: a program is split at each.
    """

    output: View
    inputs: tuple[View, ...]
    function: Callable[..., Array]

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [self.output.buffer]


Primitive = Map | Reduction | Convolution | HostCall


@dataclass(frozen=True, eq=False)
class State:
    """What a run leaves in `after`, the next one finds in `before`."""

    before: View
    after: View
    initial: Array


@dataclass(frozen=True, eq=False)
class Program:
    """Inputs and outputs are dense. Only the listed counters are kept."""

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    primitives: tuple[Primitive, ...]
    counters: tuple[Counter, ...] = ()
    states: tuple[State, ...] = ()

    def needed_primitives(self) -> list[Primitive]:
        """Those that an output or a counter depends on."""
        needed, counters = {view.buffer for view in self.outputs}, set(self.counters)
        kept = []
        for primitive in reversed(self.primitives):
            counts = [counter for counter, _ in primitive.counts] if isinstance(primitive, Map) else []
            counts += [primitive.overflows] if isinstance(primitive, Convolution) else []
            if primitive.output.size and (
                needed.intersection(primitive.writes) or counters.intersection(counts)
            ):
                needed.update(primitive.reads)
                kept.append(primitive)
        return kept[::-1]


@dataclass(frozen=True, eq=False)
class Operand:
    """Constants that hardware is loaded with."""

    values: Array
    bits: int
    signed: bool

    @classmethod
    def of(cls, values: Array) -> "Operand":
        return cls(values, 8 * values.dtype.itemsize, values.dtype.kind != "u")

    @classmethod
    def at_least(cls, bits: int, values: Array, signed: bool = True) -> "Operand":
        """Integers in `bits`, or in as many more as they need."""
        low, high = (int(least(values)), int(greatest(values))) if values.size else (0, 0)
        signed = signed or low < 0
        needed = max(high, ~low).bit_length() + signed
        return cls(np.asarray(values, np.int64), max(bits, needed), signed)


@dataclass(eq=False)
class Layer:
    """What one operator became, and where a trace finds its inner values."""

    index: int
    operator: str
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    operands: dict[str, Operand] = field(default_factory=dict)
    clamp: Pair | None = None
    macs: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the target's, if it has MACs
    bit_exact: bool = True  # False from a float reduction or a libm function on
    accumulator_bits: int | None = None
    accumulator_range: Pair | None = None  # of the exact sum at any point, whatever the width
    accumulators: View | None = None
    accumulator_overflows: Counter | None = None
    before_clamp: Value | None = None
    computed_as: Callable[[View], View] | None = None  # the output's arrangement there, if it is another
    wrapped: list[Value] = field(default_factory=list)  # each is 1 where a step wrapped
    saturated: list[Value] = field(default_factory=list)

    @property
    def accumulator_bits_needed(self) -> int | None:
        """The narrowest accumulator that no input can overflow."""
        if self.accumulator_range is None:
            return None
        return max(self.accumulator_range[1], ~self.accumulator_range[0]).bit_length() + 1

    def describe(self) -> dict[str, Any]:
        described: Mapping[str, Any] = {
            "index": self.index,
            "operator": self.operator,
            "inputs": [tensor.describe() for tensor in self.inputs],
            "outputs": [tensor.describe() for tensor in self.outputs],
            "options": self.options,
            "bit_exact": self.bit_exact,
            "clamp": self.clamp and list(self.clamp),
            "accumulator_range": self.accumulator_range and list(self.accumulator_range),
        }
        return {key: value for key, value in described.items() if value is not None}
