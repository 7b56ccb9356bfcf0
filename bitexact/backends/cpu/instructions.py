"""Assembles a step graph for the step machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import Fields, Memory, code_of
from bitexact.backends.cpu.narrowing import (
    is_float32,
    is_int32,
    narrowed,
    runs_narrow,
    split_at_bytes,
    worth_folding,
)
from bitexact.backends.cpu.plan import register_bytes
from bitexact.backends.cpu.rescale import ByStrip, form_code, rescale_strips
from bitexact.backends.selection import Instruction, constant_words, select
from bitexact.steps import Value, constant, in_order

NO_STEPS: Fields = {
    "instructions": 0,
    "length": 0,
    "position_register": -1,
    "result": {"base": c.BX_BASE_REGISTERS, "offset": 0, "row_stride": 0, "strip_size": 0},
    "narrow_inputs": False,
    "narrow_result": False,
    "last_rescales": 0,
    "last_form": 0,
}

Held = tuple[Value, bool]  # a value, and whether it is held in 32 bits


@dataclass(frozen=True)
class _Line:
    instruction: Instruction
    narrow: bool
    operands: Sequence[Held]
    result: Held | int  # or a counter


def assemble(
    memory: Memory,
    inputs: Sequence[Value],
    result: Value,
    counts: Sequence[tuple[int, Value]] = (),
    by_strip: ByStrip = lambda values: np.full((1, c.BX_STRIP), values),
    *,
    wide_ends: bool = False,
    lent_inputs: bool = False,
    output: DTypeLike = np.float64,
) -> tuple[Fields, int]:
    """The steps, and the number of registers that they need. Inputs arrive in the first registers.

    With `wide_ends`, the inputs and the result are int64 even where int32 would do. `lent_inputs` are
    never overwritten. A float result is a double, unless the `output` is float32.
    """
    # Results and counts are read from registers, where constants do not lie.
    result, *flags = (
        Value("add", (value, constant(0)), value.low, value.high, precision=value.precision)
        if value.is_constant and value not in inputs
        else value
        for value in (result, *(flag for _, flag in counts))
    )
    positions = [(value, False) for value in in_order([*flags, result]) if value.operation == "position"]
    result, *flags = narrowed([result, *flags], inputs)
    instructions = select(inputs, [*flags, result], worth_folding=worth_folding)
    result, last_rescale = split_at_bytes(result, instructions, inputs, np.dtype(output))
    instructions = _needed(instructions, [*flags, result])
    narrow = {value: runs_narrow(value, instruction) for value, instruction in instructions.items()}
    wanted = {
        operand
        for value, instruction in instructions.items()
        if narrow[value]
        for operand in instruction.operands
    }
    wanted |= {result} if is_int32(result) or is_float32(result) else set()
    arrivals = [
        (value, not wide_ends and index < 63 and value in wanted) for index, value in enumerate(inputs)
    ]
    registers: dict[Held, int] = {arrival: index for index, arrival in enumerate(arrivals)}
    registers |= dict.fromkeys(positions, len(inputs))

    lines: list[_Line] = []
    available = set(registers)

    def held(value: Value, in_32_bits: bool) -> Held:
        if (value, in_32_bits) not in available and (value, not in_32_bits) in available:
            convert = Instruction("convert", [value], "float32" if value.precision else "int32")
            lines.append(_Line(convert, in_32_bits, [(value, not in_32_bits)], (value, in_32_bits)))
            available.add((value, in_32_bits))
        return value, in_32_bits

    for value, instruction in instructions.items():
        operands = [held(operand, narrow[value]) for operand in instruction.operands]
        lines.append(_Line(instruction, narrow[value], operands, (value, narrow[value])))
        available.add((value, narrow[value]))
    for (counter, _), flag in zip(counts, flags, strict=True):
        operands = [held(flag, True)]
        lines.append(_Line(Instruction("count", [flag]), True, operands, counter))
    may_be_narrow = not wide_ends and (not result.precision or np.dtype(output) == np.float32)
    last = held(result, bool(last_rescale) or (may_be_narrow and (result, True) in available))

    register_count = _allocate(lines, registers, {last, *positions, *(arrivals if lent_inputs else ())})
    places = {value: _place(index, lent_inputs and index < len(inputs)) for value, index in registers.items()}
    packed = (_pack(line, registers, places, memory, by_strip) for line in lines)
    steps = NO_STEPS | {
        "instructions": memory.shared_address(b"".join(packed)),
        "length": len(lines),
        "position_register": len(inputs) if positions else -1,
        "result": places[last],
        "narrow_inputs": sum(is_narrow << index for index, (_, is_narrow) in enumerate(arrivals)),
        "narrow_result": last[1],
    }
    if last_rescale:
        steps["last_rescales"] = memory.shared_address(rescale_strips(last_rescale, by_strip))
        steps["last_form"] = form_code(last_rescale)
    return steps, register_count


def _needed(instructions: dict[Value, Instruction], results: Sequence[Value]) -> dict[Value, Instruction]:
    needed = set(results)
    for value, instruction in reversed(instructions.items()):
        if value in needed:
            needed.update(instruction.operands)
    return {value: instruction for value, instruction in instructions.items() if value in needed}


def _allocate(lines: Sequence[_Line], registers: dict[Held, int], kept: set[Held]) -> int:
    """Adds each line's result to `registers`, and gives their number."""
    count = len(set(registers.values()))
    last_use = {operand: line for line in lines for operand in line.operands}
    free: list[int] = []
    for line in lines:
        if not isinstance(line.result, int):
            # Taken before the operands' registers are freed: the kernels assume that they do not overlap.
            registers[line.result] = free.pop() if free else count
            count = max(count, registers[line.result] + 1)
        for operand in dict.fromkeys(line.operands):
            if operand in registers and operand not in kept and last_use[operand] is line:
                free.append(registers[operand])
    return count


