"""Each job at its usual size and at ten times that. Neither time nor memory should grow by more than 10x."""

import shutil
import tracemalloc

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare.check import check
from bitexact.inspection import Inspection
from bitexact.results import write_results
from bitexact.rtl.writer import write_vector_set
from bitexact.sweep import sweep
from tests.support.model_builder import Graph, Operator, Tensor, constant

pytestmark = pytest.mark.benchmark(max_time=0.1, min_rounds=2)

USUAL = {"stimuli": 50, "rows": 8, "layers": 6}


def network(rows, layers, **_):
    """Convolutions, whose results are all added up at the end, so that all stay alive until then."""
    rng = np.random.default_rng(0)

    def image():
        return Tensor((1, rows, 32, 16), "int8", scale=rng.uniform(0.05, 0.1))

    options = {"padding": "SAME", "stride_w": 1, "stride_h": 1}
    images, operators = [image()], []
    for _ in range(layers // 2):
        weights = constant(rng.integers(-127, 128, (16, 3, 3, 16), np.int8), rng.uniform(1e-3, 2e-3, 16))
        images.append(image())
        operators.append(Operator("CONV_2D", [images[-2], weights, None], [images[-1]], options))
    total = images.pop()
    for earlier in images:
        operators.append(Operator("ADD", [total, earlier], [total := image()]))
    return Graph(operators).to_bytes()


def job_of(name, content, count, folder):
    model = bx.load(content)
    sim, stimuli, layers = model.compile(), bx.Stimuli.random(model, count), range(len(model.operators))
    arrays, vectors, dumps = stimuli.take(0, count), folder / "vectors", folder / "dumps"
    if name == "check":
        dumps.mkdir()
        for entry in write_vector_set(sim, layers, stimuli, vectors).files("expected"):
            shutil.copy(vectors / entry.name, dumps / f"layer{entry.layer}.hex")

    def passes():
        assert check(vectors, dumps).equal

    return {
        "load and compile": lambda: bx.load(content).compile(),
        "inspect": lambda: str(Inspection.of(model, None, None, None)),
        "run_many": lambda: sim.run_many(*arrays),
        "trace_many": lambda: sim.trace_many(*arrays),
        "run --trace": lambda: write_results(sim, stimuli, folder / "out.npz", trace=True),
        "vectors": lambda: write_vector_set(sim, layers, stimuli, vectors),
        "check": passes,
        "sweep": lambda: sweep(sim, stimuli, {"accumulator.bits": [16]}),
    }[name]


STREAMING = ["run_many", "trace_many", "run --trace", "vectors", "check", "sweep"]
CASES = [
    *(("stimuli", name, {}) for name in STREAMING),
    *(("rows", name, {"stimuli": 1, "rows": 100}) for name in ["load and compile", *STREAMING]),
    *(("layers", name, {"stimuli": 1, "layers": 20}) for name in ["load and compile", "inspect", *STREAMING]),
]


@pytest.mark.parametrize(("contender", "factor"), [("usual", 1), ("ten times", 10)])
@pytest.mark.parametrize(
    ("grown", "name", "sizes"), CASES, ids=[f"{grown}-{name}" for grown, name, _ in CASES]
)
def test_growth(race, note, tmp_path, grown, name, sizes, contender, factor):
    sizes = USUAL | sizes
    case = f"{sizes[grown]} {grown}: {name}"
    sizes[grown] *= factor
    work = job_of(name, network(**sizes), sizes["stimuli"], tmp_path)
    race("Growth", case, contender, work)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    note("Growth (peak MB allocated by the job)", case, contender, peak / 1e6)
    shutil.rmtree(tmp_path)
