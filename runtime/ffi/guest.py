"""The handler by which a program of XLA's calls a compiled function, and does nothing else."""

from typing import cast

from xhlo.runtime.ffi import api
from xhlo.runtime.language.definitions import native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.callee import INTERRUPTED, CalleePlan, run, shared_addresses
from xhlo.runtime.native.libraries import libc


class _NewError(api.Sized):
    message: Address
    code: Int32


class _Callee(Struct):
    address: Address


@native
def handle(frame: api.CallFrame) -> Address:
    """The call's one attribute is the address of a `CalleePlan`."""
    if frame.extension:
        metadata = cast(api.MetadataQuery, frame.extension).metadata[0]
        metadata.version, metadata.traits = api.Version(24, 0, api.MAJOR, api.MINOR), 0
        return 0
    callee = cast(_Callee, cast(api.Scalar, frame.attributes.values[0]).data).address
    arguments, results = on_stack(int, frame.operands.count), on_stack(int, frame.results.count)
    _read(frame.operands, arguments)
    _read(frame.results, results)
    if not (failure := run(cast(CalleePlan, callee), arguments, results)):
        return 0
    message = libc.strdup("the call was interrupted") if failure == INTERRUPTED else failure
    error = cast(api.Table, frame.table).functions[0](_NewError(28, 0, message, api.INTERNAL_ERROR))
    libc.free(message)
    return error


@native
def _read(buffers: api.Buffers, addresses: Items[int]) -> None:
    for k in range(buffers.count):
        addresses[k] = cast(api.Buffer, buffers.buffers[k]).data


GUEST = NativeUnit(handle, imports=shared_addresses)
