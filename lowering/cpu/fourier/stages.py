"""Translates the steps that a vector of transforms goes through while it is in cache."""

from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import S64
from xhlo.dialects.types.limits import MAX_BYTES
from xhlo.lowering.cpu.fourier.butterflies import Point, butterfly, turned
from xhlo.lowering.llvm.functions import heading, parameters_for
from xhlo.lowering.llvm.text import Function
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.scalar.builder import ScalarBuilder
from xhlo.lowering.scalar.values import Scalar, Scalars, where

RULES = Rules()

AT_ONCE = 3
"""Pairs of results that an odd butterfly sums side by side. Each takes four registers."""


class Points(NamedTuple):
    """Complex numbers in an array that is [point, part, lane] from the `origin` on."""

    emit: ScalarBuilder
    array: SSAValue
    origin: Expr = ZERO
    lanes: int = 1

    def each_lane(self) -> AbstractContextManager[Expr]:
        return self.emit.loop(self.lanes, "vector", lanes=self.lanes)

    def _places(self, k: Expr | int, lane: Expr) -> list[Expr]:
        return [self.origin + (k * 2 + part) * self.lanes + lane for part in (0, 1)]

    def load(self, k: Expr | int, lane: Expr = ZERO) -> Point:
        return Point(*(self.emit.load(self.array, at) for at in self._places(k, lane)))

    def load_real(self, k: Expr, lane: Expr) -> Point:
        """Of reals that lie two to a point. Adding the -0 that it gets as a part takes no code."""
        real = self.emit.load(self.array, self.origin + k * self.lanes + lane)
        return Point(real, real.like(-0.0))

    def store_real(self, x: Scalar, k: Expr | int) -> None:
        self.emit.store(x, self.array, self.origin + k * self.lanes)

    def store(self, z: Point, k: Expr | int, lane: Expr = ZERO) -> None:
        for part, at in zip((z.real, z.imag), self._places(k, lane), strict=True):
            self.emit.store(part, self.array, at)


@RULES.of(loop.ButterfliesOp, loop.OddButterfliesOp, loop.MixOp, loop.TangleOp)
def call(op: loop.FourierStepOp, t: Translator) -> None:
    """Writes the op's function at its first call."""
    pointers, sizes = map(t.address, op.inputs, op.index), op.index[len(op.inputs) :]
    arguments = [*pointers, *(t.evaluate(size, "i64") for size in sizes)]
    form = op.name.removeprefix("loop."), element_of(op.source), *op.settings.values()
    if (name := "_".join(map(str, form))) not in t.unit.module.parts:
        parameters = parameters_for(arguments)
        code = Function(t.unit.module, name, heading("void", name, parameters) + " noinline")
        t.callee(code).run(_body(op, len(sizes)), parameters)
        code.line("ret void")
    t.code.call("void", 0, name, arguments)


def _body(op: loop.FourierStepOp, count: int) -> Region:
    block = Block(arg_types=[*(array.type for array in op.inputs), *[i64] * count])
    emit = ScalarBuilder(block)
    source, target = (Points(emit, array, ZERO, op.lanes) for array in block.args[:2])
    table, sizes = Points(emit, block.args[2]), [Scalar(emit, n, S64) for n in block.args[-count:]]
    if isinstance(op, loop.ButterfliesOp):
        _butterflies(source, target, table, op, *sizes)
    elif isinstance(op, loop.OddButterfliesOp):
        _odd_butterflies(source, target, table, *sizes)
    elif isinstance(op, loop.MixOp):
        _mix(source, target, table, block.args[3], *sizes)
    else:
        _tangle(source, target, table, *sizes)
    emit.insert(loop.YieldOp.make())
    return Region(block)


