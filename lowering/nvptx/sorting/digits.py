"""What the radix sort moves from pass to pass, and the digits that it reads from that."""

from collections.abc import Iterable
from itertools import accumulate

from xhlo.analysis.fusion import Fusion
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32, Element, unsigned
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.scalar.values import Scalar, Scalars, where

WIDEST_ITEM = 16
"""Bytes. Beyond that, results are fetched by their positions at the end."""


class Items:
    """An item stands for a record: it has the keys, and what the results are made from.

    The fields of a record are numbered like the operands, and its position in the row comes last.
    The keys travel as integer codes, unless it takes fewer bytes to make those anew in each pass:
    the items of `sort(x)` are `[x]`, and those of `argsort(x)` are `[code, iota]`.
    """

    def __init__(self, fusion: Fusion) -> None:
        (self.op,), self.rows = fusion.anchors, SortedRows.of(fusion)
        self.outputs, self.position = fusion.outputs, len(self.op.operands)
        self.record = [*self.rows.elements[: self.position], S32]
        wanted = set(map(self.op.results.index, self.outputs))
        self._carry(wanted)
        if _bytes(self.elements) > WIDEST_ITEM:
            self._carry({self.position})

    @staticmethod
    def suit(rows: SortedRows) -> bool:
        return bool(rows.order.keys) and rows.length < 1 << 30

    def _carry(self, wanted: set[int]) -> None:
        sources = self.rows.order.fields
        is_coded = _bytes(self.rows.coded) <= _bytes(self.record[k] for k in sources - wanted)
        self.coded = self.rows.coded if is_coded else ()
        self.fields = sorted(wanted if is_coded else wanted | sources)
        self.elements = [*self.coded, *(self.record[k] for k in self.fields)]

    def digits(self, bits: int) -> list[int]:
        """How many each key has."""
        return [ceil_div(key.bits, bits) for key in self.rows.order.keys]

    def _index(self, row: Expr, i: Expr) -> Index:
        return self.rows.index(delinearize(row, self.rows.grid), i)

    def _field(self, kernel: GpuKernel, k: int, row: Expr, i: Expr) -> Scalar:
        if k == self.position:
            return kernel.integer(i)
        return kernel[self.op.operands[k], self._index(row, i)]

    def _encode(self, kernel: GpuKernel, known: dict[int, Scalar]) -> Scalars:
        """Codes whose bits, read as unsigned, rise along the order."""
        order, elements = self.rows.order, enumerate(self.record[: self.position])
        record = [known[k] if k in known else kernel.constant(0, x) for k, x in elements]
        codes = zip(order.keys, order.codes(kernel, record), strict=True)
        return [code + (1 << key.bits - 1) for key, code in codes]

    def read(self, kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        """The item of a record of the operands."""
        fields = [self._field(kernel, k, row, i) for k in self.fields]
        if not self.coded:
            return fields
        sources = {k: self._field(kernel, k, row, i) for k in self.rows.order.fields}
        return [*self._encode(kernel, sources), *fields]

    def write(self, kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        """Stores the results for the item that comes at place `i` of a sorted row."""
        fields = dict(zip(self.fields, item[len(self.coded) :], strict=True))
        with kernel.below(i, self.rows.kept) as i:
            for result in self.outputs:
                if (k := self.op.results.index(result)) not in fields:
                    source = kernel.within(fields[self.position], self.rows.length)
                    fields[k] = self._field(kernel, k, row, source)
                kernel.store(fields[k], kernel.output_like(result), self._index(row, i))

    def digit(self, kernel: GpuKernel, item: Scalars, number: Scalar, bits: int) -> Scalar:
        """Digit 0 is the least significant one of the last key."""
        codes = item[: len(self.coded)]
        codes = codes or self._encode(kernel, dict(zip(self.fields, item, strict=True)))
        firsts = accumulate(reversed(self.digits(bits)), initial=0)
        digit = number.like(0)
        for first, key, code in zip(firsts, self.rows.order.keys[::-1], codes[::-1], strict=False):
            natural = code.bitcast(unsigned(code.element.bits))
            shift = ((number - first) * bits).maximum(0).minimum(key.bits - 1)
            own = (natural >> shift.cast(natural.element)).cast(S32)
            digit = where(number >= first, own, digit) if first else own
        return digit & (1 << bits) - 1


def _bytes(elements: Iterable[Element]) -> int:
    return sum(element.size for element in elements)
