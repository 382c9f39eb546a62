"""Runs the steps of a LAPACK call on each matrix of a batch, and those steps that are ours."""

from collections.abc import Callable
from typing import cast

from xhlo.runtime.abi import Context, Status
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import native
from xhlo.runtime.language.layouts import Address, Byte, Int32, Items, Struct, Uint16
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.externs import call_with_integers
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.steps import Steps, take_steps


class Batch(Struct):
    count: int
    plan: Steps
    """Its `refuse` is told how many bytes of scratch the system would not give."""
    scratch_bytes: int
    is_spread: bool
    """Whether our threads should share the matrices out. Else the library's share each matrix."""
    library_threads: Callable[[], Int32] | None
    set_library_threads: Callable[[Int32], None]


class _Job(Struct):
    batch: Address
    buffers: Items[int]
    context: Address
    lacks_memory: Atomic


@native
def _run_matrices(job: _Job, begin: int, end: int) -> None:
    batch, context = cast(Batch, job.batch), cast(Context, job.context)
    if not (scratch := libc.aligned_alloc(64, batch.scratch_bytes)):
        atomic.store(job.lacks_memory, 1, Ordering.RELAXED)
        return
    for matrix in range(begin, end):
        if _was_cancelled(context):
            break
        take_steps(batch.plan, job.buffers, scratch, matrix)
    libc.free(scratch)


@native
def _was_cancelled(context: Context) -> bool:
    if not atomic.load(context.cancelled, Ordering.RELAXED) or not context.should_stop:
        return False
    return context.should_stop(context) != 0


@native
def run_batch(batch: Batch, buffers: Items[int], context: Context) -> Int32:
    """Only one pool works at a time. Which one does not depend on their sizes, as results would."""
    job = _Job()
    job.batch, job.buffers, job.context = cast(Address, batch), buffers, cast(Address, context)
    if batch.is_spread and batch.library_threads and context.pool:
        # If another call has done this already, that one undoes it.
        if (threads := batch.library_threads()) > 1:
            batch.set_library_threads(1)
        context.parallel_for(context.pool, _run_matrices, job, batch.count, context)
        if threads > 1:
            batch.set_library_threads(threads)
    else:
        _run_matrices(job, 0, batch.count)
    if atomic.load(job.lacks_memory, Ordering.RELAXED):
        return call_with_integers(batch.plan.refuse, "n", batch.scratch_bytes, 0, 0)
    return Status.CANCELLED if _was_cancelled(context) else Status.OK


@native
def copy_bytes(target: Address, source: Address, count: int) -> None:
    if target != source:
        libc.memmove(target, source, count)


@native
def clear_bytes(target: Address, count: int) -> None:
    libc.memset(target, 0, count)


@native
def refuse_unless_finite(floats: Items[Uint16], count: int, size: int, info: Items[Int32]) -> Int32:
    """On infinities and NaNs some iterations never end. It sets `info` as jaxlib does."""
    halves, exponent = size // 2, 0x7F80 if size == 4 else 0x7FF0
    for k in range(count):
        if floats[(k + 1) * halves - 1] & exponent == exponent:
            info[0] = -4
            return 1
    return 0


@native
def unpack_pairs(vectors: int, packed: int, imaginary: Address, n: int, size: int) -> None:
    """The real geev stores the eigenvectors x + iy and x - iy as the two columns x and y."""
    singles, doubles = cast(Items[Int32], imaginary), cast(Items[int], imaginary)
    is_second = False
    for j in range(n):
        # As an integer, a float keeps its sign. That of the first of a pair is positive.
        is_first = (singles[j] if size == 4 else doubles[j]) > 0
        for i in range(n):
            number = vectors + (j * n + i) * 2 * size
            x = packed + ((j - 1 if is_second else j) * n + i) * size
            libc.memcpy(number, x, size)
            if is_first or is_second:
                libc.memcpy(number + size, x + n * size, size)
            if is_second:
                cast(Items[Byte], number)[2 * size - 1] ^= 0x80
        is_second = is_first


BATCHES = NativeUnit(run_batch, copy_bytes, clear_bytes, refuse_unless_finite, unpack_pairs)
