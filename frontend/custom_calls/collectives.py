"""The starts of JAX's asynchronous collectives. Their settings are JSON, in a frontend attribute.

A start has the type of the final result, and its `-done` is an annotation.
"""

import json
from collections.abc import Sequence
from typing import Any

from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import scalars_of
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.errors import UnsupportedError
from xhlo.frontend.collectives import mode_of, swap_pieces
from xhlo.frontend.custom_calls.table import Call, target

_HINT = "async_collective_config"


@target("all-gather-start")
def all_gather(call: Call, x: Tensor) -> Sequence[Tensor]:
    among, dimension = _read(call, hlo.AllGatherOp, "all_gather_dimension")
    return call.graph.emit(hlo.AllGatherOp, x, types=call.types, dimension=dimension, **among)


@target("all-reduce-start", computations=range(1, 2))
def all_reduce(call: Call, x: Tensor) -> Sequence[Tensor]:
    (among,) = _read(call, hlo.AllReduceOp)
    return _reduce(call, hlo.AllReduceOp, x, **among)


@target("reduce-scatter-start", computations=range(1, 2))
def reduce_scatter(call: Call, x: Tensor) -> Sequence[Tensor]:
    among, dimension = _read(call, hlo.ReduceScatterOp, "scatter_dimension")
    return _reduce(call, hlo.ReduceScatterOp, x, dimension=dimension, **among)


@target("all-to-all-start")
def all_to_all(call: Call, x: Tensor) -> Sequence[Tensor]:
    among, *cut = _read(call, hlo.AllToAllOp, "split_count", "split_dimension", "concat_dimension")
    return [swap_pieces(x, *cut, **among)]


@target("collective-permute-start")
def collective_permute(call: Call, x: Tensor) -> Sequence[Tensor]:
    (among,) = _read(call, hlo.CollectivePermuteOp)
    return call.graph.emit(hlo.CollectivePermuteOp, x, **among)


def _reduce(call: Call, kind: type[hlo.ReducingOp], x: Tensor, **settings: Any) -> list[Tensor]:
    pair = scalars_of([x.value] * 2)
    combiner = call.computations[0](pair, pair[0])
    return call.graph.emit(kind, x, types=call.types, regions=[combiner], **settings)


def _read(call: Call, kind: type[hlo.CollectiveOp], *integers: str) -> list[Any]:
    """The settings that say which devices take part, and then the named integers."""
    try:
        entries: dict[str, Any] = dict(json.loads(call.hints.get(_HINT, "")))
    except (ValueError, TypeError, RecursionError):
        entries = {}
    is_grouped = issubclass(kind, hlo.GroupedOp)
    rows = entries.pop("replica_groups" if is_grouped else "permutation", None)
    numbers = [entries.pop(name, None) for name in integers]
    is_whole = isa(rows, list[list[int]]) and isa(numbers, list[int])
    require(is_whole, f"the {_HINT} of {call.target} is missing or malformed")
    mode = mode_of(kind, "channel_id" in entries, entries.get("use_global_device_ids") is True)
    if unknown := entries.keys() - {"channel_id", "use_global_device_ids", "tiled"}:
        raise UnsupportedError(f"{call.target} does not support {min(unknown)} in its {_HINT}")
    members = "replica_groups" if is_grouped else "source_target_pairs"
    return [{members: rows, "mode": mode, "is_async": True}, *numbers]
