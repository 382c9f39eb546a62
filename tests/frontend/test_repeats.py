"""A statement that looks like an earlier one is copied from it only where it means the same."""

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of, source_of

F, M = "tensor<f32>", "tensor<2x3xf32>"


def main(*lines, arguments=f"%a: {M}, %b: {M}, %v: tensor<6xf32>, %s: {F}"):
    return "\n".join([f"func.func @main({arguments}) {{", *lines, "return", "}"])


def ops_of(text, kind):
    return [op for op in all_ops(xhlo.parse(text)) if isinstance(op, kind)]


def test_a_copy_has_its_own_operands_name_place_and_source():
    text = '#one = loc("f.py":1:2)\n#two = loc("g.py":3:4)\n' + main(
        f"%x = stablehlo.subtract %a, %b : {M} loc(#one)",
        f"  %y = stablehlo.subtract %x#0, %a : {M} loc(#two)",
    )
    first, second = ops_of(text, hlo.SubtractOp)
    assert list(second.operands) == [first.result, first.lhs]
    assert (second.result.name_hint, str(place_of(second))) == ("y", "<input>:5:3")
    assert [str(source_of(op)) for op in (first, second)] == ["f.py:1:2", "g.py:3:4"]


def test_a_copy_shares_neither_settings_nor_regions():
    line = "stablehlo.reduce(%v init: %s) applies stablehlo.add across dimensions = [0]"
    text = main(*(f"%{k} = {line} : (tensor<6xf32>, {F}) -> {F}" for k in range(2)))
    first, second = ops_of(text, hlo.ReduceOp)
    second.set(dimensions=[])
    assert first.dimensions == (0,)
    assert [place_of(op.block.first_op).line for op in (first, second)] == [2, 3]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (f"%y = stablehlo.negate %v : {M}", r"3:1: error: %y: the operands are f32\[6\]"),
        (f"%y = stablehlo.negate %w : {M}", "3:1: error: %y: %w is not defined"),
        (f"%x = stablehlo.negate %b : {M}", "3:1: error: %x: %x is defined twice"),
        (f"%y = stablehlo.negate %b : {M}\n-> {F}", "3:1: error: %y: the result is"),
    ],
)
def test_a_wrong_repeat_is_refused_at_its_own_place(second, message):
    with pytest.raises(xhlo.Error, match=message):
        xhlo.parse(main(f"%x = stablehlo.negate %a : {M}", second))


def test_a_rule_that_reads_its_operands_is_applied_again():
    reshape = "(tensor<6xf32>, tensor<2xi32>) -> tensor<?x?xf32>"
    text = main(
        "%c = stablehlo.constant dense<[2, 3]> : tensor<2xi32>",
        "%d = stablehlo.constant dense<[3, 2]> : tensor<2xi32>",
        f"%x = stablehlo.dynamic_reshape %v, %c : {reshape}",
        f"%y = stablehlo.dynamic_reshape %v, %d : {reshape}",
        "check.expect_eq %x, %x : tensor<?x?xf32>",
        "check.expect_eq %y, %y : tensor<?x?xf32>",
    )
    assert [op.result.type.get_shape() for op in ops_of(text, hlo.ReshapeOp)] == [(2, 3), (3, 2)]


def test_names_inside_a_string_are_no_operands():
    callee = 'func.func private @"%{0}"() -> {1} {{\n%c = stablehlo.constant dense<0.0> : {1}\n'
    callees = "".join(callee.format(name, F) + f"return %c : {F}\n}}\n" for name in "pq")
    text = callees + main(f'%x = call @"%p"() : () -> {F}', f'%y = call @"%q"() : () -> {F}')
    assert [op.callee for op in ops_of(text, hlo.CallOp)] == ["%p", "%q"]


def test_instructions_differ_by_attributes_literals_operand_types_and_layouts():
    text = """
      a = s32[2,2]{1,0} constant({{1, 2}, {3, 4}})
      b = s32[2,2]{0,1} constant({{1, 2}, {3, 4}})
      c = s32[2,2]{1,0} constant({{5, 6}, {7, 8}})
      d = s32[4] bitcast(a)
      e = s32[4] bitcast(b)
      f = s32[2,2] reverse(c), dimensions={0}
      g = s32[2,2] reverse(c), dimensions={1}
      h = negate(d)
      i = negate(g)
      all = tuple(e, f, h, i)"""
    expected = [1, 3, 2, 4], [[7, 8], [5, 6]], [-1, -2, -3, -4], [[-6, -5], [-8, -7]]
    for found, values in zip(xhlo.compile(text, "interpreter")(), expected, strict=True):
        np.testing.assert_array_equal(found, values)
