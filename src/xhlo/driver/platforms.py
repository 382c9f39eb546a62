"""Where the platforms part ways, once a module is in LLVM IR."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from xhlo.driver.stages import collect_garbage
from xhlo.errors import ArgumentError, UnsupportedError
from xhlo.lowering.cpu.host import BRIEF
from xhlo.lowering.llvm.generator import generator_for, ptx_generator_for
from xhlo.lowering.llvm.listing import listing
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.translate import Kernels
from xhlo.machine.target import Target
from xhlo.runtime.abi import Array
from xhlo.runtime.cpu import CpuFunction
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import BoundFunction, CompiledFunction
from xhlo.runtime.loader import prepare_linker
from xhlo.runtime.signature import as_array

Code: TypeAlias = tuple[tuple[bytes, ...], bytes]
"""The object files for the host, and the image for the device."""


class Platform(Protocol):
    def fit(self, target: Target, gpu_arch: str | None) -> Target:
        """`target` with what this machine has, which must suit the architecture if one is named."""
        ...

    def begin(self, kernels: Kernels, target: Target, has_control_flow: bool) -> None:
        """Has other cores start on those kernels whose code no launch is likely to change."""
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

    def begin(self, kernels: Kernels, target: Target, has_control_flow: bool) -> None:
        # Only control flow has buffers on the stack, and so only then may a kernel be inlined.
        generator_for(target).begin(
            piece
            for kernel in kernels.values()
            if not (has_control_flow and kernel.may_be_inlined and kernel.instructions <= BRIEF)
            for piece in kernel.code.linked()
        )

    def emit(self, program: Program, target: Target) -> Code:
        generator, pieces = generator_for(target), program.entry.linked()
        generator.begin(pieces)
        # Python would only wait meanwhile.
        collect_garbage()
        prepare_linker()
        return tuple(generator.compile(pieces)), b""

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
        # The driver compiles PTX for any newer GPU, unless its architecture ends in a letter.
        usable = [name for name in PTX_VERSIONS if name[3:].isdigit() and int(name[3:]) <= found]
        if not usable:
            raise UnsupportedError(f"the GPU is sm_{found}; xhlo needs {next(iter(PTX_VERSIONS))}")
        needed = target.compute_capability
        if needed > found or (target.has_warp_groups and needed != found):
            raise ArgumentError(f"code for {gpu_arch} cannot run on this GPU, which is sm_{found}")
        gpu_arch = gpu_arch or usable[-1]
        return replace(target, gpu_arch=gpu_arch, has_cublas=cublas.is_available())

    def begin(self, kernels: Kernels, target: Target, has_control_flow: bool) -> None:
        from xhlo.lowering.nvptx.ptx import DeviceModule

        final = [DeviceModule(kernel.ir) for kernel in kernels.values() if not kernel.may_overwrite]
        ptx_generator_for(target).begin(final)

    def emit(self, program: Program, target: Target) -> Code:
        from xhlo.lowering.nvptx.ptx import DeviceModule
        from xhlo.runtime.cuda.image import Image

        ptx = ptx_generator_for(target).compile(list(map(DeviceModule, program.device_modules)))
        return Cpu().emit(program, target)[0], Image(program.device_kernels, ptx).encode()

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

    def begin(self, kernels: Kernels, target: Target, has_control_flow: bool) -> None:
        """The simulator takes all kernels as one module, whose lines its errors quote."""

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
