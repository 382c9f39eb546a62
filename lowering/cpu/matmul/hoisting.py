"""Packs a weight once, before the loop in which it is used."""

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import move_before
from xhlo.lowering.cpu.matmul.factors import Packed
from xhlo.lowering.cpu.matmul.matrices import Matrix
from xhlo.lowering.cpu.matmul.packing import pack_right, right_layout
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import each_task
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel


def loop_around(fusion: FusionLowering, matrix: Matrix) -> hlo.WhileOp | None:
    """The outermost loop around the fusion in which a factor stays the same."""
    sources = [fusion.resolve(value).owner for value, _ in matrix.loads]
    found, outer = None, fusion.op.parent_op()
    while isinstance(outer, hlo.WhileOp) and not any(map(outer.is_ancestor, sources)):
        found, outer = outer, outer.parent_op()
    return found


def pack_before_loop(plan: Plan) -> SSAValue:
    """A tensor with all blocks of the right factor, one after the other."""
    m, layout = plan.matrices, right_layout(plan)
    fusion, blocks = m.product.fusion, m.batch.size * plan.columns.blocks * plan.depth.blocks
    loop, earlier = loop_around(fusion, m.right), fusion.op.prev_op
    kernel = Kernel(fusion, "pack")
    output = kernel.output([blocks * layout.size], m.product.element.part)
    with each_task(kernel, plan, plan.rows.blocks) as task, task.depth_blocks() as depth:
        origin = task.block_number(task.columns, depth) * layout.size
        pack_right(plan, task.right, Packed(kernel, output, layout, origin), task.columns, depth)
    (weight,) = kernel.launch()

    # The launch, and any constants that it needs, have gone before the fusion.
    anchor = loop
    while (op := fusion.op.prev_op) is not earlier:
        assert op is not None and anchor is not None
        move_before(anchor, op)
        anchor = op
    return weight
