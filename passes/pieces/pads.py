"""Turns a long sum of arrays that are padded with zeros into a few concatenations.

The gradient of many slices of one array is such a sum. Adding +0 changes no value but -0, whenever
it happens. So each element only has to get its own terms in their order, and one +0.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from xhlo.analysis.pieces import MANY_PIECES
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.types.arrays import count_of, element_of, shape_of

FEWEST_IN_LAYER = 4
"""On average. Terms that overlap more than this are left as they are."""


class Term(NamedTuple):
    """An array that is zero but from `start` to `stop` along one dimension."""

    dimension: int
    start: int
    stop: int
    piece: SSAValue


def join_pads(ops: Sequence[Operation]) -> bool:
    """Rewrites the sums among `ops`, and tells whether there were any."""
    seen, is_changed = set[Operation](), False
    for op in reversed(ops):
        if isinstance(op, hlo.AddOp) and op not in seen:
            first, terms = _terms_of(op, seen)
            layers = _layers(terms) if len(terms) > MANY_PIECES else []
            if 0 < len(layers) * FEWEST_IN_LAYER <= len(terms):
                builder = Builder.before(op)
                addends = [Tensor(builder, first)] if first else []
                addends += [_concatenated(layer, op.result, builder) for layer in layers]
                zeros = builder.zeros(op.result.type)
                replace(op, [(sum(addends[1:], addends[0]) + zeros).value])
                is_changed = True
    return is_changed


def _term(value: SSAValue) -> Term | None:
    op = value.owner
    if not (isinstance(op, hlo.PadOp) and isinstance(zero := op.padding.owner, hlo.ConstantOp)):
        return None
    padded = [d for d, edges in enumerate(zip(op.low, op.high, strict=True)) if any(edges)]
    is_plain = len(padded) == 1 and min(op.low + op.high) >= 0 and not any(op.interior)
    if not is_plain or any(zero.array.tobytes()) or not count_of(op.operand):
        return None
    (d,) = padded
    return Term(d, op.low[d], op.low[d] + shape_of(op.operand)[d], op.operand)


def _terms_of(last: hlo.AddOp, seen: set[Operation]) -> tuple[SSAValue | None, list[Term]]:
    """What a sum starts from, if anything, and the terms after that, padded along one dimension."""
    terms: list[Term] = []

    def take(value: SSAValue) -> bool:
        term = _term(value)
        if term is None or (terms and term.dimension != terms[0].dimension):
            return False
        terms.append(term)
        return True

    rest: SSAValue = last.result
    while isinstance(op := rest.owner, hlo.AddOp) and op.parent is last.parent:
        is_private = op is last or rest.has_one_use()
        if not (is_private and ((is_right := take(op.rhs)) or take(op.lhs))):
            break
        seen.add(op)
        rest = op.lhs if is_right else op.rhs
    return None if take(rest) else rest, terms[::-1]


def _layers(terms: Sequence[Term]) -> list[list[Term]]:
    """Groups of terms that do not overlap. Of two that do, the later is in a later group."""
    edges = sorted({edge for term in terms for edge in (term.start, term.stop)})
    numbers, depths = {edge: k for k, edge in enumerate(edges)}, np.zeros(len(edges), int)
    layers: dict[int, list[Term]] = defaultdict(list)
    for term in terms:
        covered = depths[numbers[term.start] : numbers[term.stop]]
        covered[:] = depth = int(covered.max()) + 1
        layers[depth].append(term)
    return list(layers.values())


def _concatenated(layer: Sequence[Term], like: SSAValue, builder: Builder) -> Tensor:
    shape, d = shape_of(like), layer[0].dimension

    def gap(size: int) -> list[Tensor]:
        sizes = *shape[:d], size, *shape[d + 1 :]
        return [builder.constant(0, element_of(like), sizes)] if size else []

    pieces, end = list[Tensor](), 0
    for term in sorted(layer, key=lambda term: term.start):
        pieces += [*gap(term.start - end), Tensor(builder, term.piece)]
        end = term.stop
    return concatenate(pieces + gap(shape[d] - end), d)
