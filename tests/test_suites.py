"""Suite files, goldens and reports."""

import errno
import shlex
import shutil
import tomllib
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

import bitexact as bx
from bitexact import stimuli as stimuli_module
from bitexact.regress import digests
from bitexact.regress.run import run_suite
from bitexact.regress.suite import Suite
from tests.oracle import evaluate
from tests.oracle.presets import LITERT_2_4
from tests.support.commands import EXAMPLES, MODEL, STIMULI, assert_refused, bitexact
from tests.support.model_builder import Graph, Operator, Tensor, constant, int32_constant
from tests.support.suites import Progress, goldens, shell, small_chunks, write_suite
from tests.test_manual import blocks

SAMPLE = Path(__file__).parent / "data" / "golden_format_1.toml"


def hiding_graph():
    """Halves its input, so that odd ones tie. The next layer multiplies that by zero."""
    x, half, y = Tensor((1, 1), "int8", 1), Tensor((1, 1), "int8", 4), Tensor((1, 1), "int8", 4)
    return Graph(
        [
            Operator("FULLY_CONNECTED", [x, constant(np.int8([[2]]), 1), int32_constant([0])], [half]),
            Operator("FULLY_CONNECTED", [half, constant(np.int8([[0]]), 1), int32_constant([7])], [y]),
        ]
    )


@pytest.fixture
def hiding(tmp_path):
    """Only the third stimulus is a negative tie."""
    (tmp_path / "hiding.tflite").write_bytes(hiding_graph().to_bytes())
    (tmp_path / "npu.toml").write_text('extends = "tflite-micro"')
    np.save(tmp_path / "x.npy", np.int8([[4], [3], [-3], [-6]]))
    return write_suite(tmp_path, model="hiding.tflite", target="npu.toml", input="x.npy")


def regress(suite, *options):
    return bitexact("regress", suite, "--jobs", 1, *options)


