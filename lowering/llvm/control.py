"""Rules for loops and branches, vector ones included."""

from collections.abc import Callable

from xdsl.dialects import scf
from xdsl.ir import Region

from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.lowering.llvm.text import Function, Value, Values, integer, integers
from xhlo.lowering.llvm.translator import Lanes, Rules, Translator, llvm_type

RULES = Rules()

Step = Callable[[Value, Values], Values]
"""Writes a loop's body, given the counter and the carried values, and gives the next ones."""


def bounds(op: loop.LoopOp, t: Translator) -> tuple[Value, Value]:
    low, high = op.limits
    reach = [*op.index, Expr(low), Expr(high + op.lanes + 1)]
    type = "i32" if all(t.index_type(expr) == "i32" for expr in reach) else "i64"
    start, stop, *others = (t.evaluate(expr, type) for expr in op.index)
    for other in others:
        stop = t.code.intrinsic("smin", stop, other)
    return start, stop


def serial_loop(op: loop.LoopOp, t: Translator, first: Values, step: Step) -> Values:
    if op.trip_count == 0:
        return first
    start, stop = bounds(op, t)
    carried = t.widened(first)
    if op.kind != "unrolled" or op.trip_count is None:
        return t.code.count(
            start, stop, 1, carried, lambda i, c: t.widened(step(i, c)), op.always_runs
        )
    for k in range(op.trip_count):
        carried = step(t.evaluate(op.start + k, start.scalar), carried)
    return carried


def is_vector(op: loop.LoopOp, t: Translator) -> bool:
    return op.kind == "vector" and op.lanes > 1 and not t.lanes.count


def _has_blocks(op: loop.LoopOp) -> bool:
    """LLVM takes a vector apart between blocks, unless its lanes are a power of 2."""
    return isinstance(op, loop.ForOp) and any(inner.regions for inner in op.block.ops)


def vector_loop(op: loop.LoopOp, t: Translator, first: Values, step: Step) -> Values:
    """Whole vectors, then the rest: as a narrower vector if its length is known, else masked."""
    code, width = t.code, op.lanes
    start, stop = bounds(op, t)
    is_padded = not t.unit.target.is_gpu and _has_blocks(op)

    def on(count: int, mask: Value | None = None) -> Step:
        def run(i: Value, carried: Values) -> Values:
            spare = power_of_two_above(count) - count if is_padded else 0
            with t.within(Lanes(count + spare, op.counter, mask, spare)):
                return step(i, carried)

        return run

    if (trips := op.trip_count) is not None:
        whole, left = divmod(trips, width)
        middle = t.evaluate(op.start + whole * width, start.scalar)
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
        mask = code.compare("slt", integers(range(width)), code.resize(left, "i32"))
        return on(width, mask)(middle, carried)

    return code.branch(code.compare("slt", middle, stop), tail, lambda: carried)


@RULES.of(loop.ForOp)
def for_loop(op: loop.ForOp, t: Translator) -> Values:
    run = vector_loop if is_vector(op, t) else serial_loop
    return run(op, t, [t[v] for v in op.inputs], lambda i, carried: t.run(op.body, [i, *carried]))


@RULES.of(loop.ReduceOp)
def reduce(op: loop.ReduceOp, t: Translator) -> Values:
    inits = [t[value] for value in op.inits]
    if not is_vector(op, t):
        return serial_loop(
            op, t, inits, lambda i, c: t.run(op.combiner, [*c, *t.run(op.body, [i])])
        )
    if op.identities:
        return t.run(op.combiner, [*inits, *_fold_lanes_apart(op, t)])
    return vector_loop(op, t, inits, lambda i, carried: _fold_in_order(op, t, i, carried))


def _combine(op: loop.ReduceOp | loop.ScanOp, t: Translator, a: Values, b: Values) -> Values:
    with t.within(Lanes(b[0].lanes)):
        return t.widened(t.run(op.combiner, [*a, *b]))


