"""The `emulate` command."""

from pathlib import Path

import click

from bitexact.cli.options import (
    Setup,
    StimulusSource,
    html_option,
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
@html_option
def emulate(
    setup: Setup, source: StimulusSource, until: int | None, as_json: bool, html: Path | None
) -> None:
    """Compare MODEL with TensorFlow's float emulation of it, and explain each difference.

    Exit status: 0 if all are explained, 1 if any is not, 2 if it could not run or a layer has no emulation.
    """
    import json

    from bitexact.compare import emulation

    if html:
        from bitexact.compare.html import check_destination, write_html

        check_destination(html)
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
    if html:
        write_html(report, html)
    click.get_current_context().exit(1 if report.unexplained else 0 if report.explained else 2)
