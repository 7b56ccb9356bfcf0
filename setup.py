"""Builds the C kernels and their binding; the rest of the metadata is in pyproject.toml."""

import os
import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# No contraction and no fast math: each float operation must round exactly once.
FLAGS = ["-std=c11", "-O3", "-g0", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]
# These two change no value, and let floor() vectorise.
FLAGS += ["-fno-trapping-math", "-fno-math-errno"]
if os.environ.get("BITEXACT_WERROR"):
    FLAGS += ["-Wall", "-Wextra", "-Werror"]
FLAGS += os.environ.get("BITEXACT_CFLAGS", "").split()  # unlike CFLAGS, these come last

# Only these files may use their instruction set; src/run.c picks one at run time.
X86_PATHS = {
    "src/path_avx2.c": ["-mavx2", "-mfma"],
    "src/path_avx512_vnni.c": ["-mavx512vnni", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
}
ARM_PATHS = {"src/path_neon_dot.c": ["-march=armv8.2-a+dotprod"]}
PATHS = {"x86_64": X86_PATHS, "aarch64": ARM_PATHS, "arm64": ARM_PATHS}


class BuildWithPaths(build_ext):
    def build_extension(self, extension: Extension) -> None:
        paths = PATHS.get(platform.machine(), {})
        extension.extra_objects = [
            self.compiler.compile([source], output_dir=self.build_temp, extra_postargs=FLAGS + flags)[0]
            for source, flags in paths.items()
        ]
        super().build_extension(extension)


class BuildWithCudaSources(build_py):
    """The CUDA kernels are compiled at run time. An editable install reads them from the checkout."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        for source in [*Path("cuda").glob("*.cu*"), *Path("src").glob("*.h")]:
            copy = Path(self.build_lib, "bitexact/backends/cuda/sources", source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            self.copy_file(str(source), str(copy))


kernels = Extension(
    "bitexact.backends.cpu._kernels",
    sources=["bitexact/backends/cpu/_kernels.pyx", "src/run.c", "src/pool.c", "src/path_portable.c"],
    depends=sorted(str(path) for path in Path("src").rglob("*.[ch]")),
    include_dirs=["src", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=FLAGS,
    libraries=["m", "pthread"],
)

setup(
    ext_modules=cythonize([kernels], build_dir="build"),
    cmdclass={"build_ext": BuildWithPaths, "build_py": BuildWithCudaSources},
)
