"""Loads and stores in a vector loop. None touches memory beyond its first and its last element.

| from lane to lane, the offset | with no mask                        | under a mask           |
| ----------------------------- | ----------------------------------- | ---------------------- |
| stays the same                | a scalar                            | a scalar               |
| gains 1 or -1                 | a vector                            | masked, or as below    |
| gains a fixed stride          | `interleave.py`, or lane by lane    | a gather or a scatter  |
| does anything else            | a gather or a scatter               | a gather or a scatter  |

A GPU has no gathers, scatters or masks, and goes lane by lane in their place.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.lowering.llvm import memory
from xhlo.lowering.llvm.storage import Access, stored_type
from xhlo.lowering.llvm.text import Value, Values, integer, integers
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.vector.interleave import QUAD, Interleaving, interleave, transpose_quads
from xhlo.lowering.vector.vectorizer import Vectorizer

RULES = Rules()

WIDEST_STRIDE = 4
"""Up to this stride, a CPU loads the whole span and shuffles it, which beats a gather."""


@RULES.of(loop.LoadOp)
def load(op: loop.LoadOp, v: Vectorizer) -> Value | None:
    if (stride := v.stride(op.offset)) == 0:
        return memory.load(op, v.scalar)
    groups = _interleaving(op, v, stride)
    if stride and groups and op in groups.quads and not (v.lanes % QUAD or v.padding):
        return _load_quad(op, v, stride, *groups.quads[op])
    if v.unit.target.is_gpu and (stride is None or v.mask):
        zero = [Value(stored_type(element_of(op.array)), "zeroinitializer")]
        parts = each_lane(op, v, lambda _, access: [access.load()], zero)
        value = v.code.vector([part for (part,) in parts])
    elif stride is None:
        value = _masked("gather", op, v, _addresses(op, v))
    else:
        v = replace(v, mask=None) if _is_padded(op, stride) else v
        value = _load_strided(op, _without_padding(v), stride)
        value = v.code.shuffle(value, v.steps) if v.padding else value
    return memory.from_memory(value, op.array, v)


def _load_strided(op: loop.LoadOp, v: Vectorizer, stride: int) -> Value:
    code, access, shifts = v.code, v.first_lane(op), range(0, stride * v.lanes, stride)
    if v.mask and not 0 < stride <= WIDEST_STRIDE:
        return _masked("gather", op, v, _addresses(op, v))
    if abs(stride) > (1 if v.unit.target.is_gpu else WIDEST_STRIDE):
        return code.vector([access.load(shift) for shift in shifts])
    lowest, count = min(shifts), abs(shifts[-1]) + 1
    if stride > 1 and not v.mask:
        # LLVM takes a span of odd length apart. Whole groups also serve the loads of neighbours.
        group = op.offset - op.offset.constant % stride
        if group.low >= 0 and group.high + stride <= count_of(op.array):
            lowest, count = (group - op.offset).constant, shifts.stop
    if v.mask and stride > 1:
        picks = (v.lanes if k % stride else k // stride for k in range(shifts.stop))
        mask = code.shuffle(v.mask, picks, Value("i1", "zeroinitializer", v.lanes))
        v = replace(v, lanes=mask.lanes, mask=mask)
    span = _masked("load", op, v, access.address()) if v.mask else access.load(lowest, count)
    return span if stride == 1 else code.shuffle(span, (shift - lowest for shift in shifts))


def _load_quad(
    op: loop.LoadOp, v: Vectorizer, stride: int, start: Expr, loads: list[loop.LoadOp]
) -> None:
    """The first of the loads reads four elements for each lane, and gives all of them values."""
    if op is loads[0]:
        access, first = v.first_lane(op), (start - op.offset).constant
        rows = [access.load(first + k * stride, QUAD) for k in range(v.lanes)]
        columns = transpose_quads(rows, v.code)
        for each in loads:
            column = columns[(each.offset - start).constant]
            v.values[each.result] = memory.from_memory(column, op.array, v)


@RULES.of(loop.StoreOp)
def store(op: loop.StoreOp, v: Vectorizer) -> None:
    if (stride := v.stride(op.offset)) == 0 and not v[op.value].lanes:
        return memory.store(op, v.scalar)
    if (groups := _interleaving(op, v, stride)) and op in groups.stores:
        return _store_interleaved(op, v, groups.stores[op])
    code, value = v.code, memory.to_memory(v[op.value], op.array, v)
    if v.unit.target.is_gpu and (not stride or v.mask):
        each_lane(op, v, lambda k, access: access.store(v.lane(value, k)))
        return None
    value = code.splat(value, v.lanes)
    if stride and v.padding:
        v = _without_padding(v)
        value = code.shuffle(value, range(v.lanes))
    if v.mask and _is_padded(op, stride):
        # A blend is far quicker than AVX2's masked store, and lets the buffer stay in registers.
        # Unless what was there is frozen, LLVM makes a masked store of it again.
        access = v.first_lane(op)
        old = code.pure(value.scalar, v.lanes, f"freeze {access.load(0, v.lanes)}")
        access.store(code.select(v.mask, value, old))
    elif not stride or (v.mask and stride != 1):
        _masked("scatter", op, v, _addresses(op, v), value)
    elif v.mask:
        _masked("store", op, v, v.first_lane(op).address(), value)
    elif abs(stride) == 1:
        ascending = value if stride == 1 else code.shuffle(value, range(v.lanes)[::-1])
        v.first_lane(op).store(ascending, min(stride * (v.lanes - 1), 0))
    else:
        access = v.first_lane(op)
        for k in range(v.lanes):
            access.store(v.lane(value, k), k * stride)


def _store_interleaved(op: loop.StoreOp, v: Vectorizer, stores: list[loop.StoreOp]) -> None:
    """The last of the stores writes the values of all, as one vector."""
    if not any(op.is_before_in_block(other) for other in stores):
        values = v.carried([memory.to_memory(v[each.value], op.array, v) for each in stores])
        values = [v.code.shuffle(value, range(v.lanes - v.padding)) for value in values]
        v.first_lane(stores[0]).store(interleave(values, v.code))


@RULES.of(loop.PrefetchOp)
def prefetch(op: loop.PrefetchOp, v: Vectorizer) -> None:
    """One hint for each cache line that the lanes span."""
    if (stride := v.stride(op.offset)) is not None:
        for distance in range(0, abs(stride) * v.lanes * element_of(op.array).size or 1, 64):
            memory.prefetch(op, v.scalar, distance)


def transpose(op: loop.TransposeOp, t: Translator) -> None:
    """Loads a vector for each row, and swaps the off-diagonal blocks of size 1, 2, 4 and so on."""
    code, side = t.code, op.side
    sources, targets = (
        [t.access(array, start + k * pitch) for k in range(side)]
        for array, start, pitch in zip(op.inputs, op.index, op.pitches, strict=True)
    )
    rows = [source.load(count=side) for source in sources]
    for half in (1 << power for power in range(side.bit_length() - 1)):
        low = [k + side - half if k & half else k for k in range(side)]
        rows = [
            code.shuffle(rows[k & ~half], (pick + (k & half) for pick in low), rows[k | half])
            for k in range(side)
        ]
    for row, target in zip(rows, targets, strict=True):
        target.store(row)


def each_lane(
    op: loop.AccessOp, v: Vectorizer, act: Callable[[int, Access], Values | None], idle: Values = ()
) -> list[Values]:
    """Calls `act` with each active lane's number and element. An inactive lane gives `idle`."""
    offsets, array = v.evaluate(op.offset), v.scalar.access(op.array, ZERO)

    def run(k: int, address: Value) -> Values:
        return act(k, array._replace(base=address, base_alignment=array.element.size)) or []

    results: list[Values] = []
    for k in range(v.lanes):
        address = v.code.offset(array.base, stored_type(array.element), v.lane(offsets, k))
        go = partial(run, k, address)
        results.append(v.code.branch(v.lane(v.mask, k), go, lambda: idle) if v.mask else go())
    return results


