"""Plans a convolution: packs its weights, and gathers its staging, sums, tasks and finish."""

import math
from dataclasses import dataclass

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu import winograd
from bitexact.backends.cpu.instructions import NO_STEPS, assemble
from bitexact.backends.cpu.memory import NOWHERE, Fields, Memory, code_of
from bitexact.backends.cpu.packing import Strips, Units
from bitexact.backends.cpu.plan import WORTH_THREADS, Planned, Planner, register_bytes
from bitexact.backends.cpu.rescale import form_code, rescale_strips
from bitexact.backends.cpu.staging import Staging, task_fields
from bitexact.backends.cpu.sums import WIDE_SUMS, SumKernel, choose_sum, sum_fields
from bitexact.backends.rescale import chain_to, fold_rescale
from bitexact.backends.windows import window_fields
from bitexact.program import Convolution, Map
from bitexact.steps import type_range
from bitexact.views import Buffer, View

OVERREAD_BYTES = 1024  # spare lanes read past a band's end
NO_WINOGRAD = dict.fromkeys(("pieces", "piece_count", "position_pitch", "transformed_at", "sums_at"), 0)


@dataclass(frozen=True)
class PackedConvolution:
    """A convolution with its kernel chosen, and its weights laid out for that kernel."""

    layer: Convolution
    kernel: SumKernel
    staging: Staging
    strips: Strips
    units: Units
    weights: View

    @property
    def reads(self) -> list[Buffer]:
        return [self.layer.input.buffer, self.weights.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return self.layer.writes


def pack_convolution(layer: Convolution, *, counted: bool, byte_inputs: int) -> list[Map | PackedConvolution]:
    """A dense unit is neighbouring elements of a row; a depthwise one, an element of neighbouring rows."""
    depthwise = 1 < layer.groups == layer.channels and layer.filter_shape[2] == 1
    strips = Strips(layer.channels, 1 if depthwise else layer.groups)
    kernel = choose_sum(layer, depthwise=depthwise, counted=counted, byte_inputs=byte_inputs)
    staging, order = Staging(layer, kernel, depthwise), kernel.summation.order
    if kernel.code == c.BX_SUM_WINOGRAD:
        flat = View.of(winograd.transformed_weights(layer)[None])
        order = np.arange(flat.shape[2])
        continues = order > 0
    else:
        flat = layer.weights.reshape((*layer.weights.shape[:2], order.size))
        row, column, items = staging.tap_places()
        adjacent = (np.diff(row) == 1) & (np.diff(column) == 0) if depthwise else np.diff(items) == 1
        continues = np.append(False, adjacent & ~kernel.group_ends[:-1])
    units, packers = Units.of(continues, kernel.unit_width), list[Map]()
    if layer.fixed_weights is None:
        weights, packers = units.pack_at_run_time(flat, order, strips, kernel.weight_type)
    elif kernel.weight_centres is not None:
        centred, more_strips = strips.centred(flat.constant()[0], kernel.weight_centres)
        weights = units.pack(centred, order, more_strips, kernel.weight_type)
    else:
        stored = np.int8 if kernel.widens_weights else kernel.weight_type
        weights = units.pack(flat.constant()[0], order, strips, stored)
    return [*packers, PackedConvolution(layer, kernel, staging, strips, units, weights)]


def plan_convolution(
    packed: PackedConvolution, planner: Planner, *, keeps_output: bool, keeps_sums: bool
) -> Planned:
    layer, kernel, staging, strips = packed.layer, packed.kernel, packed.staging, packed.strips
    memory, unit_count = planner.memory, packed.units.first_taps.size
    staged = staging.fields(memory, packed.units)
    sums, sum_registers = sum_fields(layer, kernel, strips, planner)
    finish, finish_registers = _finish_fields(layer, kernel, strips, planner, keeps_output)
    work = layer.output.size * (math.prod(layer.filter_shape) * kernel.cost + 0.2)
    threads = planner.threads if work > WORTH_THREADS else 1
    tasks = task_fields(staging, staged["staged_span"], strips, threads, work)

    staged_at, rows = register_bytes(max(sum_registers, finish_registers)), tasks["band_rows"]
    staged_rows = (rows - 1) * layer.window.stride[0] + staged["staged_span"]
    scratch_size = round_up(staged_at + staged_rows * staging.row_bytes + OVERREAD_BYTES)
    if kernel.code == c.BX_SUM_WINOGRAD:
        units, scratch_size = winograd.fields(layer, memory, staging.width, rows, scratch_size)
    else:
        units = _unit_fields(packed, memory, rows)
    plain_sums = kernel.code in (c.BX_SUM_BYTES, c.BX_SUM_WORDS) and not (sums["wrap_shift"] or keeps_sums)
    centres, totals_at = kernel.weight_centres, scratch_size
    if centres is not None:
        plain_sums, scratch_size = False, totals_at + rows * layer.output.shape[2] * c.BX_STRIP * 4
    fields = {
        "may_join_strips": plain_sums and layer.groups == 1 and finish["finish"] == c.BX_FINISH_RESCALE,
        "weight_centres": 0 if centres is None else memory.address(strips.lay_out(centres)),
        "totals_at": totals_at,
        "input": memory.place(layer.input),
        "accumulators": memory.place(layer.accumulators) if keeps_sums else NOWHERE,
        "accumulator_item_size": layer.accumulators.dtype.itemsize,
        "window": window_fields(layer.input.shape, layer.output.shape, layer.window),
        "depthwise": staging.depthwise,
        "output_channels": layer.channels,
        "weights": memory.place(packed.weights),
        "widens_weights": kernel.widens_weights,
        "image_weights": strips.count * unit_count * c.BX_STRIP if layer.weights.shape[0] > 1 else 0,
        "strips": memory.address(staging.strip_table(strips)),
        "strip_count": strips.count,
        "staged_at": staged_at,
        "unit_count": unit_count,
        "unit_checks": 0,
        "winograd": NO_WINOGRAD,
        **staged,
        **units,
        **sums,
        **finish,
        **tasks,
    }
    task_count = layer.input.shape[0] * tasks["bands"] * tasks["strip_blocks"]
    return Planned(c.BX_CONVOLUTION, c.pack_convolution(fields), task_count, work, scratch_size)


def _unit_fields(packed: PackedConvolution, memory: Memory, rows: int) -> Fields:
    """Where the units of a window, and the windows of a band of so many rows, lie in the staged input."""
    kernel, staging, first_taps = packed.kernel, packed.staging, packed.units.first_taps
    last_taps = np.append(first_taps[1:], kernel.summation.order.size) - 1
    segments = [*range(0, first_taps.size, kernel.segment_units or first_taps.size), first_taps.size]
    offsets = staging.tap_places()[2][first_taps] * staging.item_size
    return {
        "unit_offsets": memory.address(offsets.astype(np.int32)),
        "unit_checks": memory.address(kernel.group_ends[last_taps]),
        "segments": memory.address(np.array(segments, np.int32)),
        "segment_count": len(segments) - 1,
        "corners": memory.address(staging.corners(rows)),
    }


def _finish_fields(
    layer: Convolution, kernel: SumKernel, strips: Strips, planner: Planner, keeps_output: bool
) -> tuple[Fields, int]:
    memory, dtype = planner.memory, layer.output.dtype
    finish, folded, steps, registers = c.BX_FINISH_NOTHING, None, NO_STEPS, 1
    if keeps_output:
        chain = chain_to(layer.result)
        to_bytes = dtype.itemsize == 1 and layer.result.within(*type_range(dtype))
        if kernel.code not in WIDE_SUMS and to_bytes and chain[0] is layer.accumulator:
            folded = fold_rescale(chain)
        if folded:
            finish = c.BX_FINISH_RESCALE
        else:
            finish = c.BX_FINISH_STEPS
            steps, registers = assemble(
                memory,
                [layer.accumulator],
                layer.result,
                by_strip=strips.lay_out,
                lent_inputs=True,
                output=dtype,
            )
    fields = {
        "output": memory.place(layer.output) if keeps_output else NOWHERE,
        "output_type": code_of(dtype.name),
        "output_item_size": dtype.itemsize,
        "finish": finish,
        "rescales": memory.address(rescale_strips(folded, strips.lay_out)) if folded else 0,
        "rescale_form": form_code(folded) if folded else 0,
        "steps": steps,
    }
    return fields, registers
