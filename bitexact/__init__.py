"""bitexact: the golden model for integer neural-network hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bitexact.errors import DeviceError, Error, InputError, ModelError, TargetError, UnsupportedError

if TYPE_CHECKING:
    from bitexact import ops
    from bitexact.backends.cpu import cpu_paths
    from bitexact.compare.arrays import assert_equal
    from bitexact.compare.emulation import emulate
    from bitexact.model import Model, load
    from bitexact.simulator import Simulator
    from bitexact.stimuli import Stimuli
    from bitexact.target import Target
    from bitexact.trace import Trace

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Simulator",
    "Stimuli",
    "Target",
    "TargetError",
    "Trace",
    "UnsupportedError",
    "assert_equal",
    "cpu_paths",
    "emulate",
    "load",
    "ops",
]

# Imported on first use, so that a command such as `check` does not pay for the simulator.
_HOMES = {
    "Model": "model",
    "Simulator": "simulator",
    "Stimuli": "stimuli",
    "Target": "target",
    "Trace": "trace",
    "assert_equal": "compare.arrays",
    "cpu_paths": "backends.cpu",
    "emulate": "compare.emulation",
    "load": "model",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("bitexact.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'bitexact' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bitexact.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
