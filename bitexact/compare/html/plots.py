"""The reports' figures, each as the address of an image. None of them holds a user's text."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

Histogram = Sequence[tuple[int, int, int]]  # each bin's lowest and highest difference, and its count
Series = Mapping[str, Sequence[float | None]]

WIDTH = 11  # inches
ACROSS = 4
COLOURS = ("#1f6fb2", "#d9730d", "#6b7280")
MOST_LABELS = 7

_own_style = matplotlib.style.context(["default", {"font.size": 9, "svg.hashsalt": "bitexact"}])


@dataclass(frozen=True)
class Heat:
    """Cells of 0 stay white. Each covers `steps` rows and columns."""

    title: str
    cells: ArrayLike
    rows: str
    columns: str
    unit: str
    steps: tuple[float, float] = (1, 1)


@_own_style
def growth(layers: Sequence[int], panels: Mapping[str, Series]) -> str:
    """Panels side by side, each with some lines over the layers."""
    figure = Figure((WIDTH, 2.9), layout="constrained")
    for axes, (title, lines) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for colour, (label, values) in zip(COLOURS, lines.items(), strict=False):
            axes.plot(
                layers, np.array(values, float), "o-", color=colour, label=label, markersize=3, linewidth=1
            )
        axes.set(title=title, xlabel="layer", xlim=(layers[0] - 0.5, layers[-1] + 0.5))
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return _address(figure)


@_own_style
def histograms(titled: Mapping[str, Histogram]) -> str:
    figure, panels = _grid(len(titled), 2.1)
    for axes, (title, bins) in zip(panels, titled.items(), strict=True):
        colours = [COLOURS[2] if low == 0 else COLOURS[0] for low, _, _ in bins]
        axes.bar(range(len(bins)), [count for *_, count in bins], color=colours, log=True)
        labelled = range(0, len(bins), math.ceil(len(bins) / MOST_LABELS))
        labels = [bin_name(*bins[at][:2]) for at in labelled]
        axes.set_xticks(labelled, labels, rotation=40 * (len(labels) * max(map(len, labels)) > 26))
        margin = 0.7 + max(5 - len(bins), 0) / 2
        axes.set(title=title, xlim=(-margin, len(bins) - 1 + margin))
        axes.set_ylim(0.5, max(2 * max(count for *_, count in bins), 20))
        axes.minorticks_off()
    return _address(figure)


@_own_style
def heat_maps(maps: Sequence[Heat], *, wide: bool = False) -> str:
    figure, panels = _grid(len(maps), 3.4 if wide else 2.5, 1 if wide else ACROSS)
    for axes, heat in zip(panels, maps, strict=True):
        cells = np.ma.masked_equal(np.asarray(heat.cells, float), 0)
        height, width = (size * step for size, step in zip(cells.shape, heat.steps, strict=True))
        low, high = float(cells.min()), float(cells.max())
        is_spread = high > 50 * low
        image = axes.imshow(
            cells,
            colormaps["viridis_r"].with_extremes(bad="white"),
            LogNorm(low, high) if is_spread else Normalize(0, high),
            aspect="auto",
            interpolation="nearest",
            extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        )
        axes.set(title=heat.title, xlabel=heat.columns, ylabel=heat.rows)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        ticks = None if is_spread else MaxNLocator(5, integer=high >= 1)
        figure.colorbar(image, label=heat.unit, ticks=ticks, pad=0.02)
    return _address(figure)


def bin_name(low: int, high: int) -> str:
    return "0" if low == 0 else f"{low:+}" if low == high else f"{low:+}…{high:+}"


def _grid(count: int, height: float, across: int = ACROSS) -> tuple[Figure, list[Axes]]:
    down = math.ceil(count / across)
    figure = Figure((WIDTH, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, 1 + at) for at in range(count)]


def _address(figure: Figure) -> str:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
