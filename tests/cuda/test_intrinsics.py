"""What the simulator takes the device's instructions to mean. A GPU, if there is one, agrees."""

import ml_dtypes
import numpy as np
import pytest
from handwritten import both_platforms, kernel
from numpy.testing import assert_array_equal

from xhlo.runtime.abi import Array

pytestmark = both_platforms

WORDS = Array("s32", (64,))
X = np.random.default_rng(0).integers(-100, 100, 64, np.int32)
LANES = np.arange(64) % 32


def test_positions_in_the_grid(platform):
    registers = ["ctaid.x", "tid.x"]
    body = "%position0 = add i32 0, 0\n"
    for k, register in enumerate(registers):
        body += f"""
          %size{k} = call i32 @llvm.nvvm.read.ptx.sreg.n{register}()
          %id{k} = call i32 @llvm.nvvm.read.ptx.sreg.{register}()
          %scaled{k} = mul i32 %position{k}, %size{k}
          %position{k + 1} = add i32 %scaled{k}, %id{k}"""
    body += """
      %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
      %at = getelementptr i32, ptr %y, i32 %position2
      store i32 %lane, ptr %at"""
    run = kernel(body, WORDS, Array("s32", (24, 70)), platform, threads=70, blocks=24)
    assert_array_equal(run(X), np.tile(np.arange(70) % 32, (24, 1)))


