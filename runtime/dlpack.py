"""DLPack's capsules, by which libraries share arrays in host memory or on a GPU."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import BY_NAME
from xhlo.runtime.abi import Array
from xhlo.runtime.native.libraries import capsule_name, capsule_pointer

CUDA, CUDA_MANAGED = 2, 13

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

_CODES = {
    "pred": (6, 8),
    "bf16": (4, 16),
    **{f"s{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"c{bits}": (5, bits) for bits in (64, 128)},
    **{f"f8{name}": (code, 8) for code, name in enumerate(_FLOAT8, 7)},
}
"""Each element's code and bits. DLPack packs narrower ones, and we do not."""

_ELEMENTS = {(*code, 1): element for element, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
"""Where the tensor lies in a capsule of each name."""


def _tensor_in(capsule: object) -> _Tensor:
    if (name := capsule_name(capsule)) not in _OFFSETS:
        raise BufferError("__dlpack__ gave a capsule that is not DLPack's, or was used before")
    return _Tensor.from_address(capsule_pointer(capsule, name) + _OFFSETS[name])


class View(NamedTuple):
    type: Array
    address: int
    strides: Dims | None
    """In elements. None stands for row-major."""


def read(capsule: object) -> View:
    """The capsule is left unconsumed, so it keeps the memory alive and frees it in the end."""
    tensor = _tensor_in(capsule)
    code = tensor.code, tensor.bits, tensor.lanes
    element = _ELEMENTS.get(code) or f"<DLPack type {code}>"
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else None
    shape = tuple(tensor.shape[: tensor.rank])
    return View(Array(element, shape), tensor.data + tensor.byte_offset, strides)


def to_numpy(value: Any) -> NDArray[Any]:
    """A view of another library's array in host memory, even of a type that NumPy lacks."""
    source = _AsUnsigned(value)
    array = np.from_dlpack(source)
    return array.view(BY_NAME[source.element].dtype) if source.element else array


class _AsUnsigned:
    """Shows NumPy an array of bf16 or f8, which it would refuse, as unsigned integers."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.element: str | None = None
        """The true type, once a capsule has been relabelled."""

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._value.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        element = _ELEMENTS.get((tensor.code, tensor.bits, tensor.lanes), "")
        if element.startswith(("bf", "f8")):
            self.element = element
            tensor.code, _ = _CODES[f"u{tensor.bits}"]
        return capsule


class _Disguised:
    """Has NumPy take device memory for its own. Making a capsule does not touch the elements."""

    def __init__(self, type: Array, address: int, owner: object) -> None:
        size = BY_NAME[type.element].size
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": type.shape,
            "typestr": "<c16" if size == 16 else f"<u{size}",
            "data": (address, False),
        }


def capsule_of(type: Array, address: int, ordinal: int, owner: object) -> Any:
    """NumPy makes it, for its deleter may be called on any thread, with or without the GIL."""
    if type.element not in _CODES:
        raise BufferError(f"DLPack cannot describe an array of {type.element}")
    capsule = np.asarray(_Disguised(type, address, owner)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    tensor.code, tensor.bits = _CODES[type.element]
    return capsule
