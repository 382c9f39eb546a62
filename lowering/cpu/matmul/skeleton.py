"""The CPU's skeleton for dots and convolutions.

    for batch, block of columns, block of rows, in parallel:
        for block of the reduction:
            pack the blocks of both operands, with their producers, unless this thread has them
            for each tile: add its products to a buffer of sums
        compute the consumers from the sums, and store them

No tile sees a producer or a consumer, so the code for each is written once.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import product_type
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.index import linearize
from xhlo.dialects.types.arrays import count_of
from xhlo.lowering.cpu.matmul.consumers import Results, each_sum
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.sums import multiply
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.spread import combine, spread
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records


def tiled_skeleton(fusion: FusionLowering, schedule: Tiled) -> Sequence[SSAValue]:
    product = _with_precomputed_operands(fusion, schedule)
    holes, kernel = Holes.of(fusion, product), Kernel(fusion)
    plan = Plan(Matrices.of(product).viewed(schedule), schedule)
    if plan.parts == 1:
        results = Results(kernel, plan.matrices)
        with spread(kernel, [plan.tasks], schedule.threads) as (number,):
            task = Task(kernel, plan, number)
            with each_sum(task, multiply(task, results.buffers), holes) as (totals, at):
                results.store(totals, at)
        return kernel.launch()
    shape, elements = [plan.parts, count_of(product.op.result)], [product_type(product.op)]
    partials = Records.outputs(kernel, shape, elements * len(fusion.anchors))
    with spread(kernel, [plan.tasks], schedule.threads) as (number,):
        task = Task(kernel, plan, number)
        with each_sum(task, multiply(task), holes) as (totals, at):
            partials[task.part * shape[1] + linearize(at, product.shape)] = totals
    return combine(fusion, fusion, kernel.launch(), schedule.threads)


def _with_precomputed_operands(fusion: FusionLowering, schedule: Tiled) -> Product:
    op, wanted = fusion.anchor(hlo.ProductOp), (schedule.precompute_lhs, schedule.precompute_rhs)
    padding = Product.under(fusion, schedule).padding if schedule.precompute_lhs else None
    padded = padding and fusion.compute([Tensor(Builder.before(op), op.lhs).pad(*padding).value])
    for side in (0, 1):
        for each in fusion.anchors if wanted[side] and (side or not padded) else ():
            fusion.precompute(each.operands[side])
    product = Product.under(fusion, schedule)
    if padded:
        (product.padded,) = padded
    return product
