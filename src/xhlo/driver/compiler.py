"""`xhlo.parse` and `xhlo.compile`.

The passes, LLVM and the interpreter are imported where they are used, since each takes a while
to load and few calls need them all.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.ir.verify import verify
from xhlo.driver import status
from xhlo.driver.distributed import connect, connect_threads, guarded, job_of, together
from xhlo.driver.options import INTERPRETER, platform_named, resolve_target
from xhlo.driver.pass_names import passes_named
from xhlo.driver.reading import ModuleSource, Source, as_it_is, module_in, quoting, read
from xhlo.driver.stages import (
    advance,
    apply_verified,
    collector_paused,
    has_kernels,
    require_interpretable,
    require_platform,
)
from xhlo.driver.survey import Survey, require_memory
from xhlo.errors import ArgumentError
from xhlo.machine.target import Target
from xhlo.runtime import custom_calls
from xhlo.runtime.bounded import with_true_sizes
from xhlo.runtime.cache import CAPACITY, Entry, cache_folder, caching, digest_of, may_keep
from xhlo.runtime.capacity import MOST_THREADS, memory_bytes
from xhlo.runtime.executable import Executable
from xhlo.runtime.float_mode import default_float_mode
from xhlo.runtime.function import BoundFunction, CompiledFunction
from xhlo.runtime.signature import Signature, as_array

if TYPE_CHECKING:
    from xhlo.lowering.llvm.program import Program
    from xhlo.runtime.mpi.job import Job


def parse(source: Source, *, format: str | None = None) -> ModuleOp:
    """Reads HLO text, StableHLO or our own syntax, given as text or a `Path`."""
    with compiling():
        return module_in(*read(source), format)


def compile(
    source: Source | ModuleOp,
    platform: str = "cpu",
    *,
    cache: bool = True,
    fast_math: bool = False,
    keep_fusions: bool = False,
    seed: int = 0,
    cpu: str | None = None,
    gpu_arch: str | None = None,
    passes: str | Sequence[str | ModulePass] | None = None,
    communicator: Any = None,
    replicas: int | None = None,
) -> CompiledFunction:
    """Compiles a module into a function from arrays to an array or a nested tuple of arrays.

    A module with symbolic shapes is compiled at the first call with each size. A dump from
    after XLA's passes is fused again, unless `keep_fusions` is set.

    `seed` fixes the results of the op `rng`. `cpu` is LLVM's name of a processor to compile for in
    place of the host, and `gpu_arch` a GPU's, such as `sm_90`. `passes` are passes or their
    names. They run before the platform's pipeline, or in its place if they take the module through
    `loop-assign-offsets`. Code made with them is not cached.

    With a `communicator` of mpi4py, every rank makes this call and becomes one device. `replicas`
    runs so many devices in this process.
    """
    job = job_of(communicator)
    with compiling(), together(job):
        platform = platform_named(platform)
        steps = None if passes is None else passes_named(passes)
        if type(seed) is not int or not 0 <= seed < 1 << 64:
            raise ArgumentError(f"the seed is {seed!r}, not an integer from 0 to 2**64 - 1")
        if replicas is not None and communicator is not None:
            raise ArgumentError("replicas is for one process, in place of a communicator")
        if replicas is not None and (type(replicas) is not int or not 0 < replicas <= MOST_THREADS):
            raise ArgumentError(f"replicas is {replicas!r}, not a number from 1 to {MOST_THREADS}")
        if isinstance(source, ModuleOp):
            verify(source)
            # The caller may change the module before `bind` reads it again.
            text, filename, source = "", "", source.clone()
            load_module = (as_it_is(source) if keep_fusions else source).clone
        else:
            text, filename = read(source)
            load_module = ModuleSource(text, filename, keep_fusions)
        # The text itself may differ, by the paths in its metadata.
        with quoting(text, filename):
            program = f"{platform == INTERPRETER} {load_module()}" if job else ""
    if job:
        job.require_same("programs, or only some of them interpret", program)

    # Whether a module is symbolic shows only once it is parsed, which a hit in the cache spares.
    with compiling(), quoting(text, filename), suppress(hlo.OpenSizesError):
        if platform == INTERPRETER:
            load = partial(_interpret, load_module, steps or (), seed, job, replicas)
            function = load()
            function.binder = partial(_bind_interpreted, load, job, {})
            return with_true_sizes(function)

        from xhlo.driver.binding import Binding
        from xhlo.driver.platforms import PLATFORMS
        from xhlo.lowering.llvm.machine import describe_host, require_runnable

        with together(job):
            target = resolve_target(
                platform=platform, cpu=cpu, gpu_arch=gpu_arch, fast_math=fast_math
            )
            require_runnable(target)
            target = replace(
                PLATFORMS[platform].fit(target, gpu_arch), ranks=job.size if job else replicas or 1
            )
            folder = cache_folder() if cache and steps is None else None
            identity = (text or _identity(source)) if folder and may_keep() else ""
            setting = f"{target!r} {bool(keep_fusions)}", describe_host()
            named = [filename] * ("check." in text)  # A check's code tells where it was written.
            key = (digest_of(identity), *setting, *named) if identity else ()
            recipe = Recipe(load_module, text, filename, target, steps, seed, job, folder, key)
            executable = recipe.cached(lambda: _build(load_module(), target, steps))
        with caching(folder):
            load = partial(PLATFORMS[platform].load, seed=seed)
            if replicas:
                return connect_threads(executable, replicas, load)
            function = connect(executable, job, load)
        if isinstance(load_module, ModuleSource):
            recipe = replace(recipe, text=load_module.text)
        function.binder = Binding(recipe)
        return with_true_sizes(function)

    from xhlo.driver.symbolic import SymbolicFunction
    from xhlo.frontend.shapes import RefineShapesPass, with_shapes

    options: dict[str, Any] = {"cache": cache, "fast_math": fast_math, "seed": seed, "cpu": cpu}
    options |= {"gpu_arch": gpu_arch, "communicator": communicator, "replicas": replicas}
    static = partial(compile, platform=platform, passes=steps, **options)
    shown = load_module.text if isinstance(load_module, ModuleSource) else ""
    with compiling(), quoting(text, filename):
        if steps and isinstance(steps[0], RefineShapesPass):
            return static(with_shapes(load_module(), steps[0].shapes, platform))
        if replicas:
            raise ArgumentError("replicas needs static shapes, as the pass hlo-refine-shapes gives")
        return SymbolicFunction(load_module(), static, seed, platform, (shown, filename), {})


@dataclass(frozen=True)
class Recipe:
    """What a function was compiled from, and how."""

    load_module: Callable[[], ModuleOp]
    text: str
    filename: str
    target: Target
    passes: Sequence[ModulePass] | None
    seed: int
    job: "Job | None"
    folder: Path | None
    """The cache's, if it is to be used."""
    key: tuple[str, ...]
    """The module's in the cache. With none, only its kernels are kept."""

    def cached(self, build: Callable[[], Executable], *key: str) -> Executable:
        with caching(self.folder):
            entry = Entry.of([*self.key, *key]) if self.key else None
            executable = entry.read() if entry else None
            if not (executable and _can_run_here(executable)):
                executable = build()
                source = self.load_module
                is_ours = not isinstance(source, ModuleSource) or may_keep(source.op_classes)
                if entry and is_ours and sum(map(len, executable.constants)) <= CAPACITY // 16:
                    entry.write(executable)
        return executable


