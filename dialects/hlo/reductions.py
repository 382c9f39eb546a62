"""Ops that fold elements with a nested computation, starting from an init value.

An init value is a scalar or, once it is materialised, a tensor of the result's shape.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    SameVariadicOperandSize,
    operand_def,
    region_def,
    var_operand_def,
    var_result_def,
)

from xhlo.dialects.hlo.base import (
    ArrayOp,
    HloOp,
    IndexedOp,
    Lookup,
    Read,
    assemble,
    other_dimensions,
    require_dimensions,
    require_lengths,
    require_same_element,
    require_same_shape,
    require_signature,
    scalars_of,
)
from xhlo.dialects.hlo.movement import padded_size, unpad
from xhlo.dialects.index import Expr, Guard, Index, delinearize, inside
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import PRED


def read_init(init: SSAValue, at: Index) -> Read:
    return Read(init, at if rank_of(init) else ())


def _check_init(init: SSAValue, operand: SSAValue, shape: Sequence[int], constraint: str) -> None:
    require_same_element(operand, init, constraint=constraint)
    require(
        shape_of(init) in ((), tuple(shape)), f"the init value {describe(init)} is not a scalar"
    )


class FoldOp(IndexedOp):
    """Each result element folds part of the inputs. Its reads are the inputs, then the inits."""

    inputs = var_operand_def(TensorType)
    inits = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    combiner = region_def("single_block")
    irdl_options = (SameVariadicOperandSize(),)

    def infer(self) -> Sequence[Attribute]:
        named = self.constraint
        require(self.inputs, f"{self.opcode} needs an operand and an init value", named("inputs"))
        shape = self.infer_shape(require_same_shape(*self.inputs, constraint=named("shapes")))
        for operand, init in zip(self.inputs, self.inits, strict=True):
            _check_init(init, operand, shape, named("inits"))
        scalars = scalars_of(self.inputs)
        require_signature("the reducer", self.combiner, scalars * 2, scalars, named("reducer"))
        return [tensor(shape, element_of(operand)) for operand in self.inputs]

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        raise NotImplementedError

    def source(self, at: Index, step: Index) -> Read:
        """The element of the first input at one step of the reduction."""
        raise NotImplementedError

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        _, index, guards = self.source(at, step)
        inputs = [Read(operand, index, guards) for operand in self.inputs]
        return [*inputs, *(read_init(init, at) for init in self.inits)]


@operation
class ReduceOp(FoldOp):
    """Folds away `dimensions`."""

    name = "hlo.reduce"
    CONSTRAINTS: ClassVar = {"shapes": 1, "inits": 2, "inputs": 3, "reducer": 6}
    dimensions = setting(Dims, ())

    @property
    def kept(self) -> Dims:
        return other_dimensions(rank_of(self.operands[0]), self.dimensions)

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_dimensions("dimensions", self.dimensions, len(shape), "reduce_c4", "reduce_c5")
        return [shape[d] for d in self.kept]

    @property
    def reduction_shape(self) -> Dims:
        return tuple(shape_of(self.operands[0])[d] for d in sorted(self.dimensions))

    def source(self, at: Index, step: Index) -> Read:
        reduced = tuple(sorted(self.dimensions))
        return Read(self.operands[0], assemble((self.kept, at), (reduced, step)))


class WindowedOp(HloOp):
    """An op that slides a window. Each setting has one entry for each dimension it slides along."""

    strides = setting(Dims, ())
    low = setting(Dims, ())
    high = setting(Dims, ())
    base_dilations = setting(Dims, ())
    window_dilations = setting(Dims, ())

    def count_windows(self, shape: Sequence[int], window: Sequence[int]) -> list[int]:
        """How many places the window takes along each dimension."""
        positive = {
            "strides": self.strides,
            "base_dilations": self.base_dilations,
            "window_dilations": self.window_dilations,
        }
        require_lengths(len(shape), self.constraint("window"), window=window)
        require_lengths(len(shape), self.constraint("padding"), low=self.low, high=self.high)
        for name, values in positive.items():
            require_lengths(len(shape), self.constraint(name), **{name: values})
            self.require_positive(name, values)
        padded = map(padded_size, shape, self.low, self.high, self.base_dilations)
        spans = (
            padded_size(n, 0, 0, k) for n, k in zip(window, self.window_dilations, strict=True)
        )
        return [
            (size - span) // stride + 1 if size >= max(span, 1) else 0
            for size, span, stride in zip(padded, spans, self.strides, strict=True)
        ]

    def require_positive(self, name: str, values: Dims) -> None:
        """In the specification, this follows the constraint on the list's length."""
        if min(values, default=1) <= 0:
            require(False, f"{name} {list(values)} must be positive", self.constraint(name, 1))

    def slide(self, at: Sequence[Expr], step: Sequence[Expr]) -> list[Expr]:
        """Where element `step` of window `at` lies in the padded operand."""
        terms = zip(at, self.strides, step, self.window_dilations, strict=True)
        return [i * stride + k * dilation for i, stride, k, dilation in terms]