class TestGoldens:
    def test_a_missing_one_fails_and_only_update_writes_it(self, tmp_path):
        suite = write_suite(tmp_path)
        result = regress(suite)
        assert (result.exit_code, "there is no golden" in result.output) == (1, True)
        assert not (tmp_path / "suite.goldens").exists()
        assert regress(suite, "--update").output.startswith("WROTE one (target tflite-micro, 5 stimuli)")
        assert regress(suite).output.endswith("PASS: 1 passed\n")
        assert regress(suite, "--update").output.startswith("PASS  one")

    def test_an_inner_change_that_the_output_hides_is_named(self, hiding, tmp_path):
        assert run_suite(hiding, update=True)
        before = goldens(tmp_path)
        (tmp_path / "npu.toml").write_text('extends = "tflite-micro"\nrescale = "single-rounding"')
        result = regress(hiding)
        assert result.exit_code == 1
        assert "the first layer that changed is 0 FULLY_CONNECTED" in result.output
        assert "Later ones" not in result.output
        assert "1 of 4 blocks of stimuli, first in 2." in result.output
        assert "The target has changed." in result.output
        assert goldens(tmp_path) == before
        _, *command = shlex.split(result.output.partition("To reproduce: ")[2].splitlines()[0])
        assert bitexact(*command).output == result.output

    def test_a_change_that_shows_nowhere_passes_and_update_records_it(self, hiding, tmp_path):
        run_suite(hiding, update=True)
        (tmp_path / "npu.toml").write_text('extends = "tflite-micro"\naccumulator.bits = 24')
        assert run_suite(hiding).counts == {"passed": 1}
        assert run_suite(hiding, update=True).counts == {"written": 1}

    def test_accumulators_show_what_rounding_hides(self, hiding, tmp_path):
        graph, model = hiding_graph(), tmp_path / "hiding.tflite"
        np.save(tmp_path / "x.npy", np.int8([[4], [-6]]))
        suite = write_suite(tmp_path, {}, {"name": "sums", "accumulator": True}, model=model, input="x.npy")
        run_suite(suite, update=True)
        graph.operators[0].inputs[2].data = np.int32([-1])  # 7/4 and -13/4 still round to 2 and -3
        model.write_bytes(graph.to_bytes())
        plain, sums = run_suite(suite).outcomes
        assert (plain.status, sums.status, sums.layer) == ("passed", "failed", 0)
        assert "0 FULLY_CONNECTED accumulator\n" in sums.message
        assert "The model has changed." in sums.message

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ({"random": 6}, "not the golden's: it has 5 random, seed 0, not 6 random, seed 0"),
            ({"seed": 1}, "the stimuli are not the golden's"),
            ({"until": 6}, "this run has no 6 SOFTMAX"),
            ({"accumulator": True}, "the golden has no 0 CONV_2D accumulator"),
        ],
    )
    def test_checking_less_or_other_things_fails(self, tmp_path, keys, message):
        run_suite(write_suite(tmp_path), update=True)
        (outcome,) = run_suite(write_suite(tmp_path, **keys)).outcomes
        assert (outcome.status, message in outcome.message) == ("failed", True)

    def test_digests_are_of_the_oracles_values_as_the_manual_says(self, hiding, tmp_path):
        graph, x = hiding_graph(), (np.arange(130) - 65).astype(np.int8).reshape(130, 1, 1)
        np.save(tmp_path / "x.npy", x)
        run_suite(
            write_suite(tmp_path, model="hiding.tflite", target="litert-2.4", input="x.npy"), update=True
        )
        results = [list(evaluate(graph, [one], LITERT_2_4).tensors.values()) for one in x]

        def joined(texts):
            return xxh3_64_hexdigest("\n".join(texts).encode())

        columns = [
            [
                joined([xxh3_64_hexdigest(b"|i1[1, 1]" + values[at : at + 3].tobytes())])
                for at in range(0, 130, 3)
            ]
            for values in (x, *np.stack(results, axis=1))
        ]
        golden = tomllib.loads(goldens(tmp_path)["one.toml"].decode())
        assert list(golden["digests"].values()) == [joined(column) for column in columns]
        assert list(golden["blocks"].values()) == [joined(row) for row in zip(*columns, strict=True)]
        assert list(golden["blocks"])[-2:] == ["126-128", "129"]

    def test_the_committed_sample_of_format_1_still_holds(self, tmp_path):
        (tmp_path / "suite.goldens").mkdir()
        shutil.copy(SAMPLE, tmp_path / "suite.goldens" / "one.toml")
        assert run_suite(write_suite(tmp_path, random=70, seed=3, accumulator=True)).counts == {"passed": 1}

    def test_they_do_not_depend_on_how_the_work_is_done(self, tmp_path, monkeypatch):
        steps = '[{multiply = "multiplier"}, {shift = "shift", rounding = "stochastic"}, {clamp = [-99, 99]}]'
        (tmp_path / "noisy.toml").write_text(f'extends = "tflite-micro"\nsteps = {steps}')
        suite = write_suite(tmp_path, target=["tflite-micro", "noisy.toml"], random=200, accumulator=True)
        assert run_suite(suite, update=True, jobs=1).counts == {"written": 2}
        small_chunks(monkeypatch)
        assert run_suite(suite, jobs=2)
        monkeypatch.setitem(digests.BATCH_BYTES, "cpu", 1)
        monkeypatch.setenv("BITEXACT_CPU_PATH", "portable")
        assert run_suite(suite, jobs=1, threads=3)

    def test_nor_on_how_the_stimuli_are_stored(self, tmp_path, monkeypatch):
        x = Tensor((1, 3), "int16", 1)
        graph = Graph([Operator("RESHAPE", [x, int32_constant([3, 1])], [Tensor((3, 1), "int16", 1)])])
        (tmp_path / "wide.tflite").write_bytes(graph.to_bytes())
        values = np.arange(3000, dtype=np.int16).reshape(1000, 1, 3)
        np.save(tmp_path / "plain.npy", values)
        np.save(tmp_path / "odd.npy", np.asfortranarray(values.astype(">i2")))
        np.savez_compressed(tmp_path / "packed.npz", x=values)
        monkeypatch.setattr(stimuli_module, "LARGEST_LOADED", 100)
        assert run_suite(write_suite(tmp_path, model="wide.tflite", input="plain.npy"), update=True)
        for name in ("odd.npy", "packed.npz"):
            assert run_suite(write_suite(tmp_path, model="wide.tflite", input=name))

    def test_size_and_memory_stay_flat(self, hiding, tmp_path):
        """Inputs of 1,000 bytes: 20,000 stimuli are 20 MB, and twice that with their results."""
        x = Tensor((1, 1000), "int8", 1)
        graph = Graph([Operator("RELU", [x], [Tensor((1, 1000), "int8", 1)])])
        (tmp_path / "wide.tflite").write_bytes(graph.to_bytes())
        peaks = []
        for count in (1000, 20_000):
            tracemalloc.start()
            assert run_suite(write_suite(tmp_path, model="wide.tflite", random=count), update=True, jobs=1)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert peaks[1] < peaks[0] + 2e6
        assert run_suite(write_suite(tmp_path, model="hiding.tflite", random=100_000), update=True, jobs=1)
        assert len(goldens(tmp_path)["one.toml"]) < 3000

    @pytest.mark.parametrize(
        "damage",
        [
            lambda text: text[: text.index("[blocks]")],
            lambda text: text[: text.rindex("4 = ")],
            lambda text: text.replace("[digests]", "<<<<<<< HEAD\n[digests]"),
            lambda text: text[: text.index("inputs")] + "[blocks]",
        ],
    )
    def test_a_damaged_one_fails_until_it_is_updated(self, tmp_path, damage):
        suite, path = write_suite(tmp_path), tmp_path / "suite.goldens" / "one.toml"
        run_suite(suite, update=True)
        whole = path.read_text()
        path.write_text(damage(whole))
        assert run_suite(suite).counts == {"failed": 1}
        assert run_suite(suite, update=True)
        assert path.read_text() == whole

    def test_one_that_git_checked_out_on_windows_holds(self, tmp_path):
        suite, path = write_suite(tmp_path), tmp_path / "suite.goldens" / "one.toml"
        run_suite(suite, update=True)
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
        assert run_suite(suite)

    @pytest.mark.parametrize(
        ("content", "message"),
        [("notes = 1", "is not a golden"), ('format = "bitexact-golden"\nversion = 2', "has version 2")],
    )
    def test_update_spares_what_it_cannot_read(self, tmp_path, content, message):
        (tmp_path / "suite.goldens").mkdir()
        (tmp_path / "suite.goldens" / "one.toml").write_text(content)
        result = regress(write_suite(tmp_path), "--update")
        assert (result.exit_code, message in result.output) == (2, True)
        assert goldens(tmp_path) == {"one.toml": content.encode()}

    def test_a_full_disk_leaves_the_old_one_whole(self, tmp_path, monkeypatch):
        run_suite(write_suite(tmp_path), update=True)
        before = goldens(tmp_path)

        def write_half(path, content):
            with path.open("wb") as file:
                file.write(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Path, "write_bytes", write_half)
        assert run_suite(write_suite(tmp_path, random=6), update=True).counts == {"error": 1}
        assert goldens(tmp_path) == before


