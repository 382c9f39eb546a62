"""Reductions and scans whose elements lie across the lanes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from xhlo.dialects import loop
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.lowering.llvm.storage import SAME_BITS
from xhlo.lowering.llvm.text import Function, Value, Values, integer
from xhlo.lowering.vector.control import strip_mine
from xhlo.lowering.vector.vectorizer import Vectorizer


def reduce(op: loop.ReduceOp, v: Vectorizer) -> Values:
    inits = [v[value] for value in op.inits]
    if op.identities:
        return _combine(op, v, inits, _reduce_in_any_order(op, v))
    return strip_mine(op, v, inits, partial(_reduce_in_order, op))


def scan(op: loop.ScanOp, v: Vectorizer) -> Values:
    return strip_mine(op, v, [v[value] for value in op.inputs], partial(_scan_vector, op))


def _combine(op: loop.ReduceOp | loop.ScanOp, v: Vectorizer, a: Values, b: Values) -> Values:
    """Applies the combiner lane by lane, with no mask, to vectors or scalars as wide as `b`."""
    t = Vectorizer(v.scalar, v.rules, b[0].lanes) if b[0].lanes else v.scalar
    return t.carried(t.run(op.combiner, [*a, *b]))


def _reduce_in_any_order(op: loop.ReduceOp, v: Vectorizer) -> Values:
    """Each lane reduces its own elements, and then halves are combined until one lane is left."""
    code, width = v.code, power_of_two_above(v.lanes)
    identities = [v[value] for value in op.identities]

    def step(part: Vectorizer, i: Value, totals: Values) -> Values:
        def filled(value: Value, identity: Value) -> Value:
            """A vector as wide as the totals, with the identity in the lanes that have no step."""
            value = code.select(part.mask, value, identity) if part.mask else value
            if part.lanes == width:
                return value
            picks = (min(k, part.lanes) for k in range(width))
            return code.shuffle(value, picks, code.splat(identity, part.lanes))

        values = part.carried(part.run(op.body, [i]))
        return _combine(op, v, totals, list(map(filled, values, identities)))

    totals = strip_mine(op, v, [code.splat(value, width) for value in identities], step)
    while half := totals[0].lanes // 2:
        low, high = ([code.shuffle(x, range(k, k + half)) for x in totals] for k in (0, half))
        totals = _combine(op, v, low, high)
    return [v.lane(total, 0) for total in totals]


def _reduce_in_order(op: loop.ReduceOp, v: Vectorizer, i: Value, so_far: Values) -> Values:
    """Skips a vector none of whose elements would change the result, and else goes lane by lane.

    That is exact for any combiner. It pays for those that pick a winner, as argmax does.
    """
    code, values = v.code, v.carried(v.run(op.body, [i]))
    changed = Value("i1", "false")
    for pair in zip(so_far, _combine(op, v, v.carried(so_far), values), strict=True):
        old, new = (code.cast("bitcast", x, SAME_BITS.get(x.scalar, x.scalar)) for x in pair)
        changed = code.binary("or", changed, code.compare("ne", old, new))
    count = _active_count(v)

    def lane_by_lane() -> Values:
        readers = [_spill(value, code) for value in values]

        def step(k: Value, carried: Values) -> Values:
            return _combine(op, v, carried, [read(k) for read in readers])

        return code.count(integer(0, "i32"), count, 1, so_far, step, runs=True)

    return code.branch(code.any(changed), lane_by_lane, lambda: so_far)


def _scan_vector(op: loop.ScanOp, v: Vectorizer, i: Value, so_far: Values) -> Values:
    """Sklansky's network: in ever larger groups, the upper half takes in the lower half's total.

    A prefix is grouped as the next one would be with the identity for its last element. So the
    sums of floats that are not negative never fall, however they round.
    """
    code, values, each = v.code, v.carried(v.run(op.body, [i])), range(v.lanes)
    for half in (1 << level for level in range((v.lanes - 1).bit_length())):
        ends = [min(k & -2 * half | half - 1, each[-1]) for k in each]
        totals = [code.shuffle(value, ends) for value in values]
        values = [
            code.shuffle(old, (k + v.lanes * bool(k & half) for k in each), new)
            for old, new in zip(values, _combine(op, v, totals, values), strict=True)
        ]
    prefixes = _combine(op, v, so_far, values)
    replace(v, counter=op.consumer.block.args[0]).run(op.consumer, [i, *prefixes])
    last = code.binary("sub", _active_count(v), integer(1, "i32"))
    return _combine(op, v, so_far, [code.lane(value, last) for value in values])


def _active_count(v: Vectorizer) -> Value:
    if v.mask is None:
        return integer(v.lanes, "i32")
    active = v.code.cast("zext", v.mask, "i32")
    return v.code.call("i32", 0, f"llvm.vector.reduce.add.{active.suffix}", [active])


def _spill(vector: Value, code: Function) -> Callable[[Value], Value]:
    """Stores a vector on the stack, and gives a function that reads a lane by its number.

    Left to itself, LLVM would store the vector anew for each lane.
    """
    stored = "i8" if vector.scalar in ("i1", "i2", "i4", "i6") else vector.scalar
    memory = code.alloca(16 * vector.lanes)
    code.store(code.cast("zext", vector, stored), memory, 64)
    return lambda k: code.cast(
        "trunc", code.load(stored, code.offset(memory, stored, k), 1), vector.scalar
    )
