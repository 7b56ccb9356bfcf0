"""Draws a sweep. The first varied setting runs along the x axis; each choice of the others is a line."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bitexact.errors import InputError
from bitexact.sweep import Point, Sweep

FORMATS = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"a plot is a {' or '.join(FORMATS)} file, which {path} is not")


@matplotlib.rc_context({"text.parse_math": False})  # a $ in a file's name stays text
def plot_sweep(sweep: Sweep, path: Path) -> None:
    measures: dict[str, Callable[[Point], float]] = {
        "Overflows": lambda point: point.overflows,
        "Changed outputs (%)": lambda point: 100 * point.changed_outputs / max(sweep.outputs, 1),
    }
    if sweep.baseline_correct is not None:
        measures["Accuracy (%)"] = lambda point: 100 * (point.correct or 0) / sweep.stimuli
    along, *others = sweep.points[0].settings
    lines: dict[str, list[Point]] = {}
    for point in sweep.points:
        lines.setdefault(", ".join(f"{key} = {point.settings[key]}" for key in others), []).append(point)

    figure = Figure(figsize=(7, 1 + 2 * len(measures)), layout="constrained")
    panels = figure.subplots(len(measures), sharex=True)
    for panel, (title, measure) in zip(panels, measures.items(), strict=True):
        for label, points in lines.items():
            panel.plot(
                [str(point.settings[along]) for point in points],
                list(map(measure, points)),
                "o-",
                label=label,
            )
        panel.set_ylabel(title)
        panel.grid(alpha=0.3)
    panels[0].set_yscale("symlog", linthresh=1)
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    panels[0].set_ylim(-0.2, 3 * max(1, *(point.overflows for point in sweep.points)))
    if others:
        panels[0].legend()
    panels[-1].set_xlabel(along)
    figure.suptitle(f"{sweep.model}: {sweep.stimuli:,} stimuli, against {sweep.target}")
    figure.savefig(path)
