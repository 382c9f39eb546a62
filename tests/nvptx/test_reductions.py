"""Reductions by rows and by columns, in one stage and in two, and row fusions."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import check, lowered, random, text_of

import xhlo
from xhlo.passes.fusion import FusePass
from xhlo.passes.fusion.policy import GpuFusionPolicy
from xhlo.pipelines import pipeline

LAYOUTS = [
    ((1001, 10), (1,), "reduce"),
    ((67, 1028), (1,), "reduce"),
    ((3, 20_001), (1,), "reduce"),
    ((2, 70_004), (1,), "reduce combine"),
    ((5, 65_539), (1,), "reduce combine"),
    ((40_002,), (0,), "reduce combine"),
    ((3, 4, 19, 18), (2, 3), "reduce"),
    ((9, 5, 333), (0, 2), "reduce"),
    ((50, 1301), (0,), "reduce"),
    ((4099, 44), (0,), "reduce combine"),
    ((2, 20_001, 3), (1,), "reduce combine"),
]


@pytest.mark.parametrize(("shape", "axes", "kernels"), LAYOUTS)
def test_siblings_count_their_init_values_once(shape, axes, kernels):
    def folds(x, init):
        return lax.reduce(x, init, lax.add, axes) * 2, lax.reduce(x * x, init, lax.max, axes)

    check(folds, random(np.int32, *shape), np.int32(1000), kernels=kernels)


@pytest.mark.parametrize(("shape", "axes", "kernels"), LAYOUTS)
def test_a_reducer_that_does_not_commute_sees_its_elements_in_order(shape, axes, kernels):
    def compose(f, g):
        return f[0] * g[0], f[1] * g[0] + g[1]

    def affine_maps(x):
        return lax.reduce((x | 1, x >> 3), (np.uint32(3), np.uint32(5)), compose, axes)

    check(affine_maps, random(np.uint32, *shape), kernels=kernels)


@pytest.mark.parametrize(
    ("shape", "kernels"), [((37, 1001), "reduce"), ((5, 40_000), "reduce combine")]
)
def test_results_that_share_their_largest_input_share_a_kernel(shape, kernels):
    def weighted(x, w):
        return (x[:, :, None] * w).sum(1, dtype=x.dtype) + w[0]

    check(weighted, random(np.int32, *shape), random(np.int32, shape[1], 3), kernels=kernels)


def test_argmax_keeps_the_first_nan_and_the_first_of_equals():
    x = random(np.float32, 5, 3001)
    x[1, [2999, 700, 701]] = x[2, 3000] = np.nan
    check(lambda x: x.argmax(1), x, kernels="reduce")


def centred(x):
    return x - x.max(-1, keepdims=True)


def from_the_best(x):
    return x - lax.argmax(x, x.ndim - 1, np.int32)[..., None].astype(x.dtype)


@pytest.mark.parametrize("program", [partial(jnp.max, axis=-1), centred, from_the_best])
@pytest.mark.parametrize(("dtype", "length"), [(np.int32, 257), (np.int32, 1022), (np.int16, 519)])
def test_rows_of_any_length_are_read_in_whole_vectors(program, dtype, length):
    """Each row has its greatest element at another place near one of its ends."""
    x = random(dtype, 2, 33, length) // 2
    x.reshape(66, -1)[range(66), range(-33, 33)] = np.iinfo(dtype).max
    check(program, x)
    code = lowered(text_of(program, [x])).device_ir
    assert set(re.findall(r"(?:load|store) <\d+ x i\d+>.* align (\d+)", code)) == {"16"}


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, jnp.bfloat16, np.float64, np.complex128])
def test_shuffles_of_every_width(dtype):
    combine = lax.bitwise_xor if dtype is np.bool_ else lax.add
    check(lambda x: lax.reduce(x, np.zeros((), dtype), combine, (1,)), random(dtype, 7, 200))


@pytest.mark.parametrize("shape", [(301, 10), (67, 1000), (3, 4099), (64, 33_000)])
def test_softmax_is_one_kernel(shape):
    check(jax.nn.softmax, random(np.float32, *shape), kernels="row", tolerance=1e-6)


def norm(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain


def test_layer_norm_is_one_kernel():
    x, gain = random(np.float32, 5, 13, 772), random(np.float32, 772)
    check(norm, x, gain, kernels="row", tolerance=1e-5)


class FuseAsIfUncached(FusePass):
    def policy(self, target):
        return GpuFusionPolicy(cached=0)


def test_the_gradient_of_layer_norm_sums_its_columns_on_the_way():
    def backward(x, gain, cotangent):
        return jax.vjp(norm, x, gain)[1](cotangent)

    x, cotangent = (random(np.float32, 333, 772, seed=seed) for seed in range(2))
    passes = [FuseAsIfUncached() if type(each) is FusePass else each for each in pipeline("cuda")]
    arguments = x, random(np.float32, 772), cotangent
    check(backward, *arguments, kernels="row combine", tolerance=1e-4, passes=passes)


def test_a_long_reducer_is_emitted_once():
    def multiply_matrices(a, b):
        return [sum(a[i + k] * b[3 * k + j] for k in range(3)) for i in (0, 3, 6) for j in range(3)]

    def product(x):
        one = list(np.eye(3, dtype=np.uint32).flat)
        return lax.reduce([x >> k for k in range(9)], one, multiply_matrices, (1,))

    x = random(np.uint32, 3, 100)
    check(product, x)
    code = lowered(text_of(product, [x])).device_ir
    assert (
        len(re.findall(r"define .*@routine", code)) == 1 < len(re.findall("call .*@routine", code))
    )


def test_stages_pass_whole_rows_through_shared_memory():
    def stages(x):
        shifted = x - x.max(1, keepdims=True)
        return shifted, shifted[:, ::-1] + shifted.sum(1, keepdims=True)

    check(stages, random(np.int32, 67, 1100), kernels="row")


@pytest.mark.parametrize("axis", [1, 2])
def test_a_stage_with_several_results_a_row(axis):
    def stages(x):
        sums = x.sum(axis, dtype=x.dtype, keepdims=True)
        return x * sums + sums.max((1, 2), keepdims=True)

    check(stages, random(np.int32, 70, 21, 45), kernels="row")


def test_a_few_long_rows_are_left_to_kernels_that_fill_the_gpu():
    x = random(np.int32, 2, 50_000)
    check(lambda x: x - x.max(1, keepdims=True), x, kernels="reduce combine loop")


@pytest.mark.parametrize(("arrays", "kernels"), [(1, "row"), (4, "reduce loop")])
def test_one_block_takes_a_row_only_if_that_moves_little(arrays, kernels):
    def centred(x, *others):
        return sum(others, x - x.max(1, keepdims=True))

    check(centred, *(random(np.int32, 2, 20_000, seed=k) for k in range(arrays)), kernels=kernels)


def test_few_columns_are_shared_out_in_whole_sectors():
    text = text_of(lambda x: x.sum(0), [random(np.float32, 512, 384)])
    assert [kernel.blocks for kernel in lowered(text).device_kernels] == [384 // 8]


CENTRED = """
add {
  ROOT sum = s32[] add(s32[] parameter(0), s32[] parameter(1))
}
centred {
  x = s32[300,401] parameter(0)
  sums = s32[401] reduce(x, s32[] constant(7)), dimensions={0}, to_apply=add
  spread = s32[300,401] broadcast(sums), dimensions={1}
  ROOT y = s32[300,401] subtract(x, spread)
}
ENTRY e {
  ROOT y = s32[300,401] fusion(s32[300,401] parameter(0)), kind=kLoop, calls=centred
}
"""


def test_a_long_reduction_inside_a_given_fusion_gets_its_own_kernel():
    check(CENTRED, random(np.int32, 300, 401), kernels="reduce loop")


@pytest.mark.parametrize("combiner", ["hlo.add %a, %b", "hlo.or %b, %b"])
@pytest.mark.parametrize("length", [49, 2500])
def test_a_small_team_keeps_to_its_part_of_a_split_row(length, combiner):
    text = """func.func @main(%x: tensor<Nxi32>) -> tensor<i32> {
      %r = hlo.fusion %x kind = "reduce"
          schedule = #hlo.row_reduce<team = 1, lanes = 4, bundle = 1, split = 2>
          : tensor<i32> (%y: tensor<Nxi32>) {
        %zero = hlo.constant s32<0> : tensor<i32>
        %s = hlo.reduce %y, %zero dimensions = [0]
            : tensor<i32> (%a: tensor<i32>, %b: tensor<i32>) {
          %c = COMBINER : tensor<i32>
          hlo.return %c
        }
        hlo.return %s
      }
      func.return %r : tensor<i32>
    }""".replace("COMBINER", combiner).replace("<N", f"<{length}")
    x = np.arange(length, dtype=np.int32)
    assert xhlo.compile(text, "cuda-sim")(x) == (x.sum() if "add" in combiner else x[-1])
