"""Writes folds: unrolled or as loops, in blocks for accuracy, in order where that matters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import TypeAlias

from xdsl.dialects import arith
from xdsl.ir import Region

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import (
    Monoid,
    accumulator_of,
    has_identity,
    identity_of,
    operators_of,
)
from xhlo.dialects.index import Expr, Guard, Index, delinearize
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import Dims, element_of
from xhlo.dialects.types.elements import F32, F64, S64, Element, Kind
from xhlo.lowering.elemental import scaled
from xhlo.lowering.elemental.arithmetic import add, convert
from xhlo.lowering.elemental.emitter import Emitter
from xhlo.lowering.scalar.builder import Bound, Stop
from xhlo.lowering.scalar.values import CONTRACT, Scalar, Scalars

Guarded: TypeAlias = tuple[Sequence[Guard], Callable[[], Scalars]]
Source: TypeAlias = Callable[[Index], Guarded]
"""For a step of a fold: what holds if it has an element, and how to get that element."""


def _identity(operator: Monoid, element: Element, emit: Emitter) -> Scalars:
    exists = has_identity(operator, element)
    return [emit.constant(identity_of(operator, element), element)] if exists else []


def shares(folders: Iterable[Folder], values: Scalars) -> list[tuple[Folder, Scalars]]:
    """Each of the folders that stand side by side, with its own accumulators among `values`."""
    rest = iter(values)
    return [(folder, list(islice(rest, len(folder.accumulators)))) for folder in folders]


@dataclass
class Folder:
    """How to fold. With `identities` the order is free; without, it is kept.

    Elements become accumulators by `widen`, accumulators `combine`, and `narrow` gives the results.
    """

    emit: Emitter
    combine: Callable[[Scalars, Scalars], Scalars]
    accumulators: Sequence[Element]
    identities: Scalars = ()
    widen: Callable[[Scalars], Scalars] = list
    narrow: Callable[[Scalars], Scalars] = list
    lanes: int = 0
    """Of its vector loops. With 0, `loop-vectorize` decides."""

    @staticmethod
    def of(combiner: Region, emit: Emitter) -> Folder:
        operators = operators_of(combiner)
        if not operators:
            return Folder.in_order(combiner, emit)
        folders = [Folder._of_result(combiner, k, each, emit) for k, each in enumerate(operators)]

        def widen(values: Scalars) -> Scalars:
            return [x for f, value in zip(folders, values, strict=True) for x in f.widen([value])]

        def narrow(totals: Scalars) -> Scalars:
            return [x for folder, own in shares(folders, totals) for x in folder.narrow(own)]

        return replace(Folder.side_by_side(folders), widen=widen, narrow=narrow)

    @staticmethod
    def in_order(combiner: Region, emit: Emitter) -> Folder:
        """Applies the combiner just as it is written."""
        elements = list(map(element_of, yielded(combiner)))
        return Folder(emit, lambda a, b: emit.call(combiner, [*a, *b]), elements)

    @staticmethod
    def _of_result(combiner: Region, k: int, operator: Monoid, emit: Emitter) -> Folder:
        """Folds result `k` of a combiner, which is `operator` on its own two arguments."""
        results = yielded(combiner)
        element = element_of(results[k])
        if operator is hlo.AddOp:
            return Folder.summing(element, emit)
        if operator is hlo.MultiplyOp and element.kind in Kind.INEXACT:
            return Folder.multiplying(element, emit)

        def combine(a: Scalars, b: Scalars) -> Scalars:
            unused = [emit.constant(0, element_of(result)) for result in results]
            left, right = ([*unused[:k], *own, *unused[k + 1 :]] for own in (a, b))
            return emit.call(combiner, [*left, *right], [results[k]])

        return Folder(emit, combine, [element], _identity(operator, element, emit))

    @staticmethod
    def summing(element: Element, emit: Emitter) -> Folder:
        wide = accumulator_of(element)

        def plus(a: Scalar, b: Scalar) -> Scalar:
            return a.apply(arith.AddfOp, b, fastmath=CONTRACT) if wide in (F32, F64) else add(a, b)

        return Folder(
            emit,
            lambda a, b: list(map(plus, a, b)),
            [wide],
            _identity(hlo.AddOp, wide, emit),
            lambda xs: [convert(xs[0], wide)],
            lambda xs: [convert(xs[0], element)],
        )

    @staticmethod
    def multiplying(element: Element, emit: Emitter) -> Folder:
        """Multiplies floats or complex numbers, and sums their exponents apart."""
        wide = accumulator_of(element)
        one = _identity(hlo.MultiplyOp, wide, emit)
        return Folder(
            emit,
            scaled.times,
            [wide, S64],
            one and [*one, emit.constant(0, S64)],
            lambda xs: scaled.split(convert(xs[0], wide)),
            lambda xs: [convert(scaled.join(*xs), element)],
        )

    @staticmethod
    def side_by_side(folders: Sequence[Folder]) -> Folder:
        """The accumulators of several folds as those of one. It commutes only if all do."""

        def combine(a: Scalars, b: Scalars) -> Scalars:
            sides = zip(shares(folders, a), shares(folders, b), strict=True)
            return [value for (f, left), (_, right) in sides for value in f.combine(left, right)]

        accumulators = [element for folder in folders for element in folder.accumulators]
        identities = [identity for folder in folders for identity in folder.identities]
        commutes = len(identities) == len(accumulators)
        return Folder(folders[0].emit, combine, accumulators, identities if commutes else ())

    def along(
        self, stop: Bound, inits: Scalars, element: Callable[[Expr], Scalars], kind: str = "vector"
    ) -> Scalars:
        """Folds `element(0)` up to `element(stop - 1)` into `inits`."""
        emit, longest = self.emit, stop if isinstance(stop, int) else stop.high
        is_rounded = self.identities and any(e.kind in Kind.INEXACT for e in self.accumulators)
        size, lanes = emit.target.sum_block, self.lanes if kind == "vector" else 0

        def fold(stop: Stop, inits: Scalars, element: Callable[[Expr], Scalars]) -> Scalars:
            return emit.reduce(stop, inits, self.identities, element, self.combine, kind, 0, lanes)

        def block(number: Expr) -> Scalars:
            first = number * size
            return fold((size, stop - first), self.identities, lambda k: element(first + k))

        if not is_rounded or longest <= 2 * size:
            return fold(stop, inits, element)
        return self.along((stop + size - 1) // size, inits, block, "serial")

    def over(
        self, shape: Dims, inits: Scalars, source: Source, is_guarded: bool = False
    ) -> Scalars:
        """Folds a box of steps in row-major order. An element counts only where its guards hold."""
        emit, nothing = self.emit, self.identities

        def absorb(so_far: Scalars, step: Index) -> Scalars:
            guards, element = source(step)
            return emit.choose(guards, lambda: self.combine(so_far, element()), lambda: so_far)

        def padded(step: Index) -> Scalars:
            guards, element = source(step)
            return emit.choose(guards, element, lambda: nothing)

        def nest(outer: Index, so_far: Scalars) -> Scalars:
            rest = shape[len(outer) :]
            count = math.prod(rest)
            if count <= (UNROLLED_STEPS if not outer else 4):
                for step in product(*map(range, rest)):
                    so_far = absorb(so_far, (*outer, *map(Expr, step)))
                return so_far
            is_flat = len(rest) == 1 or (rest[-1] < 32 and not is_guarded)
            if not nothing and (is_guarded or not is_flat):
                return emit.fold(rest[0], so_far, lambda k, carried: nest((*outer, k), carried))
            if is_flat:
                return self.along(count, so_far, lambda k: padded((*outer, *delinearize(k, rest))))
            return self.along(rest[0], so_far, lambda k: nest((*outer, k), nothing), "serial")

        return nest((), inits)
