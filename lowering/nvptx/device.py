"""Rules for what only a GPU has: the grid, barriers, shuffles and NVIDIA's math library."""

from xdsl.dialects import math
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.llvm import control
from xhlo.lowering.llvm.host import KERNEL_RULES
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.nvptx import fragments, memory, routines
from xhlo.runtime.cuda.abi import POLL_MARK

RULES = Rules(KERNEL_RULES | fragments.RULES | memory.RULES | routines.RULES)

REGISTERS = {"block": "ctaid", "thread": "tid"}

_CIRCULAR = "sin", "cos", "tan", "asin", "acos", "atan", "atan2"
_HYPERBOLIC = "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"
_OTHERS = "exp", "expm1", "log", "log1p", "rsqrt", "cbrt", "erf"
LIBDEVICE = {f"math.{name}": name for name in (*_CIRCULAR, *_HYPERBOLIC, *_OTHERS)}
LIBDEVICE["math.powf"] = "pow"


@RULES.of(loop.ForOp)
def for_loop(op: loop.ForOp, t: Translator) -> Values:
    if op.kind not in REGISTERS:
        return control.for_loop(op, t)
    register = f"llvm.nvvm.read.ptx.sreg.{REGISTERS[op.kind]}.x"
    number = t.code.call("i32", 0, register, [], f", !range !{{i32 0, i32 {op.trip_count}}}")
    return t.run(op.body, [number])


@RULES.of(loop.BarrierOp)
def barrier(op: loop.BarrierOp, t: Translator) -> None:
    t.code.call("void", 0, "llvm.nvvm.barrier.cta.sync.aligned.all", [integer(0, "i32")])


@RULES.of(loop.PollOp)
def poll(op: loop.PollOp, t: Translator) -> None:
    """A GPU cannot be interrupted, but its simulator can. This mark becomes no instruction."""
    t.code.call("void", 0, POLL_MARK, [])


@RULES.of(loop.ShuffleOp)
def shuffle(op: loop.ShuffleOp, t: Translator) -> Value:
    """The instruction moves 32 bits, so a value goes as that many words as it needs."""
    code, value = t.code, t[op.value]
    bits = {"float": 32, "double": 64}.get(value.scalar) or int(value.scalar[1:])
    count = ceil_div(bits, 32)
    padded = code.cast("zext", code.cast("bitcast", value, f"i{bits}"), f"i{32 * count}")
    words = code.cast("bitcast", padded, "i32", count)
    everyone, edge = integer(-1, "i32"), integer(0 if op.mode == "up" else 31, "i32")
    moved = [
        code.call(
            "i32",
            0,
            f"llvm.nvvm.shfl.sync.{op.mode}.i32",
            [everyone, code.lane(words, integer(k)), t[op.distance], edge],
        )
        for k in range(count)
    ]
    padded = code.cast("bitcast", code.vector(moved), padded.scalar, 0)
    return code.cast("bitcast", code.cast("trunc", padded, f"i{bits}"), value.scalar)


@RULES.of(*(op for op in math.Math.operations if op.name in LIBDEVICE))
def libdevice(op: Operation, t: Translator) -> Value:
    """The calls are pure, so that the stages of a row fusion share them."""
    code = t.code
    operands = code.alike(*(t[operand] for operand in op.operands))
    type, lanes = operands[0].scalar, operands[0].lanes
    name = f"__nv_{LIBDEVICE[op.name]}{'f' * (type == 'float')}"
    t.unit.module.parts[name] = f"declare {type} @{name}({', '.join([type] * len(operands))})"

    def apply(arguments: Values) -> Value:
        return code.pure(type, 0, f"call {type} @{name}({', '.join(map(str, arguments))})")

    if not lanes:
        return apply(operands)
    return code.vector([apply([code.lane(x, integer(k)) for x in operands]) for k in range(lanes)])
