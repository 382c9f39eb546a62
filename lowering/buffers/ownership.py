"""Which tensor lies in which buffer, and when a region may write over it."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeAlias

from xdsl.ir import Attribute, Block, Operation, SSAValue

from xhlo.analysis.storage import RENAMES, origin, previous_version
from xhlo.dialects import loop
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import buffer, bytes_of, element_of, shape_of
from xhlo.lowering.scalar.builder import ScalarBuilder

Holders: TypeAlias = dict[SSAValue, SSAValue | None]
"""The buffers that a region may overwrite, and the tensor that lies in each, or lay there last."""

Moves: TypeAlias = dict[SSAValue, SSAValue]
"""For each buffer, the one whose contents it is to get."""


def buffer_type(value: SSAValue) -> Attribute:
    return buffer(shape_of(value), element_of(value))


def overwritable_by(result: SSAValue) -> list[SSAValue]:
    """The inputs of a launch that it reads nowhere once it has written `result` there."""
    if not isinstance(op := result.owner, loop.LaunchOp):
        return []
    inputs = [origin(value) for value in op.inputs]
    reusable = [k for number, k in op.reuses if op.results[number] is result]
    needed = {value for k, value in enumerate(inputs) if k not in reusable}
    spare = (inputs[k] for k in reusable if inputs[k] not in needed)
    return [value for value in spare if element_of(value) is element_of(result)]


class Ownership:
    """The state of the buffers as one block runs."""

    def __init__(
        self, emit: ScalarBuilder, buffers: dict[SSAValue, SSAValue], block: Block, holders: Holders
    ) -> None:
        self.emit, self.buffers, self.holders = emit, buffers, holders
        self.ops = [op for op in block.ops if not isinstance(op, RENAMES)]
        self.last_use = {origin(value): op for op in self.ops for value in inputs_of(op)}
        self.positions = {op: position for position, op in enumerate(self.ops)}
        self.wanted: dict[SSAValue, SSAValue] = {}
        """The buffer in which a tensor would save a copy."""

    def __getitem__(self, value: SSAValue) -> SSAValue:
        return self.buffers[origin(value)]

    def want(self, value: SSAValue | None, target: SSAValue) -> None:
        """Passes the wish on to a value that `value` can be written over, and so on."""
        while value is not None and (value := origin(value)) not in self.wanted:
            self.wanted[value], op = target, value.owner
            earlier = [first] if (first := previous_version(value)) else overwritable_by(value)
            dying = (x for x in map(origin, earlier) if self.last_use.get(x) is op)
            made = (x for x in dying if x.owner in self.positions and x not in self.wanted)
            value = next(made, None)

    def is_free(self, buffer: SSAValue, op: Operation, given_up: Collection[SSAValue]) -> bool:
        """Whether `op` may write to a buffer. It can do without the tensors that are `given_up`."""
        if buffer not in self.holders:
            return False
        if (holder := self.holders[buffer]) is None:
            return True
        if holder.owner is op:
            return False
        user = self.last_use.get(holder)
        if user is op:
            return holder in given_up
        return user is None or self.positions[user] < self.positions[op]

    def assign(self, result: SSAValue, buffer: SSAValue) -> SSAValue:
        self.buffers[result], self.holders[buffer] = buffer, result
        return buffer

    def allocate(self, like: SSAValue) -> SSAValue:
        type = buffer_type(self.wanted.get(like, like))
        alloc = self.emit.insert(loop.AllocOp.make((), [type], space="arena"))
        alloc.result.name_hint = like.name_hint
        if isinstance(like.owner, Operation):
            alloc.location = like.owner.location
        return alloc.result

    def place(
        self, result: SSAValue, op: Operation, given_up: Collection[SSAValue] = ()
    ) -> SSAValue:
        """Finds a result its buffer: the wanted one, that of a tensor given up, or a new one."""
        candidates = [self.wanted.get(result), *map(self.__getitem__, given_up)]
        free = (each for each in candidates if each and self.is_free(each, op, given_up))
        return self.assign(result, next(free, None) or self.allocate(result))

    def take_over(
        self, firsts: dict[SSAValue, SSAValue], op: Operation, read: Sequence[SSAValue]
    ) -> None:
        """Gives each result a buffer that holds its first value, while `op` also reads `read`."""
        uses = Counter(map(origin, [*firsts.values(), *read]))
        for result, first in firsts.items():
            source = self[first]
            if uses[origin(first)] == 1 and self.is_free(source, op, [origin(first)]):
                self.assign(result, source)
            else:
                self.copy(source, self.place(result, op))

    def part(self, whole: SSAValue, like: SSAValue, offset: int) -> SSAValue:
        """The bytes of a buffer from `offset` on, as a buffer of their own."""
        return self.emit.insert(
            loop.BorrowOp.make([whole], [buffer_type(like)], offset=offset)
        ).result

    def copy(self, source: SSAValue, target: SSAValue) -> None:
        if bytes_of(target):
            self.emit.insert(loop.CopyOp.make([source, target]))

    def move_all(self, moves: Moves) -> None:
        """Copies each source to its target as if all at once."""
        readers, saved = Counter(moves.values()), dict[SSAValue, SSAValue]()

        def move(ready: list[SSAValue]) -> None:
            for target in ready:
                source = moves.pop(target)
                self.copy(saved.get(source, source), target)
                readers[source] -= 1
                if not readers[source] and source in moves:
                    ready.append(source)

        move([target for target in moves if target not in readers])
        # Only cycles are left.
        for blocked in filter(moves.__contains__, list(moves)):
            saved[blocked] = self.allocate(blocked)
            self.copy(blocked, saved[blocked])
            move([blocked])
