"""Whole programs through the runtime: control flow, externs, donation and threads."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handwritten import both_platforms
from numpy.testing import assert_array_equal

import xhlo

pytestmark = both_platforms

X = np.arange(1000, dtype=np.float32)

COUNT_UP = """
below { s = f32[1000] parameter(0)  head = f32[1] slice(s), slice={[0:1]}  h = f32[] reshape(head)
  limit = f32[] constant(50)  ROOT r = pred[] compare(h, limit), direction=LT }
step { s = f32[1000] parameter(0)  one = f32[] constant(1)
  ones = f32[1000] broadcast(one), dimensions={}  ROOT r = f32[1000] add(s, ones) }
ENTRY e { x = f32[1000] parameter(0)  ROOT y = f32[1000] while(x), condition=below, body=step }
"""


def calling(target: str) -> str:
    return f"""ENTRY e {{
      x = f32[1000] parameter(0)  none = f32[0] constant({{}})  a = f32[1000] negate(x)
      b = f32[1000] custom-call(a, none), custom_call_target="{target}"
      ROOT y = f32[1000] add(b, x) }}"""


def test_a_loop_reads_its_condition_from_the_device(platform):
    run = xhlo.compile(COUNT_UP, platform)
    for start in (0, 0, 20, 70):
        assert_array_equal(run(X + start), X + max(start, 50))


def test_calls_from_many_threads(platform):
    run = xhlo.compile(COUNT_UP, platform)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: run(X * k), range(12)))
    for k, result in enumerate(results):
        assert_array_equal(result, X * k + 50)


def test_a_python_custom_call_and_its_exception(platform):
    def scale(x, _):
        return x * np.float32(2 / int(x[1]))

    xhlo.register_custom_call("cuda_scale", scale)
    run = xhlo.compile(calling("cuda_scale"), platform)
    for _ in range(3):
        assert_array_equal(run(X), 3 * X)
    with pytest.raises(ZeroDivisionError):
        run(0 * X)


def test_a_c_custom_call_gets_the_hosts_memory(platform):
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
    def copy(_config, buffers):
        ctypes.memmove(buffers[2], buffers[0], X.nbytes)
        return 0

    xhlo.register_custom_call("cuda_copy", copy)
    assert_array_equal(xhlo.compile(calling("cuda_copy"), platform)(X), 0)


def test_random_numbers_are_those_of_the_cpu(platform):
    text = """ENTRY e { a = s32[] constant(0)  b = s32[] constant(1000)
      ROOT r = s32[300] rng(a, b), distribution=rng_uniform }"""
    ours, theirs = (xhlo.compile(text, name, seed=5) for name in (platform, "cpu"))
    for _ in range(4):
        assert_array_equal(ours(), theirs())


def test_a_donated_numpy_argument_and_empty_arrays(platform):
    text = """HloModule m, input_output_alias={ {0}: (0, {}) }
    ENTRY e { x = f32[1000] parameter(0)  none = s8[0] parameter(1)  y = f32[1000] add(x, x)
      ROOT r = (f32[1000], s8[0]) tuple(y, none) }"""
    y, none = xhlo.compile(text, platform)(X.copy(), np.zeros(0, np.int8))
    assert_array_equal(y, 2 * X)
    assert none.shape == (0,)


def test_code_comes_back_from_the_cache(platform, monkeypatch):
    xhlo.compile(COUNT_UP, platform)
    monkeypatch.delattr("xhlo.driver.compiler._build")
    assert_array_equal(xhlo.compile(COUNT_UP, platform)(X), X + 50)
