"""Takes attention over many keys a window of keys at a time. Only `fast_math` has it.

For any m, a sum of `exp(x - shift) * g` is `exp(m - shift)` times the sum of `exp(x - m) * g`. With
the maximum so far as m, one loop finds the maximum and the sums together, and no row is ever whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import DEEPEST, FEWEST_ROWS, Extents
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import Monoid, accumulator_of, monoids_of
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import home_of, inputs_of, move_before, replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of, element_of, shape_of, tensor
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import BF16, F16, F32, Kind
from xhlo.machine.target import Target
from xhlo.passes.wide.windows import (
    Windows,
    copied_ops,
    is_uniform_along,
    resized,
    source_axes,
    with_size,
)

SHORT_ROW, WINDOW = 1 / 128, 1 / 512
"""Keys, for each byte of the L2 cache. With 512 KiB, rows of up to 4,096 are as quick whole."""


@dataclass(frozen=True)
class OnlineSoftmaxPass(ModulePass):
    """Under `fast_math`, has the CPU's attention loop over windows of its keys, if they are many.

        s = dot(q, k)                    for each window:
        e = exp(s - max(s))       =>       s = dot(q, k[window]); m = max(old, s); e = exp(s - m)
        dot(e / sum(e), v)                 total = total * exp(old - m) + sum(e)
                                           o = o * exp(old - m) + dot(e, v[window])
                                         o / total

    Each step is attention over few keys, and so one row fusion.
    """

    name = "hlo-online-softmax"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (target := Target.of(op)).fast_math and not target.is_gpu:
            peaks = [x for x in ops_in(op, hlo.ReduceOp) if _folds(x, hlo.MaximumOp)]
            for peak in filter(is_host_op, peaks):
                _rewrite(peak, target)
            for function in hlo.functions_of(op).values():
                remove_dead_ops(function.body.block)


def _folds(op: Operation, monoid: Monoid) -> bool:
    is_plain = isinstance(op, hlo.ReduceOp) and len(op.dimensions) == 1
    return is_plain and monoids_of(op.regions[0]) == [monoid]


class _Step(NamedTuple):
    op: hlo.HloOp
    axis: int
    """Of its result, along which the rows run."""


class _Sum(NamedTuple):
    """A reduction or a dot that sums exponentials along their rows."""

    op: hlo.ReduceOp | hlo.DotOp
    side: int
    """The operand that holds them."""
    path: tuple[_Step, ...]
    """A subtraction, an exponential, and conversions and scales of whole rows, among views."""

    @property
    def weights(self) -> list[SSAValue]:
        return [self.op.operands[1 - self.side]] if isinstance(self.op, hlo.DotOp) else []

    def of_window(self, terms: Tensor, windows: Windows) -> Tensor:
        """The sum of these in place of the exponentials, without the scales."""
        terms = self.viewed(terms, windows.size)
        if isinstance(op := self.op, hlo.ReduceOp):
            return terms.sum(op.dimensions)
        (axis,) = op.lhs_contracting_dims if self.side else op.rhs_contracting_dims
        operands = [windows.of(self.weights[0], axis)]
        operands.insert(self.side, terms)
        types = [tensor(shape_of(op.result), terms.element)]
        return terms.builder.emit(hlo.DotOp, *operands, types=types, **op.settings)[0]

    def factors(self, maximum: Tensor) -> Tensor:
        """What the path gives for each row's maximum, which the sum's terms lack as a factor."""
        y = maximum
        for op, axis in self.path:
            if isinstance(op, hlo.ViewOp):
                y = resized(op, axis, 1, y)
            elif not isinstance(op, hlo.ConvertOp):
                uniform = (x for x in op.operands if is_uniform_along(x, axis))
                firsts = (Tensor(y.builder, x)[(*[slice(None)] * axis, slice(1))] for x in uniform)
                y = y.apply(type(op), *(x.convert(y.element) for x in firsts))
        return y

    def viewed(self, x: Tensor, size: int) -> Tensor:
        """Takes rows of that size through the path's views alone."""
        for op, axis in self.path:
            x = resized(op, axis, size, x) if isinstance(op, hlo.ViewOp) else x
        return x

    def spread(self, factors: Tensor) -> Tensor:
        """From a factor for each row of the operand to one for each element of the sum."""
        axis, shape = self.path[-1].axis, shape_of(self.op.results[0])
        factors = factors[(*[slice(None)] * axis, 0)]
        if isinstance(self.op, hlo.ReduceOp):
            return factors
        roles = self.op.dimension_roles
        places = [roles[2].index(role) for d, role in enumerate(roles[self.side]) if d != axis]
        order = sorted(range(len(places)), key=places.__getitem__)
        return factors.transpose(order).broadcast(shape, sorted(places))


