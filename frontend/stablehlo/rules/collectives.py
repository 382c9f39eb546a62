"""Ops that talk to other ranks or to the host."""

from collections.abc import Sequence
from typing import Any, cast

from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.dialects.types.elements import S32
from xhlo.errors import InvalidProgramError
from xhlo.frontend.collectives import (
    broadcast_from_roots,
    mark_asynchronous,
    mode_of,
    read_pairs,
    reduce_to_roots,
    sum_over_devices,
    swap_operands,
    swap_pieces,
)
from xhlo.frontend.shardings import Axis, Mesh, Sharding, read_shardings
from xhlo.frontend.stablehlo.rules.folds import promote
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, field_of
from xhlo.frontend.stablehlo.rules.table import Results, namesake, rule
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary, Record
from xhlo.frontend.stablehlo.syntax.literals import Dense

namesake(hlo.OutfeedOp, only_tensors=False)


def _mesh(op: StatementImport, mesh: object) -> Mesh:
    """From the name of a mesh, or from its definition in StableHLO or in Shardy."""
    if isinstance(mesh, Record):
        axes = cast(Sequence[Record], field_of(mesh, "axes", tuple))
        require(isa(axes, tuple[Record, ...]), "each axis of a mesh needs a name and a size")
        sizes = [(field_of(axis, "name", str), field_of(axis, "size", int)) for axis in axes]
        ids = op.as_integers("device_ids", mesh.get("device_ids", ()))
        return Mesh.of(sizes, ids or None)
    text = str(mesh)
    require(text in op.context.meshes or text.startswith("#sdy.mesh<"), f"there is no mesh @{text}")
    return Mesh.parse(op.context.meshes.get(text, text))


def _axis(axis: object) -> Axis:
    if not isinstance(axis, Record):
        return Axis(str(axis))
    part = axis.get("sub_axis_info")
    if not (part is None or isa(part, tuple[int, int])):
        raise InvalidProgramError("sub_axis_info must be two sizes, such as (1)2")
    return Axis(field_of(axis, "name", str), part)


def _rows(op: StatementImport, name: str) -> Groups:
    """The rows of a matrix, without the -1 that pads the short ones."""
    matrix = op.attributes.get(name)
    if matrix is None or (isinstance(matrix, Dense) and not count_of(matrix.type)):
        return ()
    if isinstance(matrix, Record):
        axes = cast(Sequence[object], field_of(matrix, "axes", tuple))
        groups = _mesh(op, matrix.get("mesh")).groups(list(map(_axis, axes)))
        return tuple(map(tuple, groups.tolist()))
    shape, flat = shape_of(op.get(name, Dense).type), op.integers(name)
    require(len(shape) == 2, f"{name} must be a matrix")
    rows = (flat[start : start + shape[1]] for start in range(0, len(flat), shape[1]))
    return tuple(tuple(member for member in row if member != -1) for row in rows)


def _mode(op: StatementImport, kind: type[hlo.HloOp]) -> str:
    return mode_of(kind, op.get("handle", int, 0) > 0, op.get("use_global_device_ids", bool, False))


def _among(op: StatementImport, kind: type[hlo.HloOp]) -> dict[str, Any]:
    """The settings that say which devices take part."""
    return {"replica_groups": _rows(op, "replica_groups"), "mode": _mode(op, kind)}


@rule("replica_id", "partition_id")
def device_id(op: StatementImport) -> Results:
    return op.emit(hlo.ReplicaIdOp if op.kind == "replica_id" else hlo.PartitionIdOp)


def _reduce(op: StatementImport, kind: type[hlo.ReducingOp], x: Tensor, **settings: Any) -> Tensor:
    """The combiner may work in a wider type than the operand's."""
    combiner = op.computation(op.bodies[0])
    (x,) = promote([x], combiner)
    return op.emit(kind, x, regions=[combiner], **_among(op, kind) | settings)[0]


@rule("all_reduce", regions=1)
def all_reduce(op: StatementImport, *operands: Tensor) -> Results:
    return [_reduce(op, hlo.AllReduceOp, x) for x in operands]


@rule("cross-replica-sum")
def cross_replica_sum(op: StatementImport, x: Tensor) -> Results:
    return sum_over_devices(x, **_among(op, hlo.AllReduceOp))


