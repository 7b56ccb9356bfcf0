"""What a user does after a base install. `.ci/installs` runs it in clean environments, in an empty folder.

Its argument is the Python version that it must find.
"""

import importlib
import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import bitexact as bx
from bitexact.backends.cuda.compiler import headers

SOURCE = Path(__file__).parent.parent
EXAMPLES = SOURCE / "examples"
MODEL, STIMULI = EXAMPLES / "shapes.tflite", EXAMPLES / "shapes_stimuli.npy"
PACKAGE = Path(bx.__file__).parent
EXTRAS = {"tensorflow", "onnx", "cupy", "dask", "distributed", "pywellen", "pytest", "torch"}


def bitexact(*arguments, status=0):
    command = [Path(sys.executable).with_name("bitexact"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == status, f"{arguments} ended with {result.returncode}:\n{output}"
    assert "Traceback" not in output, output
    return output


def check_the_environment(version):
    assert sys.version.startswith(f"{version}."), sys.version
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert not [name for name in EXTRAS if importlib.util.find_spec(name)]


def check_every_file_arrived():
    """Presets and templates among them."""
    listed = subprocess.check_output(["git", "ls-files"], cwd=SOURCE / "bitexact", text=True).splitlines()
    assert len(listed) > 100
    missing = [name for name in listed if not (PACKAGE / name).is_file() and not name.endswith(".pyx")]
    assert not missing, missing
    sources = [*SOURCE.glob("cuda/*"), *SOURCE.glob("src/*.h")]
    assert headers() == {path.name.encode(): path.read_bytes() for path in sources}


def check_every_module_imports():
    """Or lacks nothing but an extra."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        try:
            importlib.import_module(".".join(part for part in parts if not part.startswith("__")))
        except (ModuleNotFoundError, bx.Error) as error:
            missing = error if isinstance(error, ModuleNotFoundError) else error.__context__
            if getattr(missing, "name", None) not in EXTRAS:
                raise


def check_the_main_job():
    """Vectors for a layer, against dumps that were recorded from right and from faulty RTL."""
    assert "CONV_2D" in bitexact("inspect", MODEL)
    bitexact("vectors", MODEL, "--layer=2", "--input", STIMULI, "--out=vectors")
    bitexact("check", "vectors", EXAMPLES / "recorded" / "right.hex")
    faulty = EXAMPLES / "recorded" / "bug.hex"
    report = json.loads(bitexact("check", "vectors", faulty, "--json", "--html=report.html", status=1))
    assert not report["equal"]
    assert "bug.hex" in Path("report.html").read_text(encoding="utf-8")

    bitexact("run", MODEL, "--input", STIMULI, "--threads=2", "--out=results.npz")
    with np.load("results.npz") as results:
        for path in bx.cpu_paths():
            (scores,) = bx.load(MODEL).compile(cpu_path=path).run_many(np.load(STIMULI))
            bx.assert_equal(scores, results["output_0"])


def check_the_rest():
    presets = {path.stem for path in SOURCE.glob("bitexact/target/presets/*.toml")}
    assert {line.split()[0] for line in bitexact("targets").splitlines()[2:]} >= presets
    bitexact("dpi", MODEL, "--layer=2", "--out=dpi")
    assert Path("dpi/arithmetic.h").read_bytes() == (SOURCE / "src" / "arithmetic.h").read_bytes()

    shutil.copytree(EXAMPLES, "examples")
    bitexact("regress", "examples/suite.toml", "--jobs=2", "--junit=junit.xml")

    Path("model.onnx").touch()
    assert "[onnx]" in bitexact("inspect", "model.onnx", status=2)
    assert "tensorflow" in bitexact("emulate", MODEL, "--random=1", status=2).lower()
    assert "CuPy" in bitexact("run", MODEL, "--random=1", "--backend=cuda", "--out=gpu.npz", status=2)


if __name__ == "__main__":
    check_the_environment(sys.argv[1])
    check_every_file_arrived()
    check_every_module_imports()
    check_the_main_job()
    check_the_rest()
    print(f"bitexact works in {sys.prefix}, on Python {sys.version.split()[0]}")