class PoolingOp(WindowedOp):
    """A windowed op whose window is a setting, and spans all dimensions."""

    window = setting(Dims, ())

    @property
    def sliding(self) -> Dims:
        """The dimensions along which a window is not just one element in its own place."""
        rows = zip(self.window, self.strides, self.base_dilations, self.low, self.high, strict=True)
        return tuple(d for d, row in enumerate(rows) if row != (1, 1, 1, 0, 0))

    def windows_in(self, shape: Dims) -> list[int]:
        self.require_positive("window", self.window)
        return self.count_windows(shape, self.window)


@operation
class ReduceWindowOp(FoldOp, PoolingOp):
    """Folds each window. Padding and the holes of a dilation contribute nothing."""

    name = "hlo.reduce_window"
    CONSTRAINTS: ClassVar = {
        **{"inputs": 1, "shapes": 2, "inits": 3, "window": 4, "strides": 6},
        **{"base_dilations": 8, "window_dilations": 10, "padding": 12, "reducer": 13},
    }

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        return self.windows_in(shape)

    @property
    def reduction_shape(self) -> Dims:
        return self.window

    def source(self, at: Index, step: Index) -> Read:
        return unpad(self.slide(at, step), self.operands[0], self.low, self.base_dilations)

    @property
    def scan(self) -> tuple[int, bool] | None:
        """If each window is a whole prefix or suffix: the dimension, and whether it is a suffix."""
        steps = {*self.strides, *self.base_dilations, *self.window_dilations}
        if steps != {1} or len(self.sliding) != 1:
            return None
        (d,) = self.sliding
        n, edge = shape_of(self.operands[0])[d], (self.window[d], self.low[d], self.high[d])
        return {(n, n - 1, 0): (d, False), (n, 0, n - 1): (d, True)}.get(edge)

    @property
    def scan_shape(self) -> tuple[int, int, int]:
        """A scan's operands as three dimensions, of which it runs along the second."""
        assert self.scan is not None
        shape, d = shape_of(self.operands[0]), self.scan[0]
        return math.prod(shape[:d]), shape[d], math.prod(shape[d + 1 :])

    def scanned(self, row: Expr, step: Expr, column: Expr) -> Index:
        """The index of an element of `scan_shape`. Steps count in the order of the scan."""
        assert self.scan is not None
        shape, (d, is_reversed) = shape_of(self.operands[0]), self.scan
        step = shape[d] - 1 - step if is_reversed else step
        return *delinearize(row, shape[:d]), step, *delinearize(column, shape[d + 1 :])


@operation
class SelectAndScatterOp(ArrayOp, PoolingOp):
    """Each window picks an element of `operand`; its `source` value is combined in there."""

    name = "hlo.select_and_scatter"
    CONSTRAINTS: ClassVar = {"window": 4, "strides": 6, "padding": 8}
    operand = operand_def(TensorType)
    source = operand_def(TensorType)
    init = operand_def(TensorType)
    select = region_def("single_block")
    combiner = region_def("single_block")

    def infer(self) -> Sequence[Attribute]:
        shape = shape_of(self.operand)
        windows = self.windows_in(shape)
        require(
            {*self.base_dilations, *self.window_dilations} <= {1}, "the window cannot be dilated"
        )
        require(
            tuple(windows) == shape_of(self.source),
            f"the source is {describe(self.source)}, but the windows number {windows}",
            "select_and_scatter_c2",
        )
        _check_init(self.init, self.source, shape, "select_and_scatter_c3")
        compared, combined = scalars_of([self.operand]), scalars_of([self.source])
        require_signature(
            "select", self.select, compared * 2, [tensor((), PRED)], "select_and_scatter_c9"
        )
        require_signature(
            "scatter", self.combiner, combined * 2, combined, "select_and_scatter_c10"
        )
        return [tensor(shape, element_of(self.source))]

    def candidate(self, window: Index, step: Index) -> Read:
        """Element `step` of a window."""
        return unpad(self.slide(window, step), self.operand, self.low, self.base_dilations)

    @property
    def overlap(self) -> Dims:
        """How many windows can hold one element, along each dimension."""
        return tuple(map(ceil_div, self.window, self.strides))

    @property
    def may_collide(self) -> bool:
        """Whether several windows may select one element."""
        return max(self.overlap, default=1) > 1

    def covering(self, at: Index, which: Index) -> tuple[Index, Index, tuple[Guard, ...]]:
        """One of the windows that may hold `at`: its index, `at` within it, and if it exists."""
        padded = [i + low for i, low in zip(at, self.low, strict=True)]
        back = [n - 1 - k for n, k in zip(self.overlap, which, strict=True)]
        terms = list(zip(padded, self.strides, back, strict=True))
        window = tuple(i // stride - k for i, stride, k in terms)
        within = tuple(i % stride + k * stride for i, stride, k in terms)
        return window, within, inside(window, shape_of(self.source)) + inside(within, self.window)

    @property
    def reduction_shape(self) -> Dims:
        return self.overlap + self.window

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        window, _, guards = self.covering(at, step[: len(at)])
        _, index, in_operand = self.candidate(window, step[len(at) :])
        return [
            Read(self.operand, index, guards + in_operand),
            Read(self.source, window, guards),
            read_init(self.init, at),
        ]
