"""Rules for buffers, loads and stores."""

from xdsl.ir import SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.lowering.llvm.storage import llvm_type, stored_type
from xhlo.lowering.llvm.text import Value, integer
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()


def from_memory(stored: Value, array: SSAValue, t: Translator) -> Value:
    """An element of `array` as a register holds it. As in NumPy, any byte but 0 is true."""
    if (type := llvm_type(element_of(array).type)) == "i1":
        return t.code.compare("ne", stored, integer(0, "i8"))
    return t.code.cast("trunc", stored, type)


def to_memory(value: Value, array: SSAValue, t: Translator) -> Value:
    return t.code.cast("zext", value, stored_type(element_of(array)))


@RULES.of(loop.LoadOp)
def load(op: loop.LoadOp, t: Translator) -> Value:
    return from_memory(t.access(op.array, op.offset).load(), op.array, t)


@RULES.of(loop.StoreOp)
def store(op: loop.StoreOp, t: Translator) -> None:
    t.access(op.array, op.offset).store(to_memory(t[op.value], op.array, t))


@RULES.of(loop.PrefetchOp)
def prefetch(op: loop.PrefetchOp, t: Translator, bytes_ahead: int = 0) -> None:
    line = t.code.offset(t.address(op.array, op.offset), "i8", integer(bytes_ahead))
    # A line that is to be written must also be taken from the other cores' caches.
    writes = any(isinstance(use.operation, loop.StoreOp) for use in op.array.uses)
    hints = (integer(k, "i32") for k in (int(writes), 3, 1))
    t.code.call("void", 0, "llvm.prefetch.p0", [line, *hints])


@RULES.of(loop.AllocOp)
def alloc(op: loop.AllocOp, t: Translator) -> Value:
    return t.code.alloca(bytes_of(op.result))


@RULES.of(hlo.ConstantOp)
def table(op: hlo.ConstantOp, t: Translator) -> Value:
    return t.unit.module.table(op.array.tobytes())
