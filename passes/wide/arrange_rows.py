"""Lays values out so that a row fusion can take them, where they do not come that way."""

import math
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.analysis.wide import Extents, suits_machine
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import home_of
from xhlo.dialects.types.arrays import Dims, bytes_of, element_of, shape_of
from xhlo.machine.target import Target
from xhlo.passes.wide.family import Family, flat, own_labels

NARROWEST_STRIP, WIDEST_STRIP = 32, 512


@dataclass(frozen=True)
class ArrangeRowsPass(ModulePass):
    """Moves the axes that number independent rows to the front, for row fusions.

    A wide product, such as attention's scores, and all that is computed from it element by element
    get the layout [batch, row, column]. The transposes move to the narrow values around them.

        %s = dot(k, q) : [h, key, query]             %s = dot(q, k) : [h, query, key]
        %p = softmax(transpose(%s))           =>     %p = softmax(%s)
        %o = dot(v, %p) : [h, d, query]              %o = transpose(dot(%p, v))

    On the CPU, a normalisation along a middle axis is cut into strips that fit the cache.

        softmax(%x : [8, 150, 4096], axis 1)   =>   softmax(view(%x) : [8, 32, 150, 128], axis 2)
    """

    name = "hlo-arrange-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, seen = Target.of(op), set[SSAValue]()
        for function in hlo.functions_of(op).values():
            for dot in host_ops(function.body.block):
                if isinstance(dot, hlo.DotOp) and dot.result not in seen:
                    seen.update(_arrange_product(dot, target))
            alike: dict[tuple[Block, Dims, int], list[hlo.ReduceOp]] = defaultdict(list)
            for each in () if target.is_gpu else host_ops(function.body.block):
                if isinstance(each, hlo.ReduceOp) and len(each.dimensions) == 1:
                    (x, *_), (axis,) = each.inputs, each.dimensions
                    if bytes_of(x) > target.uncached_bytes and each.results[0].first_use:
                        alike[home_of(each.results[0]), shape_of(x), axis].append(each)
            for form, reductions in alike.items():
                _arrange_strips(*form, reductions, target)
            remove_dead_ops(function.body.block)


def _arrange_product(dot: hlo.DotOp, target: Target) -> list[SSAValue]:
    """If something sums along a wide side of the product. Gives the values that it has arranged."""
    own, start = own_labels(shape_of(dot.result), 0), len(dot.lhs_batch_dims)
    middle, extents = start + len(dot.lhs_free_dims), Extents.of(dot)
    batch, left, right = flat(own[:start]), flat(own[start:middle]), flat(own[middle:])
    sides = {right: extents, left: extents.transposed}
    wide = [axes for axes, side in sides.items() if side.widens(target)]
    if not (wide and suits_machine(dot, target)):
        return []
    family = Family(home_of(dot.result), shape_of(dot.result))
    family.labels[dot.result] = own
    pending: list[SSAValue] = [dot.result]
    reduced, contracted = list[Dims](), list[Dims]()
    for value in pending:
        is_wide, labels = family.is_wide(value), family.labels[value]
        for op in [use.operation for use in value.uses] + [value.owner] * is_wide:
            if not (isinstance(op, Operation) and op.parent is dot.parent):
                continue
            if isinstance(op, hlo.DotOp) and is_wide and _suits_stage(op, value, target):
                family.ops.add(op)
                sums = {op.lhs: op.lhs_contracting_dims, op.rhs: op.rhs_contracting_dims}
                contracted.append(flat([labels[d] for d in sums.get(value, ())]))
            elif isinstance(op, hlo.ReduceOp) and is_wide and value in op.inputs:
                reduced.append(flat([labels[d] for d in op.dimensions]))
            for relative, its_labels in family.relatives(op, value):
                if (is_wide or relative in op.results) and relative not in family.labels:
                    family.labels[relative] = its_labels
                    pending.append(relative)
    sums = reduced + sorted(contracted, key=lambda axes: axes != right)
    if (columns := next((axes for axes in sums if axes in wide), None)) is None:
        return []
    family.arrange(batch + (left + right if columns == right else right + left))
    return list(family.labels)


def _suits_stage(op: hlo.DotOp, wide: SSAValue, target: Target) -> bool:
    """Whether a dot might be a stage once that operand or result has the right layout."""
    rows, k, columns = Extents.of(op)
    sides = {op.lhs: (rows, columns, k), op.rhs: (k, rows, columns), op.result: (rows, k, columns)}
    extents = Extents(*sides[wide])
    return extents.widens(target) or extents.transposed.widens(target)


def _arrange_strips(
    block: Block, shape: Dims, axis: int, reductions: list[hlo.ReduceOp], target: Target
) -> None:
    """Takes the reductions and what follows from them, if that has the whole shape again."""
    column_bytes = shape[axis] * element_of(reductions[0].inputs[0]).size
    columns, room = math.prod(shape[axis + 1 :]), target.l2_bytes // 4
    if shape[axis] <= UNROLLED_STEPS or columns * column_bytes <= room:
        return
    sizes = range(min(room // column_bytes, WIDEST_STRIP, shape[-1]), NARROWEST_STRIP - 1, -1)
    fitting = [size for size in sizes if shape[-1] % size == 0]
    if not (strip := max(fitting, key=lambda size: size % target.lanes == 0, default=0)):
        return
    family = Family(block, (*shape[:-1], shape[-1] // strip, strip))
    *outer, several, last = own_labels(family.sizes, 0)
    whole, pending = (*outer, several + last), list[SSAValue]()
    for op in reductions:
        family.labels.update(dict.fromkeys(op.inputs, whole))
        family.labels.update(family.relatives(op, op.inputs[0]))
        pending += op.results
    found = set(pending)
    for value in pending:
        for op in (use.operation for use in value.uses if use.operation.parent is block):
            relatives = dict(family.relatives(op, value))
            if isinstance(op, hlo.BroadcastOp) and shape_of(op.result) == shape:
                relatives[op.result] = whole
            for result in (x for x in op.results if x in relatives and x not in found):
                found.add(result)
                family.labels[result] = relatives[result]
                pending.append(result)
    if any(map(family.is_wide, found)):
        family.arrange([*(k for k in flat([*outer, several]) if k != axis), axis, *last])
