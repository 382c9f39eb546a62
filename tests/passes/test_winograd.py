"""Winograd's convolutions stay within their error of the result in f64, in any layout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import text_of

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import shape_of
from xhlo.driver.stages import advance
from xhlo.lowering.binding.split import split
from xhlo.machine.target import Target
from xhlo.passes.expand import winograd

LAST, FIRST = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def convolution(layout=LAST, padding="SAME", stride=1, **options):
    strides = (stride,) * (len(layout[0]) - 2)
    options["dimension_numbers"] = layout
    return lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **options)


def normals(*shapes, dtype=np.float32):
    return [np.random.default_rng(s).standard_normal(s).astype(dtype) for s in shapes]


def at_stage(stage, function, arguments, **target):
    Target(**{"fast_math": True} | target).attach(
        module := xhlo.parse(text_of(function, arguments))
    )
    advance(module, stage)
    return module


def is_expanded(function, arguments, **target):
    return not ops_in(at_stage("simplified", function, arguments, **target), hlo.ConvolutionOp)


def error_of(function, arguments):
    """The largest one, as a share of the largest result."""
    assert is_expanded(function, arguments)
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(function)(*(x.astype(np.float64) for x in arguments)))
    result = xhlo.compile(text_of(function, arguments), fast_math=True)(*arguments)
    assert result.dtype == arguments[0].dtype
    return abs(result.astype(np.float64) - exact).max() / abs(exact).max()


@pytest.mark.parametrize(
    ("dtype", "bound"), [(np.float32, 1e-5), (np.float64, 3e-14), (jnp.bfloat16, 2**-8)]
)
def test_errors(dtype, bound):
    arguments = normals((2, 23, 28, 128), (3, 3, 128, 96), dtype=dtype)
    assert error_of(convolution(), arguments) < bound


def input_gradient(y, w):
    return jax.vjp(lambda x: convolution()(x, w), jnp.zeros((2, 7, 9, 5), y.dtype))[1](y)[0]


@pytest.mark.parametrize(
    ("function", "shapes", "tile"),
    [
        (convolution(FIRST, "VALID"), [(2, 5, 9, 12), (6, 5, 3, 3)], (4, 3)),
        (convolution(("CWNH", "WOHI", "HCNW")), [(5, 7, 2, 6), (3, 4, 3, 5)], (2, 4)),
        (convolution(padding=[(3, -1), (-2, 4)]), [(1, 8, 8, 3), (3, 3, 3, 9)], (3, 2)),
        (convolution(("NCW", "OIW", "NCW")), [(3, 8, 17), (4, 8, 3)], (4,)),
        (convolution(), [(1, 1, 1, 4), (3, 3, 4, 4)], (4, 4)),
        (input_gradient, [(2, 7, 9, 6), (3, 3, 5, 6)], (4, 4)),
    ],
)
def test_layouts_paddings_and_tiles(function, shapes, tile, monkeypatch):
    monkeypatch.setattr(winograd, "_best_tile", lambda *_: tile)
    assert error_of(function, normals(*shapes)) < 1e-5


def test_it_is_only_for_fast_math_on_the_cpu_and_where_it_pays():
    arguments = normals((1, 56, 56, 64), (3, 3, 64, 64))
    assert is_expanded(convolution(), arguments)
    assert not is_expanded(convolution(), arguments, fast_math=False)
    assert not is_expanded(convolution(), arguments, platform="cuda")
    for options in {"stride": 2}, {"rhs_dilation": (2, 2)}:
        assert not is_expanded(convolution(**options), arguments)
    assert not is_expanded(convolution(), [x.astype(np.int32) for x in arguments])
    for x, w in ((1, 56, 56, 3), (3, 3, 3, 64)), ((1, 7, 7, 256), (3, 3, 256, 256)):
        assert not is_expanded(convolution(), normals(x, w))


def test_a_convolution_that_asks_for_a_precision_stays():
    module = at_stage("hlo", convolution(), normals((1, 56, 56, 64), (3, 3, 64, 64)))
    (op,) = ops_in(module, hlo.ConvolutionOp)
    op.set(precision=["highest"] * 2)
    advance(module, "simplified")
    assert ops_in(module, hlo.ConvolutionOp)


@pytest.mark.parametrize(
    ("layout", "shapes"),
    [(LAST, [(1, 14, 14, 256), (3, 3, 256, 192)]), (FIRST, [(1, 64, 28, 28), (80, 64, 3, 3)])],
)
def test_bind_transforms_the_weights_once(layout, shapes):
    function, (x, w) = convolution(layout), normals(*shapes)
    split(module := at_stage("scheduled", function, (x, w)), [1])
    (product,) = (op for each in fusions_of(module) for op in ops_in(each, hlo.DotOp))
    assert shape_of(product.rhs)[:2] in ((4, 4), (6, 6))
    run = xhlo.compile(text_of(function, (x, w)), fast_math=True)
    np.testing.assert_allclose(run.bind({1: w})(x), run(x, w), rtol=0, atol=1e-3)
