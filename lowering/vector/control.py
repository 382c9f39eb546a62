"""Control flow: a vector loop's whole vectors and tail, and branches on which lanes disagree."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects import scf
from xdsl.ir import Region

from xhlo.dialects import loop
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.lowering.llvm import control
from xhlo.lowering.llvm.storage import llvm_type
from xhlo.lowering.llvm.text import Value, Values, integer, integers
from xhlo.lowering.llvm.translator import Rules
from xhlo.lowering.vector.vectorizer import Vectorizer

RULES = Rules()

VectorStep = Callable[[Vectorizer, Value, Values], Values]
"""A `Step` for one vector. It also takes the vectoriser, and the counter is the first lane's."""


def strip_mine(op: loop.LoopOp, v: Vectorizer, first: Values, step: VectorStep) -> Values:
    """Writes a loop over whole vectors and then the tail, and gives the last carried values.

    A tail of known length is one narrower vector: 19 steps on 8 lanes are 8, 8 and 3. Any other is
    a whole vector under a mask, or on a CPU a loop over single registers, which is less code.
    """
    code, width = v.code, v.lanes
    start, stop = control.bounds(op, v.scalar, width)
    # Between basic blocks, LLVM takes a CPU's vector apart unless its lanes are a power of 2.
    has_blocks = isinstance(op, loop.ForOp) and any(inner.regions for inner in op.block.ops)
    is_padded = has_blocks and not v.unit.target.is_gpu

    def on(count: int, active: Value | None = None) -> control.Step:
        lanes = power_of_two_above(count) if is_padded else count
        part = replace(v, lanes=lanes, padding=lanes - count)
        part.mask = active and code.compare("slt", integers(part.steps), active)
        return lambda i, carried: step(part, i, carried)

    if (trips := op.trip_count) is not None:
        whole, left = divmod(trips, width)
        middle = v.scalar.evaluate(op.start + whole * width, start.scalar)
        if whole > 1:
            first = code.count(start, middle, width, first, on(width), runs=True)
        elif whole:
            first = on(width)(start, first)
        return on(left)(middle, first) if left else first

    leftovers = {(limit - op.start) % width for limit in op.stops}
    tails = [left for left in leftovers if left.terms or left.constant]
    if not tails:
        return code.count(start, stop, width, first, on(width), op.always_runs)
    span = code.intrinsic("smax", code.binary("sub", stop, start), integer(0, start.scalar))
    left = code.binary("urem", span, integer(width, start.scalar))
    middle = code.binary("sub", code.binary("add", start, span), left)
    carried = code.count(start, middle, width, first, on(width), runs=False)

    def tail() -> Values:
        if len(tails) == 1 and not tails[0].terms:
            return on(tails[0].constant)(middle, carried)
        if carried or v.unit.target.is_gpu or width <= (narrow := v.unit.target.lanes):
            return on(width, code.resize(left, "i32"))(middle, carried)

        def one_register(i: Value, _: Values) -> Values:
            return on(narrow, code.resize(code.binary("sub", stop, i), "i32"))(i, [])

        return code.count(middle, stop, narrow, [], one_register, runs=True)

    return code.branch(code.compare("slt", middle, stop), tail, lambda: carried)


def for_loop(op: loop.ForOp, v: Vectorizer) -> Values:
    return strip_mine(op, v, [], lambda part, i, _: part.run(op.body, [i]))


@RULES.of(loop.IfOp)
def branch(op: loop.IfOp, v: Vectorizer) -> Values:
    """If-conversion: both arms run, each for its own lanes, and selects merge their results."""
    code, condition = v.code, v[op.condition]

    def merge(arm: Region, chosen: Value, others: Values, is_rare: bool = False) -> Values:
        """The arm's results in the chosen lanes. With none chosen, the arm is skipped."""

        def run(t: Vectorizer) -> Values:
            return [code.select(chosen, a, b) for a, b in zip(t.run(arm), others, strict=True)]

        if _only_yields(arm):
            return run(v)
        mask, others = v.active_where(chosen), v.carried(others)
        masked = replace(v, mask=mask)
        return code.branch(code.any(mask), lambda: run(masked), lambda: others, is_rare)

    if not condition.lanes:
        return control.branch(op, v)
    if op.hint == "shortcut":
        return v.run(op.otherwise)
    if _only_yields(op.otherwise):
        results = v.run(op.otherwise)
    else:
        unused = [Value(llvm_type(type), "poison", v.lanes) for type in op.result_types]
        results = merge(op.otherwise, code.binary("xor", condition, Value("i1", "true")), unused)
    return merge(op.then, condition, results, op.hint == "rare")


def _only_yields(arm: Region) -> bool:
    return arm.block.first_op is arm.block.last_op


@RULES.of(scf.WhileOp)
def while_loop(op: scf.WhileOp, v: Vectorizer) -> Values:
    """Runs until all lanes have finished. One that is done keeps its values."""

    def step(state: Values) -> tuple[Value, Values]:
        condition, *passed = v.carried(v.run(op.before_region, state))
        active = v.active_where(condition)

        def body() -> Values:
            following = replace(v, mask=active).run(op.after_region, passed)
            return [v.code.select(active, a, b) for a, b in zip(following, passed, strict=True)]

        again = v.code.any(active)
        return again, v.code.branch(again, body, lambda: passed)

    return v.code.repeat(v.carried([v[value] for value in op.arguments]), step)
