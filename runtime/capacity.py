"""How much of the machine this process may use."""

import os
from functools import cache

from xhlo.errors import ArgumentError
from xhlo.runtime import cgroups

MOST_THREADS = 1024

_sharers = 1


def share_cores(processes: int) -> None:
    """Says that so many processes of one job, this one among them, run on the same cores."""
    global _sharers
    _sharers = max(_sharers, processes)


def thread_count() -> int:
    """`XHLO_NUM_THREADS`, or else its share of the cores that this process may use."""
    text = os.environ.get("XHLO_NUM_THREADS", "")
    if not text:
        return max(_cores() // _sharers, 1)
    if not (text.isdecimal() and 1 <= int(text) <= MOST_THREADS):
        raise ArgumentError(f"XHLO_NUM_THREADS is {text!r}, not a number from 1 to {MOST_THREADS}")
    return int(text)


def _cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *_core_limits()])


_core_limits = cache(cgroups.core_limits)


@cache
def memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroups.memory_limits()])


def spell_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 6)
    return f"{count / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{count} bytes"
