"""A device module on the simulator: its memory, its launches, and what to say when one fails."""

import ctypes
import re
from collections.abc import Sequence

from xhlo.dialects.types.counts import ceil_div
from xhlo.errors import ExecutionError
from xhlo.runtime.cuda.abi import POLL_MARK, SCALAR, WARP_SIZE, Kernel
from xhlo.runtime.cuda.host import overlapping
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.cuda.simulator import instrument
from xhlo.runtime.cuda.simulator.core import accesses
from xhlo.runtime.cuda.simulator.core.accesses import GLOBAL, LOCAL, SHARED, History, pointer_to
from xhlo.runtime.cuda.simulator.core.threads import (
    MOST_THREADS,
    Fault,
    Launch,
    Region,
    State,
    Stop,
)
from xhlo.runtime.cuda.simulator.counting import counts_of
from xhlo.runtime.cuda.simulator.instrument import Variable
from xhlo.runtime.cuda.simulator.memory import Memory
from xhlo.runtime.cuda.simulator.processor import declarations, processor, reserve
from xhlo.runtime.language import machine
from xhlo.runtime.language.layouts import items
from xhlo.runtime.loader import Library

MOST_SHARED_BYTES = 227 << 10
"""For a block, on the GPUs that have most."""

_MOST_BLOCKS = 2**31 - 1
_HISTORY_BYTES = ctypes.sizeof(History)


def build(text: str, kernels: Sequence[Kernel]) -> Image:
    """`text` is the device's module as LLVM prints it. Errors refer to its lines."""
    module = instrument.Instrumented(text)
    # Kernels spend their time in the checks, so optimising them would only delay them.
    code = machine.object_code("\n".join([*declarations(), module.ir]), optimizes=False)
    return Image(kernels, [code], [text, module.variables, module.parameters])


class SimulatedModule:
    def __init__(self, image: Image) -> None:
        text, variables, self._parameters = image.facts
        self._variables: list[Variable] = variables
        self._lines: list[str] = text.split("\n")
        self.kernels, self._polls = image.kernels, f"@{POLL_MARK}(" in text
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
        self._regions = [self._place(*each) for each in enumerate(self._variables, 1)]
        # Without optimisation, every value may get a slot on the stack. The odd cache line keeps
        # the tops of the stacks from sharing a cache set.
        longest = max(function.count("\n") for function in text.split("\ndefine"))
        self._stack_bytes = (64 << 10) + 128 * longest + 64

    def _check(self, kernel: Kernel) -> None:
        """Refuses what the driver would."""
        symbol, blocks, threads, parameters, shared_bytes = kernel
        fits = 1 <= blocks <= _MOST_BLOCKS and 1 <= threads <= MOST_THREADS
        if not fits or shared_bytes > MOST_SHARED_BYTES:
            raise ExecutionError(
                f"no GPU can launch {symbol} on a grid of {blocks} blocks of "
                f"{threads} threads, with {shared_bytes} bytes of shared memory"
            )
        if symbol not in self._parameters or len(self._parameters[symbol]) != len(parameters):
            raise ExecutionError(f"there is no kernel {symbol} with {len(parameters)} parameters")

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
            base = self._allocate(stride * MOST_THREADS, alignment)
            return Region(base, size, stride, space, True)
        address = self._library[instrument.variable_symbol(number)]
        return Region(address, size, 0, space, is_writable)

    def launch(self, kernel: Kernel, values: Sequence[int], memory: Memory) -> None:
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
        launch = Launch(entry, items(int, arguments), items(Region, regions), len(regions))
        launch.block_count, launch.thread_count = kernel.blocks, kernel.threads
        launch.stack_bytes = self._stack_bytes
        if counts := counts_of(kernel.symbol):
            counts.launches += 1
            counts.warps += kernel.blocks * ceil_div(kernel.threads, WARP_SIZE)
            launch.counts = ctypes.addressof(counts)
        if failure := processor().run(launch, self._polls):
            raise ExecutionError(self._explain(failure, kernel, regions))

    def _explain(self, failure: State, kernel: Kernel, regions: Sequence[Region]) -> str:
        names = ["", *(variable.name for variable in self._variables)]
        names += ["an allocation"] * (len(regions) - len(names) - len(kernel.parameters))
        names += [f"parameter {k}" for k in range(len(kernel.parameters))]
        number = failure.pointer >> accesses.OFFSET_BITS
        memory = "memory through a wild pointer"
        if 0 < number < len(regions):
            offset = failure.pointer - pointer_to(number)
            memory = f"byte {offset} of {names[number]} ({regions[number].size} bytes)"
        fault, other = Fault(ctypes.string_at(failure.fault).decode()), failure.other_thread
        lines = failure.line, 0
        if fault is Fault.DIVERGENT:
            lines = [failure.stops[thread] // Stop.KINDS for thread in (failure.thread, other)]
        waits, other_waits = map(_waiting, lines)
        reason = fault.format(memory=memory, other=other, waits=waits, other_waits=other_waits)
        quoted = "".join(f"\n{k + 1:6} |{re.sub(r' #.*', '', self._lines[k])}" for k in lines if k)
        place = f"kernel {kernel.symbol}, block {failure.block}, thread {failure.thread}"
        return f"{place}: {reason}{quoted}"


def _waiting(line: int) -> str:
    return f"waits at line {line + 1}" if line else "has returned"
