"""The `profile` command."""

import json
from pathlib import Path

import click

from bitexact.cli.options import FILE, Setup, StimulusSource, json_option, simulation_options, until_option


@click.command()
@simulation_options
@until_option
@click.option("--input", "file", type=FILE, metavar="FILE", help="Time its first stimulus, not a random one.")
@click.option(
    "--runs", type=click.IntRange(1), default=20, show_default=True, metavar="N", help="Take the best of N."
)
@json_option
def profile(setup: Setup, until: int | None, file: Path | None, runs: int, as_json: bool) -> None:
    """Show the time that simulating each layer of MODEL takes on the CPU."""
    model = setup.load()
    stimulus = [array[0, ...] for array in StimulusSource(file, 1, 0).open(model).take(0, 1)]
    found = setup.compile(model, until).profile(*stimulus, runs=runs)
    click.echo(json.dumps(found.to_json()) if as_json else found)
