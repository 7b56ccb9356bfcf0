"""Memory files, stimulus files and waveforms."""

import io
import json
import zipfile
from pathlib import Path
from random import Random

import numpy as np

import bitexact as bx
from bitexact.compare.check import check
from bitexact.rtl.elements import ElementType
from bitexact.rtl.formats import FORMATS, read_elements
from bitexact.rtl.layout import Arrangement, Layout
from bitexact.rtl.waveform import Stream
from tests.fuzz import mutations
from tests.fuzz.settings import SAMPLE_SET
from tests.support.commands import MODEL
from tests.test_waveform import MOVES, vcd

MEMORY_TOKENS = (
    *b'@ @0 @ffffffffffffffff // /* */ _ x z X ? - + . , ; e 0x " # nan inf 1e999 \xef\xbb\xbf \xff'.split(),
    *(b"\r", b"\r\n", b"\n", b" ", b"\t", b"\0", b"\f"),
)
HEADER_TOKENS = tuple(b"( ) [ ] { } , ' True O V0 >i2 <f4 |S3 <U1 M8 - L 0".split())
VCD_TOKENS = (
    *b"$end $var $scope $upscope $dumpoff $dumpon real string event # b r1.5 s x z c d v".split(),
    b" ",
)


def memory_file(rng: Random, folder: Path) -> None:
    name = rng.choice(["hex", "hex", *(name for name, format in FORMATS.items() if format.read)])
    element = ElementType(rng.choice((1, 4, 8, 8, 13, 16, 32, 33, 64)), rng.random() < 0.7)
    if rng.random() < 0.15:
        element = ElementType(rng.choice((16, 32, 64)), floating=True)
    lanes, format = rng.choice((1, 1, 1, 2, 3, 8, 17)), FORMATS[name]
    arrangement = Arrangement(
        Layout(name, elements_per_word=lanes), element, (rng.randint(1, 9), lanes), False
    )
    element = arrangement.element
    patterns = np.array(
        [rng.getrandbits(element.bits) for _ in range(arrangement.size)], element.pattern_dtype
    )
    content = format.header(arrangement, "dump") + format.body(patterns, arrangement, 0)
    path = folder / f"dump{format.suffix}"
    path.write_bytes(_npy(rng, content) if name == "npy" else mutations.edited(rng, content, MEMORY_TOKENS))
    for chunk in read_elements(path, arrangement):
        assert int(chunk.patterns.max(initial=0)) >> element.bits == 0, "a value is wider than its element"


def _npy(rng: Random, content: bytes) -> bytes:
    """The header's length stays right, so that its parser is reached."""
    if rng.random() < 0.3:
        return mutations.damaged(rng, content)
    end = content.index(b"\n", 10) + 1
    header = mutations.edited(rng, content[10:end].strip(), HEADER_TOKENS)[:60000] + b"\n"
    return content[:8] + len(header).to_bytes(2, "little") + header + content[end:]


def input_file(rng: Random, folder: Path) -> None:
    model, stream = bx.load(MODEL), io.BytesIO()
    shape = rng.choice(((2, 1, 12, 12, 1), (12, 12, 1), (3, 12, 12, 1)))
    np.save(stream, np.zeros(shape, model.inputs[0].dtype, rng.choice("CF")))
    path = folder / rng.choice(("stimuli.npy", "stimuli.npz"))
    if path.suffix == ".npy":
        path.write_bytes(_npy(rng, stream.getvalue()))
    else:
        inner = rng.random() < 0.5
        method = rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA))
        with zipfile.ZipFile(path, "w") as archive:
            entry = zipfile.ZipInfo(rng.choice(("x.npy", "x.npy", "other")))
            archive.writestr(entry, _npy(rng, stream.getvalue()) if inner else stream.getvalue(), method)
        if not inner:
            path.write_bytes(mutations.damaged(rng, path.read_bytes()))
    stimuli = bx.Stimuli.from_file(model, path)
    assert stimuli.take(0, 1)[0].shape == (1, *model.inputs[0].shape)


def waveform(rng: Random, folder: Path) -> None:
    path = folder / "wave.vcd"
    path.write_bytes(mutations.edited(rng, vcd(MOVES).encode(), VCD_TOKENS))
    stream = Stream("top.clock", "top.valid", "top.data", "top.ready", rng.choice((None, "top.reset")))
    report = check(SAMPLE_SET, path, stream=stream)
    json.dumps([str(report), report.to_json()])
