"""The arrays and loops with which an algorithm on one matrix is written.

    for k in w.steps(0, n):
        for j in w.across(k + 1, n):
            a[k, j] -= a[k, k] * x[j]

Each `for` takes one turn in Python, which writes a loop of the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules.shared import Matrices
from xhlo.dialects.index import ZERO, Expr, Index, linearize
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import S32, Element, Kind
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.linalg.numbers import Number
from xhlo.lowering.scalar.builder import Bound
from xhlo.lowering.scalar.values import Scalar, Scalars, where

T = TypeVar("T", Scalar, Number)

Subscript: TypeAlias = Bound | tuple[Bound, ...]


def _index(subscript: Subscript) -> Index:
    return tuple(ZERO + i for i in (subscript if isinstance(subscript, tuple) else (subscript,)))


def _read_only(at: Index, value: object) -> None:
    raise AssertionError("this array is computed, not stored")


@dataclass(frozen=True)
class Array(Generic[T]):
    """A vector or a matrix, given by how an element is read and written."""

    shape: Dims
    get: Callable[[Index], T]
    set: Callable[[Index, T], None] = _read_only

    def __getitem__(self, at: Subscript) -> T:
        return self.get(_index(at))

    def __setitem__(self, at: Subscript, value: T) -> None:
        self.set(_index(at), value)

    def __len__(self) -> int:
        return self.shape[0]

    def view(self, shape: Dims, source: Callable[[Index], Sequence[Bound]]) -> Array[T]:
        """The array whose element `at` is this one's `source(at)`."""

        def store(at: Index, value: T) -> None:
            self[*source(at)] = value

        return Array(shape, lambda at: self[*source(at)], store)

    def corner(self, *shape: int) -> Array[T]:
        return replace(self, shape=shape)

    def transposed(self) -> Array[T]:
        return self.view(self.shape[::-1], lambda at: at[::-1])

    def reversed(self) -> Array[T]:
        """Along all dimensions."""
        ends = self.shape
        return self.view(ends, lambda at: [n - 1 - i for n, i in zip(ends, at, strict=True)])


Matrix: TypeAlias = Array[Number]
Reals: TypeAlias = Array[Scalar]


def conjugate(a: Matrix) -> Matrix:
    return Array(a.shape, lambda at: a[at].conjugate(), lambda at, x: a.set(at, x.conjugate()))


def adjoint(a: Matrix) -> Matrix:
    return conjugate(a.transposed())


@dataclass(frozen=True)
class Variable:
    """A scalar that loops and branches may change. It ends up in a register."""

    cell: Reals

    @property
    def value(self) -> Scalar:
        return self.cell[()]

    def set(self, value: Scalar) -> None:
        self.cell[()] = value


class Seat(NamedTuple):
    """Which of the matrices that share a buffer is ours. Those of a group lie interleaved."""

    lane: Expr
    lanes: int
    group: Expr = ZERO
    groups: int = 1


