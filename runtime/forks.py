"""Keeps the child of a fork from waiting for threads that it does not have.

A child inherits every lock as it was, but only the thread that forked. So a fork first waits for
what cannot be left half done: an import that xhlo has caused, or the native state behind a lock.
It never waits for a whole compilation or call, which may have no end. The locks that those hold
guard nothing that the child needs, and are freed there.
"""

import _imp

# Its hook, and that of `logging`, take locks that an import may need. A fork runs the latest hook
# first, so they have to be registered before ours.
import concurrent.futures.thread  # noqa: F401 # pyright: ignore[reportUnusedImport]
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import dropwhile
from types import FrameType
from typing import Any, TypeVar
from weakref import WeakSet

LockT = TypeVar("LockT")

_RETRY_SECONDS = 0.001

_awaited: list[Any] = []
_freed: WeakSet[Any] = WeakSet()


def held_across_forks(lock: LockT) -> LockT:
    """Has every fork wait for `lock`, which must not be held for long."""
    _awaited.append(lock)
    return lock


def freed_by_forks(lock: LockT) -> LockT:
    """Has the child of a fork free `lock`, an `RLock` or a `Condition`, of any other thread."""
    _freed.add(lock)
    return lock


class _Fork(threading.local):
    """The fork that the current thread makes."""

    def __init__(self) -> None:
        self._held, self._has_other_threads = ExitStack(), True

    def prepare(self) -> None:
        # A thread that we wait for may need a lock that we have, so it is all of them or none.
        while not self._try_to_prepare():
            time.sleep(_RETRY_SECONDS)

    def _try_to_prepare(self) -> bool:
        with ExitStack() as held:
            _imp.acquire_lock()  # No import can begin without it.
            held.callback(_imp.release_lock)
            for lock in _awaited:
                if not lock.acquire(blocking=False):
                    return False
                held.callback(lock.release)
            stacks = sys._current_frames()  # pyright: ignore[reportPrivateUsage]
            del stacks[threading.get_ident()]
            if any(map(_imports_for_xhlo, stacks.values())):
                return False
            self._held, self._has_other_threads = held.pop_all(), bool(stacks)
            return True

    def end_in_parent(self) -> None:
        self._held.close()

    def end_in_child(self) -> None:
        self._held.close()
        for lock in [*_freed, *_property_locks()] if self._has_other_threads else []:
            if lock.acquire(blocking=False):
                lock.release()
            else:
                lock._at_fork_reinit()


def _imports_for_xhlo(innermost: FrameType) -> bool:
    """Whether a thread is in an import that began, however indirectly, in code of ours."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(innermost))
    packages = (module.partition(".")[0] for module in modules)
    outside = dropwhile(lambda name: name not in ("importlib", "_frozen_importlib"), packages)
    return "xhlo" in outside


def _property_locks() -> Iterator[Any]:
    """Before Python 3.12, each `cached_property` has one lock for all instances of its class."""
    classes: list[type] = [object] if sys.version_info < (3, 12) else []
    while classes:
        parent = classes.pop()
        classes += (child for child in type.__subclasses__(parent) if child.__base__ is parent)
        yield from (each.lock for each in vars(parent).values() if type(each) is cached_property)  # pyright: ignore


_FORK = _Fork()
os.register_at_fork(
    before=_FORK.prepare, after_in_parent=_FORK.end_in_parent, after_in_child=_FORK.end_in_child
)
