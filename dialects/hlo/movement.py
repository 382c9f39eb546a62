"""Ops that move elements and compute nothing.

The indexing rule is their whole meaning: a result element is the first read whose guards hold.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, result_def, var_operand_def

from xhlo.dialects.hlo.base import (
    ArrayOp,
    HloOp,
    Lookup,
    Read,
    assemble,
    require_dimensions,
    require_lengths,
    require_same_element,
)
from xhlo.dialects.index import ZERO, Expr, Guard, Index, inside, reshape_index
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import (
    Dims,
    count_of,
    describe,
    element_of,
    rank_of,
    shape_of,
    tensor,
)
from xhlo.dialects.types.elements import Kind
from xhlo.dialects.types.limits import MAX_BYTES, check_limit


class MovementOp(ArrayOp):
    def infer(self) -> Sequence[Attribute]:
        return [tensor(self.infer_shape(shape_of(self.operands[0])), element_of(self.operands[0]))]

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        """The result's shape, given that of the first operand."""
        return shape


class ViewOp(MovementOp):
    """Shows one operand through a map of indices."""

    operand = operand_def(TensorType)

    def source(self, at: Index) -> Index:
        return at

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        return [Read(self.operand, self.source(at))]


@operation
class CopyOp(ViewOp):
    """The operand itself. In HLO text it changes layouts, which only `bitcast` can see."""

    name = "hlo.copy"


@operation
class BroadcastOp(ViewOp):
    """Operand dimension `k` becomes `dimensions[k]`; the others, and those of size 1, repeat."""

    name = "hlo.broadcast"
    dimensions = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        wide = shape_of(self.result)
        require_lengths(len(shape), "broadcast_in_dim_c2", dimensions=self.dimensions)
        require_dimensions(
            "dimensions", self.dimensions, len(wide), "broadcast_in_dim_c3", "broadcast_in_dim_c4"
        )
        require(
            all(size in (1, wide[d]) for size, d in zip(shape, self.dimensions, strict=True)),
            f"cannot broadcast {describe(self.operand)} to {describe(self.result)}",
            "broadcast_in_dim_c5",
        )
        return wide

    def source(self, at: Index) -> Index:
        sizes = zip(self.dimensions, shape_of(self.operand), strict=True)
        return tuple(ZERO if size == 1 else at[d] for d, size in sizes)


@operation
class ReshapeOp(ViewOp):
    """The same elements in row-major order, in another shape."""

    name = "hlo.reshape"

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require(
            count_of(self.operand) == count_of(self.result),
            f"cannot reshape {describe(self.operand)} to {describe(self.result)}",
            "reshape_c2",
        )
        return shape_of(self.result)

    def source(self, at: Index) -> Index:
        return reshape_index(at, shape_of(self.result), shape_of(self.operand))


@operation
class TransposeOp(ViewOp):
    """Result dimension `k` is operand dimension `dimensions[k]`."""

    name = "hlo.transpose"
    dimensions = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_lengths(len(shape), "transpose_c2", dimensions=self.dimensions)
        require_dimensions("dimensions", self.dimensions, len(shape), "transpose_c2")
        return [shape[d] for d in self.dimensions]

    def source(self, at: Index) -> Index:
        return assemble((self.dimensions, at))


@operation
class ReverseOp(ViewOp):
    """Reverses the order of the elements along `dimensions`."""

    name = "hlo.reverse"
    dimensions = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_dimensions("dimensions", self.dimensions, len(shape), "reverse_c3", "reverse_c2")
        return shape

    def source(self, at: Index) -> Index:
        shape = shape_of(self.operand)
        return tuple(shape[d] - 1 - i if d in self.dimensions else i for d, i in enumerate(at))


