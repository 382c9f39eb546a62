"""Tuples, tokens, calls, control flow, and the annotations that change no value."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import PRED, S32
from xhlo.frontend.notes import constrained
from xhlo.frontend.opcodes import COMPOSITES
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, types_of
from xhlo.frontend.stablehlo.rules.table import Results, namesake, rule

namesake(hlo.TupleOp, only_tensors=False)
namesake(hlo.GetTupleElementOp, only_tensors=False)


@rule("after_all", "create_token", only_tensors=False)
def after_all(op: StatementImport, *tokens: Tensor) -> Results:
    return op.emit(hlo.AfterAllOp, *tokens)


@rule("add_dependency", only_tensors=False)
def add_dependency(op: StatementImport, operand: Tensor, token: Tensor) -> Results:
    """Effects keep their order anyway."""
    return operand


@rule("optimization_barrier", only_tensors=False)
def optimization_barrier(op: StatementImport, *inputs: Tensor) -> Results:
    return op.emit(hlo.OptBarrierOp, *inputs) if inputs else ()


@rule("func.call", only_tensors=False)
def call(op: StatementImport, *arguments: Tensor) -> Results:
    return op.call(op.get("callee", str), arguments)


@rule("composite", regions=None, only_tensors=False)
def composite(op: StatementImport, *arguments: Tensor) -> Results:
    callee = op.get("decomposition", str)
    if kind := COMPOSITES.get(str(op.attributes.get("name"))):
        return op.insert(kind.checked(*(x.value for x in arguments)))
    return op.call(callee, arguments)


@rule("while", regions=2, only_tensors=False)
def while_(op: StatementImport, *initial: Tensor) -> Results:
    regions = [op.computation(body, types_of(initial)) for body in op.bodies]
    return op.emit(hlo.WhileOp, *initial, regions=regions)


@rule("if", "case", regions=None)
def conditional(op: StatementImport, selector: Tensor) -> Results:
    expected = PRED if op.kind == "if" else S32
    require(selector.element is expected, f"the selector is {selector.element}, not {expected}")
    return op.emit(hlo.ConditionalOp, selector, regions=list(map(op.computation, op.bodies)))


@rule("fusion", regions=1, only_tensors=False)
def fusion(op: StatementImport, *arguments: Tensor) -> Results:
    kind = "custom" if op.get("fusion_kind", str, "") == "kCustom" else "given"
    values, body = [each.value for each in arguments], op.computation(op.bodies[0])
    return op.insert(hlo.FusionOp.of(*values, regions=[body], kind=kind))


@rule(
    *("async_done", "copy", "domain", "tensor.cast"),
    *("sdy.propagation_barrier", "sdy.data_flow_edge", "sdy.func_data_flow_edge"),
    only_tensors=False,
)
def identity(op: StatementImport, operand: Tensor) -> Results:
    return operand


@rule("sdy.sharding_constraint", "sdy.reshard", only_tensors=False)
def constraint(op: StatementImport, operand: Tensor) -> Results:
    return constrained(operand)


@rule("trace", "sdy.sharding_group")
def remark(op: StatementImport, operand: Tensor) -> Results:
    return ()


@rule("sdy.named_computation", regions=1, only_tensors=False)
def named_computation(op: StatementImport, *arguments: Tensor) -> Results:
    return op.inline(op.bodies[0], arguments)
