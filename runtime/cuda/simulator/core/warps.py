"""What the lanes of a warp do together. Each offers some words, all meet, and each takes any."""

import ctypes
from enum import IntEnum
from typing import Annotated, cast

from xhlo.runtime.cuda.abi import WARP_SIZE
from xhlo.runtime.cuda.simulator.core.accesses import POISON, SHARED, load
from xhlo.runtime.cuda.simulator.core.counts import note
from xhlo.runtime.cuda.simulator.core.threads import Fault, Stop, require, state, wait
from xhlo.runtime.language.definitions import address_of, inlined, native, variable
from xhlo.runtime.language.layouts import (
    Address,
    Items,
    Struct,
    Uint16,
    Uint32,
)
from xhlo.runtime.native.libraries import libc

_ALL_LANES = 0xFFFFFFFF

_FIELD = 1 << 14
"""The range of each number in a descriptor of `wgmma`."""


class Shuffle(IntEnum):
    UP = 0
    DOWN = 1
    BFLY = 2
    IDX = 3


class _Offers(Struct):
    words: Annotated[Items[Annotated[Items[Uint32], WARP_SIZE]], 6]


class _Warp(Struct):
    offered: _Offers
    exchanged: _Offers
    present_lanes: int
    orders_memory: bool


warp = variable(_Warp)
_OFFERS_BYTES = ctypes.sizeof(_Offers)


@inlined
def lane() -> Uint32:
    return state.thread % WARP_SIZE


@inlined
def offer(word: Uint32, value: Uint32) -> None:
    warp.offered.words[word][lane()] = value


@native
def meet(mask: Uint32) -> Uint32:
    """Waits for the warp, and gives the mask of the lanes that it has."""
    present = warp.present_lanes
    require(mask & present == present, Fault.PARTIAL_WARP)
    wait(Stop.WAITS_FOR_WARP)
    return present


@inlined
def exchanged(word: Uint32, of_lane: Uint32) -> Address:
    """Where a word of a lane is after the meeting. Those of the next lanes follow it."""
    return address_of(warp.exchanged.words[word][of_lane])


@native
def warp_barrier(mask: Uint32) -> None:
    """Of all that a warp does together, only this orders its accesses to memory."""
    warp.orders_memory = True
    meet(mask)


@native
def exchange() -> None:
    """Runs once the whole warp waits. What no lane offered is poison."""
    warp.exchanged = warp.offered
    libc.memset(warp.offered, POISON, _OFFERS_BYTES)
    state.now += warp.orders_memory
    warp.orders_memory = False


@native
def shuffle(mode: int, mask: Uint32, value: Uint32, operand: Uint32, bounds: Uint32) -> Address:
    """`shfl.sync`: where the value is that this lane gets. Beyond the bounds, that is its own."""
    offer(0, value)
    meet(mask)
    own, distance, segment_bits = lane(), operand % WARP_SIZE, bounds >> 8
    segment, lane_bits = own & segment_bits, (segment_bits ^ -1) % WARP_SIZE
    limit = segment | bounds & lane_bits
    if mode == Shuffle.UP:
        return exchanged(0, own - distance if own - distance >= limit else own)
    if mode == Shuffle.IDX:
        wanted = segment | distance & lane_bits
    else:
        wanted = own + distance if mode == Shuffle.DOWN else own ^ distance
    return exchanged(0, wanted if wanted <= limit else own)


@native
def offer_row(pointer: Address, rows: Uint32) -> None:
    """The first half of `ldmatrix`: each of the first `rows` lanes loads and offers 16 bytes."""
    if lane() < rows:
        note(pointer, 16, 16)
        row = cast(Items[Uint32], load(pointer, 16, 16, SHARED))
        for word in range(4):
            offer(word, row[word])
    meet(_ALL_LANES)


@native
def take_pair(matrix: Uint32, is_transposed: bool) -> Uint32:
    """The second half. Lane l gets the elements 2 (l % 4) and the next of row l // 4."""
    row, column = lane() // 4, lane() % 4 * 2
    if is_transposed:
        return _element(matrix, column, row) | _element(matrix, column + 1, row) << 16
    return _element(matrix, row, column) | _element(matrix, row, column + 1) << 16


@inlined
def _element(matrix: int, row: int, column: int) -> int:
    return cast(Items[Uint16], exchanged(column // 2, 8 * matrix + row))[column % 2]


@native
def read_described(
    shared: Address, descriptor: int, row: int, half: int, is_transposed: bool, into: Items[Uint16]
) -> None:
    """Half of a row of an operand of `wgmma`, which lies in lines of 128 swizzled bytes."""
    require(descriptor >> 62 == 1, Fault.MISALIGNED)
    start, between_lines = descriptor % _FIELD * 16, (descriptor >> 16) % _FIELD * 16
    between_eights = (descriptor >> 32) % _FIELD * 16
    if not is_transposed:
        offset = start + row // 8 * between_eights + row % 8 * 128 + half * 16
        libc.memcpy(into, load(shared + _swizzled(offset), 16, 16, SHARED), 16)
        return
    for k in range(8):
        offset = start + row // 64 * between_lines + half * between_eights + k * 128 + row % 64 * 2
        into[k] = cast(Items[Uint16], load(shared + _swizzled(offset), 2, 2, SHARED))[0]


@inlined
def _swizzled(offset: int) -> int:
    return offset ^ offset // 128 % 8 * 16
