"""What each template shows beside its report: the figures, and which layers they are of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitexact.compare.emulation.report import MEANINGS, Cause, Emulation, LayerEmulation, figures
from bitexact.compare.html import plots
from bitexact.compare.html.plots import Heat
from bitexact.compare.report import CheckReport

MOST_PANELS = 8
CHANNEL_BANDS = 50


def emulation_page(report: Emulation) -> dict[str, Any]:
    compared = [layer for layer in report.layers if layer.isolated.values]
    coded = [layer for layer in compared if not layer.is_float]
    ranked = sorted(report.layers, key=LayerEmulation.concern, reverse=True)
    worst = [layer for layer in ranked if layer.causes]
    alone = _in_order([layer for layer in worst if layer in coded and layer.isolated.differing])
    drifting = [layer for layer in coded if layer.end_to_end.differing]
    spaced = np.unique(np.linspace(0, len(drifting) - 1, min(len(drifting), plots.ACROSS)).round())
    images = _in_order([layer for layer in worst if layer.by_pixel.size > 1 and layer.by_pixel.any()])

    def both(measure: str, gain: int = 1, start: int = 0) -> plots.Series:
        sides = {"end to end": [one.end_to_end for one in coded], "alone": [one.isolated for one in coded]}
        values = {label: [getattr(one, measure) for one in side] for label, side in sides.items()}
        return {
            label: [one if one is None else start + gain * one for one in values[label]] for label in sides
        }

    panels = {
        "Values that differ (%)": both("share_equal", -100, 100),
        "RMS difference (steps)": both("rms"),
        "Signal to noise (dB)": both("snr_db"),
    }
    ends = [drifting[int(at)] for at in spaced]
    pixels = [Heat(f"layer {layer.index}", layer.by_pixel, "row", "column", "values") for layer in images]
    return {
        "figures": figures,
        "meanings": MEANINGS,
        "bin_name": plots.bin_name,
        "unexplained": Cause.UNEXPLAINED,
        "growth": coded and plots.growth([layer.index for layer in coded], panels),
        "histograms": alone
        and plots.histograms({f"layer {one.index}": one.isolated.histogram for one in alone}),
        "drift": ends and plots.histograms({f"layer {one.index}": one.end_to_end.histogram for one in ends}),
        "channels": any(layer.by_channel.any() for layer in worst) and _channel_map(report),
        "pixels": pixels and plots.heat_maps(pixels),
    }


def check_page(report: CheckReport) -> dict[str, Any]:
    diagnosed = list(report.diagnosis.layers) if report.diagnosis else []
    # Layers with errors of their own come before those that only inherit them.
    wrong = sorted((layer for layer in diagnosed if layer.differing), key=lambda layer: layer.new == 0)
    bins = {
        f"layer {layer.layer}": [(bucket.low, bucket.high, bucket.count) for bucket in layer.histogram]
        for layer in sorted(wrong[:MOST_PANELS], key=lambda layer: layer.layer)
        if layer.histogram
    }
    maps = [
        Heat(
            f"layer {layer.layer}",
            one.counts,
            one.rows,
            one.columns,
            "values",
            (one.row_step, one.column_step),
        )
        for layer in wrong
        for one in layer.heat_maps
        if np.any(one.counts)
    ]
    results = [result for result in report.results if not result.is_missing]
    roles = {result.output.role for result in results}
    outputs = [result for result in results if result.output.role == "expected" or "expected" not in roles]
    layers = sorted({result.output.layer for result in outputs})
    new = {layer.layer: layer.new for layer in diagnosed}

    def total(layer: int, count: str) -> int:
        return sum(getattr(result, count) for result in outputs if result.output.layer == layer)

    counts: dict[str, Sequence[int | None]] = {"differ": [total(layer, "differing") for layer in layers]}
    if diagnosed:
        counts["new in this layer"] = [new.get(layer) for layer in layers]
    shares = {
        label: [
            None if count is None else 100 * count / max(total(layer, "due"), 1)
            for layer, count in zip(layers, values, strict=True)
        ]
        for label, values in counts.items()
    }
    return {
        "manifest": report.vector_set.manifest,
        "verdict": str(report).splitlines()[-1],
        "growth": len(layers) > 1
        and plots.growth(layers, {"Wrong values (%)": shares, "Wrong values": counts}),
        "histograms": bins and plots.histograms(bins),
        "maps": maps and plots.heat_maps(maps[:MOST_PANELS]),
    }


def _in_order(ranked: list[LayerEmulation]) -> list[LayerEmulation]:
    return sorted(ranked[:MOST_PANELS], key=lambda layer: layer.index)


def _channel_map(report: Emulation) -> str:
    """The channels of every layer, stretched to one height."""
    cells = np.zeros((CHANNEL_BANDS, report.layers[-1].index + 1))
    for layer in report.layers:
        if layer.by_channel.any():
            shares = 100 * layer.by_channel * layer.by_channel.size / (np.prod(layer.shape) * report.stimuli)
            cells[:, layer.index] = np.repeat(shares, CHANNEL_BANDS).reshape(CHANNEL_BANDS, -1).mean(1)
    heat = Heat("", cells, "channel (% of the layer's)", "layer", "% of values", (100 / CHANNEL_BANDS, 1))
    return plots.heat_maps([heat], wide=True)