class Workspace:
    """`private` is the seat in a thread's own buffers, and `shared` that in the call's memory."""

    def __init__(
        self, kernel: Kernel, element: Element, schedule: Matrices, private: Seat, shared: Seat
    ) -> None:
        self.kernel, self.element, self.schedule = kernel, element, schedule
        self.private, self.shared, self.when = private, shared, kernel.when
        self._kind = "unrolled" if schedule.unrolled else "serial"

    def real(self, value: float) -> Scalar:
        return self.kernel.constant(value, self.element.part)

    def number(self, value: Scalar | float) -> Number:
        real = value if isinstance(value, Scalar) else self.real(value)
        return Number((real, self.real(0)) if self.element.kind is Kind.COMPLEX else (real,))

    def integer(self, value: Bound) -> Scalar:
        return self.kernel.integer(ZERO + value)

    def steps(self, start: Bound, stop: Bound, kind: str = "") -> Iterator[Expr]:
        if (ZERO + stop - start).high > 0:
            with self.kernel.loop(stop, kind or self._kind, start) as i:
                yield i

    def backwards(self, start: int, stop: int) -> Iterator[Expr]:
        return (stop - 1 - i for i in self.steps(0, stop - start))

    def across(self, start: Bound, stop: Bound) -> Iterator[Expr]:
        """Steps that are independent, and so may take the lanes if the batch does not."""
        if self.schedule.row_lanes == 1 or (ZERO + stop - start).high <= 1:
            yield from self.steps(start, stop)
        else:
            with self.kernel.loop(stop, "vector", start, self.schedule.row_lanes) as i:
                yield i

    def everywhere(self, shape: Dims) -> Iterator[Index]:
        if not shape:
            return iter([()])
        outer = self.steps if math.prod(shape[1:]) > 1 else self.across
        return ((i, *rest) for i in outer(0, shape[0]) for rest in self.everywhere(shape[1:]))

    def fold(
        self, start: Bound, stop: Bound, first: Scalars, step: Callable[[Expr, Scalars], Scalars]
    ) -> Scalars:
        runs = (ZERO + stop - start).high > 0
        return self.kernel.fold(stop, first, step, self._kind, start) if runs else first

    def sum(
        self, start: Bound, stop: Bound, first: Number, term: Callable[[Expr], Number]
    ) -> Number:
        def add(i: Expr, parts: Scalars) -> Scalars:
            return (Number((*parts,)) + term(i)).parts

        return Number((*self.fold(start, stop, first.parts, add),))

    def maximum(self, start: Bound, stop: Bound, size: Callable[[Expr], Scalar]) -> Scalar:
        """It is 0 of nothing, and NaN if any size is."""
        return self.fold(start, stop, [self.real(0)], lambda i, x: [x[0].maximum(size(i))])[0]

    def argmax(self, start: Expr, stop: int, size: Callable[[Expr], Scalar]) -> Scalar:
        """The first position of the largest."""

        def compare(i: Expr, best: Scalars) -> Scalars:
            wins = (rival := size(i)) > best[0]
            return where(wins, rival, best[0]), where(wins, self.integer(i), best[1])

        return self.fold(start + 1, stop, [size(start), self.integer(start)], compare)[1]

    def first_failure(self, count: int, fails: Callable[[Expr], Scalar]) -> Reals:
        """LAPACK's `info`: the first step that fails, counted from 1, or else 0."""

        def test(i: Expr, info: Scalars) -> Scalars:
            return [where(fails(count - 1 - i), self.integer(count - i), info[0])]

        return Array((), lambda _: self.fold(0, count, [self.kernel.constant(0, S32)], test)[0])

    def scalars(self, *shape: int, element: Element | None = None) -> Reals:
        """A new array, of reals by default."""
        kernel, element = self.kernel, element or self.element.part
        is_shared = self.schedule.in_memory and bool(shape)
        seat, spare = self.shared if is_shared else self.private, self.schedule.row_lanes - 1
        # Room for a whole vector after each row spares the rows' tails their masks.
        # With an odd pitch, a column is spread over all the sets of the cache.
        padded = (*shape[:-1], shape[-1] + spare * (shape[-1] > 1) | 1) if shape else ()
        count = (math.prod(padded) + spare) * seat.lanes
        if is_shared:
            buffer = kernel.output([count * seat.groups], element)
        else:
            buffer = self._own_buffer(count, element)

        def offset(at: Index) -> Expr:
            return seat.group * count + linearize(at, padded) * seat.lanes + seat.lane

        return Array(
            shape,
            lambda at: kernel.load(buffer, offset(at)),
            lambda at, value: kernel.store(value, buffer, offset(at)),
        )

    def _own_buffer(self, count: int, element: Element) -> SSAValue:
        kernel = self.kernel
        with kernel.inside(kernel.root, kernel.root.first_op):
            buffer = kernel.alloc(count, element)
        assert isinstance(buffer.owner, loop.AllocOp)
        buffer.owner.set(is_padded=True)
        return buffer

    def numbers(self, *shape: int) -> Matrix:
        """A new array. The parts of complex numbers lie apart."""
        planes = [self.scalars(*shape) for _ in self.number(0).parts]

        def store(at: Index, value: Number) -> None:
            for plane, part in zip(planes, value.parts, strict=True):
                plane[at] = part

        return Array(shape, lambda at: Number(tuple(plane[at] for plane in planes)), store)

    def variable(self, first: Scalar) -> Variable:
        variable = Variable(self.scalars(element=first.element))
        variable.set(first)
        return variable

    def assign(self, target: Array[T], source: Array[T]) -> Array[T]:
        """Fills the corner of `target` that `source` covers."""
        for at in self.everywhere(source.shape):
            target[at] = source[at]
        return target

    def copy(self, source: Matrix) -> Matrix:
        return self.assign(self.numbers(*source.shape), source)

    def identity(self, *shape: int) -> Reals:
        def element(at: Index) -> Scalar:
            return where(self.integer(at[0] - at[1]).eq(0), self.real(1), 0)

        return Array(shape, element)

    def as_numbers(self, reals: Reals) -> Matrix:
        return Array(reals.shape, lambda at: self.number(reals[at]))

    def exchange(self, a: Array[Any], i: Bound, b: Array[Any], k: Bound) -> None:
        """Exchanges row `i` of `a` with row `k` of `b`, or those elements of two vectors."""
        for at in self.everywhere(a.shape[1:]):
            a[i, *at], b[k, *at] = b[k, *at], a[i, *at]

    def bring_up(self, arrays: Sequence[Array[Any]], k: Expr, chosen: Scalar) -> None:
        """Exchanges row `k` of each array with a later one. Lanes choose different rows, and to
        offer them each in turn is quicker than to gather and scatter."""
        for i in self.steps(k + 1, len(arrays[0])):
            with self.when(chosen.eq(self.integer(i))):
                for a in arrays:
                    self.exchange(a, k, a, i)
