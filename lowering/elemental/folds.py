"""Patterns of the ops whose elements take a loop: reductions, products and scatters."""

from dataclasses import replace

from xdsl.dialects import arith

from xhlo.analysis.contraction import product_type
from xhlo.dialects import hlo
from xhlo.dialects.hlo.reductions import read_init
from xhlo.dialects.index import Index, linearize
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import F32, F64, S32, Element
from xhlo.lowering.elemental.arithmetic import convert, multiply
from xhlo.lowering.elemental.emitter import Emitter, pattern_for
from xhlo.lowering.elemental.folder import Folder, Guarded
from xhlo.lowering.scalar.values import CONTRACT, Scalar, Scalars, where, where_each


def inits_at(op: hlo.FoldOp, at: Index, emit: Emitter) -> Scalars:
    return [emit[read_init(init, at)[:2]] for init in op.inits]


@pattern_for(hlo.FoldOp)
def fold(op: hlo.FoldOp, at: Index, emit: Emitter, lanes: int = 0) -> Scalars:
    if 0 in op.reduction_shape:
        return inits_at(op, at, emit)
    folder = replace(Folder.of(op.combiner, emit), lanes=lanes)

    def source(step: Index) -> Guarded:
        _, index, guards = op.source(at, step)
        return guards, lambda: folder.widen([emit[operand, index] for operand in op.inputs])

    inits = folder.widen(inits_at(op, at, emit))
    is_guarded = isinstance(op, hlo.ReduceWindowOp)
    return folder.narrow(folder.over(op.reduction_shape, inits, source, is_guarded))


def multiplicand(read: hlo.Read, element: Element, emit: Emitter) -> Scalar:
    """One side of a product. Outside a convolution's input it is zero."""
    zero = emit.constant(0, element)
    return emit.choose(read.guards, lambda: [convert(emit[read[:2]], element)], lambda: [zero])[0]


def product_term(op: hlo.ProductOp, at: Index, step: Index, emit: Emitter) -> Scalar:
    wide = product_type(op)
    a, b = (multiplicand(read, wide, emit) for read in emit.reads(op, at, step))
    return a.apply(arith.MulfOp, b, fastmath=CONTRACT) if wide in (F32, F64) else multiply(a, b)


@pattern_for(hlo.ProductOp)
def sum_of_products(op: hlo.ProductOp, at: Index, emit: Emitter) -> Scalar:
    wide = product_type(op)

    def source(step: Index) -> Guarded:
        return (), lambda: [product_term(op, at, step, emit)]

    total = [emit.constant(0, wide)]
    if 0 not in op.reduction_shape:
        total = Folder.summing(wide, emit).over(op.reduction_shape, total, source)
    return convert(total[0], element_of(op.result))


@pattern_for(hlo.ScatterOp)
def scatter(op: hlo.ScatterOp, at: Index, emit: Emitter) -> Scalars:
    """Searches all index vectors for those that reach `at`, which suits only a few of them."""

    def source(step: Index) -> Guarded:
        updates = emit.reads(op, at, step)[: len(op.inputs)]
        return updates[0].guards, lambda: [emit[read[:2]] for read in updates]

    first = [emit[operand, at] for operand in op.inputs]
    if 0 in shape_of(op.updates[0]):
        return first
    folder = Folder.in_order(op.combiner, emit)
    return folder.over(op.reduction_shape, first, source, is_guarded=True)


def _position(op: hlo.SelectAndScatterOp, within: Index, emit: Emitter) -> Scalar:
    return emit.integer(linearize(within, op.window)).cast(S32)


def selected_in(op: hlo.SelectAndScatterOp, window: Index, emit: Emitter) -> Scalar:
    """The row-major position in a window of the element that it selects; -1 if it has none."""

    def source(step: Index) -> Guarded:
        operand, index, guards = op.candidate(window, step)
        return guards, lambda: [emit[operand, index], _position(op, step, emit)]

    def better(best: Scalars, rival: Scalars) -> Scalars:
        stays = (best[1] >= 0) & emit.call(op.select, [best[0], rival[0]])[0]
        return where_each(stays, best, rival)

    nothing = [emit.constant(0, element_of(op.operand)), emit.constant(-1, S32)]
    return Folder(emit, better, ()).over(op.window, nothing, source, is_guarded=True)[1]


@pattern_for(hlo.SelectAndScatterOp)
def select_and_scatter(op: hlo.SelectAndScatterOp, at: Index, emit: Emitter) -> Scalars:
    """Asks each window that holds `at` whether it selects it."""

    def source(which: Index) -> Guarded:
        window, within, guards = op.covering(at, which)

        def is_selected() -> Scalars:
            is_chosen = selected_in(op, window, emit).eq(_position(op, within, emit))
            return [is_chosen, emit[op.source, window]]

        return guards, is_selected

    def absorb(so_far: Scalars, offer: Scalars) -> Scalars:
        return [where(offer[0], emit.call(op.combiner, [so_far[0], offer[1]])[0], so_far[0])]

    init = [emit[read_init(op.init, at)[:2]]]
    return Folder(emit, absorb, ()).over(op.overlap, init, source, is_guarded=True)
