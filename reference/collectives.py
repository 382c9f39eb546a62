"""What one rank does for a collective, a send, a recv or a feed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.errors import UnsupportedError
from xhlo.reference.meaning import Array, Computation

_COLLECTIVE_TAG = 0


class Network(Protocol):
    """Messages from one rank to another with one tag keep their order. A send never waits."""

    def send(self, target: int, tag: int, arrays: Sequence[Array]) -> None: ...

    def receive(self, source: int, tag: int) -> Sequence[Array]: ...


@dataclass
class Rank:
    number: int
    devices: Devices
    network: Network
    host: Callable[[hlo.TransferOp, Sequence[Array]], Sequence[Array]] | None = None
    """Carries out a transfer to or from the host, on its payload."""

    def device_id(self, op: hlo.DeviceIdOp) -> Array:
        replica, partition = divmod(self.number, self.devices.partitions)
        if isinstance(op, hlo.PartitionIdOp) and self.devices.partitions == 1:
            partition = max(op.home, 0)
        return np.array(replica if isinstance(op, hlo.ReplicaIdOp) else partition, np.uint32)

    def transfer(self, op: hlo.TransferOp, *operands: Array) -> list[Array]:
        *payload, token = operands
        if op.host_channel is not None:
            if self.host is None:
                raise UnsupportedError(f"{op.opcode} needs the feeds of xhlo.compile", place_of(op))
            return [*self.host(op, payload), token]
        if isinstance(op, hlo.SendOp):
            self._send(op, self.devices.tags[op], payload)
            return [token]
        return [*self._receive(op, self.devices.tags[op]), token]

    def collective(self, op: hlo.CollectiveOp, x: Array, *combiner: Computation) -> Array:
        if isinstance(op, hlo.CollectivePermuteOp):
            self._send(op, _COLLECTIVE_TAG, [x])
            return self._receive(op, _COLLECTIVE_TAG)[0]
        group = next((group for group in self.devices.groups[op] if self.number in group), None)
        if group is None:
            return np.zeros_like(x)
        for member in group:
            self.network.send(member, _COLLECTIVE_TAG, [x])
        operands = [self.network.receive(member, _COLLECTIVE_TAG)[0] for member in group]

        def own_piece(whole: Array, dimension: int) -> Array:
            return np.split(whole, len(group), dimension)[group.index(self.number)]

        match op:
            case hlo.AllReduceOp():
                return _fold(op, operands, *combiner)
            case hlo.ReduceScatterOp():
                return own_piece(_fold(op, operands, *combiner), op.dimension)
            case hlo.AllGatherOp():
                return np.concatenate(operands, op.dimension)
            case hlo.AllToAllOp():
                return np.concatenate([own_piece(x, op.dimension) for x in operands], op.dimension)
            case _:
                return operands[0]

    def _send(self, op: hlo.HloOp, tag: int, arrays: Sequence[Array]) -> None:
        for source, target in self.devices.groups[op]:
            if source == self.number:
                self.network.send(target, tag, arrays)

    def _receive(self, op: hlo.HloOp, tag: int) -> Sequence[Array]:
        for source, target in self.devices.groups[op]:
            if target == self.number:
                return self.network.receive(source, tag)
        types = op.payload if isinstance(op, hlo.TransferOp) else op.result_types
        return [np.zeros(shape_of(type), element_of(type).dtype) for type in types]


def _fold(op: hlo.ReducingOp, operands: Sequence[Array], combiner: Computation) -> Array:
    """In the order of the group. A sum of narrow floats is rounded once, from f32."""
    element = element_of(op.result)
    if combiner.operators == [hlo.AddOp] and element.kind is Kind.FLOAT and element.bits < 32:
        total = reduce(np.add, [x.astype(np.float32) for x in operands])
        return np.asarray(total).astype(element.dtype)
    return reduce(lambda a, b: combiner.apply([a, b])[0], operands)
