"""Writing vector sets: their content for each kind of layer, and the safety of the folder."""

import hashlib
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import bitexact as bx
from bitexact.cli import main
from bitexact.compare.check import check
from bitexact.errors import InputError
from bitexact.rtl import writer
from bitexact.rtl.vector_set import VectorSet
from bitexact.stimuli import Stimuli
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant
from tests.support.runtimes import require_runtime

EXAMPLE = Path(__file__).parents[1] / "examples" / "shapes.tflite"
PIXELS = np.int8([[2, 1, 1, 4], [-128, 127, 127, 127]]).reshape(2, 1, 1, 2, 2)


def convolution() -> Operator:
    """1x1, and its scale is a quarter: the multiplier is 2^30 and the shift is 32."""
    x = Tensor((1, 1, 2, 2), "int8", scale=0.5, zero_point=1)
    weights = constant(np.int8([[1, 2], [-3, 1]]).reshape(2, 1, 1, 2), scale=0.5)
    bias = constant(np.int32([4, -1]), scale=0.25)
    y = Tensor((1, 1, 2, 2), "int8", scale=1.0, zero_point=-2)
    return Operator("CONV_2D", [x, weights, bias], [y], {"padding": "VALID", "stride_h": 1, "stride_w": 1})


def unit_tensor(*shape: int) -> Tensor:
    return Tensor(shape, "int8", scale=1.0)


def relu() -> Operator:
    return Operator("RELU", [unit_tensor(1, 1, 2, 2)], [unit_tensor(1, 1, 2, 2)])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sets" / "vectors"


@pytest.fixture
def write(tmp_path, out):
    def write(operator, *arrays, folder=out, **options):
        (tmp_path / "model.tflite").write_bytes(Graph([operator]).to_bytes())
        model = bx.load(tmp_path / "model.tflite")
        stimuli = Stimuli.from_arrays(model, *arrays)
        writer.write_vector_set(model.compile("tflite-micro"), 0, stimuli, folder, **options)
        return VectorSet.open(folder)

    return write


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def words(path):
    return " ".join(path.read_text().splitlines())


def run_vectors(*arguments):
    return CliRunner().invoke(main, ["vectors", *map(str, arguments)])


def test_the_files_of_a_convolution(write, out):
    write(convolution(), PIXELS)
    # Less the zero point, the pixels are (1, 0), (0, 3), (-129, 126) and (126, 126).
    # The sums are 5, -4, 10, 2, 127, 512, 382 and -253; a quarter of 5 is 2 by double rounding.
    assert {path.name: words(path) for path in out.glob("*.hex")} == {
        "input.hex": "02 01 01 04 80 7f 7f 7f",
        "weights.hex": "01 02 fd 01",
        "bias.hex": "00000004 ffffffff",
        "multiplier.hex": "40000000 40000000",
        "shift.hex": "20 20",
        "accumulator.hex": "00000005 fffffffc 0000000a 00000002 0000007f 00000200 0000017e ffffff03",
        "expected.hex": "00 fd 01 ff 1e 7e 5e bf",
    }


def test_the_manifest_of_a_convolution(write, out, tmp_path):
    write(convolution(), PIXELS)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"]) == ("bitexact-vector-set", 1)
    assert manifest["model"]["sha256"] == hashlib.sha256((tmp_path / "model.tflite").read_bytes()).hexdigest()
    assert manifest["target"]["name"] == "tflite-micro"
    assert manifest["target"]["settings"]["accumulator"]["bits"] == 32
    assert manifest["stimuli"]["count"] == 2
    (layer,) = manifest["layers"]
    assert (layer["index"], layer["operator"], layer["clamp"]) == (0, "CONV_2D", [-128, 127])
    assert manifest["files"][-1] == {
        "name": "expected.hex",
        "layer": 0,
        "role": "expected",
        "tensor": 3,
        "operand": None,
        "type": "integer",
        "bits": 8,
        "signed": True,
        "per_stimulus": True,
        "shape": [2, 1, 1, 2, 2],
        "layout": {"encoding": "hex", "axis_order": [0, 1, 2, 3, 4], "elements_per_word": 1},
        "sha256": hashlib.sha256(b"00\nfd\n01\nff\n1e\n7e\n5e\nbf\n").hexdigest(),
    }


