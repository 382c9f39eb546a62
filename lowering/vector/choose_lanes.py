"""Decides how many lanes each vector loop gets. The loop is widened later, as it is translated."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.counts import power_of_two_above, power_of_two_below
from xhlo.dialects.types.elements import BY_TYPE, PRED
from xhlo.machine.target import Target

LONG_BODY = 400
"""Up to this many ops, a body takes four registers' worth of lanes. Spills and all, that overlaps
its chains of dependent ops: on Zen 3, GELU runs twice as fast as with one, and ThreeFry thrice."""

_TENSOR = loop.LoadMatricesOp, loop.MmaOp, loop.GroupMmaOp, loop.AwaitProductsOp, loop.CopyAsyncOp
_GPU_ONLY = *_TENSOR, loop.ShuffleOp, loop.UpdateOp, loop.LockedOp
SCALAR_ONLY = {loop.AllocOp, loop.OutlineOp, loop.TransposeOp, *_GPU_ONLY}
"""Ops that have no vector form. A buffer, for one, would be shared by all the lanes."""


class VectorizePass(ModulePass):
    """Sets `lanes` on each vector loop that has none, from the registers and the loop's body.

        loop.for vector %i = 0 to 1024   =>   loop.for vector %i = 0 to 1024 lanes 32

    A loop that cannot be widened, or that stands inside a widened one, becomes serial, whether or
    not it had lanes.
    """

    name = "loop-vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        for kernel in loop.kernels_of(op).values():
            _visit(kernel.block, target, is_widened=False)


def _visit(block: Block, target: Target, is_widened: bool) -> None:
    for op in block.ops:
        widens = False
        if isinstance(op, loop.LoopOp) and op.kind == "vector":
            lanes = 1 if is_widened or not can_widen(op) else op.lanes or _choose_lanes(op, target)
            widens = lanes > 1
            op.set(kind="vector" if widens else "serial", lanes=lanes if widens else 0)
        for region in op.regions:
            _visit(region.block, target, is_widened or widens)


def lanes_for(
    widths: Mapping[int, float], size: float, is_dense: bool, steps: int, target: Target
) -> int:
    """One register of a body's typical element, or several, but no more than its loop fills.

    `widths` counts the body's values by their bytes, and `size` its ops. It `is_dense` if all lanes
    of each access are neighbours.
    """
    counts = sorted(widths.items())
    shares = accumulate(count for _, count in counts)
    typical = next(
        (w for (w, _), n in zip(counts, shares, strict=True) if 2 * n > sum(widths.values())), 4
    )
    lanes = target.vector_bits // 8 // max(min(typical, 8), 2)
    if is_dense:
        lanes *= 4 if size <= LONG_BODY else 2 if size <= 3 * LONG_BODY else 1
    return min(power_of_two_below(lanes), power_of_two_above(steps), 64)


def _choose_lanes(op: loop.LoopOp, target: Target) -> int:
    body = list(op.regions[0].walk())
    # A comparison gives a mask as wide as its operands, so it says nothing of its own.
    elements = (BY_TYPE.get(type, PRED) for inner in body for type in inner.result_types)
    widths = Counter(element.size for element in elements if element is not PRED)
    counter, (low, high) = loop.var_of(op.counter), op.limits
    accesses = (inner for inner in body if isinstance(inner, loop.LoadOp | loop.StoreOp))
    is_dense = all(access.offset.stride(counter) in (0, 1) for access in accesses)
    longest = op.trip_count or min((stop - op.start).high for stop in op.stops)
    return lanes_for(widths, len(body), is_dense, min(longest, high - low + 1), target)


def can_widen(op: loop.LoopOp) -> bool:
    """Whether every op inside has a vector form, and the lanes agree on inner loops' bounds."""
    ops, counters = all_ops(op), (region.block.args[0] for region in op.regions)
    varying = {*counters, *(inner.result for inner in ops if isinstance(inner, loop.BoundOp))}
    bounds = (inner.variables for inner in ops if isinstance(inner, loop.LoopOp))
    return SCALAR_ONLY.isdisjoint(map(type, ops)) and all(map(varying.isdisjoint, bounds))
