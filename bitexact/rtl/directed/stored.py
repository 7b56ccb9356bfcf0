"""The fault coverage of a stored vector set. Its layer is rebuilt from the folder alone."""

import os

import numpy as np

from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.rtl.directed.coverage import Coverage, measure
from bitexact.rtl.directed.subject import Subject, require_operator
from bitexact.rtl.rebuild import rebuilt_models, target_of
from bitexact.rtl.vector_set import VectorSet


def coverage_of(folder: str | os.PathLike[str], layer: int | None = None) -> Coverage:
    """`layer` chooses one where the set has several."""
    return measure(*stored_layer(VectorSet.open(folder), layer))


def stored_layer(vectors: VectorSet, layer: int | None = None) -> tuple[Subject, Array]:
    """A layer of a set, under the set's target, and its inputs. It is checked against the stored results."""
    layers = vectors.manifest.layers
    if layer is None and len(layers) == 1:
        (layer,) = layers
    if layer is None or layer not in layers:
        raise InputError(f"{vectors.folder} holds the layers {list(layers)}; choose one of them with --layer")
    require_operator(layer, layers[layer]["operator"])
    names = {
        entry.operand or entry.role: entry.name for entry in vectors.manifest.files if entry.layer == layer
    }
    if not names.keys() >= {"weights", "input", "expected"}:
        raise InputError(f"layer {layer} needs constant weights for fault coverage")
    inputs, expected = vectors.read(names["input"]), vectors.read(names["expected"])
    for model in rebuilt_models(vectors, layer):
        subject = Subject(model, layer, target_of(vectors))
        if np.array_equal(subject.right.simulator.run_many(inputs)[0], expected):
            return subject, inputs
    raise InputError(f"{vectors.folder}: layer {layer}, rebuilt from the manifest, gives other results")
