"""Builds HLO from Python. A `Tensor` has NumPy's operators, and each use of one adds an op.

def softmax(x: Tensor) -> Tensor:
    e = (x - x.reduce(Tensor.maximum, -math.inf, [1])[:, None]).apply(hlo.ExponentialOp)
    return e / e.sum([1])[:, None]

module = build_module(softmax, tensor((8, 128), F32))
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, ModuleOp, TupleType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import Monoid, identity_of
from xhlo.dialects.ir.graph import body_of, yielded
from xhlo.dialects.types.arrays import Dims, describe, element_of, shape_of, tensor
from xhlo.dialects.types.elements import S32, Element, Kind
from xhlo.errors import InvalidProgramError

Operand: TypeAlias = "Tensor | ArrayLike"
"""Numbers and NumPy arrays become constants, with the element type of the tensor beside them."""

Computation: TypeAlias = "Callable[..., Tensor | Sequence[Tensor]]"
Subscript: TypeAlias = int | slice | EllipsisType | None


def build_module(main: Computation, *parameters: Attribute) -> ModuleOp:
    """A module whose entry function does to its parameters what `main` does."""
    block = Block(arg_types=parameters)
    try:
        values = Builder(InsertPoint.at_end(block)).trace(main, block)
    except VerifyException as error:
        raise InvalidProgramError(str(error)) from error
    return hlo.module_of(block, values)


@dataclass
class Builder:
    """Where new ops go, and the location that they take."""

    point: InsertPoint
    location: LocationAttr = UNKNOWN_LOC

    @staticmethod
    def before(op: Operation) -> Builder:
        return Builder(InsertPoint.before(op), op.location)

    def insert(self, op: Operation) -> list[Tensor]:
        op.location, point = self.location, self.point
        if point.insert_before is None:
            point.block.add_op(op)
        else:
            point.block.insert_op_before(op, point.insert_before)
        return [Tensor(self, result) for result in op.results]

    def emit(self, kind: type[hlo.HloOp], *operands: Tensor, **settings: Any) -> list[Tensor]:
        """Adds any op. The keywords are those of `HloOp.of`."""
        return self.insert(kind.of(*[operand.value for operand in operands], **settings))

    def constant(self, values: ArrayLike, element: Element, shape: Dims | None = None) -> Tensor:
        """An array or, with `shape`, a repeated scalar."""
        return self.insert(hlo.ConstantOp.holding(np.asarray(values, element.dtype), shape))[0]

    def zeros(self, type: Attribute) -> Tensor:
        """An array of zeros, a fresh token, or a tuple of those."""
        if isinstance(type, TupleType):
            return self.emit(hlo.TupleOp, *map(self.zeros, type.types))[0]
        if isinstance(type, hlo.TokenType):
            return self.emit(hlo.AfterAllOp)[0]
        return self.constant(0, element_of(type), shape_of(type))

    def nested(self, type: Attribute, leaves: Iterator[Tensor]) -> Tensor:
        """The next `leaves`, in tuples like those of `type`."""
        if not isinstance(type, TupleType):
            return next(leaves)
        return self.emit(hlo.TupleOp, *(self.nested(item, leaves) for item in type.types))[0]

    def identity(self, monoid: Monoid, element: Element) -> Tensor:
        return self.constant(np.array(identity_of(monoid, element)).astype(element.dtype), element)

    def iota(self, size: int, element: Element = S32) -> Tensor:
        return self.emit(hlo.IotaOp, types=[tensor([size], element)], iota_dimension=0)[0]

    def trace(self, computation: Computation, block: Block) -> list[SSAValue]:
        """Calls `computation` on the block's arguments, while new ops go into the block."""
        outer, self.point = self.point, InsertPoint.at_end(block)
        results = computation(*(Tensor(self, argument) for argument in block.args))
        self.point = outer
        return [each.value for each in ([results] if isinstance(results, Tensor) else results)]

    def region(self, computation: Computation, parameters: Sequence[Attribute]) -> Region:
        block = Block(arg_types=parameters)
        block.add_op(hlo.ReturnOp.make(self.trace(computation, block)))
        return Region(block)

    def while_loop(self, condition: Computation, body: Computation, *state: Tensor) -> list[Tensor]:
        types = [each.value.type for each in state]
        regions = self.region(condition, types), self.region(body, types)
        return self.emit(hlo.WhileOp, *state, regions=regions)

    def for_loop(self, count: Tensor | int, body: Computation, *state: Tensor) -> list[Tensor]:
        """Repeats `state = body(i, *state)` for each `i` below `count`."""

        def goes_on(i: Tensor, *_: Tensor) -> Tensor:
            return i < count

        def step(i: Tensor, *state: Tensor) -> list[Tensor]:
            results = body(i, *state)
            return [i + 1, *([results] if isinstance(results, Tensor) else results)]

        return self.while_loop(goes_on, step, self.constant(0, S32), *state)[1:]


