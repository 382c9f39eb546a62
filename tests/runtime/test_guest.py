"""Compiled code as a guest in someone's process: threads, forks, signals and memory."""

import ctypes
import ctypes.util
import gc
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.runtime import threads
from xhlo.runtime.cuda.simulator.processor import processor
from xhlo.runtime.native import pool
from xhlo.runtime.native.call import RUNTIME

SIZE = 1 << 19
SQUARES = f"ENTRY main {{ x = s32[{SIZE}] parameter(0)  ROOT r = multiply(x, x) }}"
HALVE = "ENTRY main { x = f32[] parameter(0)  h = f32[] constant(0.5)  ROOT r = multiply(x, h) }"
# Steps a full-period generator until it reaches `goal`, which takes 2**63 steps for some.
SEARCH = """
more {
  s = (u64[], u64[]) parameter(0)
  x = get-tuple-element(s), index=0
  goal = get-tuple-element(s), index=1
  ROOT r = compare(x, goal), direction=NE
}
step {
  s = (u64[], u64[]) parameter(0)
  x = get-tuple-element(s), index=0
  goal = get-tuple-element(s), index=1
  next = add(multiply(x, u64[] constant(5)), u64[] constant(1))
  ROOT r = tuple(next, goal)
}
ENTRY main {
  goal = u64[] parameter(0)
  start = tuple(u64[] constant(0), goal)
  ROOT r = while(start), condition=more, body=step
}"""
FAR = 1 << 63

RAMP = np.arange(SIZE, dtype=np.int32)
TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def parallel_for(pool_size, task, count):
    pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, pointer, TASK, pointer, ctypes.c_int64, pointer)
    run = signature(RUNTIME.address(pool.parallel_for))
    run(threads.pool(pool_size), TASK(lambda _, begin, end: task(begin, end)), None, count, None)


@pytest.mark.parametrize("pool_size", [1, 2, 3, 24])
def test_the_pool_covers_each_index_once(pool_size):
    for count in [1, 2, 5, 31, 32, 33, 1000, 2**40 + 1]:
        ranges = []
        parallel_for(pool_size, lambda *span, ranges=ranges: ranges.append(span), count)
        begins, ends = zip(*sorted(ranges), strict=True)
        assert (*begins, count) == (0, *ends)
        assert all(begin < end for begin, end in ranges)


def test_sleeping_workers_wake_and_each_takes_its_own_share():
    everyone, owners = threading.Barrier(4, timeout=60), []

    def task(begin, _end):
        everyone.wait()
        owners.append((begin, threading.get_ident()))

    for _ in range(2):
        parallel_for(4, task, 4)
        time.sleep(0.05)
    assert len(owners) == 8
    assert len({thread for _, thread in owners}) == 4
    assert owners.count((0, threading.get_ident())) == 2


def test_a_wrong_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("XHLO_NUM_THREADS", "many")
    with pytest.raises(xhlo.ArgumentError, match="XHLO_NUM_THREADS is 'many'"):
        xhlo.compile(HALVE)


def test_threads_compile_and_call_at_once(monkeypatch):
    monkeypatch.setenv("XHLO_NUM_THREADS", "3")
    shared = xhlo.compile(SQUARES)

    def work(k):
        own, x = xhlo.compile(SQUARES, cache=False), RAMP + k
        return all((run(x) == x * x).all() for run in [shared, own] * 10)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(work, range(4)))
    assert gc.isenabled()


def test_a_thread_with_a_small_stack_can_call():
    text = """ENTRY main {
      a = f32[256,512] parameter(0)
      ROOT r = dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    }"""
    run, before = xhlo.compile(text), threading.stack_size(64 << 10)
    with ThreadPoolExecutor(1) as executor:
        outcome = executor.submit(run, np.ones((256, 512), np.float32))
        assert (outcome.result() == 256).all()
    assert threading.stack_size(before) == 64 << 10


