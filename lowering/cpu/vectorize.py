"""Decides how many lanes each vector loop gets. Translation then widens the loop's body."""

from dataclasses import dataclass
from statistics import median_high

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.index import Var
from xhlo.dialects.types.elements import BY_TYPE, PRED
from xhlo.machine.target import Target

LONG_BODY = 400
"""Up to this many ops, a body takes four registers' worth of lanes. Spills and all, that overlaps
its chains of dependent ops: on Zen 3, GELU runs twice as fast as with one, and ThreeFry thrice."""


@dataclass(frozen=True)
class VectorizePass(ModulePass):
    """`loop.for vector %i = 0 to 1024` becomes `loop.for vector %i = 0 to 1024 lanes 16`.

    A loop that cannot be widened, or that stands inside a widened one, becomes serial.
    """

    name = "loop-vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in loop.kernels_of(op).values():
            _visit(kernel.block, Target.of(op), is_widened=False)


def _visit(block: Block, target: Target, is_widened: bool) -> None:
    for op in block.ops:
        widens = False
        if isinstance(op, loop.LoopOp) and op.kind == "vector":
            lanes = 1 if is_widened else op.lanes or _choose_lanes(op, target)
            widens = lanes > 1
            op.set(kind="vector" if widens else "serial", lanes=lanes if widens else 0)
        for region in op.regions:
            _visit(region.block, target, is_widened or widens)


def _choose_lanes(op: loop.LoopOp, target: Target) -> int:
    body = list(op.regions[0].walk())
    if not _can_widen(op, body):
        return 1
    # A comparison gives a mask as wide as its operands, so it says nothing of its own.
    elements = (BY_TYPE.get(type, PRED) for inner in body for type in inner.result_types)
    sizes = [element.size for element in elements if element is not PRED]
    lanes = target.vector_bits // 8 // max(min(median_high(sizes or [4]), 8), 2)
    counter = loop.var_of(op.counter)
    if not any(_is_scattered(inner, counter) for inner in body):
        lanes *= 4 if len(body) <= LONG_BODY else 2 if len(body) <= 3 * LONG_BODY else 1
    low, high = op.limits
    longest = op.trip_count or min((stop - op.start).high for stop in op.stops)
    while lanes >= 2 * min(longest, high - low + 1) > 0:
        lanes //= 2
    return min(lanes, 64)


def _is_scattered(op: Operation, counter: Var) -> bool:
    return isinstance(op, loop.LoadOp | loop.StoreOp) and op.offset.stride(counter) not in (0, 1)


def _can_widen(op: loop.LoopOp, body: list[Operation]) -> bool:
    """Lanes have no buffers of their own, and must agree on the bounds of inner loops."""
    varying = {op.counter, *(inner.result for inner in body if isinstance(inner, loop.BoundOp))}
    return not any(
        isinstance(inner, loop.AllocOp)
        or (isinstance(inner, loop.LoopOp) and not varying.isdisjoint(inner.variables))
        for inner in body
    )
