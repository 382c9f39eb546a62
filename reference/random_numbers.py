"""Counter-based generators (Salmon et al., 2011), laid out as XLA does, and distributions."""

import math

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.elements import F32, F64, U32, U64, Element, Kind, unsigned
from xhlo.reference.conversion import convert, reinterpret, wide
from xhlo.reference.meaning import Array, meaning
from xhlo.reference.special import erf_inv


def _halves(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _three_fry(key: Array, counters: Array) -> Array:
    """Threefry-2x32 with 20 rounds: two words for each counter, in a new last dimension."""
    k0, k1 = _halves(key)
    keys = k0, k1, k0 ^ k1 ^ 0x1BD11BDA
    x, y = _halves(counters)
    x, y = x + k0, y + k1
    for injection in range(1, 6):
        for distance in (13, 15, 26, 6) if injection % 2 else (17, 29, 16, 24):
            x = x + y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x, y = x + keys[injection % 3], y + keys[(injection + 1) % 3] + injection
    return np.stack([x, y], -1)


def _philox(key: Array, low: Array, high: Array) -> Array:
    """Philox-4x32 with 10 rounds: four words for each counter, in a new last dimension."""
    (k0, k1), (a, b), (c, d) = _halves(key), _halves(low), _halves(high)
    for _ in range(10):
        low_a, high_a = _halves(a.astype(np.uint64) * 0xD2511F53)
        low_c, high_c = _halves(c.astype(np.uint64) * 0xCD9E8D57)
        a, b, c, d = high_c ^ b ^ k0, low_c, high_a ^ d ^ k1, low_a
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return np.stack([a, b, c, d], -1)


def _three_fry_words(state: Array, shape: Dims, word: Element) -> tuple[Array, Array]:
    """The next state, and words in row-major order.

    The two 32-bit words of a counter are neighbours along the first even or else longest dimension.
    """
    shape, after = shape or (1,), state.copy()
    split = next((d for d, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
    blocks = [(n + 1) // 2 if d == split and word is U32 else n for d, n in enumerate(shape)]
    counters = state[1] + np.arange(math.prod(blocks), dtype=np.uint64).reshape(blocks)
    after[1] += counters.size
    words = _three_fry(state[:1], counters)
    if word is U64:
        return after, reinterpret(words, U64)
    blocks[split] *= 2
    words = np.moveaxis(words, -1, split + 1).reshape(blocks)
    return after, words.take(np.arange(shape[split]), split)


def _philox_words(state: Array, shape: Dims, word: Element) -> tuple[Array, Array]:
    """As `_three_fry_words`. If the state has two words, the key is also the counter's top half."""
    count = math.prod(shape)
    blocks = (count * word.bits + 127) // 128
    low = state[1] + np.arange(blocks + 1, dtype=np.uint64)  # The last one is the next state's.
    high = state[2 % len(state)] + (low < state[1])
    words = reinterpret(_philox(state[:1], low[:-1], high[:-1]), word)
    return np.array([state[0], low[-1], high[-1]][: len(state)]), words[:count]


@meaning(hlo.RngBitGeneratorOp)
def rng_bit_generator(op: hlo.RngBitGeneratorOp, state: Array) -> list[Array]:
    shape, element = shape_of(op.bits), element_of(op.bits)
    generate = _three_fry_words if op.algorithm == "three_fry" else _philox_words
    after, words = generate(reinterpret(state, U64), shape, U64 if element.bits == 64 else U32)
    bits = reinterpret(convert(words, unsigned(element.bits)), element)
    return [reinterpret(after, element_of(op.state)), bits.reshape(shape)]


def draw(op: hlo.RngOp, seed_and_counter: Array, a: Array, b: Array) -> Array:
    """The meaning of `hlo.rng`. Each execution has a Philox stream of its own."""
    shape, element = shape_of(op.result), element_of(op.result)
    state = np.insert(seed_and_counter, 1, 0)
    if element.kind is not Kind.FLOAT:
        # A fraction of 128 bits scales to any range without a bias that could be seen.
        words = _philox_words(state, (*shape, 2), U64)[1].astype(object)
        low, span = int(a), (int(b) - int(a)) % 2**64
        fractions = (words[1::2] << 64) | words[::2]
        values = (low + ((fractions * span) >> 128)) % 2**64
        return convert(values.astype(np.uint64), element).reshape(shape)

    real, word, digits = (F64, U64, 53) if element is F64 else (F32, U32, 24)
    words = _philox_words(state, shape, word)[1].reshape(shape)
    u = convert(words >> (word.bits - digits), real) * 2.0**-digits
    a, b = convert(a, real), convert(b, real)
    if op.distribution == "normal":
        centred = wide(np.asarray(u * 2 - 1 + 2.0**-digits))
        return convert(a + b * math.sqrt(2) * convert(erf_inv(centred), real), element)
    value = convert(a * (1 - u) + b * u, element)
    rounded = convert(value, real)
    return np.where((a <= rounded) & (rounded < b), value, convert(a, element))
