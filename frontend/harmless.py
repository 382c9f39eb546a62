"""The attributes that the importers may leave unread. Any other unread one is an error.

Names are those of HLO text or of StableHLO, and may be patterns. Ops are named as in HLO text.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import Element, Kind
from xhlo.errors import ParseError, Place, UnsupportedError


class Harmless(NamedTuple):
    names: str
    ops: str
    reason: str


HARMLESS = (
    Harmless(
        "metadata statistics origin origin_recovery_table debug_attributes tag note",
        "*",
        "It is for people, debuggers and profilers.",
    ),
    Harmless(
        "*.* _* frontend_attributes",
        "*",
        "Producers attach these freely, and a compiler may discard them. Rules read those that"
        " have a meaning, such as `tf.aliasing_output`.",
    ),
    Harmless(
        "backend_config outer_dimension_partitions convolution_kind no_inline"
        " cross_program_prefetch_index execution_thread async_execution_thread",
        "*",
        "It tunes one of XLA's back ends. A custom call gets its `backend_config`.",
    ),
    Harmless(
        "sharding in_shardings out_shardings parameter_replication domain device group_id"
        " allowed_direction allow_spmd_sharding_propagation_to_* allow_soft_placement",
        "*",
        "Outside a `shard_map` every rank holds whole arrays. A side effect obeys its sharding.",
    ),
    Harmless("kind entry_metadata exit_metadata", "domain", "It describes a sharding."),
    Harmless(
        "entry_computation_layout constrain_layout xla_shape result_layout",
        "*",
        "Layouts say how arrays lie in memory, which only a bitcast or a custom call can see.",
    ),
    Harmless(
        "control-predecessors schedule custom_call_schedule",
        "*",
        "Side effects keep the order of the text, and no other order can be seen.",
    ),
    Harmless(
        "output_to_operand_aliasing output_operand_aliases buffer_donor alias_passthrough_params",
        "module fusion call *-start *-update",
        "It lets a result reuse the memory of an operand, and the result is computed in full.",
    ),
    Harmless("is_stable", "sort topk top-k", "Every sort is stable."),
    Harmless(
        "indices_are_sorted known_expanding_dimensions known_nonexpanding_dimensions",
        "*gather scatter dynamic-broadcast-in-dim",
        "It promises something about the operands that we do not rely on.",
    ),
    Harmless(
        "dimensions inferred_dimension scan_dim_size resultSegmentSizes outfeed_shape",
        "map reshape scan outfeed",
        "It repeats what the shapes say.",
    ),
    Harmless(
        "sym_name sym_visibility name version is_composite composite_attributes",
        "module function call composite sdy.named-computation sdy.mesh",
        "It names or describes a mesh or a computation, whose body says what it does.",
    ),
    Harmless(
        "mode type all_reduce_id barrier",
        "all-* reduce-scatter* collective-* cross-replica-sum send recv",
        "As in XLA, the channel's id, `use_global_device_ids` and `is_host_transfer` decide.",
    ),
    Harmless(
        "calls channel_id is_host_transfer",
        "*-update *-done",
        "It repeats what the start said.",
    ),
    Harmless(
        "infeed_config outfeed_config layout", "infeed outfeed", "It sets up the queues of a TPU."
    ),
)

UNSUPPORTED = {
    "sparsity": "sparse products",
    "sparsity_config": "sparse products",
    "block_scaling_config": "block scaling in products",
}
"""Attributes that change an op's meaning, by what they would need."""


@lru_cache(maxsize=1024)
def is_harmless(name: str, op: str) -> bool:
    def matches(text: str, patterns: str) -> bool:
        return any(fnmatchcase(text, p) if "*" in p else text == p for p in patterns.split())

    op = op.replace("_", "-")
    return any(matches(name, each.names) and matches(op, each.ops) for each in HARMLESS)


def require_harmless(unread: Iterable[str], op: str, place: Place | None = None) -> None:
    """Refuses, by name, the first of an op's `unread` attributes that is not in the list."""
    if names := [name for name in unread if not is_harmless(name, op)]:
        raise ParseError(f"{op} has no attribute {min(names)}", place)


def require_supported(names: Iterable[str]) -> None:
    """Comes before an op's rule, which would only see operands that do not fit."""
    for name in names:
        if name in UNSUPPORTED:
            raise UnsupportedError(f"{name} is not supported: xhlo has no {UNSUPPORTED[name]}")


def require_order(order: str, element: Element) -> None:
    """A comparison's `type` is harmless unless it ranks the elements otherwise than theirs does."""
    misfits = {"SIGNED": Kind.UNSIGNED, "UNSIGNED": Kind.SIGNED, "TOTALORDER": Kind.COMPLEX}
    fits = misfits.get(order) is not element.kind
    require(fits, f"the comparison type {order} does not fit {element}")
