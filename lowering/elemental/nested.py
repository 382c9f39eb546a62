"""Patterns of the ops that hold other ops: they occur inside reducers and mapped computations."""

from xdsl.ir import Region

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Index
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import rank_of
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.errors import UnsupportedError
from xhlo.lowering.elemental.conversions import parts_of
from xhlo.lowering.elemental.emitter import Emitter, pattern_for
from xhlo.lowering.scalar.values import Scalars, make_complex

BRIEF_STEPS = 4096
"""A loop of at most so many steps, with no other in it, ends too soon to listen for Ctrl-C."""


@pattern_for(hlo.MapOp)
def map_elements(op: hlo.MapOp, at: Index, emit: Emitter) -> Scalars:
    return emit.call(op.body, [emit[operand, at] for operand in op.inputs])


def _require_scalars(op: hlo.HloOp) -> None:
    if any(map(rank_of, op.results)):
        message = f"inside a computation on scalars, {op.opcode} can only give scalars"
        raise UnsupportedError(message, place_of(op))


def _is_brief(op: hlo.WhileOp) -> bool:
    has_inner_loop = any(isinstance(inner, hlo.WhileOp) for inner in all_ops(op))
    return 0 <= op.trip_count <= BRIEF_STEPS and not has_inner_loop


@pattern_for(hlo.WhileOp)
def repeat(op: hlo.WhileOp, at: Index, emit: Emitter) -> Scalars:
    _require_scalars(op)
    first = [emit[value, ()] for value in op.initial]

    def parts(state: Scalars) -> Scalars:
        """Complex numbers go round the loop in two halves, which vectors need not interleave."""
        return [part for z in state for part in parts_of(z)]

    def whole(carried: Scalars) -> Scalars:
        rest = iter(carried)
        return [
            make_complex(next(rest), next(rest)) if z.element.kind is Kind.COMPLEX else next(rest)
            for z in first
        ]

    def step(carried: Scalars) -> Scalars:
        if not _is_brief(op):
            emit.insert(loop.PollOp.make((), ()))
        return parts(emit.call(op.body, whole(carried)))

    if op.trip_count >= 0:
        return whole(emit.fold(op.trip_count, parts(first), lambda _, carried: step(carried)))
    return whole(emit.repeat(parts(first), lambda c: emit.call(op.condition, whole(c))[0], step))


@pattern_for(hlo.ConditionalOp)
def conditional(op: hlo.ConditionalOp, at: Index, emit: Emitter) -> Scalars:
    _require_scalars(op)
    selector = emit[op.selector, ()]

    def among(branches: tuple[Region, ...], number: int) -> Scalars:
        if len(branches) == 1:
            return emit.call(branches[0], [])
        return emit.choose(
            selector if selector.element is PRED else selector.eq(number),
            lambda: emit.call(branches[0], []),
            lambda: among(branches[1:], number + 1),
        )

    return among(op.regions, 0)
