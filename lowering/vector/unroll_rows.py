"""Unrolls the loops in which each lane walks along a row of its own."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr, Var, variable
from xhlo.dialects.ir.graph import all_ops, body_of, copy_before, insert_before, replace, yielded
from xhlo.lowering.scalar.builder import INDEX
from xhlo.lowering.vector.interleave import QUAD

InnerLoop: TypeAlias = loop.ForOp | loop.ReduceOp

LONGEST_BODY = 48
"""The most ops in a body that is unrolled. In a longer one, the loads take little of the time."""


class UnrollRowsPass(ModulePass):
    """Unrolls by four an inner loop that reads along rows, while the lanes lie across the rows.

    One such load takes a gather, but four neighbours are loaded at once (see `interleave.py`).

    for vector %i {                        for vector %i {
      reduce serial %k = 0 to 12 {   =>      for serial %k = 0 to 3 {
        load %x[%i * 12 + %k]                  load %x[%i * 12 + %k * 4]
                                               load %x[%i * 12 + %k * 4 + 1] ...
    """

    name = "loop-unroll-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in loop.kernels_of(op).values():
            for vector in all_ops(kernel):
                if isinstance(vector, loop.LoopOp) and vector.lanes >= QUAD:
                    for inner in all_ops(vector):
                        if isinstance(inner, InnerLoop) and _walks_rows(inner, vector):
                            replace(inner, _unrolled(inner))


def _walks_rows(op: InnerLoop, vector: loop.LoopOp) -> bool:
    ops, step, lane = all_ops(op), loop.var_of(op.counter), loop.var_of(vector.counter)
    offsets = (load.offset for load in op.block.ops if isinstance(load, loop.LoadOp))
    return (
        (op.trip_count or 0) >= QUAD
        and len(ops) <= LONGEST_BODY
        and not any(inner.regions for inner in ops)
        and any(at.stride(step) == 1 and (at.stride(lane) or 0) >= QUAD for at in offsets)
    )


def _unrolled(op: InnerLoop) -> Sequence[SSAValue]:
    """Writes a loop of four steps at a time. Leftover steps join the last four, after the loop."""
    trips, state = op.trip_count or 0, op.inputs[: len(op.results)]
    quads = trips // QUAD - (trips % QUAD > 0)
    if quads:
        body = Block([end := loop.YieldOp.make()], arg_types=[INDEX, *op.result_types])
        outer = loop.ForOp.at([ZERO, Expr(quads)], state, op.result_types, [Region(body)])
        first = op.start + variable(outer.counter, *outer.limits) * QUAD
        end.operands = _steps(op, [first + k for k in range(QUAD)], body.args[1:], end)
        state = insert_before(op, outer)
    return _steps(op, [op.start + k for k in range(quads * QUAD, trips)], state, op)


def _steps(
    op: InnerLoop, counters: Sequence[Expr], state: Sequence[SSAValue], anchor: Operation
) -> Sequence[SSAValue]:
    for counter in counters:
        values = _step(op, counter, state, anchor)
        is_reduce = isinstance(op, loop.ReduceOp)
        state = copy_before(anchor, op.combiner, [*state, *values]) if is_reduce else values
    return state


def _step(
    op: InnerLoop, counter: Expr, state: Sequence[SSAValue], anchor: Operation
) -> list[SSAValue]:
    """Copies the body, with an expression in place of the counter."""
    names: dict[SSAValue, SSAValue] = dict(zip(op.block.args[1:], state, strict=False))

    def value_of(var: Var) -> Expr:
        key: Any = var.key
        return counter if key is op.counter else variable(names.get(key, key), var.low, var.high)

    for inner in body_of(op.block):
        if isinstance(inner, loop.IndexingOp):
            index = [expr.substitute(value_of) for expr in inner.index]
            inputs = [names.get(value, value) for value in inner.inputs]
            copy = inner.at(index, inputs, inner.result_types, **inner.settings)
        else:
            copy = inner.clone(names)
        names.update(zip(inner.results, insert_before(anchor, copy), strict=True))
    return [names.get(value, value) for value in yielded(op.body)]
