# pyright: basic
"""NVIDIA's driver, with its failures as errors that say what to do.

All our work goes onto the legacy default stream of a GPU's primary context. PyTorch, CuPy and JAX
share that context, and the first two that stream, unless they are told otherwise.
"""

import ctypes
import threading
from collections import deque
from functools import cache
from typing import Any

from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime.capacity import spell_bytes
from xhlo.runtime.forks import freed_by_forks

_INSTEAD = "The platform cuda-sim needs no GPU"

try:
    from cuda.bindings import driver  # pyright: ignore
except ImportError:
    raise UnsupportedError(
        f"the platform cuda needs NVIDIA's bindings; install xhlo[cuda]. {_INSTEAD}"
    ) from None

cu: Any = driver

STREAM = 1
"""The legacy default stream, for the driver, DLPack and `__cuda_array_interface__` alike."""

_OLDEST_DRIVER = 12000
_UPDATE = "Update NVIDIA's driver"
_NO_DEVICE = f"Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_INSTEAD}"
_KERNEL_FAILED = (
    "A kernel of this process has failed, and the process cannot use the GPU any more. "
    "Run the program on the platform cuda-sim, which says where one of ours goes wrong"
)
_KERNEL_FAULTS = "ILLEGAL_ADDRESS", "ILLEGAL_INSTRUCTION", "MISALIGNED_ADDRESS", "LAUNCH_FAILED"
_ADVICE = {
    "NO_DEVICE": _NO_DEVICE,
    "INVALID_DEVICE": _NO_DEVICE,
    "STUB_LIBRARY": "Take the CUDA toolkit's folder `stubs` out of LD_LIBRARY_PATH",
    "NOT_INITIALIZED": "CUDA does not survive a fork; start processes with the method `spawn`",
    "SYSTEM_DRIVER_MISMATCH": "NVIDIA's libraries and kernel module differ; restart the machine",
    "UNSUPPORTED_PTX_VERSION": f"{_UPDATE}, or choose an older gpu_arch",
    "OUT_OF_MEMORY": "Free some of the GPU's memory; JAX takes most of it unless "
    "XLA_PYTHON_CLIENT_PREALLOCATE=false",
    **dict.fromkeys(_KERNEL_FAULTS, _KERNEL_FAILED),
}


def failure(action: str, code: int) -> ExecutionError:
    name = cu.CUresult(code).name
    advice = _ADVICE.get(name.removeprefix("CUDA_ERROR_"))
    return ExecutionError(f"{action} failed with {name}" + (f". {advice}" if advice else ""))


def call(function: Any, *arguments: Any) -> Any:
    """The first result of a function of the bindings, if it has one."""
    code, *results = function(*arguments)
    if code:
        raise failure(function.__name__, code)
    return results[0] if results else None


def address_of(name: str) -> int:
    """For calls from native code."""
    return int(call(cu.cuGetProcAddress, name.encode(), _OLDEST_DRIVER, 0))


@cache
def _initialize() -> None:
    try:
        call(cu.cuInit, 0)
    except RuntimeError:
        raise UnsupportedError(
            f"the platform cuda needs NVIDIA's driver, and libcuda was not found. {_INSTEAD}"
        ) from None
    if (version := call(cu.cuDriverGetVersion)) < _OLDEST_DRIVER:
        raise UnsupportedError(f"the driver is for CUDA {version // 1000}, not 12. {_UPDATE}")


