"""Arrays in a GPU's memory: ours, and those of other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xhlo.dialects.index import strides
from xhlo.dialects.types.elements import BY_DTYPE
from xhlo.errors import ArgumentError
from xhlo.runtime import dlpack
from xhlo.runtime.abi import Array
from xhlo.runtime.cuda.driver import STREAM, Allocation, Gpu, call, cu, current_gpu
from xhlo.runtime.signature import as_array, host_array


class DeviceArray:
    """A row-major array on a GPU, whose elements may still be on their way.

    `np.asarray` waits for them and copies them. Any library's `from_dlpack` shares them.
    """

    def __init__(self, gpu: Gpu, type: Array, address: int, owner: object) -> None:
        self.gpu, self.type, self.address, self.owner = gpu, type, address, owner
        self.shape, self.dtype = type.shape, type.dtype

    def block_until_ready(self) -> DeviceArray:
        with self.gpu:
            self.gpu.synchronize()
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a GPU can only be copied to the host")
        with self.gpu:
            return np.asarray(download(self), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array can only be shared on its own GPU")
        with self.gpu:
            array = duplicate(self) if copy else self
            if stream not in (None, 0, -1):
                self.gpu.order(STREAM, stream)
        return dlpack.capsule_of(array.type, array.address, self.gpu.ordinal, array.owner)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str if self.dtype.isbuiltin == 1 else f"|V{self.dtype.itemsize}",
            "data": (self.address if self.type.nbytes else 0, False),
            "strides": None,
            "stream": STREAM,
        }

    def __repr__(self) -> str:
        return f"<xhlo array {self.type} on GPU {self.gpu.ordinal}>"


def to_device(value: Any) -> DeviceArray:
    """Copies an array to the current GPU."""
    array = host_array(value)
    if array.dtype not in BY_DTYPE:
        raise ArgumentError(f"HLO has no element type for {array.dtype}")
    type = Array(BY_DTYPE[array.dtype].name, array.shape)
    with (gpu := current_gpu()):
        return upload(gpu, type, as_array(array, type, "the array"))


def allocate(gpu: Gpu, type: Array) -> DeviceArray:
    memory = Allocation(gpu, type.nbytes)
    return DeviceArray(gpu, type, memory.address, memory)


def upload(gpu: Gpu, type: Array, source: NDArray[Any]) -> DeviceArray:
    target = allocate(gpu, type)
    if source.size:
        call(cu.cuMemcpyHtoD, target.address, source.ctypes.data, source.nbytes)
    return target


def download(source: DeviceArray) -> NDArray[Any]:
    target = np.empty(source.shape, source.dtype)
    if target.size:
        call(cu.cuMemcpyDtoH, target.ctypes.data, source.address, target.nbytes)
    source.gpu.release()
    return target


def duplicate(source: DeviceArray) -> DeviceArray:
    target = allocate(source.gpu, source.type)
    if size := source.type.nbytes:
        call(cu.cuMemcpyDtoDAsync, target.address, source.address, size, source.gpu.stream)
    return target


def borrow(gpu: Gpu, value: Any, expected: Array, name: str) -> DeviceArray | None:
    """`value` where it is, and ready for our stream; or None unless it is on a GPU."""
    if isinstance(value, np.ndarray):
        return None
    try:
        array = value if isinstance(value, DeviceArray) else _foreign(gpu, value, expected)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be used where it is: {error}") from None
    if array is not None and array.gpu is not gpu:
        raise ArgumentError(f"{name} is on GPU {array.gpu.ordinal}, not on GPU {gpu.ordinal}")
    if array is not None and array.type != expected:
        raise ArgumentError(f"{name} must be {expected}, but got {array.type}")
    return array


def _foreign(gpu: Gpu, value: Any, expected: Array) -> DeviceArray | None:
    if hasattr(value, "__dlpack_device__"):
        kind, ordinal = value.__dlpack_device__()
        if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return None
        owner = value.__dlpack__(stream=STREAM)
        view = dlpack.read(owner)
    elif interface := getattr(value, "__cuda_array_interface__", None):
        owner, view = value, _described(interface, expected)
        where = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        ordinal = call(cu.cuPointerGetAttribute, where, view.address) if view.type.nbytes else None
        gpu.order(interface.get("stream") or STREAM, STREAM)
    else:
        return None
    if ordinal not in (gpu.ordinal, None):
        raise ValueError(f"it is on GPU {ordinal}, not on GPU {gpu.ordinal}")
    if not _is_row_major(view):
        raise ValueError("it is not row-major; pass a contiguous copy")
    return DeviceArray(gpu, view.type, view.address, owner)


def _described(interface: dict[str, Any], expected: Array) -> dlpack.View:
    """The interface calls the types that NumPy lacks, such as bf16, raw bytes."""
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and expected.dtype.isbuiltin != 1:
        dtype = expected.dtype if dtype.itemsize == expected.dtype.itemsize else dtype
    if dtype not in BY_DTYPE or interface.get("mask") is not None:
        raise ValueError(f"it has a mask, or elements of type {dtype}")
    type, steps = Array(BY_DTYPE[dtype].name, tuple(interface["shape"])), interface.get("strides")
    steps = steps and tuple(step / dtype.itemsize for step in steps)
    return dlpack.View(type, interface["data"][0], steps)


def _is_row_major(view: dlpack.View) -> bool:
    shape = view.type.shape
    steps = zip(shape, view.strides or strides(shape), strides(shape), strict=True)
    return 0 in shape or all(size == 1 or step == dense for size, step, dense in steps)


def is_writable(value: Any) -> bool:
    """JAX's arrays are not, though DLPack does not tell."""
    try:
        return not value.__cuda_array_interface__["data"][1]
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return False
