"""Memory files beside NumPy and a Python loop, and the memory that checking a large dump takes."""

import os
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pytest

from bitexact.rtl.decimal_syntax import read_csv, read_decimal
from bitexact.rtl.elements import ElementType
from bitexact.rtl.memfile import read_hex, write_hex
from bitexact.rtl.words import WordType
from tests.support.model_builder import Graph, Operator, Tensor

VALUES = 4_000_000
PEER_VALUES = 200_000
DUMP_BYTES = int(os.environ.get("BITEXACT_BENCH_DUMP_BYTES", 10**9))
WIDTHS = [8, 20, 32]


def draw(bits):
    return np.random.default_rng(0).integers(0, 2**bits, VALUES, ElementType(bits).pattern_dtype)


def millions_a_second(work, count):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return count / min(times) / 1e6


@pytest.mark.parametrize("bits", WIDTHS)
def test_writing(bits, note, tmp_path):
    values, element = draw(bits), ElementType(bits, signed=False)
    own, peer = tmp_path / "own.hex", tmp_path / "peer.hex"
    for contender, work, count in [
        ("bitexact", lambda: write_hex(own, values, element), VALUES),
        ("NumPy savetxt", lambda: np.savetxt(peer, values[:PEER_VALUES], f"%0{bits // 4}x"), PEER_VALUES),
    ]:
        note(
            "Writing hex (million values a CPU second)",
            f"{bits} bits",
            contender,
            millions_a_second(work, count),
        )
    assert own.read_bytes().startswith(peer.read_bytes())


@pytest.mark.parametrize(
    ("bits", "style"),
    [*((bits, "clean") for bits in WIDTHS), (8, "as Icarus writes"), (8, "without leading zeros")],
)
def test_parsing(bits, style, note, tmp_path):
    values, element, path = draw(bits), ElementType(bits, signed=False), tmp_path / "dump.hex"
    write_hex(path, values, element)
    if style == "as Icarus writes":
        rows = np.frombuffer(path.read_bytes(), f"S{16 * 3}")
        path.write_bytes(b"".join(b"// 0x%08x\n%s" % (16 * index, row) for index, row in enumerate(rows)))
    elif style != "clean":
        path.write_bytes(path.read_bytes().replace(b"\n0", b"\n"))

    def loop():
        with path.open() as lines:
            return [int(line, 16) for line in islice(lines, PEER_VALUES) if line[0] != "/"]

    for contender, work in [("bitexact", lambda: read_hex(path, element)), ("Python loop", loop)]:
        parsed = work()
        assert np.array_equal(parsed, values[: len(parsed)])
        speed = millions_a_second(work, len(parsed))
        note("Parsing hex (million values a CPU second)", f"{bits} bits, {style}", contender, speed)


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize(("read", "delimiter", "columns"), [(read_decimal, " ", 1), (read_csv, ",", 16)])
def test_parsing_decimals(bits, read, delimiter, columns, note, tmp_path):
    element, path = ElementType(bits), tmp_path / "dump.txt"
    values = element.to_values(draw(bits)[: VALUES // 4])
    line = delimiter.join(["%d"] * columns) + "\n"
    path.write_text(line * (len(values) // columns) % tuple(values.tolist()))

    def own():
        return element.to_values(np.concatenate([part.patterns for part in read(path, WordType(element))]))

    for contender, work in [
        ("bitexact", own),
        ("NumPy loadtxt", lambda: np.loadtxt(path, values.dtype, delimiter=delimiter).reshape(-1)),
    ]:
        assert np.array_equal(work(), values)
        case = f"{bits} bits, {read.__name__.removeprefix('read_')}"
        note(
            "Parsing decimals (million values a CPU second)",
            case,
            contender,
            millions_a_second(work, len(values)),
        )


def test_memory_of_a_large_check(note, tmp_path):
    command = [sys.executable, "-m", "bitexact"]
    model, vectors, size = tmp_path / "relu.tflite", tmp_path / "vectors", 100_000
    x, y = (Tensor((1, size), "int8", scale=1.0) for _ in range(2))
    model.write_bytes(Graph([Operator("RELU", [x], [y])]).to_bytes())
    count = -(-DUMP_BYTES // (len("00\n") * size))
    subprocess.run(
        [*command, "vectors", model, "--layer=0", f"--random={count}", "--out", vectors], check=True
    )
    dump = vectors / "expected.hex"
    # A small process starts the check, because a child's peak counts its parent's memory at the fork.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN); print(usage.ru_maxrss, sum(usage[:2]))"
    )
    output = subprocess.check_output([sys.executable, "-c", measure, *command, "check", vectors, dump])
    kibibytes, seconds = map(float, output.split())
    case = f"{dump.stat().st_size / 1e9:.2f} GB"
    note("Checking a dump (peak MB)", case, "bitexact", kibibytes * 1024 / 1e6)
    note("Checking a dump (CPU seconds)", case, "bitexact", seconds)
    for path in vectors.glob("*.hex"):
        path.unlink()
