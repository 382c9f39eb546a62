"""How native code queues work on a real GPU: the kernels that it has, and native.py."""

import weakref
from typing import Any

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda import cublas, driver, native
from xhlo.runtime.cuda.abi import Kernel
from xhlo.runtime.cuda.driver import Gpu, call, cu
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.language.layouts import items
from xhlo.runtime.language.unit import NativeUnit


def _driver_functions() -> dict[str, int]:
    return {name: driver.address_of(name) for name in type(native.cu).__annotations__}


_DEVICE_FUNCTIONS = native.launch, native.copy, native.read, native.test, native.mark
_EXTERNS = native.gemm, native.lap, native.call_on_host

NATIVE = NativeUnit(*_DEVICE_FUNCTIONS, *_EXTERNS, imports=_driver_functions)


class GpuModule:
    """The kernels of a program, on a GPU."""

    def __init__(self, gpu: Gpu, image: Image) -> None:
        self.kernels = image.kernels
        self._handles: dict[bytes, Any] = {}
        weakref.finalize(self, gpu.discard, _unload, gpu, self._handles).atexit = False
        self.table = items(native.KernelEntry, list(map(self._entry, self.kernels, image.code)))

    def _entry(self, kernel: Kernel, ptx: bytes) -> native.KernelEntry:
        """Each kernel is loaded by itself, so that the driver's own cache can have it."""
        if ptx not in self._handles:
            self._handles[ptx] = driver.load_ptx(ptx)
        function = call(cu.cuModuleGetFunction, self._handles[ptx], kernel.symbol.encode())
        if kernel.shared_bytes:
            most = max(k.shared_bytes for k in self.kernels if k.symbol == kernel.symbol)
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if code := cu.cuFuncSetAttribute(function, limit, most)[0]:
                action = f"giving the kernel {kernel.symbol} {most} bytes of shared memory"
                raise driver.failure(action, code)
        sizes = kernel.shared_bytes, 8 * len(kernel.parameters)
        return native.KernelEntry(int(function), kernel.blocks, kernel.threads, *sizes)


def _unload(gpu: Gpu, handles: dict[bytes, Any]) -> None:
    gpu.trim()  # It also waits for any kernel that is still queued.
    for handle in handles.values():
        cu.cuModuleUnload(handle)


class Queue(native.QueueState):
    def __init__(self, module: GpuModule) -> None:
        super().__init__(*map(NATIVE.address, _DEVICE_FUNCTIONS), kernels=module.table)
        self._module = module

    def failure(self) -> ExecutionError:
        """Why the latest run ended early."""
        if self.culprit == native.CUBLAS:
            return cublas.failure("a matrix product", self.code)
        if self.culprit == native.A_COPY:
            return driver.failure("a copy", self.code)
        if self.culprit == native.A_LAP:
            return driver.failure("reading the GPU's clock", self.code)
        symbol, blocks, size, *_ = self._module.kernels[self.culprit]
        return driver.failure(f"launching {symbol} on {blocks} blocks of {size} threads", self.code)
