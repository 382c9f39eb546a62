"""Lays out the host function's buffers in one arena, where the dead make room for the new."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.program import donations_of
from xhlo.dialects.ir.graph import home_of, insert_before, replace
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.counts import round_up
from xhlo.errors import InvalidProgramError
from xhlo.lowering.buffers.occupancy import Occupancy
from xhlo.machine.target import Target
from xhlo.runtime.abi import ALIGNMENT

LARGEST_ON_STACK, STACK_BYTES = 256, 16 << 10
"""A CPU keeps the small buffers of loops on the stack, from where LLVM moves them to registers."""

SMALLEST_BORROWED = 1 << 14
"""Bytes. Smaller buffers add little to the arena, and there they share pages."""

MOST_ASKED = 256
"""Of the results that are written after a buffer dies. It keeps the pass linear."""


class AssignOffsetsPass(ModulePass):
    """Sets the `offset` of each `loop.alloc` of the arena, and the arena's size on `@main`.

    Rather than grow the arena, a buffer borrows from a result that is written after it dies.
    """

    name = "loop-assign-offsets"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = hlo.entry_of(op)
        if entry.function_type.outputs:
            raise InvalidProgramError("loop-bufferize must run first", place_of(entry))
        if loop.ARENA in entry.attributes:
            return
        stack = 0 if Target.of(op).is_gpu else STACK_BYTES
        times = _Times(entry.body.block)
        arena, lenders, end = Occupancy(len(times.starts)), _lenders(entry, times), 0
        temporaries: list[tuple[loop.AllocOp, range]] = []
        for alloc in times.starts:
            if isinstance(alloc, loop.AllocOp) and alloc.space == "arena":
                is_small = 0 < bytes_of(alloc.result) <= min(LARGEST_ON_STACK, stack)
                if is_small and _is_in_loop(alloc):
                    stack -= bytes_of(alloc.result)
                    alloc.set(space="private")
                else:
                    temporaries.append((alloc, times.life_of(alloc)))
        # The small then fill the gaps between the large.
        for alloc, life in sorted(temporaries, key=lambda each: -bytes_of(each[0].result)):
            size = round_up(bytes_of(alloc.result), ALIGNMENT)
            offset = arena.find(size, life)
            if offset + size <= end or not _borrow(alloc, size, life, lenders):
                arena.take(offset, size, life)
                alloc.set(offset=offset)
                end = max(end, offset + size)
        entry.attributes[loop.ARENA] = SettingAttr(end)


class _Times:
    """Numbers the ops of a function in order, with those of a region after the op that has it."""

    def __init__(self, block: Block) -> None:
        self.starts: dict[Operation, int] = {}
        self.ends: dict[Operation, int] = {}
        self._number(block)

    def _number(self, block: Block) -> None:
        for op in block.ops:
            self.starts[op] = len(self.starts)
            for region in op.regions:
                self._number(region.block)
            self.ends[op] = len(self.starts)

    def life_of(self, alloc: loop.AllocOp) -> range:
        """A buffer lives until the last op of its own block that uses it, however deep inside."""
        users = _users(alloc.result)
        # A loop that swaps buffers gives them back as its results.
        users += [later for user in users for result in user.results for later in _users(result)]
        return range(self.starts[alloc], max(map(self.ends.__getitem__, [alloc, *users])))


def _users(buffer: SSAValue) -> list[Operation]:
    """The ops of its own block that use a buffer, however deep inside."""
    users = (home_of(buffer).find_ancestor_op_in_block(use.operation) for use in buffer.uses)
    return list(filter(None, users))


def _is_in_loop(alloc: loop.AllocOp) -> bool:
    """Whether a buffer is made in a loop, or is used by control flow."""
    around = alloc.parent_op()
    while isinstance(around, loop.IfOp):
        around = around.parent_op()
    return not isinstance(around, FuncOp) or any(user.regions for user in _users(alloc.result))


class _Lender(NamedTuple):
    written: int
    """The time at which the result is first needed."""
    result: SSAValue
    memory: Occupancy


def _lenders(entry: FuncOp, times: _Times) -> list[_Lender]:
    """The one that is needed soonest comes first, which leaves the others to longer lives."""
    results = [arg for arg in entry.args if isinstance(arg.type, MemRefType)]
    donated = {results[k] for _, k in donations_of(entry)}
    lenders = (
        _Lender(
            min(map(times.starts.__getitem__, _users(result)), default=0),
            result,
            Occupancy(len(times.starts)),
        )
        for result in results
        if result not in donated and bytes_of(result) >= SMALLEST_BORROWED
    )
    return sorted(lenders, key=lambda lender: lender.written)


def _borrow(alloc: loop.AllocOp, size: int, life: range, lenders: Sequence[_Lender]) -> bool:
    """Puts a buffer into a result, if one has room for it."""
    first = bisect_left(lenders, life.stop, key=lambda lender: lender.written)
    for _, result, memory in (
        lenders[first : first + MOST_ASKED] if size >= SMALLEST_BORROWED else ()
    ):
        # A result is only as well aligned as its elements.
        if size > bytes_of(result) or element_of(result).part.size < element_of(alloc.result).size:
            continue
        if (offset := memory.find(size, life)) + size <= bytes_of(result):
            memory.take(offset, size, life)
            borrow = loop.BorrowOp.make([result], alloc.result_types, offset=offset)
            borrow.result.name_hint = alloc.result.name_hint
            replace(alloc, insert_before(alloc, borrow))
            return True
    return False
