"""Finds the values that depend only on bound arguments and constants, and weighs storing them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.ir.graph import all_ops, body_of, home_of, inputs_of, yielded
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Kind
from xhlo.machine.target import Target


def long_folds(fusion: hlo.FusionOp) -> list[Operation]:
    """The ops of a fusion whose rounding depends on its schedule."""
    return [
        op
        for op in all_ops(fusion)
        if isinstance(op, hlo.IndexedOp) and math.prod(op.reduction_shape) > UNROLLED_STEPS
    ]


def _is_exact(op: Operation) -> bool:
    """Whether an op gives the same bits in any kernel, as far as `fast_math` lets any op."""
    if isinstance(op, hlo.ProductOp):
        return math.prod(op.reduction_shape) <= UNROLLED_STEPS and Target.of(op).fast_math
    return isinstance(op, hlo.IndexedOp) and not op.regions


def _may_change(fusion: hlo.FusionOp) -> bool:
    """Whether its schedule fixes the order of all its sums. Other lanes follow the body."""
    return bool(fusion.stages) or (
        fusion.kind != hlo.FusionKind.SCAN and set(long_folds(fusion)) <= set(fusion.anchors)
    )


def _calls_user(op: Operation) -> bool:
    return isinstance(op, hlo.CustomCallOp) and not op.target.startswith("lapack_")


class FixedValues:
    """Copies the ops of a scheduled function that make *fixed* values into a block of their own.

    The copy of a value is its *twin*, and equal values share one. Ops that round alike everywhere
    are copied out of their fusions, and any other fusion is copied whole, with its schedule.
    """

    def __init__(self, entry: FuncOp, bound: Sequence[SSAValue]) -> None:
        self.entry, self.target = entry, Target.of(entry)
        self.block = Block(arg_types=[value.type for value in bound])
        self.twins: dict[SSAValue, SSAValue] = dict(zip(bound, self.block.args, strict=True))
        self.readers: dict[SSAValue, list[Operation]] = defaultdict(list)
        """For each twin, the ops of the function that read its value."""
        self._needed: list[SSAValue] = []
        """The fixed values that are read by ops that have to run in every call."""
        self._entered: set[Operation] = set()
        self._rearranged: set[SSAValue] = set()
        """Values that a fusion with sums computes from elements at other offsets than their own."""
        self._copies: dict[Hashable, Operation] = {}
        self._follow(entry.body.block)

    def _follow(self, block: Block) -> None:
        is_fused = isinstance(block.parent_op(), hlo.FusionOp)
        for op in body_of(block) if is_fused else block.ops:
            inputs = inputs_of(op)
            is_fixed = all(map(self.twins.__contains__, inputs))
            is_fixed = is_fixed and (_is_exact(op) if is_fused else self._may_move(op))
            if isinstance(op, hlo.FusionOp) and (
                all(map(_is_exact, body_of(op.block))) if is_fixed else _may_change(op)
            ):
                self._enter(op)
            elif is_fixed:
                self._read(op, inputs)
                self._copy(op)
            elif isinstance(op, hlo.WhileOp | hlo.ConditionalOp):
                self._needed += self._read(op, op.operands)
                for region in op.regions:
                    self._follow(region.block)
            else:
                self._needed += self._read(op, inputs)

    def _may_move(self, op: Operation) -> bool:
        """Whether an op between kernels may run just once, even if no call would reach it."""
        ops = op, *all_ops(op)
        if has_effects(op) or any(map(_calls_user, ops)):
            return False
        if any(isinstance(each, hlo.WhileOp) for each in ops):
            # It might never end, which must not hold up a compilation.
            return op.parent_op() is self.entry and bool(self.block.args)
        return bool(op.results) and not isinstance(op, hlo.OptBarrierOp)

    def _enter(self, fusion: hlo.FusionOp) -> None:
        self._entered.add(fusion)
        self._pass_on(fusion.operands, fusion.block.args)
        self._follow(fusion.block)
        if not (fusion.is_stage or fusion.stages or long_folds(fusion)):
            return self._pass_on(yielded(fusion.body), fusion.results)
        assert fusion.block.last_op is not None
        self._needed += self._read(fusion.block.last_op, yielded(fusion.body))
        for op in filter(self._makes_fixed, fusion.block.ops):
            is_in_step = isinstance(op, hlo.ElementwiseOp | hlo.ReshapeOp | hlo.ConstantOp) or (
                isinstance(op, hlo.BroadcastOp) and count_of(op.operand) == 1
            )
            if not (is_in_step and self._rearranged.isdisjoint(op.operands)):
                self._rearranged.update(op.results)

    def _makes_fixed(self, op: Operation) -> bool:
        return not self.twins.keys().isdisjoint(op.results)

    def _pass_on(self, values: Sequence[SSAValue], names: Sequence[SSAValue]) -> None:
        for value, name in zip(values, names, strict=True):
            if value in self.twins:
                self.twins[name] = self.twins[value]

    def _read(self, op: Operation, values: Sequence[SSAValue]) -> list[SSAValue]:
        fixed = [value for value in values if value in self.twins]
        for value in fixed:
            self.readers[self.twins[value]].append(op)
        return fixed

    def _copy(self, op: Operation) -> None:
        names = {value: self.twins[value] for value in inputs_of(op)}
        # The key numbers what the op defines from 0 up, so the twins get negative numbers.
        key = structural_key(op, {value: -id(twin) for value, twin in names.items()})
        if (first := self._copies.get(key)) is None:
            first = self._copies[key] = op.clone(names)
            self.block.add_op(first)
        self.twins.update(zip(op.results, first.results, strict=True))

    @cached_property
    def _allowances(self) -> dict[SSAValue, int]:
        """The bytes that each twin may take without adding to those of the weights.

        A value passes its own on to its readers, in proportion to how much of it they read.
        """

        def appetite(op: Operation, value: SSAValue) -> int:
            return min(sum(map(count_of, op.results)), count_of(value))

        appetites: dict[SSAValue, int] = defaultdict(int)
        appetites.update({self.twins[value]: count_of(value) for value in self._needed})
        for op in self.block.ops:
            for value in set(inputs_of(op)):
                appetites[value] += appetite(op, value)

        allowances: dict[SSAValue, int] = {value: bytes_of(value) for value in self.block.args}
        for op in self.block.ops:
            total = sum(
                ceil_div(allowances[value] * appetite(op, value), appetites[value] or 1)
                for value in set(inputs_of(op))
            )
            for result in op.results:
                allowances[result] = max(total // len(op.results), bytes_of(result) * _is_dear(op))
        return allowances

    def fits(self, value: SSAValue) -> bool:
        """Whether a fixed value is no larger than what it would take the place of."""
        return self._fits(self.twins[value])

    def _fits(self, twin: SSAValue) -> bool:
        return bytes_of(twin) <= self._allowances[twin]

    def _is_worth_storing(self, value: OpResult) -> bool:
        maker = (twin := self.twins[value]).owner
        if isinstance(maker, Block | hlo.ConstantOp | hlo.IotaOp | hlo.BroadcastOp | hlo.ReshapeOp):
            return False
        if isinstance(maker, hlo.PackOp):
            # Panels may be a second copy of a weight, but not a wider one.
            return self._fits(maker.operand) or self._fits(_viewed(maker.operand))
        if not isinstance(fusion := value.op.parent_op(), hlo.FusionOp):
            return self.fits(value) or bytes_of(value) <= self.target.uncached_bytes
        if _must_compute(fusion, value):
            return False
        # The loops of a sum, and so its order, follow the offsets at which it reads.
        is_free = isinstance(maker, hlo.ViewOp) and not isinstance(maker, hlo.TransposeOp)
        if is_free or value in self._rearranged or not self._allowances[twin]:
            return False
        return self.fits(value) or bytes_of(value) <= self.target.l1_bytes // 2

    def stored(self) -> list[SSAValue]:
        """The values to keep in memory: the latest that are worth it, or else the arguments.

        A broadcast, or a weight that is widened, stays in the kernel that reads it.
        """
        pending, seen, stored = list(self._needed), set[SSAValue](), list[SSAValue]()
        for value in pending:
            if value in seen:
                continue
            seen.add(value)
            if isinstance(value, BlockArgument):
                if isinstance(fusion := home_of(value).parent_op(), hlo.FusionOp):
                    pending.append(fusion.operands[value.index])
                else:
                    stored.append(value)
                continue
            assert isinstance(value, OpResult)
            if self._is_worth_storing(value):
                stored.append(value)
            elif value.op in self._entered:
                pending.append(yielded(value.op.regions[0])[value.index])
            else:
                pending += inputs_of(value.op)
        return stored


def _must_compute(fusion: hlo.FusionOp, value: OpResult) -> bool:
    """A stage makes its own results, and a product's schedule relies on what it sees widened."""
    if fusion.is_stage and value in yielded(fusion.body):
        return True
    is_integer = all(element_of(x).kind in Kind.INTEGER for x in (value, *value.op.operands))
    return fusion.kind == hlo.FusionKind.DOT and isinstance(value.op, hlo.ConvertOp) and is_integer


def _viewed(value: SSAValue) -> SSAValue:
    """The array of which a value shows some or all elements, each at most once."""
    while isinstance(op := value.owner, hlo.ViewOp) and not isinstance(op, hlo.BroadcastOp):
        value = op.operand
    return value


def _is_dear(op: Operation) -> bool:
    """Whether an op's results have memory of their own, whatever it would cost to remake them."""
    if isinstance(op, hlo.FusionOp):
        return op.kind != hlo.FusionKind.LOOP
    if isinstance(op, hlo.ConstantOp):
        return not op.is_splat
    if isinstance(op, hlo.ProductOp) and count_of(op.result) <= 2 * max(map(count_of, op.operands)):
        return True  # Such as Winograd's transform of a weight, but no outer product.
    return not _is_exact(op)
