"""JAX chooses its back end once in a process, so each of these tests starts one."""

import os
import re
import subprocess
import sys
from pathlib import Path


def python(*arguments, status=0, **settings):
    environment = os.environ | {"JAX_PLATFORMS": "xhlo"} | {k: str(v) for k, v in settings.items()}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_programs_run_unchanged():
    python("-m", "pytest", "-q", Path(__file__).with_name("on_backend.py"), JAX_NUM_CPU_DEVICES=4)


def test_nothing_is_loaded_unless_it_is_asked_for():
    script = "import jax, sys; print(jax.devices(), 'xhlo' in sys.modules)"
    assert python("-c", script, JAX_PLATFORMS="").stdout.endswith(" False\n")


def test_a_process_ends_cleanly_with_arrays_alive():
    script = """
import jax, numpy
x = jax.numpy.arange(3.0)
kept = numpy.asarray(x), jax.numpy.from_dlpack(numpy.ones(3, "f")), jax.jit(abs).lower(x).compile()
print(jax.devices(), x.sum())"""
    flags = "--xla_force_host_platform_device_count=2"
    done = python("-c", script, XLA_FLAGS=flags, XHLO_PLATFORM="cuda-sim")
    assert (done.stdout, done.stderr) == ("[XhloDevice(id=0), XhloDevice(id=1)] 3.0\n", "")


def test_a_thread_of_jaxlibs_lets_go_of_an_executable_without_the_gil():
    """It would abort the process if Python shut down meanwhile."""
    script = """
import ctypes, jax, weakref
from xhlo.runtime.pjrt import replies, table
jax.devices()
subject, thread = replies.Subject(replies.Handle()), ctypes.c_void_p()
owner, watched = ctypes.c_void_p(id(subject)), weakref.ref(subject)
subject.hand_over()
del subject
holding_gil, release = ctypes.PyDLL(None), ctypes.c_void_p(table.PLUGIN.address(replies.release))
holding_gil.pthread_create(ctypes.byref(thread), None, release, owner)
holding_gil.pthread_join(thread, None)
ctypes.pythonapi.Py_MakePendingCalls()
print(watched())"""
    assert python("-c", script).stdout == "None\n"


def test_a_wrong_setting_is_named():
    done = python("-c", "import jax; jax.devices()", status=1, XHLO_PLATFORM="tpu")
    assert "'tpu' is not a platform" in done.stderr


def test_jaxs_persistent_cache_spares_the_compiler(tmp_path):
    script = "import jax; print(jax.jit(lambda x: x * 2 + 1)(3.0))"
    settings = {"JAX_COMPILATION_CACHE_DIR": tmp_path / "jax"}
    settings |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    for name in "first", "second":
        assert python("-c", script, XHLO_DUMP_DIR=tmp_path / name, **settings).stdout == "7.0\n"
    assert (tmp_path / "first").exists() and not (tmp_path / "second").exists()


def test_a_profile_names_kernels_as_the_explanation_of_the_dump_does(tmp_path):
    (script := tmp_path / "script.py").write_text("""import jax, numpy
def f(x):
    y = jax.numpy.tanh(x @ x)
    return jax.numpy.sort(y)
for _ in range(3):
    jax.jit(f)(numpy.ones((64, 64), "f"))""")
    profile = python(script, XHLO_DUMP_DIR=tmp_path, XHLO_PROFILE=1).stderr
    assert profile.startswith("0001.jit_f: 3 calls")
    rows = dict(re.findall(r"^(\w+) .*script.py:(\d)$", profile, re.MULTILINE))
    assert rows == {"dot_1": "3", "sort_1": "4"}
    opt = "from xhlo.tools.start import hlo_opt; hlo_opt()"
    explanation = python("-c", opt, tmp_path / "0001.jit_f.mlir", "--explain-fusion").stdout
    assert re.findall(r"runs as (.*)", explanation) == ["dot_1", "sort_1"]
