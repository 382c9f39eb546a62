"""What the collectives of HLO text and of StableHLO have in common."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions, scalars_of
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.op import require
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import describe
from xhlo.dialects.types.elements import F32, S32, Kind
from xhlo.dialects.types.limits import MAX_EXPANSION, check_limit
from xhlo.errors import UnsupportedError

PAIRS = "_xla_send_recv_source_target_pairs"
"""The frontend attribute of a send or a recv that says who sends to whom."""

_PAIRS = re.compile(rf'{PAIRS}"?\s*=\s*"?\{{((?:[\s,]*\{{[^{{}}]*\}})*)')


def device_numbers(text: str) -> list[int]:
    """The numbers in a list that is part of a string."""
    numbers = re.findall(r"-?[0-9]+", text)
    require(all(len(number) <= 20 for number in numbers), "the number of a device is too large")
    return [int(number) for number in numbers]


def read_pairs(frontend_attributes: str) -> list[list[int]]:
    found = _PAIRS.search(frontend_attributes)
    pairs = re.findall(r"\{([^{}]*)\}", found[1] if found else "")
    return [device_numbers(pair) for pair in pairs]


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


def channel_and_global_ids(op: hlo.CollectiveOp) -> tuple[bool, bool]:
    """Whether XLA spells an op's mode with a channel, and whether with global ids."""
    flags = op.mode != "replica", op.mode == "device" and takes_global_ids(type(op))
    if op.mode != mode_of(type(op), *flags):
        message = f"XLA cannot spell the mode {op.mode} of this {op.opcode}"
        raise UnsupportedError(message, place_of(op))
    return flags


def mark_asynchronous(results: Iterable[SSAValue]) -> None:
    """Any other op between a start and a done simply runs at the start."""
    for result in results:
        if isinstance(result.owner, hlo.CollectiveOp):
            result.owner.set(is_async=True)


def sum_over_devices(x: Tensor, **settings: Any) -> Tensor:
    combiner = x.builder.region(Tensor.__add__, scalars_of([x.value] * 2))
    return x.builder.emit(hlo.AllReduceOp, x, regions=[combiner], **settings)[0]


def _with_roots(operands: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Pairs each operand but the last with its element of the last: a place in the group."""
    require(len(operands) > 1, "a dynamic root needs operands, and then their roots")
    *arrays, roots = operands
    expected = f"s32[{len(arrays)}]"
    require(describe(roots.value) == expected, f"the roots must be {expected}")
    return [(x, roots[k]) for k, x in enumerate(arrays)]


def _place_in_group(
    builder: Builder, devices: tuple[int, int], groups: Groups, mode: str
) -> tuple[Tensor, Groups]:
    """This device's place in its group, or -1; and the groups, with one more for each loner."""

    def own(kind: type[hlo.HloOp]) -> Tensor:
        return builder.emit(kind)[0].convert(S32)

    replicas, partitions = devices
    place = own(hlo.PartitionIdOp if mode == "partition" else hlo.ReplicaIdOp)
    count = {"partition": partitions, "device": replicas * partitions}.get(mode, replicas)
    size = builder.constant(count, S32)
    if mode == "device":
        place = place * partitions + own(hlo.PartitionIdOp)
    if seats := {member: (k, len(group)) for group in groups for k, member in enumerate(group)}:
        count = max(count, max(seats) + 1)
        check_limit("the number of devices", count, MAX_EXPANSION)
        table = builder.constant([seats.get(member, (-1, 0)) for member in range(count)], S32)
        seat = table.dynamic_slice([place, 0], [1, 2])
        place, size = seat[0, 0], seat[0, 1]
        groups += tuple((member,) for member in range(count) if member not in seats)
    if mode == "replica_and_partition":
        place += size * own(hlo.PartitionIdOp)
    return place, groups


def reduce_to_roots(
    operands: Sequence[Tensor],
    devices: tuple[int, int],
    reduce: Callable[[Tensor, Groups], Tensor],
    replica_groups: Groups,
    mode: str,
) -> list[Tensor]:
    """An all-reduce whose result only the root keeps. The last operand holds the roots."""
    pairs = _with_roots(operands)
    place, groups = _place_in_group(operands[0].builder, devices, replica_groups, mode)
    return [reduce(x, groups).where(place.equals(root) & (root >= 0), 0) for x, root in pairs]


def broadcast_from_roots(
    operands: Sequence[Tensor], devices: tuple[int, int], replica_groups: Groups, mode: str
) -> list[Tensor]:
    """A broadcast whose last operand holds, for each other one, its source's place in the group.

    It is a sum, to which all but the source add nothing. `devices` are the declared counts.
    """
    pairs = _with_roots(operands)
    place, groups = _place_in_group(operands[0].builder, devices, replica_groups, mode)
    # HLO text has no all-reduce over partitions alone. In one replica they are the devices.
    mode = "device" if mode == "partition" and devices[0] == 1 else mode

    def broadcast(x: Tensor, root: Tensor) -> Tensor:
        # Adding -0 keeps either zero, but some narrow floats lack it.
        wide = x.convert(F32) if x.element.kind is Kind.FLOAT and x.element.bits < 16 else x
        nothing = -np.zeros((), wide.element.dtype) if wide.element.kind in Kind.INEXACT else 0
        term = wide.where(place.equals(root), nothing)
        total = sum_over_devices(term, replica_groups=groups, mode=mode)
        return total.convert(x.element).where(place >= 0, 0)

    return [broadcast(x, root) for x, root in pairs]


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
    require_dimensions("split_dimension", (split,), len(shape), "all_to_all_c1")
    require_dimensions("concat_dimension", (join,), len(shape), "all_to_all_c3")
    is_even = count > 0 and shape[split] % count == 0
    require(
        is_even,
        f"{describe(x.value)} cannot be cut into {count} pieces",
        f"all_to_all_c{2 if count > 0 else 4}",
    )
    (swapped,) = x.builder.emit(hlo.AllToAllOp, x, dimension=split, pieces=count, **settings)
    if split == join:
        return swapped
    shape[split] //= count
    order = [d for d in range(len(shape) + 1) if d != split]
    order.insert(join, split)
    pieces = swapped.reshape(*shape[:split], count, *shape[split:]).transpose(*order)
    shape[join] *= count
    return pieces.reshape(*shape)