def _interleaving(op: loop.AccessOp, v: Vectorizer, stride: int | None) -> Interleaving | None:
    """The groups of accesses in the op's block, if the op may be served as one of a group."""
    if (stride or 0) <= 1 or v.mask or v.unit.target.is_gpu:
        return None
    assert op.parent and v.counter
    if op.parent not in v.interleavings:
        v.interleavings[op.parent] = Interleaving(op.parent, v.counter)
    return v.interleavings[op.parent]


def _is_padded(op: loop.AccessOp, stride: int | None) -> bool:
    return stride == 1 and isinstance(alloc := op.array.owner, loop.AllocOp) and alloc.is_padded


def _without_padding(v: Vectorizer) -> Vectorizer:
    if not v.padding:
        return v
    real = range(v.lanes - v.padding)
    return replace(v, lanes=len(real), padding=0, mask=v.mask and v.code.shuffle(v.mask, real))


def _addresses(op: loop.AccessOp, v: Vectorizer) -> Value:
    """A vector of each lane's address: one scalar address, plus a vector of offsets."""
    if (stride := v.stride(op.offset)) is None:
        varying = Expr(0, {atom: k for atom, k in op.offset.terms.items() if v.varies(atom)})
        base, offsets = v.scalar.address(op.array, op.offset - varying), v.evaluate(varying)
    else:
        base = v.scalar.address(op.array, op.offset)
        offsets = integers((k * stride for k in range(v.lanes)), "i64")
    return v.code.offset(base, stored_type(element_of(op.array)), offsets)


def _masked(verb: str, op: loop.AccessOp, v: Vectorizer, where: Value, *data: Value) -> Value:
    """Calls `llvm.masked.VERB`. With `data` it writes; else it reads, with 0 in inactive lanes."""
    element, mask = element_of(op.array), v.mask or v.code.splat(Value("i1", "true"), v.lanes)
    zeros = Value(stored_type(element), "zeroinitializer", v.lanes)
    name = f"llvm.masked.{verb}.{zeros.suffix}.{where.suffix}"
    arguments = [*data, where, integer(element.part.size, "i32"), mask]
    if data:
        return v.code.call("void", 0, name, arguments)
    return v.code.call(zeros.scalar, v.lanes, name, [*arguments, zeros])
