"""A dot or a convolution as a batch of matrix products. Its indexing rule gives the factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import assemble, no_lookup
from xhlo.dialects.index import ZERO, Expr, Index, Var, delinearize, variable
from xhlo.dialects.types.arrays import Dims, bytes_of, element_of, rank_of, shape_of
from xhlo.dialects.types.elements import BF16, F16, F32
from xhlo.lowering.elemental.folds import product_type
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.nvptx.access import lanes_for


class Matrices:
    """result[b, i, j] is the sum over k of left[b, i, k] * right[b, j, k].

    A convolution's batch is its groups. The right factor is the operand that has the result's last
    dimension.
    """

    def __init__(self, fusion: FusionLowering) -> None:
        op = fusion.anchor(hlo.ProductOp)
        self.fusion, self.op, self.total = fusion, op, product_type(op)
        self.shape, self.depth = shape_of(op.result), math.prod(op.reduction_shape)
        if isinstance(op, hlo.DotOp):
            first, last = len(op.lhs_batch_dims), rank_of(op.lhs) - len(op.reduction_shape)
            dimensions = tuple(range(len(self.shape)))
            self.shared, owned = dimensions[:first], [dimensions[first:last], dimensions[last:]]
            self.batch, self.groups = math.prod(self.shape[:first]), 1
            swept = op.lhs_contracting_dims
        else:
            assert isinstance(op, hlo.ConvolutionOp)
            batch, feature, *space = op.result_dims
            self.shared, owned = (), [tuple(sorted([batch, *space])), (feature,)]
            self.batch = self.groups = op.feature_group_count * op.batch_group_count
            swept = *op.lhs_dims[2:], op.lhs_dims[1]
        self.sweep_order = tuple(map(swept.index, sorted(swept)))
        """The depth runs as `lhs` lies in memory."""
        factors = [Factor(self, side, dimensions) for side, dimensions in enumerate(owned)]
        self.left, self.right = sorted(factors, key=lambda factor: factor.last_dimension)
        sources = [_unwidened(operand) for operand in op.operands]
        self.is_narrow = self.total is F32 and set(map(element_of, sources)) in ({F16}, {BF16})
        """Whether the factors are of one 16-bit type, which the matrix units multiply exactly."""
        self.operands = sources if self.is_narrow else list(op.operands)

    def result_index(self, batch: Expr, i: Expr, j: Expr) -> Index:
        shared = delinearize(batch, [self.shape[d] for d in self.shared])
        return assemble(
            (self.shared, shared),
            (self.left.dimensions, self.left.index(batch, i)),
            (self.right.dimensions, self.right.index(batch, j)),
        )

    def step(self, k: Expr) -> Index:
        sizes = [self.op.reduction_shape[d] for d in self.sweep_order]
        return assemble((self.sweep_order, delinearize(k, sizes)))


def _unwidened(value: SSAValue) -> SSAValue:
    op = value.owner
    return op.operand if isinstance(op, hlo.ConvertOp) and element_of(value) is F32 else value


class Factor:
    """One operand, as a batch of matrices of `extent` by the depth."""

    def __init__(self, matrices: Matrices, side: int, dimensions: Dims) -> None:
        self.matrices, self.side, self.dimensions = matrices, side, dimensions
        self.sizes = [matrices.shape[d] for d in dimensions]
        self.groups = matrices.groups if side else 1
        self.extent = math.prod(self.sizes) // self.groups
        self.last_dimension = max((d for d in dimensions if matrices.shape[d] > 1), default=-1)

    @property
    def operand(self) -> SSAValue:
        return self.matrices.operands[self.side]

    @property
    def shape(self) -> Dims:
        return self.matrices.batch, self.extent, self.matrices.depth

    def index(self, batch: Expr, i: Expr) -> Index:
        """Along the result's dimensions that are this operand's own."""
        return delinearize(batch * self.extent + i if self.groups > 1 else i, self.sizes)

    def read(self, batch: Expr, i: Expr, k: Expr) -> hlo.Read:
        matrices = self.matrices
        at = matrices.result_index(batch, *((i, ZERO) if self is matrices.left else (ZERO, i)))
        read = matrices.op.reads(at, matrices.step(k), no_lookup)[self.side]
        return read._replace(operand=self.operand)

    def footprint(self) -> Footprint:
        ops = self.matrices.fusion.uncomputed
        return Footprint(self.shape, lambda at: [self.read(*at)[:2]], ops, self.shape)

    @cached_property
    def access(self) -> tuple[bool, int]:
        """Whether memory runs along the depth, and how many neighbours one load can take."""
        footprint = self.footprint()
        load = max(footprint.loads, key=lambda load: bytes_of(load.value), default=None)
        offset = load.offset if load else footprint.store

        def first_step(counter: Var) -> float:
            start, following = (
                offset.substitute(lambda var, step=step: Expr(var.low + step * (var == counter)))
                for step in (0, 1)
            )
            return abs((following - start).constant) or math.inf

        d = min((2, 1), key=lambda d: first_step(footprint.counters[d]))
        lanes = math.gcd(lanes_for([self.operand]), self.shape[d])
        guards = [guard.expr for guard in self.read(*footprint.at).guards]
        while lanes > 1 and not _is_run(offset, guards, footprint.counters[d], lanes):
            lanes //= 2
        return d == 2, lanes


def _is_run(offset: Expr, guards: Sequence[Expr], counter: Var, lanes: int) -> bool:
    """Whether each `lanes` steps of a counter read neighbours, which all exist or all do not."""
    lane = variable("lane", 0, lanes - 1)
    split = variable("vector", 0, counter.high // lanes) * lanes + lane
    strides = [
        expr.substitute(lambda var: split if var == counter else Expr(0, {var: 1})).stride(
            *lane.variables()
        )
        for expr in (offset, *guards)
    ]
    return strides == [1, *[0] * len(guards)]
