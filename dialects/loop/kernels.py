"""Kernels, and the ops of the host function that run them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import region_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsolatedFromAbove

from xhlo.dialects.ir.op import Op, operation, require, setting
from xhlo.dialects.loop.control import require_region
from xhlo.dialects.types.arrays import Dims, is_array

ARENA = "loop.arena"
"""An attribute of the entry function: the bytes of scratch memory that a call needs."""


@operation
class KernelOp(Op):
    """A loop nest. It reads its tensor arguments, and writes the buffers that follow them."""

    name = "loop.kernel"
    body = region_def("single_block")
    symbol = setting(str)
    resident = setting(int, 0)
    """If not 0, a GPU's processor must have the registers for this many blocks at once."""
    traits = traits_def(IsolatedFromAbove())

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return [arg for arg in self.block.args if isinstance(arg.type, TensorType)]

    @property
    def outputs(self) -> Sequence[SSAValue]:
        return [arg for arg in self.block.args if isinstance(arg.type, MemRefType)]

    def check(self) -> None:
        arguments = [*self.inputs, *self.outputs]
        require(all(is_array(arg.type) for arg in arguments), "a kernel takes only arrays")
        require_region(self.body, [arg.type for arg in arguments], ())


def kernels_of(module: ModuleOp) -> dict[str, KernelOp]:
    return {op.symbol: op for op in module.ops if isinstance(op, KernelOp)}


@operation
class LaunchOp(Op):
    """Runs a kernel.

    On tensors, the operands are the kernel's inputs, then the first contents of each result that
    `updates` lists. `reuses` pairs a result with an input that it may overwrite unnoticed.
    On buffers, the operands are all the kernel's arguments, and there are no results.
    """

    name = "loop.launch"
    arguments = var_operand_def()
    outputs = var_result_def(TensorType)
    kernel = setting(str)
    updates = setting(Dims, ())
    reuses = setting(tuple[Dims, ...], ())

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[: len(self.operands) - len(self.updates)]

    @property
    def updated(self) -> dict[SSAValue, SSAValue]:
        """For each result that is updated in place, the tensor that it starts as."""
        firsts = self.operands[len(self.inputs) :]
        return {self.results[k]: first for k, first in zip(self.updates, firsts, strict=True)}

    def check(self) -> None:
        require(all(is_array(value.type) for value in self.operands), "a kernel takes only arrays")
        require(
            len(self.updates) <= len(self.operands)
            and all(0 <= k < len(self.results) for k in self.updates),
            "updates must list results, each with an operand",
        )


@operation
class ExternOp(Op):
    """A custom call on buffers. The last `result_count` operands receive its results."""

    name = "loop.extern"
    arguments = var_operand_def()
    target = setting(str)
    config = setting(str, "")
    result_count = setting(int)
    operand_shapes = setting(tuple[Dims, ...], ())
    declared_shapes = setting(tuple[Dims, ...], ())

    def check(self) -> None:
        require(
            0 <= self.result_count <= len(self.operands) == len(self.operand_shapes)
            and all(is_array(value.type) for value in self.operands),
            "each operand must be an array, and have a shape",
        )
        require(
            not self.declared_shapes
            or list(map(sorted, self.declared_shapes)) == list(map(sorted, self.operand_shapes)),
            "declared_shapes must reorder the dimensions of operand_shapes",
        )
