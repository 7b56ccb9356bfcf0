"""`check` and `assert_equal`: equality is the only pass, and a failure says where."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bitexact.cli import main
from bitexact.compare.arrays import assert_equal
from bitexact.compare.check import check
from bitexact.errors import InputError
from bitexact.rtl.manifest import checksum
from bitexact.rtl.vector_set import VectorSet

# Written by the first release and never regenerated. test_vectors.py works its values out by hand.
SAMPLE = Path(__file__).parent / "data" / "vector_set_format_1"
RIGHT = "00 fd 01 ff 1e 7e 5e bf"


@pytest.fixture
def vectors(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "vectors")


@pytest.fixture
def run_check(tmp_path, vectors):
    def run_check(dump_text, *options):
        (tmp_path / "dump.hex").write_text(dump_text)
        return CliRunner().invoke(main, ["check", str(vectors), str(tmp_path / "dump.hex"), *options])

    return run_check


def edit_manifest(vectors, edit, reseal=False):
    manifest = json.loads((vectors / "manifest.json").read_text())
    edit(manifest)
    if reseal:
        manifest["checksum"] = checksum(manifest)
    (vectors / "manifest.json").write_text(json.dumps(manifest))


def test_a_set_of_format_1_opens():
    sample = VectorSet.open(SAMPLE)
    assert sample.manifest.target_name == "tflite-micro"
    assert sample.manifest.layers[0]["operator"] == "CONV_2D"
    assert sample.read("expected.hex").tolist() == [[[[[0, -3], [1, -1]]]], [[[[30, 126], [94, -65]]]]]
    assert sample.read("accumulator.hex").ravel().tolist() == [5, -4, 10, 2, 127, 512, 382, -253]


def test_an_equal_dump_passes_and_the_target_is_named(run_check):
    result = run_check(RIGHT)
    assert result.exit_code == 0
    assert "target tflite-micro" in result.stdout
    assert "expected 8 values, found 8" in result.stdout
    assert "PASS" in result.stdout
    assert "own file" not in result.stdout


def test_the_sets_own_file_passes_with_a_note():
    report = check(SAMPLE, SAMPLE / "expected.hex")
    assert report.equal
    assert "no device was checked" in str(report)


def test_a_mismatch_gives_coordinate_values_and_accumulator(run_check):
    result = run_check("00 fd 01 ff 1e 7e 5e c0")
    assert result.exit_code == 1
    assert "1 of 8 values differ" in result.stdout
    assert "7 1 [0, 0, 1, 1] -65 -64 -253" in " ".join(result.stdout.split())
    assert "PASS" not in result.stdout


def test_every_single_flipped_bit_fails(tmp_path):
    for word in range(8):
        for bit in range(8):
            dump = bytearray.fromhex(RIGHT)
            dump[word] ^= 1 << bit
            (tmp_path / "dump.hex").write_text(dump.hex("\n"))
            report = check(SAMPLE, tmp_path / "dump.hex")
            assert not report
            assert [difference.word for difference in report.results[0].first_differences] == [word]


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("", ["expected 8 values, found 0", "empty"]),
        ("// 0x00000000\n", ["expected 8 values, found 0", "empty"]),
        (RIGHT[:-3], ["expected 8 values, found 7", "too short by 1"]),
        (f"{RIGHT} 00", ["expected 8 values, found 9", "too long by 1"]),
        (f"{RIGHT} xx", ["expected 8 values, found 9", "too long by 1"]),
        (f"{RIGHT} {RIGHT}", ["expected 8 values, found 16", "too long by 8"]),
        ("01 fd", ["too short by 6", "1 of 2 values differ"]),
        # The first expected value is 0, which is what unknown digits must not become.
        (f"xx{RIGHT[2:]}", ["1 of them unknown", "0 0 [0, 0, 0, 0] 0 unknown 5"]),
        (f"0z{RIGHT[2:]}", ["1 of them unknown"]),
    ],
)
def test_empty_short_long_and_unknown_dumps_are_failures_of_the_device(text, messages, run_check):
    result = run_check(text)
    assert result.exit_code == 1
    for message in messages:
        assert message in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    "text", [f"1{RIGHT}", f"@1 {RIGHT}", f"{RIGHT} @7 bf", f"{RIGHT} /*", f"{RIGHT} end"]
)
def test_an_unparsable_dump_is_status_2(text, run_check):
    result = run_check(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "dump.hex, line 1: " in result.stderr


def test_an_unreadable_dump_is_status_2(tmp_path):
    result = CliRunner().invoke(main, ["check", str(SAMPLE), str(tmp_path / "absent.hex")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert str(tmp_path / "absent.hex") in result.stderr


def test_json_report(run_check, vectors, tmp_path):
    result = run_check("00 fe 01 ff 1e 7x 5e", "--json", "--no-diagnosis")
    assert result.exit_code == 1
    keys = ("word", "stimulus", "coordinate", "expected", "actual", "accumulator")
    assert json.loads(result.stdout) == {
        "format": "bitexact-check-report",
        "version": 1,
        "equal": False,
        "vector_set": str(vectors),
        "model": json.loads((SAMPLE / "manifest.json").read_text())["model"],
        "target": "tflite-micro",
        "stimuli": 2,
        "first_wrong_layer": 0,
        "diagnosis": None,
        "results": [
            {
                "dump": str(tmp_path / "dump.hex"),
                "expected_file": "expected.hex",
                "layer": 0,
                "equal": False,
                "missing": False,
                "faults": [],
                "values_expected": 8,
                "values_found": 7,
                "values_differing": 2,
                "values_unknown": 1,
                "first_differences": [
                    dict(zip(keys, (1, 0, [0, 0, 0, 1], -3, -2, -4), strict=True)),
                    dict(zip(keys, (5, 1, [0, 0, 0, 1], 126, None, 512), strict=True)),
                ],
            }
        ],
    }


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLE.glob("*.hex")))
def test_a_changed_or_missing_file_is_refused(name, vectors):
    (vectors / name).write_text("00\n" * 8)
    with pytest.raises(InputError, match=f"{name} has changed"):
        check(vectors, vectors / "expected.hex")
    (vectors / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        check(vectors, SAMPLE / "expected.hex")


@pytest.mark.parametrize(
    ("edit", "reseal", "message"),
    [
        (lambda manifest: manifest.update(version=2), True, "format version 2"),
        (lambda manifest: manifest.pop("format"), True, "not the manifest"),
        (lambda manifest: manifest["target"].update(name="other"), False, "checksum"),
        (lambda manifest: manifest.pop("checksum"), False, "checksum"),
        (lambda manifest: manifest.pop("files"), True, "missing or malformed"),
        (lambda manifest: manifest["files"].pop(), True, "no values to compare"),
        (lambda manifest: manifest["files"][-1].update(shape=[2, 0, 1, 2, 2]), True, "no values to compare"),
        (lambda manifest: manifest["files"][-1].update(shape=[2, 1, 1, 1, 2]), True, "it has 8 values"),
        (lambda manifest: manifest["files"][-1].update(shape=[2, 1, 1, 3, 2]), True, "it has 8 values"),
        (lambda manifest: manifest["files"][-1].update(shape=[1, 1, 1, 2, 2]), True, "not hold 2 stimuli"),
        (lambda manifest: manifest["files"][-1].update(name="../dump.hex"), True, "cannot be the name"),
        (
            lambda manifest: manifest["files"][-1]["layout"].update(interleave=4),
            True,
            "newer bitexact",
        ),
    ],
)
def test_a_damaged_manifest_is_refused(edit, reseal, message, vectors, run_check):
    edit_manifest(vectors, edit, reseal)
    result = run_check(f"{RIGHT} 00")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"format": "bitexact-vec', b"\xff\x00\x80", b"[" * 100_000]
)
def test_a_manifest_that_is_not_ours_is_refused(content, vectors):
    (vectors / "manifest.json").write_bytes(content)
    with pytest.raises(InputError, match=r"manifest\.json is (damaged|not the manifest)"):
        VectorSet.open(vectors)


def test_a_reformatted_manifest_is_accepted(vectors, run_check):
    manifest = json.loads((vectors / "manifest.json").read_text())
    text = json.dumps(manifest, indent="\t", sort_keys=True)
    (vectors / "manifest.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_check(RIGHT).exit_code == 0


def test_checking_does_not_import_the_simulator():
    command = [sys.executable, "-X", "importtime", "-m", "bitexact", "check", SAMPLE, SAMPLE / "expected.hex"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "bitexact.compare.check" in imports
    for heavy in ("tflite", "bitexact.lowering", "bitexact.backends"):
        assert heavy not in imports


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.int8([[1, -2]]), [[1, -2]]),
        (np.array([1.5, np.nan], ">f4"), np.float32([1.5, np.nan])),
        (np.int8(3), 3),
    ],
)
def test_assert_equal_accepts_equal_values(actual, expected):
    assert assert_equal(actual, expected) is None


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([[1, 2], [3, 5]], [[1, 2], [3, 4]], r"1 of 4 values differ.*\n.*\[1, 1\]: expected 4, actual 5"),
        (np.ones(50, int), np.zeros(50, int), r"(?s)50 of 50 values.*\[9\]: expected 0, actual 1\ndiff"),
        (3, 4, "expected 4, actual 3"),
        ([[7, 7]], [7, 7], r"shapes differ: expected \(2,\), actual \(1, 2\)"),
        (7, [7, 7], "shapes differ"),
        ([], [], "nothing to compare"),
        (np.uint8([255]), np.int8([-1]), "expected -1, actual 255"),
        (np.uint64([2**53 + 1]), np.int64([2**53]), "1 of 1 values differ"),
        (np.float32([-0.0]), np.float32([0.0]), "expected 0.0, actual -0.0"),
        (np.float64([2**53]), np.int64([2**53 + 1]), "types cannot be compared"),
        (np.ma.array([1, 2], mask=[0, 1]), [1, 2], "masked"),
    ],
)
def test_assert_equal_refuses_anything_else(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_equal(actual, expected)
