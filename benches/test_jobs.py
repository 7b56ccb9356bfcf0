"""Each job from the model's file to its result: through Python, and as a whole process."""

import shutil
from functools import cached_property, partial

import numpy as np
import pytest
import tomli_w

import bitexact as bx
from benches import by_hand
from benches.support import ROOT, command, python, require_litert
from bitexact.compare.check import check
from bitexact.results import write_results
from bitexact.rtl.directed import Subject, direct
from bitexact.rtl.writer import write_vector_set
from bitexact.sweep import sweep
from tests.frameworks.children import require_framework

TARGET = "litert-2.4"
WIDTHS = range(16, 20)
RANDOM = 64  # stimuli, in the place of directed ones
# A model, a number of stimuli, and a pointwise convolution.
SIZES = {
    "small": ("mlperf_kws", 10, 2),
    "large": ("mobilenet_v2_int8", 6, 7),
    "long": ("mobilenet_v2_int8", 200, 7),
}

pytestmark = pytest.mark.benchmark(max_time=0.2, min_rounds=2)


class Jobs:
    """A job gives its contenders. Each is a Python function and the same as a process, or None."""

    def __init__(self, corpus, folder, size):
        name, count, self.layer = SIZES[size]
        self.case, self.folder = f"{count} of {name}", folder
        self.model, self.stimuli = corpus / "models" / f"{name}.tflite", folder / "stimuli.npy"
        np.save(self.stimuli, *bx.Stimuli.random(bx.load(self.model), count).take(0, count))
        self.arguments = self.model, "--target", TARGET, "--input", self.stimuli

    def opened(self, until=None):
        model = bx.load(self.model)
        return model.compile(TARGET, until=until), bx.Stimuli.from_file(model, self.stimuli)

    @cached_property
    def run(self):
        out = self.folder / "out.npz"
        return {
            "bitexact": (
                lambda: write_results(*self.opened(), out),
                command("run", *self.arguments, "--out", out),
            ),
            **{
                kernels: scripted(by_hand.run, self.model, self.stimuli, out, kernels)
                for kernels in ("XNNPACK", "reference")
            },
        }

    @cached_property
    def vectors(self):
        out, operator = self.folder / "vectors", bx.load(self.model).operators[self.layer]

        def export():
            sim, stimuli = self.opened(self.layer + 1)
            write_vector_set(sim, self.layer, stimuli, out)

        tensors = operator.inputs[0], operator.outputs[0]
        return {
            "bitexact": (export, command("vectors", *self.arguments, "--layer", self.layer, "--out", out)),
            "reference": scripted(
                by_hand.vectors, self.model, self.stimuli, self.folder / "tensor", *tensors
            ),
        }

    @cached_property
    def directed(self):
        out = self.folder / "directed"

        def at_random():
            model = Subject(bx.load(self.model), self.layer, TARGET).model
            write_vector_set(model.compile(TARGET), self.layer, bx.Stimuli.random(model, RANDOM), out)

        arguments = "vectors", self.model, "--target", TARGET, "--layer", self.layer, "--out", out
        return {
            "bitexact": (
                lambda: direct(Subject(bx.load(self.model), self.layer, TARGET), RANDOM).write(out),
                command(*arguments, "--directed", "--max-stimuli", RANDOM),
            ),
            "random stimuli": (at_random, command(*arguments, "--random", RANDOM)),
        }

    @cached_property
    def check(self):
        self.vectors["bitexact"][0]()
        vectors = self.folder / "vectors"
        dump = shutil.copy(vectors / "expected.hex", self.folder / "dump.hex")

        def passes():
            assert check(vectors, dump).equal

        return {
            "bitexact": (passes, command("check", vectors, dump)),
            "Python loop": scripted(by_hand.check, vectors / "expected.hex", dump),
        }

    @cached_property
    def sweep(self):
        def plain_runs():
            sim, stimuli = self.opened()
            for target in (sim.target, *(sim.target.replace({"accumulator.bits": bits}) for bits in WIDTHS)):
                sim.model.compile(target).run_many(*stimuli.take(0, len(stimuli)))

        vary = f"accumulator.bits={WIDTHS[0]}:{WIDTHS[-1]}"
        return {
            "bitexact": (
                lambda: sweep(*self.opened(), {"accumulator.bits": WIDTHS}),
                command("sweep", *self.arguments, "--vary", vary),
            ),
            "runs that count nothing": (plain_runs, None),
        }

    @cached_property
    def emulate(self):
        require_framework("tensorflow")
        return {
            "bitexact": (None, command("emulate", *self.arguments)),
            "import tensorflow": (None, python("-c", "import tensorflow")),
        }

    @cached_property
    def regress(self):
        suite, golden = self.folder / "suite.toml", self.folder / "golden.npz"
        case = {"name": "case", "model": str(self.model), "target": TARGET, "input": self.stimuli.name}
        suite.write_text(tomli_w.dumps({"case": [case]}))
        command("regress", suite, "--update")()
        write_results(*self.opened(), golden)
        return {
            "bitexact": (None, command("regress", suite)),
            "reference": (None, scripted(by_hand.regress, self.model, self.stimuli, golden)[1]),
        }


