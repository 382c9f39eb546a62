"""Where the platforms part ways, once a module is in LLVM IR."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from xhlo.errors import ArgumentError, UnsupportedError
from xhlo.lowering.llvm.generator import generator_for
from xhlo.lowering.llvm.listing import listing
from xhlo.lowering.llvm.program import Program
from xhlo.machine.target import Target
from xhlo.runtime.abi import Array
from xhlo.runtime.cpu import CpuFunction
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import BoundFunction, CompiledFunction
from xhlo.runtime.signature import as_array

Code: TypeAlias = tuple[tuple[bytes, ...], bytes]
"""The object files for the host, and the image for the device."""


class Platform(Protocol):
    def fit(self, target: Target, gpu_arch: str | None) -> Target:
        """`target` with what this machine has, which must suit the architecture if one is named."""
        ...

    def emit(self, program: Program, target: Target) -> Code:
        """The code, to be run by this process."""
        ...

    def place(self, value: Any, type: Array, name: str) -> Any:
        """Checks an argument, and gives it as an array in the memory that the kernels read."""
        ...

    def load(self, executable: Executable, seed: int, last: Sequence[Any] = ()) -> CompiledFunction:
        """`last` are arrays from `place`, which every call passes after the caller's arguments."""
        ...


class Cpu:
    def fit(self, target: Target, gpu_arch: str | None) -> Target:
        return target

    def emit(self, program: Program, target: Target) -> Code:
        return tuple(generator_for(target).object_files(program.entry).values()), b""

    def place(self, value: Any, type: Array, name: str) -> Any:
        return as_array(value, type, name)

    def load(self, executable: Executable, seed: int, last: Sequence[Any] = ()) -> CompiledFunction:
        return CpuFunction(executable, seed, last)


class Cuda:
    """Its modules are imported only when it is used."""

    def fit(self, target: Target, gpu_arch: str | None) -> Target:
        from xhlo.lowering.nvptx.ptx import PTX_VERSIONS
        from xhlo.runtime.cuda import cublas, driver

        found = driver.current_gpu().compute_capability
        if found < min(PTX_VERSIONS):
            raise UnsupportedError(f"the GPU is sm_{found}; xhlo needs sm_{min(PTX_VERSIONS)}")
        if target.compute_capability > found:
            raise ArgumentError(f"code for {gpu_arch} cannot run on this GPU, which is sm_{found}")
        # The driver compiles PTX for any GPU that is newer than its target.
        newest = max(known for known in PTX_VERSIONS if known <= found)
        gpu_arch = gpu_arch or f"sm_{newest}"
        return replace(target, gpu_arch=gpu_arch, has_cublas=cublas.is_available())

    def emit(self, program: Program, target: Target) -> Code:
        from xhlo.runtime.cuda.image import Image

        image = Image(program.device_kernels, listing(program, target, "ptx").encode())
        return Cpu().emit(program, target)[0], image.encode()

    def place(self, value: Any, type: Array, name: str) -> Any:
        from xhlo.runtime.cuda.bound import on_gpu

        return on_gpu(value, type, name)

    def load(self, executable: Executable, seed: int, last: Sequence[Any] = ()) -> CompiledFunction:
        from xhlo.runtime.cuda.bound import BoundCudaFunction
        from xhlo.runtime.cuda.function import CudaFunction

        function = CudaFunction(executable, seed)
        return BoundCudaFunction(function, last) if last else function


class CudaSimulator(Cuda):
    def fit(self, target: Target, gpu_arch: str | None) -> Target:
        return target

    def emit(self, program: Program, target: Target) -> Code:
        from xhlo.runtime.cuda.simulator.module import build

        image = build(listing(program, target, "llvm-before-optimizations"), program.device_kernels)
        return Cpu().emit(program, target)[0], image.encode()

    def place(self, value: Any, type: Array, name: str) -> Any:
        return as_array(value, type, name)

    def load(self, executable: Executable, seed: int, last: Sequence[Any] = ()) -> CompiledFunction:
        from xhlo.runtime.cuda.simulator.function import SimulatedFunction

        function = SimulatedFunction(executable, seed)
        first = len(executable.signature.parameters) - len(last)
        bound = {position: [array] for position, array in enumerate(last, first)}
        return BoundFunction(function, bound) if last else function


PLATFORMS: dict[str, Platform] = {"cpu": Cpu(), "cuda": Cuda(), "cuda-sim": CudaSimulator()}
