"""Plans a map as a copy, a table, an estimate or steps."""

from collections.abc import Mapping, Sequence

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.estimates import estimate_of
from bitexact.backends.cpu.instructions import NO_STEPS, assemble
from bitexact.backends.cpu.memory import NOWHERE, Fields, Memory, code_of
from bitexact.backends.cpu.plan import Planned, Planner, register_bytes
from bitexact.backends.maps import is_copy, merge_axes, sources_of, suits_a_table, table_of
from bitexact.graph import type_name
from bitexact.program import Map
from bitexact.steps import Value
from bitexact.views import View

TASK_ELEMENTS = 16 * c.BX_TILE
TRANSPOSED_TASK_ELEMENTS = 1 << 17
# A table of a word has 65,536 entries, which cost as much to fill as that many elements do.
SMALLEST_WORD_TABLE_MAP = 4096
FEWEST_LARGE_TABLE_STEPS = 20  # with their constants; fewer are as quick as a table of that size
SMALLEST_ESTIMATED_MAP = 32


def plan_map(primitive: Map, planner: Planner, *, tabulate: bool = True) -> Planned:
    memory, output, result = planner.memory, primitive.output, primitive.result
    counts = [
        (planner.counters[counter], flag) for counter, flag in primitive.counts if counter in planner.counters
    ]
    values, sources = primitive.values, sources_of(primitive)
    inputs, may_replace = list(sources), tabulate and not counts
    views = merge_axes([output, *sources.values()], least=2)[1]

    method, table, steps, registers = c.BX_MAP_STEPS, None, NO_STEPS, 0
    task_size, cost = TASK_ELEMENTS, 0.03 * len(values) + 0.2
    if not counts and is_copy(primitive, sources):
        views, task_size = _in_blocks(*views)
        method, cost = c.BX_MAP_COPY, 0.05 if views[0].shape[-1] >= 16 else 0.3
    elif may_replace and output.size >= SMALLEST_ESTIMATED_MAP:
        table = estimate_of(result, list(sources.items()), output)
    if table is not None:
        method, cost = c.BX_MAP_ESTIMATE, 0.15
    elif method == c.BX_MAP_STEPS and may_replace and _suits_a_table(primitive, sources):
        method, cost = c.BX_MAP_TABLE, 0.15 if len(inputs) == output.dtype.itemsize == 1 else 0.5
        table = planner.evaluate(table_of(primitive, inputs))
    if method in (c.BX_MAP_STEPS, c.BX_MAP_ESTIMATE):
        steps, registers = assemble(memory, inputs, result, counts, output=output.dtype, lent_inputs=True)
    unbuffered = method != c.BX_MAP_STEPS and all(view.is_dense for view in views)
    fields = {
        "method": method,
        "rank": len(views[0].shape),
        "size": output.size,
        "task_size": task_size,
        "run_size": task_size if unbuffered else c.BX_TILE,
        "shape": _padded(views[0].shape, 1),
        "inputs": memory.shared_address(
            b"".join(c.pack_view(_view_fields(view, memory)) for view in views[1:])
        ),
        "input_count": len(inputs),
        "output": _view_fields(views[0], memory),
        "table": 0 if table is None else memory.shared_address(table),
        "steps": steps,
    }
    tasks = -(-output.size // task_size)
    return Planned(c.BX_MAP, c.pack_map(fields), tasks, cost * output.size, register_bytes(registers))


def _suits_a_table(primitive: Map, sources: Mapping[Value, View]) -> bool:
    values, sizes = primitive.values, [view.dtype.itemsize for view in sources.values()]
    if sizes != [2]:
        return suits_a_table(primitive, sources) and (
            len(sizes) == 1 or len(values) >= FEWEST_LARGE_TABLE_STEPS
        )
    return (
        primitive.output.size >= SMALLEST_WORD_TABLE_MAP
        and len(values) >= FEWEST_LARGE_TABLE_STEPS
        and not any(value.operation == "position" for value in values)
    )


def _in_blocks(output: View, source: View) -> tuple[list[View], int]:
    """The views of a copy, and the elements of a task. A transpose gets its two dense axes last."""
    *outer, column = range(len(output.shape))
    rows = [axis for axis in outer if source.strides[axis] == 1]
    if not rows or source.indices or source.strides[column] in (0, 1):
        return [output, source], TASK_ELEMENTS
    order = [*(axis for axis in outer if axis != rows[-1]), rows[-1], column]
    height, width = output.shape[rows[-1]], output.shape[column]
    whole = height * width if height * width <= TRANSPOSED_TASK_ELEMENTS else 64 * width
    return [output.transpose(order), source.transpose(order)], round_up(TASK_ELEMENTS, whole)


def _padded(values: Sequence[int], filler: int) -> list[int]:
    return [*values, *[filler] * (c.BX_MAX_RANK - len(values))]


def _view_fields(view: View, memory: Memory) -> Fields:
    indices = {axis: memory.place(index) for axis, index in view.indices}
    return {
        "place": memory.place(view),
        "type": code_of(type_name(view.dtype)),
        "item_size": view.dtype.itemsize,
        "contiguous": view.is_dense,
        "reach": (view.buffer.size - view.offset) * view.dtype.itemsize,
        "strides": _padded([stride * view.dtype.itemsize for stride in view.strides], 0),
        "indices": [indices.get(axis, NOWHERE) for axis in range(c.BX_MAX_RANK)],
    }
