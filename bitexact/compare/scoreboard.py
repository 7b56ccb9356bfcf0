"""A scoreboard for cocotb, or any other testbench in Python. It does not import cocotb."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Self

from bitexact.compare.check import arrangements_of, results_of
from bitexact.compare.report import CheckReport
from bitexact.compare.slots import compare
from bitexact.errors import InputError
from bitexact.rtl.layout_rules import Rules
from bitexact.rtl.vector_set import VectorSet


class Scoreboard:
    """Takes a device's result words in order. Leaving its `with` block, or `finish`, gives the verdict.

    The options are those of `check`; `output` is the position among a layer's several outputs.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        layer: int | Sequence[int] | None = None,
        output: int | None = None,
        accumulator: bool = False,
        layout: Rules | None = None,
    ) -> None:
        self.vectors = VectorSet.open(folder)
        entries = results_of(self.vectors, layer, accumulator)
        chosen = entries if output is None else entries[output : output + 1]
        if len(chosen) != 1 or not chosen[0].size:
            names = ", ".join(entry.name for entry in entries)
            raise InputError(f"a scoreboard checks one result; choose with layer= or output= among {names}")
        self._entry = chosen[0]
        (self._arrangement,) = arrangements_of(chosen, layout)
        self._words: list[int | str] = []

    @property
    def remaining(self) -> int:
        """How many words are still due."""
        return max(self._arrangement.words - len(self._words), 0)

    def add(self, word: object) -> None:
        """`word` is a signal's value, such as `dut.result.value`, or an integer.

        An integer is the element's signed or unsigned value, or else all the bits of a word with lanes.
        """
        element = self._arrangement.element
        if not isinstance(word, Integral):
            if isinstance(word, float):
                raise InputError(f"give the bits of a float, not {word}")
            self._words.append(str(word))
        elif self._arrangement.word.lanes > 1 or element.floating:
            self._words.append(int(word))
        elif int(word) in element.range:
            self._words.append(int(word) % (1 << element.bits))
        else:
            raise InputError(f"{word} does not fit {element}; give the signal's value without converting it")

    def report(self) -> CheckReport:
        """Lists every wrong value so far."""
        arrangement = self._arrangement
        chunks = [arrangement.word.from_levels(self._words)]
        name, listed = Path("scoreboard"), arrangement.total_slots
        result = compare(self.vectors, self._entry, name, arrangement, iter(chunks), listed)
        return CheckReport(self.vectors, (replace(result, read=lambda: iter(chunks)),))

    def finish(self) -> None:
        """Raise AssertionError unless exactly the expected words came."""
        __tracebackhide__ = True
        if not (report := self.report()):
            raise AssertionError(str(report))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.finish()
