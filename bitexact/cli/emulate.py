"""The `emulate` command."""

import click

from bitexact.cli.options import (
    Setup,
    StimulusSource,
    json_option,
    progress_bar,
    simulation_options,
    stimulus_options,
    until_option,
)


@click.command()
@simulation_options
@stimulus_options
@until_option
@json_option
def emulate(setup: Setup, source: StimulusSource, until: int | None, as_json: bool) -> None:
    """Compare MODEL with TensorFlow's float emulation of it, and explain each difference.

    Exit status: 0 if all are explained, 1 if any is not, 2 if it could not run or a layer has no emulation.
    """
    import json

    from bitexact.compare import emulation

    model = setup.load()
    stimuli = source.open(model)
    with progress_bar(len(stimuli)) as bar:
        report = emulation.emulate(
            model,
            stimuli,
            target=setup.target,
            backend=setup.backend,
            threads=setup.threads,
            until=until,
            progress=bar.update,
        )
    click.echo(json.dumps(report.to_json(), indent=2) if as_json else report)
    click.get_current_context().exit(1 if report.unexplained else 0 if report.explained else 2)
