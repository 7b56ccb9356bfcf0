"""Turns a target's list of steps into a step graph, with one layer's operands filled in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.errors import TargetError
from bitexact.graph import Array
from bitexact.lowering import tables
from bitexact.lowering.builder import LayerBuilder
from bitexact.program import Operand
from bitexact.steps import Value
from bitexact.target.step_lists import Step, kind_of
from bitexact.target.target import expanded_steps

_LIMITING = ("clamp", "clamp_low", "clamp_high", "fit")


def register_limits(bits: int, overflow: str, signed: bool = True) -> tuple[int, int, str]:
    """A register's range and what it does outside it. Symmetry is only a matter of range."""
    low, high = steps.integer_range(bits, signed)
    return (max(low, -high), high, "saturate") if overflow == "saturate-symmetric" else (low, high, overflow)


class Datapath:
    """Applies steps to the `count` values of a tensor whose last axis has `channels`."""

    def __init__(
        self,
        layer: LayerBuilder,
        built_in: Mapping[str, Any],
        channels: int,
        count: int,
        counted: bool = True,
    ) -> None:
        self.used: set[str] = set()
        self.before_clamp: Value | None = None
        self._layer, self._built_in = layer, built_in
        self._channels, self._count = channels, count
        self._resolving: list[str] = []
        self._taken = steps.constant(int(counted))  # 1 where a trace counts the present step

    def run(self, value: Value, listed: list[Step | str], key: str) -> Value:
        expanded = expanded_steps(self._layer.settings, listed, key)
        limits_from = len(expanded)
        while limits_from and kind_of(expanded[limits_from - 1]) in _LIMITING:
            limits_from -= 1
        before_clamp = self._apply_all(value, expanded[:limits_from], key)
        result = self._apply_all(before_clamp, expanded[limits_from:], key)
        self.before_clamp = before_clamp
        return result

    def _apply_all(self, value: Value, expanded: Sequence[Step], key: str) -> Value:
        for step in expanded:
            try:
                value = self._apply(value, step, key)
            except TargetError as error:
                if kind_of(step) == "if_negative":
                    raise
                spelt = ", ".join(f"{field} = {entry!r}" for field, entry in step.items())
                raise TargetError(f"{key}: at {{ {spelt} }}: {error}") from None
        return value

    def _apply(self, value: Value, step: Step, key: str) -> Value:
        match step:
            case {"add": name}:
                return value + self._integers(name)
            case {"subtract": name}:
                return value - self._integers(name)
            case {"multiply": name}:
                return value * self._integers(name)
            case {"divide": name, "rounding": rounding}:
                return steps.divide(value, self._integers(name), rounding)
            case {"table": name, "start": start}:
                offset, shift = value - self._integers(start), self._integers(step.get("shift", 0))
                return self._table(offset << np.maximum(-shift, 0), name, np.maximum(shift, 0), step)
            case {"shift": name, "rounding": rounding}:
                shift = self._integers(name)
                return self._shift(value << np.maximum(-shift, 0), np.maximum(shift, 0), rounding)
            case {"shift_left": name}:
                amount = self._integers(name)
                return value << (amount % (1 << step["amount_bits"]) if "amount_bits" in step else amount)
            case {"fit": bits, "overflow": overflow}:
                if step.get("widens") and self._layer.weight_scales:
                    bits = max(bits, self._layer.settings["accumulator.bits"])
                low, high, overflow = register_limits(bits, overflow, step.get("signed", True))
                return self._limit(value, steps.fit(value, low, high, overflow), wraps=overflow == "wrap")
            case {"clamp": [lowest, highest]}:
                lows, highs = self._integers(lowest), self._integers(highest)
                if np.any(lows > highs):
                    raise TargetError("the lower limit is above the upper one")
                return self._limit(value, steps.clamp(value, lows, highs))
            case {"clamp_low": name}:
                return self._limit(value, steps.maximum(value, self._integers(name)))
            case {"clamp_high": name}:
                return self._limit(value, steps.minimum(value, self._integers(name)))
            case {"scale": name, "precision": precision, "rounding": rounding}:
                with np.errstate(over="ignore"):
                    factor = self._per_channel(name).astype(precision)
                if not np.isfinite(factor).all():
                    raise TargetError(f"the factor is too large for {precision}")
                product = steps.float_step("multiply", value, steps.constant(factor), precision)
                if self._layer.options.get("any_data") and not value.within(*steps.INT32):
                    raise TargetError("the width of the result depends on the range of the data")
                # As conversion instructions do, so that later steps have a range to work with.
                rounded = steps.to_integer(product, rounding)
                return self._limit(rounded, steps.clamp(rounded, *_conversion_range(value)))
            case {"thresholds": name}:
                return tables.count_thresholds(value, self._rows(name))
            case _:
                return self._branch(value, step, key)

    def _limit(self, before: Value, after: Value, *, wraps: bool = False) -> Value:
        """Notes for traces where a limit changed a value."""
        if after is not before and not self._resolving and not self._taken.equals(0):
            record = self._layer.record
            (record.wrapped if wraps else record.saturated).append(steps.differs(before, after) * self._taken)
        return after

    def _branch(self, value: Value, step: Step, key: str) -> Value:
        outer = self._taken
        self._taken = steps.select_negative(value, outer, 0)
        negative = self._apply_all(steps.assuming(value, steps.INT64[0], -1), step["if_negative"], key)
        self._taken = steps.select_negative(value, 0, outer)
        otherwise = self._apply_all(steps.assuming(value, 0, steps.INT64[1]), step.get("otherwise", []), key)
        self._taken = outer
        return steps.select_negative(value, negative, otherwise)

    def _shift(self, value: Value, amount: Array, rounding: str) -> Value:
        if rounding != "stochastic":
            return steps.shift_right(value, amount, rounding)
        layer = self._layer
        key = (layer.settings["seed"] << 32) + (layer.operator.index << 12) + layer.random_streams
        layer.random_streams += 1
        noise = steps.random_bits(key, steps.position(self._count), amount)
        return steps.shift_right(value + noise, amount, "floor")

    def _table(self, offset: Value, name: str, shift: Array, step: Step) -> Value:
        if "interpolate" not in step:
            return tables.look_up(self._rows(name), steps.shift_right(offset, shift, "floor"))
        weighted = tables.interpolate(self._rows(name), offset, shift)
        return (
            weighted
            if step["interpolate"] == "unrounded"
            else self._shift(weighted, shift, step["interpolate"])
        )

    def _integers(self, name: str | float) -> Array:
        return self._whole(name, self._per_channel(name))

    def _whole(self, name: str | float, values: Array) -> Array:
        if values.dtype.kind == "f":
            raise TargetError(f"{name!r} is not a whole number; only a 'scale' step takes a real one")
        return values.astype(np.int64, copy=False)

    def _per_channel(self, name: str | float) -> Array:
        values = self._values(name)
        if values.ndim > 1 or values.size not in (1, self._channels):
            raise TargetError(
                f"{name!r} has shape {list(values.shape)}, and needs 1 or {self._channels} values"
            )
        return values

    def _rows(self, name: str | float) -> Array:
        rows = np.atleast_2d(self._whole(name, self._values(name)))
        if len(rows) not in (1, self._channels):
            raise TargetError(f"{name!r} has {len(rows)} rows, and needs 1 or {self._channels}")
        return rows

    def _values(self, name: str | float) -> Array:
        if not isinstance(name, str):
            return np.asarray(name)
        self.used.add(name)
        if name in self._built_in:
            return np.asarray(self._built_in[name])
        definition = self._layer.settings.get(f"operands.{name}")
        if definition is None:
            raise TargetError(f"this layer has no operand '{name}'")
        values = self._derive(name, definition) if "from" in definition else np.asarray(definition["values"])
        self._layer.record.operands[name] = _declared(name, values, definition)
        return values

    def _derive(self, name: str, definition: Mapping[str, Any]) -> Array:
        if name in self._resolving:
            raise TargetError(f"operand '{name}' is derived from itself")
        self._resolving.append(name)
        start = steps.constant(self._integers(definition["from"]))
        derived = self.run(start, definition["steps"], f"operands.{name}")
        self._resolving.pop()
        if derived.data is None or not derived.is_constant:
            raise TargetError(
                f"operands.{name}: its steps may only add, multiply, clamp, wrap and round to floor"
            )
        return derived.data


def _conversion_range(value: Value) -> tuple[int, int]:
    return steps.INT32 if value.within(*steps.INT32) else steps.integer_range(48)


def _declared(name: str, values: Array, definition: Mapping[str, Any]) -> Operand:
    if values.dtype.kind == "f":
        return Operand.of(values)
    operand = Operand.at_least(definition.get("bits", 32), values, definition.get("signed", True))
    if operand.bits > definition.get("bits", 64) or operand.signed != definition.get("signed", True):
        declared = f"{definition.get('bits', 32)} {'' if definition.get('signed', True) else 'un'}signed bits"
        raise TargetError(
            f"operands.{name}: values from {values.min()} to {values.max()} do not fit {declared}"
        )
    return operand
