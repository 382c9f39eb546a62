"""Custom calls and attributes that only say where or how values are stored, or where they go."""

import re

from xhlo.dialects.op import require

INTO_MANUAL, OUT_OF_MANUAL = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"

MANUAL_EDGES = {INTO_MANUAL, OUT_OF_MANUAL, "SPMDFullToShardShape", "SPMDShardToFullShape"}
"""The edges of a `shard_map`, in Shardy's notation and in GSPMD's."""

ANNOTATIONS = {
    *MANUAL_EDGES,
    *("Sharding", "LayoutConstraint", "xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice"),
}
"""On one device, each of these targets gives its operands back."""

UNDEFINED = {"AllocateBuffer", "xla.sdy.ShardingGroup"}
"""Targets that do nothing, and whose results may hold anything. We give zeros."""

PAIRS = "_xla_send_recv_source_target_pairs"
"""The frontend attribute of a send or a recv that says who sends to whom."""

_PAIRS = re.compile(rf'{PAIRS}"?\s*=\s*"?\{{((?:[\s,]*\{{[^{{}}]*\}})*)')


def device_numbers(text: str) -> list[int]:
    """The numbers in a list that is part of a string."""
    numbers = re.findall(r"-?[0-9]+", text)
    require(all(len(number) <= 20 for number in numbers), "the number of a device is too large")
    return [int(number) for number in numbers]


def read_pairs(frontend_attributes: str) -> list[list[int]]:
    found = _PAIRS.search(frontend_attributes)
    pairs = re.findall(r"\{([^{}]*)\}", found[1] if found else "")
    return [device_numbers(pair) for pair in pairs]
