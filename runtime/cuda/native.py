"""The `abi.Device` of a real GPU, and its externs, as native code."""

from collections.abc import Callable
from typing import Annotated, cast

from xhlo.runtime.abi import ALIGNMENT, Context, ExternFunction, Status
from xhlo.runtime.cuda.abi import Device
from xhlo.runtime.language.definitions import address_of, imported, inlined, native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, Uint32
from xhlo.runtime.native.externs import call_with_integers
from xhlo.runtime.native.libraries import libc

A_COPY, CUBLAS, A_LAP = -1, -2, -3

MOST_RECORDED = (1 << 15) - 1
"""Launches and copies in a graph. The driver keeps kilobytes for each."""

_OUT_OF_MEMORY = 2
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
"""The keys of a launch's `extra`, whose names start with CU_LAUNCH_PARAM."""


@imported
class cu:
    cuLaunchKernel: Callable[
        [Address, Uint32, Uint32, Uint32, Uint32, Uint32, Uint32, Uint32, Address, object, object],
        Int32,
    ]
    cuMemcpyDtoDAsync: Callable[[Address, Address, int, Address], Int32]
    cuMemcpyDtoH: Callable[[Address, Address, int], Int32]
    cuMemcpyHtoD: Callable[[Address, Address, int], Int32]


class KernelEntry(Struct):
    function: Address
    blocks: Uint32
    threads: Uint32
    shared_bytes: Uint32
    argument_bytes: int


class QueueState(Device):
    kernels: Items[KernelEntry]
    stream: Address
    cublas: Address
    """cuBLAS's handle for the stream."""
    operations: int
    waits: int
    """How often work was queued, and how often the host waited for it where no mark would do."""
    code: int
    culprit: int
    """The latest code of the driver or cuBLAS, and its cause: a kernel, or a name above."""
    has_conditions: bool
    """Whether there has ever been a `test`."""
    is_spoiled: bool
    """Whether the recording has failed. The work that is left of it is dropped."""
    on_mark: object


@inlined
def _status(queue: QueueState, code: int, culprit: int) -> int:
    """What fails in a recording is done again without one, and fails then if it must."""
    queue.code, queue.culprit = code, culprit
    if code and queue.is_recording:
        queue.is_spoiled = True
    return Status.FAILED if code and not queue.is_recording else Status.OK


@inlined
def _admit(queue: QueueState) -> bool:
    """Counts an operation, and says whether to queue it."""
    queue.operations += 1
    if queue.is_recording and queue.operations > MOST_RECORDED:
        queue.is_spoiled = True
    return not queue.is_spoiled


@native
def launch(queue: QueueState, number: int, arguments: Address) -> Int32:
    return _launch(queue, queue.kernels[number], arguments, number)


@native
def _launch(queue: QueueState, kernel: KernelEntry, arguments: Address, culprit: int) -> Int32:
    if not _admit(queue):
        return Status.OK
    extra = on_stack(int, 5)
    extra[0], extra[1] = _BUFFER_POINTER, arguments
    extra[2], extra[3], extra[4] = _BUFFER_SIZE, address_of(kernel.argument_bytes), _END
    code = cu.cuLaunchKernel(
        kernel.function, kernel.blocks, 1, 1, kernel.threads, 1, 1,
        kernel.shared_bytes, queue.stream, None, extra if kernel.argument_bytes else None,
    )  # fmt: skip
    return _status(queue, code, culprit)


@native
def copy(queue: QueueState, target: Address, source: Address, size: int) -> Int32:
    if target == source or size == 0 or not _admit(queue):
        return Status.OK
    return _status(queue, cu.cuMemcpyDtoDAsync(target, source, size, queue.stream), A_COPY)


@native
def read(queue: QueueState, target: Address, source: Address, size: int) -> Int32:
    queue.waits += 1
    return test(queue, target, source, size)


@native
def test(queue: QueueState, target: Address, source: Address, size: int) -> Int32:
    """Work that is not recorded is on the default stream, which this copy follows."""
    queue.has_conditions = True
    return _status(queue, cu.cuMemcpyDtoH(target, source, size), A_COPY)


@native
def mark(queue: QueueState, kind: int, condition: int, limit: int) -> Int32:
    return call_with_integers(queue.on_mark, "nnn", kind, condition, limit)


class Lap(Struct):
    kernel: KernelEntry
    arguments: Annotated[Items[int], 2]


@native
def lap(call: Lap, buffers: Items[Address], context: Context) -> Int32:
    queue = cast(QueueState, context.device)
    return _launch(queue, call.kernel, address_of(call.arguments[0]), A_LAP)


class GemmOperand(Struct):
    buffer: int
    batch_stride: int
    is_transposed: Int32
    type: Int32
    leading_dimension: Int32


class GemmCall(Struct):
    """The arguments of cublasGemmStridedBatchedEx, which is `function`."""

    function: Callable[..., Int32]
    one: Address
    zero: Address
    batch: Int32
    m: Int32
    n: Int32
    k: Int32
    compute_type: Int32
    algorithm: Int32
    a: GemmOperand
    b: GemmOperand
    c: GemmOperand


@native
def gemm(call: GemmCall, buffers: Items[Address], context: Context) -> Int32:
    queue, a, b, c = cast(QueueState, context.device), call.a, call.b, call.c
    if not _admit(queue):
        return Status.OK
    code = call.function(
        queue.cublas, a.is_transposed, b.is_transposed, call.m, call.n, call.k,
        call.one, buffers[a.buffer], a.type, a.leading_dimension, a.batch_stride,
        buffers[b.buffer], b.type, b.leading_dimension, b.batch_stride,
        call.zero, buffers[c.buffer], c.type, c.leading_dimension, c.batch_stride,
        call.batch, call.compute_type, call.algorithm,
    )  # fmt: skip
    return _status(queue, code, CUBLAS)


class Staging(Struct):
    offset: int
    size: int


class HostCall(Struct):
    """An extern of the host, and where the copy of each of its buffers goes."""

    function: ExternFunction
    state: Address
    operand_count: int
    buffer_count: int
    total_bytes: int
    stagings: Items[Staging]


@native
def call_on_host(call: HostCall, buffers: Items[Address], context: Context) -> Int32:
    """Runs an extern on the host, on copies of its operands, and copies its results back."""
    queue = cast(QueueState, context.device)
    queue.waits += 1
    if not (memory := libc.aligned_alloc(ALIGNMENT, call.total_bytes)):
        return _status(queue, _OUT_OF_MEMORY, A_COPY)
    status = _call_on_copies(call, buffers, memory, context)
    libc.free(memory)
    return status


@inlined
def _call_on_copies(call: HostCall, buffers: Items[Address], memory: int, context: Context) -> int:
    queue, copies = cast(QueueState, context.device), on_stack(int, call.buffer_count)
    for k in range(call.buffer_count):
        copies[k] = memory + call.stagings[k].offset
    for k in range(call.operand_count):
        if code := cu.cuMemcpyDtoH(copies[k], buffers[k], call.stagings[k].size):
            return _status(queue, code, A_COPY)
    if status := call.function(call.state, copies, context):
        return status
    for k in range(call.operand_count, call.buffer_count):
        if code := cu.cuMemcpyHtoD(buffers[k], copies[k], call.stagings[k].size):
            return _status(queue, code, A_COPY)
    return _status(queue, 0, A_COPY)
