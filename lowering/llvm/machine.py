# pyright: basic
"""The processor that code is made for, and LLVM's part of the way there."""

import ctypes
import os
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import llvmlite.binding as llvm

from xhlo.errors import ArgumentError
from xhlo.machine import processors
from xhlo.machine.caches import host_caches
from xhlo.machine.processors import Vectors, architecture_of, baseline_of, vectors_of
from xhlo.machine.target import Target

_SYSTEMS = r"(-\w+)?-(linux(-gnu|-musl|-android\d*)?|darwin[\d.]*|macosx?[\d.]*|freebsd[\d.]*)"


@cache
def host_features() -> dict[str, bool]:
    return dict(sorted(llvm.get_host_cpu_features().items()))


@cache
def describe_host() -> str:
    """All that makes the code for this host what it is."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    return f"{llvm.llvm_version_info} {triple} {cpu} {host_features()}"


def host_triple() -> str:
    return llvm.get_process_triple()


@cache
def host_vectors() -> Vectors:
    if architecture_of(llvm.get_process_triple()) == "aarch64":
        return processors.NEON_DOT if host_features().get("dotprod") else processors.NEON
    if all(host_features().get(f"avx512{part}") for part in ("f", "bw", "dq", "vl")):
        return processors.AVX512_VNNI if host_features().get("avx512vnni") else processors.AVX512
    if all(map(host_features().get, ("avx2", "fma"))):
        return processors.AVX2_VNNI if host_features().get("avxvnni") else processors.AVX2
    return processors.SSE


def with_processor(target: Target, cpu: str = "", triple: str = "") -> Target:
    """`target` for the processor `cpu`, else for the baseline of `triple`, else for the host."""
    if triple:
        cpu = cpu or baseline_of(triple)
        if not re.fullmatch(rf"\w+{_SYSTEMS}", triple, re.ASCII):
            raise ArgumentError(f"the triple {triple!r} is not for Linux, macOS or FreeBSD")
    vectors = vectors_of(triple or llvm.get_process_triple(), cpu) if cpu else host_vectors()
    sizes = {name: getattr(Target, name) for name in ("line_bytes", "l1_bytes", "cores")}
    sizes["l2_bytes"] = vectors.l2_bytes
    if not cpu:
        sizes |= host_caches() | {"cores": os.cpu_count() or 1}
    return replace(
        target,
        triple=triple,
        cpu=cpu,
        vector_bits=vectors.bits,
        vector_registers=vectors.registers,
        has_fma=vectors.has_fma,
        dot_fields=vectors.dot_fields,
        **sizes,
    )


@cache
def has_byte_dots(target: Target) -> bool:
    """Of the processor, whatever the model says: LLVM aborts on an intrinsic that it lacks."""
    return not target.is_gpu and with_processor(target, target.cpu, target.triple).dot_fields == 4


def require_runnable(target: Target) -> None:
    """Refuses a target whose code this host could not run."""
    host = host_vectors()
    if target.triple not in ("", llvm.get_process_triple()):
        raise ArgumentError(f"code for {target.triple} cannot run on {llvm.get_process_triple()}")
    if target.cpu and target.vector_bits > host.bits:
        raise ArgumentError(
            f"code for {target.cpu} has {target.vector_bits}-bit vectors, "
            f"and cannot run on this processor, which has {host.bits}"
        )


def c_function(name: str) -> int:
    """The address of a function in llvmlite's library."""
    return _address_in(getattr(llvm.ffi.lib._lib, name))


def _address_in(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


class _PassManager(llvm.ModulePassManager):
    # In llvmlite, a base class hides this method, and so the passes are never freed.
    _dispose = llvm.NewPassManager._dispose  # pyright: ignore[reportAssignmentType]


class Backend:
    """One of LLVM's code generators, and the optimisations that come before it."""

    level: int
    """Of LLVM's own pipeline, as in -O2. With 0, it is not run."""
    passes: Sequence[str]
    """The functions of llvmlite's library that add each further pass."""
    makes_objects: bool
    """Whether code is run from an object file, and not from assembly."""

    def __init__(self, triple: str, **options: str | int) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self.triple, self.description = triple, f"{llvm.llvm_version_info} {triple} {options}"
        self._options = llvm.create_pipeline_tuning_options(self.level)
        self._options.loop_vectorization = self._options.slp_vectorization = False
        self._machine = llvm.Target.from_triple(triple).create_target_machine(**options)  # pyright: ignore[reportArgumentType]

    @property
    def addresses(self) -> tuple[int, int]:
        """Of LLVM's `TargetMachine` and `PipelineTuningOptions`."""
        return _address_in(self._machine), _address_in(self._options)

    @cached_property
    def heading(self) -> str:
        """The lines with which a module says that it is for this machine."""
        return f'target triple = "{self.triple}"\ntarget datalayout = "{self._machine.target_data}"'

    def parse(self, ir: str, context: llvm.ContextRef | None = None) -> llvm.ModuleRef:
        # A context of its own lets the module's types and constants be freed with it.
        module = llvm.parse_assembly(ir, context or llvm.create_context())
        # Should both end up in a cycle, the garbage collector must not free the context first.
        weakref.finalize(module, id, module._context)
        module.triple, module.data_layout = self.triple, str(self._machine.target_data)
        module.name = "xhlo"
        module.verify()
        return module

    def optimize(self, module: llvm.ModuleRef) -> llvm.ModuleRef:
        builder = llvm.create_pass_builder(self._machine, self._options)
        manager = builder.getModulePassManager() if self.level else _PassManager()
        for name in self.passes:
            getattr(llvm.ffi.lib, name)(manager)
        manager.run(module, builder)
        return module

    def assembly(self, module: llvm.ModuleRef) -> str:
        return self._machine.emit_assembly(module)


class Machine(Backend):
    """Turns LLVM IR into code for a target. Code `for_here` uses nothing that the host lacks."""

    # Kernels arrive vectorised and tiled, so LLVM has only to tidy them. Its -O2 takes three times
    # as long, and makes them no faster.
    level, makes_objects = 0, True
    passes = tuple(
        f"LLVMPY_module_Add{name}Pass"
        for name in ("AlwaysInliner", "GlobalDCE", "SROA", "InstCombine", "SimplifyCFG")
    )

    def __init__(self, target: Target, for_here: bool = False) -> None:
        # The target may have come in as text, and LLVM aborts on a name that it does not know.
        named = with_processor(target, target.cpu, target.triple)
        features = [
            f"{'+' if present else '-'}{name}"
            for name, present in host_features().items()
            if not named.cpu or (for_here and not present)
        ]
        super().__init__(
            named.triple or llvm.get_process_triple(),
            cpu=named.cpu or llvm.get_host_cpu_name(),
            features=",".join(features),
            reloc="pic",
            codemodel="small",
            opt=1,  # Level 2 takes longer, and makes kernels no faster.
        )

    def link(self, module: llvm.ModuleRef, parts: Iterable[str], public: Mapping[str, str]) -> None:
        """Adds `parts` to `module`, renames the `public` functions, and hides all else."""
        for ir in parts:
            module.link_in(self.parse(ir, module._context))
        for variable in module.global_variables:
            if not variable.is_declaration:
                variable.linkage = "private"
        for function in module.functions:
            if not function.is_declaration and function.name not in public:
                function.linkage, function.name = "internal", f"xhlo.{function.name}"
        for old, new in public.items():
            (function := module.get_function(old)).name = new
            if function.name != new:
                raise ArgumentError(f"the name {new} is taken by a function that the code needs")

    def object_code(self, module: llvm.ModuleRef) -> bytes:
        return self._machine.emit_object(module)
