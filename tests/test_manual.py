"""The manual's examples run as they are written."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
import tomllib
from ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

import bitexact as bx
from bitexact.dialects import tensorquant
from bitexact.rtl.vector_set import VectorSet
from tests.support.commands import EXAMPLES, MODEL, bitexact
from tests.support.requirements import require
from tests.support.simulators import run

ROOT = EXAMPLES.parent
RUNNABLE = [
    "README.md",
    "docs/commands.md",
    "docs/describing-a-datapath.md",
    "docs/python.md",
    "docs/formats.md",
    "docs/directed-vectors.md",
    "docs/dialects.md",
    "docs/tensorquant.md",
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def shell_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()


def run_commands(page):
    """Those of bitexact, which must succeed. Gives their number."""
    commands = [
        shlex.split(line, comments=True) for line in shell_lines(page) if line.startswith("bitexact ")
    ]
    for _, *arguments in commands:
        result = bitexact(*arguments)
        assert result.exit_code == 0, result.output
    return len(commands)


def enter_checkout(folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("examples").symlink_to(EXAMPLES)


@pytest.mark.parametrize("page", RUNNABLE)
def test_commands_and_python_run(page, tmp_path, monkeypatch):
    enter_checkout(tmp_path, monkeypatch)
    program = "".join(blocks(page, "python"))
    assert run_commands(page) or program
    exec(program, {})


class TestPagesThatNeedMore:
    """These pages take the reader's own model, design or dump, or other tools."""

    @pytest.fixture(autouse=True)
    def _checkout(self, tmp_path, monkeypatch):
        enter_checkout(tmp_path, monkeypatch)

    def test_checking_rtl(self):
        page = "docs/checking-rtl.md"
        assert run_commands(page)
        command, _, printed = blocks(page, "console")[0].partition("\n")
        result = bitexact(*command.split()[2:])
        assert result.exit_code == 1
        assert all(part.strip() in result.output for part in printed.split("...")), result.output
        assert bitexact("vectors", MODEL, "--layer=2", "--random=100", "--seed=1", "--out=own").exit_code == 0
        shutil.copy("own/expected.hex", "dump.hex")
        results = VectorSet.open("own").read("expected.hex")
        exec("".join(blocks(page, "python")), {"results_of_your_testbench": results})

    def test_onnx(self, corpus):
        require(find_spec("onnx"), "onnx")
        shutil.copy(corpus / "models" / "mlperf_kws_qdq.onnx", "model.onnx")
        assert run_commands("docs/onnx.md")

    def test_testbenches(self, tmp_path):
        """But for Verilator's lines, whose build is slow; test_dpi.py builds that example."""
        require(shutil.which("iverilog") and find_spec("cocotb") and find_spec("pywellen"), "simulators")
        python = f"{shlex.quote(sys.executable)} -B"
        tools = [f'python() {{ {python} "$@"; }}', f'bitexact() {{ {python} -m bitexact "$@"; }}']
        lines = [line for line in shell_lines("docs/testbenches.md") if "with_dpi" not in line]
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        result = run(["sh", "-e", "-c", "\n".join([*tools, *lines])], tmp_path, env=environment)
        assert result.returncode == 0, result.stdout

    def test_the_scoreboards_loop(self):
        assert bitexact("vectors", MODEL, "--layer=5", "--random=2", "--out=build/vectors").exit_code == 0
        words = VectorSet.open("build/vectors").read("expected.hex").ravel().tolist()
        dut = SimpleNamespace(clock=None, result_valid=SimpleNamespace(value=1), result=SimpleNamespace())

        async def rising_edge(_):
            dut.result.value = words.pop(0)

        (loop,) = blocks("docs/testbenches.md", "python")
        code = compile(loop, "testbenches.md", "exec", PyCF_ALLOW_TOP_LEVEL_AWAIT)
        asyncio.run(eval(code, {"dut": dut, "RisingEdge": rising_edge}))
        assert words == []

    def test_the_layout_file(self):
        Path("layout.toml").write_text(*blocks("docs/formats.md", "toml"))
        result = bitexact("vectors", MODEL, "--layer=2", "--random=1", "--layout=layout.toml", "--out=set")
        assert result.exit_code == 0, result.output
        assert Path("set/weights.coe").is_file()


def test_the_layer_map_loads():
    maps = tensorquant.LayerMaps(json.loads(*blocks("docs/tensorquant.md", "json")))
    assert [maps[name]["quantizer"] is None for name in ("conv10", "logits", "dense")] == [False, True, False]


def test_the_worked_target_is_the_example_file():
    pieces = "".join(blocks("docs/describing-a-datapath.md", "toml"))
    assert tomllib.loads(pieces) == tomllib.loads((EXAMPLES / "targets" / "npu.toml").read_text())


@pytest.mark.parametrize("text", blocks("docs/targets.md", "toml"))
def test_the_references_targets_load(text):
    assert bx.Target(**tomllib.loads(text)) != bx.Target()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert anchor in anchors(page.parent / path if path else page), f"{path}#{anchor}"
