"""The client, its devices and its executables, and the functions that Python answers."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_NAME
from xhlo.errors import ArgumentError, UnsupportedError
from xhlo.runtime.abi import Array
from xhlo.runtime.callee import Callee
from xhlo.runtime.capacity import memory_bytes
from xhlo.runtime.externs import array_at
from xhlo.runtime.language.layouts import items
from xhlo.runtime.native.call import NO_MEMORY, RUNTIME
from xhlo.runtime.native.memory import cap_spare
from xhlo.runtime.pjrt import api, buffers, replies, table
from xhlo.runtime.pjrt.buffers import Buffer
from xhlo.runtime.pjrt.execution import Loaded, Placement
from xhlo.runtime.pjrt.replies import Handle, Subject, keep_alive
from xhlo.runtime.pjrt.table import PLUGIN

MEMORY_KINDS = "device", "pinned_host", "unpinned_host"
"""As on XLA's CPU devices, they differ only in name."""


_SPARE_SHARE = 8

_native: Any = cache(PLUGIN.function)


@dataclass(frozen=True)
class Port:
    """A parameter or a result, as each device has it."""

    element: str
    shape: tuple[int, ...]
    memory_kind: str
    sharding: bytes
    """XLA's `OpSharding`. A program for one device has none."""


@dataclass(frozen=True)
class Loadable:
    """What jaxlib has to know of a program."""

    name: str
    fingerprint: str
    callee: Callee
    """It takes the arguments of each device in turn, and gives their results."""
    devices: Sequence[int]
    assignment: bytes
    """The same devices, as XLA's `DeviceAssignmentProto`."""
    parameters: Sequence[Port]
    results: Sequence[Port]
    program: object
    """What the compiler knows it as."""


class Compiler(Protocol):
    """Makes programs. Options are XLA's `CompileOptionsProto`."""

    def compile(self, code: bytes, format: str, options: bytes) -> Loadable: ...
    def serialize(self, loadable: Loadable) -> bytes: ...
    def deserialize(self, data: bytes, options: bytes) -> Loadable: ...


class Memory(Subject):
    def __init__(self, device: "Device", kind: str) -> None:
        super().__init__(buffers.Memory(device=device.address))
        code = MEMORY_KINDS.index(kind)
        number = device.number * len(MEMORY_KINDS) + code
        label = self.text(f"XhloMemory(id={number}, kind={kind})")
        self.answer(
            Memory_Id=number,
            Memory_Kind=self.text(kind),
            Memory_Kind_Id=code,
            Memory_DebugString=label,
            Memory_ToString=label,
            Memory_AddressableByDevices=self.subjects([device]),
        )


class Device(Subject):
    """It is its own description."""

    def __init__(self, number: int) -> None:
        super().__init__(Handle())
        self.number = number
        self.memories = {kind: Memory(self, kind) for kind in MEMORY_KINDS}
        self.answer(
            Device_GetDescription=self.address,
            Device_GetAttributes=(0, 0, 0, PLUGIN.address(replies.nothing)),
            Device_IsAddressable=True,
            Device_LocalHardwareId=number,
            Device_AddressableMemories=self.subjects([*self.memories.values()]),
            Device_DefaultMemory=self.memories["device"].address,
            DeviceDescription_Id=number,
            DeviceDescription_ProcessIndex=0,
            DeviceDescription_Attributes=(0, 0),
            DeviceDescription_Kind=self.text("cpu"),
            DeviceDescription_DebugString=self.text(f"xhlo:{number}"),
            DeviceDescription_ToString=self.text(f"XhloDevice(id={number})"),
        )


class Client(Subject):
    """Its platform is `cpu`, so that JAX and its libraries do all that they do for a CPU."""

    def __init__(self, compiler: Compiler, device_count: int, version: str) -> None:
        super().__init__(Handle())
        self.compiler, self.devices = compiler, list(map(Device, range(device_count)))
        memories = [memory for device in self.devices for memory in device.memories.values()]
        self.answer(
            Client_PlatformName=self.text("cpu"),
            Client_PlatformVersion=self.text(version),
            Client_ProcessIndex=0,
            Client_Devices=self.subjects(self.devices),
            Client_AddressableDevices=self.subjects(self.devices),
            Client_AddressableMemories=self.subjects(memories),
        )

    def device(self, number: int) -> Device:
        if number not in range(len(self.devices)):
            raise ArgumentError(f"there is no device {number}, but {len(self.devices)} in all")
        return self.devices[number]


