import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from cpu.irregular import check, floats, integers, run, text_of
from differential.guarded import run_guarded
from jax import lax

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.elements import F32, S32
from xhlo.lowering.kernel.orders import Key, Order


def sort_by(comparison, shape="300", dimension=0):
    """Sorts floats `a`, `b` with integers `i`, `j`."""
    return f"""
    less {{
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      i = s32[] parameter(2)
      j = s32[] parameter(3)
      {comparison}
    }}
    ENTRY main {{
      x = f32[{shape}] parameter(0)
      y = s32[{shape}] parameter(1)
      ROOT sorted = (f32[{shape}], s32[{shape}]) sort(x, y), dimensions={{{dimension}}},
        to_apply=less
    }}"""


def keys_of(text):
    (op,) = (op for op in all_ops(xhlo.parse(text)) if isinstance(op, hlo.SortOp))
    return Order.of(op.comparator).keys


BY_DIFFERENCE = (
    "d = f32[] subtract(a, b) z = f32[] constant(0) ROOT r = pred[] compare(d, z), direction=LT"
)
FIRST = "first = pred[] compare(i, j), direction=GT  rest = pred[] compare(a, b), direction=LT "
COMPARATORS = {
    "ROOT r = pred[] compare(a, b), direction=LT": [Key(F32, False, False)],
    "ROOT r = pred[] compare(b, a), direction=LT, type=TOTALORDER": [Key(F32, True, True)],
    "x = s32[] abs(i) y = s32[] abs(j) ROOT r = pred[] compare(y, x), direction=GT": [
        Key(S32, False, False)
    ],
    FIRST + "tie = pred[] compare(j, i), direction=EQ ROOT r = pred[] select(tie, rest, first)": [
        Key(S32, True, False),
        Key(F32, False, False),
    ],
    BY_DIFFERENCE: [],
    "x = f32[] negate(b) ROOT r = pred[] compare(a, x), direction=LT": [],
    "x = f32[] add(a, b) y = f32[] add(b, a) ROOT r = pred[] compare(x, y), direction=LT": [],
    FIRST + "tie = pred[] compare(a, b), direction=EQ ROOT r = pred[] select(tie, rest, first)": [],
}


@pytest.mark.parametrize(("comparison", "keys"), COMPARATORS.items(), ids=range(len(COMPARATORS)))
def test_a_comparator_has_keys_only_if_it_treats_both_records_alike(comparison, keys):
    assert keys_of(sort_by(comparison)) == keys
    if keys:
        x = integers(-3, 4, 300, dtype=np.float32) * integers(-1, 2, 300, dtype=np.float32)
        check(sort_by(comparison), x, integers(-9, 9, 300))


def test_the_comparators_of_jax_have_keys():
    x, i = floats(4), integers(0, 9, 4)
    assert keys_of(text_of(jnp.sort, x)) == [Key(F32)]
    assert len(keys_of(text_of(lambda *keys: jnp.lexsort(keys), x, i, x))) == 3


@pytest.mark.parametrize(
    ("shape", "axis", "kernels"),
    [
        ((70, 5), 1, "sort"),
        ((3, 6, 37), 1, "sort"),
        ((5, 45), 1, "sort"),
        ((700, 3), 0, "sort"),
        ((6, 3001), 1, "sort"),
        ((60_001, 2), 0, "sort count sum move"),
    ],
)
def test_zeros_and_nans_keep_their_order_and_their_bits(shape, axis, kernels):
    x = floats(*shape, special=True)
    places = np.argsort(x, axis, kind="stable").astype(np.int32)

    def program(x):
        return lax.sort((x, lax.broadcasted_iota("int32", shape, axis)), axis, num_keys=1)

    check(program, x, kernels=kernels, expected=(np.take_along_axis(x, places, axis), places))


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint32", "uint64", "float64", "bfloat16", "complex64"],
)
def test_every_kind_of_key(dtype):
    dtype, rng = np.dtype(getattr(ml_dtypes, dtype, dtype)), np.random.default_rng(0)
    x = floats(1100, dtype=dtype, special=True)
    if dtype.kind in "iu":
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 1100, dtype, endpoint=True)
    check(jnp.sort, x)


@pytest.mark.parametrize("count", [50, 2000])
def test_later_keys_break_ties(count):
    a, b = integers(-3, 3, count, dtype=np.int8), integers(0, 90, count, dtype=np.float64)
    check(lambda a, b: jnp.lexsort((b, a)), a, b, expected=np.lexsort((b, a)))


@pytest.mark.parametrize(
    ("shape", "kernels"), [((9, 4), "sort"), ((3, 301), "sort"), ((2, 70_001), "sort merge")]
)
def test_an_opaque_comparator_is_stable(shape, kernels):
    x, y = integers(0, 50, *shape, dtype=np.float32), integers(0, 999, *shape)
    places = np.argsort(x, kind="stable")
    expected = [np.take_along_axis(each, places, 1) for each in (x, y)]
    text = sort_by(BY_DIFFERENCE, f"{shape[0]},{shape[1]}", 1)
    check(text, x, y, kernels=kernels, expected=expected)


@pytest.mark.parametrize("count", [301, 70_001])
def test_a_comparator_that_is_no_order_gives_only_records_of_the_row(count):
    coin = (
        "p = f32[] multiply(a, b) z = f32[] constant(0) ROOT r = pred[] compare(p, z), direction=LT"
    )
    x = floats(count)
    values, places = run(sort_by(coin, count), x, np.arange(count, dtype=np.int32))
    np.testing.assert_array_equal(values, x[places])


@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((70, 33), 2, "float32"),
        ((5, 1001), 1, "int8"),
        ((2, 3, 5001), 40, "float16"),
        ((2, 9001), 700, "float64"),
        ((300_001,), 5, "float32"),
        ((70_001,), 40_000, "int32"),
    ],
)
def test_top_k_keeps_ties_in_order(shape, k, dtype):
    x = integers(-100, 100, *shape, dtype=dtype)
    check(lambda x: lax.top_k(x, k), x)


def test_top_k_of_rows_that_rise_or_hold_the_extremes():
    rising, lowest = np.arange(4000), np.full(4000, np.iinfo(np.int32).min)
    check(lambda x: lax.top_k(x, 20), np.stack([rising, -rising, lowest, ~lowest]).astype(np.int32))


def test_the_smallest_k_are_in_total_order():
    text = """ENTRY main {
      x = f32[2,900] parameter(0)
      ROOT t = (f32[2,90], s32[2,90]) topk(x), k=90, largest=false
    }"""
    check(text, floats(2, 900, special=True))


def test_the_spare_lanes_of_a_ragged_vector_touch_no_memory():
    x = integers(0, 9, 6, 3)
    module = xhlo.parse(text_of(lambda x: lax.top_k(x, 2), x))
    values, _ = run_guarded(module, [x], at_end=True)
    np.testing.assert_array_equal(values, np.sort(x)[:, :0:-1])


def test_empty_rows():
    check(lambda x, y: (jnp.sort(x), jnp.sort(x, 0), lax.top_k(y, 0)), floats(0, 5), floats(3, 5))
