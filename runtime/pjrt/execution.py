"""A call of an executable: checks the buffers, makes the results, and runs the code.

The arguments of all devices are counted as one list, and so are the results.
"""

import ctypes
from typing import cast

from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Ordering
from xhlo.runtime.language.definitions import inlined, native, on_stack
from xhlo.runtime.language.layouts import Address, Items, Struct
from xhlo.runtime.native.call import CallPlan
from xhlo.runtime.native.callee import INTERRUPTED, CalleePlan, run
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.pjrt import api, buffers
from xhlo.runtime.pjrt.api import Code
from xhlo.runtime.pjrt.buffers import Buffer
from xhlo.runtime.pjrt.errors import misfit, new_error
from xhlo.runtime.pjrt.replies import Handle

_EXECUTE_BYTES = ctypes.sizeof(api.Execute)


class Placement(Struct):
    """What a result has beside its shape."""

    memory: Address
    element: int


class Loaded(Handle):
    callee: Address
    device_count: int
    placements: Items[Placement]


@native
def execute(call: api.Execute) -> Address:
    if call.size < _EXECUTE_BYTES:
        return misfit()
    loaded = cast(Loaded, call.subject)
    plan = cast(CalleePlan, loaded.callee).call
    count = call.device_count * call.argument_count
    if call.device_count != loaded.device_count or count != plan.argument_count:
        return new_error(Code.INVALID_ARGUMENT, "the executable takes another number of arrays")
    inputs, arguments = on_stack(int, plan.argument_count), on_stack(int, plan.argument_count)
    outputs, results = on_stack(int, plan.result_count), on_stack(int, plan.result_count)
    held, made, error = 0, 0, 0
    while held < plan.argument_count and not error:
        inputs[held] = call.arguments[held // call.argument_count][held % call.argument_count]
        arguments[held] = cast(Buffer, inputs[held]).data
        error = _hold(cast(Buffer, inputs[held]), plan.arguments[held].bytes)
        held += not error
    while made < plan.result_count and not error:
        error = _make_result(call, plan, made, inputs, outputs)
        results[made] = 0 if error else cast(Buffer, outputs[made]).data
        made += not error
    failure = 0 if error else run(cast(CalleePlan, loaded.callee), arguments, results)
    for k in range(held):
        if inputs[k]:
            buffers.end_reading(cast(Buffer, inputs[k]))
    if failure > INTERRUPTED:
        error = new_error(Code.INTERNAL, failure)
        libc.free(failure)
    for k in range(made if error or failure else 0):
        buffers.delete(cast(Buffer, outputs[k]))
        if error:
            buffers.let_go(cast(Buffer, outputs[k]))
    if error:
        return error
    width = plan.result_count // call.device_count
    for device in range(call.device_count):
        libc.memcpy(call.results[device], cast(int, outputs) + 8 * width * device, 8 * width)
        if call.done:
            call.done[device] = buffers.READY
    return 0


@inlined
def _hold(buffer: Buffer, size: int) -> Address:
    if buffer.bytes != size:
        return new_error(
            Code.INVALID_ARGUMENT, "an array has not the size that it was compiled for"
        )
    return 0 if buffers.begin_reading(buffer) else new_error(Code.INVALID_ARGUMENT, buffers.DELETED)


@inlined
def _make_result(
    call: api.Execute, plan: CallPlan, k: int, inputs: Items[int], outputs: Items[int]
) -> Address:
    """A result with a donor starts as that argument: in its memory, if nobody else can see it."""
    leaf, place = plan.results[k], cast(Loaded, call.subject).placements[k]
    outputs[k] = buffers.new_buffer(place.memory, place.element, leaf.rank, leaf.shape, leaf.bytes)
    buffer = cast(Buffer, outputs[k])
    if leaf.donor < 0:
        return buffers.allocate(buffer)
    donor = cast(Buffer, inputs[leaf.donor])
    if not _is_kept(call.options[0], leaf.donor % call.argument_count):
        buffers.delete(donor)
        if not donor.is_lent and atomic.compare_exchange(donor.readers, 1, 0, Ordering.ACQUIRE):
            buffer.data, inputs[leaf.donor] = donor.data, 0
            return 0
    if not (error := buffers.allocate(buffer)):
        libc.memcpy(buffer.data, donor.data, leaf.bytes)
    return error


@inlined
def _is_kept(options: api.ExecuteOptions, argument: int) -> bool:
    for k in range(options.kept_count):  # noqa: SIM110
        if options.kept[k] == argument:
            return True
    return False
