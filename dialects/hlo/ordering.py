"""Ops that put elements in order."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.irdl import operand_def, region_def, result_def, var_operand_def, var_result_def

from xhlo.dialects.hlo.base import (
    HloOp,
    require_dimensions,
    require_same_shape,
    require_signature,
    scalars_of,
)
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import describe, element_of, shape_of, tensor
from xhlo.dialects.types.elements import PRED, S32, Kind


@operation
class SortOp(HloOp):
    """Sorts all inputs together along `dimension`, stably.

    The comparator takes the two elements of the first input, then of the second, and so on.
    """

    name = "hlo.sort"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    comparator = region_def("single_block")
    dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require(self.inputs, "sort needs an operand", "sort_c1")
        shape = require_same_shape(*self.inputs, constraint="sort_c3")
        require_dimensions("dimension", (self.dimension,), len(shape), "sort_c4")
        pairs = [scalar for scalar in scalars_of(self.inputs) for _ in range(2)]
        require_signature("the comparator", self.comparator, pairs, [tensor((), PRED)], "sort_c5")
        return self.operand_types


@operation
class TopKOp(HloOp):
    """The `k` first elements of each row in total order, and their places. Ties stay in order."""

    name = "hlo.topk"
    operand = operand_def(TensorType)
    values = result_def(TensorType)
    indices = result_def(TensorType)
    k = setting(int)
    largest = setting(bool, True)

    def infer(self) -> Sequence[Attribute]:
        shape, element = shape_of(self.operand), element_of(self.operand)
        require(element.kind is not Kind.COMPLEX, "complex numbers have no order")
        require(
            shape and 0 <= self.k <= shape[-1],
            f"cannot take {self.k} elements from the rows of {describe(self.operand)}",
        )
        require(
            shape[-1] <= S32.limits[1],
            f"the rows of {describe(self.operand)} are too long for indices of s32",
        )
        return [tensor((*shape[:-1], self.k), each) for each in (element, S32)]
