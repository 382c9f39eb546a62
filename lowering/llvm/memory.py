"""Rules for loads and stores.

The index algebra tells how an address moves from lane to lane: not at all, by a fixed stride, or
in a way that takes a gather. No access touches memory beyond its first and its last element.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Var
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.elements import Element
from xhlo.lowering.llvm.interleave import QUAD, Interleaving, transpose_quads, weave
from xhlo.lowering.llvm.text import Value, integer, integers
from xhlo.lowering.llvm.translator import Lanes, Rules, Translator, llvm_type

RULES = Rules()

WIDEST_STRIDE = 4
"""Up to this stride, loading the whole span and shuffling beats a gather."""


class Access(NamedTuple):
    stored: str
    """The LLVM type of an element in memory."""
    alignment: int
    pointer: Value
    """The address in the first lane; one for each lane where there is no stride."""
    stride: int | None


def stored_type(element: Element) -> str:
    return llvm_type(element.type) if element.bits >= 8 else "i8"


def locate(op: loop.AccessOp, t: Translator) -> Access:
    array, offset = op.array, op.offset
    element = element_of(array)
    stored = stored_type(element)
    varying = {atom: k for atom, k in offset.terms.items() if t.varies(atom)}
    fixed = offset - Expr(0, varying)
    pointer = t.code.offset(t[array], stored, t.evaluate(fixed))
    alignment = element.part.size
    if not varying:
        return Access(stored, alignment, pointer, 0)
    (atom, stride), *others = varying.items()
    if others or not isinstance(atom, Var) or atom.key is not t.lanes.counter:
        pointers = t.code.offset(pointer, stored, t.evaluate(Expr(0, varying)))
        return Access(stored, alignment, pointers, None)
    with t.within(t.lanes.but(counter=None)):
        pointer = t.code.offset(t[array], stored, t.evaluate(offset))
    return Access(stored, alignment, pointer, stride)


def _pointers(access: Access, t: Translator) -> Value:
    if access.stride is None:
        return access.pointer
    steps = integers((k * access.stride for k in range(t.lanes.count)), "i64")
    return t.code.offset(access.pointer, access.stored, steps)


def _mask(t: Translator) -> Value:
    return t.lanes.mask or t.code.splat(Value("i1", "true"), t.lanes.count)


def _masked(verb: str, data: Value, pointer: Value) -> str:
    return f"llvm.masked.{verb}.{data.suffix}.{pointer.suffix}"


def _without_spare(t: Translator) -> AbstractContextManager[None]:
    count, mask, spare = t.lanes.count, t.lanes.mask, t.lanes.spare
    real = range(count - spare)
    return t.within(Lanes(len(real), t.lanes.counter, mask and t.code.shuffle(mask, real)))


def load_lanes(access: Access, t: Translator) -> Value:
    stored, alignment, pointer, stride = access
    lanes, code = t.lanes.count, t.code
    if stride == 0:
        return code.load(stored, pointer, alignment)
    if stride and t.lanes.spare:
        with _without_spare(t):
            value = load_lanes(access, t)
        return code.shuffle(value, t.lanes.steps)
    if stride and 1 < stride <= WIDEST_STRIDE and (mask := t.lanes.mask) is not None:
        picks = [lanes if k % stride else k // stride for k in range(stride * lanes)]
        mask = code.shuffle(mask, picks, Value("i1", "zeroinitializer", lanes))
        with t.within(Lanes(mask.lanes, mask=mask)):
            return code.shuffle(
                load_lanes(access._replace(stride=1), t), range(0, mask.lanes, stride)
            )
    if stride and abs(stride) <= WIDEST_STRIDE and t.lanes.mask is None:
        first = min(stride * (lanes - 1), 0)
        pointer = code.offset(pointer, stored, integer(first))
        span = code.load(stored, pointer, alignment, abs(stride) * (lanes - 1) + 1)
        return (
            span if stride == 1 else code.shuffle(span, (k * stride - first for k in range(lanes)))
        )
    if stride and t.lanes.mask is None:
        places = (code.offset(pointer, stored, integer(k * stride)) for k in range(lanes))
        return code.vector([code.load(stored, place, alignment) for place in places])
    verb, pointer = ("load", pointer) if stride == 1 else ("gather", _pointers(access, t))
    zeros = Value(stored, "zeroinitializer", lanes)
    arguments = [pointer, integer(alignment, "i32"), _mask(t), zeros]
    return code.call(stored, lanes, _masked(verb, zeros, pointer), arguments)


def store_lanes(value: Value, access: Access, t: Translator) -> None:
    _, alignment, pointer, stride = access
    if stride == 0 and not value.lanes:
        return t.code.store(value, pointer, alignment)
    value = t.code.splat(value, t.lanes.count)
    if stride and t.lanes.spare:
        with _without_spare(t):
            return store_lanes(t.code.shuffle(value, range(t.lanes.count)), access, t)
    if stride == 1 and t.lanes.mask is None:
        return t.code.store(value, pointer, alignment)
    if stride == -1 and t.lanes.mask is None:
        lowest = t.code.offset(pointer, value.scalar, integer(1 - value.lanes))
        return t.code.store(t.code.shuffle(value, range(value.lanes)[::-1]), lowest, alignment)
    if stride and t.lanes.mask is None:
        for k in range(value.lanes):
            place = t.code.offset(pointer, value.scalar, integer(k * stride))
            t.code.store(t.code.lane(value, integer(k)), place, alignment)
        return None
    verb, pointer = ("store", pointer) if stride == 1 else ("scatter", _pointers(access, t))
    arguments = [value, pointer, integer(alignment, "i32"), _mask(t)]
    t.code.call("void", 0, _masked(verb, value, pointer), arguments)


def from_memory(stored: Value, scalar: str, t: Translator) -> Value:
    """Elements of under 8 bits have a byte each. As in NumPy, any byte but 0 is true."""
    if scalar == "i1":
        return t.code.compare("ne", stored, integer(0, "i8"))
    return t.code.cast("trunc", stored, scalar)


def _interleaving(op: loop.AccessOp, access: Access, t: Translator) -> Interleaving | None:
    if not ((access.stride or 0) > 1 and t.lanes.counter and t.lanes.mask is None):
        return None
    assert op.parent is not None
    if op.parent not in t.interleavings:
        t.interleavings[op.parent] = Interleaving(op.parent, t.lanes.counter)
    return t.interleavings[op.parent]


@RULES.of(loop.LoadOp)
def load(op: loop.LoadOp, t: Translator) -> Value | None:
    """The first load of a quad gives the values of all."""
    access, code, type = locate(op, t), t.code, llvm_type(op.result.type)
    interleaving = _interleaving(op, access, t)
    if not interleaving or op not in interleaving.quads or t.lanes.count % QUAD or t.lanes.spare:
        return from_memory(load_lanes(access, t), type, t)
    (start, loads), (stored, alignment, pointer, stride) = interleaving.quads[op], access
    if op is loads[0]:
        steps = ((start - op.offset).constant + k * (stride or 0) for k in range(t.lanes.count))
        places = (code.offset(pointer, stored, integer(step)) for step in steps)
        vectors = transpose_quads([code.load(stored, at, alignment, QUAD) for at in places], code)
        for each in loads:
            t.values[each.result] = from_memory(vectors[(each.offset - start).constant], type, t)
    return None


@RULES.of(loop.StoreOp)
def store(op: loop.StoreOp, t: Translator) -> None:
    access = locate(op, t)
    group = [op]
    if interleaving := _interleaving(op, access, t):
        group = interleaving.woven.get(op, group)
    if len(group) > 1 and any(op.is_before_in_block(other) for other in group):
        return
    values = [t.code.cast("zext", t[each.value], access.stored) for each in group]
    if len(group) == 1:
        return store_lanes(values[0], access, t)
    real = range(t.lanes.count - t.lanes.spare)
    values = [t.code.shuffle(value, real) for value in t.widened(values)]
    t.code.store(weave(values, t.code), locate(group[0], t).pointer, access.alignment)


@RULES.of(loop.TransposeOp)
def transpose(op: loop.TransposeOp, t: Translator) -> None:
    """Swaps the off-diagonal halves of the square, then of its quarters, and so on."""
    code, side, element = t.code, op.side, element_of(op.source)
    stored, alignment = stored_type(element), element.part.size
    sources, targets = (
        [code.offset(t[array], stored, t.evaluate(start + k * pitch)) for k in range(side)]
        for array, start, pitch in zip(op.inputs, op.index, op.pitches, strict=True)
    )
    rows = [code.load(stored, source, alignment, side) for source in sources]
    for half in (1 << power for power in range(side.bit_length() - 1)):
        low = [k + side - half if k & half else k for k in range(side)]
        rows = [
            code.shuffle(rows[k & ~half], (pick + (k & half) for pick in low), rows[k | half])
            for k in range(side)
        ]
    for row, target in zip(rows, targets, strict=True):
        code.store(row, target, alignment)


@RULES.of(loop.PrefetchOp)
def prefetch(op: loop.PrefetchOp, t: Translator) -> None:
    """One hint for each cache line that the lanes span."""
    _, _, pointer, stride = locate(op, t)
    if stride is None:
        return
    span = abs(stride) * t.lanes.count * element_of(op.array).size
    for distance in range(0, max(span, 1), 64):
        line = t.code.offset(pointer, "i8", integer(distance))
        t.code.call("void", 0, "llvm.prefetch.p0", [line, *(integer(k, "i32") for k in (0, 3, 1))])


@RULES.of(loop.AllocOp)
def alloc(op: loop.AllocOp, t: Translator) -> Value:
    return t.code.alloca(bytes_of(op.result))


@RULES.of(hlo.ConstantOp)
def table(op: hlo.ConstantOp, t: Translator) -> Value:
    return t.unit.module.table(op.array.tobytes())
