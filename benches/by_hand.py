"""The jobs of bitexact's commands, as people script them with LiteRT and NumPy. It is also a command:

python -m benches.by_hand FUNCTION ARGUMENT...
"""

import sys
from pathlib import Path

import numpy as np

RESOLVERS = {
    "reference": "BUILTIN_REF",
    "XNNPACK": "AUTO",
    "no delegate": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
}


def interpreter_of(content, kernels, threads=1, keeps_tensors=False):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=content,
        num_threads=threads,
        experimental_op_resolver_type=getattr(OpResolverType, RESOLVERS[kernels]),
        experimental_preserve_all_tensors=keeps_tensors,
    )
    interpreter.allocate_tensors()
    return interpreter


def inference(content, kernels, threads=1, tensors=None):
    """A function that sets the inputs, invokes, and copies the outputs or the given `tensors`."""
    interpreter = interpreter_of(content, kernels, threads, keeps_tensors=tensors is not None)
    feeds = [details["index"] for details in interpreter.get_input_details()]
    kept = tensors or [details["index"] for details in interpreter.get_output_details()]

    def infer(*inputs):
        for index, x in zip(feeds, inputs, strict=True):
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in kept]

    return infer


def results(model, stimuli, kernels, tensors=None):
    infer = inference(Path(model).read_bytes(), kernels, tensors=tensors)
    return [np.stack(arrays) for arrays in zip(*map(infer, np.load(stimuli)), strict=True)]


def run(model, stimuli, out, kernels):
    np.savez(out, *results(model, stimuli, kernels))


def regress(model, stimuli, golden):
    with np.load(golden) as expected:
        assert np.array_equal(results(model, stimuli, "reference")[0], expected["output_0"])


def vectors(model, stimuli, out, *tensors):
    """Only tensors: LiteRT has no accumulators, multipliers or shifts to give."""
    for index, array in zip(
        tensors, results(model, stimuli, "reference", list(map(int, tensors))), strict=True
    ):
        Path(f"{out}{index}.hex").write_text(array.tobytes().hex("\n"))


def check(expected, dump):
    with Path(expected).open() as ours, Path(dump).open() as theirs:
        assert all(int(one, 16) == int(other, 16) for one, other in zip(ours, theirs, strict=True))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
