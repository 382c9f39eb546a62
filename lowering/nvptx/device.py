"""Rules for what only a GPU has: the grid, barriers, shuffles, routines and NVIDIA's libdevice."""

import hashlib

from xdsl.dialects import math
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.llvm import control, functions
from xhlo.lowering.llvm.host import KERNEL_RULES
from xhlo.lowering.llvm.storage import SAME_BITS
from xhlo.lowering.llvm.text import Function, Value, Values, integer, record_type
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.nvptx import arithmetic, fragments, memory
from xhlo.lowering.vector.rules import vectorizing
from xhlo.lowering.vector.vectorizer import Vectorizer
from xhlo.runtime.cuda.abi import POLL_MARK

RULES = Rules(KERNEL_RULES | arithmetic.RULES | fragments.RULES | memory.RULES)
VECTOR_RULES = Rules(memory.VECTOR_RULES | arithmetic.VECTOR_RULES)

REGISTERS = {"block": "ctaid", "thread": "tid"}

_CIRCULAR = "sin", "cos", "tan", "asin", "acos", "atan", "atan2"
_HYPERBOLIC = "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"
_OTHERS = "exp", "expm1", "log", "log1p", "rsqrt", "cbrt", "erf"
LIBDEVICE = {f"math.{name}": name for name in (*_CIRCULAR, *_HYPERBOLIC, *_OTHERS)}
LIBDEVICE["math.powf"] = "pow"
LIBDEVICE_OPS = [op for op in math.Math.operations if op.name in LIBDEVICE]


@RULES.of(loop.ForOp)
def for_loop(op: loop.ForOp, t: Translator) -> Values:
    if op.kind not in REGISTERS:
        return control.for_loop(op, t)
    register = f"llvm.nvvm.read.ptx.sreg.{REGISTERS[op.kind]}.x"
    number = t.code.call("i32", 0, register, [], f", !range !{{i32 0, i32 {op.trip_count}}}")
    return t.run(op.body, [number])


@RULES.of(loop.BarrierOp)
def barrier(op: loop.BarrierOp, t: Translator) -> None:
    if op.for_groups and t.unit.target.has_warp_groups:
        t.code.call("void", 0, "llvm.nvvm.fence.proxy.async.shared_cta", [])
    t.code.call("void", 0, "llvm.nvvm.barrier.cta.sync.aligned.all", [integer(0, "i32")])


@RULES.of(loop.WarpBarrierOp)
def warp_barrier(op: loop.WarpBarrierOp, t: Translator) -> None:
    t.code.call("void", 0, "llvm.nvvm.bar.warp.sync", [integer(-1, "i32")])


@RULES.of(loop.BallotOp)
def ballot(op: loop.BallotOp, t: Translator) -> Value:
    return t.code.call("i32", 0, "llvm.nvvm.vote.ballot.sync", [integer(-1, "i32"), t[op.vote]])


@RULES.of(loop.PollOp)
def poll(op: loop.PollOp, t: Translator) -> None:
    """A GPU cannot be interrupted, but its simulator can. This mark becomes no instruction."""
    t.code.call("void", 0, POLL_MARK, [])


@RULES.of(loop.ShuffleOp)
def shuffle(op: loop.ShuffleOp, t: Translator) -> Value:
    """The instruction moves 32 bits, so a value goes as that many words as it needs."""
    code, value = t.code, t[op.value]
    bits = int(SAME_BITS.get(value.scalar, value.scalar)[1:])
    count = ceil_div(bits, 32)
    padded = code.cast("zext", code.cast("bitcast", value, f"i{bits}"), f"i{32 * count}")
    words = code.cast("bitcast", padded, "i32", count)
    everyone, edge = integer(-1, "i32"), integer(0 if op.mode == "up" else 31, "i32")
    name, rest = f"llvm.nvvm.shfl.sync.{op.mode}.i32", (t[op.distance], edge)
    parts = (code.lane(words, integer(k)) for k in range(count))
    moved = [code.call("i32", 0, name, [everyone, part, *rest]) for part in parts]
    padded = code.cast("bitcast", code.vector(moved), padded.scalar, 0)
    return code.cast("bitcast", code.cast("trunc", padded, f"i{bits}"), value.scalar)


@RULES.of(*LIBDEVICE_OPS)
def libdevice(op: Operation, t: Translator, operands: Values = ()) -> Value:
    """A call of NVIDIA's math library. It is pure, so that the stages of a row fusion share it."""
    operands = operands or [t[operand] for operand in op.operands]
    type = operands[0].scalar
    name = f"__nv_{LIBDEVICE[op.name]}{'f' * (type == 'float')}"
    t.unit.module.parts[name] = f"declare {type} @{name}({', '.join([type] * len(operands))})"
    return t.code.pure(type, 0, f"call {type} @{name}({', '.join(map(str, operands))})")


@VECTOR_RULES.of(*LIBDEVICE_OPS)
def libdevice_in_each_lane(op: Operation, v: Vectorizer) -> Value:
    operands = v.code.alike(*(v[operand] for operand in op.operands))
    each = [libdevice(op, v, [v.lane(x, k) for x in operands]) for k in range(operands[0].lanes)]
    return v.code.vector(each) if each else libdevice(op, v)


@RULES.of(loop.RoutineOp)
def routine(op: loop.RoutineOp, t: Translator) -> Values:
    """Writes a device function. It is named after its code, so that equal ones are kept once."""
    own, parts = [t[value] for value in op.operands], t.unit.module.parts
    if isinstance(t, Vectorizer) and t.mask:
        return t.run(op.body, own)
    code = Function(t.unit.module, "routine", "")
    arguments, results = functions.outline(op.body, own, t, code)
    code.give(results)
    parameters = functions.parameters_for(arguments)
    text = ", ".join(map(str, parameters)) + str(code)
    name = f"routine_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    code.heading = functions.heading(record_type(results), name, parameters)
    parts.setdefault(name, parts.pop("routine"))
    return t.code.call_for(results, name, arguments)


DEVICE_RULES = vectorizing(RULES, VECTOR_RULES)
