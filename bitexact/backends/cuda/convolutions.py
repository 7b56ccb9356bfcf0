"""Plans a convolution: the fastest kernel that provably gives its sums, and that kernel's operands."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cuda.chains import plan_chain
from bitexact.backends.cuda.kernel import Kernel, PerStimulus, ceil_divide
from bitexact.backends.cuda.packing import Packer
from bitexact.backends.cuda.steps import StepWriter
from bitexact.backends.cuda.tiles import Hardware, choose_tile
from bitexact.backends.sums import first_and_last_bias, is_modular, ordered_taps, summation_of
from bitexact.backends.windows import window_fields
from bitexact.errors import ModelError
from bitexact.graph import Array, Shape
from bitexact.program import Convolution, Counter
from bitexact.steps import INT32, integer_range, type_range
from bitexact.views import Buffer, View

RUN = 4  # neighbouring channels that a thread finishes
PIXELS = 4  # and the pixels whose runs it finishes at once
WIDEST_DEPTHWISE_FILTER = 7  # a row of wider or sparser windows does not fit the registers
LONGEST_DEPTHWISE_STRIDE = 2

_BYTE = integer_range(8)


@dataclass(frozen=True)
class ConvolutionPlanner:
    layer: Convolution
    hardware: Hardware
    counters: Mapping[Counter, int]
    wanted: Container[Buffer]  # by the caller, or by another primitive
    packer: Packer

    def plan(self) -> Kernel:
        layer, window = self.layer, self.layer.window
        for axis in (0, 1):
            reach = layer.output.shape[1 + axis] * window.stride[axis] + window.span[axis]
            if max(reach, layer.input.shape[1 + axis]) + abs(window.pad_before[axis]) > INT32[1]:
                raise ModelError("a convolution's windows reach over 2^31 pixels, the limit on a GPU")
        if not is_modular(layer, counted=layer.overflows in self.counters) or not _pads_with_a_code(layer):
            return self._ordered()
        if (
            _reads_runs(layer)
            and layer.fixed_weights is not None
            and window.size[1] == window.span[1] <= WIDEST_DEPTHWISE_FILTER
            and window.stride[1] <= LONGEST_DEPTHWISE_STRIDE
        ):
            return self._depthwise()
        least, most = layer.weight_range
        if layer.groups == 1 and layer.input.dtype.itemsize == 1 and most - least < 256:
            return self._gemm(centre=0 if _BYTE[0] <= least and most <= _BYTE[1] else least - _BYTE[0])
        return self._ordered()

    def _gemm(self, centre: int) -> Kernel:
        layer, packer = self.layer, self.packer
        height, width, true_depth = layer.filter_shape
        depth = round_up(true_depth, 4)
        chunk = math.gcd(depth, 16)
        tile = choose_tile(
            self.hardware, layer.channels, height * width * depth, plain=chunk == 16 and not centre
        )
        length, channels = (
            round_up(height * width * depth, tile.depth),
            round_up(layer.channels, tile.columns),
        )
        rows, sets = self._problems()

        def blocks(stimuli: int) -> int:
            if isinstance(rows, PerStimulus):
                return ceil_divide(stimuli * rows.amount, tile.rows) * (channels // tile.columns)
            return (
                stimuli * layer.weights.shape[0] * ceil_divide(rows, tile.rows) * (channels // tile.columns)
            )

        kernel = Kernel("gemm", blocks, tile.threads, tile.shared_bytes)
        kernel.define(**tile.macros, USES_MMA=self.hardware.path == "mma", CHUNK=chunk, CENTRED=centre != 0)
        image = packer.deepened(layer, depth)
        self._describe(kernel, image).define_channel()
        # Chunks past the filter's end lie outside every image. The kernel reads ahead into them.
        taps = np.zeros(((length + tile.stages * tile.depth) // chunk, 4), np.int32)
        taps[:, 0] = INT32[0]
        used = _taps(layer, image.shape, (height, width, depth), np.arange(0, height * width * depth, chunk))
        taps[: len(used)] = used
        kernel.reads(taps, "taps")
        kernel.reads(packer.filter_rows(layer, centre, channels, depth, length), "weights")
        kernel.numbers(problem_rows=rows, sets=sets, tiles=length // tile.depth, weight_centre=centre)
        # Each spare product is the padding value times the centre.
        spare = length - math.prod(layer.filter_shape)
        self._describe_modular(kernel, excess=spare * layer.padding_value * centre)
        return kernel

    def _depthwise(self) -> Kernel:
        layer, window = self.layer, self.layer.window
        batch, height, width, channels = layer.output.shape
        threads = batch * height * ceil_divide(width, PIXELS) * (channels // RUN)
        kernel = Kernel.over("depthwise", threads)
        kernel.define(STRIDE=window.stride[1], FILTER_WIDTH=window.size[1])
        self._describe(kernel, self.packer.whole(layer.input)).define_channel()
        kernel.reads(self.packer.tap_rows(layer, np.arange(math.prod(window.size)), channels), "weights")
        kernel.numbers(
            rows=PerStimulus(batch * height), filter_height=window.size[0], row_dilation=window.dilation[0]
        )
        self._describe_modular(kernel)
        return kernel

    def _ordered(self) -> Kernel:
        layer, summation = self.layer, summation_of(self.layer)
        counted = layer.overflows in self.counters
        chain = plan_chain(layer, summation, counted=counted)
        channels, sets = round_up(layer.channels, chain.run), layer.weights.shape[0]
        rows = layer.output.size // layer.channels // sets
        kernel = Kernel.over("ordered", sets * ceil_divide(rows, chain.pixels) * channels // chain.run)
        steps = self._describe(kernel, self.packer.whole(layer.input), chain.run, chain.pixels)
        steps.define_function("product_steps", "product", summation.product)
        steps.define_channel()
        taps = _taps(layer, layer.input.shape, layer.filter_shape, summation.order, summation.restarts)
        kernel.reads(taps, "taps")
        kernel.reads(self.packer.tap_rows(layer, summation.order, channels), "weights")
        for name, bias in zip(
            ("first_bias", "last_bias"), first_and_last_bias(layer, summation), strict=True
        ):
            kernel.reads(bias.astype(chain.word), name)
        kernel.define(GROUPED=layer.groups > 1, PADDED=_reads_padding(layer), COUNTED=counted)
        kernel.define(READS_RUNS=_reads_runs(layer))
        kernel.numbers(
            problems=PerStimulus(sets),
            problem_rows=rows,
            sets=self._problems()[1],
            tap_count=len(taps),
            group_inputs=layer.filter_shape[2],
            group_outputs=layer.channels // layer.groups,
            counters=len(self.counters),
        )
        kernel.numbers("int32_t", input_offset=layer.input_offset)
        kernel.counts(layer.overflows, self.counters, "overflows")
        chain.describe(kernel)
        return kernel

    def _problems(self) -> tuple[int | PerStimulus, int | PerStimulus]:
        """How many consecutive pixels share a set of weights, and after how many sets these repeat."""
        layer, sets = self.layer, self.layer.weights.shape[0]
        rows = layer.output.size // layer.channels // sets
        if layer.fixed_weights is not None:
            return PerStimulus(rows), 1
        return rows, sets if layer.weights.is_constant else PerStimulus(sets)

    def _describe(self, kernel: Kernel, image: View, run: int = RUN, pixels: int = PIXELS) -> StepWriter:
        """What window.cuh and finish.cuh need."""
        layer = self.layer
        kernel.define(RUN=run, PIXELS=pixels)
        kernel.alias(Input=image.dtype, Output=layer.output.dtype, Accumulator=layer.accumulators.dtype)
        kernel.reads(image, "input")
        kernel.reads(np.full(run, layer.padding_value).astype(image.dtype), "padding_run")
        keeps_sums = layer.accumulators.buffer in self.wanted
        is_raw = layer.output.buffer is layer.accumulators.buffer
        keeps_output = layer.output.buffer in self.wanted and not is_raw
        kernel.argument("Accumulator *", layer.accumulators if keeps_sums else 0, "accumulators")
        kernel.argument("Output *", layer.output if keeps_output else 0, "output")
        kernel.numbers(**window_fields(image.shape, layer.output.shape, layer.window))
        kernel.numbers(output_channels=layer.channels, output_size=layer.output.size)
        kernel.numbers("int32_t", padding_value=layer.padding_value)
        steps = StepWriter(kernel, layer.channels)
        steps.define_function("output_steps", "load", layer.result)
        return steps

    def _describe_modular(self, kernel: Kernel, excess: int = 0) -> None:
        summation = self.layer.summation
        low, high = (summation.registers[0].low, summation.registers[0].high) if summation else INT32
        kernel.define(WRAPS=(low, high) != INT32)
        kernel.numbers("int32_t", low=low, high=high)
        kernel.reads(self.packer.starts(self.layer, excess), "starts")


def _pads_with_a_code(layer: Convolution) -> bool:
    lowest, highest = type_range(layer.input.dtype)
    return lowest <= layer.padding_value <= highest


def _reads_runs(layer: Convolution) -> bool:
    """Whether each run of outputs multiplies a run of inputs, which one load can read."""
    depthwise = layer.groups == layer.channels == layer.input.shape[3]
    return depthwise and layer.channels % RUN == 0 and _pads_with_a_code(layer)


def _reads_padding(layer: Convolution) -> bool:
    window = layer.window
    return any(
        before > 0 or (outputs - 1) * stride + span - before > inputs
        for inputs, outputs, stride, span, before in zip(
            layer.input.shape[1:3],
            layer.output.shape[1:3],
            window.stride,
            window.span,
            window.pad_before,
            strict=True,
        )
    )


def _taps(
    layer: Convolution, image: Shape, filter_shape: Shape, order: Array, restarts: Array | None = None
) -> Array:
    """A Tap for each place in the order."""
    places = ordered_taps(
        filter_shape, layer.window, order, np.zeros_like(order) if restarts is None else restarts
    )
    row, column = places[:, :2].T.astype(np.int64)
    offsets = (row * image[2] + column) * image[3] + order % filter_shape[2]
    return np.column_stack([places, offsets.astype(np.int32)])
