"""The options that commands share."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bitexact as bx

if TYPE_CHECKING:
    from tqdm import tqdm

Command = Callable[..., None]

FILE = click.Path(path_type=Path)


@dataclass(frozen=True)
class Setup:
    model: Path
    target: str | None
    shapes: dict[int | str, list[int]]
    backend: str = "cpu"
    threads: int = 1

    def load(self) -> "bx.Model":
        return bx.load(self.model, self.shapes)

    def compile(self, model: "bx.Model", until: int | None = None) -> "bx.Simulator":
        return model.compile(self.target, self.backend, self.threads, until=until)


@dataclass(frozen=True)
class StimulusSource:
    file: Path | None
    count: int
    seed: int

    def open(self, model: "bx.Model") -> "bx.Stimuli":
        return (
            bx.Stimuli.from_file(model, self.file)
            if self.file
            else bx.Stimuli.random(model, self.count, self.seed)
        )


def _parse_shapes(
    _context: click.Context, _option: object, given: tuple[str, ...]
) -> dict[int | str, list[int]]:
    shapes: dict[int | str, list[int]] = {}
    for position, entry in enumerate(given):
        name, _, sizes = entry.rpartition("=")
        try:
            shapes[int(name) if name.isdecimal() else name or position] = [
                int(size) for size in sizes.lower().replace("x", ",").split(",")
            ]
        except ValueError:
            raise click.BadParameter(f"{entry!r} is not a shape such as 1,96,96,3") from None
    return shapes


def model_options(command: Command) -> Command:
    """Passes the command a `setup`."""

    @click.argument("model", type=FILE)
    @click.option("--target", metavar="NAME|FILE", help="A preset or a TOML file.  [default: by format]")
    @click.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_parse_shapes,
        metavar="[INPUT=]N,N,...",
        help="Another shape for an input, which is given by position or name.",
    )
    @wraps(command)
    def with_setup(**arguments: Any) -> None:
        own = {name: arguments.pop(name) for name in Setup.__annotations__ if name in arguments}
        command(setup=Setup(**own), **arguments)

    return with_setup


def simulation_options(command: Command) -> Command:
    backend = click.option(
        "--backend", default="cpu", show_default=True, metavar="NAME", help="Where to compute."
    )
    threads = click.option("--threads", default=1, show_default=True, help="They never change a result.")
    return model_options(backend(threads(command)))


def stimulus_options(command: Command) -> Command:
    """Passes the command a `source`."""

    @click.option("--input", "file", type=FILE, metavar="FILE", help="Stimuli in a .npy or .npz file.")
    @click.option("--random", "count", type=click.IntRange(1), metavar="N", help="N seeded random stimuli.")
    @click.option("--seed", type=int, metavar="S", help="The seed of --random.  [default: 0]")
    @wraps(command)
    def with_source(file: Path | None, count: int | None, seed: int | None, **arguments: Any) -> None:
        if arguments.get("directed"):
            if (file, count, seed) != (None, None, None):
                raise click.UsageError("--directed makes its own stimuli; drop --input, --random and --seed")
        elif (file is None) == (count is None) or (file and seed is not None):
            raise click.UsageError("give either --input FILE or --random N [--seed S]")
        command(source=StimulusSource(file, count or 0, seed or 0), **arguments)

    return with_source


until_option = click.option("--until", type=int, metavar="N", help="Stop the model before layer N.")
html_option = click.option("--html", type=FILE, metavar="FILE", help="Also write the report as a web page.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


@dataclass
class _NoBar:
    total: int

    def update(self, count: int) -> None:
        pass

    def clear(self) -> None:
        pass


def progress_bar(total: int, unit: str = " stimuli") -> "AbstractContextManager[tqdm[Any] | _NoBar]":
    """Appears only on a terminal, and only once a job is slow."""
    if not (sys.stderr and sys.stderr.isatty()):
        return nullcontext(_NoBar(total))  # tqdm takes longer to import than a small job to run
    from tqdm import tqdm

    return tqdm(total=total, unit=unit, delay=1, leave=False)
