"""Buffers, and the step from indices to integers and back.

Buffers are flat: a load or a store has one index, the element's row-major position.
"""

from functools import cache
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import Operand, operand_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure

from xhlo.dialects.index import Expr
from xhlo.dialects.ir.op import Op, operation, require, setting
from xhlo.dialects.loop.indexing import IndexingOp, RangeOp
from xhlo.dialects.types.arrays import Dims, bytes_of, element_of, is_array
from xhlo.dialects.types.elements import Element, Kind, signed


@cache
def scalar_type(element: Element) -> Attribute:
    """The type of an element in a register. As in `arith`, integers have no sign there."""
    return signed(element.bits).type if element.kind is Kind.UNSIGNED else element.type


def require_element_of(array: SSAValue, scalar: SSAValue) -> None:
    require(is_array(array.type), f"{array.type} is not a tensor or a buffer")
    require(scalar.type == scalar_type(element_of(array)), f"{array.type} holds no {scalar.type}")


@operation
class IndexOp(IndexingOp):
    """`%n = loop.index [%i * 4 + %j] : i32`: the value of an index expression, wrapped to fit."""

    name = "loop.index"
    arguments = var_operand_def(IndexType)
    result = result_def(IntegerType)
    traits = traits_def(Pure())

    def check(self) -> None:
        require(len(self.map.data[1]) == 1 and not self.inputs, "expected one expression")
        require(self.result.type in (i32, i64), "the result must be i32 or i64")


@operation
class BoundOp(RangeOp):
    """Makes an integer a variable of the index algebra. It is promised to lie in [low, high]."""

    name = "loop.bound"
    value = operand_def(IntegerType)

    def check(self) -> None:
        require(self.value.type in (i32, i64), "the operand must be i32 or i64")


@operation
class AllocOp(Op):
    """A buffer with unknown contents.

    It is `private` to a thread, `shared` by a GPU's block, or at `offset` in the call's `arena`.
    Shared buffers with an `offset` lie in the memory that the launch provides, and may overlap.
    """

    name = "loop.alloc"
    result = result_def(MemRefType)
    space = setting(str, "private")
    offset = setting(int, -1)
    is_padded = setting(bool, False)
    """A promise that a vector lies inside if any of its active lanes does. It needs no masks."""

    def check(self) -> None:
        require(self.space in ("private", "shared", "arena"), f"there is no space {self.space}")
        require(is_array(self.result.type), f"{self.result.type} is not a buffer")


@operation
class BorrowOp(Op):
    """The bytes of an array from `offset` on: a part to copy, or room that is not in use yet."""

    name = "loop.borrow"
    lender = operand_def()
    result = result_def(MemRefType)
    offset = setting(int, 0)

    def check(self) -> None:
        require(is_array(self.lender.type) and is_array(self.result.type), "expected two arrays")
        last = bytes_of(self.lender) - bytes_of(self.result)
        require(0 <= self.offset <= last, f"{self.result.type} does not fit at {self.offset}")


class AccessOp(IndexingOp):
    """Touches one element of the `array` that each subclass declares, as its last input."""

    if TYPE_CHECKING:
        array: Operand

    @property
    def offset(self) -> Expr:
        return self.index[0]

    def check(self) -> None:
        require(len(self.map.data[1]) == 1, "a buffer takes one index")


@operation
class LoadOp(AccessOp):
    """`%v = loop.load %x[%i] : f32`, from a buffer, a kernel's input or an `hlo.constant`."""

    name = "loop.load"
    array = operand_def()
    arguments = var_operand_def(IndexType)
    result = result_def()

    def check(self) -> None:
        super().check()
        require_element_of(self.array, self.result)


@operation
class StoreOp(AccessOp):
    """`loop.store %v, %y[%i]`"""

    name = "loop.store"
    value = operand_def()
    array = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        super().check()
        require_element_of(self.array, self.value)


@operation
class PrefetchOp(AccessOp):
    """A hint that an element will be needed soon. The index may lie outside the array."""

    name = "loop.prefetch"
    array = operand_def()
    arguments = var_operand_def(IndexType)


@operation
class TransposeOp(IndexingOp):
    """`loop.transpose %a, %b[%i, %j] side = 8 pitches = [64, 16]` copies a square, transposed.

    In `%a` it starts at `%i` and its rows lie 64 elements apart; in `%b` at `%j`, and 16 apart.
    """

    name = "loop.transpose"
    source = operand_def(MemRefType)
    target = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    side = setting(int)
    pitches = setting(Dims)

    def check(self) -> None:
        require(
            is_array(self.source.type)
            and is_array(self.target.type)
            and element_of(self.source) is element_of(self.target),
            "the buffers must have one element type",
        )
        require(
            len(self.map.data[1]) == len(self.pitches) == 2,
            "each buffer takes an index and a pitch",
        )
        require(self.side in (2, 4, 8, 16), "the side must be 2, 4, 8 or 16")


@operation
class CopyOp(Op):
    """Copies a whole array, between kernels."""

    name = "loop.copy"
    source = operand_def()
    target = operand_def(MemRefType)

    def check(self) -> None:
        require(
            is_array(self.source.type)
            and is_array(self.target.type)
            and bytes_of(self.source) == bytes_of(self.target),
            "the source and the target differ in size",
        )
