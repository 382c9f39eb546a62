"""Arrays as jaxlib holds them, and events.

A call ends before it returns, so the only event that ever has to be waited for is that a lent array
is no longer needed. That event is the address of its buffer, and any other is `READY`.
"""

import ctypes
from typing import Annotated, cast

from xhlo.dialects.types.elements import BY_NAME
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import cold, inlined, native, variable
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.native.callee import NO_MEMORY, shared
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.memory import size_class_of
from xhlo.runtime.pjrt import api
from xhlo.runtime.pjrt.api import Answer, Code, Question
from xhlo.runtime.pjrt.errors import misfit, new_error
from xhlo.runtime.pjrt.replies import Handle, nothing

READY = 1

LENT_ALIGNMENT = 64
"""NumPy's arrays are shared if they are aligned to this, and else copied. Programs have come to
rely on XLA doing the same, as they change an array after they have given it to JAX."""

DELETED = "the array has been deleted or donated"

_FROM_HOST_BYTES = ctypes.sizeof(api.FromHost)


class Memory(Handle):
    device: Address


class Buffer(Struct):
    """Its elements are in row-major order, and take at least a byte each."""

    memory: Address
    element: int
    rank: int
    shape: Items[int]
    bytes: int
    data: Address
    is_deleted: Atomic
    readers: Atomic
    """Of the data: the buffer until it is deleted, NumPy's views, and calls under way."""
    references: Atomic
    """To this structure: jaxlib's, and one for each view."""
    is_lent: bool
    release: api.Release | None
    """Gives lent data back, when it is called with the next two fields."""
    release_first: Address
    release_second: Address


_BUFFER_BYTES = ctypes.sizeof(Buffer)


class ElementSizes(Struct):
    bytes: Annotated[Items[int], len(api.ELEMENTS)]
    """By code. That of a type that we lack is -1."""

    def fill(self) -> None:
        for code, name in enumerate(api.ELEMENTS):
            self.bytes[code] = BY_NAME[name].size if name in BY_NAME else -(name != "token")


element_sizes = variable(ElementSizes)

_ELEMENT_COUNT = len(api.ELEMENTS)


@native
def new_buffer(memory: Address, element: int, rank: int, shape: Items[int], size: int) -> Address:
    """One that has no data yet."""
    buffer = cast(Buffer, libc.malloc(_BUFFER_BYTES + 8 * rank))
    libc.memset(buffer, 0, _BUFFER_BYTES)
    buffer.memory, buffer.element, buffer.rank, buffer.bytes = memory, element, rank, size
    buffer.shape = cast(Items[int], cast(int, buffer) + _BUFFER_BYTES)
    libc.memcpy(buffer.shape, shape, 8 * rank)
    buffer.readers.value, buffer.references.value = 1, 1
    return cast(Address, buffer)


@native
def allocate(buffer: Buffer) -> Address:
    """Gives it data of its own. If that fails, it frees the buffer and gives an error."""
    buffer.data = shared.take_block(size_class_of(buffer.bytes))
    if buffer.data:
        return 0
    libc.free(cast(Address, buffer))
    return new_error(Code.RESOURCE_EXHAUSTED, NO_MEMORY)


@native
def begin_reading(buffer: Buffer) -> bool:
    """Keeps the data until `end_reading`, unless the buffer has been deleted."""
    while not atomic.load(buffer.is_deleted, Ordering.RELAXED):
        readers = atomic.load(buffer.readers, Ordering.RELAXED)
        if readers and atomic.compare_exchange(
            buffer.readers, readers, readers + 1, Ordering.ACQUIRE
        ):
            return True
    return False


@native
def end_reading(buffer: Buffer) -> None:
    if atomic.fetch_add(buffer.readers, -1, Ordering.SEQUENTIAL) == 1:
        if buffer.release:
            buffer.release(buffer.release_first, buffer.release_second)
        if not buffer.is_lent:
            shared.give_block(buffer.data, size_class_of(buffer.bytes))


@native
def delete(buffer: Buffer) -> None:
    if not atomic.exchange(buffer.is_deleted, 1, Ordering.RELAXED):
        end_reading(buffer)


@native
def let_go(buffer: Buffer) -> None:
    if atomic.fetch_add(buffer.references, -1, Ordering.SEQUENTIAL) == 1:
        libc.free(cast(Address, buffer))


@native
def bytes_of(element: Int32, rank: int, shape: Items[int]) -> int:
    """Or -1, for a type that we lack."""
    size = element_sizes.bytes[element] if element < _ELEMENT_COUNT else -1
    for d in range(rank if size > 0 else 0):
        size *= shape[d]
    return size


