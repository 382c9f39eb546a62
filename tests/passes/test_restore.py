"""A dump from after XLA's passes gets the kernels of the text from before, and keeps its values."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import random

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.verify import verify
from xhlo.driver import compiler
from xhlo.driver.stages import advance


def floats(*shape, dtype=np.float32):
    return random(dtype, *shape)


def places(limit, *shape):
    """Some are out of bounds."""
    return random(np.int32, *shape) % (limit + 2)


def pooled(window, strides, padding):
    return jax.grad(
        lambda x: (lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding) ** 2).sum()
    )


def steps(x):
    return lax.fori_loop(0, 40, lambda _, y: jnp.abs(y - x), x * x)


KERNEL = floats(5, 4, 3, 3)

PROGRAMS = {
    "sums": (lambda x: (x.sum(), x.max(0), x.min(1)), random(np.int32, 70, 1100)),
    "any": (lambda x: (x > 3).any((0, 2)), floats(40, 5, 70)),
    "all": (lambda x: (x > -4).all(1), floats(40, 70)),
    "cumsum": (lambda x: lax.cumsum(x, 1), floats(3, 512)),
    "cumsum of a vector": (lax.cumsum, random(np.int32, 5000)),
    "reversed cumsum": (lambda x: lax.cumsum(x, 1, reverse=True), floats(3, 1000)),
    "cummax of columns": (lambda x: lax.cummax(x, 0), floats(300, 5)),
    "reversed cummin": (lambda x: lax.cummin(x, 1, reverse=True), floats(2, 100, 5)),
    "max pool": (pooled((1, 3, 3, 1), (1, 2, 2, 1), "SAME"), floats(2, 12, 12, 8)),
    "max pool of one": (pooled((1, 2, 2, 1), (1, 2, 2, 1), "VALID"), floats(1, 8, 8, 8)),
    "take along": (
        jax.grad(lambda x, i: (jnp.take_along_axis(x, i, 2, mode="clip") ** 2).sum()),
        floats(3, 5, 30),
        places(30, 3, 5, 4),
    ),
    "batched scatter": (
        jax.vmap(lambda x, i, u: x.at[i].add(u)),
        floats(4, 30, 6),
        places(30, 4, 7),
        floats(4, 7, 6),
    ),
    "top of integers": (lambda x: lax.top_k(x, 5), places(50, 3, 300)),
    "top of bf16": (lambda x: lax.top_k(x, 5), floats(3, 300, dtype=jnp.bfloat16)),
    "convolution": (lambda x, w: lax.conv(x, w, (2, 2), "SAME"), floats(2, 4, 9, 9), KERNEL),
    "element-wise loop": (steps, floats(20, 20)),
    "random bits": (lambda seed: jax.random.bits(jax.random.key(seed), (20, 20)), np.int32(3)),
}


def texts_of(function, *arguments):
    lowered = jax.jit(function).lower(*arguments)
    return lowered.as_text("hlo"), lowered.compile().as_text()


def outline(text):
    """The fusions that are built around an op, the loops, and the batches of indexed ops."""
    module = xhlo.parse(text)
    advance(module, "fused")
    verify(module)
    ops = list(module.walk())
    return (
        sorted(op.kind for op in fusions_of(module) if op.kind != "loop"),
        sum(isinstance(op, hlo.ReduceWindowOp) for op in ops),
        sum(isinstance(op.parent_op(), hlo.WhileOp) for op in fusions_of(module)),
        [op.input_batching_dims for op in ops if isinstance(op, hlo.ScatterOp)],
        sum(isinstance(op, hlo.CopyOp) for op in ops),
    )


def require_values_kept(dump, arguments, platform="cpu"):
    expected = xhlo.compile(dump, "interpreter")(*arguments)
    np.testing.assert_equal(xhlo.compile(dump, platform)(*arguments), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_dump_gets_the_kernels_of_its_source(name):
    function, *arguments = PROGRAMS[name]
    source, dump = texts_of(function, *arguments)
    assert outline(dump) == outline(source)
    require_values_kept(dump, arguments)


@pytest.mark.parametrize("name", ["cumsum", "max pool", "take along", "top of bf16"])
def test_on_the_gpu(name):
    function, *arguments = PROGRAMS[name]
    require_values_kept(texts_of(function, *arguments)[1], arguments, "cuda-sim")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sums", "constant(0)", "constant(1)"),
        ("sums", "pad=13_13x10_10", "pad=-1_27x10_10"),
        ("cumsum", "constant(0)", "constant(1)"),
        ("cumsum", "[15:16]", "[14:15]"),
        ("cumsum", "padding=0_0x1_0", "padding=0_0x0_1"),
        ("max pool", "iota_dimension=1", "iota_dimension=2"),
        ("max pool", "direction=NE", "direction=EQ"),
        ("batched scatter", "iota_dimension=0", "iota_dimension=1"),
        ("top of integers", "direction=GT", "direction=LT"),
        ("top of integers", "[0:5]", "[1:6]"),
    ],
)
def test_what_only_resembles_a_pattern_keeps_its_meaning(name, old, new):
    function, *arguments = PROGRAMS[name]
    dump = texts_of(function, *arguments)[1]
    assert old in dump
    require_values_kept(dump.replace(old, new), arguments)


TWO_FUSIONS = """HloModule m, is_scheduled=true

negated { x = f32[100] parameter(0)  ROOT y = f32[100] negate(x) }
floored { x = f32[100] parameter(0)  ROOT y = f32[100] floor(x) }

ENTRY main {
  x = f32[100] parameter(0)
  y = f32[100] fusion(x), kind=kLoop, calls=negated
  ROOT z = f32[100] fusion(y), kind=kLoop, calls=floored
}
"""


@pytest.mark.parametrize("read", [str, xhlo.parse])
def test_fusions_are_kept_on_request_and_in_any_other_module(read, monkeypatch, tmp_path):
    emit, modules = compiler.emit, []
    monkeypatch.setenv("XHLO_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "emit", lambda m, *rest: modules.append(m) or emit(m, *rest))
    xhlo.compile(read(TWO_FUSIONS))
    xhlo.compile(read(TWO_FUSIONS), keep_fusions=True)
    xhlo.compile(read(TWO_FUSIONS.replace("true", "false")), cache=False)
    assert [sum(op.name == "loop.launch" for op in m.walk()) for m in modules] == [1, 2, 2]


@pytest.mark.parametrize(("flags", "count"), [([], 1), (["--keep-fusions"], 2)])
@pytest.mark.parametrize(
    ("command", "word"),
    [(["hlo-opt", "--stage=fused"], "hlo.fusion"), (["hlo-run", "--profile"], "loop_")],
)
def test_the_commands(command, word, flags, count):
    line = [Path(sys.executable).with_name(command[0]), command[1], *flags]
    done = subprocess.run(line, input=TWO_FUSIONS, capture_output=True, text=True, check=True)
    assert done.stdout.count(word) == count
