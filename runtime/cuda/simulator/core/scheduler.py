"""Runs a launch: one block at a time, and each thread until it has to wait.

A warp runs as far ahead of the others as barriers let it, which is what exposes missing ones.
"""

from xhlo.runtime.cuda.abi import WARP_SIZE
from xhlo.runtime.cuda.simulator.core import copies, counts, warps
from xhlo.runtime.cuda.simulator.core.threads import Fault, Stop, end, state, stop, switch
from xhlo.runtime.language.definitions import address_of, inlined, native
from xhlo.runtime.native.libraries import libc


@native
def run() -> None:
    """The first of the launch's stacks is the scheduler's."""
    launch = state.launch
    switch(address_of(state.caller_stack), launch.stacks + launch.stack_bytes, _run_grid)


@native
def _run_grid() -> None:
    counts.forget()
    for k in range(state.launch.block_count):
        state.block = state.launch.block_order[k]
        _run_block()
    end(None)


@inlined
def _run_block() -> None:
    threads = state.launch.thread_count
    state.free_stack = state.launch.stacks + 2 * state.launch.stack_bytes
    libc.memset(state.suspended, 0, 8 * threads)
    libc.memset(copies.in_flight.counts, 0, 8 * threads)
    state.now += 1
    state.block_began = state.now
    while True:
        state.now += 1
        state.barrier_passed = state.now
        for turn in range(0, threads, WARP_SIZE):
            _run_warp(turn)
        if _common_stop(0, threads) == Stop.RETURNED:
            return


@inlined
def _run_warp(turn: int) -> None:
    """Runs the warp at `turn` in the order of threads, until it waits for its block or returns."""
    order = state.launch.thread_order
    first = order[turn] & -WARP_SIZE
    lanes = min(state.launch.thread_count - first, WARP_SIZE)
    warps.warp.present_lanes = (1 << lanes) - 1
    while True:
        libc.memset(address_of(state.stops[first]), Stop.READY, 8 * lanes)
        any_is_ready = True
        while any_is_ready:
            any_is_ready = False
            for k in range(turn, turn + lanes):
                any_is_ready |= _run_thread(order[k])
            if state.launch.counts:
                counts.replay(first, lanes)
        if _common_stop(first, lanes) % Stop.KINDS != Stop.WAITS_FOR_WARP:
            return
        warps.exchange()


@inlined
def _run_thread(thread: int) -> bool:
    """Lets the thread go on if it can, and says whether it still can."""
    if state.stops[thread] == Stop.READY:
        state.thread = thread
        if stack := state.suspended[thread]:
            switch(address_of(state.scheduler_stack), stack, None)
        else:
            switch(address_of(state.scheduler_stack), state.free_stack, _start_thread)
    return state.stops[thread] == Stop.READY


@native
def _start_thread() -> None:
    state.launch.kernel(state.launch.arguments)
    stop(Stop.RETURNED)


@native
def _common_stop(first: int, count: int) -> int:
    """The stop of `count` threads, which is a fault unless it is the same for all."""
    common = state.stops[first]
    for other in range(first + 1, first + count):
        if state.stops[other] != common:
            state.thread, state.other_thread = first, other
            end(Fault.DIVERGENT)
    return common
