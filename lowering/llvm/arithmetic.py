"""Rules for scalar arithmetic. Each works on vectors as it stands."""

import struct
from typing import Any

from xdsl.dialects import arith, complex, func, math
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.elements import BF16, F16
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.text import Function, Value, Values, integer, record_type
from xhlo.lowering.llvm.translator import Lanes, Rules, Translator, llvm_type

RULES = Rules()

BINARY: dict[type[Operation], str] = {
    arith.AddiOp: "add",
    arith.SubiOp: "sub",
    arith.MuliOp: "mul",
    arith.DivSIOp: "sdiv",
    arith.DivUIOp: "udiv",
    arith.RemSIOp: "srem",
    arith.RemUIOp: "urem",
    arith.AndIOp: "and",
    arith.OrIOp: "or",
    arith.XOrIOp: "xor",
    arith.ShLIOp: "shl",
    arith.ShRSIOp: "ashr",
    arith.ShRUIOp: "lshr",
    arith.AddfOp: "fadd",
    arith.SubfOp: "fsub",
    arith.MulfOp: "fmul",
    arith.DivfOp: "fdiv",
}
INTRINSICS: dict[type[Operation], str] = {
    arith.MaxSIOp: "smax",
    arith.MaxUIOp: "umax",
    arith.MinSIOp: "smin",
    arith.MinUIOp: "umin",
    arith.MaximumfOp: "maximum",
    arith.MinimumfOp: "minimum",
    arith.MaxnumfOp: "maxnum",
    arith.MinnumfOp: "minnum",
    math.AbsFOp: "fabs",
    math.SqrtOp: "sqrt",
    math.FloorOp: "floor",
    math.CeilOp: "ceil",
    math.RoundEvenOp: "roundeven",
    math.TruncOp: "trunc",
    math.CopySignOp: "copysign",
    math.FmaOp: "fma",
    math.CtPopOp: "ctpop",
}
CASTS: dict[type[Operation], str] = {
    arith.BitcastOp: "bitcast",
    arith.ExtSIOp: "sext",
    arith.ExtUIOp: "zext",
    arith.TruncIOp: "trunc",
    arith.SIToFPOp: "sitofp",
    arith.UIToFPOp: "uitofp",
    arith.FPToSIOp: "fptosi",
    arith.FPToUIOp: "fptoui",
}
NATIVE_NARROW = {F16.type: "half", BF16.type: "bfloat"}


def _flags(op: Operation) -> str:
    flags = op.properties.get("fastmath")
    if not isinstance(flags, arith.FastMathFlagsAttr):
        return ""
    return "".join(sorted(f" {flag.value}" for flag in flags.data))


@RULES.of(arith.ConstantOp)
def constant(op: arith.ConstantOp, t: Translator) -> Value:
    attribute: Any = op.value
    number, type = attribute.value.data, llvm_type(op.result.type)
    if isinstance(op.value, FloatAttr):
        return Value(type, f"0x{struct.pack('>d', number).hex()}")
    return integer(number, type)


@RULES.of(*BINARY)
def binary(op: Operation, t: Translator) -> Value:
    a, b = op.operands
    return t.code.binary(BINARY[type(op)] + _flags(op), t[a], t[b])


@RULES.of(*INTRINSICS)
def intrinsic(op: Operation, t: Translator) -> Value:
    return t.code.intrinsic(INTRINSICS[type(op)], *(t[operand] for operand in op.operands))


@RULES.of(arith.MaximumfOp, arith.MinimumfOp)
def extremum(op: Operation, t: Translator) -> Value:
    """A plain comparison picks its second operand on a NaN or a tie, so it is made both ways.

    The two picks agree but for those cases, where their bits together give the NaN or the zero.
    """
    code, (a, b) = t.code, (t[operand] for operand in op.operands)
    is_known = not (a.name.startswith("%") and b.name.startswith("%"))
    if t.unit.target.has_quick_maximum or is_known or not (a.lanes or b.lanes):
        return intrinsic(op, t)
    is_maximum, bits = isinstance(op, arith.MaximumfOp), 32 if a.scalar == "float" else 64
    test = "fcmp ogt" if is_maximum else "fcmp olt"
    first, second = (
        code.cast("bitcast", code.select(code.binary(test, x, y, "i1"), x, y), f"i{bits}")
        for x, y in ((a, b), (b, a))
    )
    result = code.binary("or", first, second)
    if is_maximum:
        differing = code.binary("xor", first, second)
        sign = code.binary("and", differing, integer(1 << bits - 1, f"i{bits}"))
        result = code.binary("xor", result, sign)
    return code.cast("bitcast", result, a.scalar)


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


