"""Turns a loop over element-wise steps inside out, so that its state stays in registers."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import captured
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import Dims, count_of, element_of, rank_of, shape_of, tensor
from xhlo.machine.target import Target

MOST_STEPS = 1 << 34
"""Of all elements together. Ctrl-C is heard only between kernels, and these take seconds."""


class MapLoopsPass(ModulePass):
    """Turns a loop of element-wise steps inside out, so that it is one kernel.

    `for step: for element: ...` becomes `for element: for step: ...`, a `map` of a `while`.
    It takes a loop with a trip count, of which one array is used, and in which no element depends
    on another.
    """

    name = "hlo-map-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for loop in ops_in(op, hlo.WhileOp):
            if loop.trip_count >= 0 and is_host_op(loop):
                used = [result for result in loop.results if result.first_use]
                fewest = Target.of(op).line_bytes // 2  # Two cache lines of f32.
                most = MOST_STEPS // max(loop.trip_count, 1)
                if len(used) == 1 and fewest <= count_of(used[0]) <= most:
                    inputs = list(dict.fromkeys([*loop.initial, *captured(*loop.regions)]))
                    if _is_elementwise(loop, inputs, shape_of(used[0])):
                        _replace_with_map(loop, inputs, used[0])


def _is_elementwise(loop: hlo.WhileOp, inputs: list[SSAValue], shape: Dims) -> bool:
    ops = [op for region in loop.regions for op in region.block.ops if op.results]
    values = [*inputs, *(op.results[0] for op in ops)]
    return all(shape_of(value) in ((), shape) for value in values) and all(
        (isinstance(op, hlo.ElementwiseOp) and not op.regions)
        or (isinstance(op, hlo.BroadcastOp) and not rank_of(op.operand))
        or (isinstance(op, hlo.ConstantOp) and op.is_splat)
        for op in ops
    )


def _scalar(value: SSAValue) -> Attribute:
    return tensor((), element_of(value))


def _on_scalars(op: Operation, names: dict[SSAValue, SSAValue]) -> Operation:
    """A copy of an op in which every tensor is one element."""
    regions: list[Region] = []
    for region in op.regions:
        block = Block(arg_types=list(map(_scalar, region.block.args)))
        names.update(zip(region.block.args, block.args, strict=True))
        block.add_ops(_on_scalars(inner, names) for inner in region.block.ops)
        regions.append(Region(block))
    copy = op.create(
        operands=[names[operand] for operand in op.operands],
        result_types=list(map(_scalar, op.results)),
        properties=op.properties,
        location=op.location,
        regions=regions,
    )
    names.update(zip(op.results, copy.results, strict=True))
    return copy


def _replace_with_map(loop: hlo.WhileOp, inputs: list[SSAValue], result: SSAValue) -> None:
    body = Block(arg_types=list(map(_scalar, inputs)))
    names: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args, strict=True))
    body.add_op(_on_scalars(loop, names))
    body.add_op(hlo.ReturnOp.make([names[result]]))
    builder = Builder.before(loop)
    operands = [Tensor(builder, value).broadcast(shape_of(result)) for value in inputs]
    result.replace_all_uses_with(
        builder.emit(hlo.MapOp, *operands, regions=[Region(body)])[0].value
    )
    loop.detach()
    loop.erase()
