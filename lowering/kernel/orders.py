"""How records are ordered: by integer keys if a comparator can be read as that, else by calls.

A record is one element of each operand of a sort. A comparator has keys if it compares `f(a)` with
`f(b)` for any function `f` of one record, and breaks ties, if at all, in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import S32, S64, Element, Kind
from xhlo.lowering.elemental.arithmetic import compare, total_order_key
from xhlo.lowering.elemental.emitter import Emitter
from xhlo.lowering.scalar.values import Scalar, Scalars, where


class Key(NamedTuple):
    """A value that records are ordered by."""

    element: Element
    descends: bool = False
    is_total: bool = True
    """Whether -0 goes before +0."""

    @property
    def bits(self) -> int:
        is_widened = self.element.kind is Kind.FLOAT and self.element.bits < 16
        return 32 if is_widened else self.element.bits

    @property
    def integer(self) -> Element:
        return S32 if self.bits <= 32 else S64

    def encode(self, x: Scalar) -> Scalar:
        """A signed integer, in the range of `bits` bits, that rises along the order."""
        if x.element.kind is Kind.FLOAT:
            code = total_order_key(x).cast(self.integer)
            if not self.is_total:
                code = where(compare(x, x.like(0), "EQ"), 0, code)
        elif x.element.kind is Kind.SIGNED:
            code = x.cast(self.integer)
        else:
            code = x.cast(self.integer) - (1 << self.bits - 1)
        return ~code if self.descends else code


@dataclass(frozen=True)
class Order:
    """Orders records by `keys`, the first foremost, or with no comparator by their first value."""

    keys: Sequence[Key]
    comparator: Region | None = None
    sources: Sequence[SSAValue] = ()
    """The value in the comparator that each key is."""

    @staticmethod
    def of(comparator: Region) -> Order:
        found = _Reader(comparator).chain(yielded(comparator)[0])
        return Order([key for key, _ in found], comparator, [source for _, source in found])

    @property
    def fields(self) -> set[int]:
        """The positions in a record of the values that the keys are made from."""
        if self.comparator is None:
            return {0}
        block, needed = self.comparator.block, set(self.sources)
        for op in reversed(block.ops):
            if not needed.isdisjoint(op.results):
                needed.update(op.operands)
        return {argument.index // 2 for argument in block.args if argument in needed}

    def codes(self, emit: Emitter, record: Scalars) -> Scalars:
        """What `precedes` takes: the keys as integers or, if there are none, the record."""
        if not self.keys:
            return record
        if self.comparator is not None:
            record = emit.call(self.comparator, _paired(record, record), self.sources)
        return list(map(Key.encode, self.keys, record))

    def precedes(self, emit: Emitter, a: Scalars, b: Scalars) -> Scalar:
        if not self.keys:
            assert self.comparator is not None
            return emit.call(self.comparator, _paired(a, b))[0]
        is_less = a[-1] < b[-1]
        for x, y in zip(a[-2::-1], b[-2::-1], strict=True):
            is_less = (x < y) | (x.eq(y) & is_less)
        return is_less


def _paired(a: Scalars, b: Scalars) -> Scalars:
    return [value for pair in zip(a, b, strict=True) for value in pair]


_LEFT, _RIGHT = 1, 2


class _Reader:
    """Numbers a comparator's values so that `f(a)` and `f(b)` agree, and finds its keys by that."""

    def __init__(self, comparator: Region) -> None:
        arguments = comparator.block.args
        self.sides: dict[SSAValue, int] = {a: (_LEFT, _RIGHT)[a.index % 2] for a in arguments}
        """Which of the two records each value depends on."""
        self.forms: dict[SSAValue, Hashable] = {a: -1 - a.index // 2 for a in arguments}
        numbers: dict[Hashable, int] = {}
        for op in comparator.block.ops:
            sides = _LEFT | _RIGHT if op.regions else 0
            for operand in op.operands:
                sides |= self.sides.get(operand, 0)
            operands = tuple(self.forms.get(operand, operand) for operand in op.operands)
            form = type(op), operands, op.result_types, frozenset(op.properties.items())
            for result in op.results:
                self.sides[result] = sides
                self.forms[result] = numbers.setdefault((form, result.index), len(numbers))

    def chain(self, test: SSAValue) -> list[tuple[Key, SSAValue]]:
        """The keys by which `test` tells whether one record precedes the other; all or none."""
        found: list[tuple[Key, SSAValue]] = []
        while (last := self._key(test)) is None:
            for first, tie, direction, rest in self._tie_breaks(test):
                key = self._key(first)
                if key and self._is_test(tie, direction, *key):
                    found.append(key)
                    test = rest
                    break
            else:
                return []
        return [*found, last]

    def _tie_breaks(self, test: SSAValue) -> list[tuple[SSAValue, SSAValue, str, SSAValue]]:
        """The ways to read `test` as a first test, a check for a tie, and what decides ties."""
        op = test.owner
        if isinstance(op, hlo.SelectOp):
            tie, yes, no = op.operands
            return [(no, tie, "EQ", yes), (yes, tie, "NE", no)]
        if not isinstance(op, hlo.OrOp):
            return []
        return [
            (first, tie, "EQ", rest)
            for first, other in (op.operands, op.operands[::-1])
            if isinstance(both := other.owner, hlo.AndOp)
            for tie, rest in (both.operands, both.operands[::-1])
        ]

    def _mirrored(self, test: SSAValue) -> hlo.CompareOp | None:
        op = test.owner
        if not isinstance(op, hlo.CompareOp) or element_of(op.lhs).kind is Kind.COMPLEX:
            return None
        is_split = {self.sides.get(op.lhs), self.sides.get(op.rhs)} == {_LEFT, _RIGHT}
        return op if is_split and self.forms[op.lhs] == self.forms[op.rhs] else None

    def _key(self, test: SSAValue) -> tuple[Key, SSAValue] | None:
        if (op := self._mirrored(test)) is None or op.direction not in ("LT", "GT"):
            return None
        descends = (op.direction == "GT") == (self.sides[op.lhs] == _LEFT)
        return Key(element_of(op.lhs), descends, op.total_order), op.lhs

    def _is_test(self, test: SSAValue, direction: str, key: Key, source: SSAValue) -> bool:
        op = self._mirrored(test)
        return (
            op is not None
            and (op.direction, self.forms[op.lhs]) == (direction, self.forms[source])
            and (op.total_order == key.is_total or key.element.kind is not Kind.FLOAT)
        )
