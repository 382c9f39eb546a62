"""Integers of under a byte keep their signs in a tail of one lane, also across branches."""

import ml_dtypes
import numpy as np
import pytest

import xhlo


@pytest.mark.parametrize("opcode", ["maximum", "minimum", "divide", "shift-right-arithmetic"])
def test_an_op_inside_the_branches_of_a_concatenate(opcode):
    text = f"""
        greater {{
          a = s4[] parameter(0)  b = s4[] parameter(1)
          i = s32[] parameter(2)  j = s32[] parameter(3)
          ROOT c = pred[] compare(a, b), direction=GT
        }}
        ENTRY e {{
          x = s4[4,129] parameter(0)
          two = s4[4,129] broadcast(s4[] constant(2)), dimensions={{}}
          y = s4[4,129] {opcode}(x, two)
          low = s4[3,129] slice(y), slice={{[0:3], [0:129]}}
          last = s4[1,129] slice(y), slice={{[3:4], [0:129]}}
          joined = s4[4,129] concatenate(last, low), dimensions={{0}}
          rolled = s32[4,129] convert(joined)
          both = (s4[4,129], s32[4,129]) sort(y, rolled), dimensions={{0}}, to_apply=greater
          ROOT values = s32[4,129] get-tuple-element(both), index=1
        }}"""
    x = np.broadcast_to([[-3], [5], [-8], [-6]], (4, 129)).astype(ml_dtypes.int4)
    np.testing.assert_array_equal(xhlo.compile(text)(x), xhlo.compile(text, "interpreter")(x))
