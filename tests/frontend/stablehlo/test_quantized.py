"""Quantised types. Callers see their integers."""

import re

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.driver.options import resolve_target
from xhlo.driver.stages import advance

ALIASES = """
!half = !quant.uniform<i8:f32, 0.5:10>
!two = !quant.uniform<i8:f32, 2.0>
!narrow = !quant.uniform<i8<-100:100>:f32, 1.0>
!wide = !quant.uniform<i32:f32, 0.25>
!rows = !quant.uniform<i8:f32:0, {1.0, 4.0}>
!columns = !quant.uniform<i8:f32:1, {1.0, 4.0}>
"""


def function(ops, *types):
    """`ops` make `%r` of `%a` and `%b`. `half[2]` is short for a tensor."""
    *inputs, output = types
    parameters = ", ".join(f"%{name}: {type}" for name, type in zip("ab", inputs, strict=False))
    if "%r =" not in ops:
        ops = f"%r = stablehlo.{ops} : ({', '.join(inputs)}) -> {output}"
    text = f"func.func @main({parameters}) -> {output} {{ {ops}\nreturn %r : {output} }}"

    def tensor(found):
        element = found[1] if found[1][-1].isdigit() else f"!{found[1]}"
        return f"tensor<{found[2]}{'x' * bool(found[2])}{element}>"

    return ALIASES + re.sub(r"\b(\w+)\[([\dx]*)\]", tensor, text)


DOT = "dot_general %a, %b, contracting_dims = [0] x [0]"
WIDE_SUM = """%r = stablehlo.reduce(%a init: %b) across dimensions = [0]
  : (half[2], half[]) -> wide[] reducer(%x: wide[], %y: wide[]) {
  %s = stablehlo.add %x, %y : wide[] stablehlo.return %s : wide[] }"""
SUM = "reduce(%a init: %b) applies stablehlo.add across dimensions = [0]"
BIG = 2**30 + 1

CASES = [
    ("uniform_quantize %a", "f32[4] half[4]", [[0.25, 0.75, 100, -100]], [10, 12, 127, -128]),
    ("uniform_quantize %a", "f32[2] narrow[2]", [[120, -120]], [100, -100]),
    ("uniform_quantize %a", "f32[2x1] rows[2x1]", [[[8], [8]]], [[8], [2]]),
    ("uniform_quantize %a", "half[2] two[2]", [[18, -128]], [2, -34]),
    ("uniform_dequantize %a", "half[2] f32[2]", [[11, -128]], [0.5, -69]),
    ("uniform_dequantize %a", "columns[1x2] f32[1x2]", [[[3, 3]]], [[3, 12]]),
    ("add %a, %b", "half[2] two[2] half[2]", [[12, 127], [1, 50]], [16, 127]),
    ("compare LT, %a, %b", "half[2] two[2] i1[2]", [[13, 15], [1, 1]], [True, False]),
    ("reverse %a, dims = [0]", "wide[2] wide[2]", [[BIG, 0]], [0, BIG]),
    ("concatenate %a, %b, dim = 0", "half[1] two[1] half[2]", [[3], [3]], [3, 22]),
    ("transpose %a, dims = [1, 0]", "rows[2x1] columns[1x2]", [[[5], [7]]], [[5, 7]]),
    (DOT, "half[2] columns[2x2] two[2]", [[12, 14], [[2, 1], [4, 1]]], [5, 6]),
    (DOT, "f32[2] columns[2x2] f32[2]", [[0.5, 1], [[2, 1], [4, 1]]], [5, 6]),
    (SUM, "half[2] half[] half[]", [[12, 13], 10], 15),
    (WIDE_SUM, "half[2] half[] wide[]", [[127, 127], 10], 468),
    ("%r = stablehlo.constant dense<[3, 4]> : half[2]", "half[2]", [], [3, 4]),
]


@pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda-sim"])
@pytest.mark.parametrize(("ops", "types", "arguments", "expected"), CASES)
def test_values(ops, types, arguments, expected, platform):
    run = xhlo.compile(function(ops, *types.split()), platform)
    parameters = run.signature.flat_parameters
    arrays = [np.array(x, type.dtype) for x, type in zip(arguments, parameters, strict=True)]
    assert np.asarray(run(*arrays)).tolist() == expected


LOOP = """%r = stablehlo.while(%x = %a) : half[] cond { stablehlo.return %b : i1[] }
  do { %y = stablehlo.uniform_quantize %x : (half[]) -> two[] stablehlo.return %y : two[] }"""
ELEMENT = """%t = stablehlo.tuple %a, %b : tuple<half[], two[]>
  %r = stablehlo.get_tuple_element %t[1 ] : (tuple<half[], two[]>) -> half[]"""


