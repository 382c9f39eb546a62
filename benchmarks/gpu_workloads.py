"""JAX programs at a GPU's sizes: their large arrays have hundreds of MiB."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import workloads

ROWS = 1 << 17
"""Of 1,024 f32 each, they make 512 MiB."""


class Workload(NamedTuple):
    group: str
    """`memory` is for fusions that memory should bound."""
    build: Callable
    """Gives the function, and its arguments on the GPU."""
    tolerance: float = 1e-4


def drawn(samples, shapes):
    """Arrays of these shapes, each with elements picked at random from its sample."""
    keys = jax.random.split(jax.random.key(0, impl="rbg"), len(shapes))
    return list(map(_draw, keys, map(np.ravel, samples), shapes))


@partial(jax.jit, static_argnums=2)
def _draw(key, sample, shape):
    return sample[jax.random.bits(key, shape) % sample.size]


def enlarged(name, *shapes, group="memory"):
    """One of the scoreboard's workloads, on larger arguments."""
    small = workloads.WORKLOADS[name]

    def build():
        function, samples = small.build(np.random.default_rng(0))
        return function, drawn(samples, shapes)

    return Workload(group, build, small.tolerance)


def on_normals(function, *shapes, dtype=np.float32, group="memory", tolerance=1e-4):
    def build():
        sample = workloads.normal(np.random.default_rng(0), 1 << 22).astype(dtype)
        return function, drawn([sample] * len(shapes), shapes)

    return Workload(group, build, tolerance)


def dumped_network(path):
    """A file of `networks.py`. Its arguments are drawn anew, about as they were."""

    def build():
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        moments = json.loads(path.with_suffix(".json").read_text())
        rng = np.random.default_rng(0)
        sample = workloads.normal(rng, 1 << 20)

        def draw(array, mean, deviation):
            values = np.roll(sample, rng.integers(sample.size))[: array.size] * deviation + mean
            is_index = np.issubdtype(array.dtype, np.integer)
            return np.resize(
                (values.clip(0) if is_index else values).astype(array.dtype), array.shape
            )

        pairs = zip(exported.in_avals, moments, strict=True)
        return exported.call, jax.device_put([draw(array, *each) for array, each in pairs])

    # In bf16, XLA skips roundings that we keep, and many layers add those differences up.
    return Workload("network", build, 2e-2 if path.stem.endswith("_f32") else 1e-1)


def softmax_in_f32(x):
    return jax.nn.softmax(x.astype(jnp.float32)).astype(x.dtype)


def other(function, *shapes, dtype=np.float32, group="other"):
    tolerance = 1e-4 if dtype is np.float32 else 1e-2
    return on_normals(function, *shapes, dtype=dtype, group=group, tolerance=tolerance)


def product(function, *shapes, dtype=np.float32):
    return other(function, *shapes, dtype=dtype, group="dense")


def dense_layer(x, weights, bias):
    return jax.nn.relu(x @ weights + bias)


def relax(x):
    """A hundred small steps, whose number only the data tell."""

    def step(state):
        x, left = state
        return jnp.tanh(x + jnp.roll(x, 1)), left - 1

    return jax.lax.while_loop(lambda s: s[1] > 0, step, (abs(x), 99 + jnp.tanh(x[0]) ** 2))[0]


def convolve(x, weights):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=layout)


def on_bytes(function, *shapes):
    sample = np.arange(-128, 128, dtype=np.int8)
    return Workload("dense", lambda: (function, drawn([sample] * len(shapes), shapes)))


def attention(function, shape, dtype=jnp.bfloat16):
    return other(function, shape, shape, shape, dtype=dtype, group="attention")


def attention_grad(q, k, v):
    return jax.vjp(jax.nn.dot_product_attention, q, k, v)[1](q)


SQUARE, IMAGES, FILTERS = (4096, 4096), (64, 56, 56, 128), (3, 3, 128, 128)
MATRIX, ROW = (ROWS, 1024), (1024,)

