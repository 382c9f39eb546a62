import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cpu.irregular import check, floats, integers
from jax import lax


def added(x, indices, updates):
    """In the order of the indices, which shows in the rounding."""
    x, kept = x.copy(), (indices >= 0) & (indices < len(x))
    np.add.at(x, indices[kept], updates[kept])
    return x


def add_rows(x, indices, updates):
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    return lax.scatter_add(x, indices[:, None], updates, numbers)


@pytest.mark.parametrize(
    ("shape", "count", "kernels"),
    [
        ((50,), 7, "scatter"),
        ((50,), 100_003, "scatter"),
        ((50, 3), 1001, "scatter"),
        ((301, 21), 20_001, "owners scatter"),
        ((5, 4, 6), 9000, "owners scatter"),
        ((9, 1100), 200, "scatter"),
    ],
)
def test_collisions_apply_in_order_and_strays_are_skipped(shape, count, kernels):
    x, updates = floats(*shape), floats(count, *shape[1:])
    indices = integers(-2, shape[0] + 2, count)
    indices[:2] = np.iinfo(np.int32).min, np.iinfo(np.int32).max
    check(add_rows, x, indices, updates, kernels=kernels, expected=added(x, indices, updates))


def test_owners_fill_their_own_rows_and_gather_their_updates():
    table, senders, receivers = floats(3001, 40), integers(0, 3001, 5000), integers(-1, 999, 5000)
    check(
        lambda table, i, j: jax.ops.segment_sum(table[i], j, 1001),
        *(table, senders, receivers),
        kernels="owners scatter",
        expected=added(np.zeros((1001, 40), np.float32), receivers, table[senders]),
    )


@pytest.mark.parametrize("method", ["add", "max"])
def test_exact_combiners_work_on_copies_and_count_the_operand_once(method):
    x, indices, updates = integers(0, 9, 37), integers(0, 37, 50_001), integers(-99, 99, 50_001)
    expected = x.copy()
    {"add": np.add, "max": np.maximum}[method].at(expected, indices, updates)
    check(
        lambda x, i, u: getattr(x.at[i], method)(u),
        *(x, indices, updates),
        kernels="scatter combine",
        expected=expected,
    )


def test_the_last_of_colliding_assignments_wins():
    x, indices, updates = floats(40, 20), integers(0, 40, 9000), floats(9000, 20)
    expected = x.copy()
    for i, update in zip(indices, updates, strict=True):
        expected[i] = update
    check(lambda x, i, u: x.at[i].set(u), x, indices, updates, expected=expected)


@pytest.mark.parametrize("shape", [(150, 201), (3001, 3, 5)])
def test_unique_indices(shape):
    count = np.prod(shape[:2])
    indices = np.random.default_rng(0).permutation(count).reshape(shape[:2])
    updates, expected = floats(*shape), np.zeros((count, *shape[2:]), np.float32)
    expected[indices] = updates
    program = lambda i, u: jnp.zeros_like(expected).at[i].set(u, unique_indices=True)  # noqa: E731
    check(program, indices, updates, expected=expected)


def test_batches_columns_and_pairs_of_indices():
    x, i, u = floats(6, 30), integers(0, 33, 6, 50, dtype=np.uint8), floats(6, 50)
    check(
        lambda x, i, u: (
            jax.vmap(lambda x, i, u: x.at[i].add(u))(x, i, u),
            x.at[:, i[0]].multiply(u),
            x.at[i % 7, i[::-1]].min(u),
        ),
        *(x, i, u),
    )


@pytest.mark.parametrize(("row", "window"), [("", ""), (",17", "1")])
def test_a_combiner_of_several_operands(row, window):
    text = f"""
    better {{
      a = f32[] parameter(0)
      i = s8[] parameter(1)
      b = f32[] parameter(2)
      j = s8[] parameter(3)
      wins = pred[] compare(b, a), direction=GT
      c = f32[] select(wins, b, a)
      k = s8[] select(wins, j, i)
      ROOT both = (f32[], s8[]) tuple(c, k)
    }}
    ENTRY main {{
      x = f32[20{row}] parameter(0)
      y = s8[20{row}] parameter(1)
      at = s64[2000] parameter(2)
      u = f32[2000{row}] parameter(3)
      v = s8[2000{row}] parameter(4)
      ROOT r = (f32[20{row}], s8[20{row}]) scatter(x, y, at, u, v), update_window_dims={{{window}}},
        inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1,
        to_apply=better
    }}"""
    rest = [17] * bool(row)
    x, u = (integers(0, 9, n, *rest, dtype=np.float32) for n in (20, 2000))
    y, v = (integers(0, 99, n, *rest, dtype=np.int8) for n in (20, 2000))
    check(text, x, y, integers(-1, 22, 2000, dtype=np.int64), u, v)


def test_a_scatter_of_one_slice_may_feed_another_scatter():
    def twice(x, place, indices):
        updates = jnp.zeros(40, x.dtype).at[place].add(1, mode="drop")
        return x.at[indices].add(updates)

    check(twice, floats(100), integers(0, 40, 1), integers(0, 100, 40), kernels="scatter")
