"""Adds data to an object file that LLVM has written, so that LLVM never has to hold it."""

import struct
from collections.abc import Iterable
from typing import BinaryIO

from xhlo.dialects.types.blobs import Bytes
from xhlo.dialects.types.counts import round_up
from xhlo.runtime.abi import ALIGNMENT

_SECTIONS = struct.Struct("<40xQ10xHH")
"""Of ELF64's file header: where the sections' headers start, the size of each, and their number."""

_EXTENT, _EXTENT_AT = struct.Struct("<QQ"), 24
"""Of a section's header: its offset in the file, and its size."""


def write(file: BinaryIO, code: bytes, mark: bytes, size: int, contents: Iterable[Bytes]) -> None:
    """Writes `code`, in which the section that holds just `mark` gets `size` other bytes."""
    first, stride, count = _SECTIONS.unpack_from(code)
    image = bytearray(code.ljust(round_up(len(code), ALIGNMENT), b"\0"))
    extents = range(first + _EXTENT_AT, first + stride * count, stride)
    (at,) = (k for k in extents if _EXTENT.unpack_from(code, k) == (code.index(mark), len(mark)))
    _EXTENT.pack_into(image, at, len(image), size)
    file.write(image)
    file.writelines(contents)
