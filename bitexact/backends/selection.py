"""Chooses the cheapest instructions that provably give a step graph's results."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bitexact.backends.rescale import Rescale, chain_to, fold_rescale
from bitexact.graph import Array
from bitexact.steps import INT32, Value, in_order

_HAS_NARROW_FORM = ("multiply", "to_float32")
_SHORTEST_FOLDED_CHAIN = 3  # values: a single step is quicker as it is


@dataclass(frozen=True)
class Instruction:
    operation: str
    operands: Sequence[Value]
    mode: str = "floor"
    table: Array | None = None
    rescale: Rescale | None = None


def c_name(name: str) -> str:
    """The C enumerator for a type, an operation or a mode."""
    return f"BX_{name.upper().replace('-', '_')}"


def constant_words(value: Value) -> Array:
    """A constant as steps hold it: floats are the bits of a double."""
    assert value.data is not None
    return value.data.astype(np.float64).view(np.int64) if value.precision else value.data


def select(
    inputs: Sequence[Value],
    results: Sequence[Value],
    *,
    folds_floats: bool = True,
    worth_folding: Callable[[Sequence[Value]], bool] = lambda chain: True,
) -> dict[Value, Instruction]:
    """An instruction for each value that must be computed, in order. Chains fold where they can."""
    values = in_order(results)
    uses = Counter([*results, *(operand for value in values for operand in value.operands)])
    needed, selected, loaded = set(results), {}, set(inputs)

    def may_skip(value: Value) -> bool:
        return uses[value] == 1 and loaded.isdisjoint(value.operands[1:])

    for value in reversed(values):
        if value not in needed or not value.operands:
            continue
        chain = chain_to(value, may_skip) if loaded.isdisjoint(value.operands[1:]) else []
        for start in range(len(chain) - _SHORTEST_FOLDED_CHAIN + 1):
            tried = not chain[start].is_constant and worth_folding(chain[start:])
            folded = fold_rescale(chain[start:]) if tried else None
            if folded and (folds_floats or not folded.uses_floats):
                selected[value] = Instruction("rescale", [chain[start]], rescale=folded)
                break
        else:
            narrow = value.operation in _HAS_NARROW_FORM and all(
                term.within(*INT32) for term in value.operands
            )
            operation = value.operation + "_narrow" * narrow
            selected[value] = Instruction(operation, value.operands, value.mode or "floor", value.data)
        needed.update(selected[value].operands)
    return dict(reversed(selected.items()))
