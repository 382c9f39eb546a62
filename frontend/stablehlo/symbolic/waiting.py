"""Which statements wait for their sizes, and what can be checked of them before those come."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import chain, islice, product
from typing import Any, cast

from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.errors import UnsupportedError
from xhlo.frontend.stablehlo.rules.constraints import require_constraints
from xhlo.frontend.stablehlo.rules.dynamic_calls import NEED_SIZES
from xhlo.frontend.stablehlo.rules.elementwise import ELEMENTWISE
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import rule_for
from xhlo.frontend.stablehlo.symbolic.deferral import deferred
from xhlo.frontend.stablehlo.syntax.literals import Dense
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

_COMPARING_SIZES = {
    *ELEMENTWISE,
    *("transpose", "reverse", "broadcast", "broadcast_in_dim", "get_dimension_size", "map"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "dot", "dot_general"),
    *("reduce", "sort", "top_k", "cholesky", "triangular_solve"),
}
"""Ops whose constraints only compare sizes, with one another and with their attributes.

If any sizes suit such an op, then so do some from among its own, and one larger than all.
"""

_INDEX_MAPS = "start_index_map", "scatter_dims_to_operand_dims"
"""Their lengths are sizes too."""

_MOST_TRIALS = 200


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
    is_flat = not any(inner.bodies for body in op.bodies for inner in body.statements)
    if op.kind in _COMPARING_SIZES and is_flat and not (statement.quantized or statement.model):
        _require_some_sizes(op, [x.type for x in operands])
    regions = [op.computation(body, [t for _, t in body.arguments]) for body in op.bodies]
    return [x.value for x in op.insert(deferred(statement, operands, regions))]


def _require_some_sizes(op: StatementImport, types: Sequence[Attribute]) -> None:
    """Tries the rule with numbers in the place of the operands' `?`, until it takes some."""
    given, shapes = dict(op.attributes), [*map(shape_of, types), *op.open_shapes]
    fixed = {n for shape in shapes for n in shape if n >= 0}
    fixed |= {len(_integers(given[name])) for name in _INDEX_MAPS if name in given}
    large = max(2, *fixed, *_integers((0, *given.values()))) + 1
    sizes = [large, *sorted(fixed, reverse=True)]
    count = sum(n < 0 for type in types for n in shape_of(type))
    alike, failures = ((n,) * count for n in sizes), list[str]()
    for choice in islice(chain(alike, product(sizes, repeat=count)), _MOST_TRIALS):
        filling = iter(choice)
        statement = replace(op.statement, attributes=copy(op.attributes))
        try:
            filled = ([next(filling) if n < 0 else n for n in shape_of(type)] for type in types)
            block = Block(arg_types=map(tensor, filled, map(element_of, types)))
            translate(StatementImport(statement, block, op.location, op.context), block.args)
            return
        except VerifyException as reason:
            failures.append(str(reason))
        except UnsupportedError:  # As these sizes may be too large, it is left to the refinement.
            return
    if len(failures) < _MOST_TRIALS:
        require(False, failures[0] + f", with {sizes[0]} for each `?`" * (len({*failures}) > 1))


def _integers(value: object) -> Sequence[int]:
    if isinstance(value, Dense) and value.values is not None and value.values.dtype.kind in "iu":
        return value.values.tolist()
    if isinstance(value, tuple):
        return [n for item in cast(Any, value) for n in _integers(item)]
    return [int(value)] if isinstance(value, int) else []
