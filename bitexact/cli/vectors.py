"""The `vectors` command."""

from pathlib import Path
from typing import Any

import click

from bitexact.cli.directed import directed_form
from bitexact.cli.layouts import Layers, layout_options
from bitexact.cli.options import Setup, StimulusSource, progress_bar, simulation_options, stimulus_options


@click.command()
@simulation_options
@stimulus_options
@click.option(
    "--layer",
    type=Layers(),
    required=True,
    help="A layer's number, as `inspect` lists it; a range such as 2-5; or all.",
)
@layout_options
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="A new or empty folder, or an earlier vector set to replace.",
)
@directed_form
def vectors(
    setup: Setup, source: StimulusSource, layer: range | None, layout: dict[str, Any], out: Path
) -> None:
    """Write layers' inputs, operands and expected results as memory files.

    The stimuli feed the model's inputs, so the layer sees what the layers before it make of them.
    """
    from bitexact.rtl.writer import layers_through, write_vector_set

    model = setup.load()
    layers = layer or range(len(model.operators))
    sim = setup.compile(model, until=layers_through(model, layers))
    stimuli = source.open(model)
    with progress_bar(len(stimuli)) as bar:
        keep = filter(None, [source.file])
        vector_set = write_vector_set(sim, layers, stimuli, out, bar.update, layout, keep)
    click.echo(f"{vector_set.summary()}\nWrote {out}:\n{vector_set.listing()}")
