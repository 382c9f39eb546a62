"""Lays out the values around a wide product so that one row fusion can take them all."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import Extents
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.types.arrays import Dims, count_of, element_of, shape_of, tensor
from xhlo.machine.target import Target

Labels: TypeAlias = tuple[Dims, ...]
"""For each dimension of a value, the axes that it spans. One of size 1 spans none."""


@dataclass(frozen=True)
class ArrangeRowsPass(ModulePass):
    """Gives a wide product, such as attention's scores, the layout [batch, row, column].

        %s = dot(k, q) : [h, key, query]             %s = dot(q, k) : [h, query, key]
        %p = softmax(transpose(%s))           =>     %p = softmax(%s)
        %o = dot(v, %p) : [h, d, query]              %o = transpose(dot(%p, v))

    The columns are what is reduced. All that is computed from the product element by element gets
    the same layout, so the transposes move to the narrow values around it.
    """

    name = "hlo-arrange-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, seen = Target.of(op), set[SSAValue]()
        for function in () if target.is_gpu else hlo.functions_of(op).values():
            for dot in host_ops(function.body.block):
                if isinstance(dot, hlo.DotOp) and dot.result not in seen:
                    extents = Extents.of(dot)
                    if extents.widens(target) or extents.transposed.widens(target):
                        family = Family(dot)
                        seen.update(family.labels if family.arrange(target) else ())
            remove_dead_ops(function.body.block)


class Family:
    """The values that have a product's axes: its element-wise relatives, and their reductions."""

    def __init__(self, dot: hlo.DotOp) -> None:
        self.dot, self.sizes = dot, list(shape_of(dot.result))
        self.labels: dict[SSAValue, Labels] = {dot.result: _own_labels(self.sizes, 0)}
        self.ops: dict[Operation, None] = {}
        self.reduced: list[Dims] = []
        self.contracted: list[Dims] = []
        pending: list[SSAValue] = [dot.result]
        for value in pending:
            is_wide = count_of(value) == count_of(dot.result)
            for op in [use.operation for use in value.uses] + [value.owner] * is_wide:
                if isinstance(op, Operation) and op.parent is dot.parent:
                    for relative, labels in self._relatives(op, value):
                        is_wanted = is_wide or relative in op.results
                        if is_wanted and relative not in self.labels:
                            self.labels[relative] = labels
                            pending.append(relative)
        self.places: dict[int, int] = {}
        """Of the product's axes, in the new layout. Other axes follow them."""
        self.twins: dict[tuple[SSAValue, Labels], SSAValue] = {}
        """Values in the new layout."""

    def _relatives(self, op: Operation, value: SSAValue) -> Iterator[tuple[SSAValue, Labels]]:
        labels = self.labels[value]
        if isinstance(op, hlo.TransposeOp) and value is op.operand:
            yield op.result, tuple(labels[d] for d in op.dimensions)
        elif isinstance(op, hlo.TransposeOp):
            yield op.operand, tuple(labels[op.dimensions.index(d)] for d in range(len(labels)))
        elif isinstance(op, hlo.ReshapeOp):
            other = op.result if value is op.operand else op.operand
            if regrouped := self._regrouped(labels, shape_of(other)):
                yield other, regrouped
        elif isinstance(op, hlo.ElementwiseOp) and not op.regions:
            if all(shape_of(x) == shape_of(op.result) for x in op.operands):
                self.ops[op] = None
                yield from ((x, labels) for x in (op.result, *op.operands))
        elif isinstance(op, hlo.ReduceOp) and value in op.inputs:
            # Several axes might change places, and the order of a reduction with them.
            if len(axes := _flat([labels[d] for d in op.dimensions])) <= 1:
                self.ops[op] = None
                self.reduced += [axes] if axes else []
                yield from ((x, tuple(labels[d] for d in op.kept)) for x in op.results)
                yield from ((x, labels) for x in op.inputs)
        elif isinstance(op, hlo.DotOp) and count_of(value) == count_of(self.dot.result):
            self.ops[op] = None
            sides = zip(
                op.operands, (op.lhs_contracting_dims, op.rhs_contracting_dims), strict=True
            )
            self.contracted += [_flat([labels[d] for d in dims]) for x, dims in sides if x is value]

    def _regrouped(self, labels: Labels, shape: Dims) -> Labels | None:
        """The labels after a reshape, unless it cuts through an axis."""
        axes, groups = list(_flat(labels)), list[Dims]()
        for size in shape:
            group: Dims = ()
            while (spanned := math.prod(self.sizes[axis] for axis in group)) < size:
                group += (axes.pop(0),)
            if spanned != size:
                return None
            groups.append(group)
        return tuple(groups)

    def arrange(self, target: Target) -> bool:
        """Rewrites all its ops, if something sums along the product's wide side."""
        dot, own = self.dot, self.labels[self.dot.result]
        start = len(dot.lhs_batch_dims)
        middle = start + len(dot.lhs_free_dims)
        batch, left, right = _flat(own[:start]), _flat(own[start:middle]), _flat(own[middle:])
        sides = {right: Extents.of(dot), left: Extents.of(dot).transposed}
        sums = (axes for axes in self.reduced + self.contracted if axes in sides)
        if (columns := next((axes for axes in sums if sides[axes].widens(target)), None)) is None:
            return False
        order = batch + (left + right if columns == right else right + left)
        self.places = {axis: k - len(order) for k, axis in enumerate(order)}
        assert isinstance(dot.parent, Block)
        for op in [op for op in dot.parent.ops if op in self.ops]:
            made = self._product(op) if isinstance(op, hlo.DotOp) else self._copy(op)
            for result, (twin, axes, labels) in zip(op.results, made, strict=True):
                old = self._viewed(Tensor(Builder.before(op), twin), axes, labels)
                twin.name_hint = result.name_hint
                result.replace_all_uses_with(old)
                self.labels[old] = labels
                self.twins[old, labels] = self._viewed(
                    Tensor(Builder.before(op), twin), axes, self._new(labels)
                )
        return True

    def _new(self, labels: Labels) -> Labels:
        """The new layout of a value that has these labels."""
        return tuple((axis,) for axis in sorted(_flat(labels), key=self._place))

    def _place(self, axis: int) -> int:
        return self.places.get(axis, axis)

    def _viewed(self, x: Tensor, axes: Dims, labels: Labels) -> SSAValue:
        """A value whose elements run through `axes`, in the layout that `labels` describe."""
        if (wanted := _flat(labels)) != axes:
            x = _reshaped(x, tuple(self.sizes[axis] for axis in axes))
            x = x.transpose([axes.index(axis) for axis in wanted])
        shape = (math.prod(self.sizes[axis] for axis in group) for group in labels)
        return _reshaped(x, tuple(shape)).value

    def _twin(self, value: SSAValue, labels: Labels, reader: Operation) -> SSAValue:
        is_view = isinstance(view := value.owner, hlo.TransposeOp | hlo.ReshapeOp)
        if (value, labels) in self.twins:
            return self.twins[value, labels]
        if is_view and self.labels.get(value) == labels:
            for operand, inner in self._relatives(view, value):
                return self._twin(operand, inner, reader)
        return self._viewed(Tensor(Builder.before(reader), value), _flat(labels), self._new(labels))

    def _copy(self, op: Operation) -> list[tuple[SSAValue, Dims, Labels]]:
        """An element-wise op or a reduction in the new layout."""
        inputs = op.inputs if isinstance(op, hlo.ReduceOp) else op.operands
        labels = kept = self.labels[inputs[0] if isinstance(op, hlo.ReduceOp) else op.results[0]]
        operands = [self._twin(x, labels, op) for x in inputs] + list(op.operands[len(inputs) :])
        assert isinstance(op, hlo.HloOp)
        settings = op.settings
        if isinstance(op, hlo.ReduceOp):
            kept = tuple(labels[d] for d in op.kept)
            summed = (d for d, (axis,) in enumerate(self._new(labels)) if axis not in _flat(kept))
            settings = settings | {"dimensions": tuple(summed)}
        axes = _flat(self._new(kept))
        types = [tensor([self.sizes[axis] for axis in axes], element_of(x)) for x in op.results]
        copy = op.make(operands, types, [region.clone() for region in op.regions], **settings)
        return [(result, axes, kept) for result in insert_before(op, copy)]

    def _product(self, op: hlo.DotOp) -> list[tuple[SSAValue, Dims, Labels]]:
        """A dot whose operands have their axes in order, the one with the earlier axes first."""
        lhs, rhs, result = self._product_labels(op)
        kept = set(_flat(result))

        def earliest(labels: Labels, others: Labels) -> float:
            return min(map(self._place, set(_flat(labels)) - set(_flat(others))), default=math.inf)

        sides = [(op.lhs, lhs), (op.rhs, rhs)]
        sides = sides[::-1] if earliest(rhs, lhs) < earliest(lhs, rhs) else sides
        left, right = (_flat(self._new(labels)) for _, labels in sides)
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
        )
        return [(insert_before(op, dot)[0], axes, result)]

    def _product_labels(self, op: hlo.DotOp) -> list[Labels]:
        """Of a dot's operands and result. A dimension that the family lacks is a new axis."""
        roles = op.dimension_roles
        values, found = (*op.operands, op.result), dict[int, Dims]()
        wide = next(k for k in (2, 0, 1) if self._is_wide(values[k]))
        found.update(zip(roles[wide], self.labels[values[wide]], strict=True))
        for value, numbers in zip(values, roles, strict=True):
            fresh = _own_labels(shape_of(value), len(self.sizes))
            self.sizes += shape_of(value)
            found = dict(zip(numbers, fresh, strict=True)) | found
        return [tuple(found[number] for number in numbers) for numbers in roles]

    def _is_wide(self, value: SSAValue) -> bool:
        return value in self.labels and count_of(value) == count_of(self.dot.result)


def _own_labels(shape: Sequence[int], first: int) -> Labels:
    return tuple((first + d,) if size > 1 else () for d, size in enumerate(shape))


def _flat(labels: Sequence[Dims]) -> Dims:
    return tuple(chain(*labels))


def _reshaped(x: Tensor, shape: Dims) -> Tensor:
    return x if x.shape == shape else x.reshape(shape)
