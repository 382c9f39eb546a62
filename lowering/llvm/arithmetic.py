"""Rules for arithmetic. Most ops are one instruction or one intrinsic, which a table names."""

import struct
from typing import Any

from xdsl.dialects import arith, complex, math
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.ir.places import place_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.machine import has_byte_dots
from xhlo.lowering.llvm.storage import NATIVE_NARROW, llvm_type
from xhlo.lowering.llvm.text import Value, integer
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()


def _named(*same: str, **renamed: str) -> dict[type[Operation], str]:
    """A table from ops of `arith` and `math` to their names in LLVM: the `same`, or `renamed`."""
    ops = {op.name.split(".")[1]: op for op in (*arith.Arith.operations, *math.Math.operations)}
    return {ops[name]: renamed.get(name, name) for name in (*same, *renamed)}


BINARY = (
    _named(addi="add", subi="sub", muli="mul", divsi="sdiv", divui="udiv", remsi="srem")
    | _named(remui="urem", andi="and", ori="or", xori="xor", shli="shl", shrsi="ashr", shrui="lshr")
    | _named(addf="fadd", subf="fsub", mulf="fmul", divf="fdiv")
)
INTRINSICS = (
    _named("ctpop", maxsi="smax", maxui="umax", minsi="smin", minui="umin")
    | _named(maximumf="maximum", minimumf="minimum", maxnumf="maxnum", minnumf="minnum")
    | _named("sqrt", "floor", "ceil", "roundeven", "trunc", "copysign", "fma", absf="fabs")
)
RESIZES = _named(extsi="sext", extui="zext", trunci="trunc")
CASTS = RESIZES | _named("bitcast", "sitofp", "uitofp", "fptosi", "fptoui")


def _flags(op: Operation) -> str:
    flags = op.properties.get("fastmath")
    if not isinstance(flags, arith.FastMathFlagsAttr):
        return ""
    return "".join(sorted([f" {flag}" for flag in flags.data]))


@RULES.of(arith.ConstantOp)
def constant(op: arith.ConstantOp, t: Translator) -> Value:
    attribute: Any = op.value
    number, type = attribute.value.data, llvm_type(op.result.type)
    if isinstance(op.value, FloatAttr):
        return Value(type, f"0x{struct.pack('>d', number).hex()}")
    return integer(number, type)


def _operands(op: Operation, t: Translator) -> list[Value]:
    """The operands, with a scalar for each one-lane vector of integers of under a byte.

    LLVM 22 may compute on such a vector in a whole byte, without extending its sign.
    """
    return [
        t.code.lane(x, integer(0)) if x.lanes == 1 and x.scalar in ("i2", "i4", "i6") else x
        for x in map(t.values.__getitem__, op.operands)
    ]


@RULES.of(*BINARY)
def binary(op: Operation, t: Translator) -> Value:
    a, b = _operands(op, t)
    return t.code.binary(BINARY[type(op)] + _flags(op), a, b)


@RULES.of(*INTRINSICS)
def intrinsic(op: Operation, t: Translator) -> Value:
    return t.code.intrinsic(INTRINSICS[type(op)], *_operands(op, t))


@RULES.of(*CASTS)
def cast(op: Operation, t: Translator) -> Value:
    return t.code.cast(CASTS[type(op)], t[op.operands[0]], llvm_type(op.results[0].type))


@RULES.of(arith.ExtFOp, arith.TruncFOp)
def resize_float(op: Operation, t: Translator) -> Value:
    old, new = (NATIVE_NARROW.get(v.type) or llvm_type(v.type) for v in (*op.operands, *op.results))
    if "i" in (old[0], new[0]):
        raise InvalidProgramError("loop-legalize-types must run first", place_of(op))
    value = t.code.cast("bitcast", t[op.operands[0]], old)
    if new == "half" and not t.unit.target.is_gpu:
        # LLVM may join two narrowings into one from f64: another rounding, and a call of libgcc.
        value = t.code.intrinsic("arithmetic.fence", value)
    value = t.code.cast("fpext" if isinstance(op, arith.ExtFOp) else "fptrunc", value, new)
    return t.code.cast("bitcast", value, llvm_type(op.results[0].type))


@RULES.of(arith.NegfOp)
def negate(op: arith.NegfOp, t: Translator) -> Value:
    x = t[op.operand]
    return t.code.pure(x.scalar, x.lanes, f"fneg {x}")


@RULES.of(math.CountLeadingZerosOp)
def count_leading_zeros(op: Operation, t: Translator) -> Value:
    x = t[op.operands[0]]
    return t.code.call(x.scalar, x.lanes, f"llvm.ctlz.{x.suffix}", [x, Value("i1", "false")])


@RULES.of(arith.CmpiOp, arith.CmpfOp)
def compare(op: arith.CmpiOp | arith.CmpfOp, t: Translator) -> Value:
    is_float = isinstance(op, arith.CmpfOp)
    tests = arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS
    opcode = f"{'fcmp' if is_float else 'icmp'} {tests[op.predicate.value.data]}"
    return t.code.binary(opcode, t[op.lhs], t[op.rhs], "i1")


@RULES.of(arith.SelectOp)
def select(op: arith.SelectOp, t: Translator) -> Value:
    return t.code.select(*(t[operand] for operand in op.operands))


@RULES.of(complex.CreateOp)
def make_complex(op: Operation, t: Translator) -> Value:
    pair = t.code.concatenate([t.code.vector([t[part]]) for part in op.operands])
    return t.code.cast("bitcast", pair, llvm_type(op.results[0].type), 0)


def known_part(op: Operation, t: Translator) -> Value | None:
    """The part that `complex.re` or `complex.im` asks for, if the number was just made from it."""
    maker, which = op.operands[0].owner, isinstance(op, complex.ImOp)
    return t.values.get(maker.operands[which]) if isinstance(maker, complex.CreateOp) else None


@RULES.of(complex.ReOp, complex.ImOp)
def complex_part(op: Operation, t: Translator) -> Value:
    if part := known_part(op, t):
        return part
    pair = t.code.cast("bitcast", t[op.operands[0]], llvm_type(op.results[0].type), 2)
    return t.code.lane(pair, integer(isinstance(op, complex.ImOp)))


@RULES.of(loop.DotOp)
def dot(op: loop.DotOp, t: Translator) -> Value:
    """LLVM finds x86's instructions in the plain form, but not NEON's."""
    code, fields = t.code, op.fields
    a, b, total = code.alike(*(t[operand] for operand in op.operands))
    count = max(total.lanes, 1) * fields
    a, b = (code.cast("bitcast", word, f"i{32 // fields}", count) for word in (a, b))
    if total.lanes == fields == 4 and has_byte_dots(t.unit.target):
        return code.call("i32", 4, "llvm.aarch64.neon.sdot.v4i32.v16i8", [total, a, b])
    terms = code.binary("mul", code.resize(a, "i32"), code.resize(b, "i32"))
    first, *others = (code.shuffle(terms, range(k, count, fields)) for k in range(fields))
    for other in others:
        first = code.binary("add", first, other)
    return code.binary("add", total, code.cast("bitcast", first, "i32", total.lanes))


@RULES.of(loop.IndexOp)
def index(op: loop.IndexOp, t: Translator) -> Value:
    return t.evaluate(op.index[0], llvm_type(op.result.type))


@RULES.of(loop.BoundOp)
def bound(op: loop.BoundOp, t: Translator) -> Value:
    return t[op.value]