def test_two_inputs_and_no_accumulator(write, out, tmp_path):
    add = Operator("ADD", [unit_tensor(1, 2), unit_tensor(1, 1)], [unit_tensor(1, 2)])
    write(add, np.int8([[[1, 100]]]), np.int8([[[30]]]))
    assert [words(out / f"{name}.hex") for name in ("input", "input_1", "expected")] == [
        "01 64",
        "1e",
        "1f 7f",
    ]
    assert not (out / "accumulator.hex").exists()
    (tmp_path / "dump.hex").write_text("1f 82")
    (difference,) = check(out, tmp_path / "dump.hex").results[0].first_differences
    assert (difference.expected, difference.actual, difference.accumulator) == (127, -126, None)


def test_a_constant_input_is_written_once(write, out):
    add = Operator("ADD", [unit_tensor(2), constant(np.int8([3, -4]), scale=1.0)], [unit_tensor(2)])
    vector_set = write(add, np.int8([[0, 0], [1, 1]]))
    assert not vector_set.file("input_1.hex").per_stimulus
    assert (words(out / "input_1.hex"), words(out / "expected.hex")) == ("03 fc", "03 fc 04 fd")


def test_an_output_that_folds_to_a_constant_is_expected_for_every_stimulus(write, out):
    write(
        Operator("SHAPE", [unit_tensor(1, 3)], [Tensor((2,), "int32")], {"out_type": "INT32"}),
        np.ones((2, 1, 3), np.int8),
    )
    assert words(out / "expected.hex") == "00000001 00000003 00000001 00000003"


def test_every_output_needs_its_own_right_dump(write, out):
    halves = [unit_tensor(1, 2), unit_tensor(1, 2)]
    split = Operator("SPLIT", [int32_constant(1), unit_tensor(1, 4)], halves, {"num_splits": 2})
    write(split, np.int8([[[1, 2, 3, 4]]]))
    first, second = out / "expected.hex", out / "expected_1.hex"
    assert (words(first), words(second)) == ("01 02", "03 04")
    assert check(out, first, second).equal
    assert not check(out, first, first).equal
    with pytest.raises(InputError, match="one dump for each output"):
        check(out, first)


def test_floats_are_stored_and_compared_as_bits(write, out, tmp_path):
    dequantize = Operator("DEQUANTIZE", [Tensor((3,), "int8", scale=0.5)], [Tensor((3,), "float32")])
    write(dequantize, np.int8([[2, 0, -4]]))
    assert words(out / "expected.hex") == "3f800000 00000000 c0000000"
    (tmp_path / "dump.hex").write_text("3f800001 80000000 7fc00000")
    report = check(out, tmp_path / "dump.hex")
    assert "1.0000001" in str(report)
    differences = json.loads(json.dumps(report.to_json(), allow_nan=False))["results"][0]["first_differences"]
    assert [difference["actual"] for difference in differences] == [1 + 2**-23, -0.0, "nan"]


@pytest.mark.parametrize("layer", range(7))
def test_each_layer_of_a_real_model_equals_litert(layer, out):
    runtime = require_runtime("litert-2.4")
    stimuli = EXAMPLE.with_name("shapes_stimuli.npy")
    result = run_vectors(
        EXAMPLE, "--layer", layer, "--input", stimuli, "--target", "litert-2.4", "--out", out
    )
    assert result.exit_code == 0
    assert "target litert-2.4" in result.stdout
    vector_set = VectorSet.open(out)
    for name in ("input.hex", "expected.hex"):
        index = vector_set.file(name).tensor
        real = [runtime.run(EXAMPLE.read_bytes(), [x], [index])[index] for x in np.load(stimuli)]
        np.testing.assert_array_equal(vector_set.read(name), real, strict=True)


