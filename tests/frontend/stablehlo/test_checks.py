"""StableHLO's `check` ops, as ops and as custom calls."""

import re

import numpy as np
import pytest

import xhlo
from xhlo.frontend import print_hlo

NAN, INF, ULP = np.nan, np.inf, 2.0**-23
TINY = 2.0**-149


def checking(line, type="tensor<2xf32>"):
    return re.sub(r"\bT\b", type, f"func.func @main(%x: T, %y: T) {{\n  {line}\n  return }}")


def called(target):
    return (
        f"stablehlo.custom_call @check.{target}(%x, %y) {{has_side_effect = true}} : (T, T) -> ()"
    )


@pytest.mark.parametrize(
    ("line", "passing", "failing"),
    [
        ("check.expect_eq %x, %y : T", [(0.0, -0.0), (INF, INF)], [(NAN, NAN), (1, 1 + ULP)]),
        (
            "check.expect_almost_eq %x, %y : T",
            [(NAN, NAN), (INF, INF), (0, 9e-5)],
            [(0, 2e-4), (1e4, 1e4 + 0.01), (INF, -INF), (NAN, 1), (1, NAN)],
        ),
        ("check.expect_almost_eq %x, %y, tolerance = 0.5 : f64 : T", [(1, 1.5)], [(1, 1.6)]),
        ("check.expect_eq_const %x, dense<1.0> : T", [(1, 0)], [(2, 2)]),
        ("check.expect_almost_eq_const %x, dense<1.0> : T, tolerance = 0.5", [(1.5, 0)], [(2, 2)]),
        ("check.expect_almost_eq_const %x, dense<1.0> : T {tolerance = 2.0}", [(3, 0)], [(4, 4)]),
        (
            "check.expect_close %x, %y, max_ulp_difference = 2 : T, T",
            [(1, 1 + 2 * ULP), (TINY, -TINY), (NAN, -NAN), (0.0, -0.0)],
            [(1, 1 + 3 * ULP), (TINY, -2 * TINY), (np.finfo(np.float32).max, INF), (1, -1)],
        ),
        (
            "check.expect_close %x, %y, max_ulp_difference = 2, min_ulp_difference = 2 : T, T",
            [(1 + 2 * ULP, 1)],
            [(1, 1 + ULP)],
        ),
        ('"check.expect_close"(%x, %y) : (T, T) -> ()', [(1, 1 + ULP)], [(1, 1 + 2 * ULP)]),
        (called("expect_eq"), [(1, 1)], [(1, 1 + ULP)]),
        (called("expect_almost_eq"), [(0, 9e-4)], [(0, 2e-3)]),
        (called("expect_close"), [(1, 1 + 3 * ULP)], [(1, 1 + 4 * ULP)]),
        (
            "%0 = stablehlo.custom_call @check.eq(%x, %y) : (T, T) -> tensor<i1>",
            [(0, 9e-5)],
            [(0, 2e-4)],
        ),
    ],
)
@pytest.mark.parametrize("is_complex", [False, True])
def test_what_a_check_allows(line, passing, failing, is_complex):
    type, dtype = "tensor<f32>", np.float32
    if is_complex:
        type, dtype, line = (
            "tensor<complex<f32>>",
            np.complex64,
            line.replace("<1.0>", "<(0.0,1.0)>"),
        )
    run = xhlo.compile(checking(line, type), "interpreter")

    def check(*pair):
        run(*(np.array(complex(0, x) if is_complex else x, dtype) for x in pair))

    for pair in passing:
        check(*pair)
    for pair in failing:
        with pytest.raises(xhlo.ExecutionError, match="1 of 1 elements are not"):
            check(*pair)


