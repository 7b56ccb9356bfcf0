"""A pytest plugin that makes the NEON path, under qemu, the only CPU path.

Programs are planned here as ever, and sent to neon_server.c: the structs have one layout on both processors.
"""

import os
import subprocess

import numpy as np

from bitexact.backends.cpu import _kernels as c

# This process keeps arrays in a few far-apart regions. Each has its place in the server, from the second on.
REGION_BYTES, REGIONS = 1 << 31, 4
regions, address_here = [], c.address_of

server = subprocess.Popen(
    ["qemu-aarch64", "-cpu", "neoverse-n1", os.environ["NEON_SERVER"]],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
)


def address_in_server(array):
    address = address_here(array)
    if not any(0 <= address - start < REGION_BYTES for start in regions):
        regions.append(address - address % 4096 - REGION_BYTES // 2)
    index = next(index for index, start in enumerate(regions) if 0 <= address - start < REGION_BYTES)
    assert index < REGIONS
    return (1 + index) * REGION_BYTES + address - regions[index]


def words(*values):
    return np.array(values, np.int64).tobytes()


class Runner:
    start_clock = None

    def __init__(
        self, path, primitives, count, scratch, arena, inputs, outputs, strides, threads, keep_alive
    ):
        self.plan, self.threads = (len(keep_alive), primitives, count, scratch, arena, len(strides)), threads
        constants = (words(address_in_server(array), array.nbytes) + array.tobytes() for array in keep_alive)
        self.tables = b"".join([*constants, strides.tobytes()])

    def run(self, inputs):
        """Declines, so that the caller takes `run_into`."""

    def run_into(self, inputs, outputs, counters, stimuli):
        arrays = [counters, *inputs, *outputs]
        server.stdin.write(words(*self.plan, stimuli, self.threads) + self.tables)
        server.stdin.writelines(array.tobytes() for array in arrays)
        server.stdin.flush()
        replies = [
            np.frombuffer(server.stdout.read(array.nbytes), array.dtype).reshape(array.shape)
            for array in arrays
        ]
        for array, reply in zip([counters, *outputs], [replies[0], *replies[1 + len(inputs) :]], strict=True):
            array[...] = reply


server.stdin.write(words(REGION_BYTES, REGIONS * REGION_BYTES))
name, byte_inputs = server.stdout.readline().decode().split()
c.paths, c.Runner, c.address_of = lambda: {name: int(byte_inputs)}, Runner, address_in_server


def pytest_unconfigure():
    server.communicate()
