"""Runs compiled code with an unreadable page beside every argument, result and scratch buffer."""

import ctypes
import dataclasses
import mmap

import numpy as np

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops, replace
from xhlo.dialects.types.arrays import bytes_of
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.driver.platforms import PLATFORMS
from xhlo.lowering.llvm.translate import translate
from xhlo.runtime import threads
from xhlo.runtime.abi import ENTRY_SYMBOL, Context
from xhlo.runtime.externs import ExternTable
from xhlo.runtime.loader import Library
from xhlo.runtime.native.call import RUNTIME
from xhlo.runtime.native.pool import parallel_for
from xhlo.runtime.signature import Signature

PAGE = mmap.PAGESIZE
LIBC = ctypes.CDLL(None)


class Pages:
    """Buffers between guard pages. Each touches the guard before it, or else the one after it."""

    def __init__(self, at_end):
        self.at_end, self.size, self.guards = at_end, PAGE, [0]

    def place(self, size):
        room = -(-size // PAGE) * PAGE
        offset = self.size + (room - size) * self.at_end
        self.guards.append(self.size + room)
        self.size += room + PAGE
        return offset

    def map(self):
        self.memory = np.frombuffer(mmap.mmap(-1, self.size), np.uint8)
        self.memory[:] = 0xA5
        self.base = self.memory.ctypes.data
        for guard in self.guards:
            assert LIBC.mprotect(ctypes.c_void_p(self.base + guard), PAGE, 0) == 0

    def table(self, offsets):
        return (ctypes.c_void_p * len(offsets))(*(self.base + offset for offset in offsets))


def move_scratch_to_arena(module):
    """A buffer on a kernel's stack becomes an argument, so the kernel must run on one thread."""
    launches = [op for op in all_ops(hlo.entry_of(module)) if isinstance(op, loop.LaunchOp)]
    for symbol, kernel in loop.kernels_of(module).items():
        for alloc in [op for op in all_ops(kernel) if isinstance(op, loop.AllocOp)]:
            for launch in (op for op in launches if op.kernel == symbol):
                launch.parent.insert_op_before(outer := alloc.clone(), launch)
                launch.operands = [*launch.operands, outer.result]
            replace(alloc, [kernel.block.insert_arg(alloc.result.type, len(kernel.block.args))])


def run_guarded(module, arguments, at_end, **machine):
    module, pages = module.clone(), Pages(at_end)
    target = dataclasses.replace(resolve_target(platform="cpu"), **machine)
    signature = Signature.of(module)
    lower(module, target)
    move_scratch_to_arena(module)
    for op in all_ops(hlo.entry_of(module)):
        if isinstance(op, loop.AllocOp):
            op.set(space="arena", offset=pages.place(bytes_of(op.result)))
    program = translate(module)
    library = Library(PLATFORMS["cpu"].emit(program, target)[0], [ENTRY_SYMBOL])

    contents = [array.tobytes() for array in arguments]
    inputs, constants = (
        [pages.place(len(data)) for data in each] for each in (contents, program.constants)
    )
    outputs = [pages.place(array.nbytes) for array in signature.flat_results]
    pages.map()
    donated = [(outputs[result], contents[argument]) for argument, result in signature.donated]
    for offset, data in [
        *zip(inputs + constants, contents + program.constants, strict=True),
        *donated,
    ]:
        pages.memory[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    table, externs = pages.table(constants), ExternTable(program.externs, seed=0)
    context = Context(
        parallel_for=RUNTIME.address(parallel_for),
        pool=threads.pool(1),
        externs=externs.address,
        constants=ctypes.addressof(table),
    )
    main = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(library[ENTRY_SYMBOL])
    assert main(pages.table(inputs), pages.table(outputs), pages.base, ctypes.byref(context)) == 0
    for offset, data in zip(inputs, contents, strict=True):
        assert pages.memory[offset : offset + len(data)].tobytes() == data, (
            "an argument was overwritten"
        )
    return [
        pages.memory[offset : offset + array.nbytes].copy().view(array.dtype).reshape(array.shape)
        for offset, array in zip(outputs, signature.flat_results, strict=True)
    ]
