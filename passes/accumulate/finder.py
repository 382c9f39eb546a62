"""Sees that a tensor is zero but for a few windows, and adds the ops that tell where they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Operation, OpResult, SSAValue, SSAValues

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import operators_of
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import Dims, count_of, element_of, rank_of, shape_of, squeezed
from xhlo.dialects.types.elements import PRED, S32, S64
from xhlo.passes.accumulate.sparse import (
    Sparse,
    Sum,
    Windows,
    assign,
    map_values,
    map_windows,
    may_overlap,
    parts_of,
    windows_of,
    with_parts,
)
from xhlo.passes.simplify.folding import splat_of
from xhlo.passes.simplify.positions import assigns, clamped

MOST_WINDOWS, DEEPEST = 32, 64
"""They bound the code for one sum, and the ops that are looked through to find a window."""

LEFT_OUT = -(1 << 62)
"""A start that stays below 0 whatever offset is added to it."""


def as_sparse(value: SSAValue, depth: int = 0) -> Sparse | None:
    """A sparse array that equals `value` but for the signs of zeros, if one can be found.

    Its ops are added to the program, and those of a search that failed are left unused.
    """
    if _is_zero(value):
        return Sum()
    op = value.owner
    if not isinstance(op, Operation) or not count_of(value) or depth > DEEPEST:
        return None
    found = _Finder(op, depth).result(op.results.index(value))
    return found if found and len(windows_of(found)) <= MOST_WINDOWS else None


def _is_zero(value: SSAValue) -> bool:
    while isinstance(op := value.owner, hlo.ViewOp | hlo.ConvertOp) and _has_zero(value):
        value = op.operands[0]
    return (element := splat_of(value)) is not None and bool(element == 0)


def _has_zero(value: SSAValue) -> bool:
    """All types do but f8e8m0fnu."""
    return bool(element_of(value).dtype.type(0) == 0)


class _Finder:
    """Has a method for each kind of op. New ops go just before the op."""

    def __init__(self, op: Operation, depth: int) -> None:
        self.op, self.depth, self.builder = op, depth, Builder.before(op)

    def result(self, number: int) -> Sparse | None:
        match op := self.op:
            case hlo.DynamicUpdateSliceOp() if _is_zero(op.operand):
                sizes = zip(op.starts, shape_of(op.operand), shape_of(op.update), strict=True)
                starts = [clamped(self[start], whole - part) for start, whole, part in sizes]
                return self._placed(op.update, starts)
            case hlo.PadOp() if _is_zero(op.padding) and min(op.low + op.high, default=0) >= 0:
                return self._pad(op)
            case hlo.ScatterOp() if len(op.results) == 1 and _is_zero(op.inputs[0]):
                return self._scatter(op)
            case hlo.AddOp():
                first = self._sparse(op.lhs)
                second = first and self._sparse(op.rhs)
                return first and second and _sum(first, second)
            case hlo.ReshapeOp():
                return self._sparse(op.operand)
            case hlo.TransposeOp():
                return self._transpose(op)
            case hlo.NegateOp() | hlo.ConvertOp():
                return self._elementwise(op)
            case hlo.SelectOp():
                return self._select(op)
            case hlo.ConditionalOp():
                return self._conditional(op, number)
            case hlo.WhileOp() if op.trip_count > 0 and _is_zero(op.initial[number]):
                return self._while(op, number)
            case _:
                return None

    def __getitem__(self, value: SSAValue) -> Tensor:
        return Tensor(self.builder, value)

    def _sparse(self, value: SSAValue) -> Sparse | None:
        """A value with other users is computed in full anyway."""
        is_wanted = value.has_one_use() or _is_zero(value)
        return as_sparse(value, self.depth + 1) if is_wanted else None

    def _viewed_as(self, value: SSAValue) -> Sparse | None:
        """The sparse form of a value, with all windows in the value's own shape."""
        sparse, shape = self._sparse(value), shape_of(value)
        if not sparse or any(squeezed(w.shape) != squeezed(shape) for w in windows_of(sparse)):
            return None

        def view(windows: Windows) -> Windows:
            old, new = ([d for d, n in enumerate(s) if n > 1] for s in (windows.shape, shape))
            pairs = dict(zip(new, old, strict=True))
            size = [windows.size[pairs[d]] if d in pairs else 1 for d in range(len(shape))]
            starts = {d: windows.starts[pairs[d]] for d in new if pairs[d] in windows.starts}
            values = self[windows.values].reshape(*windows.stack, *size).value
            return replace(windows, shape=shape, starts=starts, values=values)

        return map_windows(sparse, view)

    def _placed(self, part: SSAValue, corner: Sequence[Tensor]) -> Sparse | None:
        """The op's result, which is zero but for `part` at `corner`."""
        shape = shape_of(self.op.results[0])
        offsets = {d: start for d, start in enumerate(corner) if shape_of(part)[d] < shape[d]}
        if not (inner := self._viewed_as(part)):
            starts = {d: start.value for d, start in offsets.items()}
            return Windows(shape, starts, part) if starts and count_of(part) else None

        def shift(windows: Windows) -> Windows:
            starts = dict(windows.starts)
            for d, offset in offsets.items():
                start = offset + self[starts[d]] if d in starts else offset.broadcast(windows.stack)
                starts[d] = start.value
            return replace(windows, shape=shape, starts=starts)

        return map_windows(inner, shift)

    def _pad(self, op: hlo.PadOp) -> Sparse | None:
        part, flush = self[op.operand], [0] * len(op.low)
        if any(op.interior):
            (part,) = self.builder.emit(
                hlo.PadOp, part, self[op.padding], low=flush, high=flush, interior=op.interior
            )
        return self._placed(part.value, [self.builder.constant(low, S64) for low in op.low])

    def _scatter(self, op: hlo.ScatterOp) -> Sparse | None:
        slices, shape, adds = op.slices, shape_of(op.results[0]), operators_of(op.combiner)
        moving = [d for d in slices.indexed_dims if op.window[d] < shape[d]]
        if not ((adds == [hlo.AddOp] or assigns(op)) and moving and count_of(op.updates[0])):
            return None
        stack = tuple(shape_of(op.indices)[d] for d in slices.batch_dims)
        along = [slices.vector_dim] * (slices.vector_dim < len(shape_of(op.indices)))
        vectors = self[op.indices].transpose(*slices.batch_dims, *along)
        vectors = vectors.reshape(*stack, len(slices.indexed_dims))
        fits, starts = self.builder.constant(True, PRED, stack), dict[int, Tensor]()
        for k, d in enumerate(slices.indexed_dims):
            starts[d] = clamped(vectors[..., k], shape[d] - op.window[d])
            fits &= starts[d].convert(vectors.element).equals(vectors[..., k])
        for d, source in zip(op.input_batching_dims, slices.indices_batching_dims, strict=True):
            numbers = self.builder.iota(shape[d], S64)
            starts[d] = numbers.broadcast(stack, [slices.batch_dims.index(source)])
        values = self[op.updates[0]].transpose(*slices.stacking_dims, *slices.window_dims)
        values = values.reshape(*stack, *op.window)
        if stack:
            starts[moving[0]] = starts[moving[0]].where(fits, LEFT_OUT)
        else:
            values = values.where(fits, 0)
        combine = (Tensor.__add__ if adds else assign) if op.may_collide else None
        return Windows(shape, {d: x.value for d, x in starts.items()}, values.value, combine)

    def _transpose(self, op: hlo.TransposeOp) -> Sparse | None:
        def turn(windows: Windows) -> Windows:
            depth = len(windows.stack)
            order = (*range(depth), *(depth + d for d in op.dimensions))
            starts = {op.dimensions.index(d): start for d, start in windows.starts.items()}
            values = self[windows.values].transpose(order).value
            return replace(windows, shape=shape_of(op.result), starts=starts, values=values)

        sparse = self._viewed_as(op.operand)
        return sparse and map_windows(sparse, turn)

    def _elementwise(self, op: hlo.NegateOp | hlo.ConvertOp) -> Sparse | None:
        sparse = self._sparse(op.operand)
        if not sparse or isinstance(op, hlo.NegateOp):
            return sparse and map_values(sparse, self.builder, Tensor.__neg__)
        # A sum of converted windows would round differently.
        if may_overlap(sparse) or not _has_zero(op.result):
            return None
        return map_values(
            sparse, self.builder, lambda values: values.convert(element_of(op.result))
        )

    def _select(self, op: hlo.SelectOp) -> Sparse | None:
        """By one pred for all elements, or one for each row, as a batched conditional has it."""
        pred, terms = op.pred, list[Sparse]()
        for value, is_taken in (op.on_true, True), (op.on_false, False):
            if not (sparse := self._viewed_as(value)):
                return None

            def mask(windows: Windows, is_taken: bool = is_taken) -> Windows:
                holds = windows.read(self[pred].broadcast(windows.shape))
                values = self[windows.values].where(holds if is_taken else ~holds, 0)
                return replace(windows, values=values.value)

            terms.append(map_windows(sparse, mask))
        return _sum(*terms)

    def _conditional(self, op: hlo.ConditionalOp, number: int) -> Sparse | None:
        """Every branch also yields the windows of all: its own, and zeros for the others."""
        found = [self._sparse(yielded(branch)[number]) for branch in op.branches]
        terms = [sparse for sparse in found if sparse]
        if len(terms) < len(found):
            return None
        for k, branch in enumerate(op.branches):
            end = branch.block.last_op
            assert end is not None
            builder = Builder.before(end)
            extra = [
                part if n == k else _zeros(builder, part).value
                for n, term in enumerate(terms)
                for part in parts_of(term)
            ]
            end.operands = [*end.operands, *extra]
        parts = iter(more_results(op, [part for term in terms for part in parts_of(term)]))
        return _sum(*(with_parts(term, parts) for term in terms))

    def _while(self, op: hlo.WhileOp, number: int) -> Sparse | None:
        """A loop that only adds windows to zeros also stacks the windows of each step."""
        state, total = op.body.block.args[number], yielded(op.body)[number]
        addends: list[SSAValue] = []
        while total is not state:
            add = total.owner
            if not (isinstance(add, hlo.AddOp) and total.has_one_use()):
                return None
            total, addend = add.operands[:: -1 if add.rhs is state else 1]
            addends.insert(0, addend)
        if not (state.has_one_use() and op.condition.block.args[number].first_use is None):
            return None
        terms = [sparse for addend in addends if (sparse := self._sparse(addend))]
        if len(terms) < len(addends) or op.trip_count > min(count_of(state), S32.limits[1]):
            return None
        each_step = Sum(tuple(terms), op.trip_count)
        parts = parts_of(each_step)
        firsts = [self.builder.constant(0, S32)]
        firsts += [_zeros(self.builder, part, (op.trip_count,)) for part in parts]
        for block in op.condition.block, op.body.block:
            for first in firsts:
                block.insert_arg(first.value.type, len(block.args))
        end = op.body.block.last_op
        assert end is not None
        builder = Builder.before(end)
        step, *stacks = (Tensor(builder, x) for x in op.body.block.args[len(op.initial) :])
        following = [step + 1] + [
            stack.dynamic_update_slice(Tensor(builder, x)[None], [step, *[0] * rank_of(x)])
            for stack, x in zip(stacks, parts, strict=True)
        ]
        end.operands = [*end.operands, *(x.value for x in following)]
        op.operands = [*op.initial, *(first.value for first in firsts)]
        _, *stacked = more_results(op, op.initial[len(op.results) :])
        return with_parts(each_step, iter(stacked))


def more_results(op: Operation, like: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Adds results to an op. To build it anew would erase those that other windows still hold."""
    new = [OpResult(value.type, op, k) for k, value in enumerate(like, len(op.results))]
    op.results = SSAValues((*op.results, *new))
    return new


def _zeros(builder: Builder, like: SSAValue, stack: Dims = ()) -> Tensor:
    return builder.constant(0, element_of(like), (*stack, *shape_of(like)))


def _sum(*terms: Sparse) -> Sum:
    return Sum(tuple(term for term in terms if windows_of(term)))
