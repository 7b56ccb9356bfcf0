"""What a map loads, over which axes, and whether it is a copy or a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bitexact.graph import Shape
from bitexact.program import Map
from bitexact.steps import Value
from bitexact.views import View

# A table of two bytes has 65,536 entries, which must earn their place in the cache.
SMALLEST_PAIR_TABLE_MAP = 2048


def sources_of(primitive: Map) -> dict[Value, View]:
    """The values that it loads, and their views in the output's shape."""
    shape = primitive.output.shape
    return {value: view.broadcast_to(shape) for value in primitive.values if (view := _source(value))}


def is_copy(primitive: Map, sources: Mapping[Value, View]) -> bool:
    return list(sources) == [primitive.result] and sources[primitive.result].dtype == primitive.output.dtype


def _source(value: Value) -> View | None:
    """A map runs across channels, so it loads per-channel constants like any tensor."""
    if value.is_constant and value.data is not None and value.data.ndim:
        return View.of(value.data)
    return value.view


def suits_a_table(primitive: Map, sources: Mapping[Value, View]) -> bool:
    return (
        all(source.dtype.itemsize == 1 for source in sources.values())
        and (len(sources) == 1 or (len(sources) == 2 and primitive.output.size >= SMALLEST_PAIR_TABLE_MAP))
        and not any(value.operation == "position" for value in primitive.values)
    )


def table_of(primitive: Map, inputs: Sequence[Value]) -> Map:
    """The map's own steps, run on every code. Entries outside an input's bounds are never read."""
    loads = {}
    for value in inputs:
        if value.view:
            bits = 8 * value.view.dtype.itemsize
            codes = np.arange(1 << bits, dtype=f"uint{bits}").view(value.view.dtype)
            loads[value] = replace(value, view=View.of(codes if value is inputs[-1] else codes[:, None]))
    table = View.new([1 << bits] * len(inputs), primitive.output.dtype)
    return Map(table, with_loads(primitive, loads).result)


def with_loads(primitive: Map, loads: Mapping[Value, Value]) -> Map:
    """The same steps, on other values in place of some loads."""
    moved = dict(loads)
    for value in primitive.values:
        if not moved.keys().isdisjoint(value.operands):
            operands = tuple(moved.get(operand, operand) for operand in value.operands)
            moved[value] = replace(value, operands=operands)
    counts = tuple((counter, moved.get(flag, flag)) for counter, flag in primitive.counts)
    return Map(primitive.output, moved.get(primitive.result, primitive.result), counts)


def merge_axes(views: Sequence[View], least: int) -> tuple[Shape, list[View]]:
    """The same views over as few axes as their strides allow, but no fewer than `least`."""
    indexed = {axis for view in views for axis, _ in view.indices}
    sizes: list[int] = []
    innermost: list[int] = []  # the last original axis of each merged one
    for axis, size in enumerate(views[0].shape):
        if size == 1 and axis not in indexed:
            continue
        if (
            innermost
            and not indexed & {axis, innermost[-1]}
            and all(view.strides[innermost[-1]] == view.strides[axis] * size for view in views)
        ):
            sizes[-1] *= size
            innermost[-1] = axis
        else:
            sizes.append(size)
            innermost.append(axis)
    lead = max(least - len(sizes), 0)
    shape = (*[1] * lead, *sizes)
    return shape, [
        replace(
            view,
            shape=shape,
            strides=(*[0] * lead, *(view.strides[axis] for axis in innermost)),
            indices=tuple((lead + innermost.index(axis), index) for axis, index in view.indices),
        )
        for view in views
    ]