class Executable(Subject):
    def __init__(self, client: Client, loadable: Loadable) -> None:
        devices, results = list(map(client.device, loadable.devices)), loadable.results
        parameters, codes = loadable.parameters, [api.ELEMENTS.index(x.element) for x in results]
        placements = [
            Placement(device.memories[result.memory_kind].address, code)
            for device in devices
            for result, code in zip(results, codes, strict=True)
        ]
        handle = Loaded(callee=loadable.callee.address, device_count=len(devices))
        handle.placements = items(Placement, placements)
        super().__init__(handle)
        self.client, self.loadable = client, loadable
        sizes = self.words([size for result in results for size in result.shape])
        logical_ids = self.codes([number for k in range(len(devices)) for number in (0, k)])
        self.answer(
            Executable_Name=self.text(loadable.name),
            Executable_Fingerprint=self.text(loadable.fingerprint),
            Executable_NumReplicas=1,
            Executable_NumPartitions=len(devices),
            Executable_NumOutputs=len(results),
            Executable_OutputElementTypes=(self.codes(codes), len(results)),
            Executable_OutputDimensions=(
                *(len(results), sizes),
                self.words([len(result.shape) for result in results]),
            ),
            Executable_OutputMemoryKinds=self.texts([x.memory_kind for x in results]),
            Executable_ParameterMemoryKinds=self.texts([x.memory_kind for x in parameters]),
            LoadedExecutable_AddressableDevices=self.subjects(devices),
            LoadedExecutable_AddressableDeviceLogicalIds=(logical_ids, len(devices)),
            LoadedExecutable_GetDeviceAssignment=(
                *self.text(loadable.assignment),
                *(0, PLUGIN.address(replies.nothing)),
            ),
            LoadedExecutable_IsDeleted=False,
            Layouts_Parameters=self._layouts(parameters),
            Layouts_Outputs=self._layouts(results),
            Shardings_Parameters=self._shardings(parameters),
            Shardings_Outputs=self._shardings(results),
        )

    def _layouts(self, ports: Sequence[Port]) -> tuple[int, int]:
        return len(ports), self.words([len(port.shape) + 1 for port in ports])

    def _shardings(self, ports: Sequence[Port]) -> tuple[int, int, int]:
        is_spread = ports and len(self.loadable.devices) > 1
        return self.texts([port.sharding for port in ports]) if is_spread else (0, 0, 0)


def _read(text: api.Text) -> bytes:
    return bytes((ctypes.c_char * text.length).from_address(text.start or 0))


def _attributes(call: api.Question) -> None:
    call.subject = 0
    api.Answer.from_address(ctypes.addressof(call)).first = 0


def _lookup_device(call: api.Answer) -> None:
    call.second = Subject.at(call.subject).device(ctypes.c_int32(call.first).value).address


def _default_assignment(call: api.DefaultDeviceAssignment) -> None:
    for k in range(call.count):
        call.devices[k] = Subject.at(call.subject).device(k).number


def _compile(call: api.Compile) -> None:
    client, code, format = Subject.at(call.subject), call.program[0].code, call.program[0].format
    loadable = client.compiler.compile(_read(code), _read(format).decode(), _read(call.options))
    call.executable = Executable(client, loadable).hand_over()


def _serialize(call: api.Serialize) -> None:
    executable = Subject.at(call.subject)
    keep_alive(data := executable.client.compiler.serialize(executable.loadable))
    call.data = api.Text(ctypes.cast(data, ctypes.c_void_p).value, len(data))
    call.owner, call.release = id(data), PLUGIN.address(replies.release)


def _deserialize(call: api.Deserialize) -> None:
    client = Subject.at(call.subject)
    loadable = client.compiler.deserialize(_read(call.data), _read(call.options))
    call.executable = Executable(client, loadable).hand_over()


