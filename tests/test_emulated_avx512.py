"""Where the processor lacks AVX-512, that path's source still meets the oracle, on emulated intrinsics."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

import bitexact as bx
from tests.emulation import EMULATION, FLAGS, assert_kernel_tests_pass
from tests.support.requirements import require

# The kernels that use vector primitives: sums of products, and folded rescaling.
SELECTION = "avx512 and (CONV_2D or FULLY_CONNECTED or ADD or large or dot_kernels or random_targets)"
SELECTION += " or test_narrow_steps or test_map_kernels"


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64")
@pytest.mark.skipif("avx512-vnni" in bx.cpu_paths(), reason="this processor runs the path itself")
def test_avx512_source_equals_the_oracle(tmp_path):
    require(Path("/usr/include/simde").is_dir(), "SIMDe's headers (libsimde-dev)")
    library = tmp_path / "avx512.so"
    flags = [*FLAGS, "-w", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *flags, f"-I{EMULATION}", EMULATION / "avx512_only.c", "-lm", "-o", library], check=True
    )
    assert_kernel_tests_pass(SELECTION, LD_PRELOAD=str(library))
