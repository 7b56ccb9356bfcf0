"""Turns a program into a list of launches. It needs no device."""

from collections.abc import Iterator
from dataclasses import replace

from bitexact.backends.cpu import evaluate
from bitexact.backends.cuda.convolutions import ConvolutionPlanner
from bitexact.backends.cuda.kernel import Kernel
from bitexact.backends.cuda.maps import plan_map
from bitexact.backends.cuda.packing import Packer
from bitexact.backends.cuda.reductions import plan_reduction
from bitexact.backends.cuda.tiles import Hardware
from bitexact.backends.rewrites import prepared_primitives
from bitexact.program import Convolution, Map, Program, Reduction


def plan_kernels(program: Program, hardware: Hardware) -> list[Kernel]:
    primitives = list(prepared_primitives(program, evaluate))
    wanted = {view.buffer for view in program.outputs}.union(*(primitive.reads for primitive in primitives))
    counters = {counter: index for index, counter in enumerate(program.counters)}

    def plan(primitive: Map | Reduction | Convolution) -> Iterator[Kernel]:
        packer = Packer()
        if isinstance(primitive, Map):
            kernel = plan_map(primitive, counters)
        elif isinstance(primitive, Reduction):
            kernel = plan_reduction(replace(primitive, input=packer.whole(primitive.input)))
        else:
            kernel = ConvolutionPlanner(primitive, hardware, counters, wanted, packer).plan()
        for preparation in packer.primitives:
            yield from plan(preparation)
        yield kernel

    return [kernel for primitive in primitives for kernel in plan(primitive)]
