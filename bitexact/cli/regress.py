"""The `regress` command."""

from pathlib import Path
from typing import Any

import click

from bitexact.cli.options import FILE, progress_bar


@click.command()
@click.argument("path", metavar="SUITE.toml", type=FILE)
@click.option(
    "--case", "select", multiple=True, metavar="NAME", help="Only the cases so named; * and ? are wildcards."
)
@click.option("--list", "only_list", is_flag=True, help="Print the cases' names, and run nothing.")
@click.option("--update", is_flag=True, help="Write the goldens that are missing or have changed.")
@click.option("--junit", type=FILE, metavar="FILE", help="Also write the outcomes as JUnit XML.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Local workers.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option("--backend", default="cpu", show_default=True, metavar="NAME", help="Where to compute.")
@click.option("--threads", default=1, show_default=True, help="For each worker.")
@click.option(
    "--work", type=FILE, metavar="DIR", help="Where to keep working files.  [default: by the suite]"
)
@click.option("--resume/--no-resume", default=True, help="Use what an interrupted run had finished.")
def regress(path: Path, select: tuple[str, ...], only_list: bool, junit: Path | None, **options: Any) -> None:
    """Run a suite's cases against their goldens, or against your simulator.

    Exit status: 0 if every case passes, 2 if any cannot run, else 1.
    """
    from bitexact.regress.report import Listener, Outcome, check_junit_destination
    from bitexact.regress.run import run_suite
    from bitexact.regress.suite import Suite

    class Printer(Listener):
        def begin(self, stimuli: int) -> None:
            bar.total = stimuli

        def advance(self, stimuli: int) -> None:
            bar.update(stimuli)

        def conclude(self, outcome: Outcome) -> None:
            bar.clear()
            click.echo(outcome)

        def note(self, message: str) -> None:
            click.echo(message, err=True)

    suite = Suite.read(path)
    if only_list:
        click.echo("\n".join(case.name for case in suite.select(select)))
        return
    if junit:
        check_junit_destination(junit)  # now, not after a night's run
    with progress_bar(0) as bar:
        report = run_suite(suite, select, listener=Printer(), **options)
    click.echo(report.summary())
    if junit:
        report.write_junit(junit)
    click.get_current_context().exit(report.exit_status)
