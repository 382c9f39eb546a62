"""Joins small all-reduces, each of which would cost a round of messages."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import inputs_of, move_before, replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import bytes_of, count_of, shape_of
from xhlo.machine.target import Target

MOST_JOINED = 64
"""Operands of one concatenate, each of which is a branch in its kernel."""


@dataclass(frozen=True)
class CombineAllReducesPass(ModulePass):
    """Joins small, independent all-reduces that are alike but for their shapes.

    %a = hlo.all_reduce %x            %xy = hlo.concatenate %x, %y
    %m = hlo.divide %a, %n     =>     %ab = hlo.all_reduce %xy
    %b = hlo.all_reduce %y            %m = hlo.divide (hlo.slice %ab), %n

    They move down to the last of them, but past no side effect other than a larger all-reduce.
    """

    name = "hlo-combine-all-reduces"
    largest: int = 64 << 10
    """The bytes up to which an all-reduce is small."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if Target.of(op).ranks == 1:
            return
        ops = filter(is_host_op, ops_in(op, hlo.AllReduceOp))
        for block in dict.fromkeys(each.parent for each in ops if _is_blocking(each)):
            assert block is not None
            self._combine(block)

    def _combine(self, block: Block) -> None:
        batch = _Batch()
        for op in list(block.ops):
            depends = not batch.values.isdisjoint(inputs_of(op))
            is_pure = isinstance(op, hlo.HloOp) and not op.has_effects and op is not block.last_op
            if not is_pure and (depends or not _is_blocking(op)):
                batch.join()
                batch = _Batch()
            if isinstance(op, hlo.AllReduceOp) and _is_blocking(op):
                if bytes_of(op.operand) <= self.largest:
                    batch.add(op)
            elif is_pure and depends:
                batch.defer(op)


def _is_blocking(op: Operation) -> bool:
    return isinstance(op, hlo.AllReduceOp) and not op.is_async


class _Batch:
    """All-reduces that need nothing of one another, and the ops among them that need them."""

    def __init__(self) -> None:
        self.values: set[SSAValue] = set()
        self._members: list[hlo.AllReduceOp] = []
        self._between: list[Operation] = []
        self._after: list[Operation] = []

    def add(self, op: hlo.AllReduceOp) -> None:
        self._members.append(op)
        self.values.add(op.result)
        self._between += self._after
        self._after = []

    def defer(self, op: Operation) -> None:
        self._after.append(op)
        self.values.update(op.results)

    def join(self) -> None:
        kinds: dict[Hashable, list[hlo.AllReduceOp]] = {}
        for op in self._members:
            key = op.replica_groups, op.mode, region_key(op.combiner, {})
            kinds.setdefault(key, []).append(op)
        if len(kinds) == len(self._members):
            return
        following = self._members[-1].next_op
        assert following is not None
        for ops in kinds.values():
            for start in range(0, len(ops), MOST_JOINED):
                _join(ops[start : start + MOST_JOINED], following)
        for op in self._between:
            move_before(following, op)


def _join(ops: Sequence[hlo.AllReduceOp], before: Operation) -> None:
    builder, first = Builder.before(before), ops[0]
    builder.location = first.location
    joined = concatenate(
        [Tensor(builder, op.operand).reshape(count_of(op.operand)) for op in ops], 0
    )
    regions = [first.combiner.clone()]
    (total,) = builder.emit(hlo.AllReduceOp, joined, regions=regions, **first.settings)
    for op, end in zip(ops, accumulate(count_of(op.result) for op in ops), strict=True):
        piece = total[end - count_of(op.result) : end]
        replace(op, [piece.reshape(*shape_of(op.result)).value])
