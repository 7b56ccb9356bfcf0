"""Compares a model's integer results with TensorFlow's float emulation, and explains each difference."""

from collections.abc import Callable

from bitexact.compare.emulation.differences import Differences
from bitexact.compare.emulation.report import Cause, Emulation, LayerEmulation
from bitexact.errors import InputError, allocating
from bitexact.graph import Array
from bitexact.model import Model
from bitexact.stimuli import Stimuli
from bitexact.target import TargetLike

__all__ = ["Cause", "Differences", "Emulation", "LayerEmulation", "emulate"]


def emulate(
    model: Model,
    *stimuli: Stimuli | Array,
    target: TargetLike | None = None,
    backend: str = "cpu",
    threads: int = 1,
    until: int | None = None,
    progress: Callable[[int], object] = lambda count: None,
) -> Emulation:
    """`stimuli` is a Stimuli, or an array for each input with a leading axis of stimuli.

    A stateful model starts from reset. `progress` is told of each batch of stimuli that is done.
    """
    if not isinstance(model, Model):
        raise InputError(f"emulate takes a model from bx.load or bx.ops.model, not a {type(model).__name__}")
    given = stimuli[0] if len(stimuli) == 1 else None
    source = given if isinstance(given, Stimuli) else Stimuli.from_arrays(model, *stimuli)  # type: ignore[arg-type]
    if not len(source):
        raise InputError("there are no stimuli to emulate")
    resolved, count = model.target_for(target), model.layer_count(until)
    from bitexact.compare.emulation.session import Session  # here, since it starts TensorFlow

    with allocating():
        session = Session(
            model, resolved, count, lambda one: one.compile(resolved, backend, threads, until=until)
        )
        report = session.run(source, progress)
    if report.explained and not any(layer.isolated.values for layer in report.layers):
        raise InputError(f"there is nothing to compare: no layer of {model.name} computes a value")
    return report
