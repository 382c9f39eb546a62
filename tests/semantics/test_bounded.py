"""Bounded dimensions: padding reaches no result, and callers see true sizes."""

import numpy as np
import pytest
from differential.xla import as_stablehlo
from exporting import both_forms, both_stages, exported
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir.ir import Module
from numpy.testing import assert_array_equal

import xhlo
from xhlo.driver.stages import pad_bounded
from xhlo.frontend import print_hlo

PLATFORMS = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda-sim"])
f32, s32 = np.float32, np.int32

COMBINERS = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
last { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=LT }
wins { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=GE }
"""

# `x` is [3, -1, 2], with NaN, inf and -inf behind it.
ROOTS = {
    "f32[] reduce(x, one), dimensions={0}, to_apply=sum": 5,
    "f32[] reduce(x, one), dimensions={0}, to_apply=last": 2,
    "f32[] dot(x, all), lhs_contracting_dims={0}, rhs_contracting_dims={0}": 14,
    "f32[<=6] add(x, all)": [6, -2, 4],
    "f32[<=6] reverse(x), dimensions={0}": [2, -1, 3],
    "f32[<=6] sort(x), dimensions={0}, to_apply=less": [-1, 2, 3],
    "f32[<=12] concatenate(x, x), dimensions={0}": [3, -1, 2, 3, -1, 2],
    "f32[<=13] pad(x, one), padding=1_1_1": [1, 3, 1, -1, 1, 2, 1],
    "f32[<=3] slice(x), slice={[0:6:2]}": [3, 2],
    "f32[2] dynamic-slice(x, n), dynamic_slice_sizes={2}": [-1, 2],
    "f32[<=6] dynamic-update-slice(x, f32[1] constant({7}), n)": [3, -1, 7],
    "f32[6] dynamic-update-slice(f32[6] constant({0,0,0,0,0,9}), x, one_index)": [
        0,
        3,
        -1,
        2,
        0,
        9,
    ],
    "f32[<=6] reduce-window(x, one), window={size=6 pad=0_5}, to_apply=sum": [5, 2, 3],
    "f32[<=6] select-and-scatter(x, x, one), window={size=2 pad=0_1}, select=wins, scatter=sum": [
        4,
        1,
        2,
    ],
    "f32[2] gather(x, s32[2] constant({5, 1})), offset_dims={}, collapsed_slice_dims={0}, "
    "start_index_map={0}, index_vector_dim=1, slice_sizes={1}": [2, -1],
    "f32[2] scatter(f32[2] constant({0, 0}), s32[6] constant({0,1,0,1,0,1}), x), "
    "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1, to_apply=sum": [5, -1],
    "f32[<=2,3] reshape(x)": [[3, -1, 2]],
    "f32[3,<=2] reshape(x)": [[3], [-1], [2]],
    "f32[<=4,<=4] dynamic-reshape(x, n, one_index)": [[3], [-1], [2]],
    "f32[6] set-dimension-size(x, s32[] constant(6)), dimensions={0}": [3, -1, 2, 0, 0, 0],
}


def program(root):
    return f"""{COMBINERS}
    ENTRY main {{
      all = f32[6] parameter(0)
      n = s32[] parameter(1)
      one = f32[] constant(1)
      one_index = s32[] constant(1)
      x = f32[<=6] set-dimension-size(all, n), dimensions={{0}}
      ROOT y = {root}
    }}"""


DATA = f32([3, -1, 2, np.nan, np.inf, -np.inf])


@PLATFORMS
@pytest.mark.parametrize("root", ROOTS)
def test_padding_reaches_no_result(root, platform):
    result = xhlo.compile(program(root), platform)(DATA, s32(3))
    assert_array_equal(result, f32(ROOTS[root]), strict=True)


@PLATFORMS
@pytest.mark.parametrize("size", [-1, 7, 2**31 - 1])
def test_a_size_beyond_its_bound(size, platform):
    run = xhlo.compile(program("f32[<=6] reverse(x), dimensions={0}"), platform)
    with pytest.raises(xhlo.ExecutionError, match=f":12:7: error: x: the size {size} .* bound, 6"):
        run(DATA, s32(size))
    assert run(DATA, s32(0)).shape == (0,)


@PLATFORMS
@pytest.mark.parametrize(
    ("root", "message"),
    [
        ("f32[<=3,2] reshape(x)", "y: the 3 true elements do not fill"),
        ("f32[<=6,<=6] dynamic-reshape(x, n, n)", "y: the 3 true elements do not fill"),
        ("f32[<=6] shuffle(x), dimensions={0}, mode=rotate, shifts={1}", "y: the 3 true elements"),
        ("c64[4] fft(x), fft_type=RFFT, fft_length={6}", "y: the size 3 .* must be its bound, 6"),
    ],
)
def test_a_size_that_an_op_cannot_take(root, message, platform):
    with pytest.raises(xhlo.ExecutionError, match=message):
        xhlo.compile(program(root), platform)(DATA, s32(3))


PRODUCT = """ENTRY main {
  pair = (f32[<=4,2], f32[]) parameter(0)
  w = f32[2,<=3] parameter(1)
  x = f32[<=4,2] get-tuple-element(pair), index=0
  y = f32[<=4,<=3] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT both = (f32[<=4,<=3], f32[]) tuple(y, f32[] constant(5))
}"""


@PLATFORMS
def test_arguments_and_results_have_their_true_sizes(platform):
    run, w = xhlo.compile(PRODUCT, platform), f32([[1, 2], [3, 4]])
    assert str(run.signature) == "((f32[<=4,2], f32[]), f32[2,<=3]) -> (f32[<=4,<=3], f32[])"
    serve = run.bind({1: w})
    for rows in (0, 3, 4):
        x = np.arange(2 * rows, dtype=f32).reshape(rows, 2)
        for y, five in (run((x, 0.0), w), serve((x, 0.0)), serve.bind({0: (x, 0.0)})()):
            assert_array_equal(y, x @ w, strict=True)
            assert five == 5
    for shape in (5, 2), (3, 1), (3,):
        with pytest.raises(xhlo.ArgumentError, match=r"parameter 0\[0\] must be f32\[<=4,2\]"):
            run((np.zeros(shape, f32), 0.0), w)


@PLATFORMS
def test_a_stack_that_a_loop_grows(platform):
    text = """
    push {
      stack = s32[<=5] parameter(0)
      n = s32[] get-dimension-size(stack), dimensions={0}
      longer = s32[<=5] set-dimension-size(stack, s32[] add(n, s32[] constant(1))), dimensions={0}
      ROOT pushed = s32[<=5] dynamic-update-slice(longer, s32[1] reshape(n), n)
    }
    is_short {
      stack = s32[<=5] parameter(0)
      n = s32[] get-dimension-size(stack), dimensions={0}
      ROOT r = pred[] compare(n, s32[] constant(4)), direction=LT
    }
    ENTRY main {
      start = s32[<=5] parameter(0)
      ROOT stack = s32[<=5] while(start), condition=is_short, body=push
    }"""
    assert_array_equal(xhlo.compile(text, platform)(s32([9])), [9, 1, 2, 3])


def test_no_loop_runs_on_padding():
    """Halving 0 until it is odd would never end."""
    text = """
    halve { k = s32[] parameter(0)  ROOT r = s32[] divide(k, s32[] constant(2)) }
    is_even {
      k = s32[] parameter(0)
      ROOT r = pred[] compare(s32[] and(k, s32[] constant(1)), s32[] constant(0)), direction=EQ
    }
    odd_part { k = s32[] parameter(0)  ROOT r = s32[] while(k), condition=is_even, body=halve }
    ENTRY main {
      x = s32[<=4] parameter(0)
      ROOT y = s32[<=4] map(x), dimensions={0}, to_apply=odd_part
    }"""
    assert_array_equal(xhlo.compile(text)(s32([12, 5])), [3, 5])


def test_a_pass_by_name_does_not_see_padding():
    text = """ENTRY main {
      x = f32[<=2] parameter(0)
      both = f32[<=4] concatenate(x, x), dimensions={0}
      ROOT first = f32[<=2] slice(both), slice={[0:2]}
    }"""
    assert_array_equal(xhlo.compile(text, passes="hlo-simplify")(f32([7])), [7, 7])
    with pytest.raises(xhlo.UnsupportedError, match="after hlo-pad-bounded"):
        print_hlo(xhlo.parse(text))


def test_collectives():
    text = """HloModule m, replica_count=2
    ENTRY main {
      x = s32[<=3] parameter(0)
      ROOT y = s32[<=6] all-gather(x), dimensions={0}, replica_groups={}
    }"""
    for passes in (None, "hlo-pad-bounded"):
        run = xhlo.compile(text, "interpreter", replicas=2, passes=passes)
        for result in run((s32([1, 2]),), (s32([3, 4]),)):
            assert_array_equal(result, [1, 2, 3, 4])


def test_the_calls_that_xla_pads_with():
    text = """ENTRY main {
      x = f32[<=4] parameter(0)
      both = (f32[4], s32[]) custom-call(x), custom_call_target="PadToStatic"
      data = f32[4] get-tuple-element(both), index=0
      n = s32[] get-tuple-element(both), index=1
      ROOT y = f32[<=4] custom-call(f32[4] negate(data), n), custom_call_target="SliceToDynamic"
    }"""
    assert_array_equal(xhlo.compile(text)(f32([1, 2])), [-1, -2])


def bounded(bound):
    return f"tensor<?xf32, #stablehlo.bounds<{bound}>>"


B4, B8, N = bounded(4), bounded(8), "tensor<1xi32>"

# `%x` is [1, 2, 3], and `%n` is [2].
STATEMENTS = {
    f"set_dimension_size %x, %k, dim = 0 : ({B4}, tensor<i32>) -> {B4}": [1, 2],
    f"add %x, %wide : ({B4}, {B8}) -> {B4}": [2, 4, 6],
    f"concatenate %x, %x, dim = 0 : ({B4}, {B4}) -> {B8}": [1, 2, 3, 1, 2, 3],
    f"dynamic_iota %n, dim = 0 : ({N}) -> {B8}": [0, 1],
    f"dynamic_reshape %x, %three : ({B4}, {N}) -> {B8}": [1, 2, 3],
    f"dynamic_broadcast_in_dim %x, %three, dims = [0] : ({B4}, {N}) -> {B8}": [1, 2, 3],
    f"dynamic_broadcast_in_dim %first, %three, dims = [0] : ({B4}, {N}) -> {B8}": [1, 1, 1],
    f"real_dynamic_slice %x, %one, %three, %one : ({B4}, {N}, {N}, {N}) -> {B4}": [2, 3],
    f"dynamic_pad %x, %f, %one, %n, %one : ({B4}, tensor<f32>, {N}, {N}, {N}) -> {B8}": [
        9,
        1,
        9,
        2,
        9,
        3,
        9,
        9,
    ],
    f"reshape %x : ({B4}) -> tensor<3xf32>": [1, 2, 3],
}


@PLATFORMS
@pytest.mark.parametrize("statement", STATEMENTS)
def test_stablehlo(statement, platform):
    type = statement.rpartition("-> ")[2]
    text = f"""func.func @main(%x: {B4}, %n: {N}) -> {type} {{
      %k = stablehlo.reshape %n : ({N}) -> tensor<i32>
      %f = stablehlo.constant dense<9.0> : tensor<f32>
      %one = stablehlo.divide %n, %n : {N}
      %size = stablehlo.get_dimension_size %x, dim = 0 : ({B4}) -> tensor<i32>
      %three = stablehlo.reshape %size : (tensor<i32>) -> {N}
      %unit = stablehlo.constant dense<1> : tensor<i32>
      %first = stablehlo.set_dimension_size %x, %unit, dim = 0 : ({B4}, tensor<i32>) -> {B4}
      %wide = tensor.cast %x : {B4} to {B8}
      %y = stablehlo.{statement}
      return %y : {type}
    }}"""
    result = xhlo.compile(text, platform)(f32([1, 2, 3]), s32([2]))
    assert_array_equal(result, f32(STATEMENTS[statement]), strict=True)


def test_bounds_beside_symbolic_sizes():
    text = f"""func.func @main(%x: tuple<{B4}>, %y: tensor<?xf32>) -> {B8} {{
      %a = stablehlo.get_tuple_element %x[0] : (tuple<{B4}>) -> {B4}
      %z = stablehlo.concatenate %a, %y, dim = 0 : ({B4}, tensor<?xf32>) -> {B8}
      return %z : {B8}
    }}"""
    for source in text, str(xhlo.parse(text)):
        run = xhlo.compile(source, "interpreter")
        assert_array_equal(run((f32([1, 2, 3, 4]),), f32([5, 6, 7, 8])), np.arange(1, 9))
        with pytest.raises(xhlo.ArgumentError, match=r"size 5 of dimension 0 .* bound, 4"):
            run((np.ones(5, f32),), f32([]))
        with pytest.raises(xhlo.ArgumentError, match=r"size 9 of dimension 0 .* bound, 8"):
            run((np.ones(4, f32),), np.ones(5, f32))


def test_bounds_beside_the_shape_dialect():
    text = f"""func.func @main(%x: {B4}) -> tensor<1xindex> {{
      %n = shape.shape_of %x : {B4} -> tensor<1xindex>
      return %n : tensor<1xindex>
    }}"""
    run = xhlo.compile(text, "interpreter")
    assert run(np.ones(3, f32)) == [3]
    with pytest.raises(xhlo.ArgumentError, match="bound, 4"):
        run(np.ones(5, f32))


@both_forms
@both_stages
def test_an_export_keeps_the_bounded_signature(form, stage):
    text = """ENTRY main {
      both = (f32[2], f32[<=3,<=2]) parameter(0)
      n = s32[] parameter(1)
      x = f32[<=3,<=2] get-tuple-element(both), index=1
      w = f32[2] get-tuple-element(both), index=0
      y = f32[<=2] set-dimension-size(w, n), dimensions={0}
      xx = f32[<=6,<=2] concatenate(x, x), dimensions={0}
      ROOT r = (f32[<=6,<=2], s32[], f32[<=2]) tuple(xx, n, y)
    }"""
    module = xhlo.parse(text)
    pad_bounded(module)
    written = exported(module, form, stage)
    by_xla = str(Module.parse(as_stablehlo(written), make_ir_context()))
    assert "(%arg0: tensor<2xf32>, %arg1: tensor<?x?xf32, #stablehlo.bounds<3, 2>>, " in by_xla
    assert "tensor<?x?xf32, #stablehlo.bounds<6, 2>>" in by_xla
    arrays = f32([7, 8]), f32([[1], [2]])
    arguments = [arrays] if form == "hlo" else arrays
    xx, n, y = xhlo.compile(written, "interpreter")(*arguments, s32(1))
    assert (xx.tolist(), n, y.tolist()) == ([[1], [2], [1], [2]], 1, [7])


@PLATFORMS
def test_no_effect_runs_on_padding(platform):
    text = """tell { ROOT y = f32[] custom-call(f32[] parameter(0)), custom_call_target="told" }
    ENTRY main { ROOT y = f32[<=4] map(f32[<=4] parameter(0)), dimensions={0}, to_apply=tell }"""
    told = []
    xhlo.register_custom_call("told", lambda x: told.append(float(x)) or -x)
    assert_array_equal(xhlo.compile(text, platform)(f32([3, 5])), [-3, -5])
    assert told == [3, 5]


@PLATFORMS
def test_a_quantised_product_over_a_bounded_dimension(platform):
    x, w = (
        "tensor<?x!quant.uniform<i8:f32, 0.5:3>, #stablehlo.bounds<4>>",
        "tensor<4x!quant.uniform<i8:f32, 1.0>>",
    )
    y = "tensor<!quant.uniform<i32:f32, 0.5>>"
    text = f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %y = stablehlo.dot_general %x, %w, contracting_dims = [0] x [0] : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    assert xhlo.compile(text, platform)(np.int8([4, 5]), np.int8([1, 10, 100, 100])) == 21


@pytest.mark.parametrize(
    "type", ["tensor<4xf32, #stablehlo.bounds<4>>", "tensor<?xf32, #stablehlo.bounds<4, 4>>"]
)
def test_bounds_that_do_not_fit(type):
    with pytest.raises(xhlo.InvalidProgramError, match="bound"):
        xhlo.parse(f"func.func @main(%x: {type}) {{ return }}")
