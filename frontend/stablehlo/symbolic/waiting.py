"""Which statements wait for their sizes, and what can be checked of them before those come."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.frontend.stablehlo.rules.constraints import require_constraints
from xhlo.frontend.stablehlo.rules.dynamic_calls import NEED_SIZES
from xhlo.frontend.stablehlo.rules.elementwise import ELEMENTWISE
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import rule_for
from xhlo.frontend.stablehlo.symbolic.deferral import deferred
from xhlo.frontend.stablehlo.syntax.statements import Statement
from xhlo.frontend.stablehlo.translation import translate

_SHAPED_BY_LAST = "dynamic_iota", "dynamic_reshape", "dynamic_broadcast_in_dim", "rng"
_TAKING_SIZES = (
    *_SHAPED_BY_LAST,
    "dynamic_gather",
    "dynamic_pad",
    "dynamic_conv",
    "real_dynamic_slice",
)

_OF_ANY_SIZE = ELEMENTWISE | {"transpose", "reverse", "dot", "dot_general", "get_dimension_size"}
"""Ops that are valid, if at all, when all their sizes are equal."""

_ANY_SIZE = 3


def waits(statement: Statement, operands: Sequence[SSAValue], has_open_types: bool) -> bool:
    """`has_open_types` is whether any statement of the module has them."""
    kind = statement.kind
    if kind == "custom_call":
        given = dict(statement.attributes)
        if str(given.get("call_target_name")) in NEED_SIZES or "indices_of_shape_operands" in given:
            return True
    if kind.startswith(("shape.", "tensor.dim")):
        return True
    if not has_open_types or kind == "func.call":
        return False
    returned = (
        t for x in statement.bodies for y in x.statements[-1:] for t in y.operand_types or ()
    )
    types = *(x.type for x in operands), *statement.result_types, *returned
    return kind in _TAKING_SIZES or any(map(hlo.is_open, types))


def defer(op: StatementImport, operands: Sequence[SSAValue]) -> list[SSAValue]:
    statement, tensors = op.statement, [Tensor(op, x) for x in operands]
    rule_for(op.kind, op, tensors)
    if op.kind in _SHAPED_BY_LAST and not hlo.is_open(operands[-1].type):
        require_constraints(op, tensors)
    if op.kind in _OF_ANY_SIZE and op.gives_tensors:
        _check_but_for_sizes(op, [x.type for x in operands])
    regions = [op.computation(body, [t for _, t in body.arguments]) for body in op.bodies]
    return [x.value for x in op.insert(deferred(statement, operands, regions))]


def _check_but_for_sizes(op: StatementImport, types: Sequence[Attribute]) -> None:
    """Tries the rule, with the ranks and the element types as they are."""
    declared = op.statement.result_types
    if op.kind in ELEMENTWISE:
        shaped = [type for type in (*types, *declared) if shape_of(type)]
        for sizes in zip(*map(shape_of, shaped), strict=False):
            if len({size for size in sizes if size >= 0}) > 1:
                require(False, f"the shapes of {describe_all(shaped)} differ")
    if op.statement.model or max(map(len, map(shape_of, (*types, *declared)))) > 16:
        return

    def alike(types: Sequence[Attribute]) -> list[Attribute]:
        return [tensor([_ANY_SIZE] * len(shape_of(t)), element_of(t)) for t in types]

    statement, block = op.statement, Block(arg_types=alike(types))
    trial = replace(statement, result_types=alike(declared), attributes=copy(statement.attributes))
    try:
        translate(op.for_statement(trial, block), block.args)
    except VerifyException as reason:
        raise VerifyException(f"{reason}, with each size taken as {_ANY_SIZE}") from None