def _type_of(described: Any) -> Array:
    """Of a buffer, or of the arguments that describe one."""
    name = dict(enumerate(api.ELEMENTS)).get(described.element, f"number {described.element}")
    if name not in BY_NAME:
        raise UnsupportedError(f"xhlo has no element type {name}")
    return Array(name, tuple(described.shape[: described.rank]))


def _new_buffer(call: Any, lent: int | None = None) -> Buffer:
    """For the memory and the type that `call` names."""
    make, size = _native(buffers.new_buffer), _type_of(call).nbytes
    buffer = Buffer.from_address(make(call.memory, call.element, call.rank, call.shape, size))
    if lent:
        buffer.data, buffer.is_lent = lent, True
    elif _native(buffers.allocate)(buffer):
        raise MemoryError(NO_MEMORY)
    call.buffer = ctypes.addressof(buffer)
    return buffer


def _laid_out(address: int, type: Array, layout: Any) -> NDArray[Any]:
    """A view of an array whose dimensions are in memory in some other order."""
    rank = len(type.shape)
    order = layout[0].minor_to_major[:rank][::-1] if rank and layout else list(range(rank))
    in_memory = Array(type.element, tuple(type.shape[d] for d in order))
    return array_at(address or 0, in_memory).transpose(np.argsort(order))


def _from_strided(call: api.FromHost) -> None:
    type, strides = _type_of(call), cast(Any, call.byte_strides)[: call.rank]
    # NumPy gives strides only to types that its array interface can name.
    raw = f"V{type.dtype.itemsize}"
    first = array_at(call.data, Array(type.element, (1,))).view(raw)
    source = np.lib.stride_tricks.as_strided(first, type.shape, strides)
    array_at(_new_buffer(call).data, type).view(raw)[...] = source


def _create_view(call: api.CreateView) -> None:
    """An array that compiled code could not read where it lies is copied."""
    type = _type_of(call)
    source = _laid_out(call.data, type, call.layout)
    is_shared = source.size and source.flags.c_contiguous and source.flags.aligned
    buffer = _new_buffer(call, call.data if is_shared else None)
    if not is_shared:
        array_at(buffer.data, type)[...] = source
    buffer.release, buffer.release_first = call.release, call.data
    buffer.release_second = call.argument


def _create_uninitialized(call: api.CreateUninitialized) -> None:
    _new_buffer(call)


def _to_host(call: api.ToHost) -> None:
    type = _type_of(buffer := Buffer.from_address(call.subject))
    if not call.target:
        call.bytes = type.nbytes
        return
    if call.bytes < type.nbytes:
        raise ArgumentError(f"{call.bytes} bytes cannot hold {type}")
    if not _native(buffers.begin_reading)(buffer):
        raise ArgumentError(buffers.DELETED)
    try:
        _laid_out(call.target, type, call.layout)[...] = array_at(buffer.data, type)
    finally:
        _native(buffers.end_reading)(buffer)
    call.done = buffers.READY


_ENTRIES: dict[str, table.Entry] = {
    "Buffer_ToHostBuffer": _to_host,
    "Client_BufferFromHostBuffer": _from_strided,
    "Client_Compile": _compile,
    "Client_CreateUninitializedBuffer": _create_uninitialized,
    "Client_CreateViewOfDeviceBuffer": _create_view,
    "Client_DefaultDeviceAssignment": _default_assignment,
    "Client_LookupAddressableDevice": _lookup_device,
    "Client_LookupDevice": _lookup_device,
    "Executable_DeserializeAndLoad": _deserialize,
    "Executable_Serialize": _serialize,
    "Plugin_Attributes": _attributes,
}


def plugin(create_client: Callable[[], Client]) -> object:
    """The capsule that JAX loads."""

    def create(call: api.ClientCreate) -> None:
        call.client = create_client().hand_over()

    # JAX keeps a function for every op and shape that it has seen, and each asks for spare memory.
    RUNTIME.function(cap_spare)(memory_bytes() // _SPARE_SHARE)
    return table.capsule(_ENTRIES | {"Client_Create": create})
