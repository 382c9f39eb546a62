"""The kernel for the tensor cores, by `mma.sync` and by `wgmma`. Whole numbers sum exactly."""

import sys
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import both_kinds_of_tensor_cores, check, lowered, platforms_for, random, text_of
from xdsl.passes import ModulePass

import xhlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.hlo.schedules.gpu import TensorTiled
from xhlo.driver.compiler import lower
from xhlo.lowering.nvptx.resources import resources_of
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.machine.target import Target
from xhlo.pipelines import pipeline
from xhlo.runtime.cuda.simulator.counting import counting

BF16 = jnp.bfloat16


@dataclass(frozen=True)
class GiveSchedulePass(ModulePass):
    name = "give-schedule"
    schedule: TensorTiled

    def apply(self, ctx, op):
        for fusion in fusions_of(op):
            if fusion.kind == "dot":
                fusion.schedule = self.schedule.attribute(self.schedule)


def scheduled(**fields):
    passes = pipeline("cuda")
    place = list(map(type, passes)).index(ChooseSchedulesPass)
    return [*passes[:place], GiveSchedulePass(TensorTiled(**fields)), *passes[place:]]


def check_product(formula, types, sizes, arch, **schedule):
    names = formula.partition("->")[0].split(",")
    pairs = enumerate(zip(names, types, strict=True))
    arguments = [random(dtype, *map(sizes.get, name), seed=k) for k, (name, dtype) in pairs]
    total = np.int32 if np.dtype(types[0]).kind in "iu" else np.float32

    def product(a, b):
        return jnp.einsum(formula, a.astype(total), b.astype(total))

    check(product, *arguments, arch=arch, passes=scheduled(**schedule))


@both_kinds_of_tensor_cores
@pytest.mark.parametrize("formula", ["mk,kn", "mk,nk", "km,kn", "km,nk"])
def test_either_operand_may_lie_either_way(formula, arch):
    sizes = {"m": 136, "n": 144, "k": 200}
    check_product(formula, (BF16, BF16), sizes, arch, tile=(128, 128), warps=(4, 1), stages=2)


@both_kinds_of_tensor_cores
@pytest.mark.parametrize(
    ("types", "formula", "sizes"),
    [
        ((np.float16, np.float16), "mk,kn", {"m": 67, "n": 45, "k": 71}),
        ((np.float16, np.float16), "bkm,bnk->bmn", {"b": 2, "m": 66, "n": 20, "k": 68}),
        ((np.int8, np.int8), "mk,nk", {"m": 70, "n": 72, "k": 288}),
        ((np.uint8, np.int8), "mk,kn", {"m": 70, "n": 48, "k": 144}),
        ((np.int8, np.uint8), "km,nk", {"m": 33, "n": 50, "k": 131}),
        ((np.uint8, np.uint8), "mk,nk", {"m": 16, "n": 16, "k": 36}),
    ],
)
def test_types_and_ragged_edges(types, formula, sizes, arch):
    check_product(formula, types, sizes, arch, tile=(64, 64), warps=(4, 1), stages=3)


@pytest.mark.parametrize(
    ("arch", "schedule"),
    [
        ("sm_80", {"tile": (128, 128), "warps": (2, 2), "stages": 3}),
        ("sm_80", {"tile": (64, 256), "warps": (1, 4), "stages": 2, "split": 2}),
        ("sm_90a", {"tile": (128, 256), "warps": (8, 1), "stages": 4}),
        ("sm_90a", {"tile": (256, 64), "warps": (16, 1), "stages": 5}),
        ("sm_90a", {"tile": (64, 128), "warps": (4, 1), "stages": 8, "split": 3}),
    ],
)
def test_shapes_of_blocks_and_depths_of_pipelines(arch, schedule):
    check_product("mk,kn", (BF16, BF16), {"m": 150, "n": 264, "k": 456}, arch, **schedule)


@both_kinds_of_tensor_cores
def test_a_convolution_with_producers_and_consumers(arch):
    def layer(x, w, skip):
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, abs(w), (2, 1), "SAME", dimension_numbers=layout)
        return y, jnp.maximum(y + skip, 0)

    shapes = (3, 9, 7, 24), (3, 3, 24, 40), (3, 5, 7, 40)
    check(layer, *(random(np.float16, *shape) for shape in shapes), kernels="dot", arch=arch)


@both_kinds_of_tensor_cores
def test_padding_meets_no_infinity(arch):
    a, b = random(BF16, 64, 72), random(BF16, 72, 64)
    a[:, -1], b[-1] = np.inf, 1
    check(lambda a, b: abs(a) @ b, a, b, kernels="dot", arch=arch)


def convolve(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def attention_gradient(q, k, v):
    return jax.vjp(partial(jax.nn.dot_product_attention, is_causal=True), q, k, v)[1](q)


@both_kinds_of_tensor_cores
@pytest.mark.parametrize(
    ("function", "dtype", "shapes"),
    [
        (lambda a, b: abs(a.T) @ b.T, BF16, [(192, 128), (128, 192)]),
        (partial(jnp.matmul, preferred_element_type=np.int32), np.int8, [(64, 256), (256, 64)]),
        (convolve, np.float16, [(1, 8, 8, 64), (3, 3, 64, 64)]),
        (attention_gradient, BF16, [(1, 192, 1, 64)] * 3),
        (attention_gradient, np.float32, [(1, 192, 1, 64)] * 3),
    ],
)
def test_no_conflict_no_wasted_sector_and_no_spill(function, dtype, shapes, arch):
    arguments = [random(dtype, *shape) for shape in shapes]
    text = text_of(function, arguments)
    with counting() as counts:
        xhlo.compile(text, "cuda-sim", gpu_arch=arch)(*arguments)
    assert all(own.sectors == own.needed_sectors > 0 for own in counts.values())
    assert not any(own.bank_conflicts for own in counts.values())
    if sys.platform == "linux":
        target = Target(platform="cuda", gpu_arch=arch)
        used = resources_of(lower(xhlo.parse(text), target), target)
        assert {each.spilled_bytes for each in used.values()} == {0}


def test_operands_in_memory_are_copied_without_registers():
    text = text_of(jnp.matmul, [random(BF16, 256, 256)] * 2)
    code = lowered(text).device_ir
    assert "cp.async.cg" in code and "!invariant.load" not in code


@both_kinds_of_tensor_cores
@pytest.mark.parametrize(
    ("algorithm", "fast_math", "product"),
    [
        ("", False, 1 + 3 * 2**-12),
        ("", True, 1),
        (", algorithm=dot_tf32_tf32_f32", False, 1 + 2**-10),
    ],
)
def test_tf32_is_used_only_where_it_is_allowed(algorithm, fast_math, product, arch):
    a, b = np.full((64, 96), 1 + 3 * 2**-12, np.float32), np.eye(96, dtype=np.float32)
    text = f"""ENTRY e {{ a = f32[64,96] parameter(0)  b = f32[96,96] parameter(1)
      ROOT c = f32[64,96] dot(a, b),
        lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{algorithm} }}"""
    assert ("tf32" in lowered(text, arch=arch).device_ir) == bool(algorithm)
    for platform in platforms_for(arch):
        run = xhlo.compile(text, platform, gpu_arch=arch, fast_math=fast_math)
        np.testing.assert_array_equal(run(a, b), np.float32(product))
