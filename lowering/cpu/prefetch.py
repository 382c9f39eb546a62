"""Prefetches the rows that data picks, which no hardware can foresee."""

from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.index import variable
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import least
from xhlo.lowering.scalar.builder import ScalarBuilder
from xhlo.machine.target import Target

AHEAD_LINES, MOST_STEPS = 32, 16
"""How far ahead. On Zen 3, twice as far only queues up behind the loads."""

LONGEST_CHAIN = 48
"""Ops that it may take to find a row."""


class PrefetchRowsPass(ModulePass):
    """Prefetches the rows that data picks, by repeating the ops that find one for a later step.

    for %i = 0 to 100 {                   for %i = 0 to 100 {
      %row = %indices[%i]                   %row, %next = %indices[%i], %indices[min(%i + 8, 99)]
      for vector %j {              =>       for vector %j {
        load %table[%row, %j]                 prefetch %table[%next, %j]
                                              load %table[%row, %j]
    """

    name = "loop-prefetch-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        large = target.uncached_bytes
        for kernel in loop.kernels_of(op).values():
            if any(bytes_of(array) >= large for array in kernel.block.args):
                prefetcher = _Prefetcher(kernel, target)
                for inner in all_ops(kernel):
                    if isinstance(inner, loop.LoadOp) and bytes_of(inner.array) >= large:
                        prefetcher.visit(inner)


class _Prefetcher:
    def __init__(self, kernel: loop.KernelOp, target: Target) -> None:
        self.emit, self.ahead = ScalarBuilder(kernel.block), AHEAD_LINES * target.line_bytes
        self.later: dict[loop.LoopOp, dict[SSAValue, SSAValue]] = {}
        """For each loop, the values of its later step that have been made so far."""

    def visit(self, load: loop.LoadOp) -> None:
        if isinstance(earlier := load.prev_op, loop.PrefetchOp) and earlier.map == load.map:
            return  # The pass has run before.
        chain = _chain(load)
        if not any(isinstance(op, loop.LoadOp) for op in chain):
            return
        used = {value for op in chain for value in op.operands}
        loops = [op for op in _around(load) if isinstance(op, loop.LoopOp)]
        vector = next((op for op in loops if op.lanes), None)
        stepping = next((op for op in loops if op.counter in used), None)
        # Rows that are summed inside a vector loop take so few ops that the processor runs ahead.
        if vector is None or stepping is None or loops.index(stepping) <= loops.index(vector):
            return
        row = max(_most_steps(vector), 1) * element_of(load.array).size
        distance = min(ceil_div(self.ahead, row), MOST_STEPS)
        if (
            load.offset.stride(loop.var_of(vector.counter)) == 1
            and _most_steps(stepping) > 2 * distance
            and all(_may_run_early(op, stepping) for op in chain)
        ):
            names = self._names(stepping, distance)
            for op in chain:
                if op.results[0] not in names and any(value in names for value in op.operands):
                    self.emit.move_before(op)
                    self.emit.insert(op.clone(names))
            self.emit.move_before(load)
            operands = [names.get(value, value) for value in load.operands]
            self.emit.insert(loop.PrefetchOp.make(operands, map=load.map))

    def _names(self, stepping: loop.LoopOp, distance: int) -> dict[SSAValue, SSAValue]:
        if stepping not in self.later:
            emit, ahead = self.emit, variable(stepping.counter, *stepping.limits) + distance
            with emit.inside(stepping.block, stepping.block.first_op):
                step = least(emit, ahead, *(stop - 1 for stop in stepping.stops))
                (var,) = emit.bound(emit.integer(step), *stepping.limits).variables()
            self.later[stepping] = {stepping.counter: cast(SSAValue, var.key)}
        return self.later[stepping]


def _most_steps(op: loop.LoopOp) -> int:
    return min((stop - op.start).high for stop in op.stops)


def _around(op: Operation) -> list[Operation]:
    """The ops around `op`, from the innermost outwards."""
    parent = op.parent_op()
    return [] if parent is None or isinstance(parent, loop.KernelOp) else [parent, *_around(parent)]


def _chain(load: loop.LoadOp) -> list[Operation]:
    """The ops that a load's row comes from, each after its operands; none if they are too many."""
    chain: dict[Operation, None] = {}
    pending = [value.op for value in load.variables if isinstance(value, OpResult)]
    while pending:
        op = pending[-1]
        if op.regions or len(chain) + len(pending) > LONGEST_CHAIN:
            return []
        owners = [value.op for value in op.operands if isinstance(value, OpResult)]
        if missing := [owner for owner in owners if owner not in chain]:
            pending += missing
        else:
            chain[pending.pop()] = None
    return list(chain)


def _may_run_early(op: Operation, stepping: loop.LoopOp) -> bool:
    """Whether a later step is sure to run `op`, on what can be known now."""
    for outer in filter(stepping.is_ancestor, _around(op)):
        if not isinstance(outer, loop.LoopOp) or stepping.counter in outer.variables:
            return False
        if any(value in op.operands for value in outer.block.args[1:]):
            return False
    users = [use.operation for use in op.array.uses] if isinstance(op, loop.LoadOp) else []
    return all(
        isinstance(user, loop.LoadOp | loop.PrefetchOp) or not stepping.is_ancestor(user)
        for user in users
    )