def _fold_lanes_apart(op: loop.ReduceOp, t: Translator) -> Values:
    """Each lane folds its own elements, and then halves are combined until one lane is left."""
    code, width = t.code, op.lanes

    def padded(value: Value, identity: Value) -> Value:
        count, mask = t.lanes.count, t.lanes.mask
        if mask is not None:
            return code.select(mask, value, identity)
        if count == width:
            return value
        return code.shuffle(
            value, (min(k, count) for k in range(width)), code.splat(identity, count)
        )

    def step(i: Value, partial: Values) -> Values:
        values = list(map(padded, t.widened(t.run(op.body, [i])), identities))
        return _combine(op, t, partial, values)

    identities = [t[value] for value in op.identities]
    partial = vector_loop(op, t, [code.splat(value, width) for value in identities], step)
    while (half := partial[0].lanes // 2) >= 1:
        low, high = ([code.shuffle(v, range(k, k + half)) for v in partial] for k in (0, half))
        partial = _combine(op, t, low, high)
    return [code.lane(value, integer(0)) for value in partial]


def _fold_in_order(op: loop.ReduceOp, t: Translator, i: Value, so_far: Values) -> Values:
    """Skips a vector none of whose elements would change the result, and else folds it serially.

    That is exact for any combiner. It pays for those that pick a winner, as argmax does.
    """
    code = t.code
    values = t.widened(t.run(op.body, [i]))
    changed = Value("i1", "false")
    for old, new in zip(so_far, _combine(op, t, t.widened(so_far), values), strict=True):
        bits = {"float": "i32", "double": "i64"}.get(old.scalar, old.scalar)
        differs = code.compare(
            "ne", code.cast("bitcast", old, bits), code.cast("bitcast", new, bits)
        )
        changed = code.binary("or", changed, differs)
    count = _active_lanes(t)

    def one_by_one() -> Values:
        readers = [_spill(value, code) for value in values]

        def step(k: Value, carried: Values) -> Values:
            return _combine(op, t, carried, [read(k) for read in readers])

        return code.count(integer(0, "i32"), count, 1, so_far, step, runs=True)

    return code.branch(code.any(changed), one_by_one, lambda: so_far)


@RULES.of(loop.ScanOp)
def scan(op: loop.ScanOp, t: Translator) -> Values:
    def step(i: Value, so_far: Values) -> Values:
        so_far = t.run(op.combiner, [*so_far, *t.run(op.body, [i])])
        t.run(op.consumer, [i, *so_far])
        return so_far

    inits = [t[value] for value in op.inputs]
    if is_vector(op, t):
        return vector_loop(op, t, inits, lambda i, so_far: _scan_lanes(op, t, i, so_far))
    return serial_loop(op, t, inits, step)


def _scan_lanes(op: loop.ScanOp, t: Translator, i: Value, so_far: Values) -> Values:
    """Sklansky's network: in ever larger groups, the upper half takes in the lower half's total.

    A prefix is grouped as the next one would be with the identity for its last element. So the
    sums of floats that are not negative never fall, however they round.
    """
    code, lanes = t.code, t.lanes
    values, each = t.widened(t.run(op.body, [i])), range(lanes.count)
    for half in (1 << level for level in range((lanes.count - 1).bit_length())):
        ends = [min(k & -2 * half | half - 1, each[-1]) for k in each]
        totals = [code.shuffle(value, ends) for value in values]
        values = [
            code.shuffle(old, (k + lanes.count * bool(k & half) for k in each), new)
            for old, new in zip(values, _combine(op, t, totals, values), strict=True)
        ]
    prefixes = _combine(op, t, so_far, values)
    with t.within(lanes.but(counter=op.consumer.block.args[0])):
        t.run(op.consumer, [i, *prefixes])
    last = code.binary("sub", _active_lanes(t), integer(1, "i32"))
    return _combine(op, t, so_far, [code.lane(value, last) for value in values])


def _active_lanes(t: Translator) -> Value:
    if t.lanes.mask is None:
        return integer(t.lanes.count, "i32")
    active = t.code.cast("zext", t.lanes.mask, "i32")
    return t.code.call("i32", 0, f"llvm.vector.reduce.add.{active.suffix}", [active])


def _spill(vector: Value, code: Function) -> Callable[[Value], Value]:
    """Gives what reads a lane by its number. LLVM would store the vector anew for each."""
    stored = "i8" if vector.scalar in ("i1", "i2", "i4", "i6") else vector.scalar
    memory = code.alloca(16 * vector.lanes)
    code.store(code.cast("zext", vector, stored), memory, 64)
    return lambda k: code.cast(
        "trunc", code.load(stored, code.offset(memory, stored, k), 1), vector.scalar
    )


@RULES.of(loop.IfOp)
def branch(op: loop.IfOp, t: Translator) -> Values:
    code, condition, is_rare = t.code, t[op.condition], op.hint == "rare"
    if not condition.lanes:
        then, otherwise = (lambda r=region: t.widened(t.run(r)) for region in op.regions)
        return code.branch(condition, then, otherwise, is_rare)
    if op.hint == "shortcut":
        return t.run(op.otherwise)

    def overlay(region: Region, chosen: Value, under: Values, is_rare: bool) -> Values:
        """The region's results in the chosen lanes. With none chosen, nothing runs."""

        def run() -> Values:
            return [code.select(chosen, a, b) for a, b in zip(t.run(region), under, strict=True)]

        if region.block.first_op is region.block.last_op:
            return run()
        mask = _and_mask(chosen, t)
        with t.within(t.lanes.but(mask=mask)):
            under = t.widened(under)
            return code.branch(code.any(mask), run, lambda: under, is_rare)

    if op.otherwise.block.first_op is op.otherwise.block.last_op:
        others = t.run(op.otherwise)
    else:
        unused = [Value(llvm_type(type), "poison", condition.lanes) for type in op.result_types]
        rest = code.binary("xor", condition, Value("i1", "true"))
        others = overlay(op.otherwise, rest, unused, is_rare=False)
    return overlay(op.then, condition, others, is_rare)


def _and_mask(condition: Value, t: Translator) -> Value:
    # A select, as an inactive lane of the condition may be poison.
    mask = t.lanes.mask
    return t.code.select(mask, condition, Value("i1", "false")) if mask else condition


@RULES.of(scf.WhileOp)
def while_loop(op: scf.WhileOp, t: Translator) -> Values:
    """With lanes, it runs until all have finished. A lane that is done keeps its values."""

    def step(state: Values) -> tuple[Value, Values]:
        condition, *passed = t.widened(t.run(op.before_region, state))
        active = _and_mask(condition, t)

        def body() -> Values:
            if not active.lanes:
                return t.run(op.after_region, passed)
            with t.within(t.lanes.but(mask=active)):
                following = t.run(op.after_region, passed)
            return [t.code.select(active, a, b) for a, b in zip(following, passed, strict=True)]

        again = t.code.any(active)
        return again, t.code.branch(again, body, lambda: passed)

    return t.code.repeat(t.widened([t[value] for value in op.arguments]), step)