def _sums(value: SSAValue, axis: int, path: tuple[_Step, ...] = ()) -> Iterator[_Sum]:
    """All sums of `exp(value - shift)` along an axis, where the shift is the same in a row."""
    kinds = [type(op) for op, _ in path if not isinstance(op, hlo.ViewOp)]
    for op in _users(value):
        if not isinstance(op, hlo.HloOp) or op.operands.count(value) > 1:
            continue
        side, axes = op.operands.index(value), [axis]
        if isinstance(op, hlo.ReshapeOp | hlo.TransposeOp):
            sizes = enumerate(shape_of(op.result))
            axes = [d for d, size in sizes if size > 1 and source_axes(op, d) == (axis,)]
        elif not kinds:
            axes *= isinstance(op, hlo.SubtractOp) and is_uniform_along(op.rhs, axis)
        elif len(kinds) == 1:
            axes *= isinstance(op, hlo.ExponentialOp)
        elif isinstance(op, hlo.DotOp | hlo.ReduceOp) and _is_sum(op, side, axis):
            yield _Sum(op, side, path)
            continue
        else:
            axes *= _scales_rows(op, side, axis)
        for each in axes:
            yield from _sums(op.results[0], each, (*path, _Step(op, each)))


def _is_sum(op: hlo.DotOp | hlo.ReduceOp, side: int, axis: int) -> bool:
    """A dot must be like attention's second: narrow, and with rows enough to be a stage."""
    if isinstance(op, hlo.ReduceOp):
        return _folds(op, hlo.AddOp) and op.dimensions == (axis,)
    rows, _, columns = Extents.of(op).transposed if side else Extents.of(op)
    contracted = op.rhs_contracting_dims if side else op.lhs_contracting_dims
    is_plain = element_of(op.result).bits <= accumulator_of(element_of(op.operands[side])).bits
    return is_plain and contracted == (axis,) and rows >= FEWEST_ROWS and 0 < columns <= DEEPEST


def _scales_rows(op: hlo.HloOp, side: int, axis: int) -> bool:
    """A conversion counts, unless it rounds so much that it must be meant to."""
    if isinstance(op, hlo.ConvertOp):
        return element_of(op.result) in (F16, BF16, F32)
    is_scale = isinstance(op, hlo.MultiplyOp) or (isinstance(op, hlo.DivideOp) and side == 0)
    return is_scale and is_uniform_along(op.operands[1 - side], axis)


def _users(value: SSAValue) -> list[Operation]:
    """Those in its own block."""
    users = dict.fromkeys(use.operation for use in value.uses)
    return [op for op in users if op.parent is home_of(value)]


def _rewrite(peak: hlo.ReduceOp, target: Target) -> None:
    (x,), (axis,) = peak.inputs, peak.dimensions
    length = shape_of(x)[axis]
    if length <= SHORT_ROW * target.l2_bytes or element_of(x).kind is not Kind.FLOAT:
        return
    ops = copied_ops(x)
    is_product = any(isinstance(op, hlo.DotOp) and count_of(op.result) == count_of(x) for op in ops)
    sums = [each for each in _sums(x, axis) if is_product and _move_ahead(each, peak)]
    if any(each.weights for each in sums) and _others_wait(peak, sums):
        steps = ceil_div(length, max(int(WINDOW * target.l2_bytes), 1))
        size = min(round_up(ceil_div(length, steps), target.lanes), length)
        _replace(peak, sums, *_loop(peak, sums, size, ops))


