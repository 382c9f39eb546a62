"""A GPU's kernel is compiled once, whichever module it is in, and knows what it may assume."""

import re
import sys

import numpy as np
import pytest
from nvptx.checks import check, random
from nvptx.test_ptx import assemble, ptx_of

import xhlo
from xhlo.driver import compiler, units
from xhlo.driver.options import resolve_target
from xhlo.lowering.llvm import generator
from xhlo.runtime.cache import caching
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.recent import Recent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel is for Linux")

TARGET = resolve_target(platform="cuda", gpu_arch="sm_90")


def kernels_of(text):
    """The PTX that `xhlo.compile` would load, by the kernels' names."""
    image = Image.decode(compiler._build(xhlo.parse(text), TARGET, None).device_code)
    return {k.symbol: ptx.decode() for k, ptx in zip(image.kernels, image.code, strict=True)}


def network(*widths):
    lines = [f"v0 = f32[512,{widths[0]}] parameter(0)"]
    for k in range(1, len(widths)):
        lines += [
            f"w{k} = f32[{widths[k - 1]},{widths[k]}] parameter({k})",
            f"p{k} = dot(v{k - 1}, w{k}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
            f"v{k} = tanh(p{k})",
        ]
    return "ENTRY main {\n" + "\n".join(lines) + "\n}"


@pytest.mark.parametrize("in_a_new_process", [False, True])
def test_after_an_edit_only_that_layer_compiles(in_a_new_process, monkeypatch, tmp_path):
    shared, lower = generator.ptx_generator_for(TARGET), units.UnitCompiler._lower
    monkeypatch.setattr(shared, "_code", Recent(1 << 25))
    with caching(tmp_path if in_a_new_process else None):
        before = kernels_of(network(64, 80, 96, 128))
        if in_a_new_process:
            monkeypatch.setattr(shared, "_code", Recent(1 << 25))
            monkeypatch.setattr(units, "_UNITS", Recent(1 << 25))
        lowered, compiled, job_for = [], set(), shared._job_for
        monkeypatch.setattr(units.UnitCompiler, "_lower", lambda *a: lowered.append(a) or lower(*a))
        monkeypatch.setattr(shared, "_job_for", lambda x: compiled.add(x.key) or job_for(x))
        after = kernels_of(network(64, 80, 96, 160))
    assert len(lowered) == 1
    assert 0 < len(compiled) == len(after.items() - before.items()) <= len(after) - 2


SUM = """HloModule m{alias}
ENTRY main {{
  x = f32[4096] parameter(0)
  y = f32[4096] parameter(1)
  ROOT z = add(x, y)
}}"""


def test_only_a_buffer_that_the_launch_overwrites_loses_its_read_only_loads():
    donation = ", input_output_alias={{}: (0, {}, may-alias)}"
    for alias, plain, read_only in ("", 0, 2), (donation, 1, 1), ("", 0, 2):
        (ptx,) = kernels_of(text := SUM.format(alias=alias)).values()
        assert (ptx.count("ld.global.b"), ptx.count("ld.global.nc.")) == (plain, read_only)
        check(text, random(np.float32, 4096), random(np.float32, 4096, seed=1))


def test_kernels_by_themselves_are_those_of_the_listing(tmp_path):
    text = """ENTRY main {
      x = f64[300,70] parameter(0)
      t = f64[70,300] transpose(f64[300,70] sine(x)), dimensions={1,0}
      y = f32[90,200] parameter(1)
      u = f32[200,90] transpose(f32[90,200] power(y, y)), dimensions={1,0}
      ROOT r = tuple(t, u)
    }"""

    def instructions(ptx):
        return sorted(re.findall(r"^\t([a-z][\w.]*) ", ptx, re.MULTILINE))

    kernels = kernels_of(text).values()
    assert len(kernels) == 2
    assert instructions("".join(kernels)) == instructions(ptx_of(text, "sm_90"))
    for ptx in kernels:
        assemble(ptx, "sm_90", tmp_path)
