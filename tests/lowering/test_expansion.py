"""Elements are expanded once each, however deep the chain of ops that asks for them."""

import numpy as np

import xhlo
from xhlo.dialects import context
from xhlo.extend import ELEMENTS, build_module, hlo, tensor
from xhlo.pipelines import pipeline

ROUNDS = 400


def rounds(x, y):
    """Each value is needed twice, and one of them is looked up now and then."""
    table = x
    for k in range(ROUNDS):
        x, y = x + y, x ^ y
        if k % 50 == 0:
            y = y * table.dynamic_slice([table[k % 64] & 63], [1])
    return x


def test_a_deep_chain_has_no_op_twice():
    def main(*inputs):
        builder, types = inputs[0].builder, [each.value.type for each in inputs]
        return builder.emit(hlo.FusionOp, *inputs, regions=[builder.region(rounds, types)])

    module = build_module(main, *[tensor([64], ELEMENTS["s32"])] * 2)
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 64), np.int32)
    expected = xhlo.compile(module, "interpreter")(x, y)
    np.testing.assert_array_equal(xhlo.compile(module, cache=False)(x, y), expected)
    for each in pipeline():
        each.apply(context(), module)
    assert str(module).count("arith.addi") == ROUNDS
