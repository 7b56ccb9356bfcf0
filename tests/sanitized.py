"""Runs a module on kernels built with AddressSanitizer and UBSan: `python -m tests.sanitized pytest ...`.

The ordinary build is left alone. Any report ends the process.
"""

import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "sanitized"
MODULE = "bitexact.backends.cpu._kernels"
LIBRARY = BUILD / (MODULE.replace(".", "/") + sysconfig.get_config_var("EXT_SUFFIX"))

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"
# Calls in place of inline checks: the unrolled kernels then compile several times as fast.
FLAGS = f"{SANITIZERS} -fno-sanitize-recover=all -O1 -g1 --param=asan-instrumentation-with-call-threshold=0"
ASAN_OPTIONS = (
    "detect_leaks=0",  # Python frees little at exit
    "malloc_context_size=0",
    "quarantine_size_mb=16",
    "allocator_may_return_null=1",
    "max_allocation_size_mb=1024",
    "hard_rss_limit_mb=4096",
)


def build() -> None:
    """Does nothing unless a source has changed."""
    command = [sys.executable, "setup.py", "-q", "build_ext", f"--build-lib={BUILD}", f"--build-temp={BUILD}"]
    sources = [ROOT / "setup.py", *ROOT.glob("src/**/*.[ch]"), *ROOT.glob("bitexact/**/*.pyx")]
    if not LIBRARY.exists() or LIBRARY.stat().st_mtime < max(path.stat().st_mtime for path in sources):
        flags = {"BITEXACT_CFLAGS": FLAGS, "LDFLAGS": SANITIZERS, "BITEXACT_WERROR": ""}
        subprocess.run([*command, "--force"], cwd=ROOT, env=os.environ | flags, check=True)


def environment() -> dict[str, str]:
    """The runtime must be loaded before Python is, and finds C++'s exceptions only if they are too."""
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": ":".join(ASAN_OPTIONS),
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def main() -> None:
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        build()
        if sys.argv[1:]:
            os.execve(sys.executable, sys.orig_argv, environment())
        return
    specification = importlib.util.spec_from_file_location(MODULE, LIBRARY)
    sys.modules[MODULE] = kernels = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(kernels)

    from bitexact.backends.cpu import executable

    assert Path(executable.c.__file__) == LIBRARY, "the kernels in use are not the sanitized ones"
    assert all(mark in LIBRARY.read_bytes() for mark in (b"__asan_", b"__ubsan_handle_"))
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
