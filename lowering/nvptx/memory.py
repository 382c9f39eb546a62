"""How a GPU's memory differs: aligned and invariant loads, shared buffers, atomics and locks."""

import math
from collections.abc import Collection, Mapping

from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Atom, Expr, Remainder
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.llvm.memory import from_memory, to_memory
from xhlo.lowering.llvm.storage import NATIVE_NARROW, Access, llvm_type, stored_type
from xhlo.lowering.llvm.text import Function, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.vector.memory import each_lane
from xhlo.lowering.vector.vectorizer import Vectorizer
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, DYNAMIC_SHARED

RULES, VECTOR_RULES = Rules(), Rules()

DEVICE_WIDE = 'syncscope("device")'


class DeviceTranslator(Translator):
    unchanging: Collection[SSAValue] = ()
    """The arrays that nothing writes to while the kernel runs."""

    def callee(self, code: Function) -> Translator:
        return DeviceTranslator(self.unit, code)

    def access(self, array: SSAValue, offset: Expr, multiples: Mapping[Atom, int] = {}) -> Access:
        """Proves what alignment it can, since a GPU's wide loads and stores need it.

        The offset's constant is added last, so that LLVM sees neighbours and joins their accesses.
        """
        element, base = element_of(array), self.address(array, offset - offset.constant)
        terms = {atom: k * multiples.get(atom, 1) for atom, k in offset.terms.items()}
        alignment = math.gcd(math.gcd(*terms.values()) * element.size, BUFFER_ALIGNMENT)
        # A remainder may fill up the other terms, as in `13 * i + 3 * i % 4`.
        while alignment < BUFFER_ALIGNMENT and any(isinstance(x, Remainder) for x in terms):
            if Expr(0, terms) % (2 * alignment // element.size) != ZERO:
                break
            alignment *= 2
        invariant = self[array].name if array in self.unchanging else ""
        return Access(self.code, element, base, alignment, offset.constant, invariant)


@RULES.of(loop.AllocOp)
def alloc(op: loop.AllocOp, t: Translator) -> Value:
    size, parts = bytes_of(op.result), t.unit.module.parts
    if op.space != "shared":
        return t.code.alloca(size, BUFFER_ALIGNMENT)
    if op.offset < 0:
        name = f"shared_{len(parts)}"
        parts[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
    else:
        name = DYNAMIC_SHARED
        parts[name] = f"@{name} = external addrspace(3) global [0 x i8], align 1024"
    start = t.code.cast("addrspacecast", Value("ptr addrspace(3)", f"@{name}"), "ptr")
    return t.code.offset(start, "i8", integer(max(op.offset, 0)))


@RULES.of(loop.CopyAsyncOp)
def copy_async(op: loop.CopyAsyncOp, t: Translator) -> None:
    """Only copies of 16 bytes can pass the L1 cache by."""
    code, size = t.code, op.count * element_of(op.source).size
    source, target = (
        code.cast("addrspacecast", t.access(array, start).address(), f"ptr addrspace({space})")
        for array, start, space in zip((op.source, op.target), op.index, (1, 3), strict=True)
    )
    valid = code.select(t[op.condition], integer(size, "i32"), integer(0, "i32"))
    name = f"llvm.nvvm.cp.async.{'cg' if size == 16 else 'ca'}.shared.global.{size}.s"
    code.call("void", 0, name, [target, source, valid])


@RULES.of(loop.AwaitCopiesOp)
def await_copies(op: loop.AwaitCopiesOp, t: Translator) -> None:
    t.code.call("void", 0, "llvm.nvvm.cp.async.commit.group", [])
    t.code.call("void", 0, "llvm.nvvm.cp.async.wait.group", [integer(op.pending, "i32")])


@RULES.of(loop.AtomicOp)
def atomic(op: loop.AtomicOp, t: Translator) -> None:
    _combine_into(op, t, t.address(op.array, op.offset), t[op.value])


@VECTOR_RULES.of(loop.AtomicOp)
def atomic_in_each_lane(op: loop.AtomicOp, v: Vectorizer) -> None:
    each_lane(op, v, lambda k, at: _combine_into(op, v, at.address(), v.lane(v[op.value], k)))


def _combine_into(op: loop.AtomicOp, t: Translator, address: Value, value: Value) -> None:
    code, element = t.code, element_of(op.array)
    type = NATIVE_NARROW.get(element.type) or llvm_type(element.part.type)
    whole = code.cast("bitcast", value, type, 2 if element.kind is Kind.COMPLEX else 0)
    ordering = f"{DEVICE_WIDE} monotonic, align {element.part.size}"
    for k in range(whole.lanes or 1):
        place = code.offset(address, type, integer(k))
        part = code.lane(whole, integer(k)) if whole.lanes else whole
        code.effect(type, 0, f"atomicrmw {op.operator} {place}, {part} {ordering}")


def _swap(t: Translator, address: Value, old: Value, new: Value, order: str) -> tuple[Value, Value]:
    """A compare-and-swap of integers. Gives what it found, and whether that was `old`."""
    record, size = f"{{{old.scalar}, i1}}", int(old.scalar[1:]) // 8
    text = f"cmpxchg {address}, {old}, {new} {DEVICE_WIDE} {order} {order}, align {size}"
    pair = t.code.effect(record, 0, text)
    found = t.code.pure(old.scalar, 0, f"extractvalue {pair}, 0")
    return found, t.code.pure("i1", 0, f"extractvalue {pair}, 1")


@RULES.of(loop.UpdateOp)
def update(op: loop.UpdateOp, t: Translator) -> None:
    """Repeats a compare-and-swap until it succeeds. LLVM widens one of 8 or 16 bits to a word."""
    code, access = t.code, t.access(op.array, op.offset)
    address, stored, size = access.address(), stored_type(access.element), access.element.size
    bits = f"i{8 * size}"

    def attempt(state: Values) -> tuple[Value, Values]:
        old = code.cast("bitcast", state[0], stored)
        (new,) = t.run(op.body, [from_memory(old, op.array, t)])
        new = code.cast("bitcast", to_memory(new, op.array, t), bits)
        found, succeeded = _swap(t, address, state[0], new, "monotonic")
        return code.binary("xor", succeeded, Value("i1", "true")), [found]

    code.repeat([code.load(bits, address, size)], attempt)


@RULES.of(loop.LockedOp)
def locked(op: loop.LockedOp, t: Translator) -> None:
    """A spin lock. The body is inside the spin, so the holder never waits for its own warp."""
    code, address, free = t.code, t.access(op.array, op.offset).address(), integer(0, "i32")

    def hold() -> Values:
        t.run(op.body)
        code.line(f"store atomic {free}, {address} {DEVICE_WIDE} release, align 4")
        return []

    def attempt(_: Values) -> tuple[Value, Values]:
        found, succeeded = _swap(t, address, free, integer(1, "i32"), "acquire")
        code.branch(succeeded, hold, list)
        return code.compare("ne", found, free), []

    code.repeat([], attempt)
