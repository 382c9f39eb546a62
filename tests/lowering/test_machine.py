import pytest

import xhlo
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.lowering.llvm import machine
from xhlo.lowering.llvm.listing import listing
from xhlo.machine import processors

PROBE = """define <16 x float> @probe(<16 x float> %x) {
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  ret <16 x float> %y
}"""
NEGATE = "ENTRY main { x = f32[] parameter(0)  ROOT r = negate(x) }"


@pytest.mark.parametrize("architecture", processors.PROCESSORS)
def test_llvm_knows_each_processor_as_we_describe_it(architecture, capfd):
    for cpu, vectors in processors.PROCESSORS[architecture].items():
        llvm = machine.Machine(resolve_target(cpu=cpu, triple=f"{architecture}-linux-gnu"))
        assembly = llvm.assembly(llvm.parse(PROBE))
        fused = assembly.count("vfmadd") + assembly.count("fmla")
        assert fused == (512 // vectors.bits if vectors.has_fma else 0), cpu
    assert capfd.readouterr().err == ""


def test_code_that_this_host_could_not_run_is_refused(monkeypatch):
    monkeypatch.setattr(machine.llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(machine, "host_features", lambda: {"avx2": True, "fma": True})
    with pytest.raises(xhlo.ArgumentError, match="znver4 has 512-bit vectors, and cannot run"):
        xhlo.compile(NEGATE, cpu="znver4")


@pytest.mark.parametrize("shape", ["", "3"])
def test_half_floats_need_nothing_of_libgcc(shape):
    """Few processes have its `__truncdfhf2`, and without it the code does not load."""
    module = xhlo.parse(f"y = bessel-i1e(f16[{shape}] parameter(0))")
    target = resolve_target(triple="x86_64-linux-gnu", cpu="haswell")
    assert "@PLT" not in listing(lower(module, target), target, "asm")
