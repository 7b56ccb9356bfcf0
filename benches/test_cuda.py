"""The GPU beside PyTorch's float32 emulation, and beside cuBLAS. Run it with `make gpu`.

Arrays start and end on the device, and each timed call waits for it. Ratios above 1 favour bitexact.
"""

import importlib
import os
from functools import partial

import numpy as np
import pytest

import bitexact as bx
from tests.cuda.comparison import ON_GPU, assert_same_outputs, codes
from tests.cuda.networks import Network, mobilenet

pytestmark = [
    pytest.mark.skipif(not ON_GPU, reason="needs a GPU: run `make gpu`"),
    pytest.mark.benchmark(max_time=0.5),
]

BATCH = 128
MATMUL_SIZE = 4096
NETWORKS = {
    "7x7/2, 224x224, 3 to 64": lambda: Network((1, 224, 224, 3)).conv(64, 7, 2, "RELU"),
    "3x3, 56x56, 64 to 64": lambda: Network((1, 56, 56, 64)).conv(64, 3, 1, "RELU"),
    "3x3, 28x28, 128 to 128": lambda: Network((1, 28, 28, 128)).conv(128, 3, 1, "RELU"),
    "3x3, 14x14, 256 to 256": lambda: Network((1, 14, 14, 256)).conv(256, 3, 1, "RELU"),
    "1x1, 56x56, 24 to 144": lambda: Network((1, 56, 56, 24)).conv(144, 1, 1, "RELU6"),
    "1x1, 14x14, 1024 to 256": lambda: Network((1, 14, 14, 1024)).conv(256),
    "depthwise 3x3, 56x56, 144": lambda: Network((1, 56, 56, 144)).depthwise(3, 1, "RELU6"),
    "MobileNetV2, 224x224": mobilenet,
}
SATURATING = {"bits": 16, "overflow": "saturate"}
TARGETS = {
    "tflite-micro": "tflite-micro",
    "16 bits, saturating after each product": bx.Target(accumulator=SATURATING),
    "the same after each 8 products": bx.Target(accumulator=SATURATING | {"lanes": 8}),
    "16-bit partial sums of 32 products": bx.Target(
        accumulator={"partial_sums": [SATURATING | {"products": 32}]}
    ),
}
LAYOUTS = {"PyTorch NCHW": "contiguous_format", "PyTorch NHWC": "channels_last"}


@pytest.fixture(scope="module")
def torch():
    torch = importlib.import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return torch


def waiting(torch, work):
    def run():
        work()
        torch.cuda.synchronize()

    return run


def emulated_layer(torch, operator, layout):
    """A function of NCHW floats that hold codes less their zero point, which spares each layer two passes."""
    source, output = operator.inputs[0], operator.outputs[0]
    activation = operator.options.get("fused_activation_function", "NONE")
    low = -128 - output.zero_point if activation == "NONE" else 0
    high = min(127 - output.zero_point, round(6 / output.scale) if activation == "RELU6" else 255)

    def rounded(values):
        return values.round_().clamp_(low, high)

    if operator.kind == "MEAN":
        return lambda x: rounded(x.mean((2, 3), keepdim=True))
    if operator.kind == "ADD":
        first, second = (tensor.scale / output.scale for tensor in operator.inputs)
        return lambda a, b: rounded((a * first).add_(b, alpha=second))
    weights, bias, factors = (
        torch.tensor(values, dtype=torch.float32, device="cuda")
        for values in (
            *(tensor.data for tensor in operator.inputs[1:]),
            operator.inputs[1].scales * source.scale / output.scale,
        )
    )
    if operator.kind == "FULLY_CONNECTED":
        return lambda x: rounded(torch.nn.functional.linear(x.flatten(1), weights, bias).mul_(factors))
    depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    filters = weights.permute(3 * depthwise, 3 * (not depthwise), 1, 2).contiguous(memory_format=layout)
    window = operator.options["stride_h"], filters.shape[2] // 2, 1, len(bias) if depthwise else 1
    return lambda x: rounded(
        torch.nn.functional.conv2d(x, filters, bias, *window).mul_(factors[:, None, None])
    )


def emulation(torch, network, stimuli, layout):
    """Its input is converted beforehand, and its output not at all."""
    operators = network.graph.operators
    layers = [emulated_layer(torch, operator, layout) for operator in operators]
    centred = torch.tensor(stimuli[:, 0], device="cuda").float() - network.input.zero_point
    image = centred.permute(0, 3, 1, 2).contiguous(memory_format=layout)

    def run():
        held = {network.input: image}
        for operator, layer in zip(operators, layers, strict=True):
            held[operator.outputs[0]] = layer(
                *(held[tensor] for tensor in operator.inputs if tensor.data is None)
            )
        return held[network.last]

    return run


@pytest.mark.parametrize("contender", ["bitexact", *LAYOUTS])
@pytest.mark.parametrize("name", NETWORKS)
def test_against_float_emulation(name, contender, torch, race):
    network = NETWORKS[name]()
    (stimuli,) = network.stimuli(BATCH)
    if contender == "bitexact":
        model, on_device = network.model(), torch.tensor(stimuli, device="cuda")
        work = partial(model.compile(backend="cuda").run_many, on_device)
        assert_same_outputs([work()[0].get()], model.compile(threads=8).run_many(stimuli))
    else:
        work = emulation(torch, network, stimuli, getattr(torch, LAYOUTS[contender]))
    race(
        f"{BATCH} stimuli on an {torch.cuda.get_device_name()}; the aim is 2x",
        name,
        contender,
        waiting(torch, work),
    )


@pytest.mark.parametrize("contender", ["bitexact", "cuBLAS"])
@pytest.mark.parametrize("products", [1, 16])
def test_against_cublas(products, contender, torch, race):
    """int8 to int32, the second matrix in each side's best layout. Many products hide a call's overhead."""
    rng = np.random.default_rng(0)
    a, b = (
        codes(rng, (products, MATMUL_SIZE, MATMUL_SIZE), "int8"),
        codes(rng, (MATMUL_SIZE, MATMUL_SIZE), "int8"),
    )
    left, right = torch.tensor(a, device="cuda"), torch.tensor(b.T.copy(), device="cuda").T
    work = cublas = partial(torch._int_mm, left.flatten(0, 1), right)
    if contender == "bitexact":
        sim = bx.ops.model(lambda a: bx.ops.matmul(a, b), a[0]).compile(backend="cuda")
        work = partial(sim.run_many, left)
        assert torch.equal(torch.from_dlpack(work()[0]).flatten(0, 1), cublas())
    table = f"{MATMUL_SIZE}-cubed matrix products on an {torch.cuda.get_device_name()}; the aim is 0.5x"
    race(table, f"{products} in a call", contender, waiting(torch, work))


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
@pytest.mark.parametrize("target", TARGETS)
def test_against_the_cpu(target, backend, torch, race):
    """As a regression runs: from NumPy arrays to NumPy arrays, so the transfers count."""
    network, threads = mobilenet(), os.cpu_count()
    model, stimuli = network.model(), network.stimuli(BATCH)
    work = partial(model.compile(TARGETS[target], backend, threads).run_many, *stimuli)
    if backend == "cuda":
        assert_same_outputs(work(), model.compile(TARGETS[target], threads=threads).run_many(*stimuli))
    table = f"MobileNetV2, {BATCH} stimuli from the host, on an {torch.cuda.get_device_name()}"
    race(table, target, "GPU" if backend == "cuda" else f"{threads} CPU threads", work)
