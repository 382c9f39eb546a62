"""Small programs that are hard for a compiler: bound by memory, or quadratic if taken literally.

python scoreboard.py --suite hard_cases.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Suite, integers, normal

WORKLOADS = Suite()
workload = WORKLOADS.add


def decode_step(rng, widen, draw):
    """The matrix-vector products of one token, with weights stored as (out, in)."""
    layers = [(draw(1536, 576), draw(576, 1536)) for _ in range(40)]

    def step(x, *weights):
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            x = x + widen(down) @ jax.nn.silu(widen(up) @ x) * 0.1
        return x

    return step, (normal(rng, 576), *(w for layer in layers for w in layer))


@workload("decode", tolerance=1e-3)
def decode_f32(rng):
    return decode_step(rng, lambda w: w, lambda *shape: normal(rng, *shape, scale=0.03))


@workload("decode", tolerance=1e-3)
def decode_bf16(rng):
    def draw(*shape):
        return normal(rng, *shape, scale=0.03).astype(jnp.bfloat16)

    return decode_step(rng, lambda w: w.astype(np.float32), draw)


@workload("decode", tolerance=1e-3)
def decode_int8(rng):
    def draw(*shape):
        return (integers(rng, 255, *shape) - 127).astype(np.int8)

    return decode_step(rng, lambda w: w.astype(np.float32) * 4e-4, draw)


@workload("decode", tolerance=1e-3)
def decode_int4(rng):
    def widen(w):
        fields = jnp.stack([w & 15, w >> 4], -1).reshape(len(w), -1)
        return (fields.astype(np.int8) - 8).astype(np.float32) * 6e-3

    def draw(rows, columns):
        return integers(rng, 256, rows, columns // 2).astype(np.uint8)

    return decode_step(rng, widen, draw)


@workload("loop")
def history_read_before_its_update(rng):
    def step(history, i):
        earlier = history[(7 * i) % len(history)]
        return history.at[i].set(i.astype(np.float32)), earlier

    return lambda history: lax.scan(step, history, jnp.arange(2000)), (normal(rng, 100_000),)


@workload("loop")
def gradient_of_indexed_reads(rng):
    def total(x):
        return lax.fori_loop(0, len(x), lambda i, c: c + jnp.sin(x[i]), 0.0)

    return jax.grad(total), (normal(rng, 30_000),)


@workload("loop", tolerance=1e-3)
def twin_layers_in_a_loop(rng):
    def run(x, a, b):
        return lax.fori_loop(0, 50, lambda _, x: jnp.tanh(jnp.tanh(x @ a) @ b), x)

    return run, (
        normal(rng, 16, 768),
        normal(rng, 768, 768, scale=0.03),
        normal(rng, 768, 768, scale=0.03),
    )


@workload("fusion")
def error_function(rng):
    return lax.erf, (normal(rng, 200_000),)


@workload("fusion")
def softmax_over_channels(rng):
    return lambda logits: jax.nn.softmax(logits, axis=1), (normal(rng, 8, 150, 64, 64),)


@workload("fusion", tolerance=1e-3)
def hessian(rng):
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return jax.hessian(rosenbrock), (normal(rng, 1000),)


@workload("fusion")
def long_polynomial(rng):
    def horner(x, coefficients):
        return jnp.polyval(coefficients, x, unroll=40)

    return horner, (normal(rng, 1_000_000, scale=0.2), normal(rng, 40))


@workload("fusion")
def remainders_of_bytes(rng):
    return lambda x: x.astype(np.int32) % 7, (integers(rng, 256, 2_000_000).astype(np.uint8),)


@workload("library", tolerance=1e-3)
def ffts_of_prime_length(rng):
    return jnp.fft.fft, ((normal(rng, 256, 251) + 1j * normal(rng, 256, 251)).astype(np.complex64),)


@workload("library", tolerance=1e-3)
def cg_in_cache(rng):
    def solve(b):
        def laplacian(x):
            return 2.01 * x - jnp.roll(x, 1) - jnp.roll(x, -1)

        return jax.scipy.sparse.linalg.cg(laplacian, b, tol=0, maxiter=100)[0]

    return solve, (normal(rng, 50_000),)
