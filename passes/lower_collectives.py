"""Turns collectives, transfers and device ids into calls of the runtime."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import replace, yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of, shape_of, tensor
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32, PRED, S32, U32, Kind
from xhlo.errors import UnsupportedError
from xhlo.machine.target import Target
from xhlo.passes.overlap import Overlap, since_send, until_needed
from xhlo.runtime import feeds
from xhlo.runtime.mpi import abi

LARGEST_GATHERED = 64 << 10
"""Bytes. Of a larger all-reduce that MPI cannot do, each member folds only its own piece."""

MOST_UNROLLED = 8
"""Members. The operands of a larger group are folded in a loop."""


class LowerCollectivesPass(ModulePass):
    """Turns collectives, transfers and device ids into calls of the runtime.

    MPI moves whole buffers and knows a few reductions. The rest is ordinary ops around it.

    all_gather(x)       becomes   transpose(xhlo.mpi.all_gather(x))
    reduce_scatter(x)   becomes   fold(xhlo.mpi.all_to_all(transpose(x)))

    With one rank no call of MPI is left.
    """

    name = "hlo-lower-collectives"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops := ops_in(op, hlo.CollectiveOp, hlo.TransferOp, hlo.DeviceIdOp):
            _Lowering(op).run(ops)


class _Lowering:
    def __init__(self, module: ModuleOp) -> None:
        target = Target.of(module)
        self.devices, self.entry = Devices(module, target.ranks), hlo.entry_of(module).body.block
        # A GPU's transfers work on copies, which last only as long as the call.
        self.can_overlap = not target.is_gpu
        self.slots, self.send_slots = count(), list[int]()

    def run(self, ops: list[hlo.CollectiveOp | hlo.TransferOp | hlo.DeviceIdOp]) -> None:
        for op in ops:
            builder = Builder.before(op)
            operands = [Tensor(builder, operand) for operand in op.operands]
            if isinstance(op, hlo.DeviceIdOp):
                results = [self.device_id(op, builder)]
            elif not is_host_op(op):
                message = f"{op.name} cannot be in a computation on scalars"
                raise UnsupportedError(message, place_of(op))
            elif isinstance(op, hlo.TransferOp):
                results = self.transfer(op, *operands)
            else:
                results = [self.collective(op, *operands)]
            replace(op, [result.value for result in results])
        if self.send_slots:
            assert self.entry.last_op is not None
            _call(Builder.before(self.entry.last_op), abi.WAIT, self.config(slots=self.send_slots))

    def config(self, op: Operation | None = None, **fields: Any) -> str:
        return abi.Transfer(
            self.devices.ranks, self.devices.groups[op] if op else (), **fields
        ).config

    @cached_property
    def rank(self) -> SSAValue:
        builder = Builder(InsertPoint.at_start(self.entry))
        settings = {"target": abi.RANK, "config": self.config()}
        return builder.emit(hlo.CustomCallOp, types=[tensor((), U32)], **settings)[0].value

    def device_id(self, op: hlo.DeviceIdOp, builder: Builder) -> Tensor:
        if (number := self.devices.sole_id(op)) is not None:
            return builder.constant(number, U32)
        kind = hlo.DivideOp if isinstance(op, hlo.ReplicaIdOp) else hlo.RemainderOp
        return Tensor(builder, self.rank).apply(kind, self.devices.partitions)

    def transfer(self, op: hlo.TransferOp, *operands: Tensor) -> list[Tensor]:
        *payload, token = operands
        is_inward = isinstance(op, hlo.InwardOp)
        if op.host_channel is not None:
            target, config = feeds.INFEED if is_inward else feeds.OUTFEED, str(op.host_channel)
        elif self.devices.ranks == 1:
            target, config = feeds.COLLECT if is_inward else feeds.POST, str(self.devices.tags[op])
        elif isinstance(op, hlo.RecvOp):
            overlap, tag = since_send(op) if self.can_overlap else None, self.devices.tags[op]
            arrays = self.communicate(
                op, token.builder, abi.RECEIVE, (), op.payload, overlap, tag=tag
            )
            return [*arrays, token]
        else:
            self.send_slots.append(slot := next(self.slots))
            target, config = abi.SEND, self.config(op, tag=self.devices.tags[op], slots=[slot])
        return [*_call(token.builder, target, config, payload, op.result_types[:-1]), token]

    def collective(self, op: hlo.CollectiveOp, x: Tensor) -> Tensor:
        groups, shape = self.devices.groups[op], shape_of(op.result)
        if not (groups and count_of(op.result)):
            return x.builder.constant(0, x.element, shape)
        size = max(map(len, groups))
        if self.devices.ranks == 1 or (size == 1 and len(groups) == self.devices.ranks):
            return x
        match op:
            case hlo.AllReduceOp():
                return self.all_reduce(op, x, size)
            case hlo.ReduceScatterOp():
                rows = self.exchange(op, abi.ALL_TO_ALL, _as_rows(x, op.dimension, size))
                return self.fold(op, rows).reshape(*shape)
            case hlo.AllGatherOp():
                rows = self.exchange(op, abi.ALL_GATHER, x, (size, *x.shape))
                return _from_rows(rows, op.dimension, shape)
            case hlo.AllToAllOp():
                rows = self.exchange(op, abi.ALL_TO_ALL, _as_rows(x, op.dimension, size))
                return _from_rows(rows, op.dimension, shape)
            case hlo.CollectiveBroadcastOp():
                return self.exchange(op, abi.BROADCAST, x)
            case _:
                return self.exchange(op, abi.PERMUTE, x)

    def all_reduce(self, op: hlo.AllReduceOp, x: Tensor, size: int) -> Tensor:
        if reduction := abi.native_reduction(x.element, _sole_opcode(op)):
            return self.exchange(op, abi.ALL_REDUCE, x, reduction=reduction)
        is_even = len(self.devices.groups[op]) * size == self.devices.ranks
        if op.is_async or not is_even or bytes_of(x.value) <= LARGEST_GATHERED:
            return self.fold(op, self.exchange(op, abi.ALL_GATHER, x, (size, *x.shape)))
        length = count_of(x.value)
        rows = x.reshape(length).pad([0], [-length % size]).reshape(size, ceil_div(length, size))
        piece = self.fold(op, self.exchange(op, abi.ALL_TO_ALL, rows))
        whole = self.exchange(op, abi.ALL_GATHER, piece, rows.shape)
        return whole.reshape(count_of(whole.value))[:length].reshape(*x.shape)

    def exchange(
        self, op: hlo.CollectiveOp, target: str, x: Tensor, shape: Dims | None = None, **fields: Any
    ) -> Tensor:
        types = [tensor(x.shape if shape is None else shape, x.element)]
        overlap = until_needed(op) if op.is_async and self.can_overlap else None
        return self.communicate(op, x.builder, target, [x], types, overlap, **fields)[0]

    def communicate(
        self,
        op: Operation,
        builder: Builder,
        target: str,
        operands: Sequence[Tensor],
        types: Sequence[Attribute],
        overlap: Overlap | None,
        **fields: Any,
    ) -> list[Tensor]:
        """If the transfer overlaps with other work, `builder` moves on to where it ends."""
        if overlap is None:
            return _call(builder, target, self.config(op, **fields), operands, types)
        slots, builder.point = [next(self.slots)], InsertPoint.before(overlap.start)
        results = _call(builder, target, self.config(op, slots=slots, **fields), operands, types)
        # As operands of the wait, the buffers stay alive, and the work cannot be fused past it.
        builder.point = InsertPoint.before(overlap.end)
        held = [*operands, *results, *(Tensor(builder, value) for value in overlap.results)]
        (done,) = _call(builder, abi.WAIT, self.config(slots=slots), held, [tensor([0], PRED)])
        return builder.emit(hlo.OptBarrierOp, *results, done)[:-1]

    def fold(self, op: hlo.ReducingOp, rows: Tensor) -> Tensor:
        """Combines the rows of this rank's group in order. A narrow sum is rounded once."""
        builder, element, (size, *shape) = rows.builder, rows.element, rows.shape
        is_widened = _sole_opcode(op) == "add" and element.kind is Kind.FLOAT and element.bits < 32
        rows = rows.convert(F32 if is_widened else element).reshape(size, math.prod(shape))
        members = self.members(op, builder)

        def step(before: Tensor | int, total: Tensor) -> Tensor:
            k = before + 1
            row = (
                rows[k] if isinstance(k, int) else rows.dynamic_slice([k, 0], [1, *total.shape])[0]
            )
            if is_widened:
                combined = total + row
            else:
                (combined,) = builder.emit(hlo.MapOp, total, row, regions=[op.combiner.clone()])
            return combined if members is None else combined.where(members > k, total)

        total = rows[0]
        if size > MOST_UNROLLED:
            (total,) = builder.for_loop(size - 1, step, total)
        else:
            for k in range(size - 1):
                total = step(k, total)
        return total.convert(element).reshape(*shape)

    def members(self, op: hlo.ReducingOp, builder: Builder) -> Tensor | None:
        """The size of this rank's group, if groups differ in size."""
        sizes = {rank: len(group) for group in self.devices.groups[op] for rank in group}
        if len(set(sizes.values())) == 1:
            return None
        table = builder.constant([sizes[rank] for rank in sorted(sizes)], S32)
        return table.dynamic_slice([Tensor(builder, self.rank)], [1])[0]


