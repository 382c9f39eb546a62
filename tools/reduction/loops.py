"""Edits of loops. One whose counter is cut away may never end, so that is replaced as a whole."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import inputs_of, replace, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.tools.reduction.draft import Change, Draft


def steering(module: ModuleOp) -> set[SSAValue]:
    """The values that decide how often the loops run."""
    functions, calls = hlo.functions_of(module), ops_in(module, hlo.CallOp)
    pending = [yielded(op.condition)[0] for op in ops_in(module, hlo.WhileOp)]

    def sources(op: Operation | None, k: int, is_result: bool) -> list[SSAValue]:
        match op:
            case hlo.WhileOp():
                state = op.results[k], op.condition.block.args[k], op.body.block.args[k]
                return [op.operands[k], yielded(op.body)[k], *state]
            case hlo.CallOp():
                return [yielded(functions[op.callee].body)[k]]
            case hlo.FusionOp():
                return [yielded(op.body)[k] if is_result else op.operands[k]]
            case hlo.ConditionalOp():
                return [op.selector, *(yielded(branch)[k] for branch in op.branches)]
            case Operation() if is_result:
                return list(inputs_of(op))
            case _:
                return [call.operands[k] for call in calls if functions[call.callee] is op]

    found: set[SSAValue] = set()
    for value in pending:
        if value not in found:
            found.add(value)
            if isinstance(value, OpResult):
                pending += sources(value.op, value.index, True)
            elif isinstance(value, BlockArgument):
                pending += sources(value.block.parent_op(), value.index, False)
    return found


def count_loops(steps: int, draft: Draft) -> list[Change]:
    """Has a loop run for so many steps, by a counter of its own."""
    loops = [op for op in draft.ops() if isinstance(op, hlo.WhileOp)]
    return [partial(_count, op, steps) for op in loops if not 0 <= op.trip_count <= steps]


def _count(op: hlo.WhileOp, steps: int) -> None:
    builder = Builder.before(op)

    def body(_: Tensor, *state: Tensor) -> list[Tensor]:
        names = dict[SSAValue, SSAValue](
            zip(op.body.block.args, [x.value for x in state], strict=True)
        )
        for inner in list(op.body.ops)[:-1]:
            builder.point.block.add_op(inner.clone(names))
        return [Tensor(builder, names.get(value, value)) for value in yielded(op.body)]

    results = builder.for_loop(steps, body, *(Tensor(builder, x) for x in op.operands))
    counted = op.prev_op
    assert isinstance(counted, hlo.WhileOp)
    counted.set(trip_count=steps)
    replace(op, [x.value for x in results])
