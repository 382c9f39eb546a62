"""`xhlo.parse`, `xhlo.compile` and `xhlo.jit`.

The passes, LLVM, the interpreter and JAX are imported where they are used, since each takes a while
to load and few calls need them all.
"""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo import frontend
from xhlo.dialects import context
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.ir.verify import verify
from xhlo.driver.distributed import connect, guarded, job_of, together
from xhlo.driver.options import INTERPRETER, platform_named, resolve_target
from xhlo.driver.stages import (
    collector_paused,
    passes_to,
    require_interpretable,
    require_platform,
    verify_after,
)
from xhlo.driver.survey import Survey, require_memory
from xhlo.errors import ArgumentError, Error, Place
from xhlo.frontend.files import decode
from xhlo.machine.target import Target
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import Program
from xhlo.runtime.cache import Entry, cache_folder
from xhlo.runtime.capacity import MOST_THREADS, memory_bytes
from xhlo.runtime.executable import Executable
from xhlo.runtime.float_mode import default_float_mode
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature

if TYPE_CHECKING:
    from xhlo.runtime.mpi.job import Job

Source: TypeAlias = str | bytes | os.PathLike[str]


def parse(source: Source, *, format: str | None = None) -> ModuleOp:
    """Reads HLO text, StableHLO or our own syntax, given as text or a `Path`."""
    with compiling():
        return frontend.parse(*read(source), format)


def compile(
    source: Source | ModuleOp,
    platform: str = "cpu",
    *,
    cache: bool = True,
    fast_math: bool = False,
    seed: int = 0,
    cpu: str | None = None,
    gpu_arch: str | None = None,
    passes: Sequence[ModulePass] | None = None,
    communicator: Any = None,
    replicas: int | None = None,
) -> CompiledFunction:
    """Compiles a module into a function from arrays to an array or a nested tuple of arrays.

    `seed` fixes the results of the op `rng`. `cpu` is LLVM's name of a processor to compile for in
    place of the host, and `gpu_arch` a GPU's, such as `sm_90`. `passes` replaces the platform's
    pipeline; code made with it is not cached.

    With a `communicator` of mpi4py, every rank makes this call and becomes one device. `replicas`
    has the interpreter run so many devices in this process.
    """
    job = job_of(communicator)
    with compiling(), together(job):
        platform = platform_named(platform)
        if type(seed) is not int or not 0 <= seed < 1 << 64:
            raise ArgumentError(f"the seed is {seed!r}, not an integer from 0 to 2**64 - 1")
        if replicas is not None and (platform != INTERPRETER or communicator is not None):
            raise ArgumentError("replicas is for the interpreter, in place of a communicator")
        if replicas is not None and (type(replicas) is not int or not 0 < replicas <= MOST_THREADS):
            raise ArgumentError(f"replicas is {replicas!r}, not a number from 1 to {MOST_THREADS}")
        text, filename = ("", "") if isinstance(source, ModuleOp) else read(source)
        load_module = partial(_module_of, source, text, filename)
        # The text itself may differ, by the paths in its metadata.
        with quoting(text, filename):
            program = f"{platform == INTERPRETER} {load_module()}" if job else ""
    if job:
        job.require_same("programs, or only some of them interpret", program)

    with compiling(), quoting(text, filename):
        if platform == INTERPRETER:
            return _interpret(load_module(), passes or (), seed, job, replicas)

        from xhlo.driver.platforms import PLATFORMS
        from xhlo.lowering.llvm.machine import describe_host, require_runnable

        with together(job):
            target = resolve_target(
                platform=platform, cpu=cpu, gpu_arch=gpu_arch, fast_math=fast_math
            )
            require_runnable(target)
            target = replace(
                PLATFORMS[platform].fit(target, gpu_arch), ranks=job.size if job else 1
            )
            folder = cache_folder() if cache and passes is None else None
            identity = (text or _identity(source)) if folder else ""
            key = identity, repr(target), describe_host()
            entry = Entry(folder, *key) if folder and identity else None
            executable = _cached(entry, lambda: _build(load_module(), target, passes))
        return connect(executable, job, partial(PLATFORMS[platform].load, seed=seed))


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    platform: str = "cpu",
    cache: bool = True,
    fast_math: bool = False,
) -> Callable[..., Any]:
    """`jax.jit`, with xhlo in place of XLA. The last three options are those of `xhlo.compile`."""
    from xhlo.jax_bridge import Jitted

    compiler = partial(compile, platform=platform_named(platform), cache=cache, fast_math=fast_math)
    statics = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    donations = {"donate_argnums": donate_argnums, "donate_argnames": donate_argnames}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        return Jitted(function, compiler, statics, donations)

    return decorate if function is None else decorate(function)


