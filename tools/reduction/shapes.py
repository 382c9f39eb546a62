"""Gives a module other sizes or element types. All dimensions of one size change together."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, tuple_type
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import count_of, element_of, is_array, shape_of, tensor
from xhlo.dialects.types.elements import F32, PRED, S32, Element, Kind
from xhlo.tools.reduction.draft import Change, Draft

_SIZES = "sizes", "slice_sizes", "window", "fft_length", "k", "length", "rows"
"""The settings that hold sizes."""


def sizes_in(module: ModuleOp) -> list[int]:
    values = (x for op in all_ops(module) for x in (*op.operands, *op.results))
    types = (type for type in flattened(x.type for x in values) if is_array(type))
    return sorted({size for type in types for size in shape_of(type)})


def shrink_sizes(smaller: Callable[[int], int], draft: Draft) -> list[Change]:
    sizes = [size for size in sizes_in(draft.module) if 0 < smaller(size) < size]
    return [partial(retype, draft.module, {size: smaller(size)}) for size in sizes]


def make_scalars(draft: Draft) -> list[Change]:
    """Once every array has one element."""

    def change() -> None:
        blocks = [region.block for op in all_ops(draft.module) for region in op.regions]
        for value in {*draft.values(), *(x for block in blocks for x in block.args)}:
            if is_array(value.type):
                Rewriter.replace_value_with_new_type(value, tensor((), element_of(value)))

    return [change] * (sizes_in(draft.module) == [1])


def use_plain_elements(draft: Draft) -> list[Change]:
    """f32 and s32, so that any other type that stays is known to matter."""
    used = dict.fromkeys(element_of(x) for x in draft.values() if is_array(x.type))
    plain = {old: F32 if old.kind in Kind.INEXACT else S32 for old in used if old is not PRED}
    return [partial(retype, draft.module, {}, {k: v}) for k, v in plain.items() if k is not v]


def retype(
    module: ModuleOp, sizes: Mapping[int, int], elements: Mapping[Element, Element] | None = None
) -> None:
    """Other sizes follow where they have to, as that of a reshape or of a concatenation does.

    Raises a `VerifyException` if no way is found. The types of functions are left to the `Draft`.
    """
    sizes = dict(sizes)
    while True:
        attempt = _Retyping(sizes, elements or {})
        try:
            attempt.of_op(module.clone())
        except VerifyException:
            if not attempt.implied:
                raise
            sizes.update([next(iter(attempt.implied.items()))])
        else:
            return _Retyping(sizes, elements or {}).of_op(module)


class _Retyping:
    def __init__(self, sizes: Mapping[int, int], elements: Mapping[Element, Element]) -> None:
        self.sizes, self.elements = sizes, elements
        self.implied: dict[int, int] = {}
        """Other sizes that would have to change too."""
        self._olds: dict[SSAValue, Attribute] = {}

    def of_size(self, size: int) -> int:
        return self.sizes.get(size, size)

    def of_type(self, type: Attribute) -> Attribute:
        if isinstance(type, TupleType):
            return tuple_type(map(self.of_type, type.types))
        if not is_array(type):
            return type
        element = self.elements.get(element_of(type), element_of(type))
        return tensor([*map(self.of_size, shape_of(type))], element)

    def of_block(self, block: Block) -> None:
        for argument in block.args:
            self._set(argument, self.of_type(argument.type))
        for op in block.ops:
            self.of_op(op)

    def of_op(self, op: Operation) -> None:
        for region in op.regions:
            self.of_block(region.block)
        if not isinstance(op, hlo.HloOp):
            return
        olds = op.result_types
        if isinstance(op, hlo.ConstantOp):
            op.literal = self._of_constant(op)
        self._of_settings(op)
        for result in op.results:
            self._set(result, self.of_type(result.type))
        if isinstance(op, hlo.ReshapeOp):
            self._balance(op)
        for result, old, new in zip(op.results, olds, op.infer(), strict=True):
            if is_array(old):
                for before, after in zip(shape_of(old), shape_of(new), strict=True):
                    self._imply(before, after)
            self._set(result, new)

    def _of_constant(self, op: hlo.ConstantOp) -> hlo.LiteralAttr:
        type, array = self.of_type(op.result.type), op.array
        places = [
            np.arange(new) % max(old, 1)
            for old, new in zip(array.shape, shape_of(type), strict=True)
        ]
        if op.is_splat:
            array = np.frombuffer(op.literal.data[1], array.dtype)
        if element_of(type).kind is not Kind.COMPLEX:
            array = np.real(array)
        with np.errstate(all="ignore"):
            kept = array if op.is_splat else array[np.ix_(*places)]
            return hlo.ConstantOp.holding(kept.astype(element_of(type).dtype)).literal

    def _of_settings(self, op: hlo.HloOp) -> None:
        for name, value in op.settings.items():
            if name in _SIZES:
                is_one = isinstance(value, int)
                op.set(**{name: self.of_size(value) if is_one else [*map(self.of_size, value)]})
        if isinstance(op, hlo.ReduceWindowOp):  # A scan is padded by its length, less one.
            for name in "low", "high":
                op.set(**{name: [n and self.of_size(n + 1) - 1 for n in getattr(op, name)]})
        if isinstance(op, hlo.SliceOp):
            lengths = map(self.of_size, shape_of(op.result))
            spans = [(n - 1) * k + 1 if n else 0 for n, k in zip(lengths, op.strides, strict=True)]
            room = zip(op.starts, spans, shape_of(op.operand), strict=True)
            starts = [max(min(start, size - span), 0) for start, span, size in room]
            ends = zip(starts, spans, shape_of(op.operand), strict=True)
            op.set(starts=starts, limits=[min(start + span, size) for start, span, size in ends])

    def _balance(self, op: hlo.ReshapeOp) -> None:
        """One size takes up the difference, or else the larger side gives up a factor."""
        common = math.gcd(count_of(op.operand), count_of(op.result))
        if not (count_of(op.operand) and count_of(op.result)):
            return
        sides = [(op.result, op.operand), (op.operand, op.result)]
        changes = [
            (size, count_of(ours) // common, count_of(theirs) // common)
            for ours, theirs in sides
            for size in shape_of(self._olds[ours])
        ]
        for size, excess, lack in changes:
            self._imply(size, size // excess * lack if size % excess == 0 and size > 1 else size)
        for size, excess, _ in changes:
            self._imply(size, size // math.gcd(size, excess))

    def _imply(self, old: int, new: int) -> None:
        if old != new and old not in self.sizes:
            self.implied.setdefault(old, new)

    def _set(self, value: SSAValue, type: Attribute) -> None:
        old = self._olds.get(value, value.type)
        self._olds[Rewriter.replace_value_with_new_type(value, type)] = old
