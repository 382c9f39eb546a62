"""Registers, spills and occupancy, and the profile that shows them with the simulator's counts."""

import re
import sys

import pytest

import xhlo
from xhlo.driver.compiler import lower
from xhlo.lowering.nvptx import libdevice
from xhlo.lowering.nvptx.ptx import PTX_VERSIONS
from xhlo.lowering.nvptx.resources import MULTIPROCESSORS, occupancy, resources_of
from xhlo.machine.target import Target
from xhlo.tools import hlo_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel is for Linux")

TRANSPOSE = """ENTRY e {
  x = f32[128,256] parameter(0)
  ROOT y = f32[256,128] transpose(x), dimensions={1,0}
}"""


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "arch", "warps"),
    [
        (256, 32, 0, 90, 64),
        (256, 33, 0, 90, 48),
        (256, 128, 0, 80, 16),
        (32, 16, 0, 80, 32),
        (1024, 32, 0, 86, 32),
        (128, 32, 41 << 10, 80, 12),
    ],
)
def test_occupancy(threads, registers, shared_bytes, arch, warps):
    assert occupancy(threads, registers, shared_bytes, arch) == warps / MULTIPROCESSORS[arch].warps


def test_each_architecture_has_its_limits():
    assert MULTIPROCESSORS.keys() == {
        Target(gpu_arch=name).compute_capability for name in PTX_VERSIONS
    }


@pytest.mark.parametrize("is_cramped", [False, True])
def test_spills_show(is_cramped):
    text = """less { ROOT c = pred[] compare(s16[] parameter(0), s16[] parameter(1)), direction=LT }
    ENTRY e { x = s16[1048576] parameter(0)
      ROOT y = s16[1048576] sort(x), dimensions={0}, to_apply=less }"""
    target = Target(platform="cuda", gpu_arch="sm_90")
    program = lower(xhlo.parse(text), target)
    if is_cramped:
        roomy, cramped = '"nvvm.minctasm"="3"', '"nvvm.minctasm"="8"'
        program.device_modules = [ir.replace(roomy, cramped) for ir in program.device_modules]
    deal = resources_of(program, target)["deal_1"]
    assert (deal.registers <= 32, deal.spilled_bytes > 0, deal.occupancy == 1) == (is_cramped,) * 3
    assert deal.shared_bytes > 16 << 10


@pytest.mark.parametrize("has_ptxas", [True, False])
def test_the_profile_of_the_simulator(has_ptxas, tmp_path, monkeypatch, capsys):
    (path := tmp_path / "turn.hlo").write_text(TRANSPOSE)
    monkeypatch.setattr(sys, "argv", ["hlo-run", str(path), "--platform=cuda-sim", "--profile"])
    if not has_ptxas:
        monkeypatch.setattr(libdevice, "_toolkits", list)
    assert hlo_run.main() == 0
    report = capsys.readouterr().out
    resources = r" +\d+ +0 +\d+%" * has_ptxas
    assert re.search(rf"_1 +1 +8192 +8192 +1.00( +\d+){{4}}{resources}  \S+turn.hlo:3\n", report)
    assert ("install xhlo[cuda]" in report) != has_ptxas
