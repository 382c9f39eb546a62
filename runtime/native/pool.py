"""The thread pool.

A job is cut into pieces, and each thread is dealt a contiguous share of them, so that kernels over
the same data meet it again in the same core's cache. A thread takes pieces from the front of its
own share, and then from the back of the others'. Taking is one compare-and-swap, and a job ends
when its last piece does: nobody waits for a worker that is asleep or has lost its core.
"""

import ctypes
from typing import Annotated, cast

from xhlo.runtime.abi import Context, Task
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import address_of, cold, inlined, native
from xhlo.runtime.language.layouts import Address, Items, Struct
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.processor import enter_default_float_mode, relax

_APART = 128
"""Bytes between what different threads write: two cache lines, which are fetched together."""

_PIECES_PER_THREAD = 64
"""With so many, the last thread to finish is at most about 2% late."""

_SPINS_BEFORE_YIELD = 256
_SPINS_BEFORE_SLEEP = 8192
"""A few hundred microseconds: enough to bridge the gaps between kernels, and between calls."""

_STACK_BYTES = 8 << 20


class Opaque(Struct):
    """Room for any of the types of pthreads."""

    _size_ = 128


class _LoneAtomic(Atomic):
    _size_ = _APART


class _Job(Struct):
    _size_ = _APART
    task: Task
    closure: Address
    count: int
    pieces: int


class _Threads(Struct):
    _size_ = _APART
    count: int
    have_started: int
    any_sleeps: Atomic
    must_end: Atomic


class _Share(Struct):
    _size_ = _APART
    left: Atomic
    """The first piece that is left, and in the high half the end of them. 0 if none is."""
    pool: Address
    thread: int
    handle: Address
    """Its `pthread_t`, if it has started."""


class Pool(Struct):
    job: _Job
    unfinished_pieces: _LoneAtomic
    is_taken: _LoneAtomic
    threads: _Threads
    mutex: Opaque
    condition: Opaque
    shares: Annotated[Items[_Share], 0]
    """The caller's, and then the workers'."""


_POOL_BYTES = ctypes.sizeof(Pool)


@cold
def create(threads: int) -> Address:
    """A pool for `threads` threads, the caller among them. It lives as long as the process."""
    address = libc.aligned_alloc(_APART, _POOL_BYTES + threads * _APART)
    reset(address, threads)
    return address


@cold
def reset(address: Address, threads: int) -> None:
    """Forgets the workers, as the child of a fork must. The next job starts new ones."""
    pool = cast(Pool, address)
    libc.memset(pool, 0, _POOL_BYTES + threads * _APART)
    pool.threads.count = threads
    libc.pthread_mutex_init(pool.mutex, None)
    libc.pthread_cond_init(pool.condition, None)


@cold
def resize(pool: Pool, threads: int) -> None:
    """Waits for the current job, and ends the workers. The next job starts `threads` - 1 new ones.

    The pool must have been created for at least so many.
    """
    while atomic.exchange(pool.is_taken, 1, Ordering.ACQUIRE):
        libc.sched_yield()
    libc.pthread_mutex_lock(pool.mutex)
    atomic.store(pool.threads.must_end, 1, Ordering.RELAXED)
    libc.pthread_mutex_unlock(pool.mutex)
    libc.pthread_cond_broadcast(pool.condition)
    for thread in range(1, pool.threads.count):
        if pool.shares[thread].handle:
            libc.pthread_join(pool.shares[thread].handle, None)
            pool.shares[thread].handle = 0
    atomic.store(pool.threads.must_end, 0, Ordering.RELAXED)
    pool.threads.count, pool.threads.have_started = threads, False
    atomic.store(pool.is_taken, 0, Ordering.RELEASE)