def _call(
    builder: Builder,
    target: str,
    config: str,
    operands: Sequence[Tensor] = (),
    types: Sequence[Attribute] = (),
) -> list[Tensor]:
    settings = {"target": target, "config": config, "has_side_effect": True}
    return builder.emit(hlo.CustomCallOp, *operands, types=types, **settings)


def _sole_opcode(op: hlo.ReducingOp) -> str:
    """The op that the combiner applies to its two arguments, if that is all it does."""
    (result,) = yielded(op.combiner)
    inner = result.owner
    is_plain = isinstance(inner, hlo.BinaryOp) and set(inner.operands) == set(op.block.args)
    return inner.opcode if isinstance(inner, hlo.HloOp) and is_plain else ""


def _as_rows(x: Tensor, dimension: int, size: int) -> Tensor:
    """So many pieces along `dimension`, each in one stretch of memory."""
    outer = math.prod(x.shape[:dimension])
    return x.reshape(outer, size, count_of(x.value) // (outer * size)).swap(0, 1)


def _from_rows(rows: Tensor, dimension: int, shape: Dims) -> Tensor:
    outer, size = math.prod(shape[:dimension]), rows.shape[0]
    return rows.reshape(size, outer, math.prod(shape) // (outer * size)).swap(0, 1).reshape(*shape)
