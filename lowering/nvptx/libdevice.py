# pyright: basic
"""NVIDIA's math library. A kernel gets the text of just the functions that it calls."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import llvmlite.binding as llvm

from xhlo.errors import UnsupportedError
from xhlo.lowering.llvm.pieces import GLOBAL
from xhlo.runtime.cache import cached

_DECLARATION = re.compile(r"^declare \w+ @(__nv_\w+).*", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:define (?s:.*?)\n\}|@.*|declare .*)", re.MULTILINE)
_SHARED = re.compile(r"^(?:%|attributes |!\d).*", re.MULTILINE)
"""Types, groups of attributes and metadata, which any function may name."""


def _toolkits() -> Iterator[Path]:
    """NVIDIA's wheels, and then an installed toolkit."""
    for folder in sys.path:
        yield from sorted(Path(folder, "nvidia").glob("cu*"))
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    yield Path("/usr/local/cuda")


def toolkit_file(relative: str) -> Path:
    """A file of the CUDA toolkit, such as `bin/ptxas`."""
    for toolkit in _toolkits():
        if (toolkit / relative).is_file():
            return toolkit / relative
    raise UnsupportedError(
        f"NVIDIA's {Path(relative).name} is missing; install xhlo[cuda], or set CUDA_HOME"
    )


def with_libdevice(ir: str) -> str:
    """A module of ours, with definitions in place of its declarations of the library's functions.

    LLVM's linker would read the whole library for each kernel, which takes longer than the kernel.
    """
    if not (pending := _DECLARATION.findall(ir)):
        return ir
    (shared, definitions), needed = _library(), dict[str, str]()
    while pending:
        # LLVM knows its intrinsics without a declaration, and refuses a second one.
        if (name := pending.pop()) not in needed and not name.startswith("llvm."):
            needed[name] = definitions[name]
            pending += GLOBAL.findall(needed[name])
    return "\n".join([shared, _DECLARATION.sub("", ir), *needed.values()])


@cache
def _library() -> tuple[str, dict[str, str]]:
    bitcode = toolkit_file("nvvm/libdevice/libdevice.10.bc").read_bytes()
    key = str(llvm.llvm_version_info), hashlib.sha256(bitcode).hexdigest()
    return cached(key, partial(_taken_apart, bitcode))


def _taken_apart(bitcode: bytes) -> tuple[str, dict[str, str]]:
    """The lines that all functions share, and each function or table by its name."""
    text = str(llvm.parse_bitcode(bitcode, llvm.create_context()))
    parts = _DEFINITION.findall(re.sub(r"\ndefine (?!internal)", "\ndefine internal ", text))
    return "\n".join(_SHARED.findall(text)), {next(GLOBAL.finditer(x))[1]: x for x in parts}
