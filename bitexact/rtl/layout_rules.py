"""Layouts as users declare them: a few keys, for the activations or for one named file."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitexact.errors import InputError
from bitexact.files import read_settings_text
from bitexact.rtl.formats import FORMATS
from bitexact.rtl.layout import Layout
from bitexact.rtl.manifest import FileEntry

VERSION = 1
KEYS = ("format", "axes", "fill", "element_bits", "elements_per_word", "lane_order")
_AXES = re.compile(r"([A-Z]+):((?:[A-Z]|[1-9]\d{0,4}[a-z])+)")

Rules = Mapping[str, Any]


def read_rules(settings: Iterable[str]) -> dict[str, Any]:
    """Merge settings, each `KEY=VALUE`, `FILE.KEY=VALUE` or the path of a TOML file. Later ones win."""
    rules: dict[str, Any] = {}
    for setting in settings:
        if setting.endswith(".toml"):
            given = _read_file(Path(setting))
        elif match := re.fullmatch(r"(?:(\w+)\.)?(\w+)=(.+)", setting):
            file, key, text = match.groups()
            given = {key: int(text) if re.fullmatch(r"-?\d{1,20}", text) else text}
            given = {file: given} if file else given
        else:
            raise InputError(f"the layout {setting!r} is not KEY=VALUE, FILE.KEY=VALUE or a .toml file")
        for key, value in given.items():
            is_merged = isinstance(value, dict) and isinstance(rules.get(key), dict)
            rules[key] = rules[key] | value if is_merged else value
    return rules


def _read_file(path: Path) -> dict[str, Any]:
    try:
        rules = tomllib.loads(read_settings_text(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}") from error
    if (version := rules.pop("version", VERSION)) != VERSION:
        raise InputError(f"{path} has version {version!r}; this bitexact reads layouts of version {VERSION}")
    return rules


def apply_rules(rules: Rules, entries: Sequence[FileEntry], for_dumps: bool = False) -> list[Layout]:
    """Each entry's layout with the rules laid over it. A rule that reaches no file is an error.

    Keys outside a table are for inputs and outputs, but `format` is for all files, and accumulators
    follow `axes` too. With `for_dumps` they are for every entry.
    """
    tables = {name: table for name, table in rules.items() if isinstance(table, Mapping)}
    tables[""] = {key: value for key, value in rules.items() if key not in tables}
    unused = {(name, key) for name, table in tables.items() for key in table}
    for _, key in unused:
        if key not in KEYS:
            raise InputError(f"a layout has no key {key!r}; it has {', '.join(KEYS)}")
    layouts = []
    for entry in entries:
        general = {"operand": ["format"], "accumulator": ["format", "axes"]}.get(entry.role, KEYS)
        layout = entry.layout
        for name in dict.fromkeys(["", entry.kind, entry.stem]):
            for key, value in tables.get(name, {}).items():
                if (name or for_dumps or key in general) and (changes := _changes(key, value, entry)):
                    layout = replace(layout, **changes)
                    unused.discard((name, key))
        layouts.append(layout)
    if unused:
        name, key = min(unused)
        files = ", ".join(dict.fromkeys(f"{each.kind} {list(each.arrangement.shape)}" for each in entries))
        raise InputError(f"the layout's {name}{'.' * bool(name)}{key} suits none of the files: {files}")
    return layouts


def _changes(key: str, value: Any, entry: FileEntry) -> dict[str, Any]:
    if key == "format":
        if not isinstance(value, str) or value not in FORMATS:
            raise InputError(f"there is no format {value!r}; there are {', '.join(FORMATS)}")
        return {"encoding": value}
    if key != "axes":
        return {key: value}
    source, parts = _parse_axes(value)
    first = int(entry.per_stimulus)
    if len(source) != len(entry.shape) - first:
        return {}
    inner = [part for part in parts if part not in source]
    names = [*source, *inner]
    return {
        "axis_order": (*range(first), *(first + names.index(part) for part in parts)),
        "blocks": tuple((first + source.index(part[-1].upper()), int(part[:-1])) for part in inner),
    }


def _parse_axes(text: object) -> tuple[list[str], list[str]]:
    if match := _AXES.fullmatch(str(text)):
        source, parts = list(match[1]), re.findall(r"[A-Z]|\d+[a-z]", match[2])
        blocked = [part[-1].upper() for part in parts if len(part) > 1]
        is_permuted = sorted(part for part in parts if len(part) == 1) == sorted(set(source))
        has_no_repeats = len(set(source)) == len(source) and len(set(blocked)) == len(blocked)
        if is_permuted and has_no_repeats and set(blocked) <= set(source):
            return source, parts
    raise InputError(
        f"axes {text!r} must name the tensor's axes, then each once in the file's order, "
        "as in NHWC:NCHW, or NHWC:NCHW8c for blocks of 8 channels"
    )
