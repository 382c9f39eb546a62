"""What only a real GPU can show: device arrays, graphs, cuBLAS and the driver's errors."""

import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from handwritten import CALL_EXTERN, kernel, load, needs_gpu
from numpy.testing import assert_array_equal

import xhlo
from xhlo.runtime.abi import Array, Extern
from xhlo.runtime.cuda.abi import GEMM, Gemm, Strides

pytestmark = needs_gpu

X = np.arange(1000, dtype=np.float32)

DOUBLE = "ENTRY e { x = f32[1000] parameter(0)  ROOT y = f32[1000] add(x, x) }"

DONATING = """HloModule m, input_output_alias={ {}: (0, {}) }
ENTRY e { x = f32[1000] parameter(0)  w = f32[1000] parameter(1)
  r = f32[1000] reverse(w), dimensions={0}  ROOT y = f32[1000] add(x, r) }"""

TWENTY_STEPS = """
below { s = (s32[], f32[1000]) parameter(0)  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(20)  ROOT r = pred[] compare(i, n), direction=LT }
step { s = (s32[], f32[1000]) parameter(0)  i = s32[] get-tuple-element(s), index=0
  x = f32[1000] get-tuple-element(s), index=1  one = s32[] constant(1)  j = s32[] add(i, one)
  f = f32[] convert(i)  b = f32[1000] broadcast(f), dimensions={}
  r = f32[1000] reverse(x), dimensions={0}  y = f32[1000] add(r, b)
  ROOT t = (s32[], f32[1000]) tuple(j, y) }
ENTRY e { x = f32[1000] parameter(0)  zero = s32[] constant(0)
  s = (s32[], f32[1000]) tuple(zero, x)
  w = (s32[], f32[1000]) while(s), condition=below, body=step
  ROOT y = f32[1000] get-tuple-element(w), index=1 }
"""


def to_device(array):
    from xhlo.runtime.cuda.array import to_device

    return to_device(array)


def has_graph(function) -> bool:
    return any(any(session.graphs.values()) for session in function.sessions)


def test_results_are_where_the_arguments_were():
    run = xhlo.compile(DOUBLE, "cuda")
    assert type(run(X)) is np.ndarray
    y = run(run(to_device(X)))
    assert y.__dlpack_device__()[0] == 2
    assert_array_equal(np.asarray(y), 4 * X)
    with pytest.raises(xhlo.ArgumentError, match=r"must be f32\[1000\], but got f32\[9\]"):
        run(to_device(X[:9]))


def test_a_counted_loop_becomes_a_graph_that_leaves_earlier_results_alone():
    run, x, kept = xhlo.compile(TWENTY_STEPS, "cuda"), to_device(X), []
    for step in range(40):
        x = run(x)
        kept += [(step, x)] * (step % 10 == 9)
    assert has_graph(run)
    for step, y in kept:
        assert_array_equal(np.asarray(y), X + 190 * (step + 1))


def test_graphs_from_many_threads():
    run = xhlo.compile(TWENTY_STEPS, "cuda")
    with ThreadPoolExecutor(8) as pool:
        for k, y in enumerate(pool.map(lambda k: run(X + k), range(400))):
            assert_array_equal(y, X + k + 190)


def test_a_donated_array_is_overwritten_unless_it_is_passed_twice():
    run, x, w = xhlo.compile(DONATING, "cuda"), to_device(X), to_device(X)
    y = run(x, w)
    assert y.address == x.address
    assert_array_equal(np.asarray(y), 999)
    assert_array_equal(np.asarray(run(w, w)), 999)
    assert_array_equal(np.asarray(w), X)


def test_the_cuda_array_interface_at_any_alignment():
    run, padded = xhlo.compile(DOUBLE, "cuda"), to_device(np.arange(2001, dtype=np.float32))

    def view(**changes):
        interface = padded.__cuda_array_interface__ | {"shape": (1000,), **changes}
        return SimpleNamespace(__cuda_array_interface__=interface)

    assert_array_equal(np.asarray(run(view())), 2 * X)
    assert_array_equal(np.asarray(run(view(data=(padded.address + 4, False)))), 2 * X + 2)
    with pytest.raises(xhlo.ArgumentError, match="not row-major"):
        run(view(strides=(8,)))


@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_pytorch_on_a_stream_of_its_own(element):
    torch = pytest.importorskip("torch")
    run = xhlo.compile(DOUBLE.replace("f32", element).replace("1000", str(1 << 26)), "cuda")
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[element]
    with torch.cuda.stream(torch.cuda.Stream()):
        for k in range(5):
            y = run(torch.full((1 << 26,), k, dtype=dtype, device="cuda"))
            shared = torch.from_dlpack(y)
            assert shared.data_ptr() == y.address
            assert (shared == 2 * k).all()


def test_an_array_of_jax_is_not_overwritten():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's plugin for CUDA")
    x = jax.numpy.asarray(X)
    assert_array_equal(jax.numpy.from_dlpack(xhlo.compile(DONATING, "cuda")(x, X)), 999)
    assert_array_equal(x + 0, X)


