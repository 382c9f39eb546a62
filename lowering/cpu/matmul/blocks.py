"""The blocks into which the loops of a product are cut."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

from xhlo.analysis.contraction import Axes, Moves
from xhlo.dialects.index import ZERO, Expr, Guard, Index, Var, delinearize, linearize
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, round_up
from xhlo.lowering.cpu.spread import Span, least
from xhlo.lowering.scalar.builder import ScalarBuilder, Scalars


def digits(emit: ScalarBuilder, number: Expr, counts: Sequence[int]) -> Index:
    """As `delinearize`, but it divides here, and not in each loop that uses the digits."""
    return tuple(
        digit
        if all(isinstance(atom, Var) for atom in digit.terms)
        else emit.bound(emit.integer(digit), digit.low, digit.high)
        for digit in delinearize(number, counts)
    )


class Blocking:
    """Cuts loops into boxes: one step of those before `cut`, `chunk` of that, and all after it."""

    def __init__(self, axes: Axes, cut: int, chunk: int) -> None:
        self.axes, self.cut = axes, cut
        self.box: Dims = chunk, *axes.shape[cut + 1 :]
        """The last along the cut may be shorter."""
        self.grid: Dims = *axes.shape[:cut], ceil_div(axes.shape[cut], chunk)
        self.size, self.blocks = math.prod(self.box), math.prod(self.grid)

    @staticmethod
    @lru_cache(maxsize=256)  # A chooser asks for the same few again and again.
    def even(axes: Axes, limit: int, multiple: int = 1, is_run: bool = False) -> Blocking:
        """Even blocks of at most `limit` points, and a whole `multiple` of them if that can be.

        With `is_run`, a block stays within the innermost loop.
        """
        cut, inner = len(axes.shape) - 1, 1
        while cut > axes.single and not is_run and inner * axes.shape[cut] <= limit:
            cut, inner = cut - 1, inner * axes.shape[cut]
        extent, most = axes.shape[cut], max(limit // inner, 1)
        grain = multiple // math.gcd(multiple, inner)
        grain = grain if grain <= most else 1
        blocks = 1 if extent <= most else ceil_div(extent, most // grain * grain)
        return Blocking(axes, cut, min(round_up(ceil_div(extent, blocks), grain), extent))

    @staticmethod
    def in_groups(axes: Axes, group: int, size: int) -> Blocking:
        """Blocks of exactly this size, but for the last of each `group` of points."""
        return Blocking(Axes(axes.members, (axes.size // group, group)), 1, min(size, group))

    def is_ragged(self, multiple: int) -> bool:
        return self.padded(multiple) != self.axes.size

    def whole_vectors(self, lanes: int) -> int:
        """The most vectors, up to four, into whose groups every run of every block divides."""
        lengths = math.gcd(self.box[-1], self.axes.shape[-1]) if len(self.box) == 1 else 1
        return next((k for k in (4, 3, 2) if lengths % (k * lanes) == 0), 1)

    def padded(self, multiple: int) -> int:
        """The points in all, once each block is rounded up to a `multiple`."""
        whole, left = divmod(math.prod(self.axes.shape[self.cut :]), self.size)
        along_cut = whole * round_up(self.size, multiple) + round_up(left, multiple)
        return math.prod(self.axes.shape[: self.cut]) * along_cut


class Place(NamedTuple):
    """A point of a block."""

    position: Expr
    """Counted from the block's first."""
    moves: Moves


class Run(NamedTuple):
    """An innermost loop that is yet to be written."""

    span: Span
    place: Callable[[Expr], Place]
    longest: int


