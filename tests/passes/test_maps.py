"""A map may hold ops that the runtime carries out. A reducer may not."""

import numpy as np
import pytest

import xhlo

DRAW = """draw {
  a = f32[] parameter(0)
  ROOT r = f32[] rng(a, f32[] add(a, f32[] constant(1))), distribution=rng_uniform
}
"""


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_each_element_draws_its_own_number(platform):
    text = f"""{DRAW}
    inner {{ ROOT y = f32[] map(f32[] parameter(0)), dimensions={{}}, to_apply=draw }}
    outer {{ ROOT y = f32[] call(f32[] parameter(0)), to_apply=inner }}
    ENTRY m {{ ROOT y = f32[2,3] map(f32[2,3] parameter(0)), dimensions={{0,1}}, to_apply=outer }}
    """
    x = np.float32([[0, 0, 0], [5, 5, 9]])
    y = xhlo.compile(text, platform)(x)
    assert (np.floor(y) == x).all() and len(np.unique(y - x)) == 6
    np.testing.assert_allclose(y, xhlo.compile(text, "interpreter")(x), 1e-6)


def test_a_reducer_cannot_draw():
    text = f"""{DRAW}
    sum {{ a = f32[] call(f32[] parameter(0)), to_apply=draw  y = add(a, f32[] parameter(1)) }}
    ENTRY m {{ y = reduce(f32[4] parameter(0), f32[] constant(0)), dimensions={{0}}, to_apply=sum }}
    """
    with pytest.raises(xhlo.UnsupportedError, match=r":3:8: .* runs rng inside a reduce"):
        xhlo.compile(text)