class TestSuiteFiles:
    def test_lists_multiply_and_name_the_cases(self, tmp_path):
        matrix = {"model": ["a.tflite", "nets/b 2.onnx"], "target": ["litert-2.4", "npu.toml"]}
        suite = write_suite(
            tmp_path, matrix | {"input": "x.npy", "random": 2, "seed": [1, 2]}, {"name": "two"}
        )
        names = [
            f"one.{model}.{target}.{stimuli}"
            for model in ("a", "b_2")
            for target in ("litert-2.4", "npu")
            for stimuli in ("x", "seed1", "seed2")
        ]

        def listed(*patterns):
            return regress(suite, "--list", *(f"--case={pattern}" for pattern in patterns)).output.split()

        assert listed() == [*names, "two"]
        assert listed("one") == names
        assert listed("two", "*.a.npu.seed?", "t*") == ["one.a.npu.seed1", "one.a.npu.seed2", "two"]
        assert_refused(
            regress(suite, "--case", "two", "--case", "twin"), "matches 'twin'", "nearest is 'two'"
        )

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ({"randon": 3}, "case[0].randon: unknown key; the nearest is 'random'"),
            ({"random": 0}, "case[0].random: 0 is outside"),
            ({"random": True}, "expected a whole number"),
            ({"target": []}, "at least 1"),
            ({"name": "../up"}, "only letters"),
            ({"name": "n" * 201}, "longer than"),
            ({"input": "x.npy", "seed": 1}, "'seed' is for 'random'"),
            ({"directed": False}, "it has no stimuli"),
            ({"random": 1, "seed": [1, 1]}, "two cases are named 'one.seed1'"),
            ({"target": ["a/npu.toml", "b/NPU.toml"]}, "two cases are named"),
            ({"layer": 2}, "'layer' is for a case with a 'command'"),
            ({"directed": True}, "'directed' is for a case with a 'command'"),
            ({"command": "make sim", "layer": 2}, "list of arguments"),
            ({"command": ["make"]}, "needs the 'layer'"),
            (shell("", layer="3-2"), "rising range"),
            (shell("", timeout=0), "positive number of seconds"),
            (shell("", dump="../dump.hex"), "only letters"),
            (shell("", until=3), "'until' is for"),
            (shell("", layer="all", directed=True), "one layer at a time"),
        ],
    )
    def test_a_wrong_key_is_named(self, tmp_path, keys, message):
        assert_refused(regress(write_suite(tmp_path, keys)), "suite.toml: case[0]", message)

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"", "start each with [[case]]"),
            (b"[case]\nname = 'one'", "start each with [[case]]"),
            (b"[[case]]\nname = 'one'", "'model' is missing"),
            (b"version = 2\n[[case]]", "reads version 1"),
            ("[[case]]".encode("utf-16"), "UTF-8"),
        ],
    )
    def test_a_wrong_file_is_refused(self, tmp_path, content, message):
        (tmp_path / "suite.toml").write_bytes(content)
        assert_refused(regress(tmp_path / "suite.toml"), message)

    def test_shapes_reach_the_model(self, hiding, tmp_path):
        np.save(tmp_path / "x.npy", np.zeros((2, 3, 1), np.int8))
        keys = {"model": "hiding.tflite", "input": "x.npy"}
        suite = write_suite(tmp_path, {"shapes": {"0": [3, 1]}}, {"name": "two"}, **keys)
        assert [outcome.status for outcome in run_suite(suite, update=True).outcomes] == ["written", "error"]


