"""Runs two modules on the limits and the special values of their types, and compares bits."""

from itertools import product
from math import inf, nan

import numpy as np

import xhlo
from xhlo.extend import Kind, element_of, hlo, shape_of

FLOATS = [0.0, -0.0, 1, -1, inf, -inf, nan, 2, 0.5, 3, -2.5, 0.1, 257, 1e-40, 2.0**-127, 3e38]


def hard_values(element):
    """The limits of a type, its special values, and a few ordinary ones."""
    with np.errstate(all="ignore"):
        if element.kind is Kind.COMPLEX:
            pairs = product(FLOATS[:7], repeat=2)
            return np.array([complex(*pair) for pair in pairs]).astype(element.dtype)
        if element.kind is Kind.FLOAT:
            info = element.floats
            return np.array([*FLOATS, info.max, info.smallest_subnormal]).astype(element.dtype)
    low, high = element.limits
    numbers = 0, 1, -1, 2, 3, 4, 7, 8, -8, 31, 64, 257, 2**24 + 1, low, low + 1, high - 1, high
    return np.array([n for n in numbers if low <= n <= high], element.dtype)


def hard_arguments(module, seed):
    """In a large array, every hard value of one argument meets every one of another."""
    rng, arguments = np.random.default_rng(seed), hlo.entry_of(module).args
    return [np.asarray(rng.choice(hard_values(element_of(x)), shape_of(x))) for x in arguments]


def require_same_bits(before, after, arguments):
    """But for the sign and the payload of a NaN."""
    expected, found = (xhlo.compile(each, "interpreter")(*arguments) for each in (before, after))
    for pair in zip(expected, found, strict=True) if type(found) is tuple else [(expected, found)]:
        assert (pair[0].dtype, pair[0].shape) == (pair[1].dtype, pair[1].shape)
        flat = [np.ascontiguousarray(x).reshape(-1) for x in pair]
        a, b = (x.view(x.real.dtype) if x.dtype.kind == "c" else x for x in flat)
        with np.errstate(all="ignore"):
            differ = (a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}")) & ((a == a) | (b == b))
        assert not differ.any(), f"{a[differ][0]} became {b[differ][0]}:\n{before}\n{after}"
