"""Attributes in strings that say which devices values go to."""

import re

from xhlo.dialects.ir.op import require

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
