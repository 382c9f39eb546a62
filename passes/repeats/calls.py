"""Inlines calls, but for those of a heavy function, which wait until it has been fused."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from graphlib import TopologicalSorter
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops, is_host_op
from xhlo.dialects.ir.graph import body_of, inputs_of, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import is_array
from xhlo.machine.target import Target
from xhlo.passes.inliner import Inliner
from xhlo.passes.repeats.costs import FEWEST_CALLS, FEWEST_OPS, boundary_cost, is_plain, work_of
from xhlo.passes.simplify import simplify
from xhlo.passes.simplify_loops import simplify_loops

LEAST_RATIO = 20
"""Of a heavy function's work to the cost of its boundary."""

MOST_PARTIAL = 0.1
"""Of its work, the part that needs only some of its arguments. Calls might have shared that."""

MOST_LEVELS = 4
"""In a chain of functions with one caller each, so many are weighed. Each takes in the last."""


def inline_light_calls(inliner: Inliner, target: Target) -> None:
    """Inlines every call but those of a function that is heavy, and is called often.

    Such a function, as `jax.random.split` is, does much with few operands and results. So it loses
    little by being simplified and fused alone, once. Its calls are marked `pure`.
    """
    heavy: dict[str, _Heavy] = {}
    inliner.drop_unreached()
    for name in [*_frequent(inliner), *inliner.roots]:
        inliner.inline_in(name, lambda call: _may_stay(call, heavy.get(call.callee)))
        for call in inliner.calls[name]:
            call.set(pure=True)
        if name not in inliner.roots and _is_plain(function := inliner.functions[name]):
            # Only then does its true work show. Its copies are spared the same rewrites.
            simplify_loops(function)
            simplify(function)
            inliner.recount(name)
            if found := _weighed(function, heavy, target):
                heavy[name] = found
    inliner.drop_unreached()
    # A heavy function may have lost its callers to one that wraps it.
    for name in inliner.reached() if len(inliner.functions) > 1 else ():
        if name in inliner.functions:
            inliner.inline_in(name, lambda call: inliner.callers[call.callee] > 1)


class _Heavy(NamedTuple):
    work: float
    is_elementwise: bool


def _frequent(inliner: Inliner) -> list[str]:
    """The functions that may be worth keeping, each after those that it calls."""
    graph = {name: [call.callee for call in calls] for name, calls in inliner.calls.items()}
    order = list(TopologicalSorter(graph).static_order())
    copies = Counter(inliner.roots)
    for name in reversed(order):
        for callee in graph[name]:
            copies[callee] += copies[name]
    sizes, levels, found = Counter[str](), Counter[str](), list[str]()
    for name in (name for name in order if copies[name] >= FEWEST_CALLS):
        own = len(host_ops(inliner.functions[name].body.block))
        sizes[name] = own + sum(sizes[callee] for callee in graph[name])
        levels[name] = max((levels[callee] for callee in graph[name]), default=0)
        if sizes[name] >= FEWEST_OPS and (inliner.callers[name] > 1 or levels[name] < MOST_LEVELS):
            levels[name] += 1
            found.append(name)
    return found


def _is_plain(function: FuncOp) -> bool:
    ops = (op for op in host_ops(function.body.block) if op.next_op)
    return all(is_array(arg.type) for arg in function.args) and all(map(is_plain, ops))


def _weighed(function: FuncOp, heavy: Mapping[str, _Heavy], target: Target) -> _Heavy | None:
    """None unless the function is heavy, as all that it still calls are."""
    block = function.body.block
    # A loop of unknown length might get one from the caller, and might never end if hoisted.
    if any(loop.trip_count < 0 for loop in ops_in(function, hlo.WhileOp)):
        return None
    # The arguments that each value depends on, as the bits of a number.
    sources: dict[SSAValue, int] = {arg: 1 << arg.index for arg in block.args}
    every = sum(bit for arg, bit in sources.items() if arg.first_use)
    total = partial = 0.0
    for op in body_of(block):
        bits = reduce(int.__or__, map(sources.__getitem__, inputs_of(op)), 0)
        sources.update(dict.fromkeys(op.results, bits))
        total += (work := heavy[op.callee].work if isinstance(op, hlo.CallOp) else work_of(op))
        partial += work * (bits != every)
    boundary = boundary_cost([*block.args, *yielded(function.body)], target)
    if total < LEAST_RATIO * boundary or partial > MOST_PARTIAL * total:
        return None
    steps = hlo.ElementwiseOp, hlo.BroadcastOp, hlo.ConstantOp
    return _Heavy(total, all(isinstance(op, steps) for op in body_of(block)))


def _may_stay(call: hlo.CallOp, callee: _Heavy | None) -> bool:
    if not (callee and is_host_op(call) and all(result.first_use for result in call.results)):
        return False
    # A loop of element-wise steps becomes one kernel, and a constant may simplify the function.
    is_step = callee.is_elementwise and isinstance(call.parent_op(), hlo.WhileOp)
    return not (is_step or any(map(_is_constant, call.operands)))


def _is_constant(value: SSAValue) -> bool:
    while isinstance(op := value.owner, hlo.ViewOp | hlo.ConvertOp):
        value = op.operands[0]
    return isinstance(op, hlo.ConstantOp | hlo.IotaOp)