@pytest.mark.parametrize(
    ("element", "result", "tolerance"),
    [
        ("f16", "f16", 1e-3),
        ("f16", "f32", 1e-5),
        ("bf16", "bf16", 8e-3),
        ("bf16", "f32", 1e-5),
        ("f32", "f32", 1e-5),  # TF32 would be at 3e-4.
        ("f64", "f64", 1e-13),
        ("c64", "c64", 1e-5),
        ("c128", "c128", 1e-13),
    ],
)
@pytest.mark.parametrize("sizes", [(3, 70, 33, 257), (1, 128, 64, 512), (2, 1, 9, 1), (1, 9, 1, 5)])
def test_cublas_in_every_layout(element, result, tolerance, sizes):
    from xhlo.runtime.cuda import cublas

    if not cublas.is_available():
        pytest.skip("needs cuBLAS")
    (batch, m, n, k), random = sizes, np.random.default_rng(0)
    for flips in itertools.product((False, True), repeat=3):
        shapes = list(zip([(m, k), (k, n), (m, n)], flips, strict=True))
        strides = [Strides(r * c, *((1, r) if flip else (c, 1))) for (r, c), flip in shapes]
        types = [
            Array(name, (batch, *(shape[::-1] if flip else shape)))
            for name, (shape, flip) in zip((element, element, result), shapes, strict=True)
        ]
        gemm = Extern(GEMM, Gemm(*sizes, *strides).config, tuple(types[:2]), (types[2],))
        arrays = [random.normal(size=(*t.shape, 2)) @ [1, 1j] for t in types[:2]]
        arrays = [(x if "c" in element else x.real).astype(types[0].dtype) for x in arrays]
        arrays.append(load("cuda", types[:2], types[2], CALL_EXTERN, externs=[gemm])(*arrays))
        a, b, c = (
            (x.mT if flip else x).astype(complex) for x, flip in zip(arrays, flips, strict=True)
        )
        assert np.linalg.norm(c - a @ b) <= tolerance * np.linalg.norm(a @ b)


def test_cublas_in_a_graph():
    types = [Array("f32", shape) for shape in ((16, 8192), (8192, 16), (16, 16))]
    gemm = Gemm(1, 16, 16, 8192, *(Strides(0, type.shape[1], 1) for type in types))
    twice = CALL_EXTERN + "call i32 %function(ptr %state, ptr %buffers, ptr %context)"
    extern = Extern(GEMM, gemm.config, tuple(types[:2]), (types[2],))
    run = load("cuda", types[:2], types[2], twice, externs=[extern])
    for k in range(6):
        operands = [np.full(type.shape, k, np.float32) for type in types[:2]]
        assert_array_equal(run(*operands), 8192 * k * k)
    assert has_graph(run)


def test_too_little_memory():
    text = """ENTRY e { x = f32[] parameter(0)
      ROOT y = f32[400000,400000] broadcast(x), dimensions={} }"""
    with pytest.raises(xhlo.ExecutionError, match=r"allocating 596.0 GiB .* Free some"):
        xhlo.compile(text, "cuda")(1.0)
    assert_array_equal(xhlo.compile(DOUBLE, "cuda")(X), 2 * X)


def test_a_launch_that_the_driver_refuses():
    words = Array("f32", (1000,))
    with pytest.raises(xhlo.ExecutionError, match=r"launching planted on .* failed"):
        kernel("", words, words, "cuda", threads=2048)(X)


def test_a_kernel_that_fails_points_to_the_simulator():
    program = """
from handwritten import Array, kernel
kernel("load volatile i32, ptr null", Array("s32", ()), Array("s32", ()), "cuda")(0)"""
    folder = Path(__file__).parent.parent
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True
    )
    assert "ExecutionError" in run.stderr and "cuda-sim" in run.stderr


def test_architectures():
    assert_array_equal(xhlo.compile(DOUBLE, "cuda", gpu_arch="sm_80")(X), 2 * X)
    with pytest.raises(xhlo.ArgumentError, match="cannot run on this GPU"):
        xhlo.compile(DOUBLE, "cuda", gpu_arch="sm_999")


def test_the_profile_times_each_kernel(tmp_path, monkeypatch, capsys):
    from xhlo.tools import hlo_run

    (path := tmp_path / "steps.hlo").write_text(TWENTY_STEPS.replace("1000", str(1 << 22)))
    flags = "--platform=cuda", "--profile", "--reference_platform=cpu"
    monkeypatch.setattr(sys, "argv", ["hlo-run", str(path), *flags])
    assert hlo_run.main() == 0
    report = capsys.readouterr().out
    name, calls, milliseconds = re.findall(r"(?m)^([a-z]+)\S* +(\d+) +([\d.]+) .*%", report)[0]
    assert (name, calls) == ("loop", "20") and float(milliseconds) > 0, report