@pytest.mark.parametrize(
    ("mode", "operand", "width", "source"),
    [
        ("bfly", 5, 32, LANES ^ 5),
        ("down", 3, 32, np.where(LANES < 29, LANES + 3, LANES)),
        ("down", 3, 8, np.where(LANES % 8 < 5, LANES + 3, LANES)),
        ("up", 2, 16, np.where(LANES % 16 >= 2, LANES - 2, LANES)),
        ("idx", 11, 8, LANES // 8 * 8 + 3),
    ],
)
def test_shuffles(platform, mode, operand, width, source):
    limits = (32 - width) << 8 | (0 if mode == "up" else 31)
    body = f"""
      %v = load float, ptr %x.at
      %w = call float @llvm.nvvm.shfl.sync.{mode}.f32(i32 -1, float %v, i32 {operand}, i32 {limits})
      store float %w, ptr %y.at"""
    assert_array_equal(kernel(body, WORDS, WORDS, platform)(X), X[np.arange(64) - LANES + source])


def test_votes_and_reductions_in_a_short_warp(platform):
    body = """
      %v = load i32, ptr %x.at
      %p = icmp sgt i32 %v, 0
      %mask = add i32 0, u0xFFFFF
      %ballot = call i32 @llvm.nvvm.vote.ballot.sync(i32 %mask, i1 %p)
      %all = call i1 @llvm.nvvm.vote.all.sync(i32 %mask, i1 true)
      %any = call i1 @llvm.nvvm.vote.any.sync(i32 %mask, i1 false)
      %sum = call i32 @llvm.nvvm.redux.sync.add(i32 %v, i32 %mask)
      %most = call i32 @llvm.nvvm.redux.sync.max(i32 %v, i32 %mask)
      %first = select i1 %all, i32 %ballot, i32 0
      %second = select i1 %any, i32 0, i32 %sum
      %one = insertelement <4 x i32> zeroinitializer, i32 %first, i32 0
      %two = insertelement <4 x i32> %one, i32 %second, i32 1
      %three = insertelement <4 x i32> %two, i32 %most, i32 2
      %at = getelementptr <4 x i32>, ptr %y, i32 %t
      store <4 x i32> %three, ptr %at, align 16"""
    y = kernel(body, WORDS, Array("s32", (20, 4)), platform, threads=20)(X)
    expected = [(X[:20] > 0) @ (1 << np.arange(20)), X[:20].sum(), X[:20].max(), 0]
    assert_array_equal(y, np.tile(expected, (20, 1)))


def test_barrier_with_much_dynamic_shared_memory(platform):
    body = """
      %v = load i32, ptr %x.at
      %mirror = sub i32 63, %t
      %mine = getelementptr [256 x i32], ptr addrspace(3) @dynamic, i32 %t
      %theirs = getelementptr [256 x i32], ptr addrspace(3) @dynamic, i32 %mirror
      store i32 %v, ptr addrspace(3) %mine
      call void @llvm.nvvm.barrier0()
      %generic = addrspacecast ptr addrspace(3) %theirs to ptr
      %w = load i32, ptr %generic
      store i32 %w, ptr %y.at"""
    assert_array_equal(kernel(body, WORDS, WORDS, platform, shared_bytes=64 << 10)(X), X[::-1])


def test_atomics_and_a_contended_swap(platform):
    body = """
      %v = load i32, ptr %x.at
      atomicrmw add ptr %y, i32 %v syncscope("device") monotonic
      %second = getelementptr i32, ptr %y, i32 1
      br label %retry
    retry:
      %old = phi i32 [0, %entry], [%seen, %retry]
      %new = add i32 %old, %v
      %pair = cmpxchg ptr %second, i32 %old, i32 %new syncscope("device") monotonic monotonic
      %seen = extractvalue {i32, i1} %pair, 0
      %swapped = extractvalue {i32, i1} %pair, 1
      br i1 %swapped, label %done, label %retry
    done:"""
    start = """
      store i64 0, ptr %y
      call void @llvm.nvvm.barrier0()"""
    assert_array_equal(kernel(start + body, WORDS, Array("s32", (2,)), platform)(X), X.sum())


@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_matrix_product_through_shared_memory(platform, element, dtype):
    """Rows 0 to 15 of x are A, and the left half of the others is B."""
    pair, name = ("<2 x half>", "f32.f32") if element == "f16" else ("i32", "bf16")
    body = """
      %source = getelementptr [32 x i8], ptr %x, i32 %t
      %row = getelementptr [32 x i8], ptr addrspace(3) @tile, i32 %t
      %left = addrspacecast ptr %source to ptr addrspace(1)
      %right = getelementptr i8, ptr addrspace(1) %left, i32 16
      %row.right = getelementptr i8, ptr addrspace(3) %row, i32 16
      call void @llvm.nvvm.cp.async.cg.shared.global.16(
        ptr addrspace(3) %row, ptr addrspace(1) %left)
      call void @llvm.nvvm.cp.async.ca.shared.global.16(
        ptr addrspace(3) %row.right, ptr addrspace(1) %right)
      call void @llvm.nvvm.cp.async.commit.group()
      call void @llvm.nvvm.cp.async.wait.group(i32 0)
      call void @llvm.nvvm.bar.warp.sync(i32 -1)
      %i = and i32 %t, 15
      %half = lshr i32 %t, 4
      %k = add i32 %i, 16
      %a.at = getelementptr [2 x [16 x i8]], ptr addrspace(3) @tile, i32 %i, i32 %half
      %b.at = getelementptr [32 x i8], ptr addrspace(3) @tile, i32 %k
      %a = call {i32, i32, i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16.p3(
        ptr addrspace(3) %a.at)
      %b = call {i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.trans.b16.p3(
        ptr addrspace(3) %b.at)"""
    operands = ""
    for matrix, count in ("a", 4), ("b", 2):
        for k in range(count):
            body += f"""
              %{matrix}.word{k} = extractvalue {{{", ".join(["i32"] * count)}}} %{matrix}, {k}
              %{matrix}{k} = bitcast i32 %{matrix}.word{k} to {pair}"""
            operands += f"{pair} %{matrix}{k}, "
    body += f"""
      %d = call {{float, float, float, float}} @llvm.nvvm.mma.m16n8k16.row.col.{name}(
        {operands} float 1.0, float 1.0, float 1.0, float 1.0)"""
    for k in range(4):
        body += f"""
          %d{k} = extractvalue {{float, float, float, float}} %d, {k}
          %d{k}.at = getelementptr [32 x [2 x float]], ptr %y, i32 {k // 2}, i32 %t, i32 {k % 2}
          store float %d{k}, ptr %d{k}.at"""
    x = np.random.default_rng(1).integers(-8, 8, (32, 16))
    run = kernel(body, Array(element, (32, 16)), Array("f32", (16, 8)), platform, threads=32)
    assert_array_equal(run(x.astype(dtype)), x[:16] @ x[16:, :8] + 1)


def test_a_partial_asynchronous_copy_fills_with_zeros(platform):
    body = """
      %source = addrspacecast ptr %x.at to ptr addrspace(1)
      %odd = and i32 %t, 1
      %valid = mul i32 %odd, 4
      call void @llvm.nvvm.cp.async.ca.shared.global.4.s(
        ptr addrspace(3) %tile.at, ptr addrspace(1) %source, i32 %valid)
      call void @llvm.nvvm.cp.async.wait.all()
      %v = load i32, ptr addrspace(3) %tile.at
      store i32 %v, ptr %y.at"""
    assert_array_equal(kernel(body, WORDS, WORDS, platform)(X), X * (LANES % 2))


def test_local_memory_and_a_table_across_a_barrier(platform):
    body = """
      %local = alloca [2 x i32]
      call void @llvm.memcpy.p0.p0.i64(ptr %local, ptr @table, i64 8, i1 false)
      store i32 %t, ptr %local
      call void @llvm.nvvm.barrier0()
      %odd = and i32 %t, 1
      %at = getelementptr i32, ptr %local, i32 %odd
      %v = load i32, ptr %at
      store i32 %v, ptr %y.at"""
    expected = np.where(LANES % 2, 7, np.arange(64))
    assert_array_equal(kernel(body, WORDS, WORDS, platform)(X), expected)


@pytest.mark.parametrize(
    ("wide", "narrow", "value", "bits"),
    [
        ("double", "half", 1 + 2**-11 + 2**-40, 0x3C01),
        ("double", "bfloat", 1 + 2**-8 + 2**-40, 0x3F81),
        ("float", "bfloat", 1 + 2**-8, 0x3F80),
        ("float", "bfloat", 2**-130, 0x0008),
    ],
)
def test_narrowing_rounds_once_and_keeps_subnormals(platform, wide, narrow, value, bits):
    body = f"""
      %v = load {wide}, ptr %x
      %w = fptrunc {wide} %v to {narrow}
      store {narrow} %w, ptr %y"""
    x = Array("f64" if wide == "double" else "f32", ())
    assert kernel(body, x, Array("u16", ()), platform, threads=1)(value) == bits
