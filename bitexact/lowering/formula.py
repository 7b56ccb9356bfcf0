"""An element-wise operator whose steps its maker builds. No model format has it; dialects do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bitexact import steps
from bitexact.lowering.builder import LayerBuilder, lowers
from bitexact.steps import Value
from bitexact.views import View, broadcast_shape


@dataclass(frozen=True)
class Formula:
    """`build` takes a value for each input. The inputs at `not_nan` make the run fail where they are NaN."""

    name: str
    build: Callable[..., Value] = field(repr=False)
    not_nan: tuple[int, ...] = ()

    def steps_on(self, views: Sequence[View]) -> list[Any] | None:
        """Its steps as plain data, on operands with these views. None if they load anything else."""
        loads = [steps.load(view) for view in views]
        numbers = {value: number for number, value in enumerate(loads)}
        result = self.build(*loads)
        described: list[Any] = [self.not_nan]
        for value in steps.in_order([result]):
            if value not in numbers:
                if value.view:
                    return None
                numbers[value] = len(loads) + len(described)
                held = value.data is not None and (
                    value.data.dtype.str,
                    value.data.shape,
                    value.data.tobytes(),
                )
                operands = [numbers[operand] for operand in value.operands]
                described.append(
                    (value.operation, value.mode, value.precision, value.low, value.high, held, operands)
                )
        return [*described, numbers[result]]


@lowers("FORMULA")
def apply_formula(layer: LayerBuilder) -> None:
    formula: Formula = layer.options["formula"]
    layer.record.options["formula"] = formula.name
    inputs = [layer.input(position) for position in range(len(layer.operator.inputs))]
    shape = broadcast_shape(*(source.shape for source in inputs))
    values = [steps.load(source.view, source.bounds) for source in inputs]
    refusals = [
        (steps.is_nan(values[position]), f"tensor {inputs[position].tensor.index} holds NaN")
        for position in formula.not_nan
    ]
    result, dtype = formula.build(*values), layer.output().dtype
    if dtype.kind != "f":
        # C leaves such a conversion undefined, so no original has a result to match.
        exact, result = result, steps.clamp(result, *steps.type_range(dtype))
        refusals.append((steps.differs(exact, result), f"a result of {formula.name} is outside {dtype}"))
    layer.finish_with(result, shape, *refusals)
