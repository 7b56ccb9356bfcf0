"""The `check` command."""

from pathlib import Path
from typing import Any

import click

from bitexact.cli.diagnose import Wanted, diagnosis_options
from bitexact.cli.layouts import Layers, layout_options
from bitexact.cli.options import html_option, json_option


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("dumps", metavar="DUMP...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--layer", type=Layers(), help="Check only these layers of the set.")
@click.option("--accumulator", is_flag=True, help="DUMP holds accumulators, not outputs.")
@layout_options
@click.option("--clock", metavar="SIGNAL", help="In a waveform: the clock, sampled as it rises.")
@click.option("--valid", metavar="SIGNAL", help="In a waveform: high when there is a word.")
@click.option("--data", metavar="SIGNAL", help="In a waveform: the word.")
@click.option("--ready", metavar="SIGNAL", help="In a waveform: high when the word is taken, if it can wait.")
@click.option("--reset", metavar="SIGNAL", help="In a waveform: nothing moves while this is high.")
@click.option("--reset-n", metavar="SIGNAL", help="In a waveform: nothing moves while this is low.")
@click.option("--no-diagnosis", is_flag=True, help="On a mismatch, only list differences.")
@diagnosis_options
@json_option
@html_option
def check(
    folder: Path,
    dumps: tuple[Path, ...],
    layer: range | None,
    accumulator: bool,
    layout: dict[str, Any],
    no_diagnosis: bool,
    wanted: Wanted,
    as_json: bool,
    html: Path | None,
    **signals: Any,
) -> None:
    """Compare a device's dump with the vector set in DIR, and explain a mismatch.

    DUMP is a memory file in the layout of the expected one, a VCD or FST waveform, or a folder with a
    layerN.hex for each layer. A layer with several outputs takes one dump for each, in order.
    Exit status: 0 if every value is equal, 1 if not, 2 if a file cannot be read.
    """
    import json

    from bitexact.compare.check import check as check_dumps
    from bitexact.compare.check import diagnosed
    from bitexact.rtl.waveform import Stream

    stream = Stream(**signals) if any(signals.values()) else None
    if stream and not (stream.clock and stream.valid and stream.data):
        raise click.UsageError("a waveform needs --clock, --valid and --data")
    report = check_dumps(folder, *dumps, layer=layer, accumulator=accumulator, layout=layout, stream=stream)
    report = report if no_diagnosis else diagnosed(report, all_pairs=wanted.all_pairs)
    click.echo(json.dumps(report.to_json(), indent=2) if as_json else report)
    wanted.deliver(report.diagnosis, [folder, *dumps], as_json)
    if html:
        from bitexact.compare.html import write_html

        write_html(report, html)
    click.get_current_context().exit(0 if report.equal else 1)
