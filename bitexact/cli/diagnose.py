"""The `diagnose` command, and the options for a diagnosis that it shares with `check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bitexact.cli.options import (
    FILE,
    Command,
    Setup,
    StimulusSource,
    json_option,
    simulation_options,
    stimulus_options,
    until_option,
)

if TYPE_CHECKING:
    from bitexact.compare.diagnosis import Diagnosis


@dataclass(frozen=True)
class Wanted:
    all_pairs: bool
    derive: bool
    fit: Path | None
    reproducer: Path | None
    tell_apart: Path | None

    def deliver(self, diagnosis: "Diagnosis | None", inputs: Sequence[Path], as_json: bool) -> None:
        """Writes what was asked for, or says why there is nothing to write."""
        derivation = diagnosis.derivation if diagnosis else None
        if self.derive and derivation and not as_json:
            click.echo(derivation)
        if not (self.fit or self.reproducer or self.tell_apart):
            return
        from bitexact.compare.diagnosis import write_fit, write_replay

        separation = (
            next((one.separation for one in diagnosis.layers if one.separation), None) if diagnosis else None
        )
        files: list[tuple[Path | None, Callable[..., object], object, str]] = [
            (self.fit, write_fit, diagnosis and diagnosis.fitted, "no target was fitted"),
            (
                self.reproducer,
                write_replay,
                derivation and derivation.replay,
                "no wrong value can be replayed",
            ),
            (
                self.tell_apart,
                write_replay,
                separation and separation.replay,
                "there are no fits to tell apart",
            ),
        ]
        for path, write, content, otherwise in files:
            if path and content:
                write(content, path, inputs)
            if path:
                click.echo(f"Wrote {path}" if content else f"Did not write {path}: {otherwise}", err=as_json)


def diagnosis_options(command: Command) -> Command:
    """Passes the command what is `wanted`."""

    @click.option(
        "--fit", type=FILE, metavar="FILE.toml", help="Write the target that reproduces the results."
    )
    @click.option(
        "--reproducer", type=FILE, metavar="DIR", help="Write one failing stimulus as a vector set."
    )
    @click.option("--tell-apart", type=FILE, metavar="DIR", help="Write vectors that separate several fits.")
    @click.option("--derive", is_flag=True, help="Print every product and step of one wrong value.")
    @click.option("--all-pairs", is_flag=True, help="Try every pair of faults, not only the likely ones.")
    @wraps(command)
    def with_wanted(**arguments: Any) -> None:
        wanted = Wanted(**{name: arguments.pop(name) for name in Wanted.__annotations__})
        if (
            wanted.reproducer
            and wanted.tell_apart
            and wanted.reproducer.resolve() == wanted.tell_apart.resolve()
        ):
            raise click.UsageError("--reproducer and --tell-apart need a folder each")
        command(wanted=wanted, **arguments)

    return with_wanted


@click.command()
@simulation_options
@stimulus_options
@click.option(
    "--outputs", type=FILE, metavar="FILE", help="Another runtime's results, in a .npy or .npz file."
)
@click.option("--against", metavar="NAME|FILE", help="Another target.")
@until_option
@diagnosis_options
@json_option
def diagnose(
    setup: Setup,
    source: StimulusSource,
    outputs: Path | None,
    against: str | None,
    until: int | None,
    wanted: Wanted,
    as_json: bool,
) -> None:
    """Explain how another runtime's results, or another target's, differ.

    Exit status: 0 if every value equals that of --target, 1 if not.
    """
    import json

    from bitexact.compare.diagnosis import diagnose_outputs, diagnose_target
    from bitexact.compare.diagnosis.runs import read_outputs

    if (outputs is None) == (against is None):
        raise click.UsageError("give either --outputs FILE or --against TARGET")
    model = setup.load()
    sim, stimuli = setup.compile(model, until), source.open(model)
    if outputs:
        found = diagnose_outputs(sim, stimuli, read_outputs(sim, outputs), all_pairs=wanted.all_pairs)
    else:
        found = diagnose_target(sim, stimuli, str(against), all_pairs=wanted.all_pairs)
    heading = (
        f"{outputs or against} against {model.name}, target {sim.target.name}, stimuli: {len(stimuli):,}"
    )
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else f"{heading}\n{found}")
    named = (setup.model, setup.target, source.file, outputs, against)
    wanted.deliver(found, [Path(name) for name in named if name], as_json)
    click.get_current_context().exit(0 if found.first_wrong is None else 1)
