"""Ops that tie scalar code to HLO values. `loop-expand-elements` removes them all."""

from xdsl.dialects.builtin import IndexType, MemRefType, TensorType
from xdsl.irdl import operand_def, region_def, result_def, var_operand_def

from xhlo.dialects.ir.op import Op, operation, require
from xhlo.dialects.loop.control import require_region
from xhlo.dialects.loop.indexing import IndexingOp, RangeOp, VariableOp
from xhlo.dialects.loop.memory import require_element_of, scalar_type
from xhlo.dialects.types.arrays import element_of, is_array, rank_of, shape_of
from xhlo.dialects.types.elements import Kind


class RequestOp(IndexingOp):
    tensor = operand_def(TensorType)
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        require(is_array(self.tensor.type), f"{self.tensor.type} is not a tensor of HLO")
        require(len(self.map.data[1]) == rank_of(self.tensor), "the index has the wrong rank")


@operation
class ElementOp(RequestOp):
    """`%v = loop.element %t[%i, %j] : f32`: this element of that HLO value."""

    name = "loop.element"
    result = result_def()

    def check(self) -> None:
        super().check()
        require_element_of(self.tensor, self.result)


@operation
class LookupOp(RequestOp, RangeOp):
    """An element of an integer tensor, clamped to [low, high], as a variable of an index."""

    name = "loop.lookup"

    def check(self) -> None:
        super().check()
        require(element_of(self.tensor).kind in Kind.INTEGER, "an index must be an integer")


@operation
class CacheOp(IndexingOp):
    """Says where elements of an HLO value already are, for the rest of this block.

    `loop.cache %t, %scalar[%i, %j]` gives one element. `loop.cache %t, %buffer[%origin]` says that
    the buffer holds all that will be asked for, from the row-major position `%origin` on.
    """

    name = "loop.cache"
    tensor = operand_def(TensorType)
    source = operand_def()
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        if isinstance(self.source.type, MemRefType):
            require(len(self.map.data[1]) == 1, "a buffer takes one index")
        else:
            require_element_of(self.tensor, self.source)
            require(len(self.map.data[1]) == rank_of(self.tensor), "the index has the wrong rank")


@operation
class SplatOp(Op):
    """A scalar as an HLO value: how a nested computation gets its arguments."""

    name = "loop.splat"
    scalar = operand_def()
    result = result_def(TensorType)

    def check(self) -> None:
        require_element_of(self.result, self.scalar)


@operation
class FillOp(VariableOp):
    """A tensor given by a loop: the body takes an index, and yields the element there."""

    name = "loop.fill"
    result = result_def(TensorType)
    body = region_def("single_block")

    @property
    def limits(self) -> tuple[int, int]:
        return 0, max(shape_of(self.result), default=1) - 1

    def check(self) -> None:
        require(is_array(self.result.type), f"{self.result.type} is not a tensor of HLO")
        index = [IndexType()] * rank_of(self.result)
        require_region(self.body, index, [scalar_type(element_of(self.result))])
