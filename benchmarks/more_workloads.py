"""More ordinary JAX programs, of kinds that `workloads.py` lacks.

python scoreboard.py --suite more_workloads.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Suite, integers, norm, normal, uniform

WORKLOADS = Suite()
workload = WORKLOADS.add


# Other axes, layouts and sizes.


@workload("axes")
def softmax_of_columns(rng):
    return lambda x: jax.nn.softmax(x, 0), (normal(rng, 3001, 777),)


@workload("axes")
def softmax_of_short_rows(rng):
    return jax.nn.log_softmax, (normal(rng, 200_000, 10),)


@workload("axes", tolerance=1e-3)
def batch_norm_nchw_grad(rng):
    def loss(x, gain):
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        y = (x - mean) * lax.rsqrt(variance + 1e-5) * gain[:, None, None]
        return (jax.nn.relu(y) ** 3).sum()

    return jax.grad(loss, (0, 1)), (normal(rng, 16, 48, 57, 57), normal(rng, 48))


@workload("axes")
def group_norm_nhwc(rng):
    def apply(x):
        groups = x.reshape(8, 64, 64, 16, 6)
        centred = groups - groups.mean((1, 2, 4), keepdims=True)
        scaled = centred * lax.rsqrt((centred**2).mean((1, 2, 4), keepdims=True) + 1e-5)
        return jax.nn.silu(scaled.reshape(x.shape))

    return apply, (normal(rng, 8, 64, 64, 96),)


@workload("axes")
def middle_axis_statistics(rng):
    return lambda x: (x.sum(1), x.min(1), x.argmax(1)), (normal(rng, 12, 1001, 300),)


@workload("axes")
def image_to_planes(rng):
    def prepare(pixels, mean):
        return ((pixels.astype(jnp.float32) / 255 - mean) * 4).transpose(0, 3, 1, 2)

    return prepare, (integers(rng, 256, 16, 224, 224, 3).astype(np.uint8), uniform(rng, 0, 1, 3))


@workload("axes")
def normalise_points(rng):
    def apply(a, b):
        c = jnp.cross(a, b)
        return c / jnp.linalg.norm(c, axis=-1, keepdims=True)

    return apply, (normal(rng, 500_000, 3), normal(rng, 500_000, 3))


@workload("axes")
def global_norm_clip(rng):
    def clip(*grads):
        scale = jnp.minimum(1, 1 / jnp.sqrt(sum((g**2).sum() for g in grads)))
        return [g * scale for g in grads]

    return clip, (normal(rng, 1000, 1500), normal(rng, 1500), normal(rng, 1500, 333))


@workload("axes")
def nearest_centroid(rng):
    def assign(points, centres):
        return ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(-1)

    whole = lambda *shape: integers(rng, 50, *shape).astype(np.float32)
    return assign, (whole(20_000, 16), whole(50, 16))


# Solvers and recurrences.


@workload("solver", tolerance=1e-3)
def conjugate_gradient(rng):
    def solve(b):
        def laplacian(u):
            p = jnp.pad(u, 1)
            return 4.5 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

        return jax.scipy.sparse.linalg.cg(laplacian, b, tol=0, maxiter=25)[0]

    return solve, (normal(rng, 300, 300),)


@workload("solver")
def game_of_life(rng):
    def step(_, grid):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        around = sum(jnp.roll(grid, shift, (0, 1)) for shift in shifts)
        return ((around == 3) | (grid == 1) & (around == 2)).astype(grid.dtype)

    return lambda grid: lax.fori_loop(0, 30, step, grid), (integers(rng, 2, 500, 500),)


@workload("solver")
def leapfrog_wave(rng):
    def step(state, _):
        before, now = state
        after = 2 * now - before + 0.2 * (jnp.roll(now, 1) - 2 * now + jnp.roll(now, -1))
        return (now, after), now[0]

    return lambda u: lax.scan(step, (u, u), length=500), (normal(rng, 20_000),)


@workload("solver", tolerance=1e-3)
def rnn_grad(rng):
    def loss(w, u, xs):
        def cell(h, x):
            h = jnp.tanh(h @ w + x @ u)
            return h, h

        return (lax.scan(cell, jnp.zeros((16, 96)), xs)[1] ** 2).mean()

    weights = normal(rng, 96, 96, scale=0.08), normal(rng, 40, 96, scale=0.1)
    return jax.grad(loss, (0, 1)), (*weights, normal(rng, 100, 16, 40))


@workload("solver", tolerance=1e-3)
def kalman_filter(rng):
    def run(f, observations):
        def step(state, z):
            x, p = f @ state[0], f @ state[1] @ f.T + 0.01 * jnp.eye(4)
            gain = p[:, 0] / (p[0, 0] + 0.5)
            x = x + gain * (z - x[0])
            return (x, p - jnp.outer(gain, p[0])), x

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1]

    return run, (normal(rng, 4, 4, scale=0.3), normal(rng, 5000))


@workload("solver")
def viterbi(rng):
    def decode(transition, scores):
        def forward(best, score):
            candidates = best[:, None] + transition
            return candidates.max(0) + score, candidates.argmax(0)

        best, pointers = lax.scan(forward, jnp.zeros(45), scores)
        return lax.scan(lambda s, p: (p[s], s), best.argmax(), pointers, reverse=True)[1]

    return decode, (normal(rng, 45, 45), normal(rng, 2000, 45))


@workload("solver", tolerance=1e-3)
def linear_recurrence(rng):
    def run(a, b):
        return lax.associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b))[1]

    return run, (uniform(rng, 0.5, 1, 2048, 256), normal(rng, 2048, 256))


@workload("solver", tolerance=1e-3)
def monte_carlo_paths(rng):
    def price(seed):
        def step(spot, key):
            return spot * jnp.exp(0.02 * jax.random.normal(key, spot.shape)), None

        keys = jax.random.split(jax.random.key(seed), 50)
        return jnp.maximum(lax.scan(step, jnp.ones(20_000), keys)[0] - 1, 0).mean()

    return price, (integers(rng, 1 << 30),)


# Histograms, look-ups and decoding.


@workload("lookup")
def histogram(rng):
    def count(x):
        return jnp.zeros(256, jnp.int32).at[(x * 256).astype(jnp.int32)].add(1)

    return count, (uniform(rng, 0, 1, 2_000_000),)


@workload("lookup")
def interpolate(rng):
    table = np.sort(uniform(rng, 0, 1, 1000)), normal(rng, 1000)
    return jnp.interp, (uniform(rng, 0, 1, 300_000), *table)


@workload("lookup")
def embedding_bag(rng):
    return lambda t, ids: t[ids].mean(1), (normal(rng, 50_000, 96), integers(rng, 50_000, 2048, 30))


@workload("lookup")
def bilinear_warp(rng):
    def warp(image, rows, columns):
        return jax.scipy.ndimage.map_coordinates(image, [rows, columns], order=1)

    return warp, (normal(rng, 512, 512), *(uniform(rng, 0, 511, 600, 600) for _ in "yx"))


@workload("lookup")
def row_medians(rng):
    return lambda x: (jnp.median(x, -1), jnp.argsort(x[:64], -1)), (normal(rng, 1000, 301),)


@workload("lookup", tolerance=1e-3)
def decode_with_cache(rng):
    width, heads, length = 256, 4, 96

    def generate(x, gain, qkv, out, up, down):
        def step(state, t):
            x, keys, values = state
            q, k, v = (norm(x, gain, 0) @ qkv).reshape(3, heads, -1)
            keys, values = keys.at[:, t].set(k), values.at[:, t].set(v)
            scores = jnp.where(jnp.arange(length) <= t, jnp.einsum("hd,htd->ht", q, keys), -1e9)
            x += jnp.einsum("ht,htd->hd", jax.nn.softmax(scores / 8), values).reshape(-1) @ out
            x = norm(x + jax.nn.gelu(norm(x, gain, 0) @ up) @ down, gain, 0)
            return (x, keys, values), x

        cache = jnp.zeros((heads, length, width // heads))
        return lax.scan(step, (x, cache, cache), jnp.arange(length))[1]

    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [normal(rng, *shape, scale=0.01) for shape in shapes]
    return generate, (normal(rng, width), uniform(rng, 0.9, 1.1, width), *weights)


# Signals and images.


@workload("signal")
def spectrogram(rng):
    return lambda x, w: jnp.abs(jnp.fft.rfft(x * w)) ** 2, (
        normal(rng, 1000, 1024),
        normal(rng, 1024),
    )


@workload("signal")
def separable_block_nchw(rng):
    def block(x, depthwise, pointwise):
        x = lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", feature_group_count=48)
        x = lax.conv_general_dilated(jax.nn.relu6(x), pointwise, (1, 1), "SAME")
        return lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4

    return block, (normal(rng, 4, 48, 60, 60), normal(rng, 48, 1, 3, 3), normal(rng, 72, 48, 1, 1))
