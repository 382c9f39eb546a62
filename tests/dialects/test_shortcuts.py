"""The quick ways to build IR give what xDSL's own would."""

from typing import Protocol

import pytest
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i1, i8
from xdsl.ir import Block, Operation

from xhlo.dialects.types.elements import F32, PRED, U8
from xhlo.lowering.scalar.builder import ScalarBuilder


@pytest.mark.parametrize(
    ("value", "element", "expected"),
    [
        (0.1, F32, FloatAttr(0.1, f32)),
        (-0.0, F32, FloatAttr(-0.0, f32)),
        (True, PRED, IntegerAttr(1, i1)),
        (200, U8, IntegerAttr(200, i8)),
    ],
)
def test_a_constant_equals_that_of_xdsl(value, element, expected):
    op = ScalarBuilder(Block()).constant(value, element).value.owner
    op.verify()
    assert op.value == expected and str(op.value) == str(expected)


def test_a_users_op_may_implement_a_protocol():
    class Named(Protocol):
        name: str

    class NamedOp(Operation, Named):
        name = "test.named"

    assert isinstance(NamedOp(), Operation) and not isinstance(Block(), Operation)


def test_an_op_cannot_be_in_two_blocks():
    ops = [arith.ConstantOp.from_int_and_width(k, 8) for k in range(3)]
    Block(ops[:1])
    other = Block(ops[1:])
    for insert in other.add_op, lambda op: other.insert_op_before(op, ops[2]):
        with pytest.raises(ValueError, match="already attached"):
            insert(ops[0])
    assert list(other.ops) == ops[1:]
