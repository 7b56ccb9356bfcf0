"""Build the arithmetic header into a C library with a SystemVerilog DPI-C package.

The generated C holds no formula: it only calls the header, as the kernels do.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bitexact.backends.cuda.compiler import headers
from bitexact.errors import Error, InputError
from bitexact.file_groups import replacing_group
from bitexact.program import Convolution
from bitexact.rtl.dpi_requantizers import requantizers_source

HEADER, SOURCE, PACKAGE = "arithmetic.h", "bitexact_dpi.c", "bitexact_pkg.sv"
ARCHIVE, SHARED = "libbitexact_dpi.a", "libbitexact_dpi.so"

FORMULAS = ("shift_left", "shift_right", "divide", "clamp", "fit", "bit_length", "random_bits", "to_integer")
_SIGNATURE = "Written by bitexact."
_ENUMS = ("bx_rounding", "bx_overflow")
_VERILOG_TYPES = {"int64_t": "longint", "double": "real"}
# No contraction: each float operation must round exactly once.
_FLAGS = ["-std=c11", "-O2", "-fPIC", "-fwrapv", "-ffp-contract=off"]

_REQUANTIZE = """
  import "DPI-C" function int bx_dpi_requantize(
      input int layer, input longint element, input longint accumulator, output longint result);

  // The output that an accumulator gives at `element`, the row-major index within the layer's output.
  function automatic longint bx_requantize(input int layer, input longint element, input longint accumulator);
    longint result;
    case (bx_dpi_requantize(layer, element, accumulator, result))
      0: ;
      1: $fatal(1, "bitexact: the library was built without layer %0d", layer);
      2: $fatal(1, "bitexact: layer %0d has no element %0d", layer, element);
      default:
      $fatal(1, "bitexact: no input gives layer %0d the accumulator %0d at element %0d", layer, accumulator,
             element);
    endcase
    return result;
  endfunction
"""


def build_library(folder: Path, requantizers: Mapping[int, Convolution]) -> list[Path]:
    """Write the package, its C sources and both libraries. Nothing is replaced unless all of them build."""
    header = headers()[HEADER.encode()].decode()
    source, package = _bindings(header)
    source += requantizers_source(requantizers)
    texts = {
        HEADER: header,
        SOURCE: f'/* {_SIGNATURE} */\n#include "{HEADER}"\n\n{source}',
        PACKAGE: f"// {_SIGNATURE}\npackage bitexact_pkg;\n{package}{_REQUANTIZE}endpackage\n",
    }
    names = (PACKAGE, ARCHIVE, SHARED, SOURCE, HEADER)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with (
        replacing_group(folder, names, lambda: _earlier_build(folder, names)) as new,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for name, text in texts.items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        _run([*compiler, *_FLAGS, "-c", SOURCE, "-o", "dpi.o"], scratch)
        _run([*compiler, "-shared", "dpi.o", "-lm", "-o", SHARED], scratch)
        _run([*shlex.split(os.environ.get("AR") or "ar"), "rcs", ARCHIVE, "dpi.o"], scratch)
        for name in names:
            shutil.copyfile(Path(scratch, name), new / name)
    return [folder / name for name in names]


def _earlier_build(folder: Path, names: Sequence[str]) -> list[str]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"will not write to {folder}: it is not a folder")
    found = [name for name in names if os.path.lexists(folder / name)]
    is_ours = (folder / PACKAGE).is_file() and _SIGNATURE.encode() in (folder / PACKAGE).read_bytes()
    for name in found:
        if not is_ours or not (folder / name).is_file():
            raise InputError(f"will not overwrite {folder / name}: it is not part of an earlier build")
    return found


def _bindings(header: str) -> tuple[str, str]:
    """C wrappers, and the package's enumerations and imports, all from the header's own declarations."""
    source = package = ""
    for members, name in re.findall(r"typedef enum \{([^}]*)\} (\w+);", header):
        if name in _ENUMS:
            listed = ", ".join(re.findall(r"^\s*(BX_\w+),", members, re.MULTILINE))
            package += f"  typedef enum int {{{listed}}} {name};\n"
    signatures = dict(re.findall(r"BX_FORMULA int64_t bx_(\w+)\(([^)]*)\)", header))
    for name in FORMULAS:
        parameters = [parameter.split() for parameter in signatures[name].split(",")]
        in_c = ", ".join(f"{'int' if kind in _ENUMS else kind} {each}" for kind, each in parameters)
        passed = ", ".join(f"({kind}){each}" for kind, each in parameters)
        source += f"int64_t bx_dpi_{name}({in_c}) {{ return bx_{name}({passed}); }}\n"
        in_verilog = ", ".join(f"input {_VERILOG_TYPES.get(kind, kind)} {each}" for kind, each in parameters)
        package += f'  import "DPI-C" pure bx_dpi_{name} = function longint bx_{name}({in_verilog});\n'
    return source, package


def _run(command: list[str], folder: str) -> None:
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise Error(f"the library needs {command[0]}; install a C compiler, or set CC and AR") from None
    if result.returncode:
        raise Error(f"{command[0]} failed:\n{result.stderr}")
