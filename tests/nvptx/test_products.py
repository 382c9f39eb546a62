"""Dots and convolutions on a GPU. Whole numbers make every sum exact."""

import jax.numpy as jnp
import numpy as np
import pytest
from handwritten import has_gpu
from jax import lax
from machines import pipeline_on
from nvptx.checks import check, kernels_of, lowered, random, text_of

import xhlo
from xhlo.driver.compiler import lower
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import GEMM, Gemm, Strides


def operands(formula, dtype, **sizes):
    names = formula.partition("->")[0].split(",")
    return [random(dtype, *map(sizes.get, each), seed=k) for k, each in enumerate(names)]


@pytest.mark.parametrize(
    ("formula", "dtype", "sizes", "kernels"),
    [
        ("km,nk", np.float32, {"m": 67, "n": 45, "k": 71}, "dot"),
        ("mbk,kbn->bmn", np.float64, {"b": 3, "m": 40, "n": 18, "k": 66}, "dot"),
        ("mk,kn", np.complex64, {"m": 70, "n": 50, "k": 40}, "dot"),
        ("mk,nk", np.int8, {"m": 70, "n": 50, "k": 40}, "dot"),
        ("mk,kn", np.float32, {"m": 5, "n": 68, "k": 1100}, "dot combine"),
        ("km,nk", np.float16, {"m": 72, "n": 45, "k": 136}, "dot"),
        ("mkl,lnk", jnp.bfloat16, {"m": 33, "n": 20, "k": 29, "l": 31}, "dot combine"),
        ("mk,k", np.float32, {"m": 301, "k": 1004}, "reduce"),
        ("k,kn", jnp.bfloat16, {"n": 136, "k": 9001}, "reduce combine"),
        ("bmk,bkn->bmn", np.float32, {"b": 5000, "m": 4, "n": 3, "k": 12}, "loop"),
    ],
)
def test_dots(formula, dtype, sizes, kernels):
    wide = np.float32 if np.dtype(dtype).itemsize == 2 else dtype

    def product(a, b):
        return jnp.einsum(formula, a, b, preferred_element_type=wide)

    check(product, *operands(formula, dtype, **sizes), kernels=kernels)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_the_largest_tiles(dtype):
    passes = pipeline_on("cuda", gpu_processors=1)
    check(jnp.matmul, *operands("mk,kn", dtype, m=390, n=264, k=72), kernels="dot", passes=passes)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_producers_and_consumers_are_fused(dtype):
    def layer(x, w, bias):
        y = abs(x) @ w + bias
        return y, jnp.maximum(y, 0)

    check(layer, *operands("mk,kn,n", dtype, m=100, n=70, k=24), kernels="dot")


def test_what_follows_a_convolution_is_in_its_kernel_and_not_in_the_next():
    def block(x, w, gain):
        for _ in range(2):
            y = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=NHWC)
            x = jnp.clip(y * gain + x, -2, 2)
        return x

    arguments = [random(np.float16, *shape) for shape in ((2, 8, 8, 16), (3, 3, 16, 16), (16,))]
    assert "!invariant.load" not in lowered(text_of(block, arguments)).device_ir.split("mma")[0]
    check(block, *arguments, kernels="dot dot")


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_an_outer_product_rounds_as_a_sum_does(dtype):
    tiny = float(jnp.finfo(dtype).smallest_subnormal)
    a, b = np.array([-0.0, -tiny, 3], dtype), np.array([0.25, 1.0078125], dtype)
    text = text_of(lambda a, b: lax.dot_general(a, b, (((), ()), ((), ()))), (a, b))
    expected = (np.outer(a.astype(np.float32), b.astype(np.float32)) + 0).astype(dtype)
    assert xhlo.compile(text, "cuda-sim")(a, b).tobytes() == expected.tobytes()


def test_padding_of_the_depth_brings_in_no_nan():
    a, b = operands("mk,kn", np.float32, m=64, n=64, k=33)
    a[:, -1], b[-1] = np.inf, 1
    check(jnp.matmul, a, b, kernels="dot")


NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


@pytest.mark.parametrize(
    ("layout", "dtype", "image", "weights", "settings"),
    [
        (NHWC, np.float32, (2, 13, 11, 8), (3, 3, 8, 20), {}),
        (NHWC, np.float16, (2, 13, 11, 16), (3, 2, 8, 24), {"feature_group_count": 2}),
        (NCHW, np.float32, (3, 5, 9, 12), (17, 5, 3, 3), {"rhs_dilation": (2, 1)}),
        (NCHW, jnp.bfloat16, (4, 6, 7, 5), (18, 6, 3, 3), {"lhs_dilation": (2, 2)}),
        (NHWC, np.float32, (6, 9, 9, 7), (3, 3, 7, 30), {"batch_group_count": 3}),
    ],
)
def test_convolutions(layout, dtype, image, weights, settings):
    def convolve(x, w):
        padding = (1, 2), (2, 0)
        return lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=layout, **settings)

    check(convolve, random(dtype, *image), random(dtype, *weights), kernels="dot")


def with_cublas(function, *arguments):
    """The kernels and the calls of cuBLAS that a program becomes. Only a GPU can run those."""
    text = text_of(function, arguments)
    program = lower(xhlo.parse(text), Target(platform="cuda", has_cublas=True))
    calls = [Gemm.parse(call.config) for call in program.externs if call.target == GEMM]
    if has_gpu():
        check(text, *arguments)
    return kernels_of(program), calls


def test_cublas_reads_transposed_and_sliced_operands_in_place():
    def scores(q, k):
        return jnp.matmul(q[:, :, :40].swapaxes(0, 1), k.swapaxes(1, 2))

    layouts = Strides(48, 144, 1), Strides(2400, 1, 40), Strides(3000, 60, 1)
    found = with_cublas(scores, random(np.float32, 50, 3, 48), random(np.float32, 3, 60, 40))
    assert found == ([], [Gemm(3, 50, 60, 40, *layouts)])


def test_an_operand_that_is_no_matrix_is_packed_for_cublas():
    arguments = operands("kml,kln", np.float32, m=64, n=64, k=20, l=30)
    kernels, calls = with_cublas(lambda a, b: jnp.einsum("kml,kln", a, b), *arguments)
    assert (kernels, len(calls)) == (["loop"], 1)


@pytest.mark.parametrize(("depth", "kernels", "count"), [(32, ["dot"], 0), (2048, ["loop"], 1)])
def test_only_a_shallow_dot_keeps_its_consumers_from_cublas(depth, kernels, count):
    arguments = operands("mk,kn", np.float32, m=256, n=256, k=depth)
    found, calls = with_cublas(lambda a, b: jnp.maximum(a @ b, 0), *arguments)
    assert (found, len(calls)) == (kernels, count)
