"""The fast way through decimal text gives what the careful way gives, refusals included."""

import random

import pytest

from bitexact.errors import InputError
from bitexact.rtl import decimal_syntax, hex_syntax
from bitexact.rtl.decimal_syntax import read_csv, read_decimal
from bitexact.rtl.elements import ElementType
from bitexact.rtl.words import WordType

ODD = [
    "",
    " ",
    "\t",
    "-",
    "--1",
    "1-2",
    "- 1",
    "1 2",
    "-0",
    "007",
    "+3",
    "x",
    "1.0",
    '"4"',
    '"5\n"',
    '"',
    "name",
    "// c",
]


def outcome(read, path, element):
    try:
        parts = list(read(path, WordType(element)))
    except InputError as error:
        return str(error)
    pairs = (zip(element.to_values(part.patterns).tolist(), part.unknown, strict=True) for part in parts)
    return [None if unknown else value for part in pairs for value, unknown in part]


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    for module in (decimal_syntax, hex_syntax):
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 40)


@pytest.mark.parametrize("element", [ElementType(8), ElementType(20, signed=False), ElementType(64)], ids=str)
@pytest.mark.parametrize(("read", "delimiter"), [(read_decimal, " "), *((read_csv, mark) for mark in ",;\t")])
def test_both_ways_agree(read, delimiter, element, tmp_path, monkeypatch):
    rng, path, limits = random.Random(0), tmp_path / "dump", element.range
    for odd in [None, *ODD, str(limits.start - 1), str(limits.stop), "9" * 19]:
        values = [
            rng.choice([limits[0], limits[-1], rng.randrange(limits.start, limits.stop)]) for _ in range(69)
        ]
        values = [value >> rng.choice([0, 5, 5, 5, 5]) for value in values]
        cells = [f"{value:{rng.choice([1, 6])}}" for value in values]
        for place in [None] if odd is None else [0, 61, 63, 68]:
            changed = [odd if index == place else cell for index, cell in enumerate(cells)]
            path.write_text("\n".join(delimiter.join(changed[row : row + 3]) for row in range(0, 69, 3)))
            fast = outcome(read, path, element)
            with monkeypatch.context() as careful:
                careful.setattr(decimal_syntax, "_plain_integers", lambda text, element: None)
                assert fast == outcome(read, path, element)
            assert odd is not None or fast == values


def test_a_refusal_after_plain_blocks_names_its_line(tmp_path):
    path = tmp_path / "dump.csv"
    path.write_text('"a","b"\n' + "1,2\n" * 100 + '"3\n",4\n' + "5,6,\n" * 100 + ",7\n")
    assert "line 204: '' is an empty cell" in outcome(read_csv, path, ElementType(8))
