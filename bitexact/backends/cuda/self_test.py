"""Admits a device only after each kind of kernel has given the CPU's answers on it."""

from collections.abc import Hashable

import numpy as np

from bitexact import steps
from bitexact.backends.cpu import CpuExecutable, choose_path
from bitexact.backends.cuda.device import Device
from bitexact.backends.cuda.executable import CudaExecutable
from bitexact.errors import DeviceError
from bitexact.graph import Array
from bitexact.program import (
    Convolution,
    Counter,
    Map,
    Primitive,
    Program,
    Reduction,
    Register,
    Summation,
    Window,
)
from bitexact.views import View

STIMULI = 2

_admitted: dict[Hashable, Device] = {}


def admitted_device() -> Device:
    """The current device. Its first use in a process runs the test."""
    device = Device()
    if device.identity not in _admitted:
        _check(device)
        _admitted[device.identity] = device
    return _admitted[device.identity]


def known_answer_program() -> tuple[Program, list[str], list[Array]]:
    """A program, a name for each of its outputs, and stimuli."""
    rng = np.random.default_rng(0)
    signed, unsigned = View.new((1, 5, 7, 128), np.int8), View.new((1, 5, 7, 12), np.uint8)
    reals = View.new((64,), np.float32)
    layers = {
        "a large matrix product": _convolution(rng, signed, 250, 128),
        "a medium matrix product": _convolution(rng, signed, 50, 128),
        "a shallow matrix product": _convolution(rng, signed.reshape((1, 20, 28, 8)), 9, 8),
        "a matrix product of unsigned codes": _convolution(rng, unsigned, 20, 12, least_weight=-200),
        "a depthwise layer": _convolution(rng, signed, 128, 1),
        "a saturating depthwise layer": _convolution(rng, unsigned, 12, 1, summation=_saturating(9, lanes=1)),
        "a saturating sum": _convolution(rng, unsigned, 6, 12, summation=_saturating(9 * 12, lanes=2)),
    }
    rows, window = signed.reshape((1, 35, 128, 1)), Window((1, 128))
    # The smallest inputs and products are subnormal, and so vanish if the compiler flushes them.
    product = steps.float_step("multiply", steps.load(reals), steps.constant(np.float32(1 / 3)), "float32")
    is_nonzero, counter = steps.differs(product, steps.constant(0.0)), Counter()
    primitives: dict[str, Primitive] = {
        **layers,
        "a reduction": Reduction(View.new((1, 35, 1, 1), np.int32), rows, "arg_max", window),
        "float steps": Map(View.new(reals.shape, np.float32), product, ((counter, is_nonzero),)),
    }
    outputs = {name: primitive.output for name, primitive in primitives.items()}
    outputs |= {f"the accumulators of {name}": layer.accumulators for name, layer in layers.items()}
    counters = counter, layers["a saturating sum"].overflows
    program = Program(
        (signed, unsigned, reals), tuple(outputs.values()), tuple(primitives.values()), counters
    )
    stimuli = [rng.integers(0, 256, (STIMULI, *view.shape)).astype(view.dtype) for view in (signed, unsigned)]
    magnitudes = 2.0 ** np.linspace(-150, 20, reals.size)
    return program, list(outputs), [*stimuli, (rng.random((STIMULI, 1)) * magnitudes).astype(np.float32)]


def _saturating(taps: int, lanes: int) -> Summation:
    return Summation(
        (Register(-(2**15), 2**15 - 1, "saturate"),), np.arange(taps), np.zeros(taps, bool), lanes
    )


def _convolution(
    rng: np.random.Generator,
    image: View,
    channels: int,
    depth: int,
    least_weight: int = -128,
    summation: Summation | None = None,
) -> Convolution:
    weight_range = least_weight, least_weight + 255
    weights = rng.integers(*weight_range, (1, channels, 3, 3, depth), np.int16, endpoint=True)
    accumulators = View.new((*image.shape[:3], channels), np.int32)
    accumulator = steps.load(accumulators, (-(2**27), 2**27))
    scaled = steps.shift_right(accumulator * rng.integers(2**30, 2**31, channels), 31, "ties-up")
    return Convolution(
        output=View.new(accumulators.shape, np.int8),
        input=image,
        weights=View.of(weights),
        weight_range=weight_range,
        bias=rng.integers(-9999, 9999, channels),
        window=Window((3, 3), pad_before=(1, 1)),
        input_offset=5,
        padding_value=5,
        summation=summation,
        accumulators=accumulators,
        accumulator=accumulator,
        result=steps.clamp(steps.shift_right(scaled, 11, "ties-away") + 3, -128, 127),
    )


def _check(device: Device) -> None:
    program, names, stimuli = known_answer_program()
    outputs, counters = CudaExecutable(program, device).run(stimuli, STIMULI)
    right_outputs, right_counters = CpuExecutable(program, choose_path(None), 1).run(stimuli, STIMULI)
    results = zip(
        [*names, "the counters"], [*outputs, counters], [*right_outputs, right_counters], strict=True
    )
    if wrong := [name for name, actual, right in results if actual.tobytes() != right.tobytes()]:
        raise DeviceError(
            f"this GPU (sm_{device.architecture}, {device.hardware.path}) failed its self-test, so it "
            f"will not be used: it differs from the CPU in {', '.join(wrong)}; please report this"
        )
