"""Has fusions that differ only in a few numbers share one kernel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue, Use
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import S64, Element, Kind
from xhlo.machine.target import Target

FEWEST_VARIANTS = 8
"""With fewer kernels to save, each keeps its numbers."""

LARGEST_SLICE = 1 << 12
"""Elements. The loops over a larger one are chosen better if its start is known."""

SHORT_LOOP = 32
"""Fusions. Those of a shorter loop may be inlined to keep its state in registers, unless shared."""

_KINDS = hlo.FusionKind.LOOP, hlo.FusionKind.REDUCE, hlo.FusionKind.UPDATE, hlo.FusionKind.SCATTER

_ARITHMETIC = (
    *(hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp, hlo.DivideOp),
    *(hlo.MaximumOp, hlo.MinimumOp, hlo.CompareOp, hlo.SelectOp),
)
"""Their code is no better for knowing a float operand."""

Site: TypeAlias = hlo.ConstantOp | hlo.SliceOp
"""An op with numbers that a kernel could as well read from memory."""


class LiftConstantsPass(ModulePass):
    """Makes operands of the constants and starts in which many like fusions differ, on the CPU.

        hlo.fusion %x { x[1] * 0.5 }          hlo.fusion %x, 1, 0.5 { x[i] * c }
        hlo.fusion %x { x[2] * 0.25 }   =>    hlo.fusion %x, 2, 0.25 { x[i] * c }

    The steps of a loop that Python unrolled are such fusions, and are then compiled once.
    """

    name = "hlo-lift-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fusions = [] if Target.of(op).is_gpu else fusions_of(op)
        sizes = Counter(fusion.parent for fusion in fusions)
        candidates = (
            fusion
            for fusion in fusions
            if fusion.kind in _KINDS and not fusion.schedule
            if sizes[fusion.parent] >= SHORT_LOOP or not isinstance(fusion.parent_op(), hlo.WhileOp)
        )
        # Each look is dearer than the one before, and so taken at fewer fusions.
        for similar in _groups(candidates, _signature):
            sites = {fusion: _sites_of(fusion) for fusion in similar}
            if _vary(sites.values()):
                for alike in _groups(similar, lambda each, sites=sites: _form(each, sites[each])):
                    if _vary(table := [sites[fusion] for fusion in alike]):
                        _lift(alike, table)


def _groups(
    fusions: Iterable[hlo.FusionOp], key: Callable[[hlo.FusionOp], Hashable]
) -> list[list[hlo.FusionOp]]:
    groups: dict[Hashable, list[hlo.FusionOp]] = defaultdict(list)
    for fusion in fusions:
        groups[key(fusion)].append(fusion)
    return [group for group in groups.values() if len(group) >= FEWEST_VARIANTS]


def _signature(fusion: hlo.FusionOp) -> Hashable:
    return fusion.kind, *map(shape_of, fusion.operands), *map(shape_of, fusion.results)


def _form(fusion: hlo.FusionOp, sites: Sequence[Site]) -> Hashable:
    """A key of its body that leaves out the numbers of the sites."""
    numbers: dict[SSAValue, int] = {arg: arg.index for arg in fusion.block.args}
    keys: list[Hashable] = [element_of(arg) for arg in numbers]
    open_ops = set[Operation](sites)
    for op in fusion.block.ops:
        if op in open_ops:
            numbers[result := op.results[0]] = len(numbers)
            keys.append((*map(numbers.get, op.operands), shape_of(result), element_of(result)))
        else:
            keys.append(structural_key(op, numbers))
    return tuple(keys)


def _sites_of(fusion: hlo.FusionOp) -> list[Site]:
    def is_start(use: Use) -> bool:
        """Whether it places the update of the fusion's anchor."""
        if isinstance(op := use.operation, hlo.ScatterOp):
            return use.index == len(op.inputs) and op in fusion.anchors
        return isinstance(op, hlo.DynamicUpdateSliceOp) and use.index > 1 and op in fusion.anchors

    def is_open(op: Site) -> bool:
        if not count_of(op.result):
            return False
        if isinstance(op, hlo.SliceOp):
            is_plain = isinstance(op.operand, BlockArgument) and set(op.strides) == {1}
            return is_plain and count_of(op.result) <= LARGEST_SLICE
        if element_of(op.result).kind is Kind.FLOAT:
            return op.is_splat and all(isinstance(u.operation, _ARITHMETIC) for u in op.result.uses)
        return op.is_splat and all(map(is_start, op.result.uses))

    ops = fusion.block.ops
    return [op for op in ops if isinstance(op, (hlo.ConstantOp, hlo.SliceOp)) and is_open(op)]


def _numbers_of(site: Site) -> Sequence[Hashable]:
    return site.starts if isinstance(site, hlo.SliceOp) else (site.literal.data,)


def _vary(table: Iterable[Sequence[Site]]) -> bool:
    return len({tuple(map(_numbers_of, sites)) for sites in table}) >= FEWEST_VARIANTS


def _lift(fusions: Sequence[hlo.FusionOp], table: Sequence[Sequence[Site]]) -> None:
    """`table` has a row of sites for each fusion."""
    lifted: list[list[SSAValue]] = [[] for _ in fusions]
    for column in zip(*table, strict=True):
        varies = [len(set(each)) > 1 for each in zip(*map(_numbers_of, column), strict=True)]
        for fusion, site, operands in (
            zip(fusions, column, lifted, strict=True) if any(varies) else ()
        ):
            replace(site, [_opened(site, varies, fusion, operands).value])
    for fusion, operands in zip(fusions, lifted, strict=True):
        fusion.operands = [*fusion.operands, *operands]


def _opened(
    site: Site, varies: Sequence[bool], fusion: hlo.FusionOp, operands: list[SSAValue]
) -> Tensor:
    """A site's value, from new arguments of the fusion. Their values are added to `operands`."""
    inside, block = Builder.before(site), fusion.block

    def argument(number: ArrayLike, element: Element) -> Tensor:
        operands.append(Builder.before(fusion).constant(number, element).value)
        return Tensor(inside, block.insert_arg(operands[-1].type, len(block.args)))

    if isinstance(site, hlo.ConstantOp):
        return argument(site.array.flat[0], element_of(site.result)).broadcast(site.array.shape)
    starts = [
        argument(start, S64) if is_open else inside.constant(start, S64)
        for start, is_open in zip(site.starts, varies, strict=True)
    ]
    return Tensor(inside, site.operand).dynamic_slice(starts, shape_of(site.result))
