"""Worker threads that turn LLVM IR into code, while Python goes on with the next kernel.

llvmlite takes one lock round every call, since its callers share a context. A job here has its own
context, and a worker its own target machine, which is all that LLVM asks of threads. Workers
never take the GIL, and end when they find no job.
"""

from collections.abc import Callable
from typing import cast

from xhlo.runtime.language.definitions import address_of, cold, imported, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.pool import Opaque

_STACK_BYTES = 64 << 20
"""LLVM recurses along chains of instructions."""


@imported
class llvmlite:
    """Its C interface, with its own spelling."""

    LLVMPY_ContextCreate: Callable[[], Address]
    LLVMPY_ContextDispose: Callable[[Address], None]
    LLVMPY_ParseAssembly: Callable[[Address, object, Address], Address]
    LLVMPY_VerifyModule: Callable[[Address, Address], Int32]
    LLVMPY_DisposeModule: Callable[[Address], None]
    LLVMPY_CreatePassBuilder: Callable[[Address, Address], Address]
    LLVMPY_DisposePassBuilder: Callable[[Address], None]
    LLVMPY_CreateNewModulePassManager: Callable[[], Address]
    LLVMPY_buildPerModuleDefaultPipeline: Callable[[Address, Int32], Address]
    LLVMPY_RunNewModulePassManager: Callable[[Address, Address, Address], None]
    LLVMPY_DisposeNewModulePassManger: Callable[[Address], None]
    LLVMPY_TargetMachineEmitToMemory: Callable[[Address, Address, Int32, Address], Address]


AddPass = Callable[[Address], None]
"""Adds one optimisation to a pass manager."""


class Job(Struct):
    ir: bytes
    following: Address
    is_done: int
    code: Address
    """A memory buffer of LLVM's, unless there is an error."""
    error: Address


class Queue(Struct):
    """Its mutex guards it, and what workers write to their jobs and to themselves."""

    mutex: Opaque
    changed: Opaque
    first: Address
    last: Address
    waiting: int
    working: int


class Worker(Struct):
    """All but the first and the last are as in `lowering.llvm.machine.Backend`."""

    queue: Address
    machine: Address
    options: Address
    level: Int32
    makes_objects: Int32
    passes: Items[AddPass]
    pass_count: int
    is_working: int


@cold
def initialize(queue: Queue) -> None:
    libc.pthread_mutex_init(queue.mutex, None)
    libc.pthread_cond_init(queue.changed, None)


@cold
def push(queue: Queue, job: Address) -> None:
    libc.pthread_mutex_lock(queue.mutex)
    if queue.first:
        cast(Job, queue.last).following = job
    else:
        queue.first = job
    queue.last = job
    queue.waiting += 1
    libc.pthread_mutex_unlock(queue.mutex)


@cold
def start(worker: Worker) -> None:
    """If the system has no thread to spare, the caller does the work."""
    queue, attributes, thread = cast(Queue, worker.queue), Opaque(), on_stack(int, 1)
    libc.pthread_mutex_lock(queue.mutex)
    worker.is_working = 1
    queue.working += 1
    libc.pthread_mutex_unlock(queue.mutex)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, _STACK_BYTES)
    if libc.pthread_create(thread, attributes, _work, worker):
        _work(worker)
    else:
        libc.pthread_detach(thread[0])
    libc.pthread_attr_destroy(attributes)


@cold
def wait_for(queue: Queue, job: Job) -> None:
    """Returns when the job is done, or no worker is left to do it."""
    libc.pthread_mutex_lock(queue.mutex)
    while queue.working and not job.is_done:
        libc.pthread_cond_wait(queue.changed, queue.mutex)
    libc.pthread_mutex_unlock(queue.mutex)


@cold
def stop(queue: Queue) -> None:
    """Lets each worker finish its job, and drops the jobs that have not begun."""
    libc.pthread_mutex_lock(queue.mutex)
    queue.first, queue.waiting = 0, 0
    while queue.working:
        libc.pthread_cond_wait(queue.changed, queue.mutex)
    libc.pthread_mutex_unlock(queue.mutex)


@cold
def _work(worker: Worker) -> Address:
    queue = cast(Queue, worker.queue)
    libc.pthread_mutex_lock(queue.mutex)
    while queue.first:
        job = cast(Job, queue.first)
        queue.first = job.following
        queue.waiting -= 1
        libc.pthread_mutex_unlock(queue.mutex)
        _compile(job, worker)
        libc.pthread_mutex_lock(queue.mutex)
        job.is_done = 1
        libc.pthread_cond_broadcast(queue.changed)
    worker.is_working = 0
    queue.working -= 1
    libc.pthread_cond_broadcast(queue.changed)
    libc.pthread_mutex_unlock(queue.mutex)
    return 0


@cold
def _compile(job: Job, worker: Worker) -> None:
    context, error = llvmlite.LLVMPY_ContextCreate(), address_of(job.error)
    module = llvmlite.LLVMPY_ParseAssembly(context, job.ir, error)
    if module and not llvmlite.LLVMPY_VerifyModule(module, error):
        libc.free(job.error)  # The verifier leaves a message even if it is empty.
        job.error = 0
        _optimize(module, worker)
        job.code = llvmlite.LLVMPY_TargetMachineEmitToMemory(
            worker.machine, module, worker.makes_objects, error
        )
    llvmlite.LLVMPY_DisposeModule(module)
    llvmlite.LLVMPY_ContextDispose(context)


@cold
def _optimize(module: Address, worker: Worker) -> None:
    builder = llvmlite.LLVMPY_CreatePassBuilder(worker.machine, worker.options)
    if worker.level:
        manager = llvmlite.LLVMPY_buildPerModuleDefaultPipeline(builder, worker.level)
    else:
        manager = llvmlite.LLVMPY_CreateNewModulePassManager()
    for k in range(worker.pass_count):
        worker.passes[k](manager)
    llvmlite.LLVMPY_RunNewModulePassManager(manager, module, builder)
    llvmlite.LLVMPY_DisposeNewModulePassManger(manager)
    llvmlite.LLVMPY_DisposePassBuilder(builder)