@contextmanager
def compiling() -> Generator[None]:
    """Python parses and folds constants, so the caller's floating-point mode is set aside."""
    with collector_paused(), default_float_mode():
        yield


def read(source: Source) -> tuple[str, str]:
    """The text of `source`, and the name that messages give it."""
    if isinstance(source, str | bytes):
        return decode(source, "<input>"), "<input>"
    if not hasattr(source, "__fspath__"):
        raise ArgumentError(f"a module is text, a Path or a ModuleOp, not {type(source).__name__}")
    filename = os.fspath(source)
    try:
        return decode(Path(filename).read_bytes(), filename), filename
    except OSError as error:
        raise ArgumentError(f"cannot read it: {error.strerror}", Place(filename)) from None


@contextmanager
def quoting(text: str, filename: str) -> Generator[None]:
    """Has errors that point into the file show their line of it."""
    try:
        yield
    except Error as error:
        if error.place and error.place.file == filename:
            error.quote(text)
        raise


def lower(module: ModuleOp, target: Target, passes: Sequence[ModulePass] | None = None) -> Program:
    """Runs `passes`, or what is left of the platform's pipeline, and translates to LLVM IR."""
    from xhlo.lowering.llvm.translate import translate

    require_platform(module, target.platform)
    target.attach(module)
    if passes is None:
        for step in passes_to("buffers", module, target.platform):
            step.apply(context(), module)
    else:
        _apply_verified(passes, module)
    return translate(module)


def _apply_verified(passes: Sequence[ModulePass], module: ModuleOp) -> None:
    """Our own passes are verified by their tests; a user's have to be as they run."""
    for step in passes:
        step.apply(context(), module)
        if step is passes[-1] or not type(step).__module__.startswith("xhlo."):
            verify_after(step, module)


def _module_of(source: Source | ModuleOp, text: str, filename: str) -> ModuleOp:
    if not isinstance(source, ModuleOp):
        return frontend.parse(text, filename)
    verify(source)
    return source.clone()


def _cached(entry: Entry | None, build: Callable[[], Executable]) -> Executable:
    executable = entry.read() if entry else None
    if not (executable and _can_run_here(executable)):
        executable = build()
        if entry:
            entry.write(executable)
    return executable


def _can_run_here(executable: Executable) -> bool:
    """Code that cannot is compiled anew, which finds the place for the error."""
    fits = executable.signature.nbytes + executable.arena_bytes <= memory_bytes()
    return fits and all(custom_calls.is_known(call.target) for call in executable.externs)


def _build(module: ModuleOp, target: Target, passes: Sequence[ModulePass] | None) -> Executable:
    from xhlo.driver.platforms import PLATFORMS

    signature, survey = Signature.of(module), Survey.of(module)
    survey.require_constants()
    # A user's pass may well replace the calls that we do not know.
    if passes is None:
        survey.require_known_calls()
    program = lower(module, target, passes)
    if target.platform != "cuda":
        require_memory(signature, module, program.arena_bytes)
    return Executable(
        signature,
        *PLATFORMS[target.platform].emit(program, target),
        program.arena_bytes,
        tuple(program.constants),
        tuple(program.externs),
        survey.has_loops,
        survey.is_brief and not program.externs,
    )


def _interpret(
    module: ModuleOp,
    passes: Sequence[ModulePass],
    seed: int,
    job: "Job | None",
    replicas: int | None,
) -> CompiledFunction:
    from xhlo.driver.interpreted import InterpretedFunction, ReplicatedFunction

    messenger = job.messenger() if job else None
    with together(job):
        _apply_verified(passes, module)
        require_interpretable(module)
        survey = Survey.of(module)
        survey.require_constants()
        survey.require_known_calls()
        require_memory(Signature.of(module), module)
        devices = Devices(module, job.size if job else replicas or 1)
        rank = partial(InterpretedFunction, module, survey, seed, devices)
        if replicas:
            return ReplicatedFunction([rank(number) for number in range(replicas)])
        function = rank(job.rank if job else 0, messenger)
    return guarded(function, job) if job and devices.groups else function


def _identity(module: Source | ModuleOp) -> str:
    """The text of a module, unless it has an op of a user's, whose meaning we cannot key on."""
    if not isinstance(module, ModuleOp):
        return ""
    verify(module)
    is_ours = all(type(op).__module__.startswith(("xhlo.", "xdsl.")) for op in module.walk())
    return str(module) if is_ours else ""
