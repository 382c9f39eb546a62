"""Patterns that update one row of a stack where it lies, as for the caches of a model's layers.

A row is what `stack[i]` or `stack[i, j]` gives. People take it out, update it, and put it back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import cast

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.ir.graph import home_of, yielded
from xhlo.dialects.types.arrays import Dims, count_of, rank_of, shape_of
from xhlo.dialects.types.elements import S64
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.bounds import bounds_of, counts_of, doubtful_starts
from xhlo.passes.simplify.positions import Start, assigns, clamped, start_of, starts_of
from xhlo.passes.simplify.undo import Update, undone_unless

MOST_SEARCHED = 512
"""Ops on a stack between the taking of a row and its return. It keeps the time linear."""


@dataclass
class UpdatedRow:
    """A row of a stack after updates of small parts of it."""

    taken: hlo.SliceOp | hlo.DynamicSliceOp
    updates: list[Update]
    counts: Dims
    """The leading dimensions of the stack, along which the row is chosen."""
    moved: list[Update] = field(default_factory=list[Update])
    """The updates of the stack that `update_in` has made."""

    @staticmethod
    def of(value: SSAValue, user: Operation) -> UpdatedRow | None:
        updates: list[Update] = []
        while isinstance(op := value.owner, Update | hlo.ReshapeOp) and op.parent is user.parent:
            if isinstance(op, Update):
                if len(op.results) > 1 or 2 * count_of(_new_part(op)) > count_of(value):
                    return None
                updates.insert(0, op)
            value = op.operands[0]
        if not (updates and isinstance(op, hlo.SliceOp | hlo.DynamicSliceOp) and count_of(value)):
            return None
        whole, part = shape_of(op.operand), shape_of(value)
        depth = max((d + 1 for d, size in enumerate(part) if size < whole[d]), default=0)
        is_row = depth and math.prod(part[:depth]) == 1
        return UpdatedRow(op, updates, whole[:depth]) if is_row else None

    @cached_property
    def position(self) -> list[Start]:
        return starts_of(self.taken)[: len(self.counts)]

    def lies_in(self, stack: SSAValue) -> bool:
        """Whether `stack` exists before the first update, and holds the row as it was taken."""
        if stack.type != self.taken.operand.type or not _precedes(stack, self.updates[0]):
            return False
        for _ in range(MOST_SEARCHED):
            if stack is self.taken.operand:
                return True
            op = stack.owner
            if not (isinstance(op, hlo.ReshapeOp) or (isinstance(op, Update) and self._misses(op))):
                return False
            stack = op.operands[op.results.index(stack)]
        return False

    def _misses(self, op: Update) -> bool:
        if shape_of(op.results[0])[: len(self.counts)] != self.counts:
            return False
        starts = starts_of(op) if isinstance(op, hlo.ScatterOp) else map(start_of, op.starts)
        places = zip(self.position, starts, _window(op), self.counts, strict=False)
        return any(
            isinstance(ours, int) and isinstance(start, int) and ours in range(count)
            and 0 <= start <= count - size and not start <= ours < start + size
            for ours, start, size, count in places
        )  # fmt: skip

    def update_in(self, stack: SSAValue) -> SSAValue:
        """Moves the updates onto the stack. Whoever read the row now reads it from there."""
        if _precedes(stack, self.taken):
            self.taken.operands[0] = stack
        for op in self.updates:
            builder, shape = Builder.before(op), shape_of(op.results[0])
            latest = stack.owner.operand if isinstance(stack.owner, hlo.ReshapeOp) else stack
            view = Tensor(builder, latest).reshape(*self.counts, *shape)
            window = (*[1] * len(self.counts), *_window(op))
            if isinstance(op, hlo.ScatterOp):
                view = _scatter_into_row(op, view, _corner(view, self.position, window))
            else:
                corner = _corner(view, self.position + starts_of(op), window)
                view = view.dynamic_update_slice(Tensor(builder, op.update).reshape(window), corner)
            assert isinstance(view.value.owner, Update)
            self.moved.append(view.value.owner)
            stack = view.reshape(shape_of(self.taken.operand)).value
            again = self.taken.clone({self.taken.operand: stack})
            op.results[0].replace_all_uses_with(builder.insert(again)[0].reshape(shape).value)
        return stack


def _corner(array: Tensor, starts: Sequence[Start], window: Dims) -> list[Tensor]:
    """The first few starts of a window, clamped, and all of one type."""
    corner: list[Tensor] = []
    for start, whole, part in zip(starts, array.shape, window, strict=False):
        if isinstance(start, SSAValue):
            (low, high), i = bounds_of(start), Tensor(array.builder, start).reshape()
            fits = low >= 0 and high <= whole - part
            corner.append(i.convert(S64) if fits else clamped(i, whole - part))
        else:
            corner.append(array.builder.constant(min(max(start or 0, 0), whole - part), S64))
    return corner


def _scatter_into_row(op: hlo.ScatterOp, stack: Tensor, position: Sequence[Tensor]) -> Tensor:
    builder, depth, along = stack.builder, len(position), op.index_vector_dim
    vectors = Tensor(builder, op.indices).convert(S64)
    vectors = vectors[..., None] if along == rank_of(op.indices) else vectors
    column = (*vectors.shape[:along], 1, *vectors.shape[along + 1 :])
    vectors = concatenate([*(start.broadcast(column) for start in position), vectors], along)

    def shifted(dims: Dims) -> list[int]:
        return [depth + d for d in dims]

    settings = op.settings | {
        "inserted_window_dims": [*range(depth), *shifted(op.inserted_window_dims)],
        "input_batching_dims": shifted(op.input_batching_dims),
        "scatter_dims_to_operand_dims": [*range(depth), *shifted(op.slices.indexed_dims)],
    }
    operands = stack, vectors, Tensor(builder, op.updates[0])
    return builder.emit(hlo.ScatterOp, *operands, regions=[op.combiner.clone()], **settings)[0]


def _new_part(op: Update) -> SSAValue:
    return op.updates[0] if isinstance(op, hlo.ScatterOp) else op.update


def _window(op: Update) -> Dims:
    return op.window if isinstance(op, hlo.ScatterOp) else shape_of(op.update)


def _precedes(value: SSAValue, op: Operation) -> bool:
    """Whether a value is defined before an op of its own block, or of one inside it."""
    owner = value.owner
    if (beside := home_of(value).find_ancestor_op_in_block(op)) is None:
        return False
    return not isinstance(owner, Operation) or _is_before(owner, beside)


def _is_before(first: Operation, second: Operation) -> bool:
    """Of two ops in a block. It walks on from both, so it takes only as long as they are apart."""
    a, b = first.next_op, second
    while a is not None and b is not None and a is not second and b is not first:
        a, b = a.next_op, b.next_op
    return a is not None and b is not first


def _put_back(op: Update) -> UpdatedRow | None:
    """The row that an update writes to the position which it was taken from."""
    row = UpdatedRow.of(_new_part(op), op)
    if not row or None in row.position or op.results[0].type != row.taken.operand.type:
        return None
    if starts_of(op)[: len(row.counts)] != row.position or _window(op) != shape_of(
        row.taken.result
    ):
        return None
    is_assigned = isinstance(op, hlo.DynamicUpdateSliceOp) or assigns(op)
    are_known = all(isinstance(x, SSAValue) for x, _ in doubtful_starts(op))
    return row if is_assigned and are_known else None


class RowPutBack(Pattern):
    """s.at[n].set(s[n].at[i].set(u)) -> s.at[n, i].set(u), by slices, updates or scatters."""

    def rewrite(self, op: hlo.DynamicUpdateSliceOp | hlo.ScatterOp) -> Replacement:
        if not ((row := _put_back(op)) and row.lies_in(op.operands[0])):
            return None
        stack = at(op, row.update_in(op.operands[0]))
        # A slice clamps its start, where a scatter drops its window.
        starts = [(at(op, cast(SSAValue, x)).reshape(), last) for x, last in doubtful_starts(op)]
        fits = [clamped(i, last).convert(i.element).equals(i) for i, last in starts]
        return undone_unless(reduce(Tensor.__and__, fits), row.moved, stack) if fits else stack


class RowsStackedAgain(Pattern):
    """stack([s[0].at[i].set(u), s[1].at[j].set(v)]) -> s.at[0, i].set(u).at[1, j].set(v)."""

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        rows: list[UpdatedRow] = []
        for k, piece in enumerate(op.inputs if op.dimension == 0 else ()):
            row = UpdatedRow.of(piece, op)
            if not row or row.position != [k] or row.counts != (len(op.inputs),):
                return None
            if rows and not (
                row.taken.operand is rows[0].taken.operand
                and _is_before(rows[-1].updates[-1], row.updates[0])
            ):
                return None
            rows.append(row)
        if rows and (stack := rows[0].taken.operand).type == op.result.type:
            for row in rows:
                stack = row.update_in(stack)
            return stack
        return None


class ScanOfUpdatedRows(Pattern):
    """for n: ys[n] = xs[n].at[i].set(u) -> ys = xs; for n: ys[n] = ys[n].at[i].set(u).

    The loop must write every row of `ys`, and read none. `RowPutBack` then does the rest.
    """

    def rewrite(self, op: hlo.DynamicUpdateSliceOp) -> Replacement:
        loop, state = op.parent_op(), op.operand
        if not (isinstance(loop, hlo.WhileOp) and state in (states := loop.body.block.args)):
            return None
        k = states.index(state)
        is_read = not (state.has_one_use() and op.result.has_one_use())
        if (
            is_read
            or loop.condition.block.args[k].first_use
            or yielded(loop.body)[k] is not op.result
        ):
            return None
        if (row := _put_back(op)) and not loop.is_ancestor(row.taken.operand.owner):
            counts = counts_of(op.starts[0]) if op.starts[0] in states else None
            if counts and row.counts == (len(counts),) and counts == range(len(counts)):
                loop.operands[k], row.taken.operands[0] = row.taken.operand, state
                return op
        return None