class Block:
    """One box of a blocking, in code that is being written."""

    def __init__(self, emit: ScalarBuilder, blocking: Blocking, number: Expr) -> None:
        self.emit, self.blocking, self.number = emit, blocking, number
        *self.outer, piece = digits(emit, number, blocking.grid)
        chunk, *inner = blocking.box
        self.start, end = piece * chunk, blocking.axes.shape[blocking.cut]
        self.spans = [Span(self.start, (self.start + chunk, end)), *(Span(0, (n,)) for n in inner)]
        self.length = Expr(blocking.size), (end - self.start) * math.prod(inner)
        """The lesser counts."""

    def _at(self, *index: Expr) -> Place:
        position = linearize((index[0] - self.start, *index[1:]), self.blocking.box)
        return Place(position, self.blocking.axes.moves((*self.outer, *index)))

    def nth(self, position: Expr, first: Expr = ZERO) -> Place:
        """The point that many after the `first`."""
        leading, *rest = delinearize(first + position, self.blocking.box)
        return Place(first + position, self._at(self.start + leading, *rest).moves)

    def _last_run(self, outer: Sequence[Expr]) -> Run:
        return Run(self.spans[-1], partial(self._at, *outer), self.blocking.box[-1])

    def _flat_run(self) -> Run:
        return Run(Span(0, self.length), self.nth, self.blocking.size)

    def run(self, first: Expr, size: int, is_whole: bool = False) -> Run:
        """One loop over the `size` points from the `first` on, as far as the block goes."""
        is_whole = is_whole or not self.blocking.is_ragged(size)
        ends = () if is_whole else (length - first for length in self.length)
        return Run(Span(0, (size, *ends)), partial(self.nth, first=first), size)

    def holds(self, position: Expr) -> list[Guard]:
        slacks = (length - 1 - position for length in self.length)
        return [Guard(slack, 0, max(slack.high, 0)) for slack in slacks]

    def nearest(self, position: Expr, multiple: int) -> Place:
        """The point at a position below the length rounded up to `multiple`, or else the last."""
        if not self.blocking.is_ragged(multiple):
            return self.nth(position)
        return self.nth(least(self.emit, position, *(length - 1 for length in self.length)))

    def count(self) -> Expr:
        return least(self.emit, *self.length)

    @contextmanager
    def groups(self, size: int) -> Generator[Expr]:
        """Loops over the groups of `size` points that cover the block, by their first positions."""
        with self.emit.loop(Span(0, self.length).tiles(size)) as number:
            yield number * size

    @contextmanager
    def runs(self, is_flat: bool = False) -> Generator[Run]:
        """All loops over the points but the innermost."""
        if is_flat and len(self.spans) > 1:
            yield self._flat_run()
            return
        outer = self.spans[:-1]
        with ExitStack() as loops:
            index = [loops.enter_context(self.emit.loop(s.stops, start=s.start)) for s in outer]
            yield self._last_run(index)

    @contextmanager
    def each(self, lanes: int = 0) -> Generator[Place]:
        """Loops over the points. With `lanes`, the innermost loop is a vector one.

        It takes several vectors at a time if that leaves no tail, so that their latencies overlap.
        """
        if lanes and (size := self.blocking.whole_vectors(lanes) * lanes) > lanes:
            with (
                self.groups(size) as first,
                self.emit.loop(size, "vector", lanes=power_of_two_above(size)) as i,
            ):
                yield self.nth(i, first)
            return
        kind = "vector" if lanes else "serial"
        with self.runs() as (span, at, _), self.emit.loop(span.stops, kind, span.start, lanes) as i:
            yield at(i)

    def fold(
        self, first: Scalars, fold_run: Callable[[Run, Scalars], Scalars], is_flat: bool
    ) -> Scalars:
        """Carries values over the box, in nested loops or in one."""
        if is_flat:
            return fold_run(self._flat_run(), first)

        def nest(outer: Index, so_far: Scalars) -> Scalars:
            span = self.spans[len(outer)]
            if len(outer) == len(self.spans) - 1:
                return fold_run(self._last_run(outer), so_far)
            return self.emit.fold(
                span.stops, so_far, lambda i, more: nest((*outer, i), more), span.kind, span.start
            )

        return nest((), first)