def _place(register: int, is_lent: bool) -> Fields:
    base, offset = (
        (c.BX_BASE_INPUTS + register, 0) if is_lent else (c.BX_BASE_REGISTERS, register_bytes(register))
    )
    return {"base": base, "offset": offset, "row_stride": c.BX_STRIP, "strip_size": 0}


def _pack(
    line: _Line, registers: dict[Held, int], places: dict[Held, Fields], memory: Memory, by_strip: ByStrip
) -> bytes:
    instruction, dtype = line.instruction, np.dtype(np.int32 if line.narrow else np.int64)

    def source(operand: Held) -> Fields:
        if operand in places:
            return places[operand]
        words = constant_words(operand[0])
        if line.narrow and operand[0].precision:
            words = words.view(np.float64).astype(np.float32).view(np.int32)
        words = words.astype(dtype)
        laid_out = by_strip(words) if words.ndim else np.full(c.BX_STRIP, words)
        strip_size = words.ndim * c.BX_STRIP * dtype.itemsize
        offset = memory.shared_address(laid_out)
        return {"base": c.BX_BASE_CONSTANTS, "offset": offset, "row_stride": 0, "strip_size": strip_size}

    sources = [source(operand) for operand in line.operands]
    mode, table = (
        code_of(instruction.mode),
        None if instruction.table is None else instruction.table.astype(dtype),
    )
    if instruction.rescale:
        mode, table = form_code(instruction.rescale), rescale_strips(instruction.rescale, by_strip)
    fields = {
        "operation": code_of(instruction.operation),
        "mode": mode,
        "narrow": line.narrow,
        "result": line.result if isinstance(line.result, int) else registers[line.result],
        **dict(zip("abc", [*sources, sources[0], sources[0]], strict=False)),
        "table": 0 if table is None else memory.shared_address(table),
        "table_length": 0 if table is None else table.size,
    }
    return c.pack_instruction(fields)
