"""The state of a launch, and how a simulated thread stops. Each runs on a stack of its own."""

from collections.abc import Callable
from enum import IntEnum, StrEnum
from typing import Annotated, Never, cast

from xhlo.runtime.language.definitions import (
    address_of,
    inlined,
    instructions,
    naked,
    native,
    variable,
)
from xhlo.runtime.language.layouts import Address, Byte, Items, Struct

MOST_THREADS = 1024


class Fault(StrEnum):
    """What a thread did wrong, as the error says it."""

    DIVERGENT = "divergent barrier: it {waits}, but thread {other} {other_waits}"
    PARTIAL_WARP = "the mask leaves out lanes of the warp, which cuda-sim cannot simulate"
    OUT_OF_BOUNDS = "out-of-bounds access to {memory}"
    MISALIGNED = "misaligned access to {memory}"
    WRONG_SPACE = "access through the wrong address space to {memory}"
    READ_ONLY = "write to {memory}, which is read-only, or `noalias` and yet passed twice"
    READ_AFTER_WRITE = "missing barrier: it reads {memory}, which thread {other} wrote"
    WRITE_AFTER_WRITE = "missing barrier: it writes {memory}, which thread {other} wrote"
    WRITE_AFTER_READ = "missing barrier: it writes {memory}, which thread {other} read"
    TOO_MANY_COPIES = "more asynchronous copies are in flight than cuda-sim can hold"


class Stop(IntEnum):
    """Why a thread stopped. One that waits adds its line, times `KINDS`."""

    READY = 0
    WAITS_FOR_WARP = 1
    WAITS_FOR_BLOCK = 2
    RETURNED = 3
    KINDS = 4


class Region(Struct):
    """Memory that a kernel may reach."""

    base: Address
    size: int
    thread_stride: int
    """How far apart the copies of the threads are, or 0 if they share one."""
    space: int
    is_writable: bool
    histories: Address
    """For shared memory, an `accesses.History` of each byte."""


class Launch(Struct):
    """What Python sets before a launch."""

    kernel: Callable[[Items[int]], None]
    arguments: Items[int]
    regions: Items[Region]
    region_count: int
    block_order: Items[int]
    block_count: int
    thread_order: Items[int]
    """32 for each warp, of which a short one uses the first."""
    thread_count: int
    stacks: Address
    stack_bytes: int
    is_cancelled: bool
    counts: Address
    """The `counts.Counts` to add to, or 0."""


class State(Struct):
    """Kernels know each field of this and of `Launch` as a symbol, such as `sim.thread`."""

    launch: Launch
    block: int
    thread: int
    line: int
    """A kernel sets it before anything that may fail or wait."""
    fault: Address
    """A `Fault` as a C string, or 0."""
    other_thread: int
    """The one that had a part in the fault."""
    pointer: int
    """Of the latest access."""

    now: int
    """A clock that ticks whenever memory is synchronised, and is never set back."""
    block_began: int
    barrier_passed: int

    caller_stack: Address
    scheduler_stack: Address
    free_stack: Address
    stops: Annotated[Items[int], MOST_THREADS]
    suspended: Annotated[Items[Address], MOST_THREADS]
    """The stack of each thread, or 0 until it first waits."""
    staged: Annotated[Items[Byte], 1 << 16]
    """What a kernel is about to store."""


state = variable(State)


@instructions(
    x86_64="""call void asm sideeffect "
        push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
        mov %rsp, (%rdi)
        mov %rsi, %rsp
        test %rdx, %rdx
        jz 1f
        call *%rdx
    1:  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
        ret", ""()""",
    aarch64="""call void asm sideeffect "
        stp x29, x30, [sp, #-160]!
        stp x19, x20, [sp, #16]
        stp x21, x22, [sp, #32]
        stp x23, x24, [sp, #48]
        stp x25, x26, [sp, #64]
        stp x27, x28, [sp, #80]
        stp d8, d9, [sp, #96]
        stp d10, d11, [sp, #112]
        stp d12, d13, [sp, #128]
        stp d14, d15, [sp, #144]
        mov x3, sp
        str x3, [x0]
        mov sp, x1
        cbz x2, 1f
        blr x2
    1:  ldp d14, d15, [sp, #144]
        ldp d12, d13, [sp, #128]
        ldp d10, d11, [sp, #112]
        ldp d8, d9, [sp, #96]
        ldp x27, x28, [sp, #80]
        ldp x25, x26, [sp, #64]
        ldp x23, x24, [sp, #48]
        ldp x21, x22, [sp, #32]
        ldp x19, x20, [sp, #16]
        ldp x29, x30, [sp], #160
        ret", ""()""",
)
def _switch_stacks() -> None: ...


@naked
def switch(saved: Address, stack: Address, entry: Callable[[], None] | None) -> None:
    """Leaves this stack, whose pointer it stores at `saved`, for `stack`.

    There it calls `entry`, which never returns; or with none, goes on where that stack was left.
    """
    _switch_stacks()


@instructions("unreachable")
def _never() -> Never: ...


@native
def end(fault: Fault | None) -> Never:
    """Ends the launch, from whichever stack."""
    state.fault = cast(Address, fault)
    switch(address_of(state.scheduler_stack), state.caller_stack, None)
    _never()


@inlined
def require(holds: bool, fault: Fault) -> None:
    if not holds:
        end(fault)


@native
def stop(reason: int) -> None:
    """A thread keeps its stack once it has waited. If it never does, the next thread reuses it."""
    thread = state.thread
    state.stops[thread] = reason
    if not state.suspended[thread] and reason != Stop.RETURNED:
        state.free_stack += state.launch.stack_bytes
    switch(address_of(state.suspended[thread]), state.scheduler_stack, None)


@inlined
def wait(reason: int) -> None:
    stop(state.line * Stop.KINDS + reason)


@native
def barrier() -> None:
    wait(Stop.WAITS_FOR_BLOCK)


@native
def give_way() -> None:
    """Lets the other lanes of the warp come in between, so that a compare-and-swap can fail."""
    line = state.line
    stop(Stop.READY)
    state.line = line
