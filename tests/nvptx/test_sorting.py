"""Sort and top-k on a GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from handwritten import needs_gpu
from jax import lax
from nvptx.checks import PLATFORMS, check, kernels_of, lowered, random, text_of

import xhlo
from xhlo.driver.stages import advance
from xhlo.machine.target import Target

SEVERAL_TILES = "sort split merge place"


def sort_by(comparison, shape):
    """Sorts keys and values by a comparator on the keys `a` and `b`."""
    keys, values = (f"{element}{list(shape)}" for element in ("s32", "f32"))
    return f"""
    less {{
      a = s32[] parameter(0)
      b = s32[] parameter(1)
      x = f32[] parameter(2)
      y = f32[] parameter(3)
      {comparison}
    }}
    ENTRY e {{
      keys = {keys} parameter(0)
      values = {values} parameter(1)
      ROOT s = ({keys}, {values}) sort(keys, values), dimensions={{1}}, to_apply=less
    }}"""


BY_DIFFERENCE = """
      d = s32[] subtract(a, b)
      zero = s32[] constant(0)
      ROOT c = pred[] compare(d, zero), direction=GT"""


@pytest.mark.parametrize(
    ("shape", "axis", "kernels"),
    [
        ((1000, 6), 1, "sort"),
        ((77, 100), 1, "sort"),
        ((3, 4001), 1, "sort"),
        ((5, 45, 19), 1, "sort"),
        ((2, 14_081), 1, SEVERAL_TILES),
        ((8704, 2), 0, SEVERAL_TILES),
    ],
)
def test_ties_stay_in_order(shape, axis, kernels):
    keys = random(np.float32, *shape)
    keys.flat[::13], keys.flat[::17] = np.nan, -0.0
    check(lambda k, v: lax.sort((k, v), axis), keys, random(np.int16, *shape), kernels=kernels)


def test_several_keys_with_producers():
    a, b = random(np.float64, 2, 3001), random(np.uint8, 2, 3001)
    check(lambda a, b: lax.sort((-a, b // 64, b), num_keys=2), a, b, kernels=SEVERAL_TILES)


def test_keys_too_wide_to_carry():
    keys = [random(np.int64, 3, 301, seed=k) % 2 for k in range(5)]
    check(lambda *keys: lax.sort(keys, num_keys=5), *keys, kernels="sort")


def test_a_comparator_without_keys():
    shape = 2, 7001
    keys, values = random(np.int32, *shape) % 100, random(np.float32, *shape)
    check(sort_by(BY_DIFFERENCE, shape), keys, values, kernels=SEVERAL_TILES)


def test_a_comparator_that_is_no_order_stays_in_bounds():
    shape = 2, 7001
    keys, values = random(np.int32, *shape), random(np.float32, *shape)
    result, _ = xhlo.compile(sort_by(BY_DIFFERENCE, shape), "cuda-sim")(keys, values)
    assert all(map(np.all, map(np.isin, result, keys)))


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "kernels"),
    [
        (np.float32, (50, 70), 5, "sort"),
        (np.int32, (7, 5003), 8, "winners sort sort"),
        (jnp.bfloat16, (2, 200_003), 3, "winners winners sort sort sort"),
        (np.float64, (1, 9000), 4000, SEVERAL_TILES),
    ],
)
def test_top_k(dtype, shape, k, kernels):
    x = np.random.default_rng(0).integers(-2000, 2000, shape).astype(dtype)
    check(lambda x: lax.top_k(x, k), x, kernels=kernels)


def test_top_k_tells_the_worst_element_from_padding():
    check(lambda x: lax.top_k(x, 9), np.full((2, 3001), np.iinfo(np.int32).min, np.int32))


def by_radix(program, arguments, fields):
    """The program at the stage `scheduled`, with a radix sort of our choosing."""
    module = xhlo.parse(text_of(program, arguments))
    Target(platform="cuda-sim").attach(module)
    advance(module, "scheduled")
    text, count = re.subn(r"(merge|radix)_sort<[^>]*>", f"radix_sort<{fields}>", str(module))
    assert count == 1
    return text


def with_specials(dtype, *shape):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    x.flat[::13], x.flat[::17], x.flat[::19], x.flat[::23] = np.nan, -0.0, 0.0, -np.inf
    return x


def lexsort(a, b, *others):
    return lax.sort((-a, b, *others), num_keys=2)


RADIX_CASES = {
    "keys_alone": (jnp.sort, [with_specials(np.float32, 3, 1100)], "held = 2"),
    "positions": (jnp.argsort, [with_specials(np.float64, 1024)], "held = 1, digit_bits = 9"),
    "many_tiles": (jnp.argsort, [random(np.uint8, 4500)], "held = 1, digit_bits = 5"),
    "one_pass": (jnp.argsort, [random(np.int8, 700) > 0], "held = 3"),
    "columns": (
        lambda k, v: lax.sort((k, v), 0),
        [with_specials(jnp.bfloat16, 900, 3), random(np.int16, 900, 3)],
        "held = 3, digit_bits = 7",
    ),
    "fetched_records": (
        lexsort,
        [random(np.int16, 800) % 7, random(jnp.int8, 800), random(np.complex128, 800)],
        "held = 2, digit_bits = 6",
    ),
    "top_k": (lambda x: lax.top_k(x, 500), [random(np.int32, 2, 999) >> 22], "held = 2"),
}


@pytest.mark.parametrize("case", RADIX_CASES)
def test_radix_sort(case):
    program, arguments, fields = RADIX_CASES[case]
    expected = xhlo.compile(text_of(program, arguments), "interpreter")(*arguments)
    for platform in PLATFORMS:
        results = xhlo.compile(by_radix(program, arguments, fields), platform)(*arguments)
        for got, want in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
            assert got.tobytes() == want.tobytes()


def test_a_radix_sort_needs_keys():
    text = by_radix(sort_by(BY_DIFFERENCE, (2, 50)), [], "held = 1")
    with pytest.raises(xhlo.InvalidProgramError, match="it needs a comparator of keys"):
        xhlo.compile(text, "cuda-sim")


@pytest.mark.parametrize(
    ("dtype", "length", "first"),
    [
        ("f4", 1 << 24, "count"),
        ("f4", 1 << 15, "sort"),
        ("i1", 9000, "count"),
        ("f8", 1 << 18, "sort"),
    ],
)
def test_long_rows_of_short_keys_get_a_radix_sort(dtype, length, first):
    text = text_of(jnp.sort, [jax.ShapeDtypeStruct((2, length), dtype)])
    assert kernels_of(lowered(text))[0] == first


@pytest.mark.parametrize(
    ("platform", "shape"),
    [
        ("cuda-sim", (40_003,)),
        *(pytest.param("cuda", s, marks=needs_gpu) for s in [(1 << 23,), (5, 1_000_003)]),
    ],
)
def test_a_long_argsort(platform, shape):
    x = with_specials(np.float32, *shape)
    positions = xhlo.compile(text_of(jnp.argsort, [x]), platform)(x)
    np.testing.assert_array_equal(positions, np.argsort(x, stable=True))
