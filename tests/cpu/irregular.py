"""Runs a program on the CPU, and checks the kernels that it becomes and each bit of its results."""

import re

import jax
import numpy as np

import xhlo
from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.verify import verify
from xhlo.lowering.kernel.lower_fusions import LowerFusionsPass
from xhlo.passes.inline import InlinePass
from xhlo.pipelines import pipeline


def integers(low, high, *shape, dtype=np.int32):
    """Few distinct values give ties, and make float sums exact in any order."""
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def floats(*shape, dtype=np.float32, special=False):
    rng = np.random.default_rng(shape)
    x = rng.standard_normal(shape)
    if special:
        odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1.0], shape)
        x = np.where(rng.random(shape) < 0.2, odd, x)
    with np.errstate(all="ignore"):
        return x.astype(dtype)


def text_of(program, *arguments):
    if isinstance(program, str):
        return program
    with jax.enable_x64(True):
        return jax.jit(program, keep_unused=True).lower(*arguments).as_text("hlo")


def run(program, *arguments, kernels=None):
    """`program` is HLO text or a JAX function. It must launch `kernels`, besides plain loops."""
    launched = []

    class Inspect(InlinePass):
        def apply(self, ctx, op):
            verify(op)
            launched.extend(each.kernel for each in all_ops(op) if isinstance(each, loop.LaunchOp))

    passes = pipeline()
    passes.insert([type(each) for each in passes].index(LowerFusionsPass) + 1, Inspect())
    results = xhlo.compile(text_of(program, *arguments), passes=passes)(*arguments)
    kinds = dict.fromkeys(re.sub(r"_\d+$", "", name) for name in launched)
    if kernels is not None:
        assert [kind for kind in kinds if kind not in ("loop", "row")] == kernels.split()
    return jax.tree.leaves(results)


def assert_same_bits(results, expected):
    for got, want in zip(results, jax.tree.leaves(expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_array_equal(*(np.ravel(x).view(np.uint8) for x in (got, want)))


def check(program, *arguments, kernels=None, expected=None):
    """By default, the interpreter tells what is expected."""
    text = text_of(program, *arguments)
    if expected is None:
        expected = xhlo.compile(text, "interpreter")(*arguments)
    assert_same_bits(run(text, *arguments, kernels=kernels), expected)
