"""What a call's boundary costs when the program runs, and the work beside which that is small.

Nothing is fused across a call. At worst, each value that crosses it goes through memory where it
would not have, and there is one more kernel. Costs are fusion's: vector instructions by elements.
"""

from collections.abc import Iterable

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import cost_of
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import bytes_of, count_of, is_array
from xhlo.machine.target import Target
from xhlo.passes.fusion.policy import FusionPolicy

FEWEST_OPS, FEWEST_CALLS = 32, 3
"""With fewer, a function of its own saves the compiler nothing."""

FEWEST_ELEMENTS = 64
"""An op on fewer waits for its operands as long as a core takes for this many."""

UNCACHED_COST = 8
"""Of a trip through main memory, beside one through a core's own caches."""


def boundary_cost(crossing: Iterable[SSAValue], target: Target) -> float:
    """For the operands and results of a call. Each pays half a trip, as most join two calls."""
    policy = FusionPolicy.default(target)
    far = 1 if target.is_gpu else UNCACHED_COST
    elements = sum(
        count_of(x) * (far if bytes_of(x) > target.uncached_bytes else 1) for x in crossing
    )
    return policy.kernel_cost + elements * (policy.store_cost + policy.load_cost) / 2


def work_of(op: Operation) -> float:
    """Errs on the low side: what only moves data, or may not run at all, counts for nothing."""
    if isinstance(op, hlo.WhileOp):
        return max(op.trip_count, 0) * sum(map(work_of, op.body.block.ops))
    if isinstance(op, hlo.IndexedOp) and not isinstance(op, hlo.MovementOp) and op.operands:
        return cost_of(op) * max(count_of(op.results[0]), FEWEST_ELEMENTS)
    return 0


def is_plain(op: Operation) -> bool:
    """Whether an op computes arrays from arrays, and does nothing else."""
    if isinstance(op, hlo.IndexedOp | hlo.SortOp | hlo.TopKOp | hlo.FftOp | hlo.MatrixOp):
        return not (op.regions and op.has_effects)
    if isinstance(op, hlo.WhileOp | hlo.ConditionalOp | hlo.CallOp) and not has_effects(op):
        return bool(op.results) and all(is_array(x.type) for x in (*inputs_of(op), *op.results))
    return False
