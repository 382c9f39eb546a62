"""The bytes of constants. A large one is made once, and compiled code reads it where it lies."""

import binascii
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 256
"""Of the blobs that we allocate, in bytes, so that no vector straddles two cache lines."""

PIECE = 1 << 17
"""Bytes or characters that are worked on at a time, so that temporaries stay in the cache."""


class Blob(np.ndarray[Any, np.dtype[np.uint8]]):
    """Read-only bytes that compare as `bytes` do, but hash by a sample, and slice with no copy."""

    if TYPE_CHECKING:  # NumPy's annotations leave this out before Python 3.12.

        def __buffer__(self, flags: int, /) -> memoryview: ...

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Blob) or len(self) != len(other):
            return False
        if self.ctypes.data == other.ctypes.data:
            return True
        pieces = (slice(k, k + PIECE) for k in range(0, len(self), PIECE))
        return all(self[piece].tobytes() == other[piece].tobytes() for piece in pieces)

    def __ne__(self, other: object) -> Any:
        return not self == other

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(self[:: len(self) // 256 | 1].tobytes())


Bytes: TypeAlias = bytes | Blob
"""A blob if there are more than a `PIECE`."""


def joined(pieces: Iterable[bytes | NDArray[Any]], size: int) -> Bytes:
    """The contents of contiguous `pieces`, which are `size` bytes in all, one after another."""
    if size <= PIECE:
        return b"".join(p if isinstance(p, bytes) else p.tobytes() for p in pieces)
    blob, end = allocate(size), 0
    for piece in pieces:
        data = np.frombuffer(piece, np.uint8)
        blob[end : (end := end + len(data))] = data
    assert end == size
    blob.flags.writeable = False
    return blob


def bytes_in(array: NDArray[Any]) -> Bytes:
    """The elements in row-major order. They are copied unless they lie so in a blob already."""
    if array.nbytes <= PIECE:
        return array.tobytes()
    if _lies_in_blob(array) and array.flags.c_contiguous:
        return np.frombuffer(array, np.uint8).view(Blob)
    blob = allocate(array.nbytes)
    np.frombuffer(blob, array.dtype).reshape(array.shape)[...] = array
    blob.flags.writeable = False
    return blob


def borrowed(memory: memoryview) -> Bytes:
    """The contents of contiguous memory that nobody will ever change, without a copy."""
    return memory.tobytes() if memory.nbytes <= PIECE else Blob(memory.nbytes, np.uint8, memory)


def from_hex(text: str, start: int, stop: int) -> Bytes:
    """The bytes that `text[start:stop]` spells, as `bytes.fromhex` would give them."""
    pieces = (text[k : min(k + PIECE, stop)] for k in range(start, stop, PIECE))
    try:
        return joined(map(binascii.a2b_hex, pieces), (stop - start) // 2)
    except ValueError:
        # This allows spaces, and says where the fault is.
        return bytes_in(np.frombuffer(bytes.fromhex(text[start:stop]), np.uint8))


def allocate(size: int) -> Blob:
    """Aligned memory, which stays writable until its maker has filled it."""
    padded = Blob(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size].view(Blob)


def _lies_in_blob(array: object) -> bool:
    while isinstance(array, np.ndarray | memoryview) and not isinstance(array, Blob):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, Blob)
