"""Counts what a warp's accesses and branches would cost on a GPU.

Simulated threads run one after another, so each notes its steps. Those are replayed as a warp takes
them: the threads whose next step is on the earliest line go first, as one instruction.
Code is laid out in the order of the program, so threads that part at a branch meet again after it.
"""

from enum import IntEnum
from typing import Annotated, cast

from xhlo.runtime.cuda.abi import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE
from xhlo.runtime.cuda.simulator.core import accesses
from xhlo.runtime.cuda.simulator.core.accesses import GLOBAL, SHARED, region_of
from xhlo.runtime.cuda.simulator.core.threads import MOST_THREADS, Stop, give_way, state
from xhlo.runtime.language.definitions import inlined, native, on_stack, variable
from xhlo.runtime.language.layouts import Address, Items, Struct
from xhlo.runtime.native.libraries import libc

WIDEST = 16
"""The most bytes that a thread's instruction takes."""

_NOTED = 256
"""Steps that a thread may be ahead of the replay."""

_NONE = 1 << 62


class Counts(Struct):
    """Of all launches of a kernel. An instruction is that of a whole warp."""

    launches: int
    sectors: int
    """Of global memory that its instructions touch, summed over them. No cache is modelled."""
    needed_sectors: int
    """As many as the same bytes would fill if those of each instruction lay together."""
    shared_passes: int
    """The turns that shared memory would take with no conflicts. Each serves up to 128 bytes."""
    bank_conflicts: int
    """The further turns, since a bank serves only one word in each."""
    warps: int
    divergent_warps: int
    """Those whose threads ever went both ways at a branch."""

    def __repr__(self) -> str:
        return f"Counts({', '.join(f'{name}={getattr(self, name)}' for name in self.field_types)})"


class _Kind(IntEnum):
    SHARED = 0
    GLOBAL = 1
    BRANCH = 2
    COUNT = 3


class _Step(Struct):
    instruction: int
    """Its line times `_Kind.COUNT`, plus its kind."""
    value: int
    """A pointer, or a branch's condition."""
    size: int


class _Trace(Struct):
    noted: int
    replayed: int
    steps: Annotated[Items[_Step], _NOTED]


class _Traces(Struct):
    lanes: Annotated[Items[_Trace], WARP_SIZE]
    diverged: Annotated[Items[int], MOST_THREADS // WARP_SIZE]
    """For each warp, when the latest block began in which it did."""


traces = variable(_Traces)


@native
def load(pointer: Address, size: int, alignment: int, space: int) -> Address:
    note(pointer, size, alignment)
    return accesses.load(pointer, size, alignment, space)


@native
def store(pointer: Address, size: int, alignment: int, space: int, data: Address) -> None:
    # Other threads may run while it is noted, and reuse `data`.
    accesses.store(pointer, size, alignment, space, data)
    note(pointer, size, alignment)


@native
def atomic(pointer: Address, size: int, alignment: int, space: int, writes: bool) -> Address:
    note(pointer, size, alignment)
    return accesses.atomic(pointer, size, alignment, space, writes)


@native
def branch(condition: bool) -> None:
    if state.launch.counts:
        _note_step(_Kind.BRANCH, condition, 0)


@inlined
def note(pointer: int, size: int, alignment: int) -> None:
    if state.launch.counts:
        _note_access(pointer, size, alignment)


@native
def _note_access(pointer: int, size: int, alignment: int) -> None:
    """It takes as many instructions as it has aligned pieces."""
    space, done, piece = region_of(pointer).space, 0, min(alignment, WIDEST)
    while done < size and (space == SHARED or space == GLOBAL):  # noqa: SIM109
        while piece > size - done:
            piece //= 2
        _note_step(_Kind.SHARED if space == SHARED else _Kind.GLOBAL, pointer + done, piece)
        done += piece


@native
def _note_step(kind: int, value: int, size: int) -> None:
    trace = traces.lanes[state.thread % WARP_SIZE]
    while trace.noted - trace.replayed == _NOTED:
        give_way()
    trace.steps[trace.noted % _NOTED] = _Step(state.line * _Kind.COUNT + kind, value, size)
    trace.noted += 1


@native
def forget() -> None:
    """A launch that failed may have left steps behind."""
    for lane in range(WARP_SIZE):
        traces.lanes[lane].replayed = traces.lanes[lane].noted


@native
def replay(first: int, lanes: int) -> None:
    """Counts the instructions of the warp from thread `first` on, as far as they are known."""
    counts, values = cast(Counts, state.launch.counts), on_stack(int, WARP_SIZE)
    while (instruction := _next_instruction(first, lanes)) != _NONE:
        size = 0
        for lane in range(WARP_SIZE):
            trace = traces.lanes[lane]
            step, values[lane] = trace.steps[trace.replayed % _NOTED], _NONE
            if trace.replayed < trace.noted and step.instruction == instruction:
                values[lane], size = step.value, step.size
                trace.replayed += 1
        if instruction % _Kind.COUNT == _Kind.GLOBAL:
            counts.sectors += _distinct(values, SECTOR_BYTES)
            counts.needed_sectors += (
                _distinct(values, 1) * size + SECTOR_BYTES - 1
            ) // SECTOR_BYTES
        elif instruction % _Kind.COUNT == _Kind.SHARED:
            together = BANKS * BANK_BYTES // max(size, BANK_BYTES)
            for start in range(0, WARP_SIZE, together):
                _count_pass(counts, values, start, start + together)
        elif traces.diverged[first // WARP_SIZE] != state.block_began and _distinct(values, 1) > 1:
            traces.diverged[first // WARP_SIZE] = state.block_began
            counts.divergent_warps += 1


@inlined
def _next_instruction(first: int, lanes: int) -> int:
    earliest = _NONE
    for lane in range(lanes):
        trace = traces.lanes[lane]
        if trace.replayed < trace.noted:
            earliest = min(earliest, trace.steps[trace.replayed % _NOTED].instruction)
        elif state.stops[first + lane] == Stop.READY:
            return _NONE
    return earliest


@native
def _distinct(values: Items[int], unit: int) -> int:
    count = 0
    for lane in range(WARP_SIZE):
        count += _is_first(values, 0, lane, unit)
    return count


@inlined
def _is_first(values: Items[int], start: int, lane: int, unit: int) -> bool:
    """Whether the lane takes part, and no other from `start` up to it is in the same unit."""
    earlier = lane
    while earlier > start and values[earlier - 1] // unit != values[lane] // unit:
        earlier -= 1
    return earlier == start and values[lane] != _NONE


@native
def _count_pass(counts: Counts, pointers: Items[int], start: int, stop: int) -> None:
    """Accesses are aligned, so two share all their banks or none, and their first words tell."""
    words, most = on_stack(int, BANKS), 0
    libc.memset(words, 0, 8 * BANKS)
    for lane in range(start, stop):
        if _is_first(pointers, start, lane, BANK_BYTES):
            bank = pointers[lane] // BANK_BYTES % BANKS
            words[bank] += 1
            most = max(most, words[bank])
    if most:
        counts.shared_passes += 1
        counts.bank_conflicts += most - 1
