"""One GPU, through CuPy: its kernels, its memory and its arrays."""

import importlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from bitexact.backends.cuda.compiler import compiled_file
from bitexact.backends.cuda.kernel import Kernel
from bitexact.backends.cuda.tiles import Hardware
from bitexact.errors import DeviceError, InputError
from bitexact.graph import Array

PATH_VARIABLE = "BITEXACT_CUDA_PATH"
FIRST_ARCHITECTURES = {"dp4a": 61, "mma": 80}  # of each path, the fastest last

_DLPACK_CUDA_TYPES = (2, 13)  # device memory and managed memory
_VECTOR_BYTES = 16

DeviceArray = Any


def import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        reason = "it is not installed" if error.name == "cupy" else " ".join(str(error).split())
        raise DeviceError(
            f"the cuda back end needs CuPy, and {reason}; install bitexact with its extra [cuda]"
        ) from error


class Device:
    """The one that is current when this is made."""

    def __init__(self) -> None:
        self.cupy = import_cupy()
        try:
            self._card = self.cupy.cuda.Device()
            self.architecture = int(self._card.compute_capability)
            shared_bytes = self._card.attributes["MaxSharedMemoryPerBlockOptin"]
        except RuntimeError as error:
            raise DeviceError(f"the cuda back end needs an NVIDIA GPU and its driver: {error}") from error
        paths = [path for path, first in FIRST_ARCHITECTURES.items() if self.architecture >= first]
        if not paths:
            raise DeviceError(f"this GPU (sm_{self.architecture}) is too old: it has no dp4a instruction")
        path = os.environ.get(PATH_VARIABLE) or paths[-1]
        if path not in paths:
            raise DeviceError(f"this GPU has no path {path!r} ({PATH_VARIABLE}); it has {', '.join(paths)}")
        self.hardware = Hardware(path, shared_bytes)
        self.identity = self.cupy, self._card.id, self.hardware
        self._loaded: dict[str, Any] = {}

    @contextmanager
    def working(self) -> Iterator[None]:
        """Makes it current, waits for what the block started, and reports what failed as an Error."""
        try:
            with self.cupy.cuda.Device(self._card.id):
                yield
                self.cupy.cuda.get_current_stream().synchronize()
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceError(f"there is not enough memory on the GPU: {error}") from error
        except (RuntimeError, OSError) as error:
            raise DeviceError(f"CUDA failed: {error}") from error

    def load(self, kernels: Sequence[Kernel]) -> list[Any]:
        """A RawKernel for each."""
        sources = [kernel.source for kernel in kernels]
        new = {
            source: kernel
            for source, kernel in zip(sources, kernels, strict=True)
            if source not in self._loaded
        }
        nvrtc = self.cupy.cuda.nvrtc
        nvrtc.getVersion()  # loads the library, before any thread needs it
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            paths = list(pool.map(lambda source: compiled_file(nvrtc, source, self.architecture), new))
        for (source, kernel), path in zip(new.items(), paths, strict=True):
            function = self.cupy.RawModule(path=str(path)).get_function(kernel.name)
            if kernel.shared_bytes:
                function.max_dynamic_shared_size_bytes = kernel.shared_bytes
            self._loaded[source] = function
        return [self._loaded[source] for source in sources]

    def free_bytes(self) -> int:
        """What can still be allocated, within the limit of CuPy's pool if it has one."""
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def holds(self, array: object) -> bool:
        return isinstance(array, self.cupy.ndarray)

    def adopt(self, array: Any) -> DeviceArray | None:
        """A CuPy array that shares the memory of any DLPack array on this GPU. None if it is on no GPU."""
        if not hasattr(array, "__dlpack_device__"):
            return None
        kind, number = array.__dlpack_device__()
        if kind not in _DLPACK_CUDA_TYPES:
            return None
        if number != self._card.id:
            raise InputError(f"an input is on GPU {number}, and the simulator on GPU {self._card.id}")
        if self.holds(array):
            return array
        try:
            with self.cupy.cuda.Device(self._card.id):
                return self.cupy.from_dlpack(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"an input cannot be shared through DLPack: {error}") from error

    def dense(self, array: Array | DeviceArray) -> DeviceArray:
        """The array on the device, in row-major order and aligned for the widest loads."""
        if not self.holds(array):
            return self.cupy.asarray(np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"]))
        return array if self.is_dense(array) else array.copy(order="C")

    @staticmethod
    def is_dense(array: DeviceArray) -> bool:
        return bool(array.flags.c_contiguous and array.data.ptr % _VECTOR_BYTES == 0)
