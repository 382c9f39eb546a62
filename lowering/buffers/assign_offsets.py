"""Lays out the host function's buffers in one arena, where the dead make room for the new."""

from bisect import bisect, insort
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of
from xhlo.dialects.types.counts import round_up
from xhlo.errors import InvalidProgramError
from xhlo.machine.target import Target
from xhlo.runtime.abi import ALIGNMENT

LARGEST_ON_STACK, STACK_BYTES = 256, 16 << 10
"""A CPU keeps the small buffers of loops on the stack, from where LLVM moves them to registers."""


@dataclass(frozen=True)
class AssignOffsetsPass(ModulePass):
    """Sets the `offset` of each `loop.alloc` of the arena, and the arena's size on `@main`."""

    name = "loop-assign-offsets"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = hlo.entry_of(op)
        if entry.function_type.outputs:
            raise InvalidProgramError("loop-bufferize must run first", place_of(entry))
        arena = Arena(stack=0 if Target.of(op).is_gpu else STACK_BYTES)
        arena.lay_out(entry.body.block, is_repeated=False)
        entry.attributes[loop.ARENA] = SettingAttr(arena.size)


class Arena:
    def __init__(self, stack: int) -> None:
        self.size, self.stack = 0, stack
        self.holes: list[tuple[int, int]] = []
        """The start and the end of each free range, in order."""

    def lay_out(self, block: Block, is_repeated: bool) -> None:
        """A buffer lives until the last op of its own block that uses it, however deep inside."""
        positions = {op: position for position, op in enumerate(block.ops)}
        dying: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for op, position in positions.items():
            if isinstance(op, loop.AllocOp) and op.space == "arena":
                users = [
                    block.find_ancestor_op_in_block(use.operation) or op for use in op.result.uses
                ]
                size = bytes_of(op.result)
                in_loop = is_repeated or any(user.regions for user in users)
                if in_loop and 0 < size <= min(LARGEST_ON_STACK, self.stack):
                    self.stack -= size
                    op.set(space="private")
                    continue
                size = round_up(size, ALIGNMENT)
                op.set(offset=self.take(size))
                # A loop that swaps buffers gives them back as its results.
                loops = [user for user in users if user.regions]
                users += [use.operation for user in loops for r in user.results for use in r.uses]
                last = max((positions[user] for user in users), default=position)
                dying[last].append((op.offset, op.offset + size))
            for region in op.regions:
                self.lay_out(region.block, is_repeated or not isinstance(op, loop.IfOp))
            for start, end in dying.pop(position, ()):
                self.give_back(start, end)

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