def test_a_small_stack_can_call_after_the_main_thread_has_ended():
    script = """if True:
        import threading
        from xhlo.runtime.threads import on_large_stack
        def work():
            threading.main_thread().join()
            print(on_large_stack(lambda: 42))
        threading.Thread(target=work).start()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "42\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_a_simulated_launch_leaves_the_simulator_usable(monkeypatch):
    halve, launch, began = xhlo.compile(HALVE, "cuda-sim"), processor()._run, threading.Event()
    monkeypatch.setattr(processor(), "_run", lambda: (began.set(), time.sleep(0.05), launch()))
    (other := threading.Thread(target=halve, args=(1.0,))).start()
    began.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(0 if halve(3.0) == 1.5 else 1)
        finally:
            os._exit(2)
    other.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_calls_and_compiles(monkeypatch):
    monkeypatch.setenv("XHLO_NUM_THREADS", "2")
    run = xhlo.compile(SQUARES)
    run(RAMP)
    if not (child := os.fork()):
        try:
            both = threading.Barrier(2, timeout=60)
            parallel_for(2, lambda *_: both.wait(), 2)
            is_right = (run(RAMP) == RAMP * RAMP).all() and xhlo.compile(HALVE)(3.0) == 1.5
            os._exit(0 if is_right and not both.broken else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@contextmanager
def handling_interrupts(handler):
    """Sends this process a SIGINT now and then. The GIL must be free for that to happen."""
    done = threading.Event()

    def interrupt():
        while not done.wait(0.05):
            os.kill(os.getpid(), signal.SIGINT)

    before, sender = signal.signal(signal.SIGINT, handler), threading.Thread(target=interrupt)
    sender.start()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, lambda *_: None)
        done.set()
        sender.join()
        signal.signal(signal.SIGINT, before)


def raising_at(count):
    """A handler that lets the call go on, until it has been called so often."""
    heard = []

    def handler(*_):
        heard.append(True)
        if len(heard) == count:
            raise TimeoutError

    return handler


def test_ctrl_c_ends_an_endless_loop():
    search = xhlo.compile(SEARCH)
    with handling_interrupts(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        search(FAR)
    assert search(31) == (31, 31)


def test_ctrl_c_is_heard_whichever_thread_gets_the_signal():
    search, lost = xhlo.compile(SEARCH), []

    def interrupt(ended):
        time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)
        if not ended.wait(10):
            lost.append(True)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor(1) as executor:
        for _ in range(200):
            go, ended = threading.Event(), threading.Event()
            executor.submit(go.wait)
            executor.submit(interrupt, ended)
            with suppress(KeyboardInterrupt):
                go.set()
                search(FAR)
            ended.set()
    assert not lost


def test_ctrl_c_just_before_a_custom_call_is_not_lost():
    # libc's `raise` stands in for a key that is pressed while a kernel runs.
    interrupt = ctypes.CDLL(None)["raise"]
    xhlo.register_custom_call("interrupt", ctypes.CFUNCTYPE(ctypes.c_int)(partial(interrupt, 2)))
    xhlo.register_custom_call("python", lambda: None)
    run = xhlo.compile("""ENTRY main {
      a = () custom-call(), custom_call_target="interrupt", custom_call_has_side_effect=true
      ROOT b = () custom-call(), custom_call_target="python", custom_call_has_side_effect=true
    }""")
    with pytest.raises(KeyboardInterrupt):
        run()


def test_a_handler_of_ctrl_c_decides_whether_the_loop_goes_on():
    search = xhlo.compile(SEARCH)
    with handling_interrupts(raising_at(3)), pytest.raises(TimeoutError):
        search(FAR)


def searching(body, size):
    """A module whose computation `search` runs the loop of `SEARCH`, to the sum of its operands."""
    return f"""{SEARCH.partition("ENTRY")[0]}
    search {{
      goal = add(u64[] parameter(0), u64[] parameter(1))
      last = while(tuple(u64[] constant(0), goal)), condition=more, body=step
      ROOT r = get-tuple-element(last), index=0
    }}
    less {{
      a = u64[] parameter(0)
      b = u64[] parameter(1)
      found = u64[] call(a, b), to_apply=search
      ROOT r = compare(found, add(b, b)), direction=LT
    }}
    ENTRY main {{
      x = u64[{size}] parameter(0)
      zero = u64[] constant(0)
      ROOT r = {body}
    }}"""


NESTED = {
    "map": "map(x, x), dimensions={0}, to_apply=search",
    "reduce": "reduce(x, zero), dimensions={0}, to_apply=search",
    "window": "reduce-window(x, zero), window={size=2}, to_apply=search",
    "sort": "sort(x), dimensions={0}, to_apply=less",
    "scatter": """scatter(x, s32[1] constant({3}), u64[] constant(0)), update_window_dims={},
        inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=0,
        to_apply=search""",
}


@pytest.mark.parametrize("where", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize("op", NESTED)
def test_ctrl_c_ends_a_loop_inside_a_kernel(op, where):
    run, x = xhlo.compile(searching(NESTED[op], 4), where), np.zeros(4, np.uint64)
    far = x + np.uint64([0, 0, 0, FAR // 2])
    with handling_interrupts(raising_at(2)), pytest.raises(TimeoutError):
        run(far)
    assert not run(x).any()


@pytest.mark.parametrize("position", [0, SIZE // 2, SIZE - 1])
def test_ctrl_c_ends_a_loop_on_any_thread_of_the_pool(monkeypatch, position):
    monkeypatch.setenv("XHLO_NUM_THREADS", "3")
    run, x = xhlo.compile(searching(NESTED["map"], SIZE)), np.full(SIZE, 1953, np.uint64)
    x[position] = FAR // 2
    with handling_interrupts(raising_at(3)), pytest.raises(TimeoutError):
        run(x)
    # A handler that does not raise changes no result.
    x[:] = (5**2000 - 1) // 4 % 2**64 // 2  # Twice that is the generator's 2000th number.
    with handling_interrupts(lambda *_: None):
        assert (run(x) == 2 * x).all()


def test_ctrl_c_ends_a_long_counted_loop_inside_a_kernel():
    run = xhlo.compile(f"""
    more {{
      i = get-tuple-element((s64[], f32[]) parameter(0)), index=0
      ROOT r = compare(i, s64[] constant({2**60})), direction=LT
    }}
    step {{
      s = (s64[], f32[]) parameter(0)
      i = get-tuple-element(s), index=0
      x = get-tuple-element(s), index=1
      ROOT r = tuple(add(i, s64[] constant(1)), cosine(x))
    }}
    settle {{
      last = while(tuple(s64[] constant(0), f32[] parameter(0))), condition=more, body=step
      ROOT r = get-tuple-element(last), index=1
    }}
    ENTRY main {{ ROOT r = map(f32[64] parameter(0)), dimensions={{0}}, to_apply=settle }}""")
    with handling_interrupts(raising_at(1)), pytest.raises(TimeoutError):
        run(np.ones(64, np.float32))


@pytest.mark.parametrize("first", [31, FAR])
def test_ctrl_c_ends_all_replicas_of_the_interpreter(first):
    run, before = xhlo.compile(SEARCH, "interpreter", replicas=2), set(threading.enumerate())
    with handling_interrupts(raising_at(1)), pytest.raises(TimeoutError):
        run((first,), (FAR,))
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_the_signal_handler_is_left_as_it_was():
    def handler():
        action = (ctypes.c_void_p * 32)()
        ctypes.CDLL(None).sigaction(signal.SIGINT, None, action)
        return action[0]

    search, before = xhlo.compile(SEARCH), handler()
    search(31)
    assert handler() == before


@contextmanager
def float_mode(name):
    """Rounds `upward`, or is set to `flush` subnormals, as some libraries leave a thread."""
    libm, is_x86 = ctypes.CDLL(ctypes.util.find_library("m")), platform.machine() == "x86_64"
    before, changed = (ctypes.c_uint32 * 16)(), (ctypes.c_uint32 * 16)()
    libm.fegetenv(before)
    libm.fegetenv(changed)
    bits = {"upward": (0x4000, 1 << 22), "flush": (0x8040, 1 << 24)}[name]
    changed[7 if is_x86 else 0] |= bits[0 if is_x86 else 1]  # MXCSR or FPCR
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(before)


@pytest.mark.parametrize("where", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize(("mode", "changed"), [("upward", 3), ("flush", 0)])
def test_the_callers_float_mode_is_neither_used_nor_changed(where, mode, changed):
    halve, five_steps = xhlo.compile(HALVE, where), np.array(5, np.int32).view(np.float32)
    with float_mode(mode):
        ours, numpys = halve(five_steps), five_steps * np.float32(0.5)
    assert (ours.view(np.int32), numpys.view(np.int32)) == (2, changed)


@pytest.mark.parametrize("mode", ["upward", "flush"])
def test_the_callers_float_mode_does_not_reach_constants(mode):
    text = "y = f32[2] add(f32[2] constant({1e-40, 1}), f32[2] constant({0, 1e-10}))"
    with float_mode(mode):
        function = xhlo.compile(text, cache=False)
    assert function().tobytes() == np.float32([1e-40, 1]).tobytes()


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_calls_and_loads_leak_nothing():
    search, goal = xhlo.compile(SEARCH), np.array(31, np.uint64)
    before, references = resident_bytes(), (sys.getrefcount(goal), sys.getrefcount(goal.dtype))
    for _ in range(20_000):
        search(goal)
    assert (sys.getrefcount(goal), sys.getrefcount(goal.dtype)) == references
    for _ in range(200):
        xhlo.compile(SQUARES)(RAMP)
    assert resident_bytes() - before < 8 << 20
