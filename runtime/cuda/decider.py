# pyright: basic
"""The kernel that tells a graph's loops and branches what their conditions are."""

import ctypes
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache
from typing import Any

from xhlo.runtime.cuda import driver
from xhlo.runtime.cuda.driver import Gpu, call, cu
from xhlo.runtime.threads import CALLER

OLDEST_DRIVER = 12080
"""The first whose conditional nodes have an `else`."""

PTX = """
.version 7.0
.target sm_80
.address_size 64

// The driver supplies it.
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

.global .align 4 .u32 decisions;

.visible .entry decide(
    .param .u64 p_handle, .param .u64 p_condition, .param .u64 p_limit,
    .param .u64 p_cancelled, .param .u64 p_owner)
{
    .reg .pred %holds, %is_byte, %looks, %stops;
    .reg .b32 %count, %phase, %value;
    .reg .b64 %handle, %condition, %limit, %cancelled, %owner, %word, %victim;

    ld.param.u64 %handle, [p_handle];
    ld.param.u64 %condition, [p_condition];
    ld.param.u64 %limit, [p_limit];
    ld.param.u64 %cancelled, [p_cancelled];
    ld.param.u64 %owner, [p_owner];

    ld.global.u32 %count, [decisions];
    setp.lt.s64 %is_byte, %limit, 0;
    @%is_byte ld.global.u8 %word, [%condition];
    @!%is_byte ld.global.u32 %word, [%condition];
    @%is_byte setp.ne.u64 %holds, %word, 0;
    @!%is_byte setp.le.u64 %holds, %word, %limit;

    // The host's memory is far away, so only each 64th decision looks whether its call was
    // cancelled. The count then stands still, and so all later decisions look too.
    and.b32 %phase, %count, 63;
    setp.eq.u32 %looks, %phase, 0;
    mov.u64 %victim, 0;
    @%looks ld.volatile.global.u64 %victim, [%cancelled];
    setp.eq.u64 %stops, %victim, %owner;
    @!%stops add.u32 %count, %count, 1;
    st.global.u32 [decisions], %count;

    selp.u32 %value, 1, 0, %holds;
    @%stops mov.u32 %value, 0;
    {
        .param .b64 a_handle;
        .param .b32 a_value;
        st.param.b64 [a_handle], %handle;
        st.param.b32 [a_value], %value;
        call.uni cudaGraphSetConditional, (a_handle, a_value);
    }
    ret;
}
"""


class Decider:
    """Each graph has an *owner*, a number that is not 0, by which its loops can be ended."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._kernel = gpu, driver.load_kernel(PTX, "decide")
        address = int(call(cu.cuMemHostAlloc, 8, cu.CU_MEMHOSTALLOC_DEVICEMAP))
        self._cancelled = ctypes.c_uint64.from_address(address)
        self._cancelled.value = 0
        self._cancelled_at = int(call(cu.cuMemHostGetDevicePointer, address, 0))

    def queue(self, stream: Any, handle: int, condition: int, limit: int, owner: int) -> None:
        """Sets the value of a conditional node from a condition as `abi.Mark` describes it."""
        values = [ctypes.c_uint64(x) for x in (handle, condition, limit, self._cancelled_at, owner)]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        one = 1, 1, 1
        call(cu.cuLaunchKernel, self._kernel, *one, *one, 0, stream, ctypes.addressof(addresses), 0)

    @contextmanager
    def awaiting(self, owner: int) -> Generator[None]:
        """Waits for what is launched inside. Ctrl-C ends its loops, which may be endless."""
        event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            yield
            call(cu.cuEventRecord, event, self._gpu.stream)
            while CALLER.is_main and cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                pass
            call(cu.cuEventSynchronize, event)
        except BaseException:
            if CALLER.is_main:
                self._cancelled.value = owner
                cu.cuStreamSynchronize(self._gpu.stream)
                self._cancelled.value = 0
            raise
        finally:
            cu.cuEventDestroy(event)


@cache
def decider_of(gpu: Gpu) -> Decider:
    return Decider(gpu)
