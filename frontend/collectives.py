"""What the collectives of HLO text and of StableHLO have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.arrays import describe
from xhlo.dialects.hlo.base import require_dimensions, scalars_of
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.op import require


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
