"""Computes a window of a wide value along one axis, and no more of what it is made of."""

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.wide import DEEPEST, Extents
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import Dims, element_of, shape_of, tensor
from xhlo.passes.simplify.folding import splat_of

RESHAPING = hlo.BroadcastOp | hlo.ReshapeOp | hlo.TransposeOp
"""The views whose settings hold no sizes, and so suit a window too."""

MOST_COPIED = 64
"""Ops. The rest of a longer computation is stored, and sliced."""


def copied_ops(value: SSAValue) -> list[Operation]:
    """The ops that a window of `value` is computed by. They end at dots, which must be shallow."""
    ops, pending = list[Operation](), [value]
    for each in pending:
        if not isinstance(op := each.owner, Operation) or op in ops or len(ops) == MOST_COPIED:
            continue
        if isinstance(op, hlo.DotOp) and Extents.of(op).k <= DEEPEST:
            ops.append(op)
        elif isinstance(op, hlo.ElementwiseOp | RESHAPING | hlo.IotaOp) and not op.regions:
            ops.append(op)
            pending += op.operands
    return ops


def source_axes(view: hlo.ViewOp, axis: int) -> Dims | None:
    """The axis of its operand that a view shows as `axis`: one, or none. None if it mixes axes."""
    at = generic_index(shape_of(view.result))
    source, counter = view.source(at), at[axis].variables()
    axes = tuple(d for d, i in enumerate(source) if not set(counter).isdisjoint(i.variables()))
    return axes if [source[d] for d in axes] in ([], [at[axis]]) else None


def is_uniform_along(value: SSAValue, axis: int) -> bool:
    """Whether it only repeats its elements along an axis."""
    if isinstance(op := value.owner, RESHAPING):
        axes = source_axes(op, axis)
        return axes is not None and all(is_uniform_along(op.operand, d) for d in axes)
    return splat_of(value) is not None


def resized(op: hlo.HloOp, axis: int, size: int, *operands: Tensor) -> Tensor:
    """A copy of an op on other operands, whose result has `size` elements along an axis."""
    (result,) = op.results
    element = operands[0].element if isinstance(op, RESHAPING) else element_of(result)
    types = [tensor(with_size(shape_of(result), axis, size), element)]
    return operands[0].builder.emit(type(op), *operands, types=types, **op.settings)[0]


def with_size(shape: Dims, axis: int, size: int) -> Dims:
    return *shape[:axis], size, *shape[axis + 1 :]


class Windows:
    """The `size` elements from `start` on, along any axis of any value. Only `ops` are copied."""

    def __init__(self, start: Tensor, size: int, ops: list[Operation]) -> None:
        self.builder, self.start, self.size, self.ops = start.builder, start, size, ops
        self._made: dict[tuple[SSAValue, int], Tensor] = {}

    def of(self, value: SSAValue, axis: int) -> Tensor:
        if (value, axis) not in self._made:
            self._made[value, axis] = self._make(value, axis)
        return self._made[value, axis]

    def positions(self, shape: Dims, axis: int) -> Tensor:
        """Where each element of a window lies along the whole axis."""
        return (self.builder.iota(self.size) + self.start).broadcast(shape, [axis])

    def _make(self, value: SSAValue, axis: int) -> Tensor:
        op, shape = value.owner, with_size(shape_of(value), axis, self.size)
        if (splat := splat_of(value)) is not None:
            return self.builder.constant(splat, element_of(value), shape)
        if op in self.ops and isinstance(op, hlo.IotaOp):
            if (d := op.iota_dimension) == axis:
                return self.positions(shape, axis).convert(element_of(value))
            return self.builder.iota(shape[d], element_of(value)).broadcast(shape, [d])
        if op in self.ops and isinstance(op, hlo.HloOp) and (axes := _operand_axes(op, axis)):
            operands = (
                self.of(x, *cut) if cut else Tensor(self.builder, x)
                for x, cut in zip(op.operands, axes, strict=True)
            )
            return resized(op, axis, self.size, *operands)
        starts = [self.start if d == axis else 0 for d in range(len(shape))]
        return Tensor(self.builder, value).dynamic_slice(starts, shape)


def _operand_axes(op: hlo.HloOp, axis: int) -> list[Dims]:
    """For each operand, its axis that becomes this one of the result, if it has one."""
    if isinstance(op, hlo.ViewOp):
        return [] if (axes := source_axes(op, axis)) is None else [axes]
    if isinstance(op, hlo.DotOp):
        *sides, result = op.dimension_roles
        return [tuple(d for d, role in enumerate(side) if role == result[axis]) for side in sides]
    return [(axis,) if shape_of(x) else () for x in op.operands]