@contextmanager
def compiling() -> Generator[None]:
    """Python parses and folds constants, so the caller's floating-point mode is set aside."""
    with collector_paused(), default_float_mode():
        yield


def lower(
    module: ModuleOp, target: Target, passes: Sequence[ModulePass] | None = None
) -> "Program":
    """Runs `passes`, then the pipeline unless they were one, and translates to LLVM IR."""
    from xhlo.dialects import loop
    from xhlo.lowering.llvm.translate import translate

    require_platform(module, target.platform)
    target.attach(module)
    apply_verified(passes or (), module)
    if not (passes and loop.ARENA in hlo.entry_of(module).attributes):
        advance(module, "buffers")
    return translate(module)


def _can_run_here(executable: Executable) -> bool:
    """Code that cannot is compiled anew, which finds the place for the error."""
    fits = executable.signature.nbytes + executable.arena_bytes <= memory_bytes()
    return fits and all(custom_calls.is_known(call.target) for call in executable.externs)


def _build(module: ModuleOp, target: Target, passes: Sequence[ModulePass] | None) -> Executable:
    from xhlo.driver.binding import fold_constants

    hlo.require_static(module)
    signature, survey = Signature.of(module), Survey.of(module)
    survey.require_constants()
    # A user's pass may well replace the calls that we do not know.
    if passes is None:
        survey.require_known_calls()
    if passes is None and survey.has_weights and not has_kernels(module):
        fold_constants(module, target)
    return emit(module, signature, survey, target, passes)


def emit(
    module: ModuleOp,
    signature: Signature,
    survey: Survey,
    target: Target,
    passes: Sequence[ModulePass] | None = None,
) -> Executable:
    """Lowers a module to machine code. Its signature and its survey may be from earlier stages."""
    from xhlo.driver.platforms import PLATFORMS
    from xhlo.lowering.llvm.generator import ending_workers_on_error

    with ending_workers_on_error():
        if passes is not None or has_kernels(module):
            program = lower(module, target, passes)
        else:
            from xhlo.driver.units import compile_by_units

            target.attach(module)
            program = compile_by_units(module, target)
        if target.platform != "cuda":
            require_memory(signature, module, program.arena_bytes)
        status.report("generating code")
        code = PLATFORMS[target.platform].emit(program, target)
    return Executable(
        signature,
        *code,
        program.arena_bytes,
        tuple(program.constants),
        tuple(program.externs),
        survey.has_loops,
        survey.is_brief and not program.externs,
    )


def _interpret(
    load_module: Callable[[], ModuleOp],
    passes: Sequence[ModulePass],
    seed: int,
    job: "Job | None",
    replicas: int | None,
) -> CompiledFunction:
    from xhlo.driver.interpreted import InterpretedFunction, ReplicatedFunction

    module, messenger = load_module(), job.messenger() if job else None
    with together(job):
        hlo.require_static(module)
        apply_verified(passes, module)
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


def _bind_interpreted(
    load: Callable[[], CompiledFunction],
    job: "Job | None",
    earlier: Mapping[int, Sequence[Any]],
    signature: Signature,
    arguments: Mapping[int, Any],
) -> CompiledFunction:
    """The interpreter computes nothing ahead. `earlier` goes by the module's own positions."""
    free = [k for k in range(len(signature.parameters) + len(earlier)) if k not in earlier]
    with together(job):
        given = signature.pair_some(arguments).items()
        copies = {free[k]: [as_array(*leaf).copy() for leaf in found] for k, found in given}
    with compiling():
        function = BoundFunction(load(), bound := {**earlier, **copies})
    function.binder = partial(_bind_interpreted, load, job, bound)
    return function


def _identity(module: Source | ModuleOp) -> str:
    """The text of a module, unless it has an op of a user's, whose meaning we cannot key on."""
    if not isinstance(module, ModuleOp):
        return ""
    return str(module) if may_keep(map(type, module.walk())) else ""
