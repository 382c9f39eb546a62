"""Loops and branches whose conditions stay on the device."""

import faulthandler
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from handwritten import both_platforms, needs_gpu
from jax import lax
from numpy.testing import assert_array_equal

import xhlo
from xhlo.driver.stages import advance
from xhlo.machine.target import Target
from xhlo.runtime.cuda.simulator.queue import SimulatedQueue

X = np.arange(2000, dtype=np.int32)


def until(limit, step, x):
    """Repeats `step`. The count is hidden in an array, so that no pass knows it."""

    def body(state):
        return state[0] + 1, step(state[0][0], state[1])

    return lax.while_loop(lambda state: state[0][0] < limit, body, (x[:2] * 0, x))[1]


def mix(i, x):
    return jnp.roll(x, 1) * 3 + i


def plain(x, n):
    return until(n, mix, x)


def nested(x, n):
    return until(n, lambda i, x: until(i % 4, mix, x) + 1, x)


def counted_inside(x, n):
    return until(n, lambda i, x: lax.fori_loop(0, 3, mix, x) ^ i, x)


def counted_around(x, n):
    return lax.fori_loop(0, 3, lambda i, x: until(n - i, mix, x), x)


def branching(x, n):
    arms = [jnp.cumsum, lambda x: x, lambda x: until(2, mix, x), lambda x: x[::-1] + 1]
    return until(n, lambda i, x: lax.switch(i % 5, arms, x), x)


def branching_around(x, n):
    return lax.cond(n % 2 == 0, plain, lambda x, n: jnp.cumsum(x) + n, x, n)


def text_of(program):
    return jax.jit(program).lower(X, np.int32(0)).as_text("hlo")


@both_platforms
@pytest.mark.parametrize(
    "program", [plain, nested, counted_inside, counted_around, branching, branching_around]
)
def test_any_number_of_steps(platform, program):
    """On a GPU the first call records its long loops, and later ones the whole run."""
    run, reference = (xhlo.compile(text_of(program), name) for name in (platform, "cpu"))
    for steps in (40, 0, 1, 2, 3, 16, 17, 18) if platform == "cuda" else (0, 1, 2, 3, 12):
        assert_array_equal(run(X, np.int32(steps)), reference(X, np.int32(steps)))
    if platform == "cuda":
        (session,) = run.sessions
        assert any(session.graphs.values())
        assert session.failed_loops == session.failed_runs == 0


@pytest.fixture
def reads(monkeypatch):
    """The addresses that the host has read from the simulated device."""
    addresses, read = [], SimulatedQueue._read

    def record(queue, target, source, size):
        addresses.append(source)
        read(queue, target, source, size)

    monkeypatch.setattr(SimulatedQueue, "_read", record)
    return addresses


@pytest.mark.parametrize("program", [plain, nested, branching])
def test_the_host_waits_no_more_often_for_more_steps(program, reads):
    run = xhlo.compile(text_of(program), "cuda-sim")
    run(X, np.int32(3))
    few = len(reads)
    run(X, np.int32(20))
    assert len(reads) == 2 * few


WITH_A_CUSTOM_CALL = """
below { s = s32[] parameter(0)  n = s32[] constant(100)
  ROOT r = pred[] compare(s, n), direction=LT }
grow { s = s32[] parameter(0)  one = s32[] constant(1)  twice = s32[] add(s, s)
  ROOT r = s32[] add(twice, one) }
ask { s = s32[] parameter(0)  ROOT r = s32[] custom-call(s), custom_call_target="cuda_next" }
step { s = s32[] parameter(0)  n = s32[] constant(60)  low = pred[] compare(s, n), direction=LT
  ROOT r = s32[] conditional(low, s, s), true_computation=ask, false_computation=grow }
ENTRY e { x = s32[] parameter(0)  ROOT y = s32[] while(x), condition=below, body=step }
"""


@both_platforms
def test_a_loop_that_needs_the_host_gets_it_in_every_step(platform):
    xhlo.register_custom_call("cuda_next", lambda s: s + np.int32(1))
    run = xhlo.compile(WITH_A_CUSTOM_CALL, platform)
    assert [run(np.int32(start)) for start in (70, 70, 70, 0, 200)] == [141, 141, 141, 121, 200]


@pytest.mark.parametrize(("length", "is_recorded"), [(1 << 12, True), (1 << 24, False)])
def test_only_small_state_is_copied_to_keep_its_address(length, is_recorded):
    x = jax.ShapeDtypeStruct((length,), np.int32)
    module = xhlo.parse(jax.jit(plain).lower(x, np.int32(0)).as_text("hlo"))
    Target(platform="cuda").attach(module)
    advance(module, "buffers")
    assert ("scf.while ()" in str(module)) == is_recorded


@needs_gpu
def test_a_product_of_cublas_in_a_loop():
    def power(a, n):
        return lax.while_loop(lambda x: x[n, 0] == 0, lambda x: a @ x, a)

    shift = np.roll(np.eye(256, dtype=np.float32), 1, 0)
    run = xhlo.compile(jax.jit(power).lower(shift, np.int32(0)).as_text("hlo"), "cuda")
    for steps in (50, 3, 70, 1):
        assert_array_equal(run(shift, np.int32(steps)), np.roll(shift, steps - 1, 0))
    assert run.sessions[0].failed_loops == run.sessions[0].failed_runs == 0


@needs_gpu
@pytest.mark.parametrize(
    "failing",
    ["cuStreamBeginCapture", "cuStreamBeginCaptureToGraph", "cuGraphInstantiate", "cuGraphLaunch"],
)
def test_the_host_steps_on_where_the_driver_refuses_a_graph(failing, monkeypatch):
    from xhlo.runtime.cuda.driver import cu

    monkeypatch.setattr(cu, failing, lambda *_: (cu.CUresult.CUDA_ERROR_NOT_SUPPORTED, None))
    run, reference = (xhlo.compile(text_of(nested), name) for name in ("cuda", "cpu"))
    for steps in map(np.int32, range(20, 28)):
        assert_array_equal(run(X, steps), reference(X, steps))
    assert run.sessions[0].failed_loops and not any(run.sessions[0].graphs.values())


@needs_gpu
@pytest.mark.parametrize(
    ("limit", "value"), [("decider.OLDEST_DRIVER", 1 << 30), ("recording.MOST_CONDITIONS", 2)]
)
def test_an_old_driver_and_too_many_conditions(limit, value, monkeypatch):
    monkeypatch.setattr(f"xhlo.runtime.cuda.{limit}", value)
    run, reference = (xhlo.compile(text_of(counted_around), name) for name in ("cuda", "cpu"))
    for steps in map(np.int32, range(16, 24)):
        assert_array_equal(run(X, steps), reference(X, steps))
    assert not any(run.sessions[0].graphs.values())


@both_platforms
@pytest.mark.parametrize("earlier_calls", [0, 4])
def test_ctrl_c_ends_an_endless_loop(platform, earlier_calls):
    def endless(x, n):
        return lax.while_loop(lambda x: x[0] != n, lambda x: until(2, lambda _, x: x + 1, x), x)

    run = xhlo.compile(text_of(endless), platform)
    for _ in range(earlier_calls):
        assert_array_equal(run(X, np.int32(40)), X + 40)
    # Only the end of the process would free a GPU from the loop.
    faulthandler.dump_traceback_later(30, exit=True, file=sys.__stderr__)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            run(X, np.int32(1))
    finally:
        faulthandler.cancel_dump_traceback_later()
    assert_array_equal(run(X, np.int32(40)), X + 40)
