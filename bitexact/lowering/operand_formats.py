"""Brings a layer's inputs and weights into the widths and signedness of the target's multiplier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitexact import steps
from bitexact.errors import TargetError
from bitexact.graph import Array
from bitexact.lowering.builder import LayerBuilder
from bitexact.target.schema import Settings
from bitexact.views import View


@dataclass(frozen=True)
class OperandFormat:
    name: str
    bits: int
    signed: bool
    convert: str
    rebias: int  # is added to the codes and to their zero point

    @classmethod
    def of(
        cls, settings: Settings, name: str, dtype: np.dtype[Any], packed: int | None = None
    ) -> "OperandFormat":
        own_bits, own_signed = packed or 8 * dtype.itemsize, dtype.kind == "i"
        bits, signed, convert = (settings[f"{name}.{key}"] for key in ("bits", "signed", "convert"))
        bits, signed = own_bits if bits == "model" else bits, own_signed if signed == "model" else signed
        rebias = (own_signed - signed) << (min(bits, own_bits) - 1) if convert == "rebias" else 0
        return cls(name, bits, signed, convert, rebias)

    @property
    def limits(self) -> tuple[int, int]:
        return steps.integer_range(self.bits, self.signed)

    @property
    def refusal(self) -> str:
        low, high = self.limits
        return f"a code is outside {low} to {high}, which the target's {self.name}.bits and .signed allow"

    def of_constants(self, codes: Array) -> Array:
        low, high = self.limits
        if self.rebias:
            codes = codes.astype(np.int32) + self.rebias
        if (
            self.limits == steps.type_range(codes.dtype)
            or low <= int(codes.min()) <= int(codes.max()) <= high
        ):
            return codes
        if self.convert == "wrap":
            return (codes.astype(np.int32) - low) % (high - low + 1) + low
        if self.convert == "saturate":
            return np.clip(codes.astype(np.int32), low, high)
        raise TargetError(f"{self.refusal}; {self.name}.convert can wrap, saturate or rebias it")

    def of_tensor(self, layer: LayerBuilder, view: View) -> tuple[View, tuple[int, int]]:
        """The converted tensor, and the range of its codes."""
        own = steps.load(view, steps.type_range(view.dtype))
        moved = own + self.rebias
        fitted = steps.fit(moved, *self.limits, "wrap" if self.convert == "wrap" else "saturate")
        if fitted is own:
            return view, (own.least, own.most)
        dtype = f"{'' if self.signed else 'u'}int{8 if self.bits <= 8 else 16}"
        refusals = (
            [] if self.convert in ("wrap", "saturate") else [(steps.differs(moved, fitted), self.refusal)]
        )
        return layer.map(fitted, view.shape, dtype, *refusals), (fitted.least, fitted.most)

    def of_padding(self, zero_point: int) -> int:
        """Padding is stored, and so converted, like any input."""
        return int(self.of_constants(np.array(zero_point)))