@native
def _is_row_major(call: api.FromHost, size: int) -> bool:
    stride = size
    for d in range(call.stride_count if size else 0):
        stride //= call.shape[d]
        if call.shape[d] > 1 and call.byte_strides[d] != stride:
            return False
    return True


@native
def from_host(call: api.FromHost) -> Address:
    """Leaves `call.buffer` null if the array is strided, and so for Python to gather."""
    if call.size < _FROM_HOST_BYTES:
        return misfit()
    size, call.buffer, call.done = bytes_of(call.element, call.rank, call.shape), 0, READY
    if size < 0 or not _is_row_major(call, size):
        return 0
    buffer = cast(Buffer, new_buffer(call.memory, call.element, call.rank, call.shape, size))
    if call.semantics == api.ZERO_COPY and size and call.data % LENT_ALIGNMENT == 0:
        buffer.data, buffer.is_lent, call.done = call.data, True, cast(Address, buffer)
    elif error := allocate(buffer):
        return error
    else:
        libc.memcpy(buffer.data, call.data, size)
    call.buffer = cast(Address, buffer)
    return 0


@cold
def _copy_to_memory(call: Answer) -> Address:
    if not begin_reading(source := buffer_of(call)):
        return new_error(Code.INVALID_ARGUMENT, DELETED)
    call.second = new_buffer(call.first, source.element, source.rank, source.shape, source.bytes)
    if not (error := allocate(buffer := cast(Buffer, call.second))):
        libc.memcpy(buffer.data, source.data, source.bytes)
    end_reading(source)
    return error


@inlined
def buffer_of(call: Question) -> Buffer:
    return cast(Buffer, call.subject)


@inlined
def _give(call: Answer, value: int) -> Address:
    call.first = value
    return 0


@native
def _destroy(call: Question) -> Address:
    if call.subject:
        delete(buffer_of(call))
        let_go(buffer_of(call))
    return 0


@native
def _delete(call: Question) -> Address:
    delete(buffer_of(call))
    return 0


@native
def _begin_view(call: Question) -> Address:
    if not begin_reading(buffer_of(call)):
        return new_error(Code.INVALID_ARGUMENT, DELETED)
    atomic.fetch_add(buffer_of(call).references, 1, Ordering.RELAXED)
    return 0


@native
def _end_view(call: Question) -> Address:
    end_reading(buffer_of(call))
    let_go(buffer_of(call))
    return 0


@native
def _element(call: Answer) -> Address:
    return _give(call, buffer_of(call).element)


@native
def _shape(call: Answer) -> Address:
    call.second = buffer_of(call).rank
    return _give(call, cast(int, buffer_of(call).shape))


@native
def _none(call: Answer) -> Address:
    call.second = 0
    return _give(call, 0)


@native
def _bytes(call: Answer) -> Address:
    return _give(call, buffer_of(call).bytes)


@native
def _memory(call: Answer) -> Address:
    return _give(call, buffer_of(call).memory)


@native
def _device(call: Answer) -> Address:
    return _give(call, cast(Memory, buffer_of(call).memory).device)


@native
def _data(call: Answer) -> Address:
    return _give(call, buffer_of(call).data)


@native
def _is_deleted(call: Answer) -> Address:
    return _give(call, atomic.load(buffer_of(call).is_deleted, Ordering.RELAXED))


@native
def _yes(call: Answer) -> Address:
    """Also `READY`."""
    return _give(call, 1)


@native
def _is_ready(call: Answer) -> Address:
    return _give(call, call.subject == READY)


@native
def _on_ready(call: api.OnReady) -> Address:
    if call.subject == READY:
        call.callback(0, call.argument)
    else:
        buffer_of(call).release, buffer_of(call).release_second = call.callback, call.argument
    return 0


FUNCTIONS = {
    "Buffer_CopyToMemory": _copy_to_memory,
    "Buffer_DecreaseExternalReferenceCount": _end_view,
    "Buffer_Delete": _delete,
    "Buffer_Destroy": _destroy,
    "Buffer_Device": _device,
    "Buffer_Dimensions": _shape,
    "Buffer_DynamicDimensionIndices": _none,
    "Buffer_ElementType": _element,
    "Buffer_IncreaseExternalReferenceCount": _begin_view,
    "Buffer_IsDeleted": _is_deleted,
    "Buffer_IsOnCpu": _yes,
    "Buffer_Memory": _memory,
    "Buffer_OnDeviceSizeInBytes": _bytes,
    "Buffer_OpaqueDeviceMemoryDataPointer": _data,
    "Buffer_ReadyEvent": _yes,
    "Buffer_UnpaddedDimensions": _shape,
    "Buffer_UnsafePointer": _data,
    "Event_Await": nothing,
    "Event_Destroy": nothing,
    "Event_Error": nothing,
    "Event_IsReady": _is_ready,
    "Event_OnReady": _on_ready,
}
