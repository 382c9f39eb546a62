"""Rules for the few ops that take other instructions on vectors. Some operand is always varying."""

from xdsl.dialects import arith, complex, func
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.lowering.llvm import arithmetic, functions
from xhlo.lowering.llvm.storage import SAME_BITS, llvm_type
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules
from xhlo.lowering.vector.vectorizer import Vectorizer

RULES = Rules()


@RULES.of(arith.MaximumfOp, arith.MinimumfOp)
def extremum(op: Operation, v: Vectorizer) -> Value:
    """IEEE 754's maximum or minimum, from x86's, which picks its second operand on a NaN or a tie.

    That is applied both ways round. Where the picks differ, their bits give the NaN or the zero.
    """
    code, (a, b) = v.code, (v[operand] for operand in op.operands)
    if v.unit.target.has_quick_maximum or not (a.name.startswith("%") and b.name.startswith("%")):
        return arithmetic.intrinsic(op, v)
    is_maximum, bits = isinstance(op, arith.MaximumfOp), SAME_BITS[a.scalar]
    test = "fcmp ogt" if is_maximum else "fcmp olt"
    first, second = (
        code.cast("bitcast", code.select(code.binary(test, x, y, "i1"), x, y), bits)
        for x, y in ((a, b), (b, a))
    )
    result = code.binary("or", first, second)
    if is_maximum:
        differing = code.binary("xor", first, second)
        sign = code.binary("and", differing, integer(1 << int(bits[1:]) - 1, bits))
        result = code.binary("xor", result, sign)
    return code.cast("bitcast", result, a.scalar)


@RULES.of(complex.CreateOp)
def make_complex(op: Operation, v: Vectorizer) -> Value:
    real, imag = v.carried([v[part] for part in op.operands])
    pairs = v.code.shuffle(real, (k // 2 + k % 2 * v.lanes for k in range(2 * v.lanes)), imag)
    return v.code.cast("bitcast", pairs, llvm_type(op.results[0].type), v.lanes)


@RULES.of(complex.ReOp, complex.ImOp)
def complex_part(op: Operation, v: Vectorizer) -> Value:
    if part := arithmetic.known_part(op, v):
        return part
    pairs = v.code.cast("bitcast", v[op.operands[0]], llvm_type(op.results[0].type), 2 * v.lanes)
    return v.code.shuffle(pairs, range(isinstance(op, complex.ImOp), pairs.lanes, 2))


@RULES.of(func.CallOp)
def call(op: func.CallOp, v: Vectorizer) -> Values:
    """Calls a widened copy of the function, on inactive lanes too, or a rare one lane by lane."""
    if loop.RARE not in v.unit.functions[op.callee.string_value()].attributes:
        return functions.call(op, v)
    code, arguments = v.code, v.carried([v[operand] for operand in op.operands])

    def step(k: Value, vectors: Values) -> Values:
        results = functions.call(op, v.scalar, [code.lane(argument, k) for argument in arguments])
        return [
            code.pure(vector.scalar, v.lanes, f"insertelement {vector}, {result}, {k}")
            for vector, result in zip(vectors, results, strict=True)
        ]

    empty = [Value(llvm_type(type), "zeroinitializer", v.lanes) for type in op.result_types]
    return code.count(integer(0, "i32"), integer(v.lanes, "i32"), 1, empty, step, runs=True)