def _butterflies(
    source: Points,
    target: Points,
    roots: Points,
    op: loop.ButterfliesOp,
    length: Scalar,
    abreast: Scalar,
) -> None:
    """Cuts each transform into `radix` shorter ones, which then lie abreast."""
    emit, width, gap = source.emit, _term(abreast), _term(length * abreast)
    kept, load = (op.radix // 2 + 1, source.load_real) if op.is_real else (op.radix, source.load)
    with emit.loop(_term(length)) as j:
        first = _term(emit.integer(j) * abreast)
        turns = [roots.load(first * q) for q in range(1, kept)]
        with emit.loop(width) as k, source.each_lane() as lane:
            y = butterfly([load(first + k + gap * p, lane) for p in range(op.radix)])
            for q, z in enumerate([y[0], *map(Point.__mul__, y[1:], turns)]):
                target.store(z, first * kept + k + width * q, lane)


def _odd_butterflies(
    source: Points, target: Points, roots: Points, length: Scalar, abreast: Scalar, radix: Scalar
) -> None:
    """The formulas of `butterfly` as loops, so that one function serves all large radices."""
    emit, gap, half = source.emit, length * abreast, radix >> 1
    pairs = _term(half)

    def at(step: Expr) -> Scalar:
        return emit.integer(step).cast(S64)

    def pair_up(start: Scalar) -> None:
        with emit.loop(pairs) as p:
            low, high = (_term(start + gap * i) for i in (at(p) + 1, radix - 1 - at(p)))
            with source.each_lane() as lane:
                a, b = source.load(low, lane), source.load(high, lane)
                source.store(a + b, low, lane)
                source.store(a - b, high, lane)

    def add_pair(start: Scalar, rows: list[Expr], lane: Expr, p: Expr, sums: Scalars) -> Scalars:
        low, high = (_term(start + gap * i) for i in (at(p) + 1, radix - 1 - at(p)))
        even, odd, following = source.load(low, lane), source.load(high, lane), list[Point]()
        for row, (a, b) in zip(rows, _pairs(sums), strict=True):
            root = roots.load(row + p)
            following += a.plus_scaled(even, root.real), b.plus_scaled(odd, -root.imag)
        return [part for z in following for part in (z.real, z.imag)]

    with emit.loop(_term(length)) as j, emit.loop(_term(abreast)) as k:
        first = at(j) * abreast
        pair_up(start := first + at(k))
        with emit.loop(_term(half / AT_ONCE + 1)) as block:
            qs = [(at(block) * AT_ONCE + i).minimum(half) for i in range(AT_ONCE)]
            rows = [_term(gap * radix + q * half) for q in qs]
            results = [(q, where(q.eq(0), 0, radix - q)) for q in qs]
            with source.each_lane() as lane:
                x = source.load(_term(start), lane)
                sums = [x.real, x.imag, x.real.like(0), x.real.like(0)] * AT_ONCE
                sums = emit.fold(pairs, sums, partial(add_pair, start, rows, lane))
                for pair, both in zip(_pairs(sums), results, strict=True):
                    for z, q in zip(turned(*pair), both, strict=True):
                        place = _term(first * radix + at(k) + abreast * q)
                        target.store(z * roots.load(_term(first * q)), place, lane)


def _pairs(parts: Scalars) -> list[tuple[Point, Point]]:
    points = list(map(Point, parts[::2], parts[1::2]))
    return list(zip(points[::2], points[1::2], strict=True))


def _mix(source: Points, target: Points, table: Points, places: SSAValue, count: Scalar) -> None:
    emit = source.emit
    with emit.loop(_term(count)) as k:
        own, other = (_term(emit.load(places, k * 2 + i)) for i in (0, 1))
        _combine(source, target, table, k, own, other)


def _tangle(source: Points, target: Points, table: Points, length: Scalar) -> None:
    last = _term(length)
    with source.emit.loop(last + 1) as k:
        _combine(source, target, table, k, k, last - k)


def _combine(
    source: Points, target: Points, table: Points, k: Expr, own: Expr, other: Expr
) -> None:
    with source.each_lane() as lane:
        a, b = source.load(own, lane), source.load(other, lane).conjugate()
        target.store(a * table.load(k * 2) + b * table.load(k * 2 + 1), k, lane)


def _term(size: Scalar) -> Expr:
    return size.builder.bound(size, 0, MAX_BYTES)
