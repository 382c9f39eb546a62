"""Patterns that compute ops on constants: those that move data, or that round exactly."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from xhlo.analysis.constants import MOVEMENTS, exact_function
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import BY_NAME
from xhlo.passes.simplify.base import Pattern, Replacement

LARGEST_FOLDED = 1024
"""Elements. Beyond that, a constant costs more to carry around than to compute."""


def constant_of(value: SSAValue) -> NDArray[Any] | None:
    """The elements of a constant."""
    return value.owner.array if isinstance(value.owner, hlo.ConstantOp) else None


def splat_of(value: SSAValue) -> np.generic | None:
    """The one element of a splat: a constant whose elements are all the same."""
    if type(source := value.owner) is hlo.ConstantOp and source.is_splat:
        return np.frombuffer(source.literal.data[1], element_of(value).dtype)[0]
    return None


def number_of(value: SSAValue) -> Any:
    """The element of a splat as a Python number, or None."""
    if type(source := value.owner) is hlo.ConstantOp and source.is_splat:
        return _number(*source.literal.data)
    return None


@lru_cache(maxsize=1024)
def _number(type_name: str, data: bytes) -> Any:
    return np.frombuffer(data, BY_NAME[type_name].dtype).item()


def _has_constant_operands(op: Operation) -> bool:
    return {type(value.owner) for value in op.operands} == {hlo.ConstantOp}


class MovementOfSplats(Pattern):
    """broadcast(splat) -> splat, at any size. So too slices, gathers, pads and the like."""

    def rewrite(self, op: hlo.MovementOp, first: hlo.ConstantOp) -> Replacement:
        match op:
            case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.GatherOp() if count_of(first.result):
                others = ()
            case hlo.PadOp() | hlo.DynamicUpdateSliceOp():
                others = op.operands[1:2]
            case hlo.ConcatenateOp():
                others = op.inputs
            case _:
                return None
        makers = (x.owner for x in others)
        if first.is_splat and all(
            isinstance(each, hlo.ConstantOp) and each.literal == first.literal for each in makers
        ):
            return hlo.ConstantOp.make((), op.result_types, literal=first.literal)
        return None


class MovementOfConstants(Pattern):
    """concatenate([1], [2]) -> [1, 2], where the result is small. So too slices and the like."""

    def rewrite(self, op: hlo.MovementOp, _: hlo.ConstantOp) -> Replacement:
        if not ((move := MOVEMENTS.get(type(op))) and _has_constant_operands(op)):
            return None
        # A weight is packed to take the place of its constant, so its size is no objection.
        is_small = count_of(op.result) <= LARGEST_FOLDED or isinstance(op, hlo.PackOp)
        if not (is_small and count_of(op.result)):
            return None
        return hlo.ConstantOp.holding(move(op, [constant_of(value) for value in op.operands]))


class ArithmeticOnConstants(Pattern):
    """add([1, 2], [3, 4]) -> [4, 6], where the result is small or the operands are splats."""

    def rewrite(self, op: hlo.ElementwiseOp, _: hlo.ConstantOp) -> Replacement:
        if not (_has_constant_operands(op) and (function := exact_function(op))):
            return None
        are_splats = all(splat_of(value) is not None for value in op.operands)
        if not are_splats and count_of(op.result) > LARGEST_FOLDED:
            return None
        with np.errstate(all="ignore"):
            result = function(*map(splat_of if are_splats else constant_of, op.operands))
            array = np.asarray(result).astype(element_of(op.result).dtype)
        return hlo.ConstantOp.holding(array, shape_of(op.result))
