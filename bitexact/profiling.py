"""Where the CPU back end spends its time: the plain program, run with a clock between its kernels."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from bitexact.backends import Executable
from bitexact.backends.cpu import CpuExecutable
from bitexact.backends.host import with_host_calls
from bitexact.backends.state import Memory, with_state
from bitexact.errors import InputError
from bitexact.graph import Array, Shape
from bitexact.lowering import Lowered
from bitexact.program import HostCall, Program
from bitexact.views import Buffer

if TYPE_CHECKING:
    from bitexact.simulator import Simulator


@dataclass(frozen=True)
class LayerProfile:
    index: int
    operator: str
    shape: Shape  # of its first output
    seconds: float  # 0 if it is only another view of its input, or is done inside another layer's kernel
    share: float
    macs: int

    @property
    def rate(self) -> float | None:
        """Multiply-accumulates a second."""
        return self.macs / self.seconds if self.macs and self.seconds else None


@dataclass(frozen=True)
class Profile:
    model: str
    target: str
    cpu_path: str
    threads: int
    runs: int
    layers: Sequence[LayerProfile]

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def to_json(self) -> dict[str, Any]:
        layers = [asdict(layer) | {"rate": layer.rate} for layer in self.layers]
        return {"format": 1, **vars(self), "seconds": self.seconds, "layers": layers}

    def __str__(self) -> str:
        kinds: dict[str, list[LayerProfile]] = {}
        for layer in self.layers:
            kinds.setdefault(layer.operator, []).append(layer)
        slowest_first = sorted(kinds.items(), key=lambda kind: -sum(layer.seconds for layer in kind[1]))
        by_kind = [[kind, len(layers), *_figures(layers)] for kind, layers in slowest_first]
        by_layer = [
            [layer.index, layer.operator, "x".join(map(str, layer.shape)), *_figures([layer])]
            for layer in self.layers
        ]
        return "\n\n".join(
            [
                f"{self.model} under {self.target}, on {self.threads} {self.cpu_path} thread(s): "
                f"each layer's best of {self.runs} runs",
                _table(by_layer, "#", "Operator", "Output"),
                _table([*by_kind, ["all", len(self.layers), *_figures(self.layers)]], "Operator", "Layers"),
            ]
        )


def _figures(layers: Sequence[LayerProfile]) -> list[str]:
    seconds, macs = sum(layer.seconds for layer in layers), sum(layer.macs for layer in layers)
    return [
        f"{seconds * 1e6:,.1f}",
        f"{sum(layer.share for layer in layers):.1%}",
        f"{macs:,}" if macs else "",
        f"{macs / seconds / 1e9:.1f}" if macs and seconds else "",
    ]


def _table(rows: Sequence[Sequence[object]], *names: str) -> str:
    figures = ("Microseconds", "Share", "MACs", "GMAC/s")
    alignment = ["left"] * len(names) + ["right"] * len(figures) if rows else None
    return tabulate(rows, (*names, *figures), disable_numparse=True, colalign=alignment)


class Profiler:
    """A simulator's program, built again with clocks and with a state of its own."""

    def __init__(self, sim: "Simulator", lowered: Lowered) -> None:
        if sim.backend != "cpu":
            raise InputError(f"only the cpu back end has a profile, not {sim.backend}")
        self._sim, self._makers = sim, lowered.makers
        self._clocks: list[tuple[Sequence[int], Array]] = []  # layers, and the nanoseconds to charge them
        primitives = tuple(
            self._on_host(primitive) if isinstance(primitive, HostCall) else primitive
            for primitive in lowered.program.primitives
        )
        program = replace(lowered.program, primitives=primitives)
        self.executable = with_state(
            program, Memory(program.states), partial(with_host_calls, build=self._on_cpu)
        )

    def measure(self, run: Callable[[], object], runs: int) -> Profile:
        """`run` calls `executable` on one stimulus."""
        if not isinstance(runs, int | np.integer) or runs < 1:
            raise InputError(f"runs must be a positive whole number, not {runs!r}")
        sim = self._sim
        best = np.full(len(sim.layers), np.inf)
        for _ in range(runs):
            run()
            spent = np.zeros(len(sim.layers))
            for layers, nanoseconds in self._clocks if sim.layers else ():
                # A partial model also runs the later layers that feed its state.
                np.add.at(spent, np.minimum(np.array(layers, int), len(spent) - 1), nanoseconds)
            best = np.minimum(best, spent / 1e9)
        total = float(best.sum()) or 1.0
        profiles = [
            LayerProfile(
                layer.index,
                layer.operator,
                layer.outputs[0].shape if layer.outputs else (),
                seconds,
                seconds / total,
                layer.macs,
            )
            for layer, seconds in zip(sim.layers, best.tolist(), strict=True)
        ]
        return Profile(sim.model.name, sim.target.name, sim.cpu_path, int(sim.threads), int(runs), profiles)

    def _on_cpu(self, program: Program) -> Executable:
        executable = CpuExecutable(program, self._sim.cpu_path, self._sim.threads)
        self._clocks.append((_layers_of(executable.writes, self._makers), executable.start_clock()))
        return executable

    def _on_host(self, call: HostCall) -> HostCall:
        nanoseconds = np.zeros(1, np.int64)
        self._clocks.append((_layers_of([call.writes], self._makers), nanoseconds))

        def timed(*arguments: Array) -> Array:
            start = time.perf_counter_ns()
            result = call.function(*arguments)
            nanoseconds[0] = time.perf_counter_ns() - start
            return result

        return replace(call, function=timed)


def _layers_of(writes: Sequence[Sequence[Buffer]], makers: Mapping[Buffer, int]) -> list[int]:
    """The layer of each kernel. One that the back end added prepares for the next; a last one, the end."""
    layers, following = [], max(makers.values(), default=0)
    for buffers in reversed(writes):
        following = min((makers[buffer] for buffer in buffers if buffer in makers), default=following)
        layers.append(following)
    return layers[::-1]
