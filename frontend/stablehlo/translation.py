"""Takes one statement through its rule, on import or once its sizes are known."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects.hlo.base import require_types
from xhlo.dialects.hlo.builder import Tensor
from xhlo.frontend.harmless import require_harmless
from xhlo.frontend.stablehlo.notes import NOTED, note_statement
from xhlo.frontend.stablehlo.rules.bounded import obeying_bounds
from xhlo.frontend.stablehlo.rules.quantized import apply_quantized
from xhlo.frontend.stablehlo.rules.requests import obeying_requests
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport


def translate(op: StatementImport, operands: Sequence[SSAValue]) -> list[SSAValue]:
    statement, block = op.statement, op.point.block
    previous, tensors = block.last_op, [Tensor(op, operand) for operand in operands]
    apply = obeying_bounds if op.context.has_bounds else obeying_requests
    if statement.quantized:
        outputs = apply_quantized(op, statement.quantized, tensors, apply)
    else:
        outputs = apply(op, tensors)
    results = [output.value for output in outputs]
    require_types("the result is", results, statement.result_types)
    if unread := statement.attributes.unread:
        require_harmless(unread, statement.kind)
    last = block.last_op
    if last and last is not previous and not NOTED.isdisjoint(statement.attributes):
        note_statement(statement, operands, results, last)
    return results
