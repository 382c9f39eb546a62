"""Graphs that are built from Python compute what the same code computes in NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, build_module
from xhlo.dialects.ir.places import location_at, place_of
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import F32, S32
from xhlo.errors import InvalidProgramError, Place
from xhlo.reference import interpret

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def run(function):
    module = build_module(function, tensor(X.shape, F32))
    verify(module)
    return interpret(module)([X])[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 - x) * x[0] / 4,
        lambda x: np.ones((3, 1), np.float32) + -x,
        lambda x: ~(x > 3) | (x >= 20),
        lambda x: x[-1, None, ..., 1::2],
        lambda x: x[:, 5:, -3],
        lambda x: x.transpose(2, 0, 1).reshape(4, 6),
        lambda x: x @ x.transpose(0, 2, 1),
    ],
)
def test_operators_follow_numpy(function):
    np.testing.assert_array_equal(run(function), function(X), strict=True)


def test_reduce_takes_a_python_function():
    np.testing.assert_array_equal(
        run(lambda x: x.reduce(Tensor.maximum, 5, [-1])), X.max(-1).clip(5)
    )


def test_a_loop_body_may_use_outer_tensors():
    def add_columns(x):
        return x.builder.for_loop(4, lambda i, s: s + x.dynamic_slice([i], [1]), x[..., :1] * 0)

    np.testing.assert_array_equal(run(add_columns), X.sum(-1, keepdims=True))


def test_new_ops_take_the_place_of_the_op_that_they_precede():
    module = build_module(lambda x: -x, tensor([2], F32))
    negate = hlo.entry_of(module).body.block.first_op
    negate.location = location_at(Place("model.hlo", 3, 7, "negate.1"))
    added = (Tensor(Builder.before(negate), negate.operand) + 1).value.owner
    assert added.next_op is negate
    assert place_of(added) == place_of(negate)


def test_a_tensor_has_no_truth_value():
    with pytest.raises(TypeError, match="no value"):
        run(lambda x: x if x > 0 else -x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + x[..., 1:], "f32[2,3,4] and f32[2,3,3] do not broadcast together"),
        (lambda x: x + x.convert(S32), "element types of f32[2,3,4] and s32[2,3,4] differ"),
    ],
)
def test_a_misfit_is_named(function, message):
    with pytest.raises(InvalidProgramError, match=re.escape(message)):
        run(function)


def test_the_example_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/builder.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    np.testing.assert_allclose(names["y"], np.full((8, 128), 1 / 128))


def test_dimensions_may_come_as_one_sequence():
    x = np.arange(6, dtype=np.int32)
    module = build_module(
        lambda x: 1 << x.reshape((3, 2)).transpose([1, 0]).reverse([0]), tensor([6], S32)
    )
    np.testing.assert_array_equal(xhlo.compile(module)(x), 1 << x.reshape(3, 2).T[::-1])
