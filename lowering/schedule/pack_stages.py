"""Packs the right operand of a dot in a row fusion ahead, where a thread could not keep it."""

from typing import Any

from xhlo.analysis.fusion import RowStage
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import insert_before, move_before
from xhlo.dialects.types.arrays import bytes_of
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.kernel.parts import drop_unused_operands, extract, feed
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts


def pack_stage(stage: RowStage) -> None:
    """Every block of rows reads the whole of that matrix, as each query does all the keys."""
    dot, whole = stage.dot, stage.whole.op
    if not dot or dot.sums_rows or isinstance(dot.rhs.owner, hlo.UnpackOp):
        return
    matrices = Matrices.of(Product(stage))
    is_small = bytes_of(dot.rhs) // stage.batch <= stage.target.l2_bytes // 8
    inputs = (stage.whole.resolve(value) for value, _ in matrices.right.loads)
    if is_small or any(map(stage.whole.computes, inputs)):
        return
    # A ragged last panel would have to be gathered.
    widths = [each.plan.tile.columns for each in by_cycles(drafts(matrices.with_right_packed()))]
    layout: dict[str, Any] = {
        "batch": dot.rhs_batch_dims,
        "rows": dot.rhs_contracting_dims,
        "columns": dot.rhs_free_dims,
        "width": next((n for n in widths if matrices.columns.size % n == 0), widths[0]),
    }
    (packed,) = insert_before(dot, hlo.PackOp.of(dot.rhs, **layout))
    (dot.operands[1],) = insert_before(dot, hlo.UnpackOp.of(packed, types=[dot.rhs.type], **layout))

    part = extract(stage.op, [packed])
    move_before(whole, part)
    part.operands = list(map(stage.whole.resolve, part.operands))
    part.set(kind=hlo.FusionKind.LOOP)
    whole.operands = [*whole.operands, *part.results]
    feed(stage.op, [packed], [whole.block.insert_arg(packed.type, len(whole.block.args))])
    drop_unused_operands(stage.op)
    drop_unused_operands(whole)
