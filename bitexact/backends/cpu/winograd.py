"""Winograd's F(2x2, 3x3) in integers: when it is exact and pays, and the weights that it needs.

A filter is cut into pieces of three or two taps along each axis. A patch of 2x2 outputs takes one product
for each piece, input channel and position of a 4x4 transform; two taps need no fourth position.
"""

from itertools import product

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import Fields, Memory
from bitexact.graph import Array
from bitexact.program import Convolution, Pair
from bitexact.steps import integer_range

FEWEST_PATCHES = 12  # the weights grow, so they must be used often enough
MAX_BAND_BYTES = 32 << 20  # transformed, and even if it is twice as tall as it should be
SPARE_ROWS = 4  # that rescaling reads past the last sums
# What the transforms of a patch cost, in products.
INPUT_COST, OUTPUT_COST = 48, 96


def is_exact(layer: Convolution) -> bool:
    """Inputs grow 4 times and weights 9 times, in 16 bits. Sums grow 4 times, in 32."""
    return (
        (layer.window.stride, layer.window.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and min(layer.window.size) > 1
        and layer.fixed_weights is not None
        and layer.input.dtype.itemsize == 1
        and 9 * max(-layer.weight_range[0], layer.weight_range[1]) < 2**15
        and layer.accumulator.within(*integer_range(30))
    )


def pays(layer: Convolution) -> bool:
    (rows, columns, depth), (_, height, width, _) = layer.filter_shape, layer.output.shape
    channels, patches = round_up(layer.channels, c.BX_STRIP), -(-height // 2) * -(-width // 2)
    cost = (
        sum(map(len, _pieces_by_position(layer))) * round_up(depth, 2) * channels
        + INPUT_COST * len(_pieces(layer)) * round_up(depth, c.BX_WINOGRAD_DEPTH)
        + OUTPUT_COST * channels
    )
    return (
        patches >= FEWEST_PATCHES
        and _band_bytes(layer, min(2 * band_rows(layer), height)) <= MAX_BAND_BYTES
        and patches * cost < 0.85 * height * width * rows * columns * depth * channels
    )


def span(layer: Convolution) -> Pair:
    """The window that staging must allow for, since patches and pieces are always read whole."""
    rows, columns = (
        _cut(taps)[-1].start + 3 + size % 2
        for taps, size in zip(layer.window.size, layer.output.shape[1:3], strict=True)
    )
    return rows, columns


def band_rows(layer: Convolution) -> int:
    """Enough for a tile of patches."""
    return round_up(-(-4 * c.BX_TILE_ROWS // layer.output.shape[2]), 2)


def _band_bytes(layer: Convolution, rows: int) -> int:
    return c.BX_WINOGRAD_POSITIONS * _position_pitch(layer, rows)


def transformed_weights(layer: Convolution) -> Array:
    """[channel, tap], by position, piece and input channel. Each piece has an even number of the last."""
    weights = layer.weights.constant()[0].astype(np.int16).transpose(1, 2, 0, 3)
    lines = {
        (index, 4 * row + column): taps
        for index, (rows, columns) in enumerate(_pieces(layer))
        for row, line in enumerate(_transform(weights[rows, columns]))
        for column, taps in enumerate(_transform(line))
    }
    used = [(index, position) for position, some in enumerate(_pieces_by_position(layer)) for index in some]
    depth = layer.filter_shape[2]
    packed = np.zeros((layer.channels, len(used), round_up(depth, 2)), np.int16)
    for place, key in enumerate(used):
        packed[:, place, :depth] = lines[key]
    return packed.reshape(layer.channels, -1)


def fields(layer: Convolution, memory: Memory, staged_width: int, rows: int, at: int) -> tuple[Fields, int]:
    """For bands of so many rows, with the scratch from `at` on. Also where that scratch ends."""
    depth, pieces, by_position = layer.filter_shape[2], _pieces(layer), _pieces_by_position(layer)
    pitch, piece_bytes = _position_pitch(layer, rows), _piece_bytes(layer)
    starts = [
        position * pitch + index * piece_bytes for position, some in enumerate(by_position) for index in some
    ]
    units = np.arange(0, 2 * depth, 4)
    places = [2 * depth * (down.start * staged_width + across.start) for down, across in pieces]
    corners = np.arange(_patches(layer, rows)) * len(pieces) * piece_bytes
    sums_at = at + _band_bytes(layer, rows)
    found = {
        "unit_offsets": memory.address(np.add.outer(starts, units).astype(np.int32)),
        "segments": memory.address(np.cumsum([0, *map(len, by_position)], dtype=np.int32) * units.size),
        "segment_count": len(by_position),
        "corners": memory.address(corners.astype(np.int32)),
        "winograd": {
            "pieces": memory.address(np.array(places, np.int32)),
            "piece_count": len(pieces),
            "position_pitch": pitch,
            "transformed_at": at,
            "sums_at": sums_at,
        },
    }
    return found, sums_at + (rows * layer.output.shape[2] + SPARE_ROWS) * c.BX_STRIP * 4


def _cut(taps: int) -> list[slice]:
    twos = -taps % 3
    starts = [*range(0, taps - 2 * twos, 3), *range(taps - 2 * twos, taps, 2)]
    return list(map(slice, starts, [*starts[1:], taps]))


def _pieces(layer: Convolution) -> list[tuple[slice, slice]]:
    return list(product(_cut(layer.window.size[0]), _cut(layer.window.size[1])))


def _pieces_by_position(layer: Convolution) -> list[list[int]]:
    sizes = [(rows.stop - rows.start, columns.stop - columns.start) for rows, columns in _pieces(layer)]
    return [
        [index for index, (rows, columns) in enumerate(sizes) if row <= rows and column <= columns]
        for row, column in product(range(4), repeat=2)
    ]


def _transform(taps: Array) -> list[Array]:
    """Along the first axis, and doubled, so that nothing is halved."""
    outer = taps[::2].sum(axis=0, dtype=np.int16)
    return [2 * taps[0], outer + taps[1], outer - taps[1], *2 * taps[2:]]


def _patches(layer: Convolution, rows: int) -> int:
    return -(-rows // 2) * -(-layer.output.shape[2] // 2)


def _piece_bytes(layer: Convolution) -> int:
    return 2 * round_up(layer.filter_shape[2], c.BX_WINOGRAD_DEPTH)


def _position_pitch(layer: Convolution, rows: int) -> int:
    """An odd number of cache lines, so that a patch's 16 stores do not meet in one set."""
    return round_up(_patches(layer, rows) * len(_pieces(layer)) * _piece_bytes(layer)) | 64
