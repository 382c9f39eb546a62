"""Each test plants a fault in a kernel, and sees the simulator catch it."""

import numpy as np
import pytest
from handwritten import LAUNCH, kernel, load
from numpy.testing import assert_array_equal

import xhlo
from xhlo.runtime.abi import Array
from xhlo.runtime.cuda.abi import SCALAR, Kernel

WORDS, FLOATS = Array("s32", (64,)), Array("f32", (64,))
X = np.arange(64, dtype=np.int32)

BARRIER = "call void @llvm.nvvm.barrier0()\n"
WARP_BARRIER = "call void @llvm.nvvm.bar.warp.sync(i32 -1)\n"
SHUFFLE = "call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %t, i32 1, i32 31)\n"
WRITE = "store i32 %t, ptr addrspace(3) %tile.at\n"


def read_from(partner: int) -> str:
    return f"""
      %other = xor i32 %t, {partner}
      %other.at = getelementptr i32, ptr addrspace(3) @tile, i32 %other
      %v = load i32, ptr addrspace(3) %other.at
      store i32 %v, ptr %y.at
    """


def only_below(limit: int, then: str, otherwise: str = "") -> str:
    return f"""
      %is_low = icmp ult i32 %t, {limit}
      br i1 %is_low, label %low, label %high
    low:
      {then}
      ret void
    high:
      {otherwise}"""


def at(pointer: str, offset: int, access: str) -> str:
    return f"%at = getelementptr i8, {pointer}, i64 {offset}\n{access}"