WORKLOADS = {
    "add": on_normals(jnp.add, MATRIX, MATRIX),
    "add_ragged": on_normals(lambda x, b: x + b, (100_003, 1001), (1001,)),
    "bias_gelu": enlarged("bias_gelu", MATRIX, ROW),
    "adam": enlarged("adam", *[(1 << 26,)] * 4),
    "black_scholes": enlarged("black_scholes", *[(1 << 26,)] * 3),
    "softmax": enlarged("softmax", MATRIX),
    "softmax_short_rows": enlarged("softmax", (16 * ROWS, 64)),
    "softmax_long_rows": enlarged("softmax", (4096, 32000)),
    "softmax_bf16": on_normals(softmax_in_f32, (ROWS, 2048), dtype=jnp.bfloat16, tolerance=1e-2),
    "layer_norm": enlarged("layer_norm", MATRIX, ROW, ROW),
    "layer_norm_grad": enlarged("layer_norm_grad", MATRIX, ROW, ROW, MATRIX),
    "rms_norm_rotary_bf16": enlarged("rms_norm_rotary_bf16", (2048, 1024, 128), (1024, 64)),
    "sum": on_normals(lambda x: (x * x).sum(), (2 * ROWS, 1024)),
    "row_sum": on_normals(lambda x: x.sum(1), (2 * ROWS, 1024)),
    "column_sum": on_normals(lambda x: x.sum(0), (2 * ROWS, 1024)),
    "column_moments": enlarged("column_moments", (2 * ROWS, 500)),
    "row_argmax": enlarged("row_argmax", (16384, 16001)),
    "row_argmax_aligned": enlarged("row_argmax", (16384, 16000)),
    "transpose_add": enlarged("transpose_add", (8192, 16384), (16384, 8192)),
    "transpose_bf16": on_normals(lambda x: x.swapaxes(1, 2), (64, 4096, 1024), dtype=jnp.bfloat16),
    "cross_entropy_grad": enlarged("cross_entropy_grad", (8192, 16000), (8192,)),
    "segment_sum": enlarged("segment_sum", (20_000, 64), (1 << 22,), (1 << 22,), group="other"),
    "max_pool_grad": enlarged("max_pool_grad", (512, 56, 56, 64), group="other"),
    "pairwise_forces": enlarged("pairwise_forces", (16384, 3), (16384,), group="other"),
    "cumsum_rows": other(lambda x: x.cumsum(1), MATRIX),
    "cumsum_columns": other(lambda x: x.cumsum(0), MATRIX),
    "cumsum_long": other(jnp.cumsum, (1024 * ROWS,)),
    "sort_rows": other(jnp.sort, (16384, 1024)),
    "argsort_long": other(jnp.argsort, (1 << 24,)),
    "sort_long": other(jnp.sort, (1 << 24,)),
    "argsort_few_rows": other(jnp.argsort, (64, 1 << 17)),
    "small_while": other(relax, ROW),
    "top_8": other(lambda x: jax.lax.top_k(x, 8), (4096, 32000)),
    "matmul": product(jnp.matmul, SQUARE, SQUARE),
    "matmul_bf16": product(jnp.matmul, SQUARE, SQUARE, dtype=jnp.bfloat16),
    "matrix_vector": product(jnp.matmul, (16384, 8192), (8192,)),
    "shallow_layer": product(dense_layer, (ROWS, 64), (64, 1024), ROW),
    "shallow_layer_bf16": product(dense_layer, (ROWS, 64), (64, 1024), ROW, dtype=jnp.bfloat16),
    "convolution": product(convolve, IMAGES, FILTERS),
    "convolution_bf16": product(convolve, IMAGES, FILTERS, dtype=jnp.bfloat16),
    "deep_convolution_f16": product(
        convolve, (128, 14, 14, 512), (3, 3, 512, 512), dtype=np.float16
    ),
    "gelu_layer_bf16": product(
        lambda x, w, b: jax.nn.gelu(x @ w + b),
        (16384, 1024),
        (1024, 4096),
        (4096,),
        dtype=jnp.bfloat16,
    ),
    "matmul_s8": on_bytes(
        lambda x, w: jnp.matmul(x, w.T, preferred_element_type=np.int32), SQUARE, SQUARE
    ),
    "attention": attention(workloads.causal_attention, (64, 2048, 64), np.float32),
    "attention_bf16": attention(jax.nn.dot_product_attention, (8, 2048, 16, 64)),
    "attention_causal_bf16": attention(
        partial(jax.nn.dot_product_attention, is_causal=True), (2, 4096, 16, 128)
    ),
    "attention_grad_bf16": attention(attention_grad, (8, 2048, 16, 64)),
}


def suite_with(networks):
    """The workloads, and the networks that `networks.py` has dumped into a folder, if any."""
    dumps = sorted(networks.glob("*.exported")) if networks else []
    return WORKLOADS | {path.stem: dumped_network(path) for path in dumps}


def lowered(function, arguments):
    # By default XLA rounds the f32 operands of a product to TF32, and we do not.
    with jax.default_matmul_precision("highest" if arguments[0].dtype == "float32" else "default"):
        traced = jax.jit(function, keep_unused=True).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",))
