"""Many loops in one program each get a function of their own."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.driver.compiler import lower
from xhlo.lowering.cpu.host import MANY_LOOPS
from xhlo.machine.target import Target

TABLE = np.arange(300, dtype=np.int32) % 7


def counted(x):
    return lax.fori_loop(0, 21, lambda i, x: (jnp.roll(x, 1) + TABLE * i) % 1000, x)


def open_ended(x):
    return lax.while_loop(lambda x: x.sum() > 5000, lambda x: x[::-1] // 2, x) * 9


def nested(x):
    return lax.fori_loop(0, 19, lambda i, x: lax.cond(x[i] % 2, counted, jnp.flip, x), x)


@pytest.mark.parametrize("loops", [[counted], [counted, open_ended, nested]])
def test_equal_loops_are_compiled_once(loops):
    def program(x):
        for k in range(24):
            x = loops[k % len(loops)](x) + k
        return x

    x = np.arange(300, dtype=np.int32)
    text = jax.jit(program).lower(x).as_text()
    np.testing.assert_array_equal(xhlo.compile(text)(x), jax.jit(program)(x))
    listing = lower(xhlo.parse(text), Target()).host_ir
    calls = re.findall(r"call i32 @(loop\.\d+)", listing)
    assert len(set(calls)) < len(calls) >= MANY_LOOPS
