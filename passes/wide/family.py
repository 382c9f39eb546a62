"""Gives a family of values that share their axes another layout.

Each op of the family is replaced by one on transposed operands, whose result is transposed back.
Between two such ops the transposes cancel, so only those at the family's edges remain.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.types.arrays import Dims, count_of, element_of, shape_of, tensor
from xhlo.passes.simplify.folding import splat_of

Labels: TypeAlias = tuple[Dims, ...]
"""For each dimension of a value, the axes that it spans. One of size 1 spans none."""


class Family:
    """Its axes are numbered, and have these `sizes`. A *wide* value spans all of them."""

    def __init__(self, block: Block, sizes: Sequence[int]) -> None:
        self.block, self.sizes, self.count = block, list(sizes), math.prod(sizes)
        self.labels: dict[SSAValue, Labels] = {}
        self.ops: set[Operation] = set()
        """Those to rewrite."""
        self._places: dict[int, int] = {}
        """Of the axes, in the new layout. Those that dots bring in follow them."""
        self._twins: dict[tuple[SSAValue, Labels], SSAValue] = {}
        """Values in the new layout."""

    def is_wide(self, value: SSAValue) -> bool:
        return value in self.labels and count_of(value) == self.count

    def relatives(self, op: Operation, value: SSAValue) -> Iterator[tuple[SSAValue, Labels]]:
        """Takes in an op that reads or makes a member, if it can. Gives what that op relates."""
        labels = self.labels[value]
        if isinstance(op, hlo.TransposeOp | hlo.ReshapeOp):
            if viewed := self._labels_through(op, value, labels):
                yield (op.result if value is op.operand else op.operand), viewed
        elif isinstance(op, hlo.ElementwiseOp) and not op.regions:
            if all(shape_of(x) == shape_of(op.result) for x in op.operands):
                self.ops.add(op)
                yield from ((x, labels) for x in (op.result, *op.operands))
        elif isinstance(op, hlo.ReduceOp) and value in op.inputs:
            # Several axes might change places, and the order of a reduction with them.
            if len(flat([labels[d] for d in op.dimensions])) > 1:
                return
            self.ops.add(op)
            yield from ((x, tuple(labels[d] for d in op.kept)) for x in op.results)
            yield from ((x, labels) for x in op.inputs)

    def _labels_through(
        self, op: hlo.TransposeOp | hlo.ReshapeOp, value: SSAValue, labels: Labels
    ) -> Labels | None:
        """Those of the value on the other side of a view."""
        if isinstance(op, hlo.ReshapeOp):
            return self._regrouped(
                labels, shape_of(op.result if value is op.operand else op.operand)
            )
        order = op.dimensions
        order = order if value is op.operand else map(order.index, range(len(order)))
        return tuple(labels[d] for d in order)

    def _regrouped(self, labels: Labels, shape: Dims) -> Labels | None:
        """The labels after a reshape, unless it cuts through an axis."""
        axes, groups = list(flat(labels)), list[Dims]()
        for size in shape:
            group: Dims = ()
            while (spanned := math.prod(self.sizes[axis] for axis in group)) < size:
                group += (axes.pop(0),)
            if spanned != size:
                return None
            groups.append(group)
        return tuple(groups)

    def arrange(self, order: Sequence[int]) -> None:
        """Rewrites its ops, so that their values have the axes in this order."""
        self._places = {axis: k - len(order) for k, axis in enumerate(order)}
        for op in [op for op in self.block.ops if op in self.ops]:
            made = self._product(op) if isinstance(op, hlo.DotOp) else self._copy(op)
            for result, (twin, axes, labels) in zip(op.results, made, strict=True):
                new, twin.name_hint = Tensor(Builder.before(op), twin), result.name_hint
                if result not in self.labels:
                    result, labels = self._last_view(result, labels)
                result.replace_all_uses_with(old := self._viewed(new, axes, labels))
                self.labels[old] = labels
                self._twins[old, labels] = self._viewed(new, axes, self._new(labels))

    def _last_view(self, value: SSAValue, labels: Labels) -> tuple[SSAValue, Labels]:
        """Follows the views that alone use a value outside the family, so that one replaces all."""
        while isinstance(view := value.get_user_of_unique_use(), hlo.TransposeOp | hlo.ReshapeOp):
            if not (viewed := self._labels_through(view, value, labels)):
                break
            value, labels = view.result, viewed
        return value, labels

    def _new(self, labels: Labels) -> Labels:
        """The new layout of a value that has these labels."""
        return tuple((axis,) for axis in sorted(flat(labels), key=self._place))

    def _place(self, axis: int) -> int:
        return self._places.get(axis, axis)

    def _viewed(self, x: Tensor, axes: Dims, labels: Labels) -> SSAValue:
        """A value whose elements run through `axes`, in the layout that `labels` describe."""
        if (wanted := flat(labels)) != axes:
            x = _reshaped(x, tuple(self.sizes[axis] for axis in axes))
            x = x.transpose([axes.index(axis) for axis in wanted])
        shape = (math.prod(self.sizes[axis] for axis in group) for group in labels)
        return _reshaped(x, tuple(shape)).value

    def _twin(self, value: SSAValue, labels: Labels, reader: Operation) -> SSAValue:
        if (value, labels) in self._twins:
            return self._twins[value, labels]
        if (splat := splat_of(value)) is not None:
            shape = tuple(self.sizes[axis] for axis in flat(self._new(labels)))
            return Builder.before(reader).constant(splat, element_of(value), shape).value
        view = value.owner
        if isinstance(view, hlo.TransposeOp | hlo.ReshapeOp) and self.labels.get(value) == labels:
            for operand, inner in self.relatives(view, value):
                return self._twin(operand, inner, reader)
        return self._viewed(Tensor(Builder.before(reader), value), flat(labels), self._new(labels))

    def _copy(self, op: Operation) -> list[tuple[SSAValue, Dims, Labels]]:
        """An element-wise op or a reduction in the new layout."""
        inputs = op.inputs if isinstance(op, hlo.ReduceOp) else op.operands
        spanning = inputs if isinstance(op, hlo.ReduceOp) else op.results
        labels = kept = next(self.labels[x] for x in spanning if x in self.labels)
        operands = [self._twin(x, labels, op) for x in inputs] + list(op.operands[len(inputs) :])
        assert isinstance(op, hlo.HloOp)
        settings = op.settings
        if isinstance(op, hlo.ReduceOp):
            kept = tuple(labels[d] for d in op.kept)
            summed = (d for d, (axis,) in enumerate(self._new(labels)) if axis not in flat(kept))
            settings = settings | {"dimensions": tuple(summed)}
        axes = flat(self._new(kept))
        types = [tensor([self.sizes[axis] for axis in axes], element_of(x)) for x in op.results]
        copy = op.make(operands, types, [region.clone() for region in op.regions], **settings)
        return [(result, axes, kept) for result in insert_before(op, copy)]

    def _product(self, op: hlo.DotOp) -> list[tuple[SSAValue, Dims, Labels]]:
        """A dot whose operands have their axes in order, the one with the earlier axes first."""
        lhs, rhs, result = self._product_labels(op)
        kept = set(flat(result))

        def earliest(labels: Labels, others: Labels) -> float:
            return min(map(self._place, set(flat(labels)) - set(flat(others))), default=math.inf)

        sides = [(op.lhs, lhs), (op.rhs, rhs)]
        sides = sides[::-1] if earliest(rhs, lhs) < earliest(lhs, rhs) else sides
        left, right = (flat(self._new(labels)) for _, labels in sides)
        batch = [axis for axis in left if axis in right and axis in kept]
        summed = [axis for axis in left if axis not in kept]
        axes = *batch, *(axis for axis in left + right if axis not in batch + summed)
        dot = hlo.DotOp.make(
            [self._twin(x, labels, op) for x, labels in sides],
            [tensor([self.sizes[axis] for axis in axes], element_of(op.result))],
            lhs_batch_dims=list(map(left.index, batch)),
            rhs_batch_dims=list(map(right.index, batch)),
            lhs_contracting_dims=list(map(left.index, summed)),
            rhs_contracting_dims=list(map(right.index, summed)),
            **op.requests(is_swapped=sides[0][0] is not op.lhs),
        )
        return [(insert_before(op, dot)[0], axes, result)]

    def _product_labels(self, op: hlo.DotOp) -> list[Labels]:
        """Of a dot's operands and result. A dimension that the family lacks is a new axis."""
        roles = op.dimension_roles
        values, found = (*op.operands, op.result), dict[int, Dims]()
        wide = next(k for k in (2, 0, 1) if self.is_wide(values[k]))
        found.update(zip(roles[wide], self.labels[values[wide]], strict=True))
        for value, numbers in zip(values, roles, strict=True):
            fresh = own_labels(shape_of(value), len(self.sizes))
            self.sizes += shape_of(value)
            found = dict(zip(numbers, fresh, strict=True)) | found
        return [tuple(found[number] for number in numbers) for numbers in roles]


def own_labels(shape: Sequence[int], first: int) -> Labels:
    return tuple((first + d,) if size > 1 else () for d, size in enumerate(shape))


def flat(labels: Sequence[Dims]) -> Dims:
    return tuple(chain(*labels))


def _reshaped(x: Tensor, shape: Dims) -> Tensor:
    return x if x.shape == shape else x.reshape(shape)
