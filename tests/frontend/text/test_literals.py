"""Literals are read exactly, and written so that they read back."""

from decimal import Decimal, getcontext

import numpy as np
import pytest

from xhlo.dialects.types.elements import BY_NAME, C64, F32, Kind
from xhlo.frontend.text.literals import read_literal, write_literal

NARROW = [element for element in BY_NAME.values() if element.bits <= 16]


def every_value(element):
    return np.arange(1 << element.bits).astype(f"u{element.size}").view(element.dtype)


@pytest.mark.parametrize("element", NARROW, ids=str)
def test_every_bit_pattern_reads_back(element):
    values = every_value(element)
    back = read_literal(write_literal(values, element), values.shape, element)
    assert back.tobytes() == values.tobytes()


@pytest.mark.parametrize("name", ["s32", "u32", "s64", "u64", "f32", "f64", "c64", "c128"])
def test_random_bit_patterns_read_back(name):
    element = BY_NAME[name]
    data = np.random.default_rng(0).bytes(3000 * element.size)
    text = write_literal(np.frombuffer(data, element.dtype).reshape(10, 3, 100), element)
    assert read_literal(text, (10, 3, 100), element).tobytes() == data


@pytest.mark.parametrize("element", [e for e in (*NARROW, F32) if e.kind is Kind.FLOAT], ids=str)
def test_a_decimal_beside_a_tie_is_rounded_once(element):
    getcontext().prec = 200
    one = int(np.ones((), element.dtype).view(f"u{element.size}"))
    for bits in (1, 2, one, one + 1):
        pair = np.array([bits, bits + 1], f"u{element.size}").view(element.dtype)
        tie = sum(Decimal(float(value)) for value in pair) / 2
        text = f"{{{tie * (1 - Decimal('1e-30'))}, {tie * (1 + Decimal('1e-30'))}}}"
        assert read_literal(text, (2,), element).tobytes() == pair.tobytes()


def test_a_tie_goes_to_even():
    assert read_literal("{16777217, 16777219}", (2,), F32).tolist() == [16777216, 16777220]


def test_a_literal_longer_than_one_piece():
    text = "{" + ", ".join(f"({k}, -0.25)" for k in range(100_000)) + "}"
    assert np.array_equal(read_literal(text, (100_000,), C64), np.arange(100_000) - 0.25j)
