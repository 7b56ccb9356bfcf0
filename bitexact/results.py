"""Runs stimuli in batches, and writes the results as one .npz file."""

import math
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from bitexact.errors import InputError
from bitexact.files import PathLike, replacing
from bitexact.graph import Array
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli

FORMAT_VERSION = 1
BATCH_VALUES = 1 << 22
COUNTS = ("overflows", "wraps", "saturations")


def write_results(
    sim: Simulator,
    stimuli: Stimuli,
    path: Path,
    *,
    trace: bool = False,
    keep: Iterable[PathLike] = (),
    progress: Callable[[int], object] = lambda count: None,
) -> None:
    """Each array grows in a file of its own and is zipped at the end, so memory stays flat."""
    if path.suffix.lower() != ".npz":
        raise InputError(f"the results are a .npz file, so {path} needs that ending")
    with replacing(path, keep) as archive_path:
        folder = archive_path.parent
        totals: dict[str, Array] = {"format": np.array(FORMAT_VERSION), "target": np.array(sim.target.name)}
        names: Sequence[str] = ()
        for batch in stimuli.batches(batch_size(sim, traced=trace)):
            arrays = _traced(sim, batch, totals) if trace else _named_outputs(sim.run_many(*batch))
            for name, array in arrays.items():
                with (folder / name).open("ab") as file:
                    if not names:
                        header = npy.header_data_from_array_1_0(array) | {
                            "shape": (len(stimuli), *array.shape[1:])
                        }
                        npy.write_array_header_1_0(file, header)
                    file.write(array.tobytes())  # unlike tofile, it says why a write fails
            names = list(arrays)
            progress(len(batch[0]))
        with zipfile.ZipFile(archive_path, "w") as archive:
            for name in names:
                archive.write(folder / name, f"{name}.npy")
                (folder / name).unlink()
            for name, array in totals.items():
                with archive.open(f"{name}.npy", "w") as entry:
                    npy.write_array(entry, np.asarray(array))


def batch_size(sim: Simulator, *, traced: bool) -> int:
    """As many stimuli as keep a batch's arrays small, and its time short enough for a progress bar."""
    kept = [tensor for layer in sim.layers for tensor in layer.outputs] if traced else sim.outputs
    values = sum(math.prod(tensor.shape) for tensor in (*sim.inputs, *kept))
    values += sum(layer.macs for layer in sim.layers) // 4096
    return max(BATCH_VALUES // max(values, 1) // sim.threads, 1) * sim.threads


def _named_outputs(outputs: Iterable[Array]) -> dict[str, Array]:
    return {f"output_{position}": array for position, array in enumerate(outputs)}


def _traced(sim: Simulator, batch: Sequence[Array], totals: dict[str, Array]) -> dict[str, Array]:
    """The arrays with an axis of stimuli. Operands and summed counts go to `totals`."""
    trace = sim.trace_many(*batch)
    arrays = _named_outputs(trace.tensors[tensor.index] for tensor in sim.outputs)
    arrays |= {f"tensor_{index}": array for index, array in trace.tensors.items()}
    for layer in trace.layers:
        for kept, fields in (
            (arrays, ("accumulator", "before_clamp")),
            (totals, ("multiplier", "shift", "scale")),
        ):
            found = {f"layer_{layer.index}_{name}": getattr(layer, name) for name in fields}
            kept |= {name: array for name, array in found.items() if array is not None}
    for name in COUNTS:
        totals[name] = totals.get(name, 0) + np.array(
            [getattr(layer, name) for layer in trace.layers], np.int64
        )
    return arrays
