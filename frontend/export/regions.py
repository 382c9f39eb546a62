"""In XLA a computation on scalars sees only its parameters, so outer values are passed in."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import all_ops, captured, replace, set_yielded, yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import rank_of, shape_of
from xhlo.errors import UnsupportedError
from xhlo.frontend.export.maps import is_scalar


def close_regions(module: ModuleOp, even_control_flow: bool) -> None:
    """Loops and branches may still use outer values, but with `even_control_flow` no constants."""
    for op in reversed(ops_in(module, hlo.ConstantOp, hlo.BroadcastOp)):
        if isinstance(op, hlo.ConstantOp) or _is_splat(op):
            _sink(op, even_control_flow)
    for op in reversed(all_ops(module)):
        if isinstance(op, hlo.ConstantOp | hlo.TupleOp | hlo.GetTupleElementOp):
            if op.result.first_use is None:
                replace(op, op.results)
        elif op.regions and isinstance(op, hlo.IndexedOp | hlo.SortOp | hlo.ReducingOp):
            _close(op)


def _is_splat(op: hlo.BroadcastOp) -> bool:
    return isinstance(op.operand.owner, hlo.ConstantOp) and op.operand.owner.location is op.location


def _sink(op: hlo.ArrayOp, even_control_flow: bool) -> None:
    """Gives each region that uses a constant a copy of its own."""
    copies: dict[Block, SSAValue] = {}
    for use in list(op.result.uses):
        block = use.operation.parent
        if (
            block
            and block is not op.parent
            and (even_control_flow or not is_host_op(use.operation))
        ):
            if block not in copies:
                builder = Builder(InsertPoint.at_start(block), op.location)
                copies[block] = builder.insert(op.clone())[0].value
            use.operation.operands[use.index] = copies[block]
    if copies and op.result.first_use is None:
        replace(op, op.results)


def _close(op: hlo.HloOp) -> None:
    """Each outer scalar becomes one more input, which a combiner passes on unchanged."""
    inits = op.inits if isinstance(op, hlo.FoldOp) else ()
    if any(map(rank_of, [op.init] if isinstance(op, hlo.SelectAndScatterOp) else inits)):
        raise UnsupportedError("XLA has only scalar init values", place_of(op))
    if not (outer := captured(*op.regions)):
        return
    are_scalars = all(map(is_scalar, outer))
    if not (isinstance(op, hlo.FoldOp | hlo.ScatterOp | hlo.SortOp | hlo.MapOp) and are_scalars):
        message = f"XLA cannot pass outer values into the computation of this {op.opcode}"
        raise UnsupportedError(message, place_of(op))
    builder, block, count = Builder.before(op), op.block, len(op.inputs)

    def joined(arrays: Sequence[SSAValue]) -> list[SSAValue]:
        return [*arrays, *(Tensor(builder, x).broadcast(shape_of(arrays[0])).value for x in outer)]

    operands = joined(op.inputs)
    for k, value in enumerate(outer):
        if isinstance(op, hlo.FoldOp | hlo.ScatterOp):
            block.insert_arg(value.type, count + k)
        elif isinstance(op, hlo.SortOp):
            block.insert_arg(value.type, len(block.args))
        inner = block.insert_arg(value.type, len(block.args))
        value.replace_uses_with_if(inner, lambda use: _is_inside(use.operation, op))
    if isinstance(op, hlo.FoldOp | hlo.ScatterOp):
        operands += (
            [*inits, *outer] if inits else [op.operands[count], *joined(op.operands[-count:])]
        )
        set_yielded(op.combiner, [*yielded(op.combiner), *block.args[-len(outer) :]])
    wider = op.of(*operands, regions=[op.detach_region(0)], **op.settings)
    replace(op, [x.value for x in builder.insert(wider)[: len(op.results)]])


def _is_inside(inner: Operation, outer: Operation) -> bool:
    return inner is not outer and outer.is_ancestor(inner)
