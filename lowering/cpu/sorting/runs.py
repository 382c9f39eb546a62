"""Sorts a run of records that fits one thread's scratch: by rank, by digits or by merging."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xhlo.dialects.hlo.schedules.cpu import Method, Select, Sort
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, round_up
from xhlo.dialects.types.elements import S32, unsigned
from xhlo.lowering.cpu.counting import CountingSort
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.orders import Order
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.runs import Runs
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.scalar.values import Scalar, Scalars, where, where_each


class Digits:
    """The keys, cut into digits of up to `widest` bits. The least significant is number 0."""

    def __init__(self, order: Order, widest: int) -> None:
        self.keys = order.keys[::-1]
        self.bits = max(ceil_div(key.bits, ceil_div(key.bits, widest)) for key in self.keys)
        self.count = sum(ceil_div(key.bits, self.bits) for key in self.keys)

    def of(self, codes: Scalars, number: Scalar) -> Scalar:
        digit, first = None, 0
        for key, code in zip(self.keys, codes[::-1], strict=True):
            code = (code + (1 << key.bits - 1)).bitcast(unsigned(code.element.bits))
            shift = (number - first) * self.bits & code.element.bits - 1
            own = (code >> shift.cast(code.element)).cast(S32)
            digit = own if digit is None else where(number >= first, own, digit)
            first += ceil_div(key.bits, self.bits)
        assert digit is not None
        return digit & (1 << self.bits) - 1


@dataclass
class ScratchSort:
    """Room for `capacity` records twice over, as each pass moves them to the other half."""

    kernel: Kernel
    rows: SortedRows
    capacity: int
    schedule: Sort | Select

    def __post_init__(self) -> None:
        self.order = self.rows.order
        self.records = Records.scratch(self.kernel, 2 * self.capacity, self.rows.elements)

    def sort_from(self, row: Sequence[Expr], start: Expr, count: Expr) -> Expr:
        """Reads so many records of a row, and sorts them."""
        with self.kernel.loop(count, "vector") as i:
            self.records[i] = self.rows.read(self.kernel, row, start + i)
        return self.sort(count)

    def sort(self, count: Expr) -> Expr:
        """Sorts the records from position 0 on, and gives the position where they then start."""
        methods = {Method.RANK: self._by_rank, Method.RADIX: self._by_digits}
        return methods.get(self.schedule.method, self._by_merging)(count)

    def _codes(self, position: Expr) -> Scalars:
        return self.order.codes(self.kernel, self.records[position])

    def _move(self, counting: CountingSort, count: Expr, source: Expr) -> None:
        other = self.capacity - source
        counting.move(count, lambda i: self.records[source + i], self.records, other)

    def _by_rank(self, count: Expr) -> Expr:
        """A record's bucket is the number of those that precede it, and starts at that place."""
        kernel, capacity = self.kernel, self.capacity
        # The lanes past the end are wasted, but a ragged vector would cost more.
        run = min(power_of_two_above(capacity), 32)
        padded = round_up(capacity, run)
        codes = Records.scratch(kernel, padded, self.rows.coded)
        with kernel.loop(padded, "vector") as i:
            codes[i] = [kernel.constant(0, element) for element in self.rows.coded]
        with kernel.loop(count, "vector") as i:
            codes[i] = self._codes(i)

        def rank(i: Expr) -> Scalar:
            own = codes[i]

            def tally(j: Expr, so_far: Scalars) -> Scalars:
                return [so_far[0] + self.order.precedes(kernel, codes[j], own).cast(own[0].element)]

            return kernel.fold(count, [own[0].like(0)], tally)[0]

        counting = CountingSort(kernel, padded, padded, capacity)
        counting.label((count + run - 1) // run * run, rank)
        counting.start_at(kernel.integer)
        self._move(counting, count, ZERO)
        return Expr(capacity)

    def _by_digits(self, count: Expr) -> Expr:
        kernel, capacity = self.kernel, self.capacity
        digits = Digits(self.order, self.schedule.digit_bits)
        counting = CountingSort(kernel, capacity, 1 << digits.bits, capacity)

        def one_pass(number: Expr, origin: Scalars) -> Scalars:
            source, which = kernel.bound(origin[0], 0, capacity), kernel.integer(number)
            counting.label(count, lambda i: digits.of(self._codes(source + i), which))
            counting.count(count)
            differ = counting.size_of_first() < kernel.integer(count)
            with kernel.when(differ):
                counting.start_in_order()
                self._move(counting, count, source)
            return [where(differ, capacity - origin[0], origin[0])]

        return kernel.bound(kernel.fold(digits.count, [counting.zero], one_pass)[0], 0, capacity)

    def _by_merging(self, count: Expr) -> Expr:
        kernel, capacity = self.kernel, self.capacity
        levels = (capacity - 1).bit_length()
        with kernel.loop(levels) as level:
            source, target = level % 2 * capacity, (level + 1) % 2 * capacity
            merger = Merger(self.order, self.records, source, count)
            merger.merge(1 << kernel.integer(level), ZERO, count, self.records, target)
        return Expr(levels % 2 * capacity)


class Merger:
    """Merges neighbouring sorted runs among the `count` records from `origin` on.

    Positions are clamped and never trusted, so a comparator that is no order does no harm.
    """

    def __init__(self, order: Order, source: Records, origin: Expr, count: Expr) -> None:
        kernel = self.kernel = source.kernel
        self.order, self.source, self.origin = order, source, origin
        self.last = count.high - 1
        self.count = kernel.integer(count).cast(kernel.integer(Expr(4 * count.high)).element)

    def _at(self, position: Scalar) -> Scalars:
        position = position.minimum(self.count - 1)
        return self.source[self.origin + self.kernel.bound(position, 0, self.last)]

    def merge(self, width: Scalar, start: Expr, length: Expr, target: Records, to: Expr) -> None:
        """Writes `length` records of the result, from `start` on. `width` is a power of two."""
        kernel, width = self.kernel, width.cast(self.count.element)
        precedes = partial(self.order.precedes, kernel)

        def runs_at(k: Expr) -> tuple[Runs, Scalar]:
            position = kernel.integer(start + k).cast(width.element)
            return Runs.starting(position & -(2 * width), width, self.count), position

        def step(k: Expr, cursors: Scalars) -> Scalars:
            (first, middle, end), position = runs_at(k)
            i, j = where_each(position.eq(first), [first, middle], cursors)
            left, right = self._at(i), self._at(j)
            is_right = (j < end) & ((i >= middle) | precedes(right, left))
            target[to + start + k] = where_each(is_right, right, left)
            return [i + (~is_right).cast(i.element), j + is_right.cast(j.element)]

        cursors = [width, width]  # At the start of a pair, they are not looked at.
        if start.terms:
            runs, position = runs_at(ZERO)
            i = runs.split(position, lambda i, j: precedes(self._at(i), self._at(j)))
            cursors = [i, runs.middle + position - i]
        kernel.fold(length, cursors, step)
