"""Targets, layouts and manifests: trees of settings, mutated as trees and as text."""

import copy
import functools
import json
import shutil
import tomllib
from pathlib import Path
from random import Random

import numpy as np
import tomli_w

import bitexact as bx
from bitexact.compare.check import check, diagnosed
from bitexact.regress.golden import Golden, settle
from bitexact.regress.suite import Suite
from bitexact.rtl.directed import coverage_of
from bitexact.rtl.formats import FORMATS
from bitexact.rtl.layout_rules import read_rules
from bitexact.rtl.manifest import MANIFEST_NAME, checksum
from bitexact.rtl.writer import write_vector_set
from tests.fuzz import mutations
from tests.fuzz.engine import writing
from tests.fuzz.simulation import simulate
from tests.fuzz.tflite_models import seed_graph
from tests.support.commands import EXAMPLES, MODEL
from tests.support.random_targets import random_case

SAMPLE_SET = Path(__file__).parents[1] / "data" / "vector_set_format_1"
SUITES = sorted(path for path in EXAMPLES.rglob("*.toml") if "[[case]]" in path.read_text())
TOML_TOKENS = tuple(b'[ ] [[ ]] { } = , . " # true nan inf 0x 1e400 1979-05-27 \\u0000'.split())
TABLE_TOKENS = (b",", b";", b"\n", b"\t", b"-", b"0x", b"#", b"1.5", b'"', b"\xef\xbb\xbf")
AXES = (
    "NHWC:NCHW",
    "NHWC:NCHW8c",
    "NHWC:NHWC3c2w",
    "OHWI:OIHW4i4o",
    "NC:CN",
    "C:C5c",
    "NHWC:NHWC99999c99999w",
)


@functools.cache
def _target_documents() -> list[dict]:
    files = [*Path(bx.__file__).parent.glob("target/**/*.toml"), *EXAMPLES.glob("targets/*.toml")]
    return [tomllib.loads(path.read_text()) for path in sorted(files)]


_random_case = functools.cache(random_case)


def target(rng: Random, folder: Path) -> str:
    case = _random_case(rng.randrange(200))
    if rng.random() < 0.5:
        model, document = case.model, case.target.to_dict()
    else:
        model, document = bx.load(seed_graph(rng).to_bytes()), copy.deepcopy(rng.choice(_target_documents()))
    if rng.random() < 0.1:
        (folder / "table.csv").write_bytes(mutations.edited(rng, b"1,2,-3\n4,5,0x6\n", TABLE_TOKENS))
        table = {"file": "table.csv", "row_per_channel": rng.random() < 0.5}
        document["operands"] = document.get("operands", {}) | {"listed": table}
    for _ in range(rng.choice((1, 1, 2))):
        mutations.change_tree(rng, document, [case.target.to_dict(), *rng.sample(_target_documents(), 3)])
    loaded = bx.Target.load(_toml_file(rng, document, folder))
    assert bx.Target(**tomllib.loads(loaded.to_toml())) == loaded
    return simulate(rng, model, loaded)


def _toml_file(rng: Random, document: dict, folder: Path) -> Path:
    with writing():
        text = tomli_w.dumps(document).encode()
    path = folder / "settings.toml"
    path.write_bytes(mutations.edited(rng, text, TOML_TOKENS) if rng.random() < 0.15 else text)
    return path


@functools.cache
def _simulator() -> bx.Simulator:
    return bx.load(MODEL).compile()


def _layout(rng: Random) -> dict:
    choices = {
        "format": list(FORMATS),
        "axes": AXES,
        "fill": (0, -1, 127, "any"),
        "element_bits": (8, 9, 12, 32, 33, 64),
        "elements_per_word": (1, 2, 3, 16, 1024),
        "lane_order": ("low-first", "high-first"),
    }
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.35}


def layout(rng: Random, folder: Path) -> None:
    """A set that was written in any layout must hold the simulator's values."""
    document = _layout(rng) | {rng.choice(("weights", "expected", "accumulator", "bias")): _layout(rng)}
    if rng.random() < 0.5:
        mutations.change_tree(rng, document, {"input": _layout(rng), "axes": rng.choice(AXES)})
    setting = mutations.edited(rng, b"input.axes=NHWC:NCHW8c", TOML_TOKENS).decode(errors="replace")
    rules = read_rules([str(_toml_file(rng, document, folder)), *[setting] * (rng.random() < 0.1)])
    sim, layer = _simulator(), rng.randrange(3)
    stimuli = bx.Stimuli.random(sim.model, 2)
    written = write_vector_set(sim, layer, stimuli, folder / "set", layout=rules)
    (entry,) = written.files("expected")
    expected = sim.trace_many(*stimuli.take(0, 2), layers=[layer]).tensors[entry.tensor]
    assert np.array_equal(written.read(entry.name), expected)


def manifest(rng: Random, folder: Path) -> None:
    """Mutants get a right checksum, as a manifest from another tool would have."""
    stored = Path(shutil.copytree(SAMPLE_SET, folder / "set"))
    document = json.loads((stored / MANIFEST_NAME).read_text())
    donor = copy.deepcopy(document)
    part = rng.choice(("files", "files", "layers", None))
    mutations.change_tree(rng, document[part] if part else document, donor)
    text = json.dumps({**document, "checksum": checksum(document)}).encode()
    (stored / MANIFEST_NAME).write_bytes(mutations.damaged(rng, text) if rng.random() < 0.05 else text)
    if rng.random() < 0.1:
        coverage_of(stored, None).text(every_fault=True)
        return
    accumulator = rng.random() < 0.3
    lines = (stored / ("accumulator.hex" if accumulator else "expected.hex")).read_text().split()
    (folder / "dump.hex").write_text("\n".join([*lines[:-1], lines[0]]))
    report = check(stored, folder / "dump.hex", accumulator=accumulator)
    report = diagnosed(report) if rng.random() < 0.05 else report
    json.dumps(report.to_json())
    assert "please report" not in str(report), report
    assert not report.equal, "a wrong dump passed"


def suite(rng: Random, folder: Path) -> None:
    """A suite file, or a golden. One whose digests were changed must not pass."""
    is_golden = rng.random() < 0.5
    path = SAMPLE_SET.with_name("golden_format_1.toml") if is_golden else rng.choice(SUITES)
    document, original = (tomllib.loads(path.read_text()) for _ in range(2))
    mutations.change_tree(rng, document, [original, *(tomllib.loads(one.read_text()) for one in SUITES)])
    changed = _toml_file(rng, document, folder)
    if not is_golden:
        Suite.read(changed)
    elif settle(Golden.read(path), changed, update=False).status == "passed":
        assert Golden.read(changed).digests == original["digests"]
