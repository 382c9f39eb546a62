"""Patterns of the ops that make or move elements."""

from collections.abc import Sequence

import numpy as np

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Guard, Index
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of
from xhlo.errors import UnsupportedError
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.emitter import Emitter, pattern_for
from xhlo.lowering.scalar.values import Scalar, Scalars


@pattern_for(hlo.ConstantOp)
def constant(op: hlo.ConstantOp, at: Index, emit: Emitter) -> Scalar:
    if not op.is_splat and any(i.terms for i in at):
        return emit.load(op.result, at)
    place = np.ravel_multi_index([i.constant for i in at], op.array.shape, "clip") if at else 0
    return emit.constant(op.array.flat[place], element_of(op.result))


@pattern_for(hlo.IotaOp)
def iota(op: hlo.IotaOp, at: Index, emit: Emitter) -> Scalar:
    return convert(emit.integer(at[op.iota_dimension]), element_of(op.result))


@pattern_for(hlo.MovementOp)
def first_read(op: hlo.MovementOp, at: Index, emit: Emitter) -> Scalars:
    """The first read whose guards hold. One always does, so the last needs no test."""

    def first(reads: Sequence[hlo.Read]) -> Scalars:
        (operand, index, guards), *others = reads
        if not others:
            return [emit[operand, index]]
        if isinstance(op, hlo.ConcatenateOp) and len(reads) > 2:
            # Halving keeps the branches shallow, however many pieces there are.
            half = len(reads) // 2
            position = reads[half].at[op.dimension]
            before = [Guard(position, position.low, -1)]
            return emit.choose(before, lambda: first(reads[:half]), lambda: first(reads[half:]))
        return emit.choose(guards, lambda: [emit[operand, index]], lambda: first(others))

    reads = emit.reads(op, at)
    return first([r for r in reads if not any(guard.never for guard in r.guards)] or reads)


@pattern_for(loop.SplatOp)
def splat(op: loop.SplatOp, at: Index, emit: Emitter) -> Scalar:
    return Scalar(emit, op.scalar, element_of(op.result))


@pattern_for(loop.FillOp)
def fill(op: loop.FillOp, at: Index, emit: Emitter) -> Scalar:
    request = yielded(op.body)[0].owner
    if not isinstance(request, loop.ElementOp):
        raise UnsupportedError("the body of loop.fill must yield a loop.element", place_of(op))
    counters: dict[object, Expr] = dict(zip(op.block.args, at, strict=True))
    index = tuple(i.substitute(lambda var: counters[var.key]) for i in request.index)
    return emit[request.tensor, index]
