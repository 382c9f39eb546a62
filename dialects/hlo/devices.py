"""Lays replicas and partitions out on the ranks of a job, and finds who talks to whom."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.limits import MAX_EXPANSION, check_limit
from xhlo.errors import InvalidProgramError

DEVICES = "hlo.devices"
"""An attribute of a module that is meant for several devices: its replicas and its partitions."""


def declare_devices(module: ModuleOp, replicas: int, partitions: int) -> None:
    if (replicas, partitions) != (1, 1):
        module.attributes[DEVICES] = SettingAttr((replicas, partitions))


def declared_devices(module: ModuleOp) -> tuple[int, int]:
    attribute = module.attributes.get(DEVICES, SettingAttr((1, 1)))
    counts = attribute.data if isinstance(attribute, SettingAttr) else None
    if not isa(counts, tuple[int, int]) or min(counts) < 1:
        _refuse(module, "the numbers of replicas and of partitions must be positive")
    check_limit("the number of devices", counts[0] * counts[1], MAX_EXPANSION, place_of(module))
    return counts


class Devices:
    """Rank `replica * partitions + partition` is that partition of that replica."""

    def __init__(self, module: ModuleOp, ranks: int = 0) -> None:
        """Refuses a module that does not fit so many `ranks`; by default, those it declares."""
        ops = [op for op in all_ops(module) if _involves_ranks(op)]
        self.replicas, self.partitions = declared = declared_devices(module)
        self.ranks = ranks or self.replicas * self.partitions
        binding = [op for op in ops if self.ranks > 1 or _home_of(op) < 0]
        if declared == (1, 1) or not binding:
            by_partition = {_counts_in(op) for op in ops} - {"device"} == {"partition"}
            self.replicas, self.partitions = (1, self.ranks) if by_partition else (self.ranks, 1)
        elif self.replicas * self.partitions != self.ranks:
            _refuse(
                binding[0],
                f"the module is for {self.replicas * self.partitions} devices "
                f"(replicas: {self.replicas}, partitions: {self.partitions}), but {self._have()}",
            )
        for op in ops:
            if 1 < self.partitions <= _home_of(op):
                _refuse(op, f"its sharding names device {_home_of(op)}, but {self._have()}")
        self.groups: dict[Operation, Groups] = {
            op: self._groups(op) if isinstance(op, hlo.GroupedOp) else self._pairs(op)
            for op in ops
            if isinstance(op, hlo.GroupedOp | hlo.CollectivePermuteOp | hlo.ChannelOp)
        }
        """The groups of ranks of each op, or its pairs of a source and a target."""
        self.tags = self._tags([op for op in ops if isinstance(op, hlo.ChannelOp)])
        """A number from 1 up for each send and recv. Messages with one tag keep their order."""

    def sole_id(self, op: hlo.DeviceIdOp) -> int | None:
        """What the op gives, if that is the same on all ranks."""
        count = self.replicas if isinstance(op, hlo.ReplicaIdOp) else self.partitions
        return max(_home_of(op), 0) if count == 1 else None

    def _have(self) -> str:
        alone = "there is one rank; start several with mpiexec, and pass their communicator"
        return alone if self.ranks == 1 else f"there are {self.ranks} ranks"

    def _count(self, mode: str) -> int:
        return {"partition": self.partitions, "device": self.ranks}.get(mode, self.replicas)

    def _in_ranks(self, op: Operation, mode: str, groups: Groups) -> Groups:
        count, width = self._count(mode), self.partitions
        if (largest := max(map(max, groups), default=0)) >= count:
            noun = mode.partition("_")[0]
            have = self._have() if count == self.ranks else f"the last is {count - 1}"
            _refuse(op, f"it names {noun} {largest}, but {have}")
        spread: Iterable[Iterable[int]] = groups
        if mode == "replica":
            spread = ([r * width + p for r in group] for group in groups for p in range(width))
        elif mode == "partition":
            spread = ([r * width + p for p in g] for g in groups for r in range(self.replicas))
        elif mode == "replica_and_partition":
            spread = ([r * width + p for r in group for p in range(width)] for group in groups)
        return tuple(map(tuple, spread))

    def _groups(self, op: hlo.GroupedOp) -> Groups:
        everyone = tuple(range(self._count(op.mode)))
        groups = op.replica_groups or (everyone,)
        if isinstance(op, hlo.CollectiveBroadcastOp) and op.home >= 0 and self.partitions > 1:
            groups = op.groups_from_home(self.partitions)
        groups = self._in_ranks(op, op.mode, groups)
        sizes = [len(group) for group in groups]
        if sum(sizes) != self.ranks and not isinstance(op, hlo.CollectiveBroadcastOp):
            _refuse(op, f"its groups hold {sum(sizes)} devices, but {self._have()}")
        if op.group_size and set(sizes) != {op.group_size}:
            found = self._have() if len(sizes) == 1 else f"one has {max(sizes)} members"
            _refuse(op, f"its shapes call for groups of {op.group_size}, but {found}")
        if isinstance(op, hlo.AllToAllOp):
            length = shape_of(op.operand)[op.dimension]
            if len(set(sizes)) > 1 or length % sizes[0]:
                _refuse(op, f"a size of {length} cannot be cut evenly for groups of {sizes}")
        return groups

    def _pairs(self, op: hlo.CollectivePermuteOp | hlo.ChannelOp) -> Groups:
        if isinstance(op, hlo.CollectivePermuteOp):
            return self._in_ranks(op, op.mode, op.source_target_pairs)
        if not op.source_target_pairs:
            _refuse(op, "it needs source-target pairs, or is_host_transfer=true")
        by_partition = self.replicas == 1 or (self.partitions > 1 and op.channel_id > 0)
        return self._in_ranks(
            op, "partition" if by_partition else "replica", op.source_target_pairs
        )

    def _tags(self, ops: Sequence[hlo.ChannelOp]) -> dict[Operation, int]:
        """Channels that have only one end share a tag, since XLA matches by order alone."""
        sent = {op.channel_id for op in ops if isinstance(op, hlo.SendOp)}
        whole = sent & {op.channel_id for op in ops if not isinstance(op, hlo.SendOp)}
        numbers = {channel: number for number, channel in enumerate(sorted(whole), 2)}
        tags: dict[Operation, int] = {op: numbers.get(op.channel_id, 1) for op in ops}
        ends = {
            (isinstance(op, hlo.SendOp), tags[op], pair, tuple(op.payload)): op
            for op in ops
            for pair in self.groups[op]
        }
        for (sends, tag, pair, payload), op in ends.items():
            if (not sends, tag, pair, payload) not in ends:
                _refuse(
                    op,
                    f"no {'recv' if sends else 'send'} matches its {describe_all(payload)} "
                    f"from rank {pair[0]} to rank {pair[1]}",
                )
        return tags


def _involves_ranks(op: Operation) -> bool:
    if isinstance(op, hlo.ChannelOp):
        return not op.is_host_transfer
    return isinstance(op, hlo.CollectiveOp | hlo.DeviceIdOp)


def _home_of(op: Operation) -> int:
    return op.home if isinstance(op, hlo.PartitionIdOp | hlo.CollectiveBroadcastOp) else -1


def _counts_in(op: Operation) -> str:
    """Whether an op tells replicas apart, or partitions, or just devices."""
    if isinstance(op, hlo.CollectiveOp):
        return op.mode if op.mode in ("replica", "partition") else "device"
    if isinstance(op, hlo.DeviceIdOp):
        return "replica" if isinstance(op, hlo.ReplicaIdOp) else "partition"
    return "device"


def _refuse(op: Operation, message: str) -> NoReturn:
    raise InvalidProgramError(message, place_of(op))
