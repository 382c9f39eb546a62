"""No legal schedule changes a value. Inputs are small integers, so no order of a sum rounds."""

from functools import partial
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contractions import contraction, convolution, masked_scores, numbers, recurrence
from jax import lax
from machines import SMALL, OnMachinePass
from nvptx.checks import text_of
from schedules.drawing import pipeline_drawing

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules import cpu, gpu


def traced(function, *shapes, dtype=np.float32):
    return xhlo.parse(text_of(function, [np.zeros(shape, dtype) for shape in shapes]))


def reduction(rng):
    shape = [rng.choice([3, 12, 40, 67]) for _ in range(rng.choice([2, 3]))]
    axes = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
    function = rng.choice(
        [
            lambda x: (x.sum(axes) + 1, (x * x).max(axes)),
            lambda x: x.argmax(axes[0]),
            lambda x: jnp.sign(x + 0.5).prod(axes),
        ]
    )
    return traced(function, shape)


def rows(rng):
    def function(x, w):
        shifted = (x - x.max(-1, keepdims=True)) * w
        y = shifted + shifted.sum(-1, keepdims=True)
        return y, y.reshape(-1, y.shape[-1]).sum(0)

    shape = [*rng.choice([(130,), (5, 14), (64,)]), rng.choice([12, 33, 64])]
    return traced(function, shape, shape[-1:])


def attention(rng, dtype=np.float32):
    """With a stand-in for the softmax that stays exact, and the dots of a gradient."""
    einsum = partial(jnp.einsum, preferred_element_type=np.float32)

    def function(q, k, v):
        scores = einsum("qhd,khd->hqk", q, k)
        scores = jnp.where(jnp.tri(*scores.shape[1:], 9, dtype=bool), scores, -50)
        weights = jnp.maximum(scores - scores.max(-1, keepdims=True) + 20, 0).astype(dtype)
        return einsum("hqk,khd->qhd", weights, v), einsum("hqk,qhd->khd", weights, q)

    queries, keys, heads, width = (rng.choice(n) for n in ([37, 48], [45, 96], [1, 3], [10, 16]))
    return traced(function, (queries, heads, width), *[(keys, heads, width)] * 2, dtype=dtype)


def swept_attention(rng):
    return attention(rng, rng.choice([jnp.bfloat16, np.float16, np.float32]))


def narrow_product(rng):
    formula = rng.choice(["mk,kn", "mk,nk", "km,kn", "bkm,nbk->bnm"])
    sizes = {
        "b": 2,
        "m": rng.choice([24, 70]),
        "n": rng.choice([33, 72]),
        "k": rng.choice([40, 273]),
    }
    dtype, total = rng.choice([(jnp.bfloat16, np.float32), (np.int8, np.int32)])
    shapes = ([sizes[axis] for axis in name] for name in formula.partition("-")[0].split(","))
    function = partial(jnp.einsum, formula, preferred_element_type=total)
    return traced(lambda a, b: function(a, abs(b)) + 1, *shapes, dtype=dtype)


def nest(rng):
    def function(x, y):
        return x.T + y, lax.dynamic_update_slice(x, 2 * y[:9, :7], (3, x[0, 0].astype(int)))

    n, m = rng.choice([24, 50, 96]), rng.choice([20, 64])
    return traced(function, (n, m), (m, n))


def irregular(rng):
    shape, axis = (rng.choice([3, 20]), rng.choice([14, 300])), rng.randrange(2)
    function = rng.choice(
        [
            lambda x: lax.cumsum(x, axis, reverse=shape[0] == 3),
            lambda x: jnp.argsort(x, axis),
            lambda x: lax.top_k(jnp.tile(x, 3), 5),
            lambda x: jax.ops.segment_sum(x.T, x[0], 3),
        ]
    )
    return traced(function, shape, dtype=np.int32)


def siblings(rng):
    def function(x, a, b, c):
        return (x + 1) @ a * ((x + 1) @ b.T), abs((x + 1) @ c)

    rows, k, columns = rng.choice([1, 7, 40]), rng.choice([12, 52]), rng.choice([5, 18])
    dtype = rng.choice([np.float32, np.int8, np.int16])
    return traced(function, (rows, k), (k, columns), (columns, k), (k, columns), dtype=dtype)


def special_product(rng):
    narrow = traced(jnp.matmul, (70, 40), (40, 33), dtype=jnp.bfloat16)
    return rng.choice([masked_scores("causal"), recurrence(is_weight_updated=False), narrow])


PROGRAMS = {
    contraction: (cpu.Tiled, gpu.BlockTiled),
    convolution: (cpu.Tiled, gpu.BlockTiled),
    special_product: (cpu.Tiled, gpu.BlockTiled),
    narrow_product: (gpu.TensorTiled,),
    swept_attention: (gpu.Sweeps,),
    siblings: (cpu.Tiled,),
    reduction: (cpu.Nest, gpu.RowReduce, gpu.ColumnReduce),
    rows: (cpu.Rows, gpu.TeamRows),
    attention: (cpu.Rows, cpu.Tiled),
    nest: (cpu.Nest, gpu.Grid),
    irregular: (
        *(cpu.Scan, cpu.Sort, cpu.Scatter),
        *(gpu.WarpScan, gpu.MergeSort, gpu.RadixSort, gpu.AtomicScatter),
    ),
}
"""With the classes of schedules that each is sure to meet."""


def check(make, platform, seed):
    """Gives the schedules that were drawn."""
    rng, drawn = Random(seed), []
    module = make(rng)
    values = np.random.default_rng(seed)
    arguments = [numbers(argument.type, values) for argument in hlo.entry_of(module).args]
    if make is irregular:
        arguments = [x % 5 for x in arguments]
    bits, registers = rng.choice([(128, 16), (256, 16), (512, 32), (128, 32)])
    caches = SMALL | {"l2_bytes": 8192} if make is attention else SMALL
    machine = OnMachinePass({**caches, "vector_bits": bits, "vector_registers": registers})
    passes = [machine, *pipeline_drawing(platform, rng, drawn)]
    run = xhlo.compile(module, platform, passes=passes, gpu_arch=("sm_80", "sm_90a")[seed % 2])
    expected = xhlo.compile(module, "interpreter")(*arguments)
    np.testing.assert_equal(run(*arguments), expected, f"seed {seed}, with {drawn}")
    return drawn


@pytest.mark.parametrize(
    ("make", "platform"),
    [
        (make, platform)
        for make, kinds in PROGRAMS.items()
        for platform in dict.fromkeys("cuda-sim" if kind.for_gpu else "cpu" for kind in kinds)
    ],
)
def test_any_legal_schedule_gives_the_interpreters_values(make, platform):
    drawn = {type(each) for seed in range(20) for each in check(make, platform, seed)}
    assert {kind for kind in PROGRAMS[make] if kind.for_gpu == (platform != "cpu")} <= drawn
