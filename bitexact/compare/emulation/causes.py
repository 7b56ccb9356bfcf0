"""Gives each difference its cause, from the exact real value and the target's own steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact.compare.emulation.replay import Unrounded
from bitexact.compare.emulation.replay.sums import FLOAT32_INTEGERS
from bitexact.compare.emulation.report import Cause
from bitexact.graph import Array
from bitexact.program import Layer
from bitexact.steps import in_order, type_range
from bitexact.target.operands import BUILT_IN
from bitexact.target.schema import Settings
from bitexact.target.step_lists import kind_of
from bitexact.target.target import expanded_steps

CAUSES = list(Cause)
FLOAT32_ERROR = 2.0**-24  # the most that one operation is off by, for a result of 1
_FLOAT64_NOISE = 2.0**-46  # of the exact value, which takes a few float64 operations
_ROUNDING_STEPS = ("shift_right", "divide", "to_integer")
_USUAL_STEPS = ["rescale", {"add": "output_zero_point"}, {"clamp": ["output_min", "output_max"]}]


@dataclass(frozen=True)
class Evidence:
    """About values where the kernel and the replay agree, and TensorFlow does not. All is in codes."""

    integer: Array
    emulated: Array
    exact: Array
    float_error: Array | float  # the most that float32 can be off by
    accumulators: Array | None = None
    magnitudes: Array | None = None  # the sums of the products' sizes


def integer_causes(
    evidence: Evidence, layer: Layer, departure: Cause, unround: Callable[[], Unrounded] | None
) -> Array:
    """Indices into CAUSES.

    `departure` is the cause wherever the layer's steps, unrounded, are not its real function. An operator
    with an algorithm of its own has no `unround`.
    """
    integer, exact = evidence.integer.astype(np.float64), evidence.exact
    half = 0.5 + _FLOAT64_NOISE * (np.abs(exact) + 256)
    float_gap = np.abs(evidence.emulated - exact)
    is_nearest = np.abs(integer - exact) <= half
    is_long = evidence.magnitudes is not None and evidence.magnitudes > FLOAT32_INTEGERS
    tests = [
        (~(float_gap <= half + evidence.float_error), Cause.UNEXPLAINED),
        (is_nearest & (float_gap <= half), Cause.TIE),
        (is_nearest & is_long, Cause.FLOAT32_SUMMATION),
        (is_nearest, Cause.FLOAT32_ROUNDING),
    ]
    if unround is None:
        tests.append((~is_nearest, departure))
    elif not is_nearest.all():
        ideal = unround()
        # The limits of an activation are codes, so they were rounded as well.
        limit_slack = np.isin(ideal.value, layer.clamp or []) * (0.5 + np.abs(exact) * 4 * FLOAT32_ERROR)
        slack = ideal.slack + limit_slack + (half - 0.5) + _dropped_multiplier(layer) * (np.abs(exact) + 256)
        is_faithful = np.abs(saturated(ideal.value, evidence.integer.dtype) - exact) <= slack
        tests += [
            (ideal.actual != evidence.integer, Cause.UNEXPLAINED),
            (~is_faithful, departure),
            (ideal.overflowed, Cause.OWN_STEPS if _changes_products(layer.settings) else Cause.OVERFLOW),
            (np.abs(integer - ideal.value) <= half, Cause.MULTIPLIER_PRECISION),
            (ideal.directed, Cause.DIRECTED_ROUNDING),
            (~is_nearest, Cause.DOUBLE_ROUNDING),
        ]
    conditions = [np.broadcast_to(test, exact.shape) for test, _ in tests]
    return np.select(conditions, [CAUSES.index(cause) for _, cause in tests], CAUSES.index(Cause.UNEXPLAINED))


def saturated(codes: Array, dtype: np.dtype[Any]) -> Array:
    low, high = type_range(dtype)
    return np.asarray(np.clip(codes, float(low), float(high)))


def float_causes(evidence: Evidence) -> Array:
    """Both sides round here, so each must lie within float32's error of the exact value."""
    largest = float(np.finfo(np.float32).max)  # where one side overflows to infinity, the other may saturate
    integer, emulated, exact = (
        np.clip(one, -largest, largest) for one in (evidence.integer, evidence.emulated, evidence.exact)
    )
    gap = np.maximum(np.abs(integer - exact), np.abs(emulated - exact))
    causes = CAUSES.index(Cause.FLOAT32_ROUNDING), CAUSES.index(Cause.UNEXPLAINED)
    return np.where(gap <= evidence.float_error, *causes)


def has_own_steps(settings: Settings) -> bool:
    """Whether the target makes more of the layer than its exact result, scaled, rounded and clamped."""
    scaling = [
        step for key in ("rescale", "input_rescale") for step in expanded_steps(settings, settings[key], key)
    ]
    return (
        settings["steps"] not in (None, _USUAL_STEPS)
        or any(kind_of(step) != "fit" and step[kind_of(step)] not in BUILT_IN for step in scaling)
        or settings["accumulator.padding"] == "zero"
        or (settings["accumulator.padding"], settings["accumulator.zero_point"]) == ("skip", "fold")
        or not {settings["input.convert"], settings["weights.convert"]} <= {"exact", "rebias"}
        or _changes_products(settings)
    )


def rounds_as_told(layer: Layer, settings: Settings) -> bool:
    """Whether the steps after an accumulator round as the target says. The replay takes them as they are."""
    if not layer.before_clamp or settings["steps"] != _USUAL_STEPS or settings["method"] == "scalar-tail":
        return True
    listed = expanded_steps(settings, settings["rescale"], "rescale")
    if any(kind_of(step) in ("if_negative", "table") for step in listed):
        return True
    told = (step["rounding"].replace("stochastic", "floor") for step in listed if "rounding" in step)
    used = [step.mode for step in in_order([layer.before_clamp]) if step.operation in _ROUNDING_STEPS]
    return all(mode in told for mode in used)  # in order, but a shift by 0 leaves no step


def _changes_products(settings: Settings) -> bool:
    return bool(settings.get("accumulator.product_steps"))


def _dropped_multiplier(layer: Layer) -> bool:
    """A multiplier of 1 leaves no step behind, and can be off by its whole size."""
    return any(
        name.endswith("multiplier") and (one.values == 1).all() for name, one in layer.operands.items()
    )
