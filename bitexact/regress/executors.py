"""Where chunks run: in this process, on local cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, wait

from bitexact.errors import Error, InputError

CONNECT_SECONDS = 30
CLUSTER_BACKLOG = 10_000  # an adaptive cluster grows by the work that waits


@dataclass(frozen=True)
class Pool:
    executor: Executor
    backlog: int  # the most chunks that are handed out at one time
    cancels: bool  # in Python 3.11, a process pool that ends with a cancelled future crashes


def core_count() -> int:
    """The cores that this process may use: a farm's job often has few of its machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def local_cores(workers: int, backend: str) -> Iterator[Pool]:
    """Workers that end at once with the block or with this process, however that ends."""
    # Forking spares each worker the imports, but neither CUDA nor macOS survives it.
    context = multiprocessing.get_context("fork" if (sys.platform, backend) == ("linux", "cpu") else "spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    with lifeline, ProcessPoolExecutor(workers, context, _hold, (lifeline, held_end)) as executor, held_end:
        yield Pool(executor, 2 * workers, cancels=False)


def _hold(lifeline: Connection, held_end: Connection) -> None:
    def watch() -> None:
        wait([lifeline])
        os._exit(0)

    held_end.close()
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent's to answer; commands would inherit SIG_IGN
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def cluster(address: str, notify: Callable[[str], object]) -> Iterator[Pool]:
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("the scheduler's address is empty; give one such as tcp://HOST:8786")
    try:
        distributed = import_module("distributed")
    except ImportError as error:
        raise Error("a scheduler needs Dask: install bitexact with its extra, bitexact-sim[dask]") from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            notify(f"The scheduler at {address} has no workers yet; waiting for them.")
        yield Pool(client.get_executor(pure=False), CLUSTER_BACKLOG, cancels=True)
