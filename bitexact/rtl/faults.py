"""The catalogue of plausible hardware bugs in a multiply-accumulate layer. Each is a change to the target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from bitexact.lowering.operand_formats import OperandFormat
from bitexact.program import Layer
from bitexact.target import Target
from bitexact.target.schema import AXES, Settings, nested
from bitexact.target.step_lists import DETERMINISTIC_ROUNDINGS, OVERFLOWS, Step, kind_of, operand_names
from bitexact.target.target import expanded_steps

NARROWEST_REGISTER = 8  # that a target can describe

_ROUNDS = {
    "floor": "truncates (rounds down)",
    "ceiling": "rounds up",
    "toward-zero": "rounds toward zero",
    "to-odd": "rounds to odd (jams)",
    "ties-up": "breaks ties upward",
    "ties-down": "breaks ties downward",
    "ties-away": "breaks ties away from zero",
    "ties-toward-zero": "breaks ties toward zero",
    "ties-even": "breaks ties to even",
}
_OVERFLOWS = {
    "wrap": "wraps",
    "saturate": "saturates",
    "saturate-symmetric": "saturates symmetrically",
    "saturate-to-zero": "overflows to zero",
}
_RULES = {
    "single-rounding": "the requantizer rounds once, with ties upward",
    "double-rounding": "the requantizer rounds twice, as TFLite does",
    "float32": "the requantizer scales in float32",
    "float64": "the requantizer scales in float64",
}
_PADDINGS = {
    "zero": "padding reads 0, not the zero point",
    "zero-point": "padding reads the zero point",
    "skip": "padded taps are skipped",
}
_ZERO_POINTS = {
    "fold": "the input's zero point is folded into the bias",
    "subtract": "the input's zero point is subtracted from each input",
}
_ROUNDING_STEPS = {"shift": "shift", "divide": "division", "scale": "conversion", "table": "interpolation"}
_ORDINALS = ("first", "second", "third", "fourth", "fifth")

Steps = list[Step | str]


@dataclass(frozen=True, eq=False)
class Fault:
    family: str  # rounding, multiplier, accumulator, order, padding, clamp or operand
    name: str  # unique within a layer's catalogue
    changes: Mapping[str, Any]  # settings, by dotted key

    def planted(self, target: Target, layer: int) -> Target:
        """`target` with this fault in one layer."""
        override = {"layers": [layer], **nested(self.changes)}
        return Target(extends=target, name=f"{target.name}, but {self.name}", override=[override])


def catalogue(layer: Layer) -> list[Fault]:
    """Every single fault of a compiled multiply-accumulate layer.

    For pairs, plant one fault and take the catalogue of the result.
    """
    settings = layer.settings
    lists = _step_lists(settings, raw=bool(layer.options.get("raw")))
    return [
        *_roundings(settings, lists),
        *_multipliers(settings, lists),
        *_accumulators(settings),
        *_orders(settings),
        *_other_choices(settings, "padding", "accumulator.padding", _PADDINGS),
        *_limits(lists, layer),
        *_signs(settings, layer),
    ]


def rescaling_faults(settings: Settings) -> list[Fault]:
    """The faults of a layer without weights, such as ADD or MEAN: those of its `rescale`."""
    lists: dict[str, Steps] = {
        "steps": ["rescale"],
        "rescale": [*expanded_steps(settings, ["rescale"], "rescale")],
    }
    return [*_roundings(settings, lists), *_multipliers(settings, lists)]


def _step_lists(settings: Settings, raw: bool) -> dict[str, Steps]:
    """The lists that the layer runs, with rules spelt out. `rescale` stays a list of its own."""
    keys = ["accumulator.product_steps"]
    if not raw:
        keys += ["rescale", "steps"] if "rescale" in settings["steps"] else ["steps"]
    lists: dict[str, Steps] = {key: [] for key in keys}
    for key in keys:
        for entry in settings[key]:
            is_apart = key == "steps" and entry == "rescale"
            lists[key] += [entry] if is_apart else expanded_steps(settings, [entry], key)
    return lists


@dataclass(frozen=True)
class _Place:
    """A step, and the way to it from the top of its list: positions, and the arms of branches."""

    key: str
    whole: Steps
    path: tuple[int | str, ...]
    step: Step

    def replaced(self, *others: Step) -> dict[str, Steps]:
        def rebuild(steps: Any, path: tuple[Any, ...]) -> Steps:
            at, *deeper = path
            if deeper:
                branch = {**steps[at], deeper[0]: rebuild(steps[at][deeper[0]], path[2:])}
            return [*steps[:at], *([branch] if deeper else others), *steps[at + 1 :]]

        return {self.key: rebuild(self.whole, self.path)}


def _places(lists: Mapping[str, Steps]) -> Iterator[_Place]:
    """In the order in which a value meets them."""

    def walk(key: str, steps: Steps, path: tuple[int | str, ...]) -> Iterator[_Place]:
        for at, step in enumerate(steps):
            if isinstance(step, str):
                yield from walk(step, lists[step], ())
                continue
            yield _Place(key, lists[key], (*path, at), step)
            for arm in ("if_negative", "otherwise"):
                yield from walk(key, step.get(arm, []), (*path, at, arm))

    for key in lists:
        if key != "rescale":
            yield from walk(key, lists[key], ())


def _numbered(places: list[_Place], nouns: list[str]) -> Iterator[tuple[_Place, str]]:
    """Each with a name such as "the second shift"."""
    for at, (place, noun) in enumerate(zip(places, nouns, strict=True)):
        before = nouns[:at].count(noun)
        if nouns.count(noun) == 1:
            yield place, f"the {noun}"
        else:
            yield (
                place,
                f"the {_ORDINALS[before]} {noun}" if before < len(_ORDINALS) else f"{noun} {before + 1}",
            )


def _roundings(settings: Settings, lists: Mapping[str, Steps]) -> Iterator[Fault]:
    places = [
        place
        for place in _places(lists)
        if place.step.get("rounding", place.step.get("interpolate")) not in (None, "unrounded")
    ]
    nouns = [
        ("products' " if place.key == "accumulator.product_steps" else "")
        + _ROUNDING_STEPS[kind_of(place.step)]
        for place in places
    ]
    for place, name in _numbered(places, nouns):
        field = "rounding" if "rounding" in place.step else "interpolate"
        for mode in DETERMINISTIC_ROUNDINGS:
            if mode != place.step[field]:
                yield Fault(
                    "rounding", f"{name} {_ROUNDS[mode]}", place.replaced({**place.step, field: mode})
                )
    for rule, name in _RULES.items():
        if "rescale" in lists and expanded_steps(settings, [rule], "rescale") != lists["rescale"]:
            yield Fault("rounding", name, {"rescale": [rule]})


def _multipliers(settings: Settings, lists: Mapping[str, Steps]) -> Iterator[Fault]:
    if any("multiplier" in operand_names(steps) for steps in lists.values()):
        for bits in range(settings["multiplier.bits"] - 1, int(settings["multiplier.signed"]), -1):
            yield Fault(
                "multiplier", f"the scale's multiplier has only {bits} bits", {"multiplier.bits": bits}
            )


def _accumulators(settings: Settings) -> Iterator[Fault]:
    for bits in range(settings["accumulator.bits"] - 1, NARROWEST_REGISTER - 1, -1):
        yield Fault("accumulator", f"the accumulator has only {bits} bits", {"accumulator.bits": bits})
    overflows = {mode: f"the accumulator {verb}" for mode, verb in _OVERFLOWS.items()}
    yield from _other_choices(settings, "accumulator", "accumulator.overflow", overflows)
    partials = settings["accumulator.partial_sums"]
    for at, partial in enumerate(partials):
        narrower = range(partial["bits"] - 1, NARROWEST_REGISTER - 1, -1)
        for field, value in [
            *(("bits", bits) for bits in narrower),
            *(("overflow", mode) for mode in OVERFLOWS),
        ]:
            if value != partial[field]:
                what = f"has only {value} bits" if field == "bits" else _OVERFLOWS[str(value)]
                changed = [*partials[:at], {**partial, field: value}, *partials[at + 1 :]]
                name = f"the {_ORDINALS[at]} partial sum {what}"
                yield Fault("accumulator", name, {"accumulator.partial_sums": changed})


def _orders(settings: Settings) -> Iterator[Fault]:
    own = settings["accumulator.order"]
    for order in map(list, permutations(axis for axis in AXES if axis in own)):
        if order != own:
            yield Fault(
                "order", f"products are summed by {', then '.join(order)}", {"accumulator.order": order}
            )
    if settings["accumulator.bias"] != "steps":
        positions = {"first": "the bias is added first", "last": "the bias is added last"}
        yield from _other_choices(settings, "order", "accumulator.bias", positions)
        yield from _other_choices(settings, "order", "accumulator.zero_point", _ZERO_POINTS)
    lanes = settings["accumulator.lanes"]
    for other in sorted({1, max(lanes // 2, 1), 2 * lanes} - {lanes}):
        if all(partial["products"] % other == 0 for partial in settings["accumulator.partial_sums"]):
            when = "every product" if other == 1 else f"every {other} products"
            yield Fault("order", f"overflow is checked after {when}", {"accumulator.lanes": other})


def _other_choices(settings: Settings, family: str, key: str, names: Mapping[str, str]) -> Iterator[Fault]:
    return (Fault(family, name, {key: value}) for value, name in names.items() if value != settings[key])


def _limits(lists: Mapping[str, Steps], layer: Layer) -> Iterator[Fault]:
    dtype = layer.outputs[0].dtype
    port: Step = {"fit": 8 * dtype.itemsize, "overflow": "wrap", "signed": dtype.kind == "i"}

    def fault(name: str, place: _Place, *others: Step) -> Fault:
        # What a faulty limit lets through loses its high bits at the output port.
        changes = place.replaced(*others)
        if "steps" in lists:
            changes["steps"] = [*changes.get("steps", lists["steps"]), port]
        return Fault("clamp", name, changes)

    fits = [place for place in _places(lists) if kind_of(place.step) == "fit"]
    for place, name in _numbered(fits, [f"{place.step['fit']}-bit register" for place in fits]):
        for mode in OVERFLOWS:
            if mode != place.step["overflow"]:
                yield fault(f"{name} {_OVERFLOWS[mode]}", place, {**place.step, "overflow": mode})

    clamps = [place for place in _places(lists) if kind_of(place.step).startswith("clamp")]
    for place, name in _numbered(clamps, ["clamp"] * len(clamps)):
        sides = dict(place.step)
        if "clamp" in sides:
            sides = dict(zip(("clamp_low", "clamp_high"), sides["clamp"], strict=True))
            yield fault(f"{name} is missing", place)
            yield fault(f"{name} ignores the activation", place, {**port, "overflow": "saturate"})
        for side, limit in sides.items():
            which = f"{name}'s {'lower' if side == 'clamp_low' else 'upper'} limit"
            kept = [{other: value} for other, value in sides.items() if other != side]
            yield fault(f"{which} is missing", place, *kept)
            for error, word in ((1, "high"), (-1, "low")):
                moved: list[Step] = [{"subtract": error}, {side: limit}, {"add": error}]
                yield fault(f"{which} is one too {word}", place, *kept, *moved)


def _signs(settings: Settings, layer: Layer) -> Iterator[Fault]:
    signs = {"input": OperandFormat.of(settings, "input", layer.inputs[0].dtype).signed}
    if "weights" in layer.operands:
        signs["weights"] = layer.operands["weights"].signed
    for operand, signed in signs.items():
        if settings[f"{operand}.convert"] == "rebias":
            continue  # no target both moves the codes and misreads them
        name = (
            f"{'inputs' if operand == 'input' else operand} are read as {'unsigned' if signed else 'signed'}"
        )
        yield Fault("operand", name, {f"{operand}.signed": not signed, f"{operand}.convert": "wrap"})
