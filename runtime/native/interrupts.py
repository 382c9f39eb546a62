"""Ctrl-C.

Python's handler only leaves a note for the interpreter, which does not run while compiled code
does. So for the length of a call that has loops, ours stands in front of it and raises the
context's flag. The next loop to see the flag lets Python run its handler, which decides.
"""

from signal import SIGINT
from typing import cast

from xhlo.runtime.abi import Context
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import cold, native, variable
from xhlo.runtime.language.layouts import Int32, Struct
from xhlo.runtime.native.libraries import libc, python

_SIGNALLED, _RAISED = 1, 2
"""The bits of `Context.cancelled`: Python's handler has yet to run, and it has raised."""


class _SignalAction(Struct):
    """C's `struct sigaction`."""

    _size_ = 256
    handler: object


class _Signals(Struct):
    listener: Atomic
    """The context of the main thread's innermost call."""
    their_action: _SignalAction


_signals = variable(_Signals)


@cold
def _on_interrupt(signal: Int32) -> None:
    libc.sigaction(signal, _signals.their_action, None)
    # Unblocked, the signal reaches their handler at once. If this is not the main thread, a loop
    # could otherwise see the flag before Python has its note, find nothing to do, and go on.
    libc.sigrelse(signal)
    libc.raise_(signal)
    if context := atomic.load(_signals.listener, Ordering.SEQUENTIAL):
        atomic.fetch_or(cast(Context, context).cancelled, _SIGNALLED, Ordering.SEQUENTIAL)


@native
def listen(context: Context | None) -> Context | None:
    """Makes `context` the one that hears of Ctrl-C. Returns the one before."""
    before = atomic.exchange(_signals.listener, cast(int, context), Ordering.SEQUENTIAL)
    # Ours may fire before we have had the time to note what it replaced, so start with a look.
    if not _signals.their_action.handler:
        libc.sigaction(SIGINT, None, _signals.their_action)
    found, ours = _SignalAction(), _SignalAction(_on_interrupt)
    libc.sigaction(SIGINT, ours if context else _signals.their_action, found)
    if found.handler is not _on_interrupt:
        _signals.their_action = found
        if not context:
            # Python code that ran during the call has set a new handler, which has to stay.
            libc.sigaction(SIGINT, found, None)
    return cast(Context, before)


@native
def should_stop(context: Context) -> Int32:
    """If Python's handler raises, the exception stays set for the call.

    A worker, which Python does not know, goes on until the caller has decided.
    """
    flag = atomic.load(context.cancelled, Ordering.SEQUENTIAL)
    if flag != _SIGNALLED or not python.PyGILState_GetThisThreadState():
        return flag >= _RAISED
    atomic.store(context.cancelled, 0, Ordering.SEQUENTIAL)
    listen(context)
    gil = python.PyGILState_Ensure()
    raised = python.PyErr_CheckSignals()
    python.PyGILState_Release(gil)
    atomic.fetch_or(context.cancelled, _RAISED if raised else 0, Ordering.SEQUENTIAL)
    return raised


@native
def is_told_to_stop(context: Context) -> Int32:
    """In place of `should_stop`, for a call that goes by a flag, at which `device` points."""
    return atomic.load(cast(Atomic, context.device), Ordering.RELAXED)
