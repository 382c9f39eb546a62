"""Runs device code and host programs that are written by hand, on a GPU or on the simulator."""

from collections.abc import Sequence
from functools import cache

import pytest

import xhlo
from xhlo.driver.options import resolve_target
from xhlo.driver.platforms import PLATFORMS
from xhlo.lowering.llvm.pieces import Piece
from xhlo.lowering.llvm.program import Program
from xhlo.runtime.abi import Array, Extern
from xhlo.runtime.cuda.abi import Kernel
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature


@cache
def has_gpu() -> bool:
    try:
        PLATFORMS["cuda"].fit(resolve_target(platform="cuda"), None)
    except xhlo.Error:
        return False
    return True


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")

both_platforms = pytest.mark.parametrize(
    "platform", ["cuda-sim", pytest.param("cuda", marks=needs_gpu)]
)

LAUNCH = """
  %launch = load ptr, ptr %device
  %status = call i32 %launch(ptr %device, i64 0, ptr %buffers)
"""

CALL_EXTERN = """
  %externs.at = getelementptr ptr, ptr %context, i64 4
  %externs = load ptr, ptr %externs.at
  %state.at = getelementptr ptr, ptr %externs, i64 1
  %function = load ptr, ptr %externs
  %state = load ptr, ptr %state.at
  %status = call i32 %function(ptr %state, ptr %buffers, ptr %context)
"""


def load(
    platform: str,
    inputs: Sequence[Array],
    output: Array,
    host: str,
    device_ir: str = "",
    kernels: Sequence[Kernel] = (),
    externs: Sequence[Extern] = (),
) -> CompiledFunction:
    """`host` gives a `%status`. `%buffers` lists the inputs and then the output, `%y`."""
    text = f"""i32 @xhlo_main(ptr %arguments, ptr %results, ptr %arena, ptr %context) {{
      %buffers = alloca ptr, i64 {len(inputs) + 1}
      call void @llvm.memcpy.p0.p0.i64(ptr %buffers, ptr %arguments, i64 {8 * len(inputs)}, i1 0)
      %y = load ptr, ptr %results
      %y.at = getelementptr ptr, ptr %buffers, i64 {len(inputs)}
      store ptr %y, ptr %y.at
      %device.at = getelementptr ptr, ptr %context, i64 5
      %device = load ptr, ptr %device.at
      {host}
      ret i32 %status
    }}"""
    entry = Piece("xhlo_main", text, "xhlo_main", key=text)
    backend = PLATFORMS[platform]
    program = Program(
        entry, device_kernels=list(kernels), device_modules=[device_ir] * len(kernels)
    )
    executable = Executable(
        Signature(tuple(inputs), output),
        *backend.emit(program, backend.fit(resolve_target(platform=platform), None)),
        arena_bytes=0,
        constants=(),
        externs=tuple(externs),
        has_loops=False,
        is_brief=False,
    )
    return backend.load(executable, 0)


def kernel(
    body: str,
    x: Array,
    y: Array,
    platform: str = "cuda-sim",
    *,
    threads: int = 64,
    blocks: int = 1,
    shared_bytes: int = 0,
) -> CompiledFunction:
    """A kernel from `%x` to `%y`. `%t` is the thread, and `%x.at` and `%y.at` are its words."""
    device_ir = f"""
    @tile = internal addrspace(3) global [256 x i32] undef, align 16
    @dynamic = external addrspace(3) global [0 x i8], align 16
    @table = private constant [2 x i32] [i32 5, i32 7], align 4

    define ptx_kernel void @planted(ptr %x, ptr %y) {{
    entry:
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %x.at = getelementptr i32, ptr %x, i32 %t
      %y.at = getelementptr i32, ptr %y, i32 %t
      %tile.at = getelementptr i32, ptr addrspace(3) @tile, i32 %t
      {body}
      ret void
    }}"""
    launch = Kernel("planted", blocks, threads, (x.nbytes, y.nbytes), shared_bytes)
    return load(platform, [x], y, LAUNCH, device_ir, [launch])
