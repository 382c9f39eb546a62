"""Arrays that are zero but for a few windows, and how to add one to another array in place.

The array that is added to must hold no -0. Adding a zero of either sign then changes nothing, so
the zeros can be skipped, and windows of zeros can be added freely.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Computation, Tensor, concatenate
from xhlo.dialects.types.arrays import Dims, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import S64

WINDOW_COST = 32
"""Elements. Adding that many in vectors takes as long as reaching one window."""


@dataclass(frozen=True)
class Windows:
    """A stack of windows into an array that is viewed as `shape`.

    `values` has the dimensions of the stack and then those of a window. `starts` gives, for some
    dimensions of `shape`, where each window begins. One that begins below 0 is left out.
    """

    shape: Dims
    starts: dict[int, SSAValue]
    values: SSAValue
    combine: Computation | None = None
    """How windows that overlap are combined. None if they cannot."""

    @property
    def stack(self) -> Dims:
        return shape_of(self.values)[: rank_of(self.values) - len(self.shape)]

    @property
    def size(self) -> Dims:
        return shape_of(self.values)[len(self.stack) :]

    def read(self, array: Tensor) -> Tensor:
        builder, array = array.builder, array.reshape(self.shape)
        if not self.stack:
            return array.dynamic_slice(self._corner(builder), self.size)
        return builder.emit(
            hlo.GatherOp,
            array,
            self._vectors(builder),
            offset_dims=range(len(self.stack), rank_of(self.values)),
            start_index_map=list(self.starts),
            index_vector_dim=len(self.stack),
            slice_sizes=self.size,
        )[0]

    def write(self, array: Tensor, values: Tensor, combine: Computation | None = None) -> Tensor:
        """Without `combine`, the values must agree wherever windows overlap."""
        builder, view = array.builder, array.reshape(self.shape)
        if not self.stack:
            return view.dynamic_update_slice(values, self._corner(builder)).reshape(array.shape)
        return builder.emit(
            hlo.ScatterOp,
            view,
            self._vectors(builder),
            values,
            regions=[builder.region(combine or assign, [tensor((), array.element)] * 2)],
            update_window_dims=range(len(self.stack), rank_of(self.values)),
            scatter_dims_to_operand_dims=list(self.starts),
            index_vector_dim=len(self.stack),
        )[0].reshape(array.shape)

    def _corner(self, builder: Builder) -> list[Tensor]:
        zero = builder.constant(0, S64).value
        return [Tensor(builder, self.starts.get(d, zero)) for d in range(len(self.shape))]

    def _vectors(self, builder: Builder) -> Tensor:
        columns = [Tensor(builder, start)[..., None] for start in self.starts.values()]
        return concatenate(columns, -1)


@dataclass(frozen=True)
class Sum:
    """Zero plus each term in turn. With `steps`, each term stacks what that many steps add."""

    terms: tuple[Sparse, ...] = ()
    steps: int | None = None


Sparse: TypeAlias = Windows | Sum


def assign(old: Tensor, new: Tensor) -> Tensor:
    return new


def windows_of(sparse: Sparse) -> list[Windows]:
    if isinstance(sparse, Windows):
        return [sparse]
    return [windows for term in sparse.terms for windows in windows_of(term)]


def parts_of(sparse: Sparse) -> list[SSAValue]:
    """All the tensors that describe it."""
    return [part for each in windows_of(sparse) for part in (*each.starts.values(), each.values)]


def map_windows(sparse: Sparse, change: Callable[[Windows], Windows]) -> Sparse:
    if isinstance(sparse, Windows):
        return change(sparse)
    return replace(sparse, terms=tuple(map_windows(term, change) for term in sparse.terms))


def map_values(sparse: Sparse, builder: Builder, change: Callable[[Tensor], Tensor]) -> Sparse:
    return map_windows(sparse, lambda w: replace(w, values=change(Tensor(builder, w.values)).value))


def with_parts(sparse: Sparse, parts: Iterator[SSAValue]) -> Sparse:
    """The same form on other tensors, which come in the order of `parts_of`."""
    return map_windows(
        sparse,
        lambda each: replace(
            each, starts={d: next(parts) for d in each.starts}, values=next(parts)
        ),
    )


def may_overlap(sparse: Sparse) -> bool:
    if isinstance(sparse, Windows):
        return sparse.combine is not None
    return len(sparse.terms) * (sparse.steps or 1) > 1 or any(map(may_overlap, sparse.terms))


def cost_of(sparse: Sparse) -> int:
    """What `add` costs, as the size of a dense array that takes as long to add."""
    sizes = ((math.prod(each.stack), math.prod(each.size)) for each in windows_of(sparse))
    passes = 4 if may_overlap(sparse) else 2
    return passes * sum(count * (WINDOW_COST + size) for count, size in sizes)


def add(array: Tensor, sparse: Sparse) -> Tensor:
    """`array + sparse`, rounded as the dense sum is, by updates that touch only the windows.

    Windows that overlap must meet each other before they meet the array. So what the array holds
    there is set aside, they are summed in its place, and then it is added back.
    """
    if not may_overlap(sparse):
        return _add_in_turn(array, sparse)
    places = windows_of(sparse)
    saved = [windows.read(array) for windows in places]
    for windows, old in zip(places, saved, strict=True):
        array = windows.write(array, array.builder.constant(0, old.element, old.shape))
    array = _add_in_turn(array, sparse)
    sums = [old + windows.read(array) for windows, old in zip(places, saved, strict=True)]
    for windows, new in zip(places, sums, strict=True):
        array = windows.write(array, new)
    return array


def _add_in_turn(array: Tensor, sparse: Sparse) -> Tensor:
    """`array + sparse`, where no windows overlap or the array is zero in all of them."""
    builder = array.builder
    if isinstance(sparse, Windows):
        values = Tensor(builder, sparse.values)
        if sparse.combine:
            return sparse.write(array, values, sparse.combine)
        return sparse.write(array, sparse.read(array) + values)
    if sparse.steps is None:
        for k, term in enumerate(sparse.terms):
            array = add(array, term) if k else _add_in_turn(array, term)
        return array

    def step(i: Tensor, array: Tensor) -> Tensor:
        for term in sparse.terms:
            rows = (_row(Tensor(builder, part), i).value for part in parts_of(term))
            array = add(array, with_parts(term, rows))
        return array

    return builder.for_loop(sparse.steps, step, array)[0]


def _row(stack: Tensor, i: Tensor) -> Tensor:
    shape = stack.shape[1:]
    return stack.dynamic_slice([i, *[0] * len(shape)], (1, *shape)).reshape(shape)
