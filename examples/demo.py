"""Check a Verilog convolution unit against one layer of a real model: first as it is, then with bugs.

Exits with 0 only if the right unit passes and every planted bug is caught.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bitexact.compare.check import check

HERE = Path(__file__).resolve().parent
MODEL = HERE / "shapes.tflite"
STIMULI = HERE / "shapes_stimuli.npy"
LAYER = 2
SOURCES = [HERE / "rtl" / name for name in ("testbench.v", "conv_unit.v", "requantizer.v")]
RECORDED = HERE / "recorded"
EQUAL, MISMATCH = 0, 1

# What +bug=NAME plants, in the words of the fault catalogue.
BUGS = {
    "ties-up": "the second shift breaks ties upward",
    "truncate": "the second shift truncates (rounds down)",
    "single-rounding": "the requantizer rounds once, with ties upward",
    "short-multiplier": "the scale's multiplier has only 24 bits",
    "no-upper-clamp": "the clamp's upper limit is missing",
    "clamp-off-by-one": "the clamp's lower limit is one too high",
    "narrow-accumulator": "the accumulator has only 20 bits",
    "zero-padding": "padding reads 0, not the zero point",
    "unsigned-input": "inputs are read as unsigned",
    "unsigned-weight": "weights are read as unsigned",
}


def bitexact(*arguments: object) -> int:
    """Show and run one command, and return its exit status."""
    words = [shown(word) if isinstance(word, Path) else str(word) for word in arguments]
    click.echo(f"$ bitexact {shlex.join(words)}")
    return subprocess.run([sys.executable, "-m", "bitexact", *words], check=False).returncode


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def testbench_parameters(vectors: Path) -> dict[str, int]:
    """The layer's sizes and constants, from the vector set's manifest."""
    manifest = json.loads((vectors / "manifest.json").read_text())
    files = {entry["name"]: entry for entry in manifest["files"]}
    (layer,) = manifest["layers"]
    stimuli, _, height, width, in_channels = files["input.hex"]["shape"]
    out_channels, kernel, _, _ = files["weights.hex"]["shape"]
    return {
        "STIMULI": stimuli,
        "HEIGHT": height,
        "WIDTH": width,
        "IN_CHANNELS": in_channels,
        "OUT_CHANNELS": out_channels,
        "KERNEL": kernel,
        "INPUT_ZERO_POINT": layer["inputs"][0]["zero_points"][0],
        "OUTPUT_ZERO_POINT": layer["outputs"][0]["zero_points"][0],
        "CLAMP_MIN": layer["clamp"][0],
        "CLAMP_MAX": layer["clamp"][1],
        "SHIFT_BITS": files["shift.hex"]["bits"],
    }


def build_with_icarus(parameters: dict[str, int], build: Path) -> list[str | Path]:
    settings = [f"-Ptestbench.{name}={value:d}" for name, value in parameters.items()]
    run_tool(["iverilog", "-g2012", "-o", "testbench.vvp", *settings, *SOURCES], build)
    return ["vvp", "-n", build / "testbench.vvp"]


def build_with_verilator(parameters: dict[str, int], build: Path) -> list[str | Path]:
    settings = [f"-G{name}={value:d}" for name, value in parameters.items()]
    run_tool(["verilator", "--binary", "--no-MMD", "--top-module", "testbench", *settings, *SOURCES], build)
    return [build / "obj_dir" / "Vtestbench"]


# The program that must be installed, and how to build with it. Icarus comes first: it builds at once.
SIMULATORS = {"icarus": ("iverilog", build_with_icarus), "verilator": ("verilator", build_with_verilator)}


def run_tool(command: list[str | Path], folder: Path) -> None:
    if not shutil.which(command[0]):
        raise click.ClickException(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise click.ClickException(f"{command[0]} failed:\n{result.stdout}{result.stderr}")


def simulate(testbench: list[str | Path], vectors: Path, dump: Path, bug: str | None) -> None:
    written = vectors / "dump.hex"
    written.unlink(missing_ok=True)  # an earlier run's dump must not stand in for this one's
    count = f"+stimuli={testbench_parameters(vectors)['STIMULI']}"
    run_tool([*testbench, count, *([f"+bug={bug}"] if bug else [])], vectors)
    if not written.exists():
        raise click.ClickException("the unit produced no results")
    written.replace(dump)


def expect(due: int, status: int) -> None:
    if status != due:
        raise click.ClickException(f"the check should have exited with {due}, not {status}")


@click.command(help=__doc__)
@click.option("--simulator", type=click.Choice(list(SIMULATORS)), help="[default: the first one installed]")
@click.option("--out", type=click.Path(path_type=Path, resolve_path=True), default=HERE.parent / "build/demo")
@click.option("--record", is_flag=True, help="Also replace the committed dumps with this run's.")
def main(simulator: str | None, out: Path, record: bool) -> None:
    installed = (name for name, (program, _) in SIMULATORS.items() if shutil.which(program))
    simulator = simulator or next(installed, None)
    if record and not simulator:
        raise click.ClickException("recording needs Icarus Verilog or Verilator")
    vectors, directed = out / "vectors", out / "directed"

    click.secho("1. Write test vectors for the model's second convolution: real, then solved for", bold=True)
    for folder, stimuli in [(vectors, ["--input", STIMULI]), (directed, ["--directed", "--max-stimuli", 4])]:
        if bitexact("vectors", MODEL, "--layer", LAYER, *stimuli, "--out", folder) != 0:
            raise click.ClickException("the vectors could not be written")

    if simulator:
        # Verilator's makefiles cannot build in a path with spaces, which the checkout's may have.
        build = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        testbench = SIMULATORS[simulator][1](testbench_parameters(vectors), Path(build))

    for title, name, bug, due in [
        ("2. Check the right unit", "right.hex", None, EQUAL),
        (f"3. Check the unit with a planted bug: {BUGS['ties-up']}", "bug.hex", "ties-up", MISMATCH),
    ]:
        click.secho(f"\n{title}", bold=True)
        if simulator:
            click.echo(f"Simulating {shown(HERE / 'rtl')} with {simulator.title()}")
            dump = out / name
            simulate(testbench, vectors, dump, bug)
        else:
            click.echo(
                "Neither Icarus Verilog nor Verilator is installed: using a dump recorded from the unit"
            )
            dump = RECORDED / name
        expect(due, bitexact("check", vectors, dump))
        if record:
            shutil.copyfile(dump, RECORDED / name)

    if simulator:
        click.secho("\n4. Check the right unit, and each bug, with the directed vectors", bold=True)
        for bug in [None, *BUGS]:
            dump = out / f"directed-{bug or 'right'}.hex"
            simulate(testbench, directed, dump, bug)
            expect(MISMATCH if bug else EQUAL, EQUAL if check(directed, dump).equal else MISMATCH)
            click.echo(f"caught +bug={bug}: {BUGS[bug]}" if bug else "the right unit passes")

    click.secho("\nThe right unit passed, and every planted bug was caught.", bold=True)


if __name__ == "__main__":
    main()
