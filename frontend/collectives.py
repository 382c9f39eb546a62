"""What the collectives of HLO text and of StableHLO have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions, scalars_of
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import describe
from xhlo.dialects.types.elements import F32, PRED, S32, Kind
from xhlo.dialects.types.limits import MAX_EXPANSION, check_limit


def takes_global_ids(kind: type[hlo.HloOp]) -> bool:
    return issubclass(kind, hlo.AllGatherOp | hlo.ReducingOp)


def mode_of(kind: type[hlo.HloOp], has_channel: bool, has_global_ids: bool = False) -> str:
    """What the numbers in an op's groups or pairs stand for."""
    if not takes_global_ids(kind):
        require(not has_global_ids, "this op cannot use global device ids")
        return "partition" if has_channel else "replica"
    if has_global_ids:
        return "device"
    return "replica_and_partition" if has_channel else "replica"


def mark_asynchronous(results: Iterable[SSAValue]) -> None:
    """Any other op between a start and a done simply runs at the start."""
    for result in results:
        if isinstance(result.owner, hlo.CollectiveOp):
            result.owner.set(is_async=True)


def sum_over_devices(x: Tensor, **settings: Any) -> Tensor:
    combiner = x.builder.region(Tensor.__add__, scalars_of([x.value] * 2))
    return x.builder.emit(hlo.AllReduceOp, x, regions=[combiner], **settings)[0]


def broadcast_from_roots(
    operands: Sequence[Tensor], devices: tuple[int, int], replica_groups: Groups, mode: str
) -> list[Tensor]:
    """A broadcast whose last operand holds, for each other one, its source's place in the group.

    It is a sum, to which all but the source add nothing. `devices` are the declared counts.
    """
    require(len(operands) > 1, "a dynamic root needs operands, and then their roots")
    *arrays, roots = operands
    expected = f"s32[{len(arrays)}]"
    require(describe(roots.value) == expected, f"the roots must be {expected}")
    builder, by_partition = roots.builder, mode == "partition"
    (device,) = builder.emit(hlo.PartitionIdOp if by_partition else hlo.ReplicaIdOp)
    place, groups = device.convert(S32), list(replica_groups)
    is_member = builder.constant(True, PRED)
    if places := {member: k for group in groups for k, member in enumerate(group)}:
        count = max(devices[by_partition], max(places) + 1)
        check_limit("the number of devices", count, MAX_EXPANSION)
        table = builder.constant([places.get(member, -1) for member in range(count)], S32)
        place = table.dynamic_slice([device], [1])[0]
        is_member = place >= 0
        groups += [(member,) for member in range(count) if member not in places]
    # HLO text has no all-reduce over partitions alone. In one replica they are the devices.
    mode = "device" if by_partition and devices[0] == 1 else mode

    def broadcast(x: Tensor, root: Tensor) -> Tensor:
        # Adding -0 keeps either zero, but some narrow floats lack it.
        wide = x.convert(F32) if x.element.kind is Kind.FLOAT and x.element.bits < 16 else x
        nothing = -np.zeros((), wide.element.dtype) if wide.element.kind in Kind.INEXACT else 0
        term = wide.where(place.equals(root), nothing)
        total = sum_over_devices(term, replica_groups=groups, mode=mode)
        return total.convert(x.element).where(is_member, 0)

    return [broadcast(x, roots[k]) for k, x in enumerate(arrays)]


def swap_operands(operands: Sequence[Tensor], **settings: Any) -> list[Tensor]:
    """An all-to-all in which operand j of member i becomes result i of member j."""
    require(len({x.value.type for x in operands}) == 1, "the operands must have one shape")
    stacked = concatenate([x[None] for x in operands], 0)
    (swapped,) = stacked.builder.emit(
        hlo.AllToAllOp, stacked, dimension=0, pieces=len(operands), **settings
    )
    return [swapped[k] for k in range(len(operands))]


def swap_pieces(x: Tensor, count: int, split: int, join: int, **settings: Any) -> Tensor:
    """An all-to-all that cuts `x` along one dimension, and joins the pieces along another."""
    shape = list(x.shape)
    require_dimensions("split_dimension", (split,), len(shape))
    require_dimensions("concat_dimension", (join,), len(shape))
    is_even = count > 0 and shape[split] % count == 0
    require(is_even, f"{describe(x.value)} cannot be cut into {count} pieces")
    (swapped,) = x.builder.emit(hlo.AllToAllOp, x, dimension=split, pieces=count, **settings)
    shape[split] //= count
    order = [d for d in range(len(shape) + 1) if d != split]
    order.insert(join, split)
    pieces = swapped.reshape(*shape[:split], count, *shape[split:]).transpose(*order)
    shape[join] *= count
    return pieces.reshape(*shape)
