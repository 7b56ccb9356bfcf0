"""The HTML reports, as Chromium shows them."""

import errno
import json
import shutil
import subprocess
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare import html
from tests.support.commands import assert_refused, bitexact
from tests.support.model_builder import Graph, Operator, Tensor, constant
from tests.support.requirements import require

HOSTILE = '</div></td><script>document.title="ran"</script><img src="x.png"> {{ 7 * 7 }} $\\frac$ &amp; \'é'
FILE_NAME = "<b onclick='x'>&lt;.tflite"
ONES = np.ones((1, 1, 2, 2, 1), np.int8)

# Opens a report beside it, and writes down what the browser made of it.
VIEWER = """<!doctype html><body><pre id="out"></pre><script>
function look(frame) {
  const page = frame.contentDocument, all = name => [...page.querySelectorAll(name)];
  out.textContent += JSON.stringify({
    title: page.title,
    headings: all("h2").map(one => one.textContent),
    names: all("#layers .name").map(one => one.textContent),
    rows: all("#layers tr").map(row => [...row.cells].map(cell => cell.textContent)),
    verdict: page.querySelector(".verdict").textContent,
    images: all("img").map(one => [one.src.slice(0, 5), one.naturalWidth > 500]),
    scripts: all("script, [onclick]").length,
    links: all("[href], [src]").map(one => (one.href || one.src).slice(0, 5)),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    fits: page.documentElement.scrollWidth <= frame.clientWidth,
  });
}</script><iframe src="report.html" width="1200" height="2400" onload="look(this)"></iframe>"""


class Text(HTMLParser):
    found = ""

    def handle_data(self, data):
        self.found += data if self.lasttag == "pre" else ""


def shown(folder):
    require(shutil.which("chromium"), "Chromium")
    (folder / "viewer.html").write_text(VIEWER)
    command = [
        "chromium",
        *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        (folder / "viewer.html").as_uri(),
    ]
    text = Text()
    text.feed(subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout)
    page = json.loads(text.found)
    assert page["images"] == [["data:", True]] * len(page["images"])
    assert (page["scripts"], page["fetched"], set(page["links"]), page["fits"]) == (0, 0, {"data:"}, True)
    assert {"Layers", "Error growth", "Histograms", "Where errors fall"} <= set(page["headings"])
    assert HOSTILE in page["names"]
    assert page["title"].endswith(FILE_NAME)
    return page


@pytest.fixture
def model(tmp_path):
    x, y, z = (Tensor((1, 6, 6, 4), "int8", 1.0, name=name) for name in ("x", HOSTILE, "z"))
    weights = constant(np.random.default_rng(0).integers(-3, 4, (4, 1, 1, 4), np.int8), 1 / 16)
    options = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}
    layers = [Operator("CONV_2D", [a, weights, None], [b], options) for a, b in ((x, y), (y, z))]
    (tmp_path / FILE_NAME).write_bytes(Graph(layers).to_bytes())
    return tmp_path / FILE_NAME


def dumps_under(target, model, folder):
    """A vector set under the default target, and a folder of dumps under this one."""
    for name, options in (("set", []), ("other", ["--target", target])):
        assert not bitexact(
            "vectors", model, "--layer=all", "--random=5", "--out", folder / name, *options
        ).exit_code
    (folder / "dumps").mkdir()
    for file in (folder / "other").glob("*_expected.hex"):
        shutil.copy(file, folder / "dumps" / file.name.replace("_expected", ""))
    return folder / "set", folder / "dumps"


def test_an_emulation_in_the_browser(model, tmp_path):
    require(find_spec("tensorflow"), "TensorFlow")
    result = bitexact("emulate", model, "--random=5", "--json", "--html", tmp_path / "report.html")
    assert result.exit_code == 0
    page, first = shown(tmp_path), json.loads(result.stdout)["layers"][0]
    assert page["verdict"].startswith("EXPLAINED")
    assert len(page["images"]) == 5
    assert page["rows"][2][:4] == ["0", "CONV_2D", HOSTILE, f"{first['isolated']['share_equal']:.3%}"]


def test_a_failed_check_in_the_browser(model, tmp_path):
    result = bitexact(
        "check", *dumps_under("tosa", model, tmp_path), "--json", "--html", tmp_path / "report.html"
    )
    assert result.exit_code == 1
    page, first = shown(tmp_path), json.loads(result.stdout)["results"][0]
    assert page["verdict"] == "FAIL: the device does not match; the first wrong layer is 0 (CONV_2D)"
    assert page["rows"][1][4:7] == ["720", "720", str(first["values_differing"])]
    assert page["rows"][1][-1].startswith("arithmetic")


def test_checks_that_pass_or_lack_values(model, tmp_path):
    folder, dumps = dumps_under("tflite-micro", model, tmp_path)
    report = tmp_path / "report.html"

    def page(status, *options):
        assert bitexact("check", folder, dumps, "--html", report, *options).exit_code == status
        return report.read_text(encoding="utf-8")

    assert 'verdict good">PASS: all 1,440 values are equal' in page(0)
    (dumps / "layer1.hex").unlink()
    assert 'verdict bad">FAIL: there is no dump for layer 1' in page(1)
    (dumps / "layer0.hex").write_text("xx\n")
    assert "too short by 719" in page(1)
    assert "too short by 719" in page(1, "--no-diagnosis")


def test_an_input_is_never_overwritten(model, tmp_path):
    folder, dumps = dumps_under("tflite-micro", model, tmp_path)
    (tmp_path / "link.html").symlink_to(folder / "manifest.json")
    (dumps / "layer1.hex").write_text("")
    before = {path: path.read_bytes() for path in (model, *folder.iterdir(), *dumps.iterdir())}
    for path in (tmp_path / "link.html", dumps / "layer0.hex", dumps / "layer1.hex", folder):
        assert_refused(
            bitexact("check", folder, dumps, "--no-diagnosis", "--html", path), "will not overwrite"
        )
    assert_refused(bitexact("emulate", model, "--random=1", "--html", model), "will not overwrite")
    assert before == {path: path.read_bytes() for path in before}


def test_a_failure_leaves_the_earlier_report(tmp_path, monkeypatch):
    require(find_spec("tensorflow"), "TensorFlow")
    report = bx.emulate(bx.ops.model(lambda x: bx.ops.max_pool(x, 1), ONES[0], name="\udcff"), ONES)
    html.write_html(report, tmp_path / "report.html")
    before = (tmp_path / "report.html").read_bytes()
    assert b"Float emulation of \\udcff" in before

    def half_written(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(OSError, match=r"report\.html"):
        html.write_html(report, tmp_path / "report.html")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
