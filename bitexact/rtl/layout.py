"""Where each element of a tensor lies in a file."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitexact.errors import InputError
from bitexact.rtl.elements import ElementType
from bitexact.rtl.words import WordType

ANY_FILL = "any"
LANE_ORDERS = ("low-first", "high-first")
WIDEST_WORD = 1 << 16
MOST_FILL = 1 << 28  # slots of one stimulus


@dataclass(frozen=True)
class Layout:
    """A file is a sequence of slots, each an element or fill. Every stimulus starts a new word.

    A block (axis, size) splits that axis: the outer part keeps its number, and the inner parts are numbered
    on from the last axis. `axis_order` lists all of them, outermost first.
    """

    encoding: str = "hex"
    axis_order: tuple[int, ...] | None = None
    blocks: tuple[tuple[int, int], ...] = ()
    fill: int | str = 0
    element_bits: int | None = None
    elements_per_word: int = 1
    lane_order: str = "low-first"

    def __post_init__(self) -> None:
        for key in ("element_bits", "elements_per_word"):
            count = getattr(self, key)
            if count is not None and (type(count) is not int or count < 1):
                raise InputError(f"{key} must be a positive integer, not {count!r}")
        if type(self.fill) is not int and self.fill != ANY_FILL:
            raise InputError(f'fill must be an integer or "{ANY_FILL}", not {self.fill!r}')
        if self.lane_order not in LANE_ORDERS:
            raise InputError(f"lane_order must be {' or '.join(LANE_ORDERS)}, not {self.lane_order!r}")

    def to_json(self, rank: int) -> dict[str, Any]:
        optional = {
            "blocks": [list(block) for block in self.blocks] or None,
            "fill": self.fill or None,
            "element_bits": self.element_bits,
            "lane_order": None if self.lane_order == Layout.lane_order else self.lane_order,
        }
        return {
            "encoding": self.encoding,
            "axis_order": list(self.axis_order or range(rank)),
            "elements_per_word": self.elements_per_word,
            **{key: value for key, value in optional.items() if value is not None},
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        blocks = tuple((axis, size) for axis, size in fields.get("blocks", ()))
        return cls(**{**fields, "axis_order": tuple(fields["axis_order"]), "blocks": blocks})


class Arrangement:
    """A layout applied to one file. A file that is not per stimulus counts as one stimulus."""

    def __init__(
        self, layout: Layout, element: ElementType, shape: tuple[int, ...], per_stimulus: bool
    ) -> None:
        self.layout, self._element, self.per_stimulus = layout, element, per_stimulus
        # A lone raw element takes the C type that holds it.
        is_c_array = layout.encoding == "raw" and layout.elements_per_word == 1
        bits = layout.element_bits or (8 * element.pattern_dtype.itemsize if is_c_array else element.bits)
        if element.floating and bits != element.bits:
            raise InputError(f"{element} values cannot be held in {bits} bits")
        self.element = ElementType(bits, element.signed, element.floating)
        self.word = WordType(self.element, layout.elements_per_word, layout.lane_order == "high-first")
        if self.word.bits > WIDEST_WORD:
            raise InputError(f"{self.word} is wider than the limit of {WIDEST_WORD:,} bits")

        first = int(per_stimulus)
        order = layout.axis_order or tuple(range(len(shape)))
        if sorted(order) != list(range(len(shape) + len(layout.blocks))) or any(order[:first]):
            raise InputError(f"the axis order {list(order)} does not suit the shape {list(shape)}")
        self.stimuli = shape[0] if per_stimulus else 1
        self.shape = shape[first:]
        self._order = [axis - first for axis in order[first:]]
        self._blocks = {axis - first: size for axis, size in layout.blocks}
        if not all(0 <= axis < len(self.shape) and size > 0 for axis, size in self._blocks.items()):
            raise InputError(f"the blocks {list(layout.blocks)} do not suit the shape {list(shape)}")
        outer = [-(-extent // self._blocks.get(axis, 1)) for axis, extent in enumerate(self.shape)]
        self.extents = tuple([*outer, *self._blocks.values()][axis] for axis in self._order)
        self.size = math.prod(self.shape)
        self.slots = -(-math.prod(self.extents) // self.word.lanes) * self.word.lanes  # of one stimulus
        if (fill := self.slots - self.size) > MOST_FILL:
            raise InputError(
                f"the layout adds {fill:,} slots of fill to a stimulus; the limit is {MOST_FILL:,}"
            )
        self.is_plain = self.slots == self.size and self._order == sorted(self._order) and not self._blocks

    @property
    def total_slots(self) -> int:
        return self.stimuli * self.slots

    @property
    def words(self) -> int:
        return self.total_slots // self.word.lanes

    def coordinate_terms(self) -> list[list[tuple[int, int, int]]]:
        """For each axis, (stride, extent, weight): its index sums slot // stride % extent * weight."""
        terms: list[list[tuple[int, int, int]]] = [[] for _ in self.shape]
        for place, axis in enumerate(self._order):
            is_inner = axis >= len(self.shape)
            owner = list(self._blocks)[axis - len(self.shape)] if is_inner else axis
            weight = 1 if is_inner else self._blocks.get(axis, 1)
            terms[owner].append((math.prod(self.extents[place + 1 :]), self.extents[place], weight))
        return terms

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """For each slot of a stimulus, its element's row-major index, or -1 for fill."""
        slots = np.arange(self.slots)
        sources, is_fill = np.zeros_like(slots), slots >= math.prod(self.extents)
        for limit, terms in zip(self.shape, self.coordinate_terms(), strict=True):
            index = sum(slots // stride % extent * weight for stride, extent, weight in terms)
            sources = sources * limit + index
            is_fill |= index >= limit
        return np.where(is_fill, -1, sources)

    def source_of(self, slot: int) -> int:
        return slot if self.is_plain else int(self.sources[slot])

    def arrange(self, values: NDArray[Any]) -> NDArray[Any]:
        """The slots' patterns for whole stimuli. A value or fill that does not fit is refused."""
        patterns = self.element.to_patterns(values.reshape(-1))
        if self.is_plain or not self.size:
            return patterns
        slots = patterns.reshape(-1, self.size).take(self.sources, axis=1)
        if self.slots > self.size:
            fill = 0 if self.layout.fill == ANY_FILL else self.layout.fill
            filler = np.array([fill], values.dtype if self.element.floating else None)
            slots[:, self.sources < 0] = self.element.to_patterns(filler)
        return slots.reshape(-1)

    def restore(self, patterns: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `arrange`: a row of values for each stimulus."""
        rows = patterns.reshape(-1, self.slots)
        if not self.is_plain:
            rows = rows.take(self._slots_by_element, axis=1)
        values = self.element.to_values(rows)
        if self.element == self._element:
            return values
        return self._element.to_values(self._element.to_patterns(values))

    @cached_property
    def _slots_by_element(self) -> NDArray[np.intp]:
        return np.argsort(self.sources)[self.slots - self.size :]