class Gpu:
    """A device. Inside `with`, its context is the thread's current one."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        device = call(cu.cuDeviceGet, ordinal)
        ask, names = cu.cuDeviceGetAttribute, cu.CUdevice_attribute
        major = call(ask, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = call(ask, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        self.compute_capability: int = 10 * major + minor
        self.context = call(cu.cuDevicePrimaryCtxRetain, device)
        self.stream = cu.CUstream(STREAM)
        self._pool = self._create_pool()
        self._held: deque[tuple[Any, object]] = deque()
        self._releasing = threading.Lock()

    def _create_pool(self) -> Any:
        """A pool of our own, since others would notice the settings of the default one."""
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        with self:
            pool = call(cu.cuMemPoolCreate, properties)
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(2**64 - 1))
        return pool

    def __enter__(self) -> None:
        call(cu.cuCtxPushCurrent, self.context)

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()

    def discard(self, destroy: Any, *arguments: Any) -> None:
        """For finalizers, which may run on any thread, and have nobody to tell of a failure."""
        if not cu.cuCtxPushCurrent(self.context)[0]:
            destroy(*arguments)
            cu.cuCtxPopCurrent()

    def allocate(self, size: int) -> int:
        code, address = cu.cuMemAllocFromPoolAsync(size, self._pool, self.stream)
        if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            self.trim()
            code, address = cu.cuMemAllocFromPoolAsync(size, self._pool, self.stream)
        if code:
            free, total = map(spell_bytes, (part or 0 for part in cu.cuMemGetInfo()[1:]))
            raise failure(f"with {free} of {total} free, allocating {spell_bytes(size)}", code)
        return int(address)

    def trim(self) -> None:
        """Gives the memory that we keep for reuse back to the driver."""
        cu.cuStreamSynchronize(self.stream)
        self.release()
        cu.cuMemPoolTrimTo(self._pool, 0)

    def synchronize(self) -> None:
        call(cu.cuStreamSynchronize, self.stream)
        self.release()

    def mark(self, stream: int = STREAM) -> Any:
        """An event that follows the work that `stream` has now."""
        event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call(cu.cuEventRecord, event, stream)
        return event

    def order(self, earlier: int, later: int) -> None:
        """Has one stream wait for the work that another has now."""
        if earlier != later:
            event = self.mark(earlier)
            call(cu.cuStreamWaitEvent, later, event, 0)
            cu.cuEventDestroy(event)

    def hold(self, owners: object) -> None:
        """Keeps the owners of others' memory alive until the work that we have queued is done."""
        self._held.append((self.mark(), owners))

    def release(self) -> None:
        if self._held and self._releasing.acquire(blocking=False):
            try:
                while self._held and not cu.cuEventQuery(self._held[0][0])[0]:
                    cu.cuEventDestroy(self._held.popleft()[0])
            finally:
                self._releasing.release()


_gpu = cache(Gpu)
_OPENING = freed_by_forks(threading.RLock())


def current_gpu() -> Gpu:
    """The device that this thread has chosen through any library, or else the first."""
    _initialize()
    code, device = cu.cuCtxGetDevice()
    with _OPENING:
        return _gpu(0 if code else int(device))


class Allocation:
    """Memory that is freed in the stream's order, so the work that is queued may still use it."""

    address = 0

    def __init__(self, gpu: Gpu, size: int) -> None:
        self._gpu, self._free = gpu, cu.cuMemFreeAsync
        self.address = gpu.allocate(max(size, 1))

    def __del__(self) -> None:
        if self.address:
            self._gpu.discard(self._free, self.address, self._gpu.stream)


def load_ptx(ptx: bytes) -> Any:
    log, names = bytearray(4096), cu.CUjit_option
    options = [names.CU_JIT_ERROR_LOG_BUFFER, names.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    text = ctypes.create_string_buffer(ptx)
    code, module = cu.cuModuleLoadDataEx(ctypes.addressof(text), 2, options, [log, len(log)])
    if code:
        details = log.partition(b"\0")[0].decode(errors="replace")
        raise ExecutionError(f"{failure('loading the kernels', code).message}\n{details}".strip())
    return module


def load_kernel(ptx: str, name: str) -> Any:
    """One of the runtime's own kernels, which stays loaded."""
    return call(cu.cuModuleGetFunction, load_ptx(ptx.encode()), name.encode())