def _listed(numbers: Sequence[int | Sequence[int]]) -> Dims:
    """As in NumPy, `f(4, 3)` and `f((4, 3))` are the same."""
    return tuple(n for item in numbers for n in (item if isinstance(item, Sequence) else [item]))


def _operator(kind: type[hlo.HloOp], **settings: Any) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, y: x.apply(kind, y, **settings)


def _reflected(kind: type[hlo.HloOp]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, y: x.like(y).apply(kind, x)


@dataclass(eq=False, slots=True)
class Tensor:
    """An SSA value with operators. Operands broadcast as in NumPy, and types never promote."""

    builder: Builder
    value: SSAValue

    __array_ufunc__ = None  # So that `array * tensor` comes to `__rmul__`.

    @property
    def shape(self) -> Dims:
        return shape_of(self.value)

    @property
    def element(self) -> Element:
        return element_of(self.value)

    def __repr__(self) -> str:
        return f"Tensor({describe(self.value)})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value while its graph is being built")

    def leaves(self) -> Iterator[Tensor]:
        """The arrays and tokens in a tuple. Any other value is its own leaf."""
        if not isinstance(type := self.value.type, TupleType):
            yield self
            return
        for k in range(len(type.types)):
            yield from self.builder.emit(hlo.GetTupleElementOp, self, index=k)[0].leaves()

    def map_leaves(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return self.builder.nested(self.value.type, map(function, self.leaves()))

    def like(self, other: Operand) -> Tensor:
        return other if isinstance(other, Tensor) else self.builder.constant(other, self.element)

    def apply(self, kind: type[hlo.HloOp], *others: Operand, **settings: Any) -> Tensor:
        """An element-wise op on this tensor and `others`: `x.apply(hlo.TanhOp)`."""
        operands = [self, *map(self.like, others)]
        if len(shapes := {operand.shape for operand in operands}) == 1:
            return self.builder.emit(kind, *operands, **settings)[0]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            types = " and ".join(describe(operand.value) for operand in operands)
            raise VerifyException(f"{types} do not broadcast together") from None
        return self.builder.emit(kind, *(x.broadcast(shape) for x in operands), **settings)[0]

    __add__, __radd__ = _operator(hlo.AddOp), _reflected(hlo.AddOp)
    __sub__, __rsub__ = _operator(hlo.SubtractOp), _reflected(hlo.SubtractOp)
    __mul__, __rmul__ = _operator(hlo.MultiplyOp), _reflected(hlo.MultiplyOp)
    __truediv__, __rtruediv__ = _operator(hlo.DivideOp), _reflected(hlo.DivideOp)
    __and__, __or__, __xor__ = _operator(hlo.AndOp), _operator(hlo.OrOp), _operator(hlo.XorOp)
    __rand__, __ror__, __rxor__ = map(_reflected, (hlo.AndOp, hlo.OrOp, hlo.XorOp))
    __rlshift__, __rrshift__ = _reflected(hlo.ShiftLeftOp), _reflected(hlo.ShiftRightLogicalOp)
    __lshift__, __rshift__ = _operator(hlo.ShiftLeftOp), _operator(hlo.ShiftRightLogicalOp)
    __lt__ = _operator(hlo.CompareOp, direction="LT")
    __le__ = _operator(hlo.CompareOp, direction="LE")
    __gt__ = _operator(hlo.CompareOp, direction="GT")
    __ge__ = _operator(hlo.CompareOp, direction="GE")
    equals = _operator(hlo.CompareOp, direction="EQ")
    maximum, minimum = _operator(hlo.MaximumOp), _operator(hlo.MinimumOp)

    def __neg__(self) -> Tensor:
        return self.apply(hlo.NegateOp)

    def __invert__(self) -> Tensor:
        return self.apply(hlo.NotOp)

    def conjugate(self) -> Tensor:
        if self.element.kind is not Kind.COMPLEX:
            return self
        return self.apply(hlo.RealOp).apply(hlo.ComplexOp, -self.apply(hlo.ImagOp))

    def where(self, condition: Tensor, otherwise: Operand) -> Tensor:
        """This tensor where `condition` holds, and `otherwise` elsewhere."""
        return condition.apply(hlo.SelectOp, self, self.like(otherwise))

    def convert(self, element: Element) -> Tensor:
        return self._recast(hlo.ConvertOp, self.shape, element)

    def bitcast_convert(self, element: Element) -> Tensor:
        """The same bits as another type. A last dimension holds the pieces of the wider one."""
        pieces = self.element.bits // element.bits
        shape = self.shape if pieces == 1 else (*self.shape, pieces) if pieces else self.shape[:-1]
        return self._recast(hlo.BitcastConvertOp, shape, element)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return self._recast(hlo.ReshapeOp, _listed(shape), self.element)

    def broadcast(self, shape: Dims, dimensions: Sequence[int] | None = None) -> Tensor:
        """This tensor's dimensions become `dimensions` of `shape`; by default the last ones."""
        if dimensions is None:
            if shape == self.shape:
                return self
            dimensions = range(len(shape) - len(self.shape), len(shape))
        types = [tensor(shape, self.element)]
        return self.builder.emit(hlo.BroadcastOp, self, types=types, dimensions=dimensions)[0]

    def _recast(self, kind: type[hlo.HloOp], shape: Dims, element: Element) -> Tensor:
        if (shape, element) == (self.shape, self.element):
            return self
        return self.builder.emit(kind, self, types=[tensor(shape, element)])[0]

    def transpose(self, *dimensions: int | Sequence[int]) -> Tensor:
        if (order := _listed(dimensions)) == tuple(range(len(self.shape))):
            return self
        return self.builder.emit(hlo.TransposeOp, self, dimensions=order)[0]

    def swap(self, first: int = -2, second: int = -1) -> Tensor:
        """Exchanges two dimensions; by default it transposes matrices."""
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def reverse(self, *dimensions: int | Sequence[int]) -> Tensor:
        absolute = self._absolute(_listed(dimensions))
        return self.builder.emit(hlo.ReverseOp, self, dimensions=absolute)[0]

    def pad(self, low: Sequence[int], high: Sequence[int], value: Operand = 0) -> Tensor:
        """Pads the last dimensions, as many as `low` and `high` have entries."""
        if not any((*low, *high)):
            return self
        zeros = [0] * len(self.shape)
        low, high = ([*zeros[len(edges) :], *edges] for edges in (low, high))
        fill = self.like(value)
        return self.builder.emit(hlo.PadOp, self, fill, low=low, high=high, interior=zeros)[0]

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Tensor:
        """NumPy's basic indexing, with positive steps."""
        shape = np.broadcast_to(0, self.shape)[subscripts].shape
        given = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        items = [item for item in given if item is not None and item is not ...]
        at = [item for item in (*given, ...) if item is not None].index(...)
        items[at:at] = [slice(None)] * (len(self.shape) - len(items))
        ranges = [
            range(size)[item] if isinstance(item, slice) else range(size)[item:][:1]
            for item, size in zip(items, self.shape, strict=True)
        ]
        sliced = self
        if tuple(map(len, ranges)) != self.shape or any(r.step != 1 for r in ranges):
            spans = [(r.start, r[-1] + 1, r.step) if r else (0, 0, 1) for r in ranges]
            starts, limits, strides = zip(*spans, strict=True)
            (sliced,) = self.builder.emit(
                hlo.SliceOp, self, starts=starts, limits=limits, strides=strides
            )
        return sliced.reshape(*shape)

    def dynamic_slice(self, starts: Sequence[Tensor | int], sizes: Sequence[int]) -> Tensor:
        """Slices the last dimensions, as many as `starts` and `sizes` have entries."""
        sizes = [*self.shape[: len(self.shape) - len(sizes)], *sizes]
        return self.builder.emit(hlo.DynamicSliceOp, self, *self._corner(starts), sizes=sizes)[0]

    def dynamic_update_slice(self, update: Tensor, starts: Sequence[Tensor | int]) -> Tensor:
        """`starts` are those of the last dimensions; the others start at 0."""
        return self.builder.emit(hlo.DynamicUpdateSliceOp, self, update, *self._corner(starts))[0]

    def _corner(self, starts: Sequence[Tensor | int]) -> list[Tensor]:
        starts = [*[0] * (len(self.shape) - len(starts)), *starts]
        return [i if isinstance(i, Tensor) else self.builder.constant(i, S32) for i in starts]

    def reduce(self, combine: Computation, init: Operand, dimensions: Sequence[int]) -> Tensor:
        combiner = self.builder.region(combine, [tensor((), self.element)] * 2)
        dimensions = self._absolute(dimensions)
        return self.builder.emit(
            hlo.ReduceOp, self, self.like(init), regions=[combiner], dimensions=dimensions
        )[0]

    def sum(self, dimensions: Sequence[int]) -> Tensor:
        return self.reduce(Tensor.__add__, 0, dimensions)

    def mean(self, dimensions: Sequence[int]) -> Tensor:
        return self.sum(dimensions) / math.prod(self.shape[d] for d in dimensions)

    def __matmul__(self, other: Tensor) -> Tensor:
        """Multiplies matrices. Dimensions before the last two are a batch that both must have."""
        batch = range(len(self.shape) - 2)
        return self.builder.emit(
            hlo.DotOp,
            self,
            other,
            lhs_batch_dims=batch,
            rhs_batch_dims=batch,
            lhs_contracting_dims=[len(self.shape) - 1],
            rhs_contracting_dims=[len(batch)],
        )[0]

    def _absolute(self, dimensions: Sequence[int]) -> list[int]:
        return [range(len(self.shape))[d] for d in dimensions]


def concatenate(pieces: Sequence[Tensor], dimension: int) -> Tensor:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    dimension = range(len(first.shape))[dimension]
    return first.builder.emit(hlo.ConcatenateOp, *pieces, dimension=dimension)[0]


def take(operand: Tensor, indices: Tensor, along: int, batch: int = 0) -> Tensor:
    """NumPy's `take`, with clamped indices. Both share their first `batch` dimensions."""
    shape, batched = operand.shape, tuple(range(batch))
    picked = tuple(range(along, along + len(indices.shape) - batch))
    return operand.builder.emit(
        hlo.GatherOp,
        operand,
        indices,
        offset_dims=hlo.other_dimensions(len(shape) - 1 + len(picked), batched, picked),
        collapsed_slice_dims=[along],
        operand_batching_dims=batched,
        start_indices_batching_dims=batched,
        start_index_map=[along],
        index_vector_dim=len(indices.shape),
        slice_sizes=[min(n, 1) if d in (*batched, along) else n for d, n in enumerate(shape)],
    )[0]


def inlined(region: Region, *arguments: Tensor) -> list[Tensor]:
    """Copies the ops of a region to where its arguments' builder stands, and gives its results."""
    builder, values = arguments[0].builder, (x.value for x in arguments)
    names = dict[SSAValue, SSAValue](zip(region.block.args, values, strict=True))
    for op in body_of(region.block):
        builder.insert(copy := op.clone(names))
        copy.location = op.location
    return [Tensor(builder, names.get(value, value)) for value in yielded(region)]


def map_by_loop(body: Region, *inputs: Tensor) -> Tensor:
    """What a `map` gives, from a loop that takes one element at a time."""
    builder, shape = inputs[0].builder, inputs[0].shape

    def step(i: Tensor, done: Tensor) -> Tensor:
        (y,) = inlined(body, *(row.dynamic_slice([i], [1])[0] for row in rows))
        return done.dynamic_update_slice(y[None], [i])

    count = math.prod(shape)
    result = builder.constant(0, element_of(yielded(body)[0]), (count,))
    if count:
        rows = [x.reshape(count) for x in inputs]
        (result,) = builder.for_loop(count, step, result)
    return result.reshape(shape)


def running_totals(
    x: Tensor, kind: type[hlo.HloOp], init: Tensor, along: int, is_reverse: bool = False
) -> Tensor:
    """Folds each prefix along a dimension with a binary op, or each suffix."""

    def combine(a: Tensor, b: Tensor) -> Tensor:
        return a.apply(kind, b)

    ones, zeros = [1] * len(x.shape), [0] * len(x.shape)
    edge = [(size - 1) * (d == along) for d, size in enumerate(x.shape)]
    return x.builder.emit(
        hlo.ReduceWindowOp,
        x,
        init,
        regions=[x.builder.region(combine, [init.value.type] * 2)],
        window=[n + 1 for n in edge],
        low=zeros if is_reverse else edge,
        high=edge if is_reverse else zeros,
        strides=ones,
        base_dilations=ones,
        window_dilations=ones,
    )[0]
