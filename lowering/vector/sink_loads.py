"""Moves loads of scalars into a vector loop that has too few registers to hold them."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops, move_before
from xhlo.dialects.types.arrays import count_of
from xhlo.machine.target import Target


class SinkLoadsPass(ModulePass):
    """Has each step of a vector loop load its scalars, if they would take half of the registers.

        %c = load %coefficients[7]            for vector %i {
        for vector %i {                =>       %c = load %coefficients[7]
          addf %y, %c                           addf %y, %c

    Such a load costs what a spill would. And when LLVM is short of registers, it runs the chains of
    a wide vector's parts one after another, so that each op waits for the one before.
    """

    name = "loop-sink-loads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        for kernel in loop.kernels_of(op).values():
            # An output may take the buffer of an input that has its size.
            sizes = set(map(count_of, kernel.outputs))
            unchanging = {x for x in kernel.inputs if count_of(x) not in sizes}
            for vector in all_ops(kernel) if unchanging else ():
                if isinstance(vector, loop.LoopOp) and vector.lanes > target.lanes:
                    _sink(vector, unchanging, target.vector_registers // 2)


def _sink(vector: loop.LoopOp, unchanging: set[SSAValue], most: int) -> None:
    first_users = {
        load: user
        for user in reversed(vector.regions[0].ops)
        for value in user.operands
        if isinstance(load := value.owner, loop.LoadOp)
        and load.array in unchanging
        and load.parent is not user.parent
        and all(use.operation.parent is user.parent for use in value.uses)
    }
    for load, user in first_users.items() if len(first_users) > most else ():
        move_before(user, load)
