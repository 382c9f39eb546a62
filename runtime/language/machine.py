# pyright: basic
"""Compiles LLVM IR for this process: native functions, and the kernels of the GPU's simulator."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

_USEFUL_FEATURES = ("sse4.1", "avx", "avx2", "fma", "f16c", "lse")
"""Not all that the host has: its conversions to bf16 would flush subnormals, and a GPU's do not."""


def _features() -> str:
    present = llvm.get_host_cpu_features()
    return ",".join(f"+{name}" for name in _USEFUL_FEATURES if present.get(name))


def describe() -> str:
    """All beside its IR that makes native code what it is."""
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {_features()}"


@cache
def _machine(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        features=_features(), opt=level, reloc="pic", codemodel="small"
    )


def object_code(ir: str, optimizes: bool) -> bytes:
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.verify()
    machine = _machine(2 if optimizes else 0)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if optimizes:
        manager = llvm.create_new_module_pass_manager()
        # Every process waits for this, and more passes would gain the code little.
        manager.add_sroa_pass()
        manager.add_always_inliner_pass()
        manager.add_simplify_cfg_pass()
        options = llvm.create_pipeline_tuning_options()
        manager.run(module, llvm.create_pass_builder(machine, options))
    return machine.emit_object(module)
