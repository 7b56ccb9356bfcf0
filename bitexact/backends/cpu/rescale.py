"""Lays a folded rescale out for the vector kernels."""

from collections.abc import Callable

import numpy as np

from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import code_of
from bitexact.backends.rescale import Rescale
from bitexact.graph import Array

ByStrip = Callable[[Array], Array]  # lays per-channel values out as [strip, lane]

_NARROW_FIELDS = ("left", "multiplier", "right", "offset", "low", "high")
_WIDE_FIELDS = ("addend", "probe", "mask", "correction")
_LAYOUT = np.dtype(
    [(name, np.int32, c.BX_STRIP) for name in _NARROW_FIELDS]
    + [(name, np.int64, c.BX_STRIP) for name in _WIDE_FIELDS]
)
_EVEN_THEN_ODD = np.argsort(np.arange(c.BX_STRIP) % 2, kind="stable")


def form_code(rescale: Rescale) -> int:
    form = "signed" if rescale.form == "corrected" and _corrects_by_sign(rescale.fields) else rescale.form
    return code_of(f"rescale_{form}")


def _corrects_by_sign(fields: dict[str, Array]) -> bool:
    """Whether the product's own sign can decide: from -probe to -1, the correction must change nothing."""
    probe, correction, addend = fields["probe"], fields["correction"], fields["addend"]
    shift = fields["right"] + 32
    lowest, highest = addend - probe + np.minimum(correction, 0), addend - 1 + np.maximum(correction, 0)
    harmless = (probe == 0) | ((probe > 0) & (lowest >> shift == highest >> shift))
    return bool(not fields["left"].any() and ((correction == 0) | ((fields["mask"] < 0) & harmless)).all())


def rescale_strips(rescale: Rescale, by_strip: ByStrip) -> Array:
    """A bx_rescale for each strip."""
    laid_out = {name: by_strip(values) for name, values in rescale.fields.items()}
    strips = np.zeros(len(laid_out["low"]), _LAYOUT)
    for name, values in laid_out.items():
        strips[name] = (
            values[:, _EVEN_THEN_ODD] if name in _WIDE_FIELDS and not rescale.uses_floats else values
        )
    return strips