@operation
class SliceOp(ViewOp):
    """`operand[start:limit:stride]` in each dimension."""

    name = "hlo.slice"
    starts = setting(Dims, ())
    limits = setting(Dims, ())
    strides = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_lengths(
            len(shape), "slice_c2", starts=self.starts, limits=self.limits, strides=self.strides
        )
        ranges = list(zip(self.starts, self.limits, self.strides, strict=True))
        for size, (start, limit, stride) in zip(shape, ranges, strict=True):
            require(
                0 <= start <= limit <= size and stride > 0,
                f"[{start}:{limit}:{stride}] is not a slice of a dimension of size {size}",
                "slice_c3" if stride > 0 else "slice_c4",
            )
        return [-((start - limit) // stride) for start, limit, stride in ranges]

    def source(self, at: Index) -> Index:
        return tuple(
            i * k + start for i, k, start in zip(at, self.strides, self.starts, strict=True)
        )


@operation
class ConcatenateOp(MovementOp):
    """Joins its operands along `dimension`."""

    name = "hlo.concatenate"
    inputs = var_operand_def(TensorType)
    dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require(self.inputs, "concatenate needs an operand", "concatenate_c3")
        first, d = self.inputs[0], self.dimension
        require_dimensions("dimension", (d,), rank_of(first), "concatenate_c4")
        before, after = shape_of(first)[:d], shape_of(first)[d + 1 :]
        for piece in self.inputs:
            shape = shape_of(piece)
            if len(shape) <= d or (shape[:d], shape[d + 1 :]) != (before, after):
                pair = f"{describe(first)} and {describe(piece)}"
                require(False, f"cannot join {pair} along {d}", "concatenate_c2")
        size = sum(shape_of(piece)[d] for piece in self.inputs)
        element = require_same_element(*self.inputs, constraint="concatenate_c1")
        return [tensor((*before, size, *after), element)]

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        d, start = self.dimension, 0
        reads: list[Read] = []
        for piece in self.inputs:
            size, i = shape_of(piece)[d], at[d] - start
            reads.append(Read(piece, (*at[:d], i, *at[d + 1 :]), inside([i], [size])))
            start += size
        return reads


def padded_size(size: int, low: int, high: int, spacing: int) -> int:
    """The length of `size` elements that lie `spacing` apart, with edges."""
    spread = max((size - 1) * spacing + 1, 0)
    check_limit("a padded or dilated size", abs(low) + spread + abs(high), MAX_BYTES)
    return low + spread + high


def unpad(at: Sequence[Expr], operand: SSAValue, low: Dims, spacing: Sequence[int]) -> Read:
    """The element of `operand` that lies at `at` once it is spaced out and padded."""
    shifted = [i - edge for i, edge in zip(at, low, strict=True)]
    index = tuple(i // k for i, k in zip(shifted, spacing, strict=True))
    on_grid = (Guard(i % k, 0, 0) for i, k in zip(shifted, spacing, strict=True) if k > 1)
    return Read(operand, index, (*on_grid, *inside(index, shape_of(operand))))


@operation
class PadOp(MovementOp):
    """Puts `padding` around and between the elements. A negative edge removes elements."""

    name = "hlo.pad"
    operand = operand_def(TensorType)
    padding = operand_def(TensorType)
    low = setting(Dims, ())
    high = setting(Dims, ())
    interior = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_same_element(self.operand, self.padding, constraint="pad_c1")
        require(
            rank_of(self.padding) == 0,
            f"the padding is {describe(self.padding)}, not a scalar",
            "pad_i2",
        )
        require_lengths(len(shape), "pad_c2", low=self.low, high=self.high, interior=self.interior)
        require(
            min(self.interior, default=0) >= 0, "interior padding must not be negative", "pad_c3"
        )
        padded = list(map(padded_size, shape, self.low, self.high, [k + 1 for k in self.interior]))
        require(
            min(padded, default=0) >= 0, f"the padding leaves a negative size: {padded}", "pad_c4"
        )
        return padded

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        spacing = [k + 1 for k in self.interior]
        return [unpad(at, self.operand, self.low, spacing), Read(self.padding, ())]


def _check_starts(
    operand: SSAValue, starts: Sequence[SSAValue], sizes: Dims, op: str, constraints: Dims
) -> None:
    """`constraints` are the op's on the number of starts, the slice's rank, and its sizes."""
    count, rank, fit = (f"{op}_c{k}" for k in constraints)
    require_lengths(rank_of(operand), count, **{"the list of start indices": starts})
    require_lengths(rank_of(operand), rank, **{"the slice": sizes})
    for start in starts:
        is_index = rank_of(start) == 0 and element_of(start).kind in Kind.INTEGER
        require(is_index, f"a start index is {describe(start)}, not an integer scalar")
    require(
        all(0 <= size <= limit for size, limit in zip(sizes, shape_of(operand), strict=True)),
        f"a slice of size {list(sizes)} does not fit in {describe(operand)}",
        fit,
    )


def _corner(operand: SSAValue, starts: Sequence[SSAValue], sizes: Dims, lookup: Lookup) -> Index:
    spans = zip(starts, sizes, shape_of(operand), strict=True)
    return tuple(lookup(start, (), 0, limit - size) for start, size, limit in spans)


@operation
class DynamicSliceOp(MovementOp):
    """A slice whose start is computed, and clamped so that the slice fits."""

    name = "hlo.dynamic_slice"
    operand = operand_def(TensorType)
    starts = var_operand_def(TensorType)
    sizes = setting(Dims, ())

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        _check_starts(self.operand, self.starts, self.sizes, "dynamic_slice", (2, 2, 4))
        return self.sizes

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        corner = _corner(self.operand, self.starts, self.sizes, lookup)
        return [Read(self.operand, tuple(map(Expr.__add__, corner, at)))]


@operation
class DynamicUpdateSliceOp(MovementOp):
    """The operand with one slice replaced. The start is clamped so that the slice fits."""

    name = "hlo.dynamic_update_slice"
    operand = operand_def(TensorType)
    update = operand_def(TensorType)
    starts = var_operand_def(TensorType)

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_same_element(self.operand, self.update, constraint="dynamic_update_slice_c2")
        _check_starts(
            self.operand, self.starts, shape_of(self.update), "dynamic_update_slice", (4, 3, 6)
        )
        return shape

    def corner(self, lookup: Lookup) -> Index:
        return _corner(self.operand, self.starts, shape_of(self.update), lookup)

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        within = tuple(map(Expr.__sub__, at, self.corner(lookup)))
        update = Read(self.update, within, inside(within, shape_of(self.update)))
        return [update, Read(self.operand, at)]


@operation
class BitcastConvertOp(ArrayOp):
    """Reads bits as another type. A last dimension holds the pieces of the wider type."""

    name = "hlo.bitcast_convert"
    operand = operand_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        old, new, shape = element_of(self.operand), element_of(self.result), shape_of(self.operand)
        failure = f"cannot read {describe(self.operand)} as {new}"
        require(
            max(old.bits, new.bits) % min(old.bits, new.bits) == 0, failure, "bitcast_convert_c1"
        )
        if old.bits > new.bits:
            shape = (*shape, old.bits // new.bits)
        elif old.bits < new.bits:
            require(shape[-1:] == (new.bits // old.bits,), failure, "bitcast_convert_c1")
            shape = shape[:-1]
        return [tensor(shape, new)]

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        shape = shape_of(self.operand)
        if len(shape) > len(at):
            return [Read(self.operand, (*at, Expr(k))) for k in range(shape[-1])]
        return [Read(self.operand, at[: len(shape)])]


@operation
class BitcastOp(HloOp):
    """The operand's memory under another shape. Layouts list dimensions from minor to major."""

    name = "hlo.bitcast"
    operand = operand_def(TensorType)
    result = result_def(TensorType)
    operand_layout = setting(Dims, ())
    result_layout = setting(Dims, ())

    def infer(self) -> Sequence[Attribute]:
        for value, layout in (self.operand, self.operand_layout), (self.result, self.result_layout):
            require_lengths(rank_of(value), layout=layout)
            require_dimensions("layout", layout, rank_of(value))
        old, new = (count_of(v) * element_of(v).bits for v in (self.operand, self.result))
        require(old == new, f"{describe(self.operand)} and {describe(self.result)} differ in size")
        return self.result_types
