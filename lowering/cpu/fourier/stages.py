"""Translates the steps that a vector of transforms goes through while it is in cache."""

from contextlib import AbstractContextManager
from typing import NamedTuple

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import S64
from xhlo.dialects.types.limits import MAX_BYTES
from xhlo.lowering.cpu.fourier.butterflies import Point, butterfly
from xhlo.lowering.llvm.functions import heading, parameters_for
from xhlo.lowering.llvm.text import Function
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.scalar.builder import ScalarBuilder
from xhlo.lowering.scalar.values import Scalar

RULES = Rules()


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

    def store(self, z: Point, k: Expr | int, lane: Expr = ZERO) -> None:
        for part, at in zip((z.real, z.imag), self._places(k, lane), strict=True):
            self.emit.store(part, self.array, at)


@RULES.of(loop.ButterfliesOp, loop.TangleOp)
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
    table, sizes = Points(emit, block.args[2]), [Scalar(emit, n, S64) for n in block.args[3:]]
    if isinstance(op, loop.ButterfliesOp):
        _butterflies(source, target, table, op.radix, *sizes)
    else:
        _tangle(source, target, table, *sizes)
    emit.insert(loop.YieldOp.make())
    return Region(block)


def _butterflies(
    source: Points, target: Points, roots: Points, radix: int, length: Scalar, abreast: Scalar
) -> None:
    """Cuts each transform into `radix` shorter ones, which then lie abreast."""
    emit, width, gap = source.emit, _term(abreast), _term(length * abreast)
    with emit.loop(_term(length)) as j:
        first = _term(emit.integer(j) * abreast)
        turns = [roots.load(first * q) for q in range(1, radix)]
        with emit.loop(width) as k, source.each_lane() as lane:
            y = butterfly([source.load(first + k + gap * p, lane) for p in range(radix)])
            for q, z in enumerate([y[0], *map(Point.__mul__, y[1:], turns)]):
                target.store(z, first * radix + k + width * q, lane)


def _tangle(source: Points, target: Points, table: Points, length: Scalar) -> None:
    last = _term(length)
    with source.emit.loop(last + 1) as k, source.each_lane() as lane:
        a, b = source.load(k, lane), source.load(last - k, lane)
        z = a * table.load(k * 2) + Point(b.real, -b.imag) * table.load(k * 2 + 1)
        target.store(z, k, lane)


def _term(size: Scalar) -> Expr:
    return size.builder.bound(size, 0, MAX_BYTES)