@RULES.of(arith.CmpiOp)
def compare_integers(op: arith.CmpiOp, t: Translator) -> Value:
    test = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
    return t.code.compare(test, t[op.lhs], t[op.rhs])


@RULES.of(arith.CmpfOp)
def compare_floats(op: arith.CmpfOp, t: Translator) -> Value:
    test = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
    return t.code.binary(f"fcmp {test}", t[op.lhs], t[op.rhs], "i1")


@RULES.of(arith.SelectOp)
def select(op: arith.SelectOp, t: Translator) -> Value:
    return t.code.select(*(t[operand] for operand in op.operands))


@RULES.of(complex.CreateOp)
def make_complex(op: Operation, t: Translator) -> Value:
    lanes = max(t[part].lanes for part in op.operands)
    count = lanes or 1
    real, imag = (t.code.splat(t[part], count) for part in op.operands)
    woven = t.code.shuffle(real, (k // 2 + k % 2 * count for k in range(2 * count)), imag)
    return t.code.cast("bitcast", woven, llvm_type(op.results[0].type), lanes)


@RULES.of(complex.ReOp, complex.ImOp)
def complex_part(op: Operation, t: Translator) -> Value:
    z, which = t[op.operands[0]], int(isinstance(op, complex.ImOp))
    maker = op.operands[0].owner
    if isinstance(maker, complex.CreateOp) and maker.operands[which] in t.values:
        return t[maker.operands[which]]
    parts = t.code.cast("bitcast", z, llvm_type(op.results[0].type), 2 * (z.lanes or 1))
    if z.lanes:
        return t.code.shuffle(parts, range(which, parts.lanes, 2))
    return t.code.lane(parts, integer(which))


@RULES.of(loop.IndexOp)
def index(op: loop.IndexOp, t: Translator) -> Value:
    return t.evaluate(op.index[0], llvm_type(op.result.type))


@RULES.of(loop.BoundOp)
def bound(op: loop.BoundOp, t: Translator) -> Value:
    return t[op.value]


@RULES.of(func.CallOp)
def call(op: func.CallOp, t: Translator) -> Values:
    """It runs on inactive lanes too."""
    symbol, code = op.callee.string_value(), t.code
    lanes = max((t[operand].lanes for operand in op.operands), default=0)
    arguments = [code.splat(t[operand], lanes) for operand in op.operands]
    if not lanes or loop.RARE not in t.unit.functions[symbol].attributes:
        return _call_widened(op, t, arguments, lanes)

    def step(k: Value, vectors: Values) -> Values:
        results = _call_widened(op, t, [code.lane(argument, k) for argument in arguments], 0)
        return [
            code.pure(vector.scalar, lanes, f"insertelement {vector}, {result}, {k}")
            for vector, result in zip(vectors, results, strict=True)
        ]

    empty = [Value(llvm_type(type), "zeroinitializer", lanes) for type in op.result_types]
    return code.count(integer(0, "i32"), integer(lanes, "i32"), 1, empty, step, runs=True)


def _call_widened(op: func.CallOp, t: Translator, arguments: Values, lanes: int) -> Values:
    """A scalar function is written once for each number of lanes."""
    symbol = op.callee.string_value()
    name = f"{symbol}_x{lanes}".replace(".", "_")
    results = [Value(llvm_type(type), "", lanes) for type in op.result_types]
    if name not in t.unit.module.parts:
        parameters = [value._replace(name=f"%a{k}") for k, value in enumerate(arguments)]
        signature = ", ".join(map(str, parameters))
        heading = f"internal {record_type(results)} @{name}({signature}) nounwind"
        callee = Translator(t.unit, Function(t.unit.module, name, heading))
        callee.lanes = Lanes(lanes)
        callee.code.give(callee.widened(callee.run(t.unit.functions[symbol].body, parameters)))
    return t.code.call_for(results, name, arguments)
