"""What the planner knows of each op from its producers alone, before it looks at consumers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.anchors import TINY, anchor_kind
from xhlo.analysis.demand import cost_of, nesting_of, size_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.types.arrays import count_of
from xhlo.passes.fusion.policy import FusionPolicy

KEPT = ""
"""The kind of a nest that is no fusion: control flow, a custom call, a constant, a copy."""

PATTERN_COST, SMALLEST_PATTERN = 16, 1 << 19
"""To compute a larger one again and again costs about as much as to fetch it, and no memory."""


class Cone(NamedTuple):
    """An op, and the ops under it that could be computed along with it."""

    kind: str | None
    """Of the nest that the op roots whatever its users are."""
    cost: float
    """Of computing an element again, with its share of the ops that feed it."""
    size: int
    """Of the code for an element of the op alone."""
    nesting: int
    elements: int = 0
    largest_input: int = 0
    """The elements of the largest array that it would load."""
    is_generated: bool = False
    """Whether it loads only small arrays, and so costs the same in any order of loops."""
    is_epilogue: bool = False
    """Whether it is all that a product feeds. To store it instead costs no more."""

    @property
    def is_pattern(self) -> bool:
        """Whether it is cheap and made of indices and small arrays, as a causal mask is."""
        if self.cost > PATTERN_COST or self.nesting:
            return False
        largest = self.largest_input
        return not largest or self.elements >= max(SMALLEST_PATTERN, PATTERN_COST * largest)


def cones_of(
    inputs: Mapping[Operation, Sequence[SSAValue]], policy: FusionPolicy
) -> dict[object, Cone]:
    """`inputs` has the ops of a block in order, each with the values that it needs."""
    cones: dict[object, Cone] = {}
    for op, values in inputs.items():
        kind = _kind_of(op, policy)
        if kind is None:
            cones[op] = _recomputed(op, values, cones)
        else:
            # An anchor's result need not be stored if all that it feeds is stored instead.
            cost = policy.store_cost + policy.load_cost
            size, nesting = (size_of(op), nesting_of(op)) if kind else (0, 0)
            cones[op] = Cone(kind, cost, size, nesting, is_epilogue=policy.has_epilogue(op))
    return cones


def _kind_of(op: Operation, policy: FusionPolicy) -> str | None:
    if isinstance(op, (hlo.ElementwiseOp, hlo.ViewOp)):
        return None
    if isinstance(op, hlo.ConstantOp):
        return None if op.is_splat else KEPT
    if isinstance(op, hlo.ConcatenateOp):
        return KEPT if policy.copies_pieces(op) else None
    kind = anchor_kind(op)
    if isinstance(op, hlo.ScatterOp) and op.reduction_shape in ((), (1,)):
        # With nothing in memory to update, finding each element's update is cheaper.
        return None if isinstance(op.inputs[0].owner, hlo.ConstantOp) else kind
    if isinstance(op, hlo.SelectAndScatterOp):
        return "loop"
    return kind or (None if isinstance(op, hlo.IndexedOp | loop.FillOp) else KEPT)


def _recomputed(op: Operation, inputs: Sequence[SSAValue], cones: Mapping[object, Cone]) -> Cone:
    count, cost, largest = count_of(op.results[0]), cost_of(op), 0
    is_generated, follows_product = True, False
    # Slices of one value count once: neighbouring elements of a stencil share what they read.
    shares: dict[object, float] = {}
    for k, value in enumerate(inputs):
        cone = cones.get(owner := value.owner)
        if cone is None or cone.kind is not None:
            elements = loaded = count_of(value)
        else:
            elements, loaded = cone.elements, cone.largest_input
        largest = max(largest, loaded)
        fed = cone.cost if cone else 1
        if value.has_one_use():
            follows_product |= cone is not None and cone.is_epilogue
        elif fed > 2:
            fed = 1 + fed / 2
        source = owner.operand if isinstance(owner, hlo.SliceOp) else k
        shares[source] = fed if elements >= count else fed * elements / count
        is_generated &= TINY * elements < count or (cone is not None and cone.is_generated)
    is_epilogue = follows_product and isinstance(op, hlo.ElementwiseOp)
    cost = sum(shares.values(), cost)
    return Cone(None, cost, size_of(op), nesting_of(op), count, largest, is_generated, is_epilogue)
