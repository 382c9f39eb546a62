"""Tuples, tokens, calls and control flow."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute
from xdsl.irdl import (
    operand_def,
    region_def,
    result_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)

from xhlo.dialects.hlo.base import HloOp, TokenType, require_signature, tuple_type
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import describe, tensor
from xhlo.dialects.types.elements import PRED, S32


@operation
class TupleOp(HloOp):
    name = "hlo.tuple"
    items = var_operand_def()
    result = result_def(TupleType)

    def infer(self) -> Sequence[Attribute]:
        return [tuple_type(self.operand_types)]


@operation
class GetTupleElementOp(HloOp):
    name = "hlo.get_tuple_element"
    operand = operand_def()
    result = result_def()
    index = setting(int)

    def infer(self) -> Sequence[Attribute]:
        type = self.operand.type
        items = type.types.data if isinstance(type, TupleType) else ()
        require(
            0 <= self.index < len(items),
            f"{describe(type)} has no element {self.index}",
            "get_tuple_element_c1",
        )
        return [items[self.index]]


@operation
class AfterAllOp(HloOp):
    """A token that follows all its operands."""

    name = "hlo.after_all"
    inputs = var_operand_def()
    result = result_def(TokenType)

    def infer(self) -> Sequence[Attribute]:
        for value in self.inputs:
            require(value.type == TokenType(), f"expected tokens, found {describe(value)}")
        return [TokenType()]


@operation
class OptBarrierOp(HloOp):
    """Its operands, unchanged. Nothing is folded or fused across it."""

    name = "hlo.opt_barrier"
    inputs = var_operand_def()
    outputs = var_result_def()

    def infer(self) -> Sequence[Attribute]:
        return self.operand_types


@operation
class CallOp(HloOp):
    """Calls the `func.func` named `callee`. The module's verifier checks the types."""

    name = "hlo.call"
    arguments = var_operand_def()
    outputs = var_result_def()
    callee = setting(str)
    pure = setting(bool, False)
    """Whether the callee is known to have no effects."""

    TAKES_OPEN_TYPES: ClassVar[bool] = True

    @property
    def has_effects(self) -> bool:
        return not self.pure

    def infer(self) -> Sequence[Attribute]:
        return self.result_types


@operation
class WhileOp(HloOp):
    """Runs `body` while `condition` holds. Both may use values from outside."""

    name = "hlo.while"
    initial = var_operand_def()
    outputs = var_result_def()
    condition = region_def("single_block")
    body = region_def("single_block")
    trip_count = setting(int, -1)
    """How often the body runs, where that is known."""

    def infer(self) -> Sequence[Attribute]:
        state = self.operand_types
        require_signature("the condition", self.condition, state, [tensor((), PRED)], "while_c1")
        return require_signature("the body", self.body, state, state, "while_c2")


@operation
class ConditionalOp(HloOp):
    """Runs one branch: by an s32, the last if out of range; by a pred, the first if it is true.

    Branches take no arguments, and use values from outside.
    """

    name = "hlo.conditional"
    selector = operand_def()
    outputs = var_result_def()
    branches = var_region_def("single_block")

    def infer(self) -> Sequence[Attribute]:
        by_pred = self.selector.type == tensor((), PRED)
        require(
            by_pred or self.selector.type == tensor((), S32),
            f"the selector is {describe(self.selector)}, not pred[] or s32[]",
        )
        count = len(self.branches)
        require(count == 2 if by_pred else count, f"there cannot be {count} branches")
        types = None
        for number, branch in enumerate(self.branches):
            types = require_signature(f"branch {number}", branch, (), types)
        return types or ()