def test_the_batch_size_changes_nothing(tmp_path, monkeypatch):
    for name, batch_values in [("whole", 10**9), ("single", 1), ("ragged", 3500)]:
        monkeypatch.setattr(writer, "BATCH_VALUES", batch_values)
        assert run_vectors(EXAMPLE, "--layer", 2, "--random", 7, "--out", tmp_path / name).exit_code == 0
    assert contents(tmp_path / "whole") == contents(tmp_path / "single") == contents(tmp_path / "ragged")


def test_memory_does_not_grow_with_the_stimuli(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_VALUES", 100_000)
    model = bx.load(EXAMPLE)
    sim, peaks = model.compile("tflite-micro"), []
    for count in (300, 6000):
        tracemalloc.start()
        writer.write_vector_set(sim, 2, Stimuli.random(model, count, 1), tmp_path / str(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_differences_deep_in_a_large_dump_are_located(write, out, tmp_path):
    write(convolution(), np.tile(PIXELS, (50_000, 1, 1, 1, 1)))
    dump = ["0", "fd", "1", "ff", "1e", "7e", "5e", "bf"] * 50_000
    dump[200_005] = "7f"
    dump[-20:] = ["80"] * 20
    (tmp_path / "dump.hex").write_text("\n".join(dump))
    (result,) = check(out, tmp_path / "dump.hex").results
    assert (result.found, result.differing, len(result.first_differences)) == (400_000, 21, 10)
    located = [(each.stimulus, each.expected, each.accumulator) for each in result.first_differences]
    assert located[:3] == [(50_001, 126, 512), (99_995, 30, 127), (99_995, 126, 512)]


@pytest.mark.parametrize("layer", [-1, 7])
def test_a_layer_that_does_not_exist(layer, out):
    result = run_vectors(EXAMPLE, "--layer", layer, "--random", 1, "--out", out)
    assert result.exit_code == 2
    assert f"there is no layer {layer}" in result.stderr
    assert not out.exists()


def test_replacing_a_set_drops_its_old_files_and_keeps_the_users(write, out, tmp_path, monkeypatch):
    write(convolution(), PIXELS)
    (out / "dump.hex").write_bytes(b"mine")
    (out / "logs").mkdir()
    (out / "logs" / "run.txt").write_bytes(b"mine too")
    monkeypatch.chdir(out)
    write(relu(), PIXELS, folder=Path())
    write(relu(), PIXELS, folder=tmp_path / "fresh")
    users = {"dump.hex": b"mine", "logs": False, str(Path("logs/run.txt")): b"mine too"}
    assert contents(Path()) == contents(tmp_path / "fresh") | users


def test_an_empty_folder_is_used(write, out):
    out.mkdir(parents=True)
    assert write(relu(), PIXELS).read("expected.hex").ravel().tolist() == [2, 1, 1, 4, 0, 127, 127, 127]


@pytest.mark.parametrize("name", ["notes.txt", "input.hex", "manifest.json"])
def test_a_folder_that_is_not_ours_is_left_alone(name, write, out):
    out.mkdir(parents=True)
    (out / name).write_bytes(b"{}")
    with pytest.raises(InputError, match="not empty"):
        write(relu(), PIXELS)
    with pytest.raises(InputError, match="not a folder"):
        write(relu(), PIXELS, folder=out / name)
    assert contents(out) == {name: b"{}"}


def test_a_users_file_with_one_of_our_names_is_left_alone(write, out):
    write(relu(), PIXELS)
    (out / "weights.hex").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=r"will not overwrite .*weights\.hex"):
        write(convolution(), PIXELS)
    assert contents(out) == before


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_write_changes_nothing(write, out):
    write(relu(), PIXELS)
    before = contents(out.parent)
    for folder in (out, out.with_name("new")):
        with pytest.raises(KeyboardInterrupt):
            write(convolution(), PIXELS, folder=folder, progress=interrupt)
    assert contents(out.parent) == before


def test_a_swap_that_fails_at_its_last_step_is_undone(write, out, monkeypatch):
    write(relu(), PIXELS)
    before, replace = contents(out), Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda old, new: (interrupt if new.name == "current" else replace)(old, new)
    )
    with pytest.raises(KeyboardInterrupt):
        write(convolution(), PIXELS)
    assert contents(out) == before
