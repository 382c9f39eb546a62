"""The rules of the opcodes that talk to other ranks or to the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_RANK, check_limit
from xhlo.errors import UnsupportedError
from xhlo.frontend.collectives import (
    broadcast_from_roots,
    mode_of,
    read_pairs,
    sum_over_devices,
    swap_operands,
)
from xhlo.frontend.opcodes import OPS
from xhlo.frontend.shardings import Axis, Mesh
from xhlo.frontend.text.attributes import read_dimension
from xhlo.frontend.text.instruction_import import InstructionImport, Value, arranged, types_in
from xhlo.frontend.text.rules.structure import item_of
from xhlo.frontend.text.rules.table import rule
from xhlo.frontend.text.scanner import Scanner, token
from xhlo.frontend.text.shapes import Shape, leaves

_DEVICE_IDS = token(r",\s*device_ids\s*=")
_AXIS = token(r"(?:'([^']*)'|(\w+))(?::\((\d{1,9})\)(\d{1,9}))?")
_AXIS_SIZE = token(r"=\s*(\d{1,9})")


def _read_groups(scanner: Scanner) -> Groups:
    """`{{0,2},{1,3}}`, `[2,2]<=[2,2]T(1,0)`, or `mesh['a'=2,'b'=2] {'a'}`."""
    if scanner.sees("{"):
        return scanner.listed(scanner.integers)
    if scanner.accept("mesh"):
        sizes = scanner.listed(lambda: _read_sized_axis(scanner), "[]")
        ids = _read_device_ids(scanner) if scanner.match(_DEVICE_IDS) else None
        groups = Mesh.of(sizes, ids).groups(scanner.listed(lambda: _read_axis(scanner)))
    else:
        shape = scanner.listed(scanner.integer, "[]")
        require(len(shape) == 2, "an iota of groups has two sizes: the groups and their members")
        scanner.expect("<=")
        groups = _shaped(_read_iota(scanner), shape)
    return tuple(map(tuple, groups.tolist()))


def _read_axis(scanner: Scanner) -> Axis:
    """`'a'`, or a part of it such as `'a':(2)4`."""
    quoted, bare, before, size = scanner.read(_AXIS, "an axis of a mesh").groups()
    return Axis(bare or quoted, (int(before), int(size)) if size else None)


def _read_sized_axis(scanner: Scanner) -> tuple[str, int]:
    return _read_axis(scanner).name, int(scanner.read(_AXIS_SIZE, "'=' and a size")[1])


def _read_device_ids(scanner: Scanner) -> Sequence[int]:
    if not scanner.sees("(["):
        return scanner.listed(scanner.integer, "()")
    scanner.expect("(")
    ids = _read_iota(scanner)
    scanner.expect(")")
    return ids


def _read_iota(scanner: Scanner) -> list[int]:
    sizes = scanner.listed(scanner.integer, "[]")
    order = scanner.listed(scanner.integer, "()") if scanner.accept("T") else range(len(sizes))
    require(min(sizes, default=0) > 0, "the sizes of an iota must be positive")
    check_limit("the rank of an iota", len(sizes), MAX_RANK)
    check_limit("the number of devices", count := math.prod(sizes), MAX_EXPANSION)
    require(sorted(order) == [*range(len(sizes))], f"{list(order)} is not a permutation")
    return np.arange(count).reshape(sizes).transpose(order).ravel().tolist()


def _shaped(ids: Sequence[int], shape: Sequence[int]) -> NDArray[np.int64]:
    fits = math.prod(shape) == len(ids) and min(shape, default=1) > 0
    require(fits and max(map(abs, ids)) < MAX_EXPANSION, f"the devices do not fill {list(shape)}")
    return np.array(ids, np.int64).reshape(shape)


def _among(b: InstructionImport, op: type[hlo.HloOp]) -> dict[str, Any]:
    """The settings that say which devices take part."""
    has_channel = "channel_id" in b.instruction.attributes  # Unlike in StableHLO, even if it is 0.
    b.attribute("channel_id", Scanner.integer, 0)
    mode = mode_of(op, has_channel, b.flag("use_global_device_ids"))
    if op is hlo.CollectivePermuteOp:
        pairs = b.attribute("source_target_pairs", _read_groups)
        return {"source_target_pairs": pairs, "mode": mode}
    return {"replica_groups": b.attribute("replica_groups", _read_groups, ()), "mode": mode}


@rule("partition-id")
def partition_id(b: InstructionImport) -> Value:
    """Only a sharding can give it a `home`."""
    return b.result(hlo.PartitionIdOp, *b.arrays(0))


@rule("collective-broadcast")
def collective_broadcast(b: InstructionImport) -> Value:
    if not b.flag("has_dynamic_root"):
        return collective(b)
    among, operands = _among(b, hlo.CollectiveBroadcastOp), b.tensors(b.arrays())
    return b.bundle([x.value for x in broadcast_from_roots(operands, b.importer.devices, **among)])


@rule("all-gather", "collective-permute", "all-reduce", "reduce-scatter")
def collective(b: InstructionImport) -> Value:
    """Each operand gets an op of its own."""
    if "slice_sizes" in b.unread:
        b.fail(f"a {b.opcode} in place, with slice_sizes, is not supported", UnsupportedError)
    op, operands = OPS[b.opcode], b.arrays()
    settings, types = _among(b, op), [operand.type for operand in operands]
    if op in (hlo.AllGatherOp, hlo.ReduceScatterOp):
        settings["dimension"] = b.attribute("dimensions", read_dimension)
        types = types_in(b.declared())
    if len(types) != len(operands) or any(type.name != "tensor" for type in types):
        b.fail(f"{b.opcode} gives an array for each operand")
    results: list[SSAValue] = []
    for operand, type in zip(operands, types, strict=True):
        value, regions = operand, list[Region]()
        if issubclass(op, hlo.ReducingOp):
            combiner, _ = b.region(b.computation("to_apply"))
            regions.append(combiner)
            if combiner.block.args:
                value = b.in_type_of(operand, combiner.block.args[0])
        declared = [tensor(shape_of(type), element_of(value))]
        (result,) = b.emit(op, value, types=declared, regions=regions, **settings)
        results.append(b.convert(result, element_of(operand)))
    return b.bundle(results)


@rule("cross-replica-sum")
def cross_replica_sum(b: InstructionImport) -> Value:
    """The old name of an all-reduce, which at first had no combiner."""
    if "to_apply" in b.instruction.called:
        b.opcode = "all-reduce"
        return collective(b)
    settings = _among(b, hlo.AllReduceOp)
    return b.bundle([sum_over_devices(x, **settings).value for x in b.tensors(b.arrays())])


@rule("all-to-all")
def all_to_all(b: InstructionImport) -> Value:
    among = _among(b, hlo.AllToAllOp)
    if "dimensions" in b.instruction.attributes:
        dimension = b.attribute("dimensions", read_dimension)
        return b.result(hlo.AllToAllOp, *b.arrays(1), dimension=dimension, **among)
    return b.bundle([x.value for x in swap_operands(b.tensors(b.arrays()), **among)])


# A message leaves at `send`, and is waited for at `recv-done`. The other two only pass values on.


def _channel(b: InstructionImport) -> dict[str, Any]:
    return {
        "channel_id": b.attribute("channel_id", Scanner.integer, 0),
        "is_host_transfer": b.flag("is_host_transfer"),
        "source_target_pairs": read_pairs(b.text("frontend_attributes")),
    }


def _token(b: InstructionImport, value: Value) -> SSAValue:
    return b.fail("expected a token, found a tuple") if isinstance(value, tuple) else value


def _payload(b: InstructionImport) -> Shape:
    shape = b.declared()
    return shape[0] if isinstance(shape, tuple) and shape else b.fail("the shape must be a tuple")


def _take(b: InstructionImport, op: type[hlo.InwardOp], after: Value, **settings: Any) -> Value:
    types = [*types_in(payload := _payload(b)), hlo.TokenType()]
    *arrays, done = b.emit(op, _token(b, after), types=types, **settings)
    return arranged(arrays, payload), done


@rule("send")
def send(b: InstructionImport) -> Value:
    payload, after = b.values(2)
    (done,) = b.emit(hlo.SendOp, *leaves(payload), _token(b, after), **_channel(b))
    return payload, b.constant(np.uint32(0)), done


@rule("recv")
def recv(b: InstructionImport) -> Value:
    channel, payload = _channel(b), b.zeros(_payload(b))
    context = b.constant(np.uint32(0))
    b.importer.receptions[context] = b.importer.receptions[channel["channel_id"]] = channel
    return payload, context, _token(b, b.values(1)[0])


@rule("recv-done")
def recv_done(b: InstructionImport) -> Value:
    """Its `recv` may be in an earlier step of a loop, and is then known only by the channel."""
    (state,), own, started = b.values(1), _channel(b), b.importer.receptions
    is_told = own["is_host_transfer"] or own["source_target_pairs"]
    by_channel = own if is_told else started.get(own["channel_id"], own)
    channel = started.get(item_of(b, state, 1), by_channel)
    return _take(b, hlo.RecvOp, item_of(b, state, 2), **channel)


@rule("infeed")
def infeed(b: InstructionImport) -> Value:
    return _take(b, hlo.InfeedOp, b.values(1)[0])


@rule("outfeed")
def outfeed(b: InstructionImport) -> Value:
    payload, after = b.values(2)
    return b.emit(hlo.OutfeedOp, *leaves(payload), _token(b, after))[0]
