"""A kernel is compiled once, whichever module it is in, and on all cores."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xhlo
from xhlo.driver import units
from xhlo.driver.options import resolve_target
from xhlo.lowering.llvm import generator
from xhlo.lowering.llvm.pieces import Piece
from xhlo.runtime.recent import Recent


def network(*widths):
    lines = [f"v0 = f32[8,{widths[0]}] parameter(0)"]
    for k in range(1, len(widths)):
        dimensions = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        lines += [
            f"w{k} = f32[{widths[k - 1]},{widths[k]}] parameter({k})",
            f"v{k} = dot(v{k - 1}, w{k}), {dimensions}",
        ]
    return "ENTRY main {\n" + "\n".join(lines) + "\n}"


def check(run, *widths):
    shapes = zip((8, *widths), widths, strict=False)
    arrays = [np.random.default_rng(k).integers(-2, 3, s).astype("f") for k, s in enumerate(shapes)]
    np.testing.assert_array_equal(run(*arrays), np.linalg.multi_dot(arrays))


class Work:
    """Counts the fusions that are lowered, and the functions that LLVM compiles."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.lowered, self.compiled = monkeypatch, [], set()
        lower, job_for = units.UnitCompiler._lower, generator.Generator._job_for
        monkeypatch.setattr(
            units.UnitCompiler,
            "_lower",
            lambda s, op, tag: self.lowered.append(str(op.result_types[0])) or lower(s, op, tag),
        )
        monkeypatch.setattr(
            generator.Generator,
            "_job_for",
            lambda s, piece: (
                self.compiled.add(getattr(piece, "name", piece.key)) or job_for(s, piece)
            ),
        )
        self.forget()

    def forget(self):
        """Leaves only what a new process would have."""
        self.monkeypatch.setattr(units, "_UNITS", Recent(1 << 20))
        for each in generator._GENERATORS.values():
            self.monkeypatch.setattr(each, "_code", Recent(1e6))

    def of(self, *widths, **options):
        self.lowered.clear()
        self.compiled.clear()
        check(xhlo.compile(network(*widths), **options), *widths)
        return self.lowered


@pytest.fixture
def work(monkeypatch, tmp_path):
    monkeypatch.setenv("XHLO_CACHE_DIR", str(tmp_path))
    return Work(monkeypatch)


def test_equal_layers_are_lowered_once(work):
    assert work.of(32, 32, 32, 32, 32) == ["tensor<8x32xf32>"]


def test_after_an_edit_only_that_layer_compiles_in_the_same_process(work):
    assert len(work.of(24, 32, 40, 48, cache=False)) == 3
    assert work.of(24, 32, 40, 56, cache=False) == ["tensor<8x56xf32>"]
    assert work.of(32, 40, 48, cache=False) == [] and work.compiled == {"xhlo_main"}


def test_after_an_edit_only_that_layer_compiles_in_a_new_process(work):
    work.of(24, 32, 40, 48)
    work.forget()
    assert work.of(24, 32, 40, 56) == ["tensor<8x56xf32>"]
    work.forget()
    assert work.of(32, 40, 48) == [] and work.compiled == {"xhlo_main"}


def test_a_kernel_that_was_only_in_memory_reaches_the_disk(work):
    work.of(24, 32, 40, cache=False)
    work.of(24, 32, 40)
    work.forget()
    assert work.of(32, 40) == [] and work.compiled == {"xhlo_main"}


def test_the_target_is_part_of_the_key(work):
    work.of(24, 32)
    assert work.of(24, 32, fast_math=True)


def test_damaged_kernels_are_compiled_again(work, tmp_path):
    work.of(24, 32, 40)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    work.forget()
    assert len(work.of(24, 32, 40)) == 2


def test_constants_that_differ_in_one_bit_are_two_kernels(work):
    text = "ENTRY main {{ x = f32[64] parameter(0)  c = f32[] constant({})\n"
    text += "b = f32[64] broadcast(c), dimensions={{}}  ROOT y = multiply(x, b) }}"
    for zero in "0", "-0":
        result = xhlo.compile(text.format(zero))(np.ones(64, "f"))
        assert np.signbit(result).all() == (zero == "-0")


def run_script(script, **options):
    words = [sys.executable, "-c", f"if True:\n{script}"]
    return subprocess.Popen(words, text=True, stdout=subprocess.PIPE, **options)


def test_a_users_pattern_for_one_of_our_ops_is_never_served_from_the_cache(work):
    script = """
        import numpy as np, xhlo
        from xhlo.extend import hlo, pattern_for

        text = "ENTRY main { x = f32[4] parameter(0)  ROOT y = negate(x) }"
        print(xhlo.compile(text)(np.ones(4, "f"))[0])
        pattern_for(hlo.NegateOp)(lambda op, at, emit: emit[op.operands[0], at] * 7)
        print(xhlo.compile(text)(np.ones(4, "f"))[0])"""
    assert run_script(script).communicate()[0].split() == ["-1.0", "7.0"]


@pytest.mark.parametrize("threads", ["1", "5"])
def test_threads_compile_side_by_side(work, monkeypatch, threads):
    monkeypatch.setenv("XHLO_NUM_THREADS", threads)
    programs = [(16, 24 + k % 3, 32 + k, 16) for k in range(6)]
    with ThreadPoolExecutor(4) as pool:
        functions = list(pool.map(lambda widths: xhlo.compile(network(*widths)), programs))
    for run, widths in zip(functions, programs, strict=True):
        check(run, *widths)


def test_workers_that_are_stopped_again_and_again_lose_nothing(work):
    shared, done = generator.generator_for(resolve_target()), threading.Event()

    def interfere():
        while not done.wait(0.003):
            shared.stop()

    (thread := threading.Thread(target=interfere)).start()
    try:
        work.of(16, 24, 32, 40, 48)
    finally:
        done.set()
        thread.join()


def test_bad_ir_is_an_error_and_not_a_crash(work):
    for body in "nonsense", "%a = add i32 %a, 1\nret void":
        piece = Piece("f", f"void @f() {{\n{body}\n}}", "f", key=body)
        with pytest.raises(RuntimeError, match="LLVM refused"):
            generator.generator_for(resolve_target()).compile([piece])
    work.of(24, 32)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_ctrl_c_leaves_no_worker():
    script = f"""
        import os, threading, time, xhlo
        from numpy import full
        from xhlo.lowering.llvm.generator import Generator

        threads = lambda: len(os.listdir("/proc/self/task"))
        begin, before = Generator.begin, threads()

        def announce(self, pieces):
            begin(self, pieces)
            Generator.begin = begin
            print("begun", flush=True)

        Generator.begin = announce
        try:
            xhlo.compile({network(*range(16, 416, 2))!r}, cache=False)
        except KeyboardInterrupt:
            while threads() > before:
                time.sleep(0.01)
            run = xhlo.compile({network(1, 1)!r})
            print(run(full((8, 1), 2, "f"), full((1, 1), 3, "f"))[0, 0])"""
    child = run_script(script, env=os.environ | {"XHLO_NUM_THREADS": "4"})
    try:
        assert child.stdout.readline() == "begun\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "6.0\n"
    finally:
        child.kill()


def test_recent_values_push_out_those_used_longest_ago():
    table = Recent(10)
    for key in "abc":
        table.put(key, key.upper(), 4)
        table.get("a")
    assert [table.get(key) for key in "abc"] == ["A", None, "C"]
    table.put("huge", "H", 11)
    assert table.get("huge") is None
