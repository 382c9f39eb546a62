"""Tidies up after loops that Python unrolled, which take arrays apart and join them again."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.pieces import MANY_PIECES, are_many
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.types.arrays import bytes_of, count_of, shape_of
from xhlo.machine.target import Target
from xhlo.passes.pieces.pads import join_pads
from xhlo.passes.pieces.stacking import odd_ones, stacked


class JoinPiecesPass(ModulePass):
    """Keeps the code for many pieces of one array small, on the CPU.

        pad(a, 0, 2) + pad(b, 1, 1) + pad(c, 2, 0)      =>   concatenate(a, b, c) + 0
        concatenate(sin(x[0]), sin(x[1]), sin(x[2]))    =>   sin(x)
        concatenate(a, b, c) along a later dimension    =>   transpose(stack(a, b, c))

    Each waits for many pieces. What remains of those is one concatenation along the first
    dimension where that can be, which needs no kernel.
    """

    name = "hlo-join-pieces"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in () if Target.of(op).is_gpu else hlo.functions_of(op).values():
            block = function.body.block
            if join_pads(host_ops(block)):
                remove_dead_ops(block)
            if _join_concatenations(block):
                remove_dead_ops(block)


def _join_concatenations(block: Block) -> bool:
    positions = {op: position for position, op in enumerate(host_ops(block))}
    inner, is_changed = set[Operation](), False
    for op in reversed(positions):
        if isinstance(op, hlo.ConcatenateOp) and op not in inner:
            pieces = _pieces_of(op, inner)
            if are_many(len(pieces), bytes_of(op.result)):
                replace(op, [_joined(pieces, op, positions).value])
                is_changed = True
    return is_changed


def _pieces_of(op: hlo.ConcatenateOp, inner: set[Operation]) -> list[SSAValue]:
    """Looks through the concatenations that only feed this one, and adds those to `inner`."""
    pieces, pending = list[SSAValue](), list(reversed(op.inputs))
    while pending:
        part = (value := pending.pop()).owner
        is_private = value.has_one_use() and part.parent is op.parent
        if is_private and isinstance(part, hlo.ConcatenateOp) and part.dimension == op.dimension:
            inner.add(part)
            pending += reversed(part.inputs)
        elif count_of(value):
            pieces.append(value)
    return pieces


def _joined(
    values: Sequence[SSAValue], op: hlo.ConcatenateOp, positions: Mapping[Operation, int]
) -> Tensor:
    builder, d = Builder.before(op), op.dimension
    is_contiguous = math.prod(shape_of(op.result)[:d]) == 1

    def runs_of(pieces: list[Tensor], form: Callable[[Tensor], Hashable]) -> Iterator[list[Tensor]]:
        for run in (list(run) for _, run in groupby(pieces, form)):
            odd = odd_ones([x.value for x in run], positions) if len(run) > MANY_PIECES else ()
            for _, part in groupby(range(len(run)), odd.__contains__):
                yield [run[k] for k in part]

    def with_runs_stacked(pieces: list[Tensor], form: Callable[[Tensor], Hashable]) -> list[Tensor]:
        joined: list[Tensor] = []
        for run in runs_of(pieces, form):
            if len(run) > MANY_PIECES:
                n, (*shape,) = len(run), run[0].shape
                order = *range(1, d + 1), 0, *range(d + 1, len(shape) + 1)
                shape[d] *= n
                stack = stacked([x.value for x in run], builder, positions)
                run = [(stack if is_contiguous else stack.transpose(order)).reshape(shape)]
            joined += run
        return joined

    pieces = [Tensor(builder, value) for value in values]
    pieces = with_runs_stacked(pieces, lambda x: (x.shape, type(x.value.owner)))
    if not is_contiguous:
        pieces = with_runs_stacked(pieces, lambda x: x.shape)
        # These will be branches. Fusion can cut a tree of them into kernels, but not one op.
        while len(pieces) > MANY_PIECES:
            groups = (pieces[k : k + MANY_PIECES] for k in range(0, len(pieces), MANY_PIECES))
            pieces = [concatenate(group, d) for group in groups]
    return concatenate(pieces, d) if len(pieces) > 1 else pieces[0]
