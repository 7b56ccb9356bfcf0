"""The long run. Under sanitizers: `python -m tests.sanitized tests.fuzz --minutes 30`."""

import faulthandler
import json
import os
import resource
import time
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import click

from tests.fuzz.engine import SUBJECTS, Fault, run_case


@click.command()
@click.argument("subjects", nargs=-1, type=click.Choice(list(SUBJECTS)))
@click.option("--minutes", default=30.0, show_default=True, help="Of CPU time.")
@click.option("--first", default=0, help="The first case's number.")
@click.option("--cases", type=int, help="Stop after this many; 1 repeats the case --first of one subject.")
@click.option("--folder", type=click.Path(path_type=Path), default="build/fuzz", show_default=True)
def main(subjects: tuple[str, ...], minutes: float, first: int, cases: int | None, folder: Path) -> None:
    """Prints each kind of fault once. After a crash, progress.json in the folder names the case."""
    faulthandler.enable()
    if "ASAN_OPTIONS" not in os.environ:  # which has limits of its own
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    turns = [name for name in subjects or SUBJECTS for _ in range(SUBJECTS[name][1])]
    outcomes, faults = defaultdict(Counter), Counter()
    folder.mkdir(parents=True, exist_ok=True)
    for number in count(first):
        subject = turns[number % len(turns)]
        progress = {"cpu_seconds": round(time.process_time()), "cases": number - first}
        progress |= {"peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}
        progress |= {"outcomes": outcomes, "faults": faults, "next": f"{subject} --first {number} --cases 1"}
        (folder / "progress.json").write_text(json.dumps(progress))
        if number - first == cases or time.process_time() > 60 * minutes:
            break
        outcome = run_case(subject, number, folder / "case")
        if isinstance(outcome, Fault):
            if outcome.kind not in faults:
                click.echo(f"FAULT {outcome.kind}: {progress['next']}\n{outcome.details}")
            faults[outcome.kind] += 1
        outcomes[subject]["fault" if isinstance(outcome, Fault) else outcome] += 1
    click.echo(json.dumps(progress))
    raise SystemExit(bool(faults))


main()
