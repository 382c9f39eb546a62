"""Orders kernels so that updates can happen in place, and memory is freed early."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.storage import first_version, origin, updated_by
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.hlo.program import donations_of, host_ops, is_bufferized, roots_of
from xhlo.dialects.ir.graph import body_of, home_of, inputs_of, move_before, yielded
from xhlo.dialects.types.arrays import bytes_of


class OrderOpsPass(ModulePass):
    """Orders kernels so that updates happen in place, and memory is freed early.

    It keeps the order of the program, but for two rules.

    1. An op that writes over a tensor waits for the others that read it, so that it needs no copy.
    2. An op that takes no more memory than it frees runs as soon as it can. So an optimiser
       updates each weight once its gradient is known, and the gradients never all exist at once.

    Side effects stay in order, and the second rule moves no op across one.
    """

    name = "hlo-order-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for root in () if is_bufferized(op) else roots_of(op).values():
            _order_function(root)


def _order_function(entry: FuncOp) -> None:
    results = yielded(entry.body)
    _reorder(entry.body.block, [(results[k], entry.args[n]) for n, k in donations_of(entry)])
    for inner in host_ops(entry.body.block):
        if isinstance(inner, hlo.WhileOp):
            state = zip(yielded(inner.body), inner.body.block.args, strict=True)
            _reorder(inner.body.block, list(state))
        elif isinstance(inner, hlo.ConditionalOp):
            for branch in inner.branches:
                _reorder(branch.block, [])


def _reorder(block: Block, successions: Sequence[tuple[SSAValue, SSAValue]]) -> None:
    following = block.first_op
    for op in list(_Order(block, successions)):
        assert following is not None
        if op is following:
            following = op.next_op
        else:
            move_before(following, op)


class _Order:
    """List scheduling of a block. `successions` pair a result with the tensor it replaces."""

    def __init__(self, block: Block, successions: Sequence[tuple[SSAValue, SSAValue]]) -> None:
        assert block.last_op is not None
        self.block, self.ops = block, body_of(block)
        self.returned = set(map(origin, block.last_op.operands))
        # A fusion's body sees nothing but its arguments.
        self.inputs = {
            op: op.operands if isinstance(op, hlo.FusionOp) else inputs_of(op) for op in self.ops
        }
        self.reads = {op: set(map(origin, values)) for op, values in self.inputs.items()}
        self.effects = set(filter(has_effects, self.ops))
        self.readers: dict[SSAValue, set[Operation]] = defaultdict(set)
        """Those that have yet to run."""
        for op in self.ops:
            for value in self.reads[op]:
                self.readers[value].add(op)
        self.overwrites = {op: list(map(origin, updated_by(op).values())) for op in self.ops}
        for result, old in successions:
            if (op := first_version(result, block).owner) in self.overwrites:
                assert isinstance(op, Operation)
                self.overwrites[op].append(old)
        self.writers: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in self.ops:
            for value in self.overwrites[op]:
                self.writers[value].append(op)

    def __iter__(self) -> Iterator[Operation]:
        waiting, successors, places = self._dependences()
        ready = {op for op in self.ops if not waiting[op]}
        queue = sorted(self._rank(op, *places[op]) for op in ready)
        while ready:
            # An op is queued again whenever its rank improves.
            if (op := self.ops[heapq.heappop(queue)[-1]]) not in ready:
                continue
            ready.remove(op)
            yield op
            changed = list(successors[op])
            for successor in changed:
                waiting[successor] -= 1
                if not waiting[successor]:
                    ready.add(successor)
            for value in self.reads[op]:
                self.readers[value].remove(op)
                if len(self.readers[value]) <= 1:
                    changed += [*self.readers[value], *self.writers[value]]
            for other in ready.intersection(changed):
                heapq.heappush(queue, self._rank(other, *places[other]))

    def _dependences(
        self,
    ) -> tuple[
        dict[Operation, int],
        Mapping[object, list[Operation]],
        Mapping[Operation, tuple[int, int]],
    ]:
        """How many ops each waits for, who waits for it, and the effects and the ops before it."""
        waiting: dict[Operation, int] = {}
        successors: dict[object, list[Operation]] = defaultdict(list)
        places: dict[Operation, tuple[int, int]] = {}
        effects: list[Operation] = []
        for position, op in enumerate(self.ops):
            before = {value.owner for value in self.inputs[op] if value.owner in places}
            if op in self.effects:
                before.update(effects[-1:])
                effects.append(op)
            waiting[op], places[op] = len(before), (len(effects), position)
            for predecessor in before:
                successors[predecessor].append(op)
        return waiting, successors, places

    def _rank(self, op: Operation, effects: int, position: int) -> tuple[int, ...]:
        """Of the ops that are ready, the one of least rank runs next."""
        copied = sum(
            bytes_of(value) for value in self.overwrites[op] if not self.readers[value] <= {op}
        )
        return copied, effects, op not in self.effects, self._growth(op) > 0, position

    def _growth(self, op: Operation) -> int:
        """The bytes of scratch that an op takes, less those that it frees."""
        if isinstance(op, hlo.ConstantOp):
            return 0
        taken = (r for r in op.results if origin(r) is r and r not in self.returned)
        freed = (
            value
            for value in self.reads[op]
            if len(self.readers[value]) == 1 and self._is_scratch(value)
        )
        return sum(map(bytes_of, taken)) - sum(map(bytes_of, freed))

    def _is_scratch(self, value: SSAValue) -> bool:
        is_given = isinstance(value, BlockArgument) or isinstance(value.owner, hlo.ConstantOp)
        return not is_given and home_of(value) is self.block and value not in self.returned
