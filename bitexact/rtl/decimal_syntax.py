"""Decimal text and CSV: a number for each element."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from bitexact.errors import InputError
from bitexact.rtl.elements import ElementType
from bitexact.rtl.hex_syntax import BLOCK_CHARACTERS, open_text, syntax_error, without_comments
from bitexact.rtl.words import CHUNK_ELEMENTS, Elements, WordType

_UNKNOWN = re.compile(r"[xzXZ]+")
_NUMBER = re.compile(r"[-+]?(?:(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|inf|nan)", re.ASCII | re.IGNORECASE)
_COMMENT_LINE = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's error value
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_LONGEST_NUMBER = 400
_INT64_DIGITS = 18

Fields = Iterable[tuple[int, str]]  # each with its line


def read_decimal(path: Path, word: WordType) -> Iterator[Elements]:
    with open_text(path) as stream:
        for first_line, text in without_comments(path, stream):
            if (plain := _plain_integers(text.encode(), word.element)) is not None:
                yield plain
            else:
                lines = enumerate(text.split("\n"), first_line)
                fields = ((number, field) for number, line in lines for field in line.split())
                yield from _convert(path, fields, word.element)


def read_csv(path: Path, word: WordType) -> Iterator[Elements]:
    with open_text(path) as stream:
        yield from _Csv(path, stream).elements(word.element)


class _Csv:
    """Every cell below the header, which is the rows at the top that hold names and no number."""

    def __init__(self, path: Path, stream: TextIO) -> None:
        opening = list(islice(stream, 20))
        uncommented = [line.strip() for line in opening if not _COMMENT_LINE.match(line)]
        self._delimiter = next((mark for mark in ";\t" if any(mark in line for line in uncommented)), ",")
        self._blocks = chain(opening, iter(lambda: stream.read(BLOCK_CHARACTERS) + stream.readline(), ""))
        self._path, self._in_header, self._plain_lines = path, True, 0
        self._unread: deque[str] = deque()
        self._rows = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def elements(self, element: ElementType) -> Iterator[Elements]:
        for block in self._blocks:
            data = block.encode()
            if (plain := _plain_cells(data, self._delimiter.encode(), element)) is not None:
                self._plain_lines += data.count(b"\n")
                self._in_header &= not len(plain)
                yield plain
            else:
                self._unread.extend(io.StringIO(block))
                yield from _convert(self._path, self._cells(), element)

    def _lines(self) -> Iterator[str]:
        while True:
            if not self._unread:  # a quoted cell goes on in the next block
                self._unread.extend(io.StringIO(next(self._blocks, "")))
            if not self._unread:
                return
            line = self._unread.popleft()
            yield "" if _COMMENT_LINE.match(line) else line

    def _cells(self) -> Fields:
        while self._unread:
            try:
                cells = [cell.strip() for cell in next(self._rows, [])]
            except csv.Error as error:
                line = self._plain_lines + self._rows.line_num
                raise syntax_error(self._path, line, f"this is not CSV: {error}") from error
            while cells and not cells[-1]:
                cells.pop()
            if self._in_header and cells:
                has_digits = any(re.match(r"\W*\d", cell) or _NUMBER.fullmatch(cell) for cell in cells)
                self._in_header = not has_digits and not all(map(_UNKNOWN.fullmatch, filter(None, cells)))
            if not self._in_header:
                yield from ((self._plain_lines + self._rows.line_num, cell) for cell in cells)


def _plain_cells(rows: bytes, delimiter: bytes, element: ElementType) -> Elements | None:
    """Like `_plain_integers`, for whole rows in which each cell holds one, but for an empty last cell."""
    plain = _plain_integers(rows.replace(delimiter, b" "), element)
    if plain is None:
        return None
    squeezed = np.frombuffer(b"\n" + rows.translate(None, b" \t".replace(delimiter, b"")) + b"\n", np.uint8)
    is_delimiter = squeezed == ord(delimiter)
    ends_cell = is_delimiter | (squeezed == ord("\n"))
    filled_cells = np.count_nonzero(ends_cell[1:] & ~ends_cell[:-1])
    return plain if filled_cells == len(plain) and not (is_delimiter[1:] & ends_cell[:-1]).any() else None


def _plain_integers(text: bytes, element: ElementType) -> Elements | None:
    """The fast path, for blanks and plain integers that fit. Other text gives None, and is never judged."""
    if element.floating or text.translate(None, b"0123456789- \t\n"):
        return None
    characters = np.frombuffer(b" " + text + b" ", np.uint8)
    is_digit = characters >= ord("0")
    edges = np.flatnonzero(is_digit[1:] != is_digit[:-1])
    before, last = edges[0::2].copy(), edges[1::2].copy()
    is_sign = characters == ord("-")
    is_negative = is_sign.take(before)
    longest = int((last - before).max(initial=0))
    has_stray_sign = np.count_nonzero(is_sign) > np.count_nonzero(is_negative)
    if longest > _INT64_DIGITS or has_stray_sign or (is_digit[:-1] & is_sign[1:]).any():
        return None
    digits, values = (characters & 0xF) * is_digit, np.zeros(len(last), np.int64)
    for place in reversed(range(longest)):
        # A number that has no such digit reads the character before it, whose value is zero.
        values *= 10
        values += digits.take(np.maximum(last - place, before))
    values *= 1 - 2 * is_negative.view(np.int8)
    try:
        return Elements.known(element.to_patterns(values))
    except InputError:
        return None


def _convert(path: Path, fields: Fields, element: ElementType) -> Iterator[Elements]:
    dtype = f"f{element.bits // 8}" if element.floating else np.int64 if element.signed else np.uint64
    fields = iter(fields)
    while chunk := list(islice(fields, CHUNK_ELEMENTS)):
        numbers: dict[str, int | float | None] = {}  # dumps repeat few values many times
        for line, field in chunk:
            if field not in numbers:
                try:
                    numbers[field] = _number(field, element)
                except InputError as error:
                    raise syntax_error(path, line, f"{field[:24]!a} {error}") from None
        values = [numbers[field] for _, field in chunk]
        known = np.array([0 if value is None else value for value in values], dtype)
        yield Elements(element.to_patterns(known), np.array([value is None for value in values]))


def _number(field: str, element: ElementType) -> int | float | None:
    if not field:
        raise InputError("is an empty cell before other values")
    if _UNKNOWN.fullmatch(field):
        return None
    if len(field) > _LONGEST_NUMBER or not _NUMBER.fullmatch(field):
        raise InputError("is not a decimal number; expected one for each value, in ASCII or UTF-8 text")
    number = Decimal(field)
    if element.floating:
        if number.is_finite() and abs(number) > 2 ** int(np.finfo(f"f{element.bits // 8}").maxexp):
            raise InputError(f"does not fit {element}")
        return float(number)
    if _THOUSANDS.fullmatch(field):
        raise InputError("is ambiguous: its point may group thousands; write the integer alone")
    if not number.is_finite() or number != int(number):
        raise InputError("is not an integer")
    if int(number) not in element.range:
        hint = "; if it is the unsigned reading of the bits, print it with $signed" * element.signed
        raise InputError(f"does not fit {element}{hint}")
    return int(number)
