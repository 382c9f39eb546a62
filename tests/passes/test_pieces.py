"""Programs that Python unrolled give the same bits as ever, from little code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xhlo
from xhlo.dialects import context, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.pipelines import pipeline

N = 40


def padded(x, start, size):
    return jnp.pad(x, [(start, size - start - len(x)), (0, 0)])


def gradient_of_columns(x):
    """The columns are long, since a kernel would unroll short ones."""
    gradient = jax.grad(lambda y: sum((y[:, k] * y[:, k + 1]).sum() for k in range(N - 1)))
    return gradient(jax.lax.optimization_barrier(jnp.tile(x, 3)).T)


def growing(x):
    y = x[0]
    for k in range(N):
        y = jnp.concatenate([y, y[-3:] * x[k, :3]])
    return y


def recurrence(x):
    states = [x[0]]
    for row in x[1:]:
        states.append(states[-1] * row + 1)
    return jnp.stack(states)


def in_a_loop(x):
    return jax.lax.fori_loop(0, 3, lambda _, y: jnp.stack([y[7 * k % N] for k in range(N)]) * 2, x)


def updated_rows(x):
    for k in range(1, N):
        x = x.at[k].set(x[k - 1] * (k / 32) - x[k])
    return x


def updated_elements(x):
    for k in range(N):
        x = jax.lax.dynamic_update_slice(x, x[k, k % 12][None, None] * 2, (k * 7 % 43, k % 13))
    return x


def switched(x):
    branches = [lambda y, k=k: jnp.maximum(y[k : k + 2] * k, -k) for k in range(20)]
    return jnp.stack([jax.lax.switch((x[k, 1] * 9).astype(int) % 20, branches, x) for k in (1, 2)])


# Each program, and the most ops that all its kernels may have together.
PROGRAMS = {
    "gradient of rows": (jax.grad(lambda x: sum((row * row).sum() for row in x)), 30),
    "gradient of columns": (gradient_of_columns, 150),
    "pads with gaps": (lambda x: sum(padded(x[k : k + 1], 2 * k, 99) for k in range(N)), 150),
    "pads that fill all": (lambda x: sum((padded(x[k : k + 1], k, N) for k in range(N)), x), 30),
    "pads that collide": (lambda x: sum(padded(x[k : k + 1], k % 10, 10) for k in range(N)), 400),
    "rows with factors": (lambda x: jnp.stack([x[k] * k - x[0] for k in range(N)]), 30),
    "rows with signs": (lambda x: jnp.stack([abs(x[k] * (k - 1)) for k in range(N)]), 60),
    "every other row": (lambda x: jnp.stack([-x[k] for k in range(0, N, 2)], 1), 60),
    "strides that take one row": (lambda x: jnp.vstack([x[k::N] * 2 for k in range(N - 3)]), 30),
    "pairs of rows": (lambda x: jnp.hstack([x[k : k + 2].T + 1 for k in range(0, N, 2)]), 60),
    "a diamond": (lambda x: jnp.stack([(y := row + 1) * (y - 2) for row in x]), 30),
    "maxima of rows": (lambda x: jnp.stack([row.max() for row in x]), 60),
    "scalars": (lambda x: jnp.stack([x[k, 0] * x[k, 1] for k in range(N)]), 30),
    "rows in no order": (lambda x: jnp.stack([x[7 * k % N] for k in range(N)]), 0),
    "columns in no order": (lambda x: jnp.stack([x[7 * k % N] for k in range(N)], 1), 30),
    "ragged": (lambda x: jnp.concatenate([x[k, : 9 + k % 4] for k in range(N)]), 0),
    "ragged columns": (lambda x: jnp.hstack([x[:, k % 5 : 6 + k % 3] for k in range(N)]), 600),
    "split": (lambda x: list(x), 0),
    "a growing array": (growing, 900),
    "a recurrence": (recurrence, 400),
    "updated rows": (updated_rows, 150),
    "updated elements": (updated_elements, 150),
    "a switch": (switched, 200),
    "in a loop": (in_a_loop, 60),
}


def kernel_sizes(text):
    module = xhlo.parse(text)
    for each in pipeline():
        each.apply(context(), module)
        module.verify()
    return [len(all_ops(kernel)) for kernel in loop.kernels_of(module).values()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_pieces(name):
    function, most = PROGRAMS[name]
    x = np.random.default_rng(0).normal(size=(N, 12)).astype(np.float32)
    x[::3, ::2], x[:, 11] = -0.0, -0.0
    text = jax.jit(function).lower(x).as_text()
    got, expected = (xhlo.compile(text, platform)(x) for platform in ("cpu", "interpreter"))
    np.testing.assert_array_equal(np.array(got).view(np.int32), np.array(expected).view(np.int32))
    assert sum(kernel_sizes(text)) <= most


def damped(steps):
    def function(x):
        for k in range(steps):
            x = jnp.sin(x) + x * (k / 1024)
        return x

    return function


def stencil_of_pads(steps):
    return lambda x: sum(jnp.pad(x * k, (k, steps - k)) for k in range(steps))


@pytest.mark.parametrize(
    ("function", "size"),
    [(damped(120), 7), (damped(700), 1000), (stencil_of_pads(250), 1000)],
    ids=["points of a tiny array", "stages of a row", "arms of branches"],
)
def test_no_kernel_grows_without_bound(function, size):
    x = np.linspace(0, 1, size, dtype=np.float32)
    text = jax.jit(function).lower(x).as_text()
    np.testing.assert_allclose(xhlo.compile(text)(x), xhlo.compile(text, "interpreter")(x), 1e-4)
    assert max(kernel_sizes(text)) < 2000


def test_much_work_on_a_tiny_array_takes_lanes():
    text = jax.jit(damped(30)).lower(np.zeros(7, np.float32)).as_text()
    assert sum(kernel_sizes(text)) < 300
