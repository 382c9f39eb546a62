"""Writes scalar code: constants, loops, branches and memory accesses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import FloatAttr, FloatData, IndexType, IntAttr, IntegerAttr, IntegerType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, Guard, Index, linearize, variable
from xhlo.dialects.ir.search import OpT
from xhlo.dialects.ir.shortcuts import defaults_of, new_op, unchecked
from xhlo.dialects.loop import scalar_type
from xhlo.dialects.types.arrays import buffer, element_of, shape_of
from xhlo.dialects.types.elements import F32, F64, PRED, S32, S64, Element, Kind, unsigned
from xhlo.lowering.scalar.values import OpClass, Scalar, Scalars, make_complex

Bound: TypeAlias = Expr | int
Stop: TypeAlias = Bound | tuple[Bound, ...]
"""Where a loop ends. Of several bounds, the least counts."""

INDEX = IndexType()


def fits_32_bits(expr: Expr) -> bool:
    return expr.low >= -(1 << 31) and expr.high < 1 << 31


def _bounds(start: Bound, stop: Stop) -> list[Expr]:
    bounds = (start, *stop) if isinstance(stop, tuple) else (start, stop)
    start, *stops = [Expr(bound) if isinstance(bound, int) else bound for bound in bounds]
    if len(stops) == 1:
        return [start, *stops]
    least = min(stops, key=lambda stop: stop.high)
    return [start, least, *(stop for stop in stops if (stop - least).low < 0)]


def _values(scalars: Scalars) -> list[SSAValue]:
    return [scalar.value for scalar in scalars]


def _types(scalars: Scalars) -> list[Attribute]:
    return [scalar.value.type for scalar in scalars]


def _number(element: Element, value: int | float) -> Attribute:
    """The value must be one that the element holds."""
    kind, data = (IntegerAttr, IntAttr) if isinstance(value, int) else (FloatAttr, FloatData)
    return unchecked(kind, value=unchecked(data, data=value), type=scalar_type(element))


class ScalarBuilder:
    """Inserts ops into `block`, before `before` or else at the end. Constants go atop `root`."""

    def __init__(self, root: Block, before: Operation | None = None) -> None:
        self.root = self.block = root
        self.before = None
        self._constants: dict[tuple[Element, Any], Scalar] = {}
        if before is not None:
            self.move_before(before)

    def move_before(self, op: Operation) -> None:
        assert op.parent is not None
        self.block, self.before = op.parent, op

    def insert(self, op: OpT) -> OpT:
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    @contextmanager
    def inside(self, block: Block, before: Operation | None = None) -> Generator[None]:
        outer = self.block, self.before
        self.block, self.before = block, before
        yield
        self.block, self.before = outer

    def wrap(self, values: Sequence[SSAValue], like: Scalars) -> list[Scalar]:
        return [Scalar(self, v, model.element) for v, model in zip(values, like, strict=True)]

    def scalar_op(
        self,
        op_class: OpClass,
        operands: Sequence[SSAValue],
        element: Element,
        properties: Mapping[str, Attribute],
    ) -> Scalar:
        op = new_op(
            op_class, operands, (scalar_type(element),), {**defaults_of(op_class), **properties}
        )
        return Scalar(self, self.insert(op).results[0], element)

    def constant(self, value: Any, element: Element) -> Scalar:
        """A Python or NumPy number, rounded or wrapped to `element`."""
        if element.kind in Kind.INEXACT:
            if type(value) is not element.dtype.type:
                with np.errstate(all="ignore"):
                    value = np.asarray(value).astype(element.dtype)
            key = element, value.tobytes()
        else:
            half = 1 << element.bits - 1
            value = (int(value) + half) % (2 * half) - half
            key = element, value
        if key not in self._constants:
            with self.inside(self.root, self.root.first_op):
                self._constants[key] = self._make_constant(value, element)
        return self._constants[key]

    def _make_constant(self, value: Any, element: Element) -> Scalar:
        if element.kind is Kind.COMPLEX:
            return make_complex(
                *(self._make_constant(x, element.part) for x in (value.real, value.imag))
            )
        if element.kind is not Kind.FLOAT:
            attribute = _number(element, value)
        elif element in (F32, F64) and not math.isnan(value):
            attribute = _number(element, float(value))
        else:
            # Only as bits do narrow floats and NaN payloads survive printing.
            pattern = int(value.view(f"u{element.size}"))
            bits = IntegerAttr(pattern, IntegerType(element.bits), truncate_bits=True)
            return self.scalar_op(
                arith.BitcastOp, self.insert(arith.ConstantOp(bits)).results, element, {}
            )
        return self.scalar_op(arith.ConstantOp, (), element, {"value": attribute})

    def integer(self, expr: Expr) -> Scalar:
        """The value of an index expression, as an s32 if its range allows and else as an s64."""
        element = S32 if fits_32_bits(expr) else S64
        if not expr.terms:
            return self.constant(expr.constant, element)
        return Scalar(
            self, self.insert(loop.IndexOp.at([expr], (), [element.type])).result, element
        )

    def bound(self, value: Scalar, low: int, high: int) -> Expr:
        """An integer as a term of an index. The caller promises that it lies in [low, high]."""
        value = value.cast(S32 if fits_32_bits(variable(None, low, high)) else S64)
        op = self.insert(loop.BoundOp.make([value.value], [INDEX], low=low, high=high))
        return variable(op.result, low, high)

    def alloc(self, count: int, element: Element, space: str = "private") -> SSAValue:
        return self.insert(loop.AllocOp.make((), [buffer([count], element)], space=space)).result

    def load(self, array: SSAValue, at: Index | Expr) -> Scalar:
        """The element at an index, or at a row-major position."""
        element = element_of(array)
        offset = at if isinstance(at, Expr) else linearize(at, shape_of(array))
        op = self.insert(loop.LoadOp.at([offset], [array], [scalar_type(element)]))
        return Scalar(self, op.result, element)

    def store(self, value: Scalar, array: SSAValue, at: Index | Expr) -> None:
        offset = at if isinstance(at, Expr) else linearize(at, shape_of(array))
        self.insert(loop.StoreOp.at([offset], [value.value, array]))

    def prefetch(self, array: SSAValue, offset: Expr) -> None:
        self.insert(loop.PrefetchOp.at([offset], [array]))

    def _fill(self, block: Block, body: Callable[[], Scalars]) -> Scalars:
        with self.inside(block):
            results = body()
            self.insert(loop.YieldOp.make(_values(results)))
        return results

    @contextmanager
    def loop(
        self, stop: Stop, kind: str = "serial", start: Bound = 0, lanes: int = 0
    ) -> Generator[Expr]:
        """`with b.loop(n, "vector") as i:`. A CPU loop of exactly one step leaves no op."""
        bounds = _bounds(start, stop)
        if kind not in ("block", "thread") and bounds[1:] == [bounds[0] + 1]:
            yield bounds[0]
            return
        block = Block(arg_types=[INDEX])
        op = self.insert(loop.ForOp.at(bounds, (), (), [Region(block)], kind=kind, lanes=lanes))
        with self.inside(block):
            yield variable(op.counter, *op.limits)
            self.insert(loop.YieldOp.make())

    def fold(
        self,
        stop: Stop,
        first: Scalars,
        step: Callable[[Expr, Scalars], Scalars],
        kind: str = "serial",
        start: Bound = 0,
    ) -> Scalars:
        """A loop that carries values: `step(i, carried)` gives the next ones."""
        bounds = _bounds(start, stop)
        if bounds[1:] == [bounds[0] + 1]:
            return step(bounds[0], first)
        block = Block(arg_types=[INDEX, *_types(first)])
        op = loop.ForOp.at(bounds, _values(first), _types(first), [Region(block)], kind=kind)
        counter = variable(self.insert(op).counter, *op.limits)
        self._fill(block, lambda: step(counter, self.wrap(block.args[1:], first)))
        return self.wrap(op.results, first)

    def reduce(
        self,
        stop: Stop,
        inits: Scalars,
        identities: Scalars,
        element: Callable[[Expr], Scalars],
        combine: Callable[[Scalars, Scalars], Scalars],
        kind: str = "vector",
        start: Bound = 0,
        lanes: int = 0,
    ) -> Scalars:
        """Folds `element(i)` into `inits`. Give identities only for a combiner that commutes."""
        bounds = _bounds(start, stop)
        if bounds[1:] == [bounds[0] + 1]:
            return combine(inits, element(bounds[0]))
        body, combiner = Block(arg_types=[INDEX]), Block(arg_types=_types(inits) * 2)
        operands, regions = _values([*inits, *identities]), [Region(body), Region(combiner)]
        op = loop.ReduceOp.at(bounds, operands, _types(inits), regions, kind=kind, lanes=lanes)
        counter = variable(self.insert(op).counter, *op.limits)
        self._fill(body, lambda: element(counter))
        pair = self.wrap(combiner.args, [*inits, *inits])
        self._fill(combiner, lambda: combine(pair[: len(inits)], pair[len(inits) :]))
        return self.wrap(op.results, inits)

    def scan(
        self,
        stop: Stop,
        inits: Scalars,
        element: Callable[[Expr], Scalars],
        combine: Callable[[Scalars, Scalars], Scalars],
        consume: Callable[[Expr, Scalars], object],
        start: Bound = 0,
    ) -> Scalars:
        """Folds `element(i)` into `inits` in vectors, and gives `consume` each result so far."""
        types, count = _types(inits), len(inits)
        blocks = [Block(arg_types=each) for each in ([INDEX], types * 2, [INDEX, *types])]
        regions, (body, combiner, consumer) = list(map(Region, blocks)), blocks
        op = loop.ScanOp.at(_bounds(start, stop), _values(inits), types, regions, kind="vector")
        counter = variable(self.insert(op).counter, *op.limits)
        self._fill(body, lambda: element(counter))
        pair = self.wrap(combiner.args, [*inits, *inits])
        self._fill(combiner, lambda: combine(pair[:count], pair[count:]))
        with self.inside(consumer):
            consume(variable(consumer.args[0], *op.limits), self.wrap(consumer.args[1:], inits))
            self.insert(loop.YieldOp.make())
        return self.wrap(op.results, inits)

    def repeat(
        self, first: Scalars, test: Callable[[Scalars], Scalar], step: Callable[[Scalars], Scalars]
    ) -> Scalars:
        """A `while` loop that carries values."""
        head, body = Block(arg_types=_types(first)), Block(arg_types=_types(first))
        op = self.insert(scf.WhileOp(_values(first), _types(first), Region(head), Region(body)))
        with self.inside(head):
            self.insert(scf.ConditionOp(test(self.wrap(head.args, first)).value, *head.args))
        with self.inside(body):
            self.insert(scf.YieldOp(*_values(step(self.wrap(body.args, first)))))
        return self.wrap(op.results, first)

    def holds(self, guards: Sequence[Guard]) -> Scalar:
        """Whether all the guards hold."""
        tests: list[Scalar] = []
        for expr, low, high in guards:
            if Guard(expr, low, high).never:
                return self.constant(False, PRED)
            if not Guard(expr, low, high).always:
                low, high = max(low, expr.low), min(high, expr.high)
                # A test that falls between groups of lanes is the same for all lanes of a group.
                group = math.gcd(low, high + 1, 16)
                if len((expr // group).variables()) < len(expr.variables()):
                    expr, low, high = expr // group, low // group, high // group
                value = self.integer(expr - low)
                tests.append(value.bitcast(unsigned(value.element.bits)) <= high - low)
        return functools.reduce(Scalar.__and__, tests) if tests else self.constant(True, PRED)

    def choose(
        self,
        condition: Scalar | Sequence[Guard],
        then: Callable[[], Scalars],
        otherwise: Callable[[], Scalars],
        hint: str = "",
    ) -> Scalars:
        """A branch with results. Guards that the ranges decide leave no branch."""
        if not isinstance(condition, Scalar):
            if any(guard.never for guard in condition):
                return otherwise()
            if all(guard.always for guard in condition):
                return then()
            condition = self.holds(condition)
        blocks = Block(), Block()
        results = self._fill(blocks[0], then)
        self._fill(blocks[1], otherwise)
        regions = [Region(block) for block in blocks]
        op = loop.IfOp.make([condition.value], _types(results), regions, hint=hint)
        return self.wrap(self.insert(op).results, results)

    @contextmanager
    def when(self, condition: Scalar | Sequence[Guard]) -> Generator[None]:
        """`with b.when(inside):`"""
        if not isinstance(condition, Scalar):
            if all(guard.always for guard in condition):
                yield
                return
            condition = self.holds(condition)
        then, otherwise = Block(), Block([loop.YieldOp.make()])
        self.insert(loop.IfOp.make([condition.value], (), [Region(then), Region(otherwise)]))
        with self.inside(then):
            yield
            self.insert(loop.YieldOp.make())

    @contextmanager
    def outlined(self) -> Generator[None]:
        """Around code, outside any vector loop, whose registers nothing else may compete for."""
        block = Block()
        self.insert(loop.OutlineOp.make((), (), [Region(block)]))
        with self.inside(block):
            yield
            self.insert(loop.YieldOp.make())
