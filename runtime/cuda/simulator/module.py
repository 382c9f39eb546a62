"""A device module on the simulator: its memory, its launches, and what to say when one fails."""

import ctypes
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda.abi import POLL_MARK, SCALAR, Kernel
from xhlo.runtime.cuda.host import overlapping
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.cuda.simulator import instrument
from xhlo.runtime.cuda.simulator.core.accesses import (
    GLOBAL,
    LOCAL,
    OFFSET_BITS,
    SHARED,
    History,
    pointer_to,
)
from xhlo.runtime.cuda.simulator.core.threads import MOST_THREADS, Fault, Region
from xhlo.runtime.cuda.simulator.instrument import Variable
from xhlo.runtime.cuda.simulator.memory import Memory
from xhlo.runtime.cuda.simulator.processor import Failure, declarations, processor, reserve
from xhlo.runtime.language import machine
from xhlo.runtime.loader import Library

MOST_SHARED_BYTES = 227 << 10
"""For a block, on the GPUs that have most."""

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_HISTORY_BYTES = ctypes.sizeof(History)

_REASONS = {
    Fault.DIVERGENT: "divergent barrier: it {waits}, but thread {other} {other_waits}",
    Fault.PARTIAL_WARP: "the mask leaves out lanes of the warp, which cuda-sim cannot simulate",
    Fault.OUT_OF_BOUNDS: "out-of-bounds access to {memory}",
    Fault.MISALIGNED: "misaligned access to {memory}",
    Fault.WRONG_SPACE: "access through the wrong address space to {memory}",
    Fault.READ_ONLY: "write to {memory}, which is read-only, or `noalias` and yet passed twice",
    Fault.READ_AFTER_WRITE: "missing barrier: it reads {memory}, which thread {other} wrote",
    Fault.WRITE_AFTER_WRITE: "missing barrier: it writes {memory}, which thread {other} wrote",
    Fault.WRITE_AFTER_READ: "missing barrier: it writes {memory}, which thread {other} read",
    Fault.TOO_MANY_COPIES: "more asynchronous copies are in flight than cuda-sim can hold",
}


def build(text: str, kernels: Sequence[Kernel]) -> Image:
    """`text` is the device's module as LLVM prints it. Errors refer to its lines."""
    ir, variables, parameters = instrument.instrument(text)
    # Kernels spend their time in the checks, so optimising them would only delay them.
    code = machine.object_code("\n".join([*declarations(), ir]), optimizes=False)
    return Image(kernels, code, [text, variables, parameters])