class TestReports:
    @pytest.fixture
    def mixed(self, tmp_path):
        run_suite(write_suite(tmp_path), update=True)
        noisy = shell(r"printf '\033[31m<b>&]]>\377\000'; exit 3", name="noisy")
        broken = [{"name": "lost", "model": "absent.tflite"}, {"name": "short", "until": 99}]
        return write_suite(tmp_path, {}, noisy, *broken)

    def test_a_case_that_cannot_run_stops_no_other(self, mixed):
        progress = Progress()
        report = run_suite(mixed, listener=progress, jobs=1)
        assert [outcome.status for outcome in report.outcomes] == ["passed", "failed", "error", "error"]
        assert (report.exit_status, report.summary()) == (2, "FAIL: 1 passed, 1 failed, 2 could not run")
        assert (progress.total, progress.done, len(progress.outcomes)) == (15, 15, 4)

    def test_junit_holds_any_log_as_text(self, mixed, tmp_path):
        regress(mixed, "--case", "lost", "--junit", tmp_path / "out" / "junit.xml")
        result = regress(mixed, "--junit", tmp_path / "out" / "junit.xml")
        assert "\x1b" not in result.output
        (suite,) = ElementTree.parse(tmp_path / "out" / "junit.xml").getroot()
        assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
        passed, noisy, lost, _ = suite.findall("testcase")
        assert passed.find("properties/property[@name='target']").get("value") == "tflite-micro"
        assert [child.tag for child in passed] == ["properties"]
        assert noisy.find("failure").get("message") == "the command ended with status 3"
        assert "\\x1b[31m<b>&]]>\ufffd\\x00" in noisy.find("failure").text
        assert "--case lost" in lost.find("error").text

    @pytest.mark.parametrize(
        "name", ["suite.toml", "hiding.tflite", "npu.toml", "x.npy", "suite.goldens/one.toml", "unit.v"]
    )
    def test_junit_never_replaces_an_input(self, hiding, tmp_path, name):
        run_suite(hiding, update=True)
        (tmp_path / "unit.v").write_text("module unit;")
        before = (tmp_path / name).read_bytes()
        assert_refused(regress(hiding, "--junit", tmp_path / name), "will not")
        assert (tmp_path / name).read_bytes() == before


def test_the_example_passes_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_suite(EXAMPLES / "suite.toml", work="work", jobs=1)
    assert report.counts == {"passed": 4}
    assert {case.model for case in Suite.read(EXAMPLES / "suite.toml").cases} == {MODEL}
    assert report.outcomes[0].stimuli == len(bx.Stimuli.from_file(bx.load(MODEL), STIMULI))


class TestManual:
    """On a copy of the examples, since its commands write beside them."""

    PAGE = "docs/suites.md"

    @pytest.fixture(autouse=True)
    def _project(self, tmp_path, monkeypatch):
        shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns(".*"))
        monkeypatch.chdir(tmp_path)

    def test_its_suites_are_the_examples(self):
        files = [(EXAMPLES / name).read_text() for name in ("suite.toml", "rtl/suite.toml")]
        assert list(map(tomllib.loads, blocks(self.PAGE, "toml"))) == list(map(tomllib.loads, files))

    def test_its_commands_and_python_run(self):
        shutil.rmtree("examples/suite.goldens")
        for line in "".join(blocks(self.PAGE, "sh")).splitlines():
            assert bitexact(*shlex.split(line, comments=True)[1:]).exit_code == 0
        exec(blocks(self.PAGE, "python")[1], {})

    def test_its_failure_is_what_is_printed(self, tmp_path):
        target = Path("examples/targets/npu.toml")
        target.write_text(target.read_text().replace("ties-even", "floor"))
        command, _, printed = blocks(self.PAGE, "console")[0].partition("\n")
        assert bitexact(*command.split()[2:]).output == printed.replace("/project", str(tmp_path))