@native
def parallel_for(pool: Pool, task: Task, closure: Address, count: int, polled: Context) -> None:
    """Runs task(closure, begin, end) on ranges that cover [0, count).

    Only the caller can hear Ctrl-C, so it polls the context, if any, while it waits for workers.
    """
    # A second caller does not queue for the pool: it brings a core of its own.
    if min(pool.threads.count, count) <= 1 or atomic.exchange(pool.is_taken, 1, Ordering.ACQUIRE):
        task(closure, 0, count)
        return
    threads = min(pool.threads.count, count)  # Only now can `resize` no longer change it.
    job, pieces = pool.job, min(threads * _PIECES_PER_THREAD, count)
    job.task, job.closure, job.count, job.pieces = task, closure, count, pieces
    atomic.store(pool.unfinished_pieces, pieces, Ordering.RELAXED)
    first = 0
    for thread in range(threads):
        end = pieces * (thread + 1) // threads
        atomic.store(pool.shares[thread].left, end << 32 | first, Ordering.RELEASE)
        first = end
    _rouse(pool)
    _work(pool, 0)
    spins = 0
    while atomic.load(pool.unfinished_pieces, Ordering.ACQUIRE):
        if polled and polled.should_stop:
            polled.should_stop(polled)
        spins = _spin(spins)
    atomic.store(pool.is_taken, 0, Ordering.RELEASE)


@native
def _work(pool: Pool, thread: int) -> None:
    """Empties the share of `thread`, and then those of the others."""
    threads = pool.threads.count
    for step in range(threads):
        done = _drain(pool.job, pool.shares[(thread + step) % threads], step == 0)
        if done and atomic.fetch_add(pool.unfinished_pieces, -done, Ordering.RELEASE) == done:
            return


@inlined
def _drain(job: _Job, share: _Share, from_front: bool) -> int:
    """Takes and runs half of what is left of a share, until nothing is. Returns the pieces run."""
    done = 0
    while left := atomic.load(share.left, Ordering.RELAXED):
        first, end = left & 0xFFFFFFFF, left >> 32
        kept = (end - first) // 2
        taken = end - first - kept
        rest = left + taken if from_front else left - (taken << 32)
        if atomic.compare_exchange(share.left, left, rest if kept else 0, Ordering.ACQUIRE):
            # The job is read only now: having pieces of it, we know that it is the current one.
            start, count, pieces = first if from_front else end - taken, job.count, job.pieces
            job.task(job.closure, start * count // pieces, (start + taken) * count // pieces)
            done += taken
    return done


@inlined
def _spin(spins: int) -> int:
    """One turn of a waiting loop. Now and then it offers the core to a thread that has work."""
    relax()
    if (spins + 1) % _SPINS_BEFORE_YIELD == 0:
        libc.sched_yield()
    return spins + 1


@native
def _worker(share: _Share) -> Address:
    enter_default_float_mode()
    pool, thread, spins = cast(Pool, share.pool), share.thread, 0
    while True:
        if atomic.load(share.left, Ordering.RELAXED):
            _work(pool, thread)
            spins = 0
        elif atomic.load(pool.threads.must_end, Ordering.RELAXED):
            return 0
        elif (spins := _spin(spins)) == _SPINS_BEFORE_SLEEP:
            _sleep(pool, share)
            spins = 0


@cold
def _sleep(pool: Pool, share: _Share) -> None:
    """Either this sees the new share, or `_rouse` sees a sleeper: each writes before it reads."""
    libc.pthread_mutex_lock(pool.mutex)
    atomic.store(pool.threads.any_sleeps, 1, Ordering.RELAXED)
    atomic.fence()
    must_end = atomic.load(pool.threads.must_end, Ordering.RELAXED)
    if not (must_end or atomic.load(share.left, Ordering.RELAXED)):
        libc.pthread_cond_wait(pool.condition, pool.mutex)
    libc.pthread_mutex_unlock(pool.mutex)


@inlined
def _rouse(pool: Pool) -> None:
    """Starts the workers for the first job, and wakes those that sleep for any other."""
    if not pool.threads.have_started:
        pool.threads.have_started = True
        _start_workers(pool)
        return
    atomic.fence()
    if atomic.load(pool.threads.any_sleeps, Ordering.RELAXED):
        libc.pthread_mutex_lock(pool.mutex)
        atomic.store(pool.threads.any_sleeps, 0, Ordering.RELAXED)
        libc.pthread_mutex_unlock(pool.mutex)
        libc.pthread_cond_broadcast(pool.condition)


@cold
def _start_workers(pool: Pool) -> None:
    """If the system refuses a thread, the others take its share."""
    libc.pthread_attr_init(attributes := Opaque())
    libc.pthread_attr_setstacksize(attributes, _STACK_BYTES)
    for thread in range(1, pool.threads.count):
        share = pool.shares[thread]
        share.pool, share.thread = cast(Address, pool), thread
        if libc.pthread_create(address_of(share.handle), attributes, _worker, share):
            share.handle = 0
    libc.pthread_attr_destroy(attributes)
