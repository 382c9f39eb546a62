"""What NVIDIA's assembler makes of a kernel: its registers, its spills, and so its occupancy."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.errors import ExecutionError
from xhlo.lowering.llvm.generator import ptx_generator_for
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.nvptx.libdevice import toolkit_file
from xhlo.lowering.nvptx.ptx import DeviceModule
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import WARP_SIZE, Kernel


class Multiprocessor(NamedTuple):
    """The most that it holds at once."""

    warps: int
    blocks: int
    shared_kib: int


MULTIPROCESSORS = {
    80: Multiprocessor(64, 32, 164),
    86: Multiprocessor(48, 16, 100),
    87: Multiprocessor(48, 16, 164),
    89: Multiprocessor(48, 24, 100),
    **dict.fromkeys((90, 100, 103), Multiprocessor(64, 32, 228)),
    **dict.fromkeys((120, 121), Multiprocessor(48, 24, 100)),
}


class Resources(NamedTuple):
    registers: int
    """Of a thread."""
    spilled_bytes: int
    """That a thread stores for want of registers."""
    shared_bytes: int
    occupancy: float
    """The share of a multiprocessor's warps that can be this kernel's at once."""


def resources_of(program: Program, target: Target) -> dict[str, Resources]:
    """By the kernels' names. Raises `UnsupportedError` where ptxas is not installed."""
    assemble = partial(_assemble, str(toolkit_file("bin/ptxas")), target)
    codes = ptx_generator_for(target).compile(list(map(DeviceModule, program.device_modules)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(assemble, program.device_kernels, codes)
    return {kernel.symbol: each for kernel, each in zip(program.device_kernels, found, strict=True)}


def _assemble(ptxas: str, target: Target, kernel: Kernel, ptx: bytes) -> Resources:
    arch = next(re.finditer(rb"\.target (\w+)", ptx))[1].decode()
    command = [ptxas, "--verbose", f"--gpu-name={arch}", "--output-file", os.devnull, "-"]
    run = subprocess.run(command, input=ptx.decode(), capture_output=True, text=True)
    if run.returncode:
        raise ExecutionError(f"ptxas refuses the kernel {kernel.symbol}:\n{run.stderr.strip()}")

    def total(what: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {what}", run.stderr)))

    registers, shared_bytes = total("registers"), total("bytes smem") + kernel.shared_bytes
    share = occupancy(kernel.threads, registers, shared_bytes, target.compute_capability)
    return Resources(registers, total("bytes spill stores"), shared_bytes, share)


def occupancy(threads: int, registers: int, shared_bytes: int, compute_capability: int) -> float:
    """Each quarter of a multiprocessor has 512 registers for a lane, and hands them out by eights.

    The driver keeps a KiB of shared memory for each block.
    """
    most, warps = MULTIPROCESSORS[compute_capability], ceil_div(threads, WARP_SIZE)
    by_registers = 4 * (512 // round_up(max(registers, 1), 8))
    by_memory = most.shared_kib * 1024 // (round_up(shared_bytes, 128) + 1024)
    blocks = min(min(most.warps, by_registers) // warps, by_memory, most.blocks)
    return blocks * warps / most.warps
