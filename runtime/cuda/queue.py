"""How native code queues work on a real GPU: the kernels that it has, and queue.ll."""

import ctypes
import threading
import weakref
from functools import cache
from importlib import resources
from typing import Any

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda import cublas, driver
from xhlo.runtime.cuda.abi import Device, Kernel
from xhlo.runtime.cuda.driver import Gpu, call, cu
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.loader import Library

_DEVICE_FUNCTIONS = ("launch", "copy", "read")
_IMPORTS = ("cuLaunchKernel", "cuMemcpyDtoDAsync", "cuMemcpyDtoH", "cuMemcpyHtoD")
_A_COPY, _CUBLAS = -1, -2

_LOADING = freed_by_forks(threading.RLock())


@cache
def _library() -> Library:
    source = resources.files("xhlo.runtime.cuda").joinpath("queue.ll").read_text()
    exports = [f"xhlo_cuda_{name}" for name in (*_DEVICE_FUNCTIONS, "gemm", "staged")]
    return Library(source, exports, {name: driver.address_of(name) for name in _IMPORTS})


def address(name: str) -> int:
    with _LOADING:
        return _library()[f"xhlo_cuda_{name}"]


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("shared_bytes", ctypes.c_uint32),
        ("argument_bytes", ctypes.c_int64),
    )


class Module:
    """The kernels of a program, on a GPU."""

    def __init__(self, gpu: Gpu, image: Image) -> None:
        self.kernels = image.kernels
        self._handle = driver.load_ptx(image.code)
        weakref.finalize(self, gpu.discard, _unload, gpu, self._handle).atexit = False
        self.table = (_Kernel * len(self.kernels))(*map(self._entry, self.kernels))

    def _entry(self, kernel: Kernel) -> _Kernel:
        function = call(cu.cuModuleGetFunction, self._handle, kernel.symbol.encode())
        if kernel.shared_bytes:
            most = max(k.shared_bytes for k in self.kernels if k.symbol == kernel.symbol)
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if code := cu.cuFuncSetAttribute(function, limit, most)[0]:
                action = f"giving the kernel {kernel.symbol} {most} bytes of shared memory"
                raise driver.failure(action, code)
        sizes = kernel.shared_bytes, 8 * len(kernel.parameters)
        return _Kernel(int(function), kernel.grid, kernel.block, *sizes)


def _unload(gpu: Gpu, handle: Any) -> None:
    gpu.trim()  # It also waits for any kernel that is still queued.
    cu.cuModuleUnload(handle)


class Queue(Device):
    _fields_ = (
        ("kernels", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("cublas", ctypes.c_void_p),
        ("operations", ctypes.c_int64),
        ("waits", ctypes.c_int64),
        ("code", ctypes.c_int64),
        ("culprit", ctypes.c_int64),
    )

    def __init__(self, module: Module) -> None:
        super().__init__(*map(address, _DEVICE_FUNCTIONS), ctypes.addressof(module.table))
        self._module = module

    def failure(self) -> ExecutionError:
        """Why the latest run ended early."""
        if self.culprit == _CUBLAS:
            return cublas.failure("a matrix product", self.code)
        if self.culprit == _A_COPY:
            return driver.failure("a copy", self.code)
        symbol, grid, block, *_ = self._module.kernels[int(self.culprit)]
        return driver.failure(f"launching {symbol} on {grid} blocks of {block} threads", self.code)
