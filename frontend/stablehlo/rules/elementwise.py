"""Element-wise ops. Most have the name of an `hlo` op, and need no rule of their own."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import Kind
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, filled
from xhlo.frontend.stablehlo.rules.table import Results, namesake, rule

ELEMENTWISE = {
    each.name.removeprefix("hlo.")
    for each in hlo.HLO.operations
    if issubclass(each, hlo.UnaryOp | hlo.BinaryOp | hlo.SelectOp | hlo.ClampOp)
}

for _kind in hlo.HLO.operations:
    if issubclass(_kind, hlo.UnaryOp | hlo.BinaryOp | hlo.FmaOp):
        namesake(_kind)  # The rules below replace those of `compare` and `convert`.


@rule("compare")
def compare(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    order = op.get("compare_type", str, "NOTYPE")
    orders = ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")
    require(order in orders, f"compare_type must be one of {', '.join(orders)}")
    return op.emit(
        hlo.CompareOp,
        lhs,
        rhs,
        direction=op.get("comparison_direction", str),
        total_order=order == "TOTALORDER" and lhs.element.kind is Kind.FLOAT,
    )


def _spread(operand: Tensor, like: Tensor) -> Tensor:
    return operand if operand.shape else operand.broadcast(like.shape)


@rule("select", "arith.select")
def select(op: StatementImport, pred: Tensor, on_true: Tensor, on_false: Tensor) -> Results:
    return op.emit(hlo.SelectOp, _spread(pred, on_true), on_true, on_false)


@rule("clamp")
def clamp(op: StatementImport, low: Tensor, operand: Tensor, high: Tensor) -> Results:
    return op.emit(hlo.ClampOp, _spread(low, operand), operand, _spread(high, operand))


@rule("convert")
def convert(op: StatementImport, operand: Tensor) -> Results:
    return operand.convert(op.element)


@rule("stochastic_convert")
def stochastic_convert(op: StatementImport, operand: Tensor, random: Tensor) -> Results:
    type = tensor(operand.shape, op.element)
    return op.emit(hlo.StochasticConvertOp, operand, random, types=[type])


@rule("bitcast_convert")
def bitcast_convert(op: StatementImport, operand: Tensor) -> Results:
    if op.is_open:
        parts = operand.element.bits // op.element.bits
        op.declare_shapes([filled(op.open_shapes[0], (*operand.shape, parts))])
    return op.emit(hlo.BitcastConvertOp, operand, types=[tensor(op.shape, op.element)])


@rule("map", regions=1)
def map_(op: StatementImport, *inputs: Tensor) -> Results:
    return op.emit(hlo.MapOp, *inputs, regions=[op.computation(op.bodies[0])])
