"""The layout of version 0.104 of PJRT's C interface, as far as we use it.

Every function takes one structure, which starts with its own size, and gives an error or null.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Annotated

from xhlo.runtime.language.layouts import Address, Int32, Items, Struct

VERSION, VERSION_BYTES = (0, 104), 24

FUNCTIONS = """
    Error_Destroy Error_Message Error_GetCode Plugin_Initialize Plugin_Attributes
    Event_Destroy Event_IsReady Event_Error Event_Await Event_OnReady
    Client_Create Client_Destroy Client_PlatformName Client_ProcessIndex Client_PlatformVersion
    Client_Devices Client_AddressableDevices Client_LookupDevice Client_LookupAddressableDevice
    Client_AddressableMemories Client_Compile Client_DefaultDeviceAssignment
    Client_BufferFromHostBuffer
    DeviceDescription_Id DeviceDescription_ProcessIndex DeviceDescription_Attributes
    DeviceDescription_Kind DeviceDescription_DebugString DeviceDescription_ToString
    Device_GetDescription Device_IsAddressable Device_LocalHardwareId Device_AddressableMemories
    Device_DefaultMemory -
    Memory_Id Memory_Kind Memory_DebugString Memory_ToString Memory_AddressableByDevices
    Executable_Destroy Executable_Name Executable_NumReplicas Executable_NumPartitions
    Executable_NumOutputs - -
    Executable_OutputMemoryKinds - Executable_Serialize
    LoadedExecutable_Destroy LoadedExecutable_GetExecutable LoadedExecutable_AddressableDevices
    LoadedExecutable_Delete LoadedExecutable_IsDeleted LoadedExecutable_Execute
    Executable_DeserializeAndLoad -
    Buffer_Destroy Buffer_ElementType Buffer_Dimensions Buffer_UnpaddedDimensions
    Buffer_DynamicDimensionIndices - Buffer_OnDeviceSizeInBytes Buffer_Device
    Buffer_Memory Buffer_Delete Buffer_IsDeleted - Buffer_ToHostBuffer
    Buffer_IsOnCpu Buffer_ReadyEvent Buffer_UnsafePointer Buffer_IncreaseExternalReferenceCount
    Buffer_DecreaseExternalReferenceCount Buffer_OpaqueDeviceMemoryDataPointer
    - - - - - - - - - - - - -
    Executable_OutputElementTypes Executable_OutputDimensions Buffer_CopyToMemory
    Client_CreateViewOfDeviceBuffer Executable_Fingerprint -
    - Memory_Kind_Id
    - - - - - - - - - - - - - -
    Client_CreateUninitializedBuffer Client_UpdateGlobalProcessInfo - - -
    LoadedExecutable_GetDeviceAssignment
    - - - - - - - - - -
    Device_GetAttributes - LoadedExecutable_AddressableDeviceLogicalIds - Error_ForEachPayload -
    Executable_ParameterMemoryKinds
""".split()  # noqa: SIM905
"""In their order in the table. A dash stands for one that we have no use for."""

EXTENSIONS = {
    4: (
        *("Layout_Destroy", "Layout_Serialize", "Layout_Default", "Layout_OfBuffer", "-"),
        *("Layouts_Outputs", "Layouts_Parameters"),
    ),
    19: ("Shardings_Parameters", "Shardings_Outputs"),
}
"""The functions of each, by its code."""

ELEMENTS: Sequence[str] = """
    - pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn f8e4m3b11fnuz
    f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn s1 u1 f6e2m3fn f6e3m2fn
""".split()  # noqa: SIM905
"""By their codes."""

ZERO_COPY = 2
"""The caller lends its array, and does not change it, for as long as the buffer lives."""


class Code(IntEnum):
    """Of an error."""

    INVALID_ARGUMENT = 3
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Arguments(Struct):
    size: int
    extension: Address


class Table(Arguments):
    version: Arguments
    major: Int32
    minor: Int32
    functions: Annotated[Items[Address], 256]
    """A later jaxlib may look past the end, and then finds functions that refuse."""


class Extension(Struct):
    size: int
    type: Int32
    next: Address
    functions: Annotated[Items[Address], 16]


class Question(Arguments):
    """How most arguments start: with the client, the device or whatever else is meant."""

    subject: Address


class Answer(Question):
    """And how they go on. A narrower field is padded, so a whole word can be stored in it."""

    first: int
    second: int


Release = Callable[[Address, Address], None]


class OnReady(Question):
    callback: Release
    argument: Address


class ClientCreate(Arguments):
    options_and_store: Annotated[Items[Address], 6]
    client: Address


class DefaultDeviceAssignment(Question):
    replicas: Int32
    partitions: Int32
    count: int
    devices: Items[Int32]


class Text(Struct):
    start: Address
    length: int


class Program(Arguments):
    code: Text
    format: Text


class Compile(Question):
    program: Items[Program]
    options: Text
    executable: Address


class Serialize(Question):
    data: Text
    owner: Address
    release: Callable[[Address], None]


class Deserialize(Question):
    data: Text
    executable: Address
    options: Text


class Layout(Arguments):
    tiled: Arguments
    minor_to_major: Items[int]
    rank: int


class DefaultLayout(Question):
    element: Int32
    shape: Items[int]
    rank: int
    layout: Address


class FromHost(Question):
    data: Address
    element: Int32
    shape: Items[int]
    rank: int
    byte_strides: Items[int]
    stride_count: int
    semantics: Int32
    device: Address
    memory: Address
    layout: Address
    done: Address
    """An event: the buffer no longer needs `data`."""
    buffer: Address


class CreateView(Question):
    data: Address
    shape: Items[int]
    rank: int
    element: Int32
    layout: Items[Layout]
    device: Address
    release: Release
    argument: Address
    stream: int
    buffer: Address
    memory: Address


class CreateUninitialized(Question):
    shape: Items[int]
    rank: int
    element: Int32
    layout: Address
    device: Address
    memory: Address
    buffer: Address


class ToHost(Question):
    layout: Items[Layout]
    target: Address
    bytes: int
    done: Address


class ExecuteOptions(Arguments):
    host_transfers: Annotated[Items[Address], 4]
    launch: Int32
    kept: Items[int]
    """The arguments that are not to be donated in this call."""
    kept_count: int


class Execute(Question):
    options: Items[ExecuteOptions]
    arguments: Items[Items[Address]]
    """For each device, its buffers."""
    device_count: int
    argument_count: int
    results: Items[Items[Address]]
    done: Items[Address]
    """An event for each device, unless it is null."""
