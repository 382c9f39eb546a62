"""Expands ThreeFry and Philox (Salmon et al., 2011) into integer arithmetic, with XLA's bits."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import U32, U64, Element, unsigned
from xhlo.passes.expand.rule import Expansion


class ExpandRngBitGeneratorPass(Expansion):
    """Expands `rng_bit_generator` into element-wise ops that encrypt counters.

    The state is a key and then a counter, in 64-bit words.

    rng_bit_generator(key, counter)   becomes   (key, counter + n), cipher(key, counter + iota(n))
    """

    name = "hlo-expand-rng-bit-generator"
    kind = hlo.RngBitGeneratorOp

    def rule(self, op: hlo.RngBitGeneratorOp, given: Tensor) -> list[Tensor]:
        shape, element = shape_of(op.bits), element_of(op.bits)
        state = given
        if given.element is U32:
            state = given.reshape(given.shape[0] // 2, 2).bitcast_convert(U64)
        generator = _three_fry if op.algorithm == "three_fry" else _philox
        after, words = generator(state, shape or (1,), U64 if element.bits == 64 else U32)
        return [
            after.bitcast_convert(given.element).reshape(*given.shape),
            words.reshape(*shape).convert(unsigned(element.bits)).bitcast_convert(element),
        ]


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.convert(U32), (x >> 32).convert(U32)


def _joined(low: Tensor, high: Tensor) -> Tensor:
    return low.convert(U64) | high.convert(U64) << 32


def _interleaved(parts: list[Tensor], d: int, size: int) -> Tensor:
    """The first `size` elements along dimension `d`, taken from each part in turn."""
    shape, leading = list(parts[0].shape), [slice(None)] * d
    shape[d] *= len(parts)
    stacked = concatenate([part[*leading, :, None] for part in parts], d + 1)
    return stacked.reshape(*shape)[*leading, :size]


def _three_fry(state: Tensor, shape: Dims, word: Element) -> tuple[Tensor, Tensor]:
    """A counter gives one 64-bit word, or two neighbours along an even or the longest dimension."""
    d = next((d for d, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
    blocks = shape if word is U64 else (*shape[:d], (shape[d] + 1) // 2, *shape[d + 1 :])
    count = math.prod(blocks)
    k0, k1 = _halves(state[0])
    keys = k0, k1, k0 ^ k1 ^ 0x1BD11BDA
    x, y = _halves(state[1] + state.builder.iota(count, U64).reshape(*blocks))
    x, y = x + k0, y + k1
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x += y
            y = x ^ (y << rotation | y >> 32 - rotation)
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    after = state + [0, count, 0][: state.shape[0]]
    return after, _joined(x, y) if word is U64 else _interleaved([x, y], d, shape[d])


def _philox(state: Tensor, shape: Dims, word: Element) -> tuple[Tensor, Tensor]:
    """A counter has 128 bits. If the state is too short for that, the key is its top half."""

    def counter(step: Tensor | int) -> tuple[Tensor, Tensor]:
        low = state[1] + step
        return low, state[2 % state.shape[0]] + (low < state[1]).convert(U64)

    count = ceil_div(math.prod(shape) * word.bits, 128)
    k0, k1 = _halves(state[0])
    (a, b), (c, d) = map(_halves, counter(state.builder.iota(count, U64)))
    for _ in range(10):
        low_a, high_a = _halves(a.convert(U64) * 0xD2511F53)
        low_c, high_c = _halves(c.convert(U64) * 0xCD9E8D57)
        a, b, c, d = high_c ^ b ^ k0, low_c, high_a ^ d ^ k1, low_a
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    after = concatenate([x[None] for x in (state[0], *counter(count))][: state.shape[0]], 0)
    words = [_joined(a, b), _joined(c, d)] if word is U64 else [a, b, c, d]
    return after, _interleaved(words, 0, math.prod(shape))
