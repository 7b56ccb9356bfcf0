"""The file formats: how each is written and, if it can be, read."""

import io
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitexact.errors import InputError
from bitexact.files import reading_arrays
from bitexact.rtl.decimal_syntax import read_csv, read_decimal
from bitexact.rtl.layout import Arrangement
from bitexact.rtl.memfile import binary_lines, hex_lines, read_words
from bitexact.rtl.words import CHUNK_ELEMENTS, Elements, WordType


@dataclass(frozen=True)
class Format:
    suffix: str
    # The bytes of whole words, from their elements' patterns and the address of the first.
    body: Callable[[NDArray[Any], Arrangement, int], bytes]
    read: Callable[[Path, WordType], Iterator[Elements]] | None = None
    header: Callable[[Arrangement, str], bytes] = lambda arrangement, name: b""
    footer: bytes = b""


def identifier(name: str) -> str:
    """For C and Verilog."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _raw(patterns: NDArray[Any], arrangement: Arrangement, _address: int) -> bytes:
    return _whole_bytes(arrangement.word).pack(patterns)[:, ::-1].tobytes()


def _read_raw(path: Path, word: WordType) -> Iterator[Elements]:
    size = _whole_bytes(word).size
    with path.open("rb") as stream:
        while data := stream.read(size * (CHUNK_ELEMENTS // word.lanes)):
            if len(data) % size:
                raise InputError(f"{path} ends within a word: its length is not a multiple of {size} bytes")
            yield Elements.known(word.unpack(np.frombuffer(data, np.uint8).reshape(-1, size)[:, ::-1])).flat()


def _whole_bytes(word: WordType) -> WordType:
    if word.bits % 8:
        raise InputError(f"raw words are whole bytes, and {word} is not; set element_bits")
    return word


def _numbers(separator: str, patterns: NDArray[Any], arrangement: Arrangement, _address: int) -> bytes:
    values, lanes = arrangement.element.to_values(patterns), arrangement.word.lanes
    if arrangement.element.floating and np.isnan(values).any():
        raise InputError("decimal text cannot hold the bits of a NaN; choose another format")
    line = separator.join(["%r"] * lanes) + "\n"
    return (line * (len(values) // lanes) % tuple(values.tolist())).encode()


def _npy_header(arrangement: Arrangement, _name: str) -> bytes:
    is_padded = arrangement.slots != math.prod(arrangement.extents)
    shape = (arrangement.slots,) if is_padded else arrangement.extents
    shape = (arrangement.stimuli, *shape) if arrangement.per_stimulus else shape
    dtype = arrangement.element.to_values(np.empty(0, np.uint8)).dtype
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def _read_npy(path: Path, word: WordType) -> Iterator[Elements]:
    element, start = word.element, 0
    while True:
        with reading_arrays(f"{path} is not a whole .npy file of numbers"):
            # Mapped anew for each chunk, so that the pages already read leave memory.
            array = np.lib.format.open_memmap(path, "r")
        if path.stat().st_size > array.offset + array.nbytes:
            raise InputError(f"{path} has bytes after its array; save all values as one array")
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        values = np.array(flat[start : start + 8 * CHUNK_ELEMENTS])
        if not values.size:
            return
        if values.dtype.kind == "f" and not element.floating:
            # FINN holds integers as floats.
            if (is_inexact := (values != np.rint(values)) | (np.abs(values) >= np.float64(2**63))).any():
                place = int(is_inexact.argmax())
                raise InputError(f"{path}: value {start + place}, {values[place]}, is not an {element}")
            values = values.astype(np.int64)
        try:
            yield Elements.known(element.to_patterns(values))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        start += values.size


def _coe(patterns: NDArray[Any], arrangement: Arrangement, address: int) -> bytes:
    text = b",\n" + hex_lines(patterns, arrangement.word)[:-1].replace(b"\n", b",\n")
    return text if address else text[1:]


def _mif_header(arrangement: Arrangement, _name: str) -> bytes:
    sizes = f"DEPTH = {arrangement.words};\nWIDTH = {arrangement.word.bits};\n"
    return f"{sizes}ADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT\nBEGIN\n".encode()


def _mif(patterns: NDArray[Any], arrangement: Arrangement, address: int) -> bytes:
    words = hex_lines(patterns, arrangement.word).split()
    return b"".join(b"%x : %s;\n" % pair for pair in enumerate(words, address))


def _holds_c_values(word: WordType) -> bool:
    """Otherwise the array holds the bits of words."""
    return word.lanes == 1 and word.element.signed and not word.element.floating


def _c_header(arrangement: Arrangement, name: str) -> bytes:
    word, name = arrangement.word, identifier(name)
    if word.bits > 64:
        raise InputError(f"C has no integer type for {word}")
    kind = f"{'int' if _holds_c_values(word) else 'uint'}{max(8, 1 << (word.bits - 1).bit_length())}_t"
    length = f"BX_{name.upper()}_WORDS"
    opening = f"#pragma once\n#include <stdint.h>\n\n#define {length} {arrangement.words}\n"
    return f"{opening}static const {kind} bx_{name}[{length}] = {{\n".encode()


def _c(patterns: NDArray[Any], arrangement: Arrangement, address: int) -> bytes:
    if _holds_c_values(arrangement.word):
        # C reads the lowest int64 as the negation of a number that is too large.
        lines = _numbers("", patterns, arrangement, address).replace(b"%d" % -(2**63), b"INT64_MIN")
        return lines.replace(b"\n", b",\n")
    return b"".join(b"0x%s,\n" % word for word in hex_lines(patterns, arrangement.word).split())


FORMATS = {
    "hex": Format(".hex", lambda patterns, file, _: hex_lines(patterns, file.word), read_words),
    "memb": Format(
        ".memb",
        lambda patterns, file, _: binary_lines(patterns, file.word),
        partial(read_words, digit_bits=1),
    ),
    "raw": Format(".bin", _raw, _read_raw),
    "decimal": Format(".dec", partial(_numbers, " "), read_decimal),
    "csv": Format(".csv", partial(_numbers, ","), read_csv),
    "npy": Format(
        ".npy", lambda patterns, file, _: file.element.to_values(patterns).tobytes(), _read_npy, _npy_header
    ),
    "coe": Format(
        ".coe",
        _coe,
        header=lambda file, name: b"memory_initialization_radix=16;\nmemory_initialization_vector=",
        footer=b";\n",
    ),
    "mif": Format(".mif", _mif, header=_mif_header, footer=b"END;\n"),
    "c": Format(".h", _c, header=_c_header, footer=b"};\n"),
}


def read_elements(path: Path, arrangement: Arrangement) -> Iterator[Elements]:
    """A file's slots, in chunks. It is valid only once the last is read."""
    encoding = arrangement.layout.encoding
    if (read := FORMATS[encoding].read) is None:
        readable = ", ".join(name for name, format in FORMATS.items() if format.read)
        raise InputError(f"{path}: the format {encoding} is only written; a dump is one of {readable}")
    return read(path, arrangement.word)
