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
from xhlo.frontend.opcodes import OPS

_HINT = "async_collective_config"


_INTEGERS = {
    "all-gather-start": {"dimension": "all_gather_dimension"},
    "reduce-scatter-start": {"dimension": "scatter_dimension"},
}
"""The entry of the hint that holds each of an op's settings, but for who takes part."""


@target("all-gather-start", "collective-permute-start")
@target("all-reduce-start", "reduce-scatter-start", computations=range(1, 2))
def start(call: Call, x: Tensor) -> Sequence[Tensor]:
    kind, pair = OPS[call.target.removesuffix("-start")], scalars_of([x.value] * 2)
    settings = _read(call, kind, **_INTEGERS.get(call.target, {}))
    combiners = [computation(pair, pair[0]) for computation in call.computations]
    return call.graph.emit(kind, x, types=call.types, regions=combiners, **settings)


@target("all-to-all-start")
def all_to_all(call: Call, x: Tensor) -> Sequence[Tensor]:
    cut = {"count": "split_count", "split": "split_dimension", "join": "concat_dimension"}
    return [swap_pieces(x, **_read(call, hlo.AllToAllOp, **cut))]


def _read(call: Call, kind: type[hlo.HloOp], **integers: str) -> dict[str, Any]:
    """The settings that say which devices take part, and those from the entries in `integers`."""
    try:
        entries: dict[str, Any] = dict(json.loads(call.hints.get(_HINT, "")))
    except (ValueError, TypeError, RecursionError):
        entries = {}
    is_grouped = issubclass(kind, hlo.GroupedOp)
    rows = entries.pop("replica_groups" if is_grouped else "permutation", None)
    numbers = {setting: entries.pop(name, None) for setting, name in integers.items()}
    is_whole = isa(rows, list[list[int]]) and isa(numbers, dict[str, int])
    require(is_whole, f"the {_HINT} of {call.target} is missing or malformed")
    mode = mode_of(kind, "channel_id" in entries, entries.get("use_global_device_ids") is True)
    if unknown := entries.keys() - {"channel_id", "use_global_device_ids", "tiled"}:
        raise UnsupportedError(f"{call.target} does not support {min(unknown)} in its {_HINT}")
    members = "replica_groups" if is_grouped else "source_target_pairs"
    return {members: rows, "mode": mode, "is_async": True, **numbers}
