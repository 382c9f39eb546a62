"""NVIDIA's assembler accepts what we emit."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import xhlo
from xhlo.driver.compiler import lower
from xhlo.lowering.llvm.listing import listing
from xhlo.lowering.nvptx.libdevice import toolkit_file
from xhlo.lowering.nvptx.ptx import PTX_VERSIONS, PtxMachine
from xhlo.machine.target import Target

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))

from workloads import WORKLOADS  # noqa: E402

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel is for Linux")

CORE = sorted((ROOT / "tests/programs/core").glob("*.hlo"))


def ptx_of(source, arch):
    target = Target(platform="cuda", gpu_arch=arch)
    return listing(lower(xhlo.parse(source), target), target, "ptx")


def assemble(ptx, arch, folder):
    """Gives the assembler's report on registers and spills."""
    (folder / "module.ptx").write_text(ptx)
    command = [toolkit_file("bin/ptxas"), "--verbose", f"--gpu-name={arch}", "module.ptx"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr


@pytest.mark.parametrize("path", CORE, ids=lambda path: path.stem)
def test_core_programs(path, tmp_path):
    arch = ("sm_80", "sm_90")[CORE.index(path) % 2]
    assemble(ptx_of(path, arch), arch, tmp_path)


@pytest.mark.parametrize("name", [name for name, w in WORKLOADS.items() if w.group == "fusion"])
def test_fusions_spill_no_registers(name, tmp_path):
    function, arguments = WORKLOADS[name].build(np.random.default_rng(0))
    ptx = ptx_of(jax.jit(function).lower(*arguments).as_text("hlo"), "sm_90")
    assert set(re.findall(r"(\d+) bytes spill", assemble(ptx, "sm_90", tmp_path))) == {"0"}


@pytest.mark.parametrize("arch", PTX_VERSIONS)
def test_every_architecture(arch, tmp_path):
    source = "ENTRY e { ROOT y = bf16[64] exponential(bf16[64] parameter(0)) }"
    assemble(ptx_of(source, arch), arch, tmp_path)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(xhlo.Error, match="there is no code for sm_70; choose from sm_80"):
        PtxMachine(Target(platform="cuda", gpu_arch="sm_70"))


@pytest.mark.parametrize("name", ["decider", "stopwatch"])
def test_the_runtimes_own_kernels(name, tmp_path):
    assemble(pytest.importorskip(f"xhlo.runtime.cuda.{name}").PTX, "sm_90", tmp_path)


def test_a_tiny_solve_stays_in_registers_and_iterations_assemble(tmp_path):
    def text_of(function):
        return jax.jit(function).lower(np.zeros((100, 3, 3), np.float32)).as_text()

    inverse = ptx_of(text_of(jax.numpy.linalg.inv), "sm_80")
    assert ".local" not in inverse
    for ptx in inverse, ptx_of(text_of(jax.numpy.linalg.svd), "sm_80"):
        assemble(ptx, "sm_80", tmp_path)
