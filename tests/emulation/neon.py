"""A pytest plugin that makes the NEON path, under qemu, the only CPU path.

Programs are planned here as ever, and sent to neon_server.c: the structs have one layout on both processors.
"""

import os
import subprocess

import numpy as np

from bitexact.backends.arena import round_up
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu.memory import Memory

CONSTANTS_AT = 1 << 32  # in the server

server = subprocess.Popen(
    ["qemu-aarch64", "-cpu", "neoverse-n1", os.environ["NEON_SERVER"]],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
)


def address_in_server(memory, constants):
    data = constants if isinstance(constants, bytes) else constants.tobytes()
    start = sum(map(len, memory.keep_alive))
    memory.keep_alive.append(data.ljust(round_up(len(data)), b"\0"))
    return CONSTANTS_AT + start


class Runner:
    start_clock = None

    def __init__(
        self, path, primitives, count, scratch, arena, inputs, outputs, strides, threads, keep_alive
    ):
        constants = b"".join(keep_alive)
        self.plan = CONSTANTS_AT, len(constants), primitives, count, scratch, arena, len(strides)
        self.tables, self.threads = constants + strides.tobytes(), threads

    def run(self, inputs):
        """Declines, so that the caller takes `run_into`."""

    def run_into(self, inputs, outputs, counters, stimuli):
        arrays = [counters, *inputs, *outputs]
        server.stdin.write(np.array([*self.plan, stimuli, self.threads], np.int64).tobytes() + self.tables)
        server.stdin.writelines(array.tobytes() for array in arrays)
        server.stdin.flush()
        replies = [
            np.frombuffer(server.stdout.read(array.nbytes), array.dtype).reshape(array.shape)
            for array in arrays
        ]
        for array, reply in zip([counters, *outputs], [replies[0], *replies[1 + len(inputs) :]], strict=True):
            array[...] = reply


name, byte_inputs = server.stdout.readline().decode().split()
c.paths, c.Runner = lambda: {name: int(byte_inputs)}, Runner
Memory.address = Memory.shared_address = address_in_server


def pytest_unconfigure():
    server.communicate()