@rule("reduce_scatter", regions=1)
def reduce_scatter(op: StatementImport, x: Tensor) -> Results:
    dimension = op.get("scatter_dimension", int)
    require(len(op.types) == 1, f"{op.name} has one result")
    return _reduce(op, hlo.ReduceScatterOp, x, types=op.types, dimension=dimension)


@rule("all_gather")
def all_gather(op: StatementImport, *operands: Tensor) -> Results:
    require(len(op.types) == len(operands), f"{op.name} has a result for each operand")
    settings = _among(op, hlo.AllGatherOp) | {"dimension": op.get("all_gather_dim", int)}
    typed = zip(operands, op.types, strict=True)
    return [op.emit(hlo.AllGatherOp, x, types=[type], **settings)[0] for x, type in typed]


@rule("all_to_all")
def all_to_all(op: StatementImport, *operands: Tensor) -> Results:
    among = _among(op, hlo.AllToAllOp)
    if "split_dimension" not in op.attributes:
        return swap_operands(operands, **among)
    cut = [op.get(name, int) for name in ("split_count", "split_dimension", "concat_dimension")]
    return [swap_pieces(x, *cut, **among) for x in operands]


@rule("collective_broadcast")
def collective_broadcast(op: StatementImport, *operands: Tensor) -> Results:
    among = _among(op, hlo.CollectiveBroadcastOp)
    if op.get("has_dynamic_root", bool, False):
        return broadcast_from_roots(operands, op.context.devices, **among)
    return [op.emit(hlo.CollectiveBroadcastOp, x, **among)[0] for x in operands]


@rule("collective_reduce", regions=1)
def collective_reduce(op: StatementImport, *operands: Tensor) -> Results:
    def reduce(x: Tensor, groups: Groups) -> Tensor:
        return _reduce(op, hlo.AllReduceOp, x, replica_groups=groups)

    if not op.get("has_dynamic_root", bool, False):
        operands = *operands, op.constant(0, S32, (len(operands),))
    return reduce_to_roots(operands, op.context.devices, reduce, **_among(op, hlo.AllReduceOp))


@rule("collective_permute")
def collective_permute(op: StatementImport, x: Tensor) -> Results:
    pairs, mode = _rows(op, "source_target_pairs"), _mode(op, hlo.CollectivePermuteOp)
    return op.emit(hlo.CollectivePermuteOp, x, source_target_pairs=pairs, mode=mode)


@rule("async_start", regions=1)
def async_start(op: StatementImport, *operands: Tensor) -> Results:
    (body,) = op.bodies
    results = op.inline(body, operands if body.arguments else ())
    mark_asynchronous(result.value for result in results)
    return results


def _channel(op: StatementImport) -> dict[str, Any]:
    hints = op.get("mhlo.frontend_attributes", Dictionary, Dictionary())
    return {
        "channel_id": op.get("handle", int, 0),
        "is_host_transfer": op.get("is_host_transfer", bool, False),
        "source_target_pairs": _rows(op, "source_target_pairs") or read_pairs(hints.text),
    }


@rule("send", only_tensors=False)
def send(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    return op.emit(hlo.SendOp, first, *others, **_channel(op))


@rule("recv", only_tensors=False)
def recv(op: StatementImport, token: Tensor) -> Results:
    return op.emit(hlo.RecvOp, token, types=op.types, **_channel(op))


@rule("infeed", only_tensors=False)
def infeed(op: StatementImport, token: Tensor) -> Results:
    return op.emit(hlo.InfeedOp, token, types=op.types)


@rule("sdy.manual_computation", regions=1, only_tensors=False)
def manual_computation(op: StatementImport, *arguments: Tensor) -> Results:
    axes = op.attributes.get("manual_axes")
    manual = axes.text if isinstance(axes, Dictionary) else str(axes)

    def shardings(name: str, count: int) -> Sequence[Sharding]:
        return read_shardings(str(op.attributes.get(name)), manual, op.context.meshes, count)

    pieces = map(Sharding.piece, shardings("in_shardings", len(arguments)), arguments)
    results = op.inline(op.bodies[0], list(pieces))
    return list(map(Sharding.whole, shardings("out_shardings", len(results)), results))
