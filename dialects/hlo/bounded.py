"""Bounded dimensions, whose true sizes are known only at run time.

A type holds the bounds. The true sizes flow with the values, from the ops here through all others,
until `hlo-pad-bounded` makes scalars of them. docs/bounded.md gives the rule for each op.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, result_def, var_operand_def
from xdsl.utils.hints import isa

from xhlo.dialects.hlo.base import HloOp, flattened, require_dimensions, require_lengths
from xhlo.dialects.ir.op import SettingAttr, operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import S32

BOUNDED = "hlo.bounded"
"""An attribute of the entry function: two lists of pairs of a flat array and a dimension.

The first is for the arguments and the second for the results. Callers pad those dimensions to their
bounds. The true sizes are the last arguments and the last results, an `s32[]` for each pair.
"""

SIZE_ERROR = "xhlo.size_error"
"""The custom call that ends a run because of a size, which is its operand.

Its config is a list in JSON: one of these messages, with `{}` for the size, and then a `Place`.
"""

BEYOND_BOUND = "the size {} of dimension {} is not from 0 to its bound, {}"
NOT_FULL = "the size {} of dimension {} must be its bound, {}, for this op"
MISCOUNTED = "the {} true elements do not fill the shape that they are to take"


def check_bounded(bounded: Attribute, *sides: Sequence[Attribute]) -> None:
    """Verifies `BOUNDED` for a function with these inputs and these outputs."""
    lists = bounded.data if isinstance(bounded, SettingAttr) else None
    message = f"{BOUNDED} must list dimensions in order, each with an s32[] among the last values"
    if not isa(lists, tuple[tuple[tuple[int, int], ...], tuple[tuple[int, int], ...]]):
        return require(False, message)
    for pairs, types in zip(lists, sides, strict=True):
        count = max(len(types) - len(pairs), 0)
        arrays = enumerate(flattened(types[:count]))
        known = [(k, d) for k, x in arrays if x.name == "tensor" for d in range(rank_of(x))]
        require(sorted({*pairs} & {*known}) == list(pairs), message)
        require(list(types[count:]) == [tensor((), S32)] * len(pairs), message)


class SizeOp(HloOp):
    """An op that sets or reads true sizes."""

    result = result_def(TensorType)

    def require_sizes(self, sizes: Sequence[SSAValue], bounds: Sequence[int]) -> None:
        for size in sizes:
            require(size.type == tensor((), S32), f"a size is {describe(size)}, not s32[]")
        for bound in bounds:
            require(bound <= S32.limits[1], f"the size {bound} does not fit in s32")


@operation
class GetDimensionSizeOp(SizeOp):
    """The true size of a dimension."""

    name = "hlo.get_dimension_size"
    operand = operand_def(TensorType)
    dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require_dimensions("dimension", (self.dimension,), rank_of(self.operand))
        self.require_sizes((), [shape_of(self.operand)[self.dimension]])
        return [tensor((), S32)]


@operation
class SetDimensionSizeOp(SizeOp):
    """The operand with another true size along a dimension. Elements that it gains are zeros."""

    name = "hlo.set_dimension_size"
    operand = operand_def(TensorType)
    size = operand_def(TensorType)
    dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require_dimensions("dimension", (self.dimension,), rank_of(self.operand))
        self.require_sizes([self.size], [shape_of(self.operand)[self.dimension]])
        return [self.operand.type]


@operation
class DynamicReshapeOp(SizeOp):
    """The operand's true elements in row-major order, in a shape whose true sizes are `sizes`."""

    name = "hlo.dynamic_reshape"
    operand = operand_def(TensorType)
    sizes = var_operand_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        require_lengths(rank_of(self.result), sizes=self.sizes)
        self.require_sizes(self.sizes, shape_of(self.result))
        return [tensor(shape_of(self.result), element_of(self.operand))]


class Regrouping(NamedTuple):
    """Dimensions of a reshape's operand, and those of its result that hold the same elements."""

    old: range
    new: range
    open: int | None
    """The one of `new` that shrinks when the operand does: the first that is not 1."""


def regroupings(old: Dims, new: Dims) -> Iterator[Regrouping]:
    """The smallest groups of a reshape. [8, 3, 4] to [2, 4, 12] has 8 to 2 x 4, and 3 x 4 to 12."""
    i = j = 0
    while i < len(old) or j < len(new):
        k, m = min(i + 1, len(old)), min(j + 1, len(new))
        while (taken := math.prod(old[i:k])) != (given := math.prod(new[j:m])):
            goes_on = m == len(new) or (k < len(old) and (not given or 0 < taken < given))
            k, m = k + goes_on, m + (not goes_on)
        if k == len(old) or m == len(new) or math.prod(old[k:]) != math.prod(new[m:]):
            k, m = len(old), len(new)
        open = min(range(j, m), key=lambda d: new[d] == 1, default=None)
        yield Regrouping(range(i, k), range(j, m), open)
        i, j = k, m
