"""A custom call finds an operand in the result that aliases it. Nothing else sees it change."""

import ctypes

import jax
import numpy as np
import pytest
from handwritten import needs_gpu
from jax.experimental.buffer_callback import buffer_callback
from numpy.testing import assert_array_equal

import xhlo
from xhlo.dialects import context
from xhlo.frontend import print_hlo
from xhlo.pipelines import pipeline

everywhere = pytest.mark.parametrize(
    "platform", ["cpu", "interpreter", "cuda-sim", pytest.param("cuda", marks=needs_gpu)]
)

X = np.arange(6, dtype=np.float32).reshape(2, 3)
X.flags.writeable = False
BUMPED = X + np.float32([[0, 10, 0], [0, 0, 0]])


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.POINTER(ctypes.c_float)))
def bump(config, buffers):
    """Adds 10 to the second float in memory of each buffer that the config lists."""
    for k in config.split():
        buffers[int(k)][1] += 10
    return 0


xhlo.register_custom_call("bump", bump)


def bumping(operands, buffers, aliases="{}: (0, {})"):
    return (
        f'custom-call({operands}), custom_call_target="bump", backend_config="{buffers}", '
        f"output_to_operand_aliasing={{{aliases}}}"
    )


def check(text, platform, *expected):
    """In each syntax, and twice, since a call must leave nothing behind for the next."""
    module, x = xhlo.parse(text), X.copy()
    for spelling in text, print_hlo(module), str(module):
        run = xhlo.compile(spelling, platform)
        for _ in range(2):
            assert_array_equal(jax.tree.leaves(run(x)), expected)
    assert_array_equal(x, X)


@everywhere
@pytest.mark.parametrize("buffer", [0, 1], ids=["through the operand", "through the result"])
def test_the_operand_and_the_result_are_one_buffer(platform, buffer):
    check(f"x = f32[2,3] parameter(0)  y = f32[2,3] {bumping('x', buffer)}", platform, BUMPED)


@everywhere
def test_other_users_of_the_operand_are_spared(platform):
    text = f"""x = f32[2,3] parameter(0)  n = f32[2,3] negate(x)
      k = f32[2,3] constant({{ {{0, 1, 2}}, {{3, 4, 5}} }})
      a = f32[2,3] {bumping("n", 1)}
      b = f32[2,3] {bumping("k", 1)}
      r = tuple(a, b, add(n, n), k)"""
    check(text, platform, BUMPED - 2 * X, BUMPED, -2 * X, X)


@everywhere
def test_an_operand_that_is_given_twice_has_two_buffers(platform):
    text = f"""x = f32[2,3] parameter(0)  n = f32[2,3] negate(x)
      r = (f32[2,3], f32[2,3]) {bumping("n, n", 3, "{0}: (0, {}), {1}: (1, {})")}"""
    check(text, platform, -X, BUMPED - 2 * X)


@everywhere
def test_paths_lead_into_tuples_and_past_tokens(platform):
    text = f"""x = f32[2,3] parameter(0)  t = token[] after-all()
      pair = (f32[2,3], f32[2,3]) tuple(negate(x), x)
      c = (token[], (f32[2,3], f32[2,3])) {bumping("t, tuple(x, pair)", 6, "{1}: (1, {1})")}
      r = get-tuple-element(c), index=1"""
    check(text, platform, -X, BUMPED)


@everywhere
@pytest.mark.parametrize("constraint", ["", ", operand_layout_constraints={f32[2,3]{0,1}}"])
def test_the_operand_has_the_layout_of_the_result(platform, constraint):
    text = f"x = f32[2,3] parameter(0)  y = f32[2,3]{{0,1}} {bumping('x', 1)}{constraint}"
    check(text, platform, X + np.float32([[0, 0, 0], [10, 0, 0]]))


@everywhere
@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_as_jax_spells_it_in_a_loop(platform, form):
    def step(_, x):
        options = {"custom_call_api_version": 2, "legacy_backend_config": "3"}
        call = jax.ffi.ffi_call("bump", (x, x), input_output_aliases={0: 1, 1: 0}, **options)
        return call(x, -x)[1]

    lowered = jax.jit(lambda x: (jax.lax.fori_loop(0, 3, step, x), x)).lower(X)
    check(lowered.as_text(form), platform, X + 3 * (BUMPED - X), X)


@everywhere
def test_a_buffer_callback_of_jax_fills_its_results(platform):
    def fill(_context, results, x):
        np.asarray(results[0])[...] = -np.asarray(x)
        np.asarray(results[1])[0, 1] += 10

    call = buffer_callback(fill, (X, X), input_output_aliases={0: 1})
    assert_array_equal(xhlo.jit(lambda x: (*call(x), x), platform=platform)(X), [-X, BUMPED, X])


def test_a_temporary_is_updated_where_it_lies():
    text = f"x = f32[2,3] parameter(0)  y = f32[2,3] {bumping('negate(x)', 1)}"
    module = xhlo.parse(text)
    for each in pipeline():
        each.apply(context(), module)
    assert "loop.extern" in str(module)
    assert "loop.copy" not in str(module)
