"""`cp.async`. The target is poison until the thread waits for the copy's group."""

from typing import Annotated

from xhlo.runtime.cuda.simulator.core.accesses import GLOBAL, POISON, SHARED, load, store
from xhlo.runtime.cuda.simulator.core.counts import note
from xhlo.runtime.cuda.simulator.core.threads import MOST_THREADS, Fault, require, state
from xhlo.runtime.language.definitions import address_of, native, on_stack, variable
from xhlo.runtime.language.layouts import Address, Byte, Items, Struct
from xhlo.runtime.native.libraries import libc

_MOST_COPIES, _LARGEST_COPY = 128, 16


class _Copy(Struct):
    target: Address
    size: int
    age: int
    """How many groups have ended since it began."""
    data: Annotated[Items[Byte], _LARGEST_COPY]


class _InFlight(Struct):
    counts: Annotated[Items[int], MOST_THREADS]
    queues: Annotated[Items[Annotated[Items[_Copy], _MOST_COPIES]], MOST_THREADS]


in_flight = variable(_InFlight)


@native
def copy(target: Address, source: Address, size: int, valid: int) -> None:
    """Only `valid` bytes are read. The others are zeros."""
    note(target, size, size)
    note(source, size if valid else 0, size)
    count = in_flight.counts[state.thread]
    require(count < _MOST_COPIES, Fault.TOO_MANY_COPIES)
    state.pointer = source
    require(valid <= size, Fault.OUT_OF_BOUNDS)
    in_flight.counts[state.thread] = count + 1
    queue = in_flight.queues[state.thread]
    queue[count] = _Copy(target, size)
    poison = libc.memset(on_stack(int, _LARGEST_COPY // 8), POISON, _LARGEST_COPY)
    store(target, size, size, SHARED, poison)
    if valid:
        libc.memcpy(queue[count].data, load(source, valid, size, GLOBAL), valid)


@native
def settle(commits: int, open_groups: int) -> None:
    """Ends `commits` groups, and then finishes the copies of all but the latest `open_groups`."""
    queue, kept = in_flight.queues[state.thread], 0
    for k in range(in_flight.counts[state.thread]):
        pending = queue[k]
        pending.age += commits
        if pending.age > open_groups:
            store(pending.target, pending.size, pending.size, SHARED, address_of(pending.data))
        else:
            queue[kept] = pending
            kept += 1
    in_flight.counts[state.thread] = kept
