"""A command loads only what it uses."""

import subprocess
import sys

import pytest
from known_passes import PASSES

from xhlo.driver.pass_names import HOMES, passes_named

LIST_MODULES = """
import sys
from xhlo.tools.start import hlo_opt
assert hlo_opt() == 0
print(*sys.modules, file=sys.stderr)
"""


def modules_loaded(script, *flags):
    text = "x = f32[4] parameter(0)\ny = f32[4] negate(x)"
    line = [sys.executable, "-c", script, *flags]
    return subprocess.run(
        line, input=text, text=True, capture_output=True, check=True
    ).stderr.split()


def test_importing_the_package_loads_no_large_library():
    loaded = modules_loaded("import sys, xhlo; print(*sys.modules, file=sys.stderr)")
    assert "xhlo" in loaded and not {"numpy", "xdsl", "llvmlite"} & {*loaded}


@pytest.mark.parametrize(
    ("flags", "unused"),
    [
        ([], ["llvmlite", "xhlo.passes", "xhlo.frontend.stablehlo", "xhlo.frontend.text.printer"]),
        (["--passes=hlo-inline,hlo-simplify"], ["xhlo.passes.fusion", "xdsl.dialects.arith"]),
    ],
)
def test_hlo_opt_loads_neither_the_runtime_nor_other_passes(flags, unused):
    loaded = modules_loaded(LIST_MODULES, *flags)
    assert "xhlo.frontend.text.importer" in loaded
    assert not {*unused, "xhlo.pipelines", "xhlo.runtime.cpu"} & {*loaded}
    assert not {"xhlo.dialects.hlo.schedules", "xdsl.universe"} & {*loaded}


@pytest.mark.parametrize("name", HOMES)
def test_a_pass_is_in_its_home(name):
    assert [type(each) for each in passes_named(name)] == [PASSES[name]]
