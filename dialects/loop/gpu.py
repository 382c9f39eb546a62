"""How the threads of a GPU work together.

A GPU kernel holds one `block` loop, which holds one `thread` loop. Their lengths are the geometry
of the launch, and whatever stands outside them runs in every thread.
"""

from xdsl.dialects.builtin import IndexType, MemRefType, i1, i32
from xdsl.irdl import operand_def, region_def, result_def, var_operand_def, var_result_def

from xhlo.dialects.ir.op import Op, operation, require, setting
from xhlo.dialects.loop.control import require_region
from xhlo.dialects.loop.indexing import IndexingOp
from xhlo.dialects.loop.memory import AccessOp, require_element_of, scalar_type
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import S32

SHUFFLES = ("bfly", "idx", "up", "down")
ATOMICS = ("fadd", "add", "and", "or", "xor", "max", "min", "umax", "umin")


@operation
class BarrierOp(Op):
    """Waits for all threads of the block, whose stores can then be seen.

    `loop.group_mma` sees them, and finished copies, only if the barrier is `for_groups`.
    """

    name = "loop.barrier"
    for_groups = setting(bool, False)


@operation
class WarpBarrierOp(Op):
    """Waits for all threads of the warp, whose stores can then be seen."""

    name = "loop.warp_barrier"


@operation
class BallotOp(Op):
    """`%votes = loop.ballot %vote : i32`: bit `n` is the vote of thread `n` of the whole warp."""

    name = "loop.ballot"
    vote = operand_def(i1)
    result = result_def(i32)


@operation
class ShuffleOp(Op):
    """`%w = loop.shuffle %v, %n mode = "bfly" : f32`: what another thread of the warp has.

    That is thread `n` (`idx`), the one `n` before (`up`) or after (`down`) if it exists, or the one
    whose number differs in the bits of `n` (`bfly`). The whole warp must take part.
    """

    name = "loop.shuffle"
    value = operand_def()
    distance = operand_def(i32)
    result = result_def()
    mode = setting(str)

    def check(self) -> None:
        require(self.mode in SHUFFLES, f"the mode must be one of {', '.join(SHUFFLES)}")
        require(self.value.type == self.result.type, "the result must have the operand's type")


@operation
class RoutineOp(Op):
    """`%r = loop.routine %a : f32 (%x: f32) { ... }`: code that becomes a device function."""

    name = "loop.routine"
    arguments = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")

    def check(self) -> None:
        require_region(self.body, self.operand_types, self.result_types)


@operation
class CopyAsyncOp(IndexingOp):
    """`loop.copy_async %exists, %x, %shared[%i, %j] count = 8` starts to copy so many elements.

    They take 4, 8 or 16 bytes, to which both places are aligned. Unless the condition holds,
    nothing is read, and zeros arrive.
    """

    name = "loop.copy_async"
    condition = operand_def(i1)
    source = operand_def()
    target = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    count = setting(int)

    def check(self) -> None:
        require(len(self.map.data[1]) == 2, "each array takes one index")
        require(is_array(self.source.type) and is_array(self.target.type), "expected two arrays")
        element = element_of(self.source)
        require(element is element_of(self.target), "the arrays must have one element type")
        require(self.count * element.size in (4, 8, 16), "it copies 4, 8 or 16 bytes")


@operation
class AwaitCopiesOp(Op):
    """Ends a batch of this thread's copies, and waits for all but the last `pending` batches."""

    name = "loop.await_copies"
    pending = setting(int, 0)

    def check(self) -> None:
        require(self.pending >= 0, "pending must not be negative")


@operation
class AtomicOp(AccessOp):
    """`loop.atomic %v, %y[%i] operator = "fadd"`: combines a value into memory, in one instruction.

    A complex number is added part by part.
    """

    name = "loop.atomic"
    value = operand_def()
    array = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    operator = setting(str)

    def check(self) -> None:
        super().check()
        require_element_of(self.array, self.value)
        require(self.operator in ATOMICS, f"the operator must be one of {', '.join(ATOMICS)}")


@operation
class UpdateOp(AccessOp):
    """`loop.update %y[%i] (%old: f16) { ... }` atomically replaces an element by what is yielded.

    The body runs again if another thread came between.
    """

    name = "loop.update"
    array = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    body = region_def("single_block")

    def check(self) -> None:
        super().check()
        require(
            is_array(self.array.type) and element_of(self.array).size <= 8,
            "an atomic update takes an element of at most 8 bytes",
        )
        scalar = [scalar_type(element_of(self.array))]
        require_region(self.body, scalar, scalar)


@operation
class LockedOp(AccessOp):
    """`loop.locked %locks[%i] { ... }` runs its body under a lock, which is 0 when free."""

    name = "loop.locked"
    array = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    body = region_def("single_block")

    def check(self) -> None:
        super().check()
        require(is_array(self.array.type) and element_of(self.array) is S32, "a lock is an i32")
        require_region(self.body, (), ())
