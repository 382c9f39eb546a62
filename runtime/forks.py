"""Locks that the child of a fork can still use."""

import os
from typing import Any


def held_across_forks(lock: Any) -> Any:
    """Has a fork wait for `lock`: in the child, the thread that had it would never give it back.

    A fork takes the latest of these locks first, so the holder of one may take only earlier ones.
    """
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
