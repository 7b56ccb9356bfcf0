"""Changes to numbers, arrays, bytes, text and trees that find edges sooner than noise does."""

import copy
import re
import struct
from random import Random

import numpy as np

SIZES = (0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257)
EDGES = tuple(
    sign * (1 << bits) + step
    for bits in (7, 8, 15, 16, 24, 30, 31, 32, 62, 63, 64)
    for sign in (1, -1)
    for step in (-1, 0)
)
REALS = (0.0, -0.0, -1.0, 0.5, 1.0, 1e-45, 1e-38, 1e-12, 1e-6, 1e6, 1e12, 3e38, np.inf, -np.inf, np.nan)
WORDS = ("", " ", "x", "..", "a/b", "\0", "é", "٣", "1", "-1", "9" * 5000, "a" * 300, "*/", "\n")


def integer(rng: Random, near: int = 0, bits: int | None = None) -> int:
    """With `bits`, it fits a signed field of that width."""
    options = (near + rng.randint(-2, 2), rng.randint(-4, 8), rng.choice(SIZES), rng.choice(EDGES), -near)
    value = rng.choice(options)
    return value if bits is None else min(max(value, -(1 << bits - 1)), (1 << bits - 1) - 1)


def real(rng: Random, near: float = 1.0) -> float:
    value = rng.choice(REALS) if rng.random() < 0.4 else near * 2.0 ** rng.randint(-40, 40)
    return value if abs(value) <= 3e38 else value * np.inf


def integers(rng: Random, values) -> list[int]:
    """For shapes, axes and strides: one entry changed, added or dropped, or all of them alike."""
    values, place = [int(value) for value in values], rng.randrange(len(values) or 1)
    change = rng.randrange(8) if values else 0
    if change == 0:
        values.insert(place, rng.choice((1, 1, 2, 0)))
    elif change == 1:
        del values[place]
    elif change == 2:
        rng.shuffle(values)
    elif change == 3:
        values = [integer(rng, values[place], 32)] * len(values)
    else:
        values[place] = integer(rng, values[place], 32)
    return values


def elements(rng: Random, array: np.ndarray) -> np.ndarray:
    """The array with one value, or all, at an edge."""
    array = array.copy()
    if array.size:
        flat, place = array.reshape(-1), rng.randrange(array.size)
        if array.dtype.kind == "f":
            value = real(rng, float(flat[place]))
        elif array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            value = min(max(integer(rng, int(flat[place])), limits.min), limits.max)
        else:
            value = not flat[place]
        flat[place if rng.random() < 0.75 else slice(None)] = value
    return array


def resized(array: np.ndarray, shape) -> np.ndarray:
    """Unchanged if the shape is no small one."""
    is_small = min(shape, default=0) >= 0 and np.prod(np.maximum(shape, 1), dtype=float) <= 1 << 18
    return np.resize(array, shape) if is_small and array.size else array


def damaged(rng: Random, content: bytes) -> bytes:
    data = bytearray(content or b"\0")
    for _ in range(rng.choice((1, 1, 2, 4))):
        place, other = rng.randrange(len(data) or 1), rng.randrange(len(data) or 1)
        change = rng.randrange(10)
        if change < 4:
            data[place : place + 1] = [rng.choice((0, 1, 2, 3, 8, 127, 128, 255, rng.randrange(256)))]
        elif change < 7:
            data[place & ~3 : (place & ~3) + 4] = struct.pack("<i", integer(rng, 0, 32))
        elif change == 7:
            data[place : place + 8] = data[other : other + 8]
        elif change == 8:
            data[place:place] = data[other : other + rng.randint(1, 40)]
        else:
            del data[place : rng.choice((place + 1, len(data)))]
    return bytes(data)


def edited(rng: Random, content: bytes, vocabulary: tuple[bytes, ...]) -> bytes:
    """Text with tokens replaced, added, repeated or dropped."""
    tokens = re.findall(rb"\w+|\s+|.", content, re.DOTALL) or [b""]
    for _ in range(rng.choice((1, 1, 2, 3, 6))):
        place = rng.randrange(len(tokens))
        number = (b"%x" if rng.random() < 0.5 else b"%d") % integer(rng)
        word = rng.choice(WORDS).encode()
        new = rng.choice((rng.choice(vocabulary), rng.choice(vocabulary), rng.choice(tokens), number, word))
        tokens[place] = rng.choice((new, new, tokens[place] + new, b"", tokens[place] * rng.choice((2, 70))))
    text = b"".join(tokens)
    return damaged(rng, text) if rng.random() < 0.1 else text


def places(tree) -> list[tuple]:
    """(container, key) for every value in nested dictionaries and lists."""
    entries = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    return [place for key, value in entries for place in ((tree, key), *places(value))]


def change_tree(rng: Random, tree, donor) -> None:
    """Changes one value, mostly within its type. `donor` is a tree to take others from."""
    if not (own := places(tree)):
        return
    (container, key), donated = rng.choice(own), places(donor)
    value, change = container[key], rng.randrange(10)
    namesakes = [other[name] for other, name in donated if name == key] or [value]
    other, name = rng.choice(donated)
    if change == 0:
        del container[key]
    elif change == 1:
        container[key] = rng.choice([[], {}, [[]], [value], True, 1.5, -1, rng.choice(WORDS), None])
    elif change == 2:
        container[name if isinstance(container, dict) and isinstance(name, str) else key] = copy.deepcopy(
            other[name]
        )
    elif change == 3 and isinstance(container, list):
        container.insert(key, copy.deepcopy(rng.choice([value, other[name]])))
    elif isinstance(value, bool):
        container[key] = not value
    elif isinstance(value, int):
        container[key] = integer(rng, value)
    elif isinstance(value, float):
        container[key] = real(rng, value)
    else:
        container[key] = copy.deepcopy(rng.choice(namesakes))
