"""Ops that the ranks of a job carry out together. Each rank is one device, and runs the module."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.irdl import operand_def, region_def, result_def

from xhlo.dialects.hlo.base import (
    EffectOp,
    HloOp,
    describe_all,
    require_dimensions,
    require_signature,
    scalars_of,
)
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import (
    Dims,
    describe,
    element_of,
    is_array,
    rank_of,
    shape_of,
    tensor,
)
from xhlo.dialects.types.elements import U32
from xhlo.dialects.types.limits import MAX_EXPANSION

Groups: TypeAlias = tuple[Dims, ...]

MODES = ("replica", "partition", "replica_and_partition", "device")
"""What the numbers in groups and pairs stand for: replicas, in each partition apart; partitions,
in each replica apart; replicas, with all their partitions; or ranks."""


class DeviceIdOp(HloOp):
    result = result_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        return [tensor((), U32)]


@operation
class ReplicaIdOp(DeviceIdOp):
    name = "hlo.replica_id"


@operation
class PartitionIdOp(DeviceIdOp):
    """With a `home`, it serves only to keep a side effect on that partition.

    That needs no other rank. Where a replica has one partition, it is the home of every effect.
    """

    name = "hlo.partition_id"
    home = setting(int, -1)

    def infer(self) -> Sequence[Attribute]:
        require(-1 <= self.home < MAX_EXPANSION, f"there is no partition {self.home}")
        return super().infer()


class CollectiveOp(EffectOp):
    """With `is_async`, other work may go on from here until the result is needed."""

    operand = operand_def(TensorType)
    result = result_def(TensorType)
    mode = setting(str, "replica")
    is_async = setting(bool, False)

    def infer(self) -> Sequence[Attribute]:
        require(is_array(self.operand.type), f"expected an array, found {describe(self.operand)}")
        require(self.mode in MODES, f"mode must be one of {', '.join(MODES)}")
        return [self.infer_result()]

    def infer_result(self) -> Attribute:
        return self.operand.type


@operation
class CollectivePermuteOp(CollectiveOp):
    """Each target gets the operand of its source. Any other device gets zeros."""

    name = "hlo.collective_permute"
    source_target_pairs = setting(tuple[Dims, ...], ())

    def infer_result(self) -> Attribute:
        require_pairs(self.source_target_pairs)
        return self.operand.type


def require_pairs(pairs: Groups) -> None:
    require(
        all(len(pair) == 2 and min(pair) >= 0 for pair in pairs),
        "source_target_pairs must be pairs of numbers from 0 up",
    )
    for role, column in zip(("source", "target"), zip(*pairs, strict=True), strict=False):
        require(len(set(column)) == len(column), f"source_target_pairs has a {role} twice")


class GroupedOp(CollectiveOp):
    """Each of `replica_groups` does it apart from the others. With none, there is one of all."""

    replica_groups = setting(tuple[Dims, ...], ())

    @property
    def group_size(self) -> int:
        """How many members each group must have, or 0 if the op leaves that open."""
        return 0

    def infer(self) -> Sequence[Attribute]:
        types, groups = super().infer(), self.replica_groups
        members = [member for group in groups for member in group]
        require(
            all(groups) and len(set(members)) == len(members) and min(members, default=0) >= 0,
            "replica_groups must be groups of distinct numbers from 0 up",
            self.constraint("groups"),
        )
        if self.group_size and self.mode != "replica_and_partition":
            require(
                all(len(group) == self.group_size for group in groups),
                f"the shapes call for groups of {self.group_size}",
                self.constraint("size"),
            )
        return types


@operation
class CollectiveBroadcastOp(GroupedOp):
    """Each member gets the operand of the group's first. A device in no group gets zeros.

    With a `home` in place of groups, all partitions get the result of a side effect that ran there.
    """

    name = "hlo.collective_broadcast"
    home = setting(int, -1)

    def groups_from_home(self, partitions: int) -> Groups:
        return ((self.home, *(p for p in range(partitions) if p != self.home)),)

    def infer_result(self) -> Attribute:
        is_open = self.mode == "partition" and not self.replica_groups
        require(self.home < 0 or is_open, "a home needs the mode partition, and no groups")
        return self.operand.type


@operation
class AllToAllOp(GroupedOp):
    """Cuts the operand along `dimension`. Piece j of member i becomes piece i of member j."""

    name = "hlo.all_to_all"
    CONSTRAINTS: ClassVar = {"groups": 5, "size": 8}
    dimension = setting(int)
    pieces = setting(int, 0)

    @property
    def group_size(self) -> int:
        return self.pieces

    def infer_result(self) -> Attribute:
        require_dimensions("dimension", (self.dimension,), rank_of(self.operand))
        require(self.pieces >= 0, "pieces must not be negative")
        return self.operand.type


@operation
class AllGatherOp(GroupedOp):
    """The operands of all members, joined along `dimension`."""

    name = "hlo.all_gather"
    CONSTRAINTS: ClassVar = {"dimension": 1, "groups": 2}
    dimension = setting(int)

    @property
    def group_size(self) -> int:
        return _ratio(self.result.type, self.operand.type, self.dimension)

    def infer_result(self) -> Attribute:
        return _resized(self, self.dimension)


class ReducingOp(GroupedOp):
    """Folds the operands of a group's members with `combiner`, element by element."""

    combiner = region_def("single_block")

    def infer(self) -> Sequence[Attribute]:
        types, scalar = super().infer(), scalars_of([self.operand])
        require_signature(
            "the combiner", self.combiner, scalar * 2, scalar, self.constraint("combiner")
        )
        return types


@operation
class AllReduceOp(ReducingOp):
    name = "hlo.all_reduce"
    CONSTRAINTS: ClassVar = {"groups": 1, "combiner": 5}


@operation
class ReduceScatterOp(ReducingOp):
    """An all-reduce, of which member i keeps piece i along `dimension`."""

    name = "hlo.reduce_scatter"
    CONSTRAINTS: ClassVar = {"dimension": 2, "groups": 3, "combiner": 7}
    dimension = setting(int)

    @property
    def group_size(self) -> int:
        return _ratio(self.operand.type, self.result.type, self.dimension)

    def infer_result(self) -> Attribute:
        return _resized(self, self.dimension)


def _resized(op: CollectiveOp, dimension: int) -> Attribute:
    """The operand's type, with the size along `dimension` that the result is declared with."""
    shape, declared = list(shape_of(op.operand)), op.result_types
    require_dimensions("dimension", (dimension,), len(shape), op.constraint("dimension"))
    require(
        len(declared) == 1 and is_array(declared[0]) and rank_of(declared[0]) == len(shape),
        f"the result is declared as {describe_all(declared)}, but has rank {len(shape)}",
    )
    shape[dimension] = shape_of(declared[0])[dimension]
    return tensor(shape, element_of(op.operand))


def _ratio(whole: Attribute, piece: Attribute, dimension: int) -> int:
    total, size = shape_of(whole)[dimension], shape_of(piece)[dimension]
    ratio = total // max(size, 1)
    require(
        ratio * size == total and (ratio or not size),
        f"{describe(whole)} is not made of pieces of {describe(piece)}",
    )
    return ratio