class Module:
    def __init__(self, image: Image) -> None:
        text, variables, self._parameters = image.facts
        self._variables = [Variable(*fields) for fields in variables]
        self._lines: list[str] = text.split("\n")
        self._kernels, self._polls = image.kernels, f"@{POLL_MARK}(" in text
        for kernel in image.kernels:
            self._check(kernel)
        exports = [instrument.kernel_symbol(name) for name in self._parameters] + [
            instrument.variable_symbol(number)
            for number, variable in enumerate(self._variables, 1)
            if variable.space not in (SHARED, LOCAL)
        ]
        self._library = Library(image.code, exports, processor().symbols)
        self._memory: list[object] = []
        self._dynamic = self._shared(MOST_SHARED_BYTES, 16)
        self._regions = list(itertools.starmap(self._place, enumerate(self._variables, 1)))
        # Without optimisation, every value may get a slot on the stack. The odd cache line keeps
        # the tops of the stacks from sharing a cache set.
        longest = max(function.count("\n") for function in text.split("\ndefine"))
        self._stack_bytes = (64 << 10) + 128 * longest + 64

    def _check(self, kernel: Kernel) -> None:
        """Refuses what the driver would."""
        sizes = zip(kernel.grid + kernel.block, _LARGEST_GRID + _LARGEST_BLOCK, strict=True)
        fits = all(1 <= size <= largest for size, largest in sizes)
        if (
            not fits
            or math.prod(kernel.block) > MOST_THREADS
            or kernel.shared_bytes > MOST_SHARED_BYTES
        ):
            raise ExecutionError(
                f"no GPU can launch {kernel.symbol} on a grid of {kernel.grid} blocks of "
                f"{kernel.block} threads, with {kernel.shared_bytes} bytes of shared memory"
            )
        declared = self._parameters.get(kernel.symbol)
        if declared is None or len(declared) != len(kernel.parameters):
            raise ExecutionError(
                f"there is no kernel {kernel.symbol} with {len(kernel.parameters)} parameters"
            )

    def _allocate(self, size: int, alignment: int) -> int:
        """Memory that is no better aligned than was asked for."""
        self._memory.append(memory := reserve(size + alignment))
        return memory.ctypes.data + alignment

    def _shared(self, size: int, alignment: int) -> Region:
        histories = self._allocate(size * _HISTORY_BYTES, _HISTORY_BYTES)
        return Region(self._allocate(size, alignment), size, 0, SHARED, True, histories)

    def _place(self, number: int, variable: Variable) -> Region:
        _, space, size, alignment, is_writable = variable
        if space == SHARED:
            return self._shared(size, alignment) if size else self._dynamic
        if space == LOCAL:
            stride = size + -size % (2 * alignment)
            return Region(
                self._allocate(stride * MOST_THREADS, alignment), size, stride, space, True
            )
        address = self._library[instrument.variable_symbol(number)]
        return Region(address, size, 0, space, is_writable)

    def launch(self, number: int, packed: int, memory: Memory) -> None:
        kernel = self._kernels[number]
        values = (ctypes.c_int64 * len(kernel.parameters)).from_address(packed)
        buffers = list(zip(values, kernel.parameters, strict=True))
        dynamic = Region.from_buffer_copy(self._dynamic)
        dynamic.size = kernel.shared_bytes
        regions = [Region(0, 0, 0, 0, False)]
        regions += [dynamic if region is self._dynamic else region for region in self._regions]
        arguments = [memory.disguise(v, len(regions)) if n == SCALAR else 0 for v, n in buffers]
        regions += [Region(start, end - start, 0, GLOBAL, True) for start, end in memory.escaped]
        shared = overlapping(buffers)
        for k, declared in enumerate(self._parameters[kernel.symbol]):
            value, size = buffers[k]
            memory.require(f"a launch of {kernel.symbol}", value, size)
            if size != SCALAR:
                arguments[k] = pointer_to(len(regions))
            is_fixed = " readonly " in declared or (" noalias " in declared and k in shared)
            regions.append(Region(value, max(size, 0), 0, GLOBAL, not is_fixed))
        entry = self._library[instrument.kernel_symbol(kernel.symbol)]
        failure = processor().run(kernel, entry, arguments, regions, self._stack_bytes, self._polls)
        if failure:
            raise ExecutionError(self._explain(failure, kernel, regions))

    def _explain(self, failure: Failure, kernel: Kernel, regions: Sequence[Region]) -> str:
        names = ["", *(variable.name for variable in self._variables)]
        names += ["an allocation"] * (len(regions) - len(names) - len(kernel.parameters))
        names += [f"parameter {k}" for k in range(len(kernel.parameters))]
        number = failure.pointer >> OFFSET_BITS
        memory = "memory through a wild pointer"
        if 0 < number < len(regions):
            offset = failure.pointer - pointer_to(number)
            memory = f"byte {offset} of {names[number]} ({regions[number].size} bytes)"
        reason = _REASONS[failure.fault].format(
            memory=memory,
            other=_coordinates(failure.other_thread, kernel.block),
            waits=_waiting(failure.line),
            other_waits=_waiting(failure.other_line),
        )
        lines = [line for line in (failure.line, failure.other_line) if line]
        return (
            f"kernel {kernel.symbol}, block {_coordinates(failure.block, kernel.grid)}, "
            f"thread {_coordinates(failure.thread, kernel.block)}: {reason}"
        ) + "".join(f"\n{k + 1:6} |{re.sub(r' #.*', '', self._lines[k])}" for k in lines)


def _coordinates(position: int, sizes: tuple[int, int, int]) -> str:
    if sizes[1:] == (1, 1):
        return str(position)
    return str(tuple(map(int, np.unravel_index(position, sizes, order="F"))))


def _waiting(line: int | None) -> str:
    return "has returned" if line is None else f"waits at line {line + 1}"
