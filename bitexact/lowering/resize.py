"""Image resizing. It works on the codes themselves, whatever their scales."""

from dataclasses import dataclass

import numpy as np

from bitexact import steps
from bitexact.errors import ModelError
from bitexact.graph import Array, Shape
from bitexact.lowering.builder import BYTES, CODES, LayerBuilder, lowers
from bitexact.lowering.scales import round_ties_away
from bitexact.steps import Value
from bitexact.views import View, check_shape

FRACTION_BITS = 10  # of a position in the integer bilinear resize
HALF = np.float32(0.5)


@dataclass(frozen=True)
class Axis:
    """The height or the width. Neighbouring outputs lie `numerator / denominator` inputs apart."""

    number: int
    inputs: int
    outputs: int
    numerator: int
    denominator: int

    @property
    def float_step(self) -> np.float32:
        return np.float32(self.numerator) / np.float32(self.denominator)

    def take(self, image: View, places: Array) -> View:
        return image.take(self.number, View.of(np.clip(places, 0, self.inputs - 1).astype(np.int32)))

    def along(self, values: Array) -> Value:
        return steps.load(View.of(values.reshape(-1, *[1] * (3 - self.number))))


@lowers("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(layer: LayerBuilder) -> None:
    image = layer.input(0, [*CODES, "float32"], rank=4).view
    centre = HALF if layer.options["half_pixel_centers"] else np.float32(0)
    for axis in _axes(layer, image)[0]:
        places = (np.arange(axis.outputs, dtype=np.float32) + centre) * axis.float_step
        image = axis.take(
            image, round_ties_away(places) if layer.options["align_corners"] else np.floor(places)
        )
    layer.finish(image)


@lowers("RESIZE_BILINEAR")
def resize_bilinear(layer: LayerBuilder) -> None:
    image = layer.input(0, [*BYTES, "int16"], rank=4).view
    layer.output([image.dtype.name])
    if layer.options["half_pixel_centers"] and layer.options["align_corners"]:
        raise ModelError("half_pixel_centers and align_corners exclude each other")
    (rows, columns), shape = _axes(layer, image)
    blend = _blend_in_float if image.dtype == np.uint8 else _blend_in_integers
    if layer.method("11-bit-weights") == "11-bit-weights":
        blend = _blend_with_rounded_weights
    result = blend(layer, image, rows, columns)
    layer.finish_with(steps.clamp(result, *steps.type_range(image.dtype)), shape)


def _axes(layer: LayerBuilder, image: View) -> tuple[list[Axis], Shape]:
    size = layer.integers(1, "size", 2)
    if min(*size, *image.shape[1:3]) < 1:
        raise ModelError(f"it cannot resize {list(image.shape[1:3])} to {size}")
    axes = []
    for number, outputs in enumerate(size, 1):
        corner = int(layer.options["align_corners"] and outputs > 1)
        axes.append(
            Axis(number, image.shape[number], outputs, image.shape[number] - corner, outputs - corner)
        )
    return axes, check_shape((image.shape[0], *size, image.shape[3]))


def _blend_in_integers(layer: LayerBuilder, image: View, rows: Axis, columns: Axis) -> Value:
    """Nothing is rounded until the end, so the two axes can be blended one after the other."""
    one = 1 << FRACTION_BITS

    def blend(source: View, axis: Axis, bounds: tuple[int, int] | None = None) -> Value:
        step = (one * axis.numerator + axis.denominator // 2) // axis.denominator
        places = np.arange(axis.outputs) * step + (
            step // 2 - one // 2 if layer.options["half_pixel_centers"] else 0
        )
        before = np.maximum(places >> FRACTION_BITS, 0)
        after = (places + one - 1) >> FRACTION_BITS
        first, second = (steps.load(axis.take(source, taken), bounds) for taken in (before, after))
        return (first << FRACTION_BITS) + (second - first) * axis.along(
            (places - one * before).astype(np.int32)
        )

    widened = blend(image, columns)
    stored = layer.map(widened, (*image.shape[:2], columns.outputs, image.shape[3]), np.int32)
    return steps.shift_right(
        blend(stored, rows, (widened.least, widened.most)), 2 * FRACTION_BITS, "ties-away"
    )


def _blend_with_rounded_weights(layer: LayerBuilder, image: View, rows: Axis, columns: Axis) -> Value:
    """Positions are float32, and only the weights are rounded, to 11 fraction bits."""

    def blend(source: View, axis: Axis) -> Value:
        places = np.arange(axis.outputs, dtype=np.float32) * axis.float_step
        if layer.options["half_pixel_centers"]:
            places = np.clip(places + (HALF * axis.float_step - HALF), 0, axis.inputs - 1)
        before = np.floor(places)
        first, second = (steps.load(axis.take(source, taken)) for taken in (before, before + 1))
        return (first << 11) + (second - first) * axis.along(
            np.rint((places - before) * 2048).astype(np.int32)
        )

    stored = layer.map(blend(image, columns), (*image.shape[:2], columns.outputs, image.shape[3]), np.int32)
    return steps.shift_right(blend(stored, rows), 22, "ties-up")


def _blend_in_float(layer: LayerBuilder, image: View, rows: Axis, columns: Axis) -> Value:
    def neighbours(axis: Axis) -> list[tuple[Array, Array]]:
        counted = np.arange(axis.outputs, dtype=np.float32)
        shifted = layer.options["half_pixel_centers"]
        places = (counted + HALF) * axis.float_step - HALF if shifted else counted * axis.float_step
        before = np.maximum(np.floor(places), 0)
        return [(before, 1 - (places - before)), (np.ceil(places), places - before)]

    # The order of the four terms matters in float32. Columns are taken first, and their weights repeated
    # for each channel, so that whole rows are runs.
    total, row_terms = None, [(places, rows.along(weights)) for places, weights in neighbours(rows)]
    for column_places, column_weights in neighbours(columns):
        picked = columns.take(image, column_places)
        widened = layer.map(steps.to_float(steps.load(picked), "float32"), picked.shape, np.float32)
        column_weight = steps.load(View.of(np.repeat(column_weights[:, None], image.shape[3], axis=1)))
        for row_places, row_weight in row_terms:
            term = steps.float_step(
                "multiply", steps.load(rows.take(widened, row_places)), row_weight, "float32"
            )
            term = steps.float_step("multiply", term, column_weight, "float32")
            total = term if total is None else steps.float_step("add", total, term, "float32")
    assert total is not None
    return steps.to_integer(steps.float_step("add", total, steps.constant(HALF), "float32"), "toward-zero")
