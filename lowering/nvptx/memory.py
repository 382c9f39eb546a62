"""Rules for a GPU's memory: accesses as wide as the index algebra can prove safe, and atomics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, Var
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.llvm import memory
from xhlo.lowering.llvm.arithmetic import NATIVE_NARROW
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator, llvm_type
from xhlo.lowering.nvptx.translator import KernelTranslator
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT

RULES = Rules()

DEVICE_WIDE = 'syncscope("device")'


def _divisor(offset: Expr, t: Translator) -> int:
    """A number that always divides the offset of the first lane."""
    factors = [offset.constant]
    for atom, factor in offset.terms.items():
        if isinstance(atom, Var) and atom.key is t.lanes.counter:
            counter: Any = atom.key
            op: loop.LoopOp = counter.owner.parent_op()
            factor *= math.gcd(op.lanes, op.start.constant, *op.start.terms.values())
        factors.append(factor)
    return math.gcd(*factors)


def _alignment(op: loop.AccessOp, t: Translator, shift: int = 0) -> int:
    size = element_of(op.array).size
    return math.gcd(_divisor(op.offset + shift, t) * size, BUFFER_ALIGNMENT)


def _lane(value: Value, k: int, t: Translator) -> Value:
    return t.code.lane(value, integer(k, "i32")) if value.lanes else value


def _each_lane(
    op: loop.AccessOp, t: Translator, access: Callable[[int, Value], Values], skipped: Values = ()
) -> list[Values]:
    """Calls `access(lane, address)` for each active lane: a GPU has no gathers and no masks."""
    offsets, mask = t.evaluate(op.offset), t.lanes.mask
    results: list[Values] = []
    for k in range(t.lanes.count or 1):
        address = t.code.offset(
            t[op.array], memory.stored_type(element_of(op.array)), _lane(offsets, k, t)
        )
        act = partial(access, k, address)
        results.append(t.code.branch(_lane(mask, k, t), act, lambda: skipped) if mask else act())
    return results


def _stride(op: loop.AccessOp, t: Translator) -> int | None:
    """What the offset gains from lane to lane, if all lanes may be accessed at once."""
    varying = [(atom, k) for atom, k in op.offset.terms.items() if t.varies(atom)]
    if not varying:
        return 0
    (atom, stride), *others = varying
    is_counter = isinstance(atom, Var) and atom.key is t.lanes.counter
    return stride if is_counter and not others and t.lanes.mask is None else None


def _address(op: loop.AccessOp, t: Translator, shift: int = 0) -> Value:
    """Of the first lane's element, or of the one `shift` after it.

    The constant is added last, so that LLVM sees which accesses are neighbours, and joins them.
    """
    stored, constant = memory.stored_type(element_of(op.array)), op.offset.constant
    with t.within(t.lanes.but(counter=None)):
        base = t.code.offset(t[op.array], stored, t.evaluate(op.offset - constant))
    return t.code.offset(base, stored, integer(constant + shift))


@RULES.of(loop.LoadOp)
def load(op: loop.LoadOp, t: Translator) -> Value:
    """A load from what never changes is pure, so that a kernel reads each address only once."""
    stored, stride, lanes, code = (
        memory.stored_type(element_of(op.array)),
        _stride(op, t),
        t.lanes.count,
        t.code,
    )

    def read(address: Value, alignment: int, count: int = 0) -> Value:
        if not (isinstance(t, KernelTranslator) and op.array in t.unchanging):
            return code.load(stored, address, alignment, count)
        type = Value(stored, "", count).type
        text = f"load {type}, {address}, align {alignment}, !invariant.load !{{}}"
        return code.pure(stored, count, text)

    if stride == 0:
        value = read(_address(op, t), _alignment(op, t))
    elif stride in (1, -1):
        shift = min(stride * (lanes - 1), 0)
        value = read(_address(op, t, shift), _alignment(op, t, shift), lanes)
        value = code.shuffle(value, reversed(range(lanes))) if shift else value
    elif stride:
        shifts = range(0, stride * lanes, stride)
        value = code.vector([read(_address(op, t, k), _alignment(op, t, k)) for k in shifts])
    else:
        size, unused = element_of(op.array).size, [Value(stored, "zeroinitializer")]
        parts = _each_lane(op, t, lambda _, address: [read(address, size)], unused)
        value = code.vector([part for (part,) in parts])
    return memory.from_memory(value, llvm_type(op.result.type), t)


@RULES.of(loop.StoreOp)
def store(op: loop.StoreOp, t: Translator) -> None:
    value, stride = (
        t.code.cast("zext", t[op.value], memory.stored_type(element_of(op.array))),
        _stride(op, t),
    )
    if stride == 1 or (stride == 0 and not value.lanes):
        value = t.code.splat(value, t.lanes.count * stride)
        return t.code.store(value, _address(op, t), _alignment(op, t))
    if stride == -1:
        shift = 1 - t.lanes.count
        value = t.code.shuffle(t.code.splat(value, t.lanes.count), reversed(range(t.lanes.count)))
        return t.code.store(value, _address(op, t, shift), _alignment(op, t, shift))
    if stride:
        for k, shift in enumerate(range(0, stride * t.lanes.count, stride)):
            t.code.store(_lane(value, k, t), _address(op, t, shift), _alignment(op, t, shift))
        return None

    def write(k: int, address: Value) -> Values:
        t.code.store(_lane(value, k, t), address, element_of(op.array).size)
        return []

    _each_lane(op, t, write)


@RULES.of(loop.AllocOp)
def alloc(op: loop.AllocOp, t: Translator) -> Value:
    size, parts = bytes_of(op.result), t.unit.module.parts
    if op.space != "shared":
        return t.code.alloca(size, BUFFER_ALIGNMENT)
    name = f"shared_{len(parts)}"
    parts[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
    return t.code.cast("addrspacecast", Value("ptr addrspace(3)", f"@{name}"), "ptr")


@RULES.of(loop.AtomicOp)
def atomic(op: loop.AtomicOp, t: Translator) -> None:
    element, code = element_of(op.array), t.code
    type = NATIVE_NARROW.get(element.type) or llvm_type(element.part.type)
    count = 2 if element.kind is Kind.COMPLEX else 0

    def combine(k: int, address: Value) -> Values:
        parts = code.cast("bitcast", _lane(t[op.value], k, t), type, count)
        for part in range(count or 1):
            operands = f"{code.offset(address, type, integer(part))}, {_lane(parts, part, t)}"
            ordering = f"{DEVICE_WIDE} monotonic, align {element.part.size}"
            code.effect(type, 0, f"atomicrmw {op.operator} {operands} {ordering}")
        return []

    _each_lane(op, t, combine)


def _swap(t: Translator, address: Value, old: Value, new: Value, order: str) -> tuple[Value, Value]:
    """A compare-and-swap of integers. Gives what it found, and whether that was `old`."""
    record, size = f"{{{old.scalar}, i1}}", int(old.scalar[1:]) // 8
    text = f"cmpxchg {address}, {old}, {new} {DEVICE_WIDE} {order} {order}, align {size}"
    pair = t.code.effect(record, 0, text)
    found = t.code.pure(old.scalar, 0, f"extractvalue {pair}, 0")
    return found, t.code.pure("i1", 0, f"extractvalue {pair}, 1")


@RULES.of(loop.UpdateOp)
def update(op: loop.UpdateOp, t: Translator) -> None:
    """LLVM swaps an element of 8 or 16 bits within the word around it."""
    code, stored, size = t.code, memory.stored_type(element_of(op.array)), element_of(op.array).size
    address, bits = _address(op, t), f"i{8 * size}"

    def attempt(state: Values) -> tuple[Value, Values]:
        old = code.cast("bitcast", state[0], stored)
        (new,) = t.run(op.body, [memory.from_memory(old, llvm_type(op.block.args[0].type), t)])
        new = code.cast("bitcast", code.cast("zext", new, stored), bits)
        found, succeeded = _swap(t, address, state[0], new, "monotonic")
        return code.binary("xor", succeeded, Value("i1", "true")), [found]

    code.repeat([code.load(bits, address, size)], attempt)


@RULES.of(loop.LockedOp)
def locked(op: loop.LockedOp, t: Translator) -> None:
    """The body stands inside the loop, so that a holder never waits for the rest of its warp."""
    code, address, free = t.code, _address(op, t), integer(0, "i32")

    def hold() -> Values:
        t.run(op.body)
        code.line(f"store atomic {free}, {address} {DEVICE_WIDE} release, align 4")
        return []

    def attempt(_: Values) -> tuple[Value, Values]:
        found, succeeded = _swap(t, address, free, integer(1, "i32"), "acquire")
        code.branch(succeeded, hold, list)
        return code.compare("ne", found, free), []

    code.repeat([], attempt)
