"""The NEON path, cross-compiled and run by qemu, meets the oracle."""

import shutil
import subprocess

import pytest

import bitexact as bx
from tests.emulation import EMULATION, FLAGS, ROOT, assert_kernel_tests_pass
from tests.support.requirements import require

COMPILER = "aarch64-linux-gnu-gcc"
# The kernels that use vector primitives: sums of products, folded rescaling and tables.
SELECTION = "neon and (test_dot_kernels or neon-dot-3) or test_narrow_steps or test_map_kernels"

pytestmark = pytest.mark.skipif("neon-dot" in bx.cpu_paths(), reason="this processor runs the path itself")


def test_neon_equals_the_oracle_and_is_picked_only_where_it_exists(tmp_path):
    require(shutil.which(COMPILER), "a cross-compiler (gcc-aarch64-linux-gnu and libc6-dev-arm64-cross)")
    require(shutil.which("qemu-aarch64"), "qemu-user")
    path, server, compiler = (
        tmp_path / "path.o",
        tmp_path / "server",
        [COMPILER, *FLAGS, "-Wall", "-Wextra", "-Werror"],
    )
    subprocess.run(
        [*compiler, "-march=armv8.2-a+dotprod", "-c", ROOT / "src/path_neon_dot.c", "-o", path], check=True
    )
    sources = [EMULATION / "neon_server.c", ROOT / "src/run.c", ROOT / "src/pool.c", path]
    subprocess.run([*compiler, "-static", *sources, "-lm", "-o", server], check=True)

    older = subprocess.check_output(["qemu-aarch64", "-cpu", "cortex-a53", server], input=b"")
    assert older.split()[0] == b"portable"
    assert_kernel_tests_pass(SELECTION, "-p", "tests.emulation.neon", NEON_SERVER=str(server))
