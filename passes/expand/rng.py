"""Expands `hlo.rng` into a counter-based generator and arithmetic."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.types.arrays import Dims, shape_of, tensor
from xhlo.dialects.types.elements import F32, F64, U32, U64, Element, Kind
from xhlo.passes.expand.rule import Expansion
from xhlo.runtime.externs import RNG_STATE


class ExpandRngPass(Expansion):
    """Expands `rng` into draws from Philox, keyed by the seed, with a stream for each execution.

    rng(a, b)   becomes   a * (1 - u) + b * u,   u = rng_bit_generator(xhlo.rng_state) / 2^32
    """

    name = "hlo-expand-rng"
    kind = hlo.RngOp

    def rule(self, op: hlo.RngOp, a: Tensor, b: Tensor) -> Tensor:
        shape, element = shape_of(op.result), a.element
        if element.kind is not Kind.FLOAT:
            return _uniform_integers(shape, a.convert(U64), b.convert(U64)).convert(element)
        real, word, digits = (F64, U64, 53) if element is F64 else (F32, U32, 24)
        step = 2.0**-digits
        u = (_fresh_bits(a.builder, shape, word) >> word.bits - digits).convert(real) * step
        x, y = a.convert(real), b.convert(real)
        if op.distribution == "normal":
            # The half step keeps the argument inside (-1, 1), and symmetric.
            return (x + y * math.sqrt(2) * (u * 2 - 1 + step).apply(hlo.ErfInvOp)).convert(element)
        # What rounds up to b wraps around to a, to which nothing can round up.
        value = (x * (1 - u) + y * u).convert(element)
        return value.where((value >= a) & (value < b), a)


def _uniform_integers(shape: Dims, a: Tensor, b: Tensor) -> Tensor:
    """a + floor(u * (b - a)). With 128 bits in u, no range has a bias above 2^-64."""
    words, span = _fresh_bits(a.builder, (*shape, 2), U64), b - a
    low, high = words[..., 0], words[..., 1]
    middle = high * span
    carry = middle + low.apply(hlo.MulhiOp, span) < middle
    return a + high.apply(hlo.MulhiOp, span) + carry.convert(U64)


def _fresh_bits(builder: Builder, shape: Dims, word: Element) -> Tensor:
    (drawn,) = builder.emit(
        hlo.CustomCallOp, types=[tensor([2], U64)], target=RNG_STATE, has_side_effect=True
    )
    state = concatenate([drawn[:1], builder.constant([0], U64), drawn[1:]], 0)
    types = [state.value.type, tensor(shape, word)]
    return builder.emit(hlo.RngBitGeneratorOp, state, types=types, algorithm="philox")[1]
