"""Rules for the arithmetic that LLVM or the assembler would make slow."""

import struct
from functools import partial, reduce

from xdsl.dialects import arith

from xhlo.dialects.types.elements import BF16
from xhlo.lowering.llvm import arithmetic
from xhlo.lowering.llvm.text import Value, integer
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.vector.vectorizer import Vectorizer
from xhlo.runtime.cuda.abi import DYNAMIC_SHARED

RULES, VECTOR_RULES = Rules(), Rules()

DIVISORS, LEAST_QUOTIENT = (2.0**-10, 2.0**100), 2.0**-90
"""Within these, no step of a division underflows."""


def _number(value: float) -> Value:
    return Value("float", f"0x{struct.pack('>d', value).hex()}")


@RULES.of(arith.TruncFOp)
@VECTOR_RULES.of(arith.TruncFOp)
def narrow(op: arith.TruncFOp, t: Translator) -> Value:
    """The conversion of two f32 to bf16 is four times as fast as that of one."""
    code, x = t.code, t[op.input]
    if (x.scalar, op.result.type) != ("float", BF16.type):
        return arithmetic.resize_float(op, t)
    parts = [code.lane(x, integer(k)) for k in range(x.lanes)] or [x]
    pairs: list[Value] = []
    for low, high in zip(parts[::2], [*parts[1::2], _number(0)], strict=False):
        pair = code.call("bfloat", 2, "llvm.nvvm.ff2bf16x2.rn", [high, low])
        pairs.append(code.cast("bitcast", pair, "i16"))
    whole = code.concatenate(pairs)
    return code.shuffle(whole, range(x.lanes)) if x.lanes else code.lane(whole, integer(0))


@VECTOR_RULES.of(arith.DivfOp)
def divide(op: arith.DivfOp, v: Vectorizer) -> Value:
    """The steps by which the assembler divides with correct rounding, under one test for all lanes.

    Its own test is a branch for each lane, which keeps their work from overlapping and their
    reciprocal from being shared, and it calls a slow routine for each zero, as under a mask.
    """
    code, a, b = v.code, v[op.lhs], v[op.rhs]
    # Only kernels with products have dynamic shared memory. The others wait for memory anyway.
    if DYNAMIC_SHARED not in v.unit.module.parts or a.lanes < 4 or a.scalar != "float" or v.mask:
        return arithmetic.binary(op, v)
    fma = partial(code.intrinsic, "fma")

    def minus(x: Value) -> Value:
        return code.pure(x.scalar, x.lanes, f"fneg {x}")

    def holds(x: Value, test: str, limit: float) -> Value:
        return code.binary(f"fcmp {test}", x, _number(limit), "i1")

    divisors = [v.lane(b, k) for k in range(b.lanes or 1)]
    guesses = [code.call("float", 0, "llvm.nvvm.rcp.approx.ftz.f", [x]) for x in divisors]
    guess = code.vector(guesses) if b.lanes else guesses[0]
    reciprocal = fma(guess, fma(minus(b), guess, _number(1)), guess)
    first = code.binary("fmul", a, reciprocal)
    # With these signs, and a divisor that is positive, a zero keeps its own.
    quotient = fma(minus(fma(first, b, minus(a))), reciprocal, first)
    tests = [
        holds(x, *bound) for x in divisors for bound in zip(("oge", "ole"), DIVISORS, strict=True)
    ]
    for k in range(a.lanes):
        # After an overflow, the quotient is a NaN.
        is_large = holds(code.intrinsic("fabs", v.lane(quotient, k)), "oge", LEAST_QUOTIENT)
        tests.append(code.binary("or", is_large, holds(v.lane(a, k), "oeq", 0)))
    is_wrong = code.binary("xor", reduce(partial(code.binary, "and"), tests), Value("i1", "true"))
    plain = partial(arithmetic.binary, op, v)
    return code.branch(is_wrong, lambda: [plain()], lambda: [quotient], is_rare=True)[0]
