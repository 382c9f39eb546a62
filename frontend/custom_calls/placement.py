"""Targets that say where or when values are stored, and compute nothing."""

from collections.abc import Sequence
from itertools import pairwise

from xhlo.dialects.hlo.builder import Tensor
from xhlo.errors import UnsupportedError
from xhlo.frontend.custom_calls.table import Call, target
from xhlo.frontend.notes import CONSTRAINTS, constrained, maker_of, note_order
from xhlo.frontend.shardings import Sharding, read_shardings


@target(
    *("InspectSharding", "xla.sdy.PropagationBarrier"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice"),
    *("all-gather-done", "all-reduce-done", "all-to-all-done", "collective-permute-done"),
    "reduce-scatter-done",
    only_arrays=False,
)
def annotation(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@target(*CONSTRAINTS, only_arrays=False)
def constraint(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    return list(map(constrained, operands))


@target("control_dep", only_arrays=False)
def control_dependency(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    """What computes the first operand precedes what computes the second."""
    for first, then in pairwise(maker_of(x.value) for x in operands):
        if first and then:
            note_order(first, then)
    return undefined(call)


@target("AllocateBuffer", "xla.sdy.ShardingGroup", "dce_sink", only_arrays=False)
def undefined(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    """The results, if there are any, may hold anything. We give zeros."""
    return list(map(call.graph.zeros, call.types))


@target("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape", only_arrays=False)
def into_shard_map(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    shardings = _shardings(call, "xla.sdy.in_shardings", operands)
    return list(map(Sharding.piece, shardings, operands)) or operands


@target("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape", only_arrays=False)
def out_of_shard_map(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    shardings = _shardings(call, "xla.sdy.out_shardings", operands)
    return list(map(Sharding.whole, shardings, operands)) or operands


def _shardings(call: Call, hint: str, operands: Sequence[Tensor]) -> list[Sharding]:
    """One for each operand, or none if this edge of a `shard_map` changes nothing."""
    listed = call.hints.get(hint, "")
    if [x.value.type for x in operands] == list(call.types) and "unreduced" not in listed:
        return []
    if not listed:
        raise UnsupportedError(f"{call.target} over more than one device is not supported")
    manual_axes = call.hints.get("xla.sdy.manual_axes", "")
    return read_shardings(listed, manual_axes, call.meshes, len(operands))
