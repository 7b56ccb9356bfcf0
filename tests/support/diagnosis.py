"""Layers, devices with planted faults, and their dumps."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

import bitexact as bx
from bitexact.compare.check import check
from bitexact.compare.diagnosis import Verdict, diagnose
from bitexact.rtl.directed import Subject
from bitexact.rtl.directed.search import packed_cases
from bitexact.rtl.faults import catalogue
from bitexact.rtl.writer import write_vector_set
from tests.support.model_builder import Graph, Operator, Tensor, constant

TARGETS = (
    bx.Target.load("tflite-micro"),
    bx.Target.load("xnnpack"),
    bx.Target(
        name="narrow", accumulator={"bits": 17, "overflow": "saturate", "lanes": 2}, rescale="single-rounding"
    ),
)


def layer_graph(kind="CONV_2D", size=6, inputs=8, outputs=8, seed=0, stride=1, activation="NONE", scale=1.0):
    """A 3x3 layer, or a fully-connected one, whose random stimuli reach both ends of the clamp."""
    random = np.random.default_rng(seed)
    options = {"fused_activation_function": activation}
    if kind == "FULLY_CONNECTED":
        shape, weights, made = (size * size, 9 * inputs), (outputs, 9 * inputs), (size * size, outputs)
    else:
        options |= {"padding": "SAME", "stride_w": stride, "stride_h": stride}
        shape, made = (1, size, size, inputs), (1, -(-size // stride), -(-size // stride), outputs)
        weights = (outputs, 3, 3, inputs) if kind == "CONV_2D" else (1, 3, 3, outputs)
        options |= {} if kind == "CONV_2D" else {"depth_multiplier": outputs // inputs}
    products = np.prod(weights) // outputs
    scales = random.uniform(0.7, 1.4, outputs) * scale / (40 * products**0.5)
    operands = [
        Tensor(shape, "int8", 0.043, 7),
        constant(random.integers(-127, 128, weights, np.int8), scales, 0, 3 * (kind == "DEPTHWISE_CONV_2D")),
        constant(random.integers(-9000, 9000, outputs, np.int32), np.float32(0.043) * np.float32(scales)),
    ]
    return Graph([Operator(kind, operands, [Tensor(made, "int8", 0.11, -9)], options)])


def layer_model(*arguments, **options):
    return bx.load(layer_graph(*arguments, **options).to_bytes())


def write_dump(path, values):
    """Without bitexact's own writer."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).tobytes()
    Path(path).write_text(data.hex("\n", values.itemsize) + "\n")
    return path


@dataclass
class Bench:
    """A vector set of a model's only layer."""

    model: bx.Model
    target: bx.Target
    inputs: np.ndarray
    folder: Path

    @classmethod
    def of(cls, model, folder, count=8, target="tflite-micro", seed=0, layout=None):
        sim, stimuli = model.compile(target), bx.Stimuli.random(model, count, seed)
        write_vector_set(sim, 0, stimuli, folder / "vectors", layout=layout)
        return cls(model, sim.target, stimuli.take(0, count)[0], folder)

    @property
    def vectors(self):
        return self.folder / "vectors"

    @property
    def faults(self):
        return catalogue(self.model.compile(self.target).layers[0])

    def outputs(self, target=None, inputs=None):
        return self.model.compile(target or self.target).run_many(self.inputs if inputs is None else inputs)[
            0
        ]

    def planted(self, *names):
        target = self.target
        for name in names:
            (fault,) = (one for one in catalogue(self.model.compile(target).layers[0]) if one.name == name)
            target = fault.planted(target, 0)
        return target

    def dump(self, values):
        return write_dump(self.folder / "dump.hex", values)

    def diagnose(self, values, **options):
        return diagnose(check(self.vectors, self.dump(values)), **options)


def drawn_bench(random: Random, folder):
    kind = random.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
    model = layer_model(
        kind,
        size=random.choice([4, 5, 7]),
        inputs=4,
        seed=random.getrandbits(32),
        stride=random.choice([1, 2]),
        activation=random.choice(["NONE", "NONE", "RELU", "RELU6"]),
    )
    return Bench.of(model, folder, random.choice([2, 16, 64]), random.choice(TARGETS), random.getrandbits(32))


def try_a_drawn_fault(seed, folder) -> str:
    """Asserts that a fault which shows is among the fits, and that the first one can be trusted.

    Returns whether the fitted target "predicts" fresh stimuli, or the "alternatives" are listed.
    """
    random = Random(seed)
    bench = drawn_bench(random, folder)
    right = bench.outputs()
    for fault in random.sample(bench.faults, len(bench.faults)):
        device = fault.planted(bench.target, 0)
        if not np.array_equal(dumped := bench.outputs(device), right):
            break
    found = bench.diagnose(dumped)
    (layer,) = found.layers
    assert layer.verdict in (Verdict.ARITHMETIC, Verdict.INCONCLUSIVE), (seed, fault.name)
    assert np.array_equal(bench.outputs(found.fitted), dumped)
    (own,) = (fit for fit in layer.fits if fit.name == fault.name)
    fresh = np.concatenate(
        [
            bx.Stimuli.random(bench.model, 500, seed + 1).take(0, 500)[0],
            packed_cases(Subject(bench.model, 0, device))[0],
        ]
    )
    if np.array_equal(bench.outputs(found.fitted, fresh), bench.outputs(device, fresh)):
        return "predicts"
    if not own.group:
        return "alternatives, with no stimulus"
    (telling,) = layer.separation.replay.inputs
    assert not np.array_equal(bench.outputs(found.fitted, telling), bench.outputs(device, telling))
    return "alternatives"


def try_a_drawn_corruption(seed, folder) -> Verdict:
    """Asserts that stray errors of one step, one bit or any size get no cause."""
    random, values = Random(seed), np.random.default_rng(seed)
    bench = drawn_bench(random, folder)
    dumped = bench.outputs()
    count = min(random.choice([1, 1, 2, 3, 10, 100, dumped.size]), dumped.size)
    errors = random.choice([[-1, 1], [1 << bit for bit in range(7)], range(1, 128)])
    dumped.flat[values.choice(dumped.size, count, replace=False)] += values.choice(errors, count).astype(
        np.int8
    )
    found = bench.diagnose(dumped)
    assert found.layers[0].verdict in (Verdict.UNEXPLAINED, Verdict.INCONCLUSIVE), seed
    return found.layers[0].verdict
