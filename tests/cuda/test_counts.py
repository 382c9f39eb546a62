"""The simulator's counts, on kernels whose costs follow from NVIDIA's description of the GPU."""

import jax
import numpy as np
import pytest
from handwritten import kernel
from nvptx.checks import random, text_of

import xhlo
from xhlo.runtime.abi import Array
from xhlo.runtime.cuda.simulator.counting import counting

WORDS = Array("s32", (4096,))


@pytest.fixture(autouse=True, params=["forward", "reverse"])
def _any_order(request, monkeypatch):
    monkeypatch.setenv("XHLO_SIM_ORDER", request.param)


def counts_for(body, stride=1, shift=0, threads=32, **options):
    """`%global` and `%shared` lie `stride` bytes apart from thread to thread."""
    pointers = f"""
      %step = mul i32 %t, {stride}
      %at = add i32 %step, {shift}
      %global = getelementptr i8, ptr %x, i32 %at
      %shared = getelementptr i8, ptr addrspace(3) @dynamic, i32 %at
    """
    run = kernel(pointers + body, WORDS, WORDS, threads=threads, shared_bytes=8192, **options)
    with counting() as counts:
        run(np.zeros(WORDS.shape, WORDS.dtype))
    return counts["planted"]


@pytest.mark.parametrize(
    ("type", "alignment", "stride", "shift", "sectors", "needed"),
    [
        ("i32", 4, 4, 0, 4, 4),
        ("i32", 4, 4, 4, 5, 4),
        ("i32", 4, 0, 0, 1, 1),
        ("i8", 1, 128, 0, 32, 1),
        ("<4 x i32>", 16, 16, 0, 16, 16),
        ("<4 x i32>", 4, 16, 0, 64, 16),  # Four instructions.
        ("<8 x i32>", 16, 32, 0, 64, 32),  # Two.
    ],
)
def test_sectors(type, alignment, stride, shift, sectors, needed):
    counts = counts_for(f"load {type}, ptr %global, align {alignment}", stride, shift)
    assert (counts.sectors, counts.needed_sectors, counts.shared_passes) == (sectors, needed, 0)


@pytest.mark.parametrize(
    ("size", "stride", "passes", "conflicts"),
    [
        *((4, 4, 1, 0), (4, 0, 1, 0), (1, 1, 1, 0), (4, 8, 1, 1), (4, 128, 1, 31), (4, 132, 1, 0)),
        *((8, 8, 2, 0), (16, 16, 4, 0), (16, 32, 4, 4)),
    ],
)
def test_bank_conflicts(size, stride, passes, conflicts):
    counts = counts_for(f"load <{size} x i8>, ptr addrspace(3) %shared, align {size}", stride)
    assert (counts.shared_passes, counts.bank_conflicts, counts.sectors) == (passes, conflicts, 0)


@pytest.mark.parametrize(("pitch", "conflicts"), [(128, 7), (64, 3), (144, 0)])
def test_each_matrix_of_ldmatrix_is_a_pass(pitch, conflicts):
    name = "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16.p3"
    counts = counts_for(f"call {{i32, i32}} @{name}(ptr addrspace(3) %shared)", pitch)
    assert (counts.shared_passes, counts.bank_conflicts) == (2, 2 * conflicts)


def test_an_asynchronous_copy_counts_once_on_each_side():
    body = """
      %source = addrspacecast ptr %global to ptr addrspace(1)
      %is_low = icmp ult i32 %t, 16
      %valid = select i1 %is_low, i32 16, i32 0
      call void @llvm.nvvm.cp.async.cg.shared.global.16.s(
        ptr addrspace(3) %shared, ptr addrspace(1) %source, i32 %valid)
      call void @llvm.nvvm.cp.async.wait.all()"""
    counts = counts_for(body, 32)
    assert (counts.sectors, counts.needed_sectors) == (16, 8)
    assert (counts.shared_passes, counts.bank_conflicts) == (4, 4)


def test_threads_meet_again_after_each_branch_of_a_long_loop():
    """In step `i`, the threads below `i % 64` store. All load."""
    body = """
      br label %head
    head:
      %i = phi i32 [0, %entry], [%next, %join]
      %limit = urem i32 %i, 64
      %stores = icmp ult i32 %t, %limit
      br i1 %stores, label %store, label %join
    store:
      store i32 %i, ptr %y.at, align 4
      br label %join
    join:
      load i32, ptr %x.at, align 4
      %next = add i32 %i, 1
      %again = icmp ult i32 %next, 640
      br i1 %again, label %head, label %done
    done:"""
    counts = counts_for(body, threads=96, blocks=2)
    stored = sum(-(-(i % 64) // 8) for i in range(640))
    assert counts.sectors == counts.needed_sectors == 2 * (640 * 12 + stored)
    assert (counts.launches, counts.warps, counts.divergent_warps) == (1, 6, 4)


def counts_of(program, *arguments):
    run = xhlo.compile(text_of(program, arguments), "cuda-sim")
    with counting() as counts:
        run(*arguments)
    return counts


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_transpose_moves_only_what_it_needs(dtype):
    x = random(dtype, 128, 256)
    (counts,) = counts_of(lambda x: x.T + 1, x).values()
    assert counts.sectors == counts.needed_sectors == 2 * x.nbytes // 32
    assert counts.shared_passes and not (counts.bank_conflicts or counts.divergent_warps)


def test_each_launch_of_a_loop_counts_and_none_after_the_end():
    x = np.zeros(4096, np.float32)

    def program(x):
        return jax.lax.while_loop(lambda x: x[0] < 7, lambda x: x + 1, x)

    counts = counts_of(program, x)
    xhlo.compile(text_of(program, [x]), "cuda-sim")(x)
    step = max(counts.values(), key=lambda own: own.sectors)
    assert (step.launches, step.sectors) == (7, 7 * 2 * x.nbytes // 32), counts
