"""A fork while another thread is in the middle of something."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from xdsl.passes import ModulePass

import xhlo
from xhlo.analysis.fusion import Fusion
from xhlo.runtime import signature
from xhlo.runtime.loader import LLVM_LOCK

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

NEGATE = "y = negate(f32[] parameter(0))"


def in_child(check):
    """Whether `check` holds in the child of a fork, which is killed if it hangs."""
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def compiles():
    return xhlo.compile(NEGATE, cache=False)(2.0) == -2 and gc.isenabled()


@contextmanager
def stalled(work):
    """Runs `work(stall)` on a thread, which stays inside its call of `stall` during the block."""
    reached, released, parent = threading.Event(), threading.Event(), os.getpid()

    def stall():
        if os.getpid() == parent:
            reached.set()
            released.wait()

    (thread := threading.Thread(target=work, args=(stall,))).start()
    try:
        assert reached.wait(60)
        yield
    finally:
        released.set()
        thread.join()


@pytest.mark.parametrize("owner", [Fusion, signature.Signature])
def test_in_a_cached_property(owner, monkeypatch):
    def work(stall):
        for each in vars(owner).values():
            if getter := getattr(each, "func", None):
                monkeypatch.setattr(each, "func", lambda x, getter=getter: stall() or getter(x))
        compiles()

    with stalled(work):
        assert in_child(compiles)


def test_in_a_pass_that_waits_for_the_fork():
    def work(stall):
        class Stall(ModulePass):
            name = "stall"

            def apply(self, ctx, op):
                stall()

        xhlo.compile(NEGATE, "interpreter", passes=[Stall()])

    with stalled(work):
        assert in_child(compiles)


def test_in_a_call_of_llvm():
    def work():
        with LLVM_LOCK:
            reached.set()
            time.sleep(0.2)

    reached = threading.Event()
    threading.Thread(target=work).start()
    reached.wait()
    assert in_child(compiles)


@pytest.mark.parametrize(
    ("options", "argument"),
    [
        ({"platform": "cpu"}, 2.0),
        ({"platform": "cuda-sim"}, 2.0),
        ({"platform": "interpreter", "replicas": 1}, (2.0,)),
    ],
)
def test_in_a_call(options, argument):
    functions = []

    def work(stall):
        xhlo.register_custom_call("stall", lambda x: stall() or -x)
        text = 'y = f32[] custom-call(f32[] parameter(0)), custom_call_target="stall"'
        functions.append(xhlo.compile(text, **options))
        functions[0](argument)

    with stalled(work):
        assert in_child(lambda: functions[0](argument) in (-2, (-2,)))


@pytest.mark.parametrize("module", ["xhlo.driver.units", "llvmlite.binding.ffi"])
def test_in_a_lazy_import(module):
    script = f"""if True:
        import os, signal, sys, threading, time
        import xhlo

        class Slow:
            def find_spec(self, name, *_):
                if name == {module!r}:
                    sys.meta_path.remove(self)
                    spec = importlib.util.find_spec(name)
                    load = spec.loader.exec_module
                    spec.loader.exec_module = lambda m: (reached.set(), time.sleep(0.3), load(m))
                    return spec

        import importlib.util
        reached, work = threading.Event(), lambda: xhlo.compile({NEGATE!r}, cache=False)(2.0)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=work).start()
        reached.wait()
        if not os.fork():
            signal.alarm(30)
            os._exit(int(work() + 2))
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_someone_elses_import_does_not_hold_up_a_fork(tmp_path, monkeypatch):
    (tmp_path / "endless_server.py").write_text("import sys; sys.serve()")
    monkeypatch.syspath_prepend(tmp_path)

    def work(stall):
        monkeypatch.setattr(sys, "serve", stall, raising=False)
        __import__("endless_server")

    with stalled(work):
        assert in_child(compiles)
