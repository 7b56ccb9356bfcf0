"""Proves, where it can, that a chain of steps is one multiplication and one rounding.

Nested floors merge, because floor((floor(p / 2^s) + k) / 2^n) = floor((p + k * 2^s) / 2^(s + n)), and every
rounding is a floor after adding one of two constants, which one bit of the value chooses between.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bitexact.backends.exact import exact, multiplied, shifted_left
from bitexact.graph import Array
from bitexact.steps import INT32, Value

_FLOAT_CHAINS = {
    ("to_float32", "float_multiply", "round_to_float32", "to_integer", "ties-even"): "float32",
    ("to_float32", "float_multiply", "to_integer", "ties-even"): "float32",  # a product held as float32
    ("to_float64", "float_multiply", "to_integer", "ties-away"): "float64",
}
_FLOAT_REACH = 2**21  # the float forms are exact well beyond this, and saturate somewhere above it


@dataclass(frozen=True)
class Rescale:
    """The fields are those of a bx_rescale. Each has one int64, or one for each channel."""

    form: str  # plain, corrected, float32, float64 or unscaled
    fields: dict[str, Array]

    @property
    def uses_floats(self) -> bool:
        return self.form.startswith("float")


_ZERO, _ONE = exact(0), exact(1)


@dataclass(frozen=True)
class _Form:
    """With p = x * multiplier: clamp((p + addend + (correction where p + probe has the bit)) >> shift)."""

    multiplier: Array
    addend: Array
    shift: Array
    probe: Array
    correction: Array
    bit: Array | None = None  # None for the sign
    limits: tuple[Array, Array] | None = None

    def plus(self, term: Array) -> "_Form":
        limits = self.limits and (exact(self.limits[0] + term), exact(self.limits[1] + term))
        return replace(self, addend=exact(self.addend + shifted_left(term, self.shift)), limits=limits)

    def times(self, factor: Array) -> "_Form | None":
        if self.limits or self.shift.any():
            return None
        return replace(
            self, multiplier=multiplied(self.multiplier, factor), addend=multiplied(self.addend, factor)
        )

    def clamped(self, low: Array, high: Array) -> "_Form":
        if self.limits:
            low, high = (np.minimum(np.maximum(limit, low), high) for limit in self.limits)
        return replace(self, limits=(low, high))

    def shifted(self, amount: Array, rounding: str) -> "_Form | None":
        unit = shifted_left(_ONE, amount)
        everything, half = unit - 1, unit >> 1
        under_half = everything >> 1
        # What to add where the deciding bit is clear, and where it is set.
        if_clear, if_set = {
            "floor": (_ZERO, _ZERO),
            "ceiling": (everything, everything),
            "toward-zero": (_ZERO, everything),
            "to-odd": (everything, _ZERO),
            "ties-up": (half, half),
            "ties-down": (under_half, under_half),
            "ties-away": (half, under_half),
            "ties-toward-zero": (under_half, half),
            "ties-even": (under_half, half),
        }[rounding]
        by_parity, form = rounding in ("to-odd", "ties-even"), self
        if if_clear is not if_set:
            if self.correction.any():
                return None
            bit = self.shift + amount if by_parity else None
            form = replace(
                self, probe=self.addend, correction=shifted_left(if_set - if_clear, self.shift), bit=bit
            )

        def rounded(limit: Array) -> Array:
            is_set = (limit >> amount) & 1 == 1 if by_parity else limit < 0
            return exact((limit + np.where(is_set, if_set, if_clear)) >> amount)

        limits = self.limits and (rounded(self.limits[0]), rounded(self.limits[1]))
        addend = exact(self.addend + shifted_left(if_clear, self.shift))
        return replace(form, addend=addend, shift=self.shift + amount, limits=limits)

    def after(self, step: Value) -> "_Form | None":
        constants = [exact(operand.data) for operand in step.operands[1:]]
        match step.operation:
            case "add":
                return self.plus(constants[0])
            case "subtract":
                return self.plus(-constants[0])
            case "multiply":
                return self.times(constants[0])
            case "shift_left":
                return self.times(shifted_left(_ONE, constants[0]))
            case "shift_right":
                return self.shifted(constants[0], str(step.mode))
            case "fit" if step.mode == "saturate":
                return self.clamped(*constants)
            case "maximum":
                return self.clamped(constants[0], exact(step.most))
            case "minimum":
                return self.clamped(exact(step.least), constants[0])
        return None


def chain_to(result: Value, may_skip: Callable[[Value], bool] = lambda value: True) -> list[Value]:
    """The longest run of values that ends in `result`, each the one before it combined with constants."""
    chain = [result]
    while chain[-1].operands and all(operand.is_constant for operand in chain[-1].operands[1:]):
        if len(chain) > 1 and not may_skip(chain[-1]):
            break
        chain.append(chain[-1].operands[0])
    return chain[::-1]


def fold_rescale(chain: Sequence[Value]) -> Rescale | None:
    """The last value of a chain as a function of its first, if the steps have that form."""
    source, result = chain[0], chain[-1]
    if any(value.precision or not value.within(*INT32) for value in (source, result)):
        return None
    floats = sum(bool(value.precision) for value in chain)
    form: _Form | None = _Form(_ONE, _ZERO, _ZERO, _ZERO, _ZERO)
    for step in chain[floats + 2 if floats else 1 :]:
        form = form and form.after(step)
    if form is None:
        return None
    limits = form.limits or (exact(result.least), exact(result.most))
    found = (
        _float_fields(chain[1 : floats + 2], form, limits)
        if floats
        else _integer_fields(source, form, limits)
    )
    if found is None or max(abs(limit).max() for limit in limits) > INT32[1] + 1:
        return None
    code, fields = found
    fields |= {"low": limits[0], "high": np.minimum(limits[1], INT32[1])}
    return Rescale(code, {name: values.astype(np.int64) for name, values in fields.items()})


def _float_fields(
    scaling: Sequence[Value], rest: _Form, limits: tuple[Array, Array]
) -> tuple[str, dict[str, Array]] | None:
    code = _FLOAT_CHAINS.get((*(step.operation for step in scaling), str(scaling[-1].mode)))
    only_adds = (rest.multiplier == 1).all() and not rest.shift.any()
    if (
        code is None
        or any(value.precision != code for value in (scaling[-2], *scaling[1].operands[:1]))
        or not only_adds
        or max(abs(part).max() for part in (rest.addend, *limits)) > _FLOAT_REACH // 2
    ):
        return None
    factor = np.atleast_1d(np.asarray(scaling[1].operands[1].data))
    if code == "float32" and factor.dtype != np.float32:
        return None
    if code == "float32":
        return code, {"multiplier": factor.astype(np.float32).view(np.int32), "offset": rest.addend}
    return code, {"addend": factor.astype(np.float64).view(np.int64), "offset": rest.addend}


def _integer_fields(
    source: Value, form: _Form, limits: tuple[Array, Array]
) -> tuple[str, dict[str, Array]] | None:
    correction = form.correction
    if form.bit is None:
        # A correction of negative values changes nothing where they are all clamped anyway.
        highest_corrected = (form.addend - form.probe - 1 + np.maximum(correction, 0)) >> form.shift
        correction = np.where(highest_corrected <= limits[0], 0, correction)

    # The kernel drops 32 bits at least, so shorter shifts are scaled up, in the multiplier if it has room.
    missing = np.maximum(32 - form.shift, 0)
    room = 31 - np.frexp(abs(form.multiplier).astype(np.float64))[1].astype(np.int64)
    left = np.maximum(missing - room, 0)
    scaled_up = shifted_left(form.multiplier, missing)
    shift, addend = form.shift + missing, shifted_left(form.addend, missing)
    offset = addend >> shift
    bit = 63 if form.bit is None else np.minimum(form.bit + missing, 63)
    fields = {
        "left": left,
        "multiplier": scaled_up >> left,
        "right": shift - 32,
        "offset": offset,
        "addend": addend - shifted_left(offset, shift),
        "probe": np.where(correction == 0, 0, shifted_left(form.probe, missing)),
        "mask": np.where(bit == 63, -_ONE, _ONE) << bit,
        "correction": shifted_left(correction, missing),
    }
    reach = shifted_left(np.maximum(-exact(source.low), exact(source.high) + 1), left)
    product = multiplied(reach, abs(fields["multiplier"]), 62)
    total = product + fields["addend"] + abs(fields["correction"])
    fits = (
        shift.max() <= 63
        and reach.max() <= 2**31
        and (fields["multiplier"] << left == scaled_up).all()
        and max(total.max(), (product + abs(fields["probe"])).max()) < 2**63
        and ((total >> shift) + 1 + abs(offset)).max() <= INT32[1] - 128  # uint8 codes are lowered by that
    )
    code = "corrected" if left.any() or correction.any() else "plain"
    return (code, fields) if fits else None