SQUARES = """func.func @squares(%x: tensor<3xi32>) {
  %y = stablehlo.multiply %x, %x : tensor<3xi32>
  check.expect_eq_const %y, dense<[1, 4, 9]> : tensor<3xi32>
  return
}"""


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
def test_a_failure_has_its_place_and_its_values(platform, tmp_path):
    for name in "first.mlir", "copy.mlir":  # The second would find the first in the cache.
        (path := tmp_path / name).write_text(SQUARES)
        run = xhlo.compile(path, platform)
        run(np.int32([-1, 2, 3]))
        with pytest.raises(xhlo.ExecutionError) as caught:
            run(np.int32([1, 5, 0]))
        assert str(caught.value).splitlines() == [
            f"{path}:3:3: error: check.expect_eq_const: 2 of 3 elements are not the expected ones",
            "  at [1]: 25, expected 4",
            "  at [2]: 0, expected 9",
        ]


@pytest.mark.parametrize("write", [str, print_hlo])
def test_a_check_keeps_its_bounds_and_its_place_when_printed(write):
    module = xhlo.parse(checking("check.expect_almost_eq %x, %y, tolerance = 0.5 : T"))
    run = xhlo.compile(write(module), "interpreter")
    run(np.float32([1, 2]), np.float32([1.5, 2]))
    with pytest.raises(xhlo.ExecutionError, match=r"^<input>:2:3: .* not within 0.5 of"):
        run(np.float32([1, 2]), np.float32([2, 2]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check.expect_almost_eq %x, %y : T", "not defined on s32"),
        ("check.expect_eq_const %x, dense<1> : tensor<3xi32>", "tensors of one type"),
        ("check.expect_close %x, %y, max_ulp_difference = -1 : T, T", "is not a range"),
        ('check.expect_serialized_eq %x, probe_id = "p" : T', "xhlo has no probes"),
        (called("expect_eq").replace("{", '{backend_config = "[1]", '), "not the config"),
    ],
)
def test_a_malformed_check(line, message):
    with pytest.raises(xhlo.Error, match=message) as caught:
        xhlo.parse(checking(line, "tensor<2xi32>"))
    assert caught.value.place.line == 2


def test_a_check_in_a_reducer_is_run_or_refused():
    line = """%r = stablehlo.reduce(%x init: %y) across dimensions = [] : (T, T) -> T
      reducer(%a: T, %b: T) { check.expect_eq %a, %b : T  stablehlo.return %a : T }"""
    text = checking(line, "tensor<f32>")
    with pytest.raises(xhlo.ExecutionError, match="not the expected ones"):
        xhlo.compile(text, "interpreter")(np.float32(1), np.float32(2))
    with pytest.raises(xhlo.UnsupportedError, match=r":3:51: .* only the interpreter"):
        xhlo.compile(text)


def test_so_is_a_check_in_a_function_that_a_reducer_calls():
    text = """inner { x = f32[] parameter(0)
      c = () custom-call(x, x), custom_call_target="check.expect_eq" ROOT y = negate(x) }
    outer { y = f32[] call(f32[] parameter(0)), to_apply=inner }
    sum { a = f32[] call(f32[] parameter(0)), to_apply=outer  y = add(a, f32[] parameter(1)) }
    ENTRY m { y = reduce(f32[4] parameter(0), f32[] constant(0)), dimensions={0}, to_apply=sum }"""
    with pytest.raises(xhlo.UnsupportedError, match=r":2:7: .* only the interpreter"):
        xhlo.compile(text)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_a_check_in_a_loop_sees_each_step(platform):
    line = """%r = stablehlo.while(%i = %x) : T cond {
        %go = stablehlo.compare LT, %i, %y : (T, T) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %j = stablehlo.add %i, %i : T
        check.expect_almost_eq %j, %x, tolerance = 10.0 : T
        stablehlo.return %j : T }"""
    run = xhlo.compile(checking(line, "tensor<f32>"), platform)
    run(np.float32(1), np.float32(8))
    with pytest.raises(xhlo.ExecutionError, match=r"16.0, expected 1.0"):
        run(np.float32(1), np.float32(100))
