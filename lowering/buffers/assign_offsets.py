"""Lays out the host function's buffers in one arena, where the dead make room for the new."""

from __future__ import annotations

from bisect import bisect, insort
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.storage import donations_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import insert_before, replace
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.counts import round_up
from xhlo.errors import InvalidProgramError
from xhlo.machine.target import Target
from xhlo.runtime.abi import ALIGNMENT

LARGEST_ON_STACK, STACK_BYTES = 256, 16 << 10
"""A CPU keeps the small buffers of loops on the stack, from where LLVM moves them to registers."""

SMALLEST_BORROWED = 1 << 14
"""Bytes. Smaller buffers add little to the arena, and there they share pages."""


@dataclass(frozen=True)
class AssignOffsetsPass(ModulePass):
    """Sets the `offset` of each `loop.alloc` of the arena, and the arena's size on `@main`.

    Rather than grow the arena, a buffer borrows from a result that is written after it dies.
    """

    name = "loop-assign-offsets"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = hlo.entry_of(op)
        if entry.function_type.outputs:
            raise InvalidProgramError("loop-bufferize must run first", place_of(entry))
        layout = Layout(entry, stack=0 if Target.of(op).is_gpu else STACK_BYTES)
        layout.lay_out(entry.body.block, is_repeated=False)
        entry.attributes[loop.ARENA] = SettingAttr(layout.arena.size)


class Layout:
    def __init__(self, entry: FuncOp, stack: int) -> None:
        self.arena, self.stack, block = Memory(0), stack, entry.body.block
        times = {op: position for position, op in enumerate(block.ops)}
        results = [arg for arg in block.args if isinstance(arg.type, MemRefType)]
        donated = {results[k] for _, k in donations_of(entry)}
        lenders = [
            (min(map(times.__getitem__, _users(result, block)), default=0), result, Memory(size))
            for result in results
            if result not in donated and (size := bytes_of(result)) >= SMALLEST_BORROWED
        ]
        self.lenders = sorted(lenders, key=lambda lender: lender[0])
        """When each result is first written, and its memory."""

    def lay_out(self, block: Block, is_repeated: bool, until: int | None = None) -> None:
        """A buffer lives until the last op of its own block that uses it, however deep inside.

        For a nested block, `until` is the time of the function's op that holds it.
        """
        positions = {op: position for position, op in enumerate(block.ops)}
        dying: dict[int, list[tuple[Memory, int, int]]] = defaultdict(list)
        for op, position in positions.items():
            if isinstance(op, loop.AllocOp) and op.space == "arena":
                users, size = _users(op.result, block), bytes_of(op.result)
                in_loop = is_repeated or any(user.regions for user in users)
                if in_loop and 0 < size <= min(LARGEST_ON_STACK, self.stack):
                    self.stack -= size
                    op.set(space="private")
                    continue
                # A loop that swaps buffers gives them back as its results.
                loops = [user for user in users if user.regions]
                users += [use.operation for user in loops for r in user.results for use in r.uses]
                last = max((positions[user] for user in users), default=position)
                size = round_up(size, ALIGNMENT)
                memory, start = self._place(op, size, last if until is None else until)
                dying[last].append((memory, start, start + size))
            for region in op.regions:
                repeats = is_repeated or not isinstance(op, loop.IfOp)
                self.lay_out(region.block, repeats, position if until is None else until)
            for memory, start, end in dying.pop(position, ()):
                memory.give_back(start, end)

    def _place(self, op: loop.AllocOp, size: int, death: int) -> tuple[Memory, int]:
        """Borrows from the result that is needed soonest, which leaves the others for longer."""
        if size >= SMALLEST_BORROWED and not self.arena.has_room(size):
            for written, result, memory in self.lenders:
                # A result is only as well aligned as its elements.
                is_aligned = element_of(result).part.size >= element_of(op.result).part.size
                if written > death and is_aligned and memory.has_room(size):
                    borrow = loop.BorrowOp.make([result], op.result_types, offset=memory.take(size))
                    borrow.result.name_hint = op.result.name_hint
                    replace(op, insert_before(op, borrow))
                    return memory, borrow.offset
        op.set(offset=self.arena.take(size))
        return self.arena, op.offset


def _users(buffer: SSAValue, block: Block) -> list[Operation]:
    """The ops of the block that use a buffer, however deep inside."""
    return list(filter(None, (block.find_ancestor_op_in_block(u.operation) for u in buffer.uses)))


class Memory:
    """Hands out ranges of bytes, and grows if it must."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.holes = [(0, size)] if size else list[tuple[int, int]]()
        """The start and the end of each free range, in order."""

    def has_room(self, size: int) -> bool:
        return any(end - start >= size for start, end in self.holes)

    def take(self, size: int) -> int:
        """The smallest hole that fits, or else the end, with any hole that touches it."""
        if not size:
            return 0
        fitting = [hole for hole in self.holes if hole[1] - hole[0] >= size]
        if not fitting:
            touches = bool(self.holes) and self.holes[-1][1] == self.size
            start = self.holes.pop()[0] if touches else self.size
            self.size = start + size
            return start
        start, end = min(fitting, key=lambda hole: hole[1] - hole[0])
        self.holes.remove((start, end))
        self.give_back(start + size, end)
        return start

    def give_back(self, start: int, end: int) -> None:
        if start == end:
            return
        k = bisect(self.holes, (start, end))
        if k < len(self.holes) and self.holes[k][0] == end:
            end = self.holes.pop(k)[1]
        if k and self.holes[k - 1][1] == start:
            start = self.holes.pop(k - 1)[0]
        insort(self.holes, (start, end))
