"""The `sweep` command."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from bitexact.cli.options import (
    FILE,
    Setup,
    StimulusSource,
    json_option,
    progress_bar,
    simulation_options,
    stimulus_options,
    until_option,
)


def _parse_values(text: str) -> Sequence[Any]:
    import tomllib

    if span := re.fullmatch(r"(-?\d{1,10}):(-?\d{1,10})(?::([1-9]\d{0,9}))?", text.replace(" ", "")):
        first, last, step = int(span[1]), int(span[2]), int(span[3] or 1)
        return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    try:
        return list(tomllib.loads(f"values = [{text}]")["values"])
    except tomllib.TOMLDecodeError:
        words = [word.strip() for word in text.split(",")]
        return words if len(words) == 1 else [value for word in words for value in _parse_values(word)]


def _parse_vary(_context: click.Context, _option: object, given: tuple[str, ...]) -> dict[str, Sequence[Any]]:
    vary = {
        key.strip(): _parse_values(values) for key, _, values in (entry.partition("=") for entry in given)
    }
    if len(vary) != len(given) or not all(vary.values()):
        raise click.BadParameter("give each setting once, as in accumulator.bits=14:24")
    return vary


@click.command()
@simulation_options
@stimulus_options
@until_option
@click.option(
    "--vary",
    multiple=True,
    required=True,
    callback=_parse_vary,
    metavar="KEY=VALUES",
    help="A setting, and FIRST:LAST[:STEP] or a list with commas. Give several for every combination.",
)
@click.option(
    "--labels", type=FILE, metavar="FILE", help="Each stimulus's class: .npy, or 'label' in a .npz."
)
@click.option("--plot", type=FILE, metavar="FILE", help="Also draw the table, as .png, .svg or .pdf.")
@json_option
def sweep(
    setup: Setup,
    source: StimulusSource,
    until: int | None,
    vary: dict[str, Sequence[Any]],
    labels: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Vary settings of the target, and count overflows, changed outputs and right answers."""
    import json

    from bitexact import sweep as sweeps
    from bitexact.files import replacing
    from bitexact.stimuli import read_labels

    if plot:
        from bitexact.sweep_plot import check_plot_path, plot_sweep

        check_plot_path(plot)
    model = setup.load()
    baseline, stimuli = setup.compile(model, until), source.open(model)
    keep = filter(None, [setup.model, setup.target, source.file, labels])
    with replacing(plot, keep) if plot else nullcontext() as drawing:
        with progress_bar(sweeps.point_count(vary) * len(stimuli)) as bar:
            result = sweeps.sweep(
                baseline, stimuli, vary, read_labels(labels) if labels else None, bar.update
            )
        click.echo(json.dumps(result.to_json()) if as_json else result)
        if drawing:
            plot_sweep(result, drawing)
