"""The operands that a target defines: numbers, tables from files or functions, and derived registers."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bitexact.files import read_settings_text
from bitexact.target.fields import boolean, integer, list_of, number, one_of, refuse, table_of, text
from bitexact.target.step_lists import operand, step_list

MAX_ENTRIES = 1 << 22

# What lowering derives for each layer.
BUILT_IN = (
    "bias",
    "fraction_bits",
    "input_zero_point",
    "left_shift",
    "multiplier",
    "output_max",
    "output_min",
    "output_zero_point",
    "right_shift",
    "scale",
    "shift",
)
# A vector set has files of these names already.
RESERVED = re.compile(r"(weights|accumulator|(input|expected)_?\d*|input\d+_\w+)")

_WHOLE_NUMBER = re.compile(r"[+-]?(0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,18})")
_VALUE_WORD = re.compile(r"(?i)[\da-f]+|nan|inf(inity)?|n/?a|null|none")  # bare hex, or a missing value
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//")  # but not a spreadsheet's error, such as #DIV/0!

_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "exp": math.exp,
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "swish": lambda x: x * (1 + math.tanh(x / 2)) / 2,
    "tanh": math.tanh,
}


def _values(value: Any, key: str) -> Any:
    """A number, a list of them, or equally long lists: one for each channel."""
    if not isinstance(value, list):
        return number(value, key)
    if not (value and isinstance(value[0], list)):
        return list_of(number, 1, MAX_ENTRIES)(value, key)
    length = max(len(value[0]), 1)
    return list_of(list_of(number, length, length), 1, MAX_ENTRIES // length)(value, key)


_WIDTH = {"bits": integer(1, 64), "signed": boolean}
_SAMPLING = {"entries": integer(2, MAX_ENTRIES), "first": number, "step": number, "scale": number}
_FORMS = {
    "values": table_of({"values": _values, **_WIDTH}),
    "file": table_of({"file": text, "row_per_channel": boolean, **_WIDTH}),
    "function": table_of({"function": one_of(_FUNCTIONS), **_SAMPLING, **_WIDTH}, _SAMPLING),
    "from": table_of({"from": operand, "steps": step_list, **_WIDTH}, ["steps"]),
}


def read_operand(value: Any, key: str, folder: Path) -> dict[str, Any]:
    """The definition with any file or function turned into its values, so that it stands alone."""
    if not isinstance(value, dict):
        return {"values": _values(value, key)}
    form = next((form for form in _FORMS if form in value), None)
    if form is None:
        table_of(dict.fromkeys([*_FORMS, *_WIDTH], lambda entry, _: entry))(value, key)
        raise refuse(key, f"it needs one of {', '.join(_FORMS)}")
    given: dict[str, Any] = _FORMS[form](value, key)
    width = {field: given[field] for field in _WIDTH if field in given}
    if form == "file":
        rows = _read_rows(folder / given["file"], f"{key}.file")
        listed = rows if given.get("row_per_channel") else _as_one_list(rows, f"{key}.file")
        return {"values": _values(listed, f"{key}.file"), **width}
    if form == "function":
        return {"values": _values(_sample(given, key), key), **width}
    return given


def _sample(given: dict[str, Any], key: str) -> list[int]:
    """entry i = function(first + i * step) / scale, with ties away, saturated to any given width."""
    function, entries = _FUNCTIONS[given["function"]], []
    bits, signed = given.get("bits", 64), given.get("signed", True)
    low = -(1 << (bits - 1)) if signed else 0
    for index in range(given["entries"]):
        x = given["first"] + index * given["step"]
        try:
            exact = function(x) / given["scale"]
            nearest = int(math.copysign(math.floor(abs(exact)) + (abs(exact) % 1 >= 0.5), exact))
        except (ArithmeticError, ValueError):
            raise refuse(key, f"{given['function']}({x}) / {given['scale']} has no finite value") from None
        entries.append(min(max(nearest, low), low + (1 << bits) - 1))
    return entries


def _read_rows(path: Path, key: str) -> list[list[int]]:
    try:
        lines = read_settings_text(path).splitlines()
    except (OSError, ValueError) as error:
        raise refuse(key, f"cannot read {path}: {error}") from error
    rows: list[list[int]] = []
    for line_number, line in enumerate(lines, 1):
        content = _COMMENT.split(line)[0].replace('"', " ").strip(" \t,;")
        words = re.split(r"\s*[,;]\s*|\s+", content)
        if not content or (not rows and _is_title(words)):
            continue
        for word in words:
            if not _WHOLE_NUMBER.fullmatch(word):
                problem = f"{word!r} is not a whole number (decimal without leading zeros, or 0x hex)"
                raise refuse(key, f"{path}, line {line_number}: {problem if word else 'a cell is empty'}")
        rows.append([int(word, 0) for word in words])
    if not rows:
        raise refuse(key, f"{path} holds no numbers")
    return rows


def _is_title(words: list[str]) -> bool:
    """To pass over a damaged first value instead would move every entry."""
    damaged = _VALUE_WORD.fullmatch(words[0]) or _WHOLE_NUMBER.fullmatch(words[-1])
    return bool(re.match(r"[^\W\d]", words[0])) and not damaged


def _as_one_list(rows: list[list[int]], key: str) -> list[int]:
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise refuse(
            key,
            "the file has several rows and columns; give one row or one column of values, "
            "or set row_per_channel = true",
        )
    return [value for row in rows for value in row]
