"""What a fold keeps its partial results in.

Sums and products of narrow floats are kept in f32. A product of floats also keeps its power of two
apart, as an integer, so that no grouping of its factors can overflow.
"""

from collections.abc import Sequence

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.reference.conversion import complex_from, convert, native
from xhlo.reference.elementwise import multiply
from xhlo.reference.meaning import Array, Computation


class Accumulators:
    """A list of them has one array for each result of the fold, and then the exponents."""

    def __init__(self, op: hlo.FoldOp, combiner: Computation) -> None:
        self.op, self.original, self.count = op, combiner, len(op.results)
        inexact = {
            k: operator
            for k, operator in enumerate(combiner.operators)
            if element_of(op.results[k]).kind in Kind.INEXACT
        }
        self.sums = [k for k, operator in inexact.items() if operator is hlo.AddOp]
        self.products = [k for k, operator in inexact.items() if operator is hlo.MultiplyOp]
        self.widened = self.sums + self.products
        self.combiner = Computation(self._combine) if self.widened else combiner

    def holding_each(self, operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """Those that hold the inputs, and those that hold the init values."""
        return self._holding(operands[: self.count]), self._holding(operands[self.count :])

    def _holding(self, arrays: Sequence[Array]) -> list[Array]:
        values = [native(x) if k in self.widened else x for k, x in enumerate(arrays)]
        for k in self.products:
            values[k], exponent = _split(values[k])
            values.append(exponent)
        return values

    def _combine(self, arrays: Sequence[Array]) -> list[Array]:
        a, b = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        totals = list(a)
        if len(self.widened) < self.count:
            totals[: self.count] = self.original.apply(self._narrowed(a) + self._narrowed(b))
        for k in self.sums:
            totals[k] = a[k] + b[k]
        for at, k in enumerate(self.products, self.count):
            totals[k], exponent = _split(multiply(a[k], b[k]))
            totals[at] = a[at] + b[at] + exponent
        return totals

    def _narrowed(self, totals: Sequence[Array]) -> list[Array]:
        return list(map(convert, totals, map(element_of, self.op.results)))

    def results(self, totals: Sequence[Array]) -> list[Array]:
        values = list(totals)
        for at, k in enumerate(self.products, self.count):
            values[k] = _scaled(totals[k], totals[at])
        return [np.broadcast_to(x, shape_of(self.op.results[0])) for x in self._narrowed(values)]


def _split(x: Array) -> tuple[Array, Array]:
    """A mantissa and an exponent. Of ordinary numbers, only the former is needed."""
    _, exponent = np.frexp(np.maximum(abs(x.real), abs(x.imag)))
    exponent = np.where(abs(exponent) < np.finfo(x.dtype).maxexp // 4, 0, exponent)
    return _scaled(x, -exponent), exponent.astype(np.int64)


def _scaled(x: Array, exponent: Array) -> Array:
    exponent = np.clip(exponent, -5000, 5000).astype(np.int32)
    if x.dtype.kind != "c":
        return np.asarray(np.ldexp(x, exponent))
    return complex_from(np.ldexp(x.real, exponent), np.ldexp(x.imag, exponent))
