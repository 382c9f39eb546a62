"""Packs the right operand of a dot in a row fusion ahead, where a thread could not keep it."""

import math
from collections.abc import Hashable, Iterable

from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import move_before
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import bytes_of, shape_of
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.kernel.parts import drop_unused_operands, extract, feed
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts
from xhlo.lowering.schedule.layout import Layout
from xhlo.machine.target import Target


def pack_stages(fusions: Iterable[hlo.FusionOp], target: Target) -> None:
    """Every block of rows reads the whole of that matrix, as each query does all the keys."""
    widths: dict[Hashable, int | None] = {}
    """By a row fusion's form and a stage's number. Models repeat layers."""
    for whole in fusions:
        stages = whole.stages
        large = {k: dot for k, stage in enumerate(stages) if (dot := _large_dot(stage, target))}
        form = large and (whole.rows, region_key(whole.body, {}))
        for number, dot in large.items():
            if (form, number) not in widths:
                widths[form, number] = _panel_width(Fusion(whole, target).stages[number])
            if width := widths[form, number]:
                _pack(Fusion(whole, target), stages[number], dot, width)


def _large_dot(stage: hlo.FusionOp, target: Target) -> hlo.DotOp | None:
    dot = next(iter(stage.anchors), None) if stage.kind == hlo.FusionKind.DOT else None
    if not isinstance(dot, hlo.DotOp) or dot.sums_rows or isinstance(dot.rhs.owner, hlo.UnpackOp):
        return None
    batch = math.prod(shape_of(dot.lhs)[: len(dot.lhs_batch_dims)])
    return dot if bytes_of(dot.rhs) // batch > target.l2_bytes // 8 else None


def _panel_width(stage: RowStage) -> int | None:
    """None if the row fusion itself makes the matrix."""
    matrices = Matrices.of(Product(stage))
    inputs = (stage.whole.resolve(value) for value, _ in matrices.right.loads)
    if any(map(stage.whole.computes, inputs)):
        return None
    # A ragged last panel would have to be gathered.
    widths = [each.plan.tile.columns for each in by_cycles(drafts(matrices.with_right_packed()))]
    return next((n for n in widths if matrices.columns.size % n == 0), widths[0])


def _pack(whole: Fusion, stage: hlo.FusionOp, dot: hlo.DotOp, width: int) -> None:
    layout = Layout(dot.rhs_batch_dims, dot.rhs_contracting_dims, dot.rhs_free_dims, width)
    packed, dot.operands[1] = layout.round_trip(dot.rhs, dot)

    part = extract(stage, [packed])
    move_before(op := whole.op, part)
    part.operands = list(map(whole.resolve, part.operands))
    part.set(kind=hlo.FusionKind.LOOP)
    op.operands = [*op.operands, *part.results]
    feed(stage, [packed], [op.block.insert_arg(packed.type, len(op.block.args))])
    drop_unused_operands(stage)
    drop_unused_operands(op)
