"""The arrays of `hlo-run`: read from files, shown and saved."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_DTYPE
from xhlo.dialects.types.limits import MAX_RANK
from xhlo.errors import ArgumentError, Place
from xhlo.runtime.abi import Array, Arrays
from xhlo.runtime.signature import as_array, settled
from xhlo.tools.command import reason_of, replacing


def load(paths: Sequence[Path], types: Sequence[Array]) -> list[NDArray[Any]]:
    """The arrays of the files, in order, as the leaves of the parameters."""
    found = [(path, array) for path in paths for array in read(path)]
    if len(found) != len(types):
        raise ArgumentError(
            f"the module takes {len(types)} arrays, but the files hold {len(found)}"
        )
    return [
        checked(array, type, f"parameter {number} (from {path})")
        for number, ((path, array), type) in enumerate(zip(found, types, strict=True))
    ]


def checked(array: NDArray[Any], type: Array, name: str) -> NDArray[Any]:
    """An array from a file, as an argument of this type."""
    array = retyped(array, type)
    return as_array(array, settled(array, type, name), name)


def shapes_of(arrays: Mapping[int, NDArray[Any]], types: Sequence[Array]) -> str:
    """As `--shapes` takes them. Any short array of integers may be a size."""
    entries = {
        k: array.shape if -1 in types[k].shape else array.ravel().tolist()
        for k, array in arrays.items()
        if -1 in types[k].shape or (array.dtype.kind in "iu" and 0 < array.size <= MAX_RANK)
    }
    return ",".join(f"{k}={'x'.join(map(str, numbers))}" for k, numbers in entries.items())


def read(path: Path) -> list[NDArray[Any]]:
    return [array for _, array in read_named(path)]


def read_named(path: Path) -> list[tuple[str, NDArray[Any]]]:
    """The arrays of a file with their keys. That of an .npy file has an empty one."""
    try:
        # NumPy seeks, which a pipe cannot do.
        contents = np.load(
            path if path.is_file() else io.BytesIO(path.read_bytes()), allow_pickle=False
        )
        if not isinstance(contents, np.lib.npyio.NpzFile):
            return [("", contents)]
        with contents:
            members: list[Any] = [(name, contents[name]) for name in contents.files]
    except OSError as error:
        raise ArgumentError(f"cannot read it: {reason_of(error)}", Place(str(path))) from None
    except MemoryError:
        raise
    except Exception:
        # Damage may be noticed by zipfile, zlib, Python's tokenizer or NumPy, each in its own way.
        raise _damaged(path) from None
    if any(isinstance(member, bytes) for _, member in members):
        raise _damaged(path)
    return members


def _damaged(path: Path) -> ArgumentError:
    return ArgumentError("this is not an .npy or .npz file of numbers", Place(str(path)))


def retyped(array: NDArray[Any], type: Array) -> NDArray[Any]:
    """NumPy's files keep the types of ml_dtypes as plain bytes."""
    is_raw = array.dtype == np.dtype(f"V{type.dtype.itemsize}")
    return array.view(type.dtype) if is_raw else array


def save(files: Iterable[tuple[Path, Arrays]]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as drafts:
        for path, results in files:
            if path.suffix == ".npy" and len(results) != 1:
                raise ArgumentError(f"{len(results)} results need an .npz file", Place(str(path)))
            arrays = list(map(_storable, results))
            with drafts.enter_context(replacing(path)).open("wb") as file:
                if path.suffix == ".npy":
                    np.save(file, arrays[0])
                else:
                    np.savez(file, *arrays)


def _storable(result: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `retyped`."""
    array = np.asarray(result)
    return array if issubclass(array.dtype.type, np.number | np.bool) else array.view("V")


def show(role: str, arrays: Arrays) -> None:
    for number, array in enumerate(arrays):
        text = np.array2string(np.asarray(array), separator=", ", threshold=array.size)
        print(f"{role} {number}: {Array(BY_DTYPE[array.dtype].name, array.shape)}\n{text}")
