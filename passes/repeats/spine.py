"""A block as a sequence in which equal layers look equal, and the pieces that can be cut from it.

Some ops are *light*: views, splats, and cheap functions of the block's arguments or of smaller
values, such as a mask or a widened weight. Fusion copies them into their consumers, and layers
share some and not others. So they count as parts of their consumers, and each piece gets copies.
"""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.analysis.demand import cost_of
from xhlo.dialects import hlo
from xhlo.dialects.ir.forms import form_of
from xhlo.dialects.ir.graph import body_of, captured, inputs_of
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of
from xhlo.passes.repeats.costs import is_plain

FREE = hlo.ViewOp, hlo.IotaOp, hlo.ConstantOp

MOST_LIGHT = 32
"""Ops behind one light value."""

GROWTH = 4
"""In bytes. With that, an op on computed values is light too, as a bias made of a predicate is."""

SMALL = 16
"""An array is small beside one with this many times its elements."""


class Tree(NamedTuple):
    """An op with the light ops behind it."""

    token: int
    """Equal for trees that do the same to their leaves."""
    leaves: Sequence[SSAValue]
    size: int


class Piece(NamedTuple):
    """Neighbouring ops of a spine."""

    span: range
    inputs: list[SSAValue]
    outputs: list[SSAValue]
    form: Hashable
    """Equal for pieces that compute the same function."""


class Spine:
    """The ops of a block that are neither light nor constants. Positions count these."""

    def __init__(self, block: Block) -> None:
        assert block.parent is not None and block.last_op is not None
        self.block, self.ops, self.trees = block, list[Operation](), list[Tree]()
        self.light: dict[SSAValue, Tree] = {}
        self.first_read: dict[SSAValue, int] = {}
        self.last_read: dict[SSAValue, int] = {}
        self._tokens: dict[Hashable, int] = {}
        is_nested = isinstance(block.parent_op(), hlo.WhileOp | hlo.ConditionalOp)
        self.order = (_free_ops_around(block.parent) if is_nested else []) + body_of(block)
        """All ops that it has looked at, each after its operands."""
        for op in self.order:
            if type(op) is hlo.ConstantOp and not op.is_splat:
                continue
            tree = self._tree_of(op)
            if tree.size <= MOST_LIGHT and self._is_light(op, tree):
                self.light[op.results[0]] = tree
            elif op.parent is block:
                self._append(op, tree)
        self.returned = set(self._tree_of(block.last_op).leaves)

    def _tree_of(self, op: Operation) -> Tree:
        inputs, leaves, size = inputs_of(op), list[SSAValue](), 1
        form: list[Hashable] = [form_of(op) if is_plain(op) else op]
        for value in inputs:
            if tree := self.light.get(value):
                form.append(tree.token)
                leaves += tree.leaves
                size += tree.size
            else:
                form.append(None)
                leaves.append(value)
        if op.regions:
            numbers = {value: -1 - k for k, value in enumerate(inputs)}
            form += [region_key(region, numbers) for region in op.regions]
        return Tree(self._tokens.setdefault(tuple(form), len(self._tokens)), leaves, size)

    def _is_light(self, op: Operation, tree: Tree) -> bool:
        if not isinstance(op, hlo.ElementwiseOp):
            return isinstance(op, FREE)
        size = bytes_of(op.result)
        if any(GROWTH * bytes_of(x) > size and not self.is_given(x) for x in tree.leaves):
            return False
        if op.regions or cost_of(op) > 1:
            return not (op.regions or tree.leaves) and count_of(op.result) == 1  # LLVM folds it.
        return sum(SMALL * count_of(x) > count_of(op.result) for x in set(tree.leaves)) <= 1

    def _append(self, op: Operation, tree: Tree) -> None:
        position = len(self.ops)
        self.ops.append(op)
        self.trees.append(tree)
        for value in tree.leaves:
            self.first_read.setdefault(value, position)
            self.last_read[value] = position

    def is_given(self, leaf: SSAValue) -> bool:
        """Whether a value lies in memory before the block runs."""
        return (op := leaf.owner).parent is not self.block or type(op) is hlo.ConstantOp

    def crossing(self, span: range) -> list[int]:
        """For a cut before each op of a span, the elements of its results that would cross it."""
        changes = [0] * (len(span) + 1)
        for k, op in enumerate(self.ops[span.start : span.stop]):
            for value in filter(self.last_read.__contains__, op.results):
                last = min(self.last_read[value] - span.start, len(span) - 1)
                changes[k + 1] += count_of(value)
                changes[last + 1] -= count_of(value)
        return list(accumulate(changes))

    def piece(self, span: range) -> Piece:
        numbers: dict[SSAValue, int] = {}
        inputs, outputs, form = list[SSAValue](), list[SSAValue](), list[Hashable]()
        for position in span:
            token, leaves, _ = self.trees[position]
            form.append(token)
            for value in leaves:
                if value not in numbers:
                    numbers[value] = len(numbers)
                    inputs.append(value)
                form.append(numbers[value])
            for value in self.ops[position].results:
                numbers[value] = len(numbers)
                if self.last_read.get(value, 0) >= span.stop or value in self.returned:
                    outputs.append(value)
        types = [(shape_of(value), element_of(value)) for value in inputs]
        return Piece(span, inputs, outputs, (*form, *types, *map(numbers.get, outputs)))

    def ops_of(self, piece: Piece) -> list[Operation]:
        """With the light ones that they need."""
        ops, seen = self.ops[piece.span.start : piece.span.stop], set[SSAValue]()
        for op in ops:
            for value in inputs_of(op):
                if value in self.light and value not in seen:
                    assert isinstance(value.owner, Operation)
                    seen.add(value)
                    ops.append(value.owner)
        return ops


def _free_ops_around(region: Region) -> list[Operation]:
    """Those that fusion would copy into a loop or a branch, since they need no memory."""
    ops: list[Operation] = []
    values = captured(region)
    for value in values:
        if isinstance(op := value.owner, hlo.BroadcastOp | hlo.IotaOp | hlo.ConstantOp):
            ops.append(op)
            values += op.operands
    return list(dict.fromkeys(reversed(ops)))