@pytest.mark.parametrize(
    ("ops", "types", "message"),
    [
        (
            "%r = stablehlo.abs %a : two[]",
            "half[] two[]",
            "an operand is quantised<s8:f32, 0.5:10>",
        ),
        ("%r = stablehlo.abs %a : half[]", "half[] i8[]", "expected plain"),
        (LOOP, "half[] i1[] half[]", "a result is"),
        (ELEMENT, "half[] two[] half[]", "the result is"),
        ("%r = call @main(%a) : (half[]) -> two[]", "half[] half[]", "a result is"),
        ("add %a, %b", "half[] f32[] half[]", "cannot be mixed with floats"),
        ("add %a, %b", "half[] wide[] half[]", "the storage types"),
        ("add %a, %b", "rows[2] rows[2] half[2]", "along the axis"),
        ("concatenate %a, %b, dim = 0", "half[1] i8[1] half[2]", "element types"),
        ("abs %a", "rows[2] rows[2]", "quantised along an axis"),
        ("transpose %a, dims = [1, 0]", "rows[2x2] rows[2x2]", "expected quantised<s8:f32:1"),
        ("reshape %a", "rows[2x2] columns[2x2]", "reshape_c3"),
        (DOT, "half[2] rows[2x2] two[2]", "dot_general_c16"),
        (DOT, "two[2] half[2] two[]", "dot_general_c15"),
        (DOT, "half[2] f32[2] two[]", "rhs must be quantised"),
        (WIDE_SUM.replace("half[", "f32["), "f32[2] f32[] wide[]", "cannot be promoted"),
        ("uniform_quantize %a", "f64[] half[]", "cannot stand for f64"),
        ("uniform_quantize %a", "f32[] i8[]", "must be quantised"),
        ("uniform_dequantize %a", "i8[] f32[]", "must be quantised"),
        ("uniform_quantize %a", "f32[3] rows[3]", "2 scales for a size of 3"),
        ("uniform_quantize %a", "f32[] rows[]", "no dimension 0"),
    ],
)
def test_an_invalid_op(ops, types, message):
    with pytest.raises(xhlo.InvalidProgramError, match=message):
        xhlo.parse(function(ops, *types.split()))


@pytest.mark.parametrize(
    ("type", "error", "message"),
    [
        ("i8:f32, 0.0", xhlo.InvalidProgramError, "scale must be positive"),
        ("i8:f16, 1.0e9", xhlo.InvalidProgramError, "within the range of f16"),
        ("i8:f32, 1.0:128", xhlo.InvalidProgramError, "zero point"),
        ("u8<0:256>:f32, 1.0", xhlo.InvalidProgramError, "no such range"),
        ("i8:i32, 1.0", xhlo.ParseError, "must be a float"),
        ("i8:f32", xhlo.ParseError, "expected a quantised type"),
        ("i3:f32, 1.0", xhlo.UnsupportedError, "storage type i3"),
        ("i8:f32:{0:1}, {1.0}", xhlo.UnsupportedError, "in blocks"),
    ],
)
def test_an_invalid_type(type, error, message):
    with pytest.raises(error, match=f"<input>:1:26: .*{message}"):
        xhlo.parse(f"func.func @f(%x : tensor <1x!quant.uniform<{type}>>) {{ return }}")


@pytest.mark.parametrize(
    ("types", "sums"),
    [
        ("half[4] two[4] wide[]", "s32"),
        ("f32[4] two[4] f32[]", "f32"),
        ("half[200000] two[200000] wide[]", "f32"),
    ],
)
def test_a_product_is_made_in_integers_if_they_cannot_overflow(types, sums):
    (dot,) = ops_in(xhlo.parse(function(DOT, *types.split())), hlo.DotOp)
    expected = ["s8", "s8", "s32"] if sums == "s32" else ["f32"] * 3
    assert [element_of(x).name for x in (*dot.operands, dot.result)] == expected


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("storage", ["i8", "i4"])
def test_the_weights_of_a_hybrid_product_are_widened_inside_its_kernel(platform, storage):
    scales = ", ".join(f"0.{k}" for k in range(1, 513))
    weights = f"tensor<512x512x!quant.uniform<{storage}:f32:1, {{{scales}}}>>"
    dot = "dot_general %a, %b, contracting_dims = [1] x [0]"
    module = xhlo.parse(function(dot, "f32[8x512]", weights, "f32[8x512]"))
    resolve_target(platform=platform).attach(module)
    advance(module, "scheduled")
    assert [(f.kind, shape_of(f.results[0])) for f in hlo.fusions_of(module)] == [("dot", (8, 512))]