def _move_ahead(each: _Sum, peak: Operation) -> bool:
    """Has a sum's weights computed before the maximum. Says whether the loop can take the sum."""
    needed, ops, op = set(each.weights), list[Operation](), each.op
    while op is not peak:
        if (op := op.prev_op) is None:
            return False
        if not needed.isdisjoint(op.results):
            ops.append(op)
            needed.update(inputs_of(op))
    if peak in ops or any(map(has_effects, ops)):
        return False
    for op in reversed(ops):
        move_before(peak, op)
    return True


def _others_wait(peak: hlo.ReduceOp, sums: list[_Sum]) -> bool:
    """Whether all else that reads the scores waits for a dot's result, as a gradient does.

    It would compute them again in any case. Any other reader is better off in one fusion with them.
    """
    steps = {step.op for each in sums for step in each.path}
    wide = *peak.inputs, *(op.results[0] for op in steps)
    others = {use.operation for x in wide for use in x.uses} - {peak, *steps, *(s.op for s in sums)}
    late, op = {each.op.results[0] for each in sums if each.weights}, peak
    while others and (op := op.next_op):
        if op.results and not late.isdisjoint(inputs_of(op)):
            late.update(op.results)
            others.discard(op)
    return not others


def _loop(peak: hlo.ReduceOp, sums: list[_Sum], size: int, ops: list[Operation]) -> list[Tensor]:
    """The maximum, and the sums of exponentials that it shifts. The last window may overlap."""
    (x, init), (axis,), builder = peak.operands, peak.dimensions, Builder.before(peak)
    shape, total = shape_of(x), accumulator_of(element_of(x))

    def step(i: Tensor, old: Tensor, *so_far: Tensor) -> list[Tensor]:
        windows = Windows((i * size).minimum(shape[axis] - size), size, ops)
        scores = windows.of(x, axis).convert(total)
        if shape[axis] % size:
            scores = scores.where(windows.positions(scores.shape, axis) >= i * size, -math.inf)
        new = old.maximum(scores.reduce(Tensor.maximum, -math.inf, [axis]).reshape(old.shape))
        terms = (scores - _finite(new)).apply(hlo.ExponentialOp)
        fading = (_finite(old) - _finite(new)).apply(hlo.ExponentialOp)
        pairs = zip(sums, so_far, strict=True)
        return [
            new,
            *(
                y * each.spread(each.viewed(fading, 1)) + each.of_window(terms, windows)
                for each, y in pairs
            ),
        ]

    first = Tensor(builder, init).convert(total).broadcast(with_size(shape, axis, 1))
    zeros = (builder.constant(0, total, shape_of(each.op.results[0])) for each in sums)
    return builder.for_loop(ceil_div(shape[axis], size), step, first, *zeros)


def _finite(x: Tensor) -> Tensor:
    """Windows that a mask removes have the maximum -inf, which cannot be subtracted from itself."""
    largest = float(x.element.floats.max)
    return x.maximum(-largest).minimum(largest)


def _replace(peak: hlo.ReduceOp, sums: list[_Sum], maximum: Tensor, *totals: Tensor) -> None:
    for each, total in zip(sums, totals, strict=True):
        builder = Builder.before(each.op)
        factors = each.factors(_finite(Tensor(builder, maximum.value)))
        y = each.spread(factors) * Tensor(builder, total.value)
        if isinstance(each.op, hlo.ReduceOp):
            y += Tensor(builder, each.op.operands[1]).convert(y.element)
        replace(each.op, [y.convert(element_of(each.op.results[0])).value])
    (result,) = peak.results
    replace(peak, [maximum.reshape(shape_of(result)).convert(element_of(result)).value])