def scripted(function, *arguments):
    require_litert()
    return partial(function, *arguments), python("-m", "benches.by_hand", function.__name__, *arguments)


@pytest.fixture(scope="module", params=["small", "large"])
def jobs(request, corpus, tmp_path_factory):
    return Jobs(corpus, tmp_path_factory.mktemp("jobs"), request.param)


def entries(**peers):
    return [(job, contender) for job, others in peers.items() for contender in ("bitexact", *others)]


SCRIPTED = {"run": ["XNNPACK", "reference"], "vectors": ["reference"], "check": ["Python loop"]}


@pytest.mark.parametrize(
    ("job", "contender"), entries(**SCRIPTED, directed=["random stimuli"], sweep=["runs that count nothing"])
)
def test_through_python(race, jobs, job, contender):
    race("Jobs through Python", f"{job}, {jobs.case}", contender, getattr(jobs, job)[contender][0])


@pytest.mark.parametrize(
    ("job", "contender"),
    entries(**SCRIPTED, directed=["random stimuli"], sweep=[], regress=["reference"]),
)
def test_as_commands(race, jobs, job, contender):
    race("Commands, whole process", f"{job}, {jobs.case}", contender, getattr(jobs, job)[contender][1])


@pytest.mark.parametrize("contender", ["bitexact", "XNNPACK"])
@pytest.mark.parametrize("jobs", ["long"], indirect=True)
def test_a_long_run_as_a_command(race, jobs, contender):
    race("Commands, whole process", f"run, {jobs.case}", contender, jobs.run[contender][1])


@pytest.mark.benchmark(max_time=0, min_rounds=1)
@pytest.mark.parametrize("contender", ["bitexact", "import tensorflow"])
@pytest.mark.parametrize("jobs", ["small"], indirect=True)
def test_emulate_as_a_command(race, jobs, contender):
    race("Commands, whole process", f"emulate, {jobs.case}", contender, jobs.emulate[contender][1])


@pytest.mark.benchmark(max_time=0, min_rounds=5)
@pytest.mark.parametrize("contender", ["import numpy", "bitexact"])
@pytest.mark.parametrize("name", ["import bitexact", "--help", "check", "targets", "inspect", "run"])
def test_start_up(race, tmp_path, name, contender):
    model, vectors = ROOT / "examples" / "shapes.tflite", tmp_path / "vectors"
    if contender == "import numpy" or name.startswith("import"):
        work = python("-c", name if contender == "bitexact" else contender)
    elif name == "check":
        loaded = bx.load(model)
        write_vector_set(loaded.compile(), 0, bx.Stimuli.random(loaded, 4), vectors)
        work = command("check", vectors, shutil.copy(vectors / "expected.hex", tmp_path / "dump.hex"))
    else:
        arguments = {"inspect": [model], "run": [model, "--random", 1, "--out", tmp_path / "out.npz"]}
        work = command(name, *arguments.get(name, []))
    race("Start-up, on the example model", name, contender, work)