FAULTS = {
    "past the end": (
        at("ptr %x.at", 4, "load i32, ptr %at"),
        r"thread 63: out-of-bounds access to byte 256 of parameter 0 \(256 bytes\)\n.*load i32",
    ),
    "before the start": (at("ptr %y", -4, "store i32 0, ptr %at"), "byte -4 of parameter 1"),
    "across the end": (at("ptr %x", 248, "load <4 x i32>, ptr %at, align 8"), "out-of-bounds"),
    "an atomic": (at("ptr %y", 256, "atomicrmw add ptr %at, i32 1 monotonic"), "out-of-bounds"),
    "shared": (
        at("ptr addrspace(3) @tile", 1024, "load i32, ptr addrspace(3) %at"),
        "out-of-bounds access to byte 1024 of @tile",
    ),
    "dynamic shared": ("load i8, ptr addrspace(3) @dynamic", r"of @dynamic \(0 bytes\)"),
    "local": ("%l = alloca i32\nload i64, ptr %l, align 4", r"bounds access to byte 0 of %l \("),
    "null": ("load i32, ptr null", "wild pointer"),
    "a vector": ("load <2 x i32>, ptr %x.at, align 8", "thread 1: misaligned access to byte 4"),
    "more than promised": ("load <8 x i32>, ptr %x, align 32", "misaligned"),
    "address space": (
        "%p = addrspacecast ptr %x to ptr addrspace(3)\nload i32, ptr addrspace(3) %p",
        "wrong address space",
    ),
    "a constant": ("store i32 0, ptr @table", "write to byte 0 of @table"),
    "an argument": ("store i32 -1, ptr %x.at", "wrote to argument 0"),
    "half a warp": (only_below(16, BARRIER), "divergent barrier.*thread 16 has returned"),
    "one warp": (only_below(32, BARRIER), "divergent barrier.*thread 32 has returned"),
    "two barriers": (only_below(32, BARRIER, BARRIER), "divergent.*thread 32 waits at line"),
    "a shuffle": (only_below(5, SHUFFLE), "divergent barrier.*thread 5 has returned"),
    "a mask": (SHUFFLE.replace("-1", "15"), "leaves out lanes"),
    "no barrier": (WRITE + read_from(32), "missing barrier"),
    "none in a warp": (WRITE + read_from(1), "missing barrier"),
    "a shuffle for one": (WRITE + SHUFFLE + read_from(1), "reads byte 4 .* thread 1 wrote"),
    "a warp's for a block's": (WRITE + WARP_BARRIER + read_from(32), "missing barrier"),
    "none before reuse": (
        WRITE + BARRIER + read_from(1) + SHUFFLE + WRITE.replace("%t,", "-2,"),
        "missing barrier: it writes byte 0 .* thread 1 read",
    ),
    "two writers": ("store i32 %t, ptr addrspace(3) @tile", "writes byte 0 .* thread 0 wrote"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported(name):
    body, message = FAULTS[name]
    run = kernel(body, WORDS, WORDS)
    with pytest.raises(xhlo.ExecutionError, match=message):
        run(X)


@pytest.mark.parametrize("order", ["forward", "reverse", "7"])
@pytest.mark.parametrize(("barrier", "partner"), [(BARRIER, 33), (WARP_BARRIER, 1)])
def test_with_its_barrier_an_exchange_is_right_in_any_order(monkeypatch, order, barrier, partner):
    monkeypatch.setenv("XHLO_SIM_ORDER", order)
    run = kernel(WRITE + barrier + read_from(partner), WORDS, WORDS, blocks=3)
    assert_array_equal(run(X), X ^ partner)


def test_threads_may_all_write_one_value():
    body = "store i32 9, ptr addrspace(3) @tile\n%v = load i32, ptr addrspace(3) @tile\n"
    assert_array_equal(kernel(body + "store i32 %v, ptr %y.at", WORDS, WORDS)(X), 9)


def test_the_order_exposes_a_race_in_global_memory(monkeypatch):
    body = """
      %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
      %second = getelementptr i32, ptr %y, i32 1
      store i32 %b, ptr %y
      store i32 %t, ptr %second"""
    run = kernel(body, WORDS, Array("s32", (2,)), threads=70, blocks=9)
    assert run(X).tolist() == [8, 69]
    monkeypatch.setenv("XHLO_SIM_ORDER", "reverse")
    assert run(X).tolist() == [0, 0]
    monkeypatch.setenv("XHLO_SIM_ORDER", "3")
    assert run(X).tolist() not in ([0, 0], [8, 69])
    monkeypatch.setenv("XHLO_SIM_ORDER", "sideways")
    with pytest.raises(xhlo.ArgumentError, match="XHLO_SIM_ORDER"):
        run(X)


STORE = "\nstore float %v, ptr %y.at\n"
UNINITIALISED = {
    "a result": "",
    "local memory": "%l = alloca float\n%v = load float, ptr %l" + STORE + "store i32 0, ptr %l",
    "what the block before left": "%v = load float, ptr addrspace(3) %tile.at" + STORE + WRITE,
    "a copy that was not waited for": """
      %source = addrspacecast ptr %x.at to ptr addrspace(1)
      call void @llvm.nvvm.cp.async.ca.shared.global.4(
        ptr addrspace(3) %tile.at, ptr addrspace(1) %source)
      call void @llvm.nvvm.cp.async.commit.group()
      call void @llvm.nvvm.cp.async.wait.group(i32 1)
      %v = load float, ptr addrspace(3) %tile.at"""
    + STORE,
}


@pytest.mark.parametrize("name", UNINITIALISED)
def test_uninitialised_memory_is_poison(name):
    assert np.isnan(kernel(UNINITIALISED[name], WORDS, FLOATS, blocks=2)(X)).all()


@pytest.mark.parametrize(
    "launch", [{"threads": 1025}, {"blocks": 1 << 31}, {"shared_bytes": 1 << 20}]
)
def test_a_launch_that_no_gpu_takes_is_refused(launch):
    with pytest.raises(xhlo.ExecutionError, match="no GPU can launch planted"):
        kernel("", WORDS, WORDS, **launch)


@pytest.mark.parametrize(
    "body", ['call void asm "exit;", ""()', "call i32 @llvm.nvvm.read.ptx.sreg.smid()"]
)
def test_what_cannot_be_simulated_is_refused(body):
    with pytest.raises(xhlo.UnsupportedError, match="cuda-sim"):
        kernel(body, WORDS, WORDS)


@pytest.mark.parametrize(
    ("shift", "size", "message"), [(0, 257, "not the device's memory"), (4, 8, "overlap")]
)
def test_a_bad_copy_is_reported(shift, size, message):
    host = f"""
      %copy.at = getelementptr ptr, ptr %device, i64 1
      %copy = load ptr, ptr %copy.at
      %source = getelementptr i8, ptr %y, i64 {shift}
      %status = call i32 %copy(ptr %device, ptr %y, ptr %source, i64 {size})"""
    with pytest.raises(xhlo.ExecutionError, match=message):
        load("cuda-sim", [], WORDS, host)()


def single_thread(parameters: str, body: str, sizes: tuple[int, int], host: str = LAUNCH):
    device = f"define ptx_kernel void @k({parameters}) {{\n{body}\nret void\n}}"
    launch = Kernel("k", 1, 1, sizes)
    return load("cuda-sim", [WORDS], WORDS, host, device, [launch])


def test_a_buffer_that_is_written_and_passed_twice_cannot_be_noalias():
    host = "store ptr %y, ptr %buffers" + LAUNCH
    assert single_thread("ptr %x, ptr %y", "store i32 3, ptr %y", (256, 256), host)(X)[0] == 3
    with pytest.raises(xhlo.ExecutionError, match="passed twice"):
        single_thread("ptr %x, ptr noalias %y", "store i32 3, ptr %y", (256, 256), host)(X)


def test_an_address_that_is_passed_as_a_number_stays_within_its_allocation():
    def reading(offset: int):
        body = "%p = inttoptr i64 %x to ptr\n" + at("ptr %p", offset, "%v = load i32, ptr %at")
        return single_thread("i64 %x, ptr %y", body + "\nstore i32 %v, ptr %y", (SCALAR, 256))

    assert reading(252)(X)[0] == 63
    with pytest.raises(xhlo.ExecutionError, match="byte 256 of an allocation"):
        reading(256)(X)
