"""Rules for loops and branches. Every loop runs its steps one after another."""

from collections.abc import Callable

from xdsl.dialects import scf

from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.lowering.llvm.text import Value, Values
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()

Step = Callable[[Value, Values], Values]
"""Writes a loop's body, given the counter and the carried values, and gives the next ones."""


def bounds(op: loop.LoopOp, t: Translator, stride: int = 0) -> tuple[Value, Value]:
    """A loop's start and stop, in a type that also holds a counter `stride` beyond the stop."""
    low, high = op.limits
    reach = [*op.index, Expr(low), Expr(high + stride + 1)]
    type = "i32" if all(t.index_type(expr) == "i32" for expr in reach) else "i64"
    start, stop, *others = (t.evaluate(expr, type) for expr in op.index)
    for other in others:
        stop = t.code.intrinsic("smin", stop, other)
    return start, stop


def _loop(op: loop.LoopOp, t: Translator, step: Step) -> Values:
    first = [t[value] for value in op.inputs[: len(op.results)]]
    if op.trip_count == 0:
        return first
    (start, stop), state, runs = bounds(op, t), t.carried(first), op.always_runs
    # In an unrolled loop, a triangular one has a known length at each step.
    trips = (
        int(stop.name) - int(start.name) if start.is_number and stop.is_number else op.trip_count
    )
    if op.kind != "unrolled" or trips is None:
        return t.code.count(start, stop, 1, state, lambda i, s: t.carried(step(i, s)), runs)
    for k in range(trips):
        state = step(t.evaluate(op.start + k, start.scalar), state)
    return state


@RULES.of(loop.ForOp)
def for_loop(op: loop.ForOp, t: Translator) -> Values:
    return _loop(op, t, lambda i, state: t.run(op.body, [i, *state]))


@RULES.of(loop.ReduceOp, loop.ScanOp)
def fold(op: loop.ReduceOp | loop.ScanOp, t: Translator) -> Values:
    def step(i: Value, so_far: Values) -> Values:
        so_far = t.run(op.combiner, [*so_far, *t.run(op.body, [i])])
        if isinstance(op, loop.ScanOp):
            t.run(op.consumer, [i, *so_far])
        return so_far

    return _loop(op, t, step)


@RULES.of(loop.IfOp)
def branch(op: loop.IfOp, t: Translator) -> Values:
    then, otherwise = (lambda r=region: t.carried(t.run(r)) for region in op.regions)
    return t.code.branch(t[op.condition], then, otherwise, op.hint == "rare")


@RULES.of(scf.WhileOp)
def while_loop(op: scf.WhileOp, t: Translator) -> Values:
    def step(state: Values) -> tuple[Value, Values]:
        again, *passed = t.run(op.before_region, state)
        return again, t.code.branch(again, lambda: t.run(op.after_region, passed), lambda: passed)

    return t.code.repeat([t[value] for value in op.arguments], step)
