"""The grammar of a list of steps."""

from collections.abc import Iterator, Mapping
from typing import Any

from bitexact.target.fields import (
    Check,
    boolean,
    integer,
    list_of,
    nearest,
    number,
    one_of,
    refuse,
    table_of,
)

Step = Mapping[str, Any]  # its first key is its kind

DETERMINISTIC_ROUNDINGS = (
    "floor",
    "ceiling",
    "toward-zero",
    "to-odd",
    "ties-up",
    "ties-down",
    "ties-away",
    "ties-toward-zero",
    "ties-even",
)
OVERFLOWS = ("wrap", "saturate", "saturate-symmetric", "saturate-to-zero")
MAX_STEPS = 256
MAX_NESTING = 16


def operand(value: Any, key: str) -> str | int | float:
    """A number, or the name of one."""
    return value if isinstance(value, str) else number(value, key)


def step_list(value: Any, key: str) -> list[Step | str]:
    """A string, alone or as an entry, stands for the list of that name."""
    if key.count("[") > MAX_NESTING:
        raise refuse(key, f"branches nest more than {MAX_NESTING} deep")
    steps: list[Step | str] = list_of(_step, most=MAX_STEPS)(
        [value] if isinstance(value, str) else value, key
    )
    return steps


_rounding = one_of(DETERMINISTIC_ROUNDINGS)
_shift_rounding = one_of((*DETERMINISTIC_ROUNDINGS, "stochastic"))
_interpolation = one_of((*DETERMINISTIC_ROUNDINGS, "stochastic", "unrounded"))

# For each kind of step: its keys, and those that have no default.
_KINDS: dict[str, tuple[dict[str, Check], tuple[str, ...]]] = {
    "add": ({"add": operand}, ()),
    "subtract": ({"subtract": operand}, ()),
    "multiply": ({"multiply": operand}, ()),
    "divide": ({"divide": operand, "rounding": _rounding}, ("rounding",)),
    "table": (
        {"table": operand, "start": operand, "shift": operand, "interpolate": _interpolation},
        ("start",),
    ),
    "shift": ({"shift": operand, "rounding": _shift_rounding}, ("rounding",)),
    "shift_left": ({"shift_left": operand, "amount_bits": integer(1, 6)}, ()),
    "fit": (
        {"fit": integer(1, 63), "overflow": one_of(OVERFLOWS), "signed": boolean, "widens": boolean},
        ("overflow",),
    ),
    "clamp": ({"clamp": list_of(operand, 2, 2)}, ()),
    "clamp_low": ({"clamp_low": operand}, ()),
    "clamp_high": ({"clamp_high": operand}, ()),
    "scale": (
        {"scale": operand, "precision": one_of(("float32", "float64")), "rounding": _rounding},
        ("precision", "rounding"),
    ),
    "thresholds": ({"thresholds": operand}, ()),
    "if_negative": ({"if_negative": step_list, "otherwise": step_list}, ()),
}
_BRANCHES = ("if_negative", "otherwise")


def kind_of(step: Step) -> str:
    return next(iter(step))


def _step(value: Any, key: str) -> Step | str:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or not value:
        raise refuse(key, f"expected a step such as {{ add = 1 }}, or the name of a rule, not {value!r}")
    kind = next((kind for kind in _KINDS if kind in value), None)
    if kind is None:
        raise refuse(f"{key}.{kind_of(value)}", f"unknown step; {nearest(kind_of(value), _KINDS)}")
    if second := next((other for other in value if other in _KINDS and other not in _KINDS[kind][0]), None):
        raise refuse(key, f"'{kind}' and '{second}' are two steps; give each its own entry")
    checked: dict[str, Any] = table_of(*_KINDS[kind])(value, key)
    return {kind: checked[kind], **checked}


def expand(steps: list[Step | str], rules: Mapping[str, Any], key: str) -> list[Step]:
    """The steps with each name replaced by its list."""
    budget = iter(range(16 * MAX_STEPS))

    def branched(step: Step, inside: tuple[str, ...]) -> Step:
        return {**step, **{arm: list(walk(step[arm], (*inside, ""))) for arm in _BRANCHES if arm in step}}

    def walk(entries: list[Step | str], inside: tuple[str, ...]) -> Iterator[Step]:
        for entry in entries:
            if next(budget, None) is None or len(inside) > 4 * MAX_NESTING:
                raise refuse(key, "its rules expand to too many steps")
            if not isinstance(entry, str):
                yield branched(entry, inside) if "if_negative" in entry else entry
            elif entry in inside:
                raise refuse(key, f"rule '{entry}' contains itself")
            elif entry not in rules:
                raise refuse(key, f"there is no rule '{entry}'; {nearest(entry, rules)}")
            else:
                yield from walk(rules[entry], (*inside, entry))

    return list(walk(steps, ()))


def operand_names(steps: list[Step | str]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, str):
            continue
        for field, value in step.items():
            if field in _BRANCHES:
                yield from operand_names(value)
            elif field == "clamp" or _KINDS[kind_of(step)][0][field] is operand:
                yield from (
                    name for name in (value if field == "clamp" else [value]) if isinstance(name, str)
                )
