"""Benchmarks time bitexact beside its peers, and end with tables of the ratios. None asserts a time."""

import statistics
import time
from collections import defaultdict

import pytest
from tabulate import tabulate

from tests.conftest import corpus  # noqa: F401 (a fixture)

# table -> case -> contender -> figure. Ratios are against each case's first contender.
FIGURES = defaultdict(lambda: defaultdict(dict))
SAVED = {}  # (table, case, contender) -> figure


@pytest.fixture
def race(benchmark, request):
    """race(table, case, contender, work) times `work`. Give a case's baseline first."""
    marker = request.node.get_closest_marker("benchmark")
    limits = {"max_time": 1.0, "min_rounds": 5, **(marker.kwargs if marker else {})}

    def run(table, case, contender, work):
        benchmark.group = f"{table}: {case}"
        start = time.perf_counter()
        work()  # the first call allocates
        seconds, patience = time.perf_counter() - start, 4 * max(limits["max_time"], 0.5)
        if seconds > patience / 8:  # slow work needs no calibration, and gets the rounds that fit
            benchmark.pedantic(work, rounds=max(min(limits["min_rounds"], int(patience / seconds)), 1))
        else:
            benchmark(work)
        if benchmark.stats:
            FIGURES[f"{table} (best time, ms)"][case][contender] = benchmark.stats.stats.min * 1e3

    return run


@pytest.fixture
def note():
    """note(table, case, contender, figure) adds something other than a time to the tables."""

    def add(table, case, contender, figure):
        FIGURES[table][case][contender] = figure

    return add


def pytest_sessionstart(session):
    """--benchmark-compare takes each figure from the last saved run that has it, or from the run it names."""
    benchmarks = session.config._benchmarksession
    if benchmarks.compare:
        for _, run in benchmarks.storage.load(*([] if benchmarks.compare is True else [benchmarks.compare])):
            SAVED.update({tuple(key): figure for *key, figure in run.get("figures", [])})


def pytest_benchmark_update_json(output_json):
    output_json["figures"] = [
        [title, case, contender, float(figure)]
        for title, cases in FIGURES.items()
        for case, figures in cases.items()
        for contender, figure in figures.items()
    ]


def pytest_terminal_summary(terminalreporter):
    for title, cases in FIGURES.items():
        rows, ratios = [], defaultdict(list)
        for case, figures in cases.items():
            (baseline, own), *others = figures.items()
            ours = "bitexact" if "bitexact" in figures else baseline
            if (title, case, ours) in SAVED:
                others.append((f"{ours}, saved", SAVED[title, case, ours]))
            rows.append({"": case, baseline: _rounded(own)})
            for contender, figure in others:
                rows[-1][contender] = _rounded(figure)
                if own > 0 and figure > 0:
                    ratios[contender].append(figure / own)
                    rows[-1][contender] += f" ({figure / own:.2f}x)"
        means = {
            contender: f"{statistics.geometric_mean(values):.2f}x" for contender, values in ratios.items()
        }
        rows += [{"": "geometric mean", **means}] if len(rows) > 1 and means else []
        terminalreporter.write_line(f"\n{title}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}")


def _rounded(figure):
    return f"{figure:.4g}" if abs(figure) < 9999 else f"{figure:.0f}"
