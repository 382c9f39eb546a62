"""Dialects from other packages, and rewrites in PDL."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.dialects.plugins import multiverse
from xhlo.driver.pass_names import passes_named

EXAMPLES = Path(__file__).parents[2] / "examples"

PLUGIN = """
from xdsl.ir import Dialect
from xdsl.universe import Universe
from xhlo.extend import hlo, meaning_of, operation, pattern_for

FACTOR = 2

@operation
class ScaleOp(hlo.UnaryOp):
    name = "mine.scale"

pattern_for(ScaleOp)(lambda op, at, emit: emit[op.operand, at] * FACTOR)
meaning_of(ScaleOp)(lambda op, x: x * FACTOR)

UNIVERSE = Universe(all_dialects={"mine": lambda: Dialect("mine", [ScaleOp])})
"""

SCALE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = mine.scale %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """The source of an installed package."""
    (metadata := tmp_path / "mine-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[xdsl.universe]\nmine = my_dialect:UNIVERSE\n")
    (source := tmp_path / "my_dialect.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    multiverse.cache_clear()
    yield source
    multiverse.cache_clear()
    sys.modules.pop("my_dialect", None)


def test_each_command_reads_a_users_dialect(plugin, command):
    Path("scale.mlir").write_text(SCALE)
    assert "%y = mine.scale %x" in command("hlo-opt scale.mlir").out
    assert command("hlo-opt scale.mlir --stage=fused -o fused.mlir").status == 0
    assert "results match" in command("hlo-run fused.mlir").out
    assert command("hlo-compile scale.mlir -o scale.o") == (0, "", "")


def test_the_cache_keeps_no_code_that_a_plugin_wrote(plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("XHLO_CACHE_DIR", str(tmp_path / "cache"))
    assert xhlo.compile(SCALE)(np.ones(4, np.float32))[0] == 2
    sys.modules["my_dialect"].FACTOR = 3
    assert xhlo.compile(SCALE)(np.ones(4, np.float32))[0] == 3


def test_a_broken_plugin_is_named_only_when_it_may_be_needed(plugin, command):
    plugin.write_text("import a_package_that_is_gone")
    Path("scale.mlir").write_text(SCALE)
    assert command("hlo-opt model.hlo --passes=algsimp --stage=loops -o loops.mlir").status == 0
    assert command("hlo-opt loops.mlir").status == 0
    for flags, expected in ("scale.mlir", 1), ("--list-passes", 1), ("--passes=mine", 2):
        status, _, err = command(f"hlo-opt {flags}")
        assert status == expected and "xdsl.universe" in err and "a_package_that_is_gone" in err


ABS = "x = f32[4] parameter(0)\ny = abs(negate(x))"


def test_the_manuals_pdl_pattern(command):
    shutil.copy(EXAMPLES / "abs_of_negate.pdl.mlir", "a.mlir")
    Path("abs.hlo").write_text(ABS)
    out = command("hlo-opt abs.hlo --passes=apply-pdl{pdl_file=./a.mlir}").out
    assert "hlo.abs %x" in out and "negate" not in out
    function = "".join(command("hlo-opt abs.hlo").out.splitlines(True)[1:-1])
    Path("both.mlir").write_text(Path("a.mlir").read_text() + function)
    assert "hlo.abs %x" in command("hlo-opt both.mlir --passes=apply-pdl").out


@pytest.mark.parametrize("form", ["hlo", "stablehlo"])
def test_a_rewrite_by_xdsl_keeps_the_notes(command, form):
    notes = 'frontend_attributes={k="v"}, metadata={op_name="size"}, sharding={replicated}'
    Path("m.hlo").write_text(
        f"""x = f32[4] parameter(0)
        a = abs(negate(x)), {notes}
        y = sine(abs(negate(a))), control-predecessors={{a}}"""
    )
    command(f"hlo-opt m.hlo --emit={form} -o m")
    if form == "stablehlo":  # There a value need not have a name.
        Path("m").write_text(re.sub(r"%a\b", "%77", Path("m").read_text()))
    passes = f"apply-pdl{{pdl_file={EXAMPLES}/abs_of_negate.pdl.mlir}},dce"
    out = command(f"hlo-opt m --passes={passes} --emit=hlo").out
    assert out.count(notes) == 1 and f"abs(%x), {notes}" in out and "control-predecessors" in out
    assert "$" not in command(f"hlo-opt m --passes={passes}").out


def test_pdl_matches_and_makes_settings_and_literals(tmp_path):
    (patterns := tmp_path / "p.mlir").write_text("""pdl.pattern : benefit(1) {
      %type = pdl.type
      %x = pdl.operand
      %two = pdl.attribute = #hlo.literal<f32<2.0>>
      %constant = pdl.operation "hlo.constant" {"literal" = %two} -> (%type : !pdl.type)
      %y = pdl.result 0 of %constant
      %add = pdl.operation "hlo.add"(%x, %y : !pdl.value, !pdl.value) -> (%type : !pdl.type)
      pdl.rewrite %add {
        %first = pdl.attribute = #hlo.setting<[0]>
        %dot = pdl.operation "hlo.dot"(%x, %y : !pdl.value, !pdl.value)
          {"lhs_batch_dims" = %first, "rhs_batch_dims" = %first} -> (%type : !pdl.type)
        pdl.replace %add with %dot
      }
    }""")
    text = "x = f32[2] parameter(0)\ny = add(x, f32[2] constant({N, N}))"
    for addend, expected in ("2", [10, 14]), ("3", [8, 10]):
        run = xhlo.compile(text.replace("N", addend), passes=f"apply-pdl{{pdl_file={patterns}}}")
        assert run(np.float32([5, 7])).tolist() == expected


def test_a_fault_in_the_patterns_has_its_place(command):
    line = "hlo-opt model.hlo --passes=apply-pdl{pdl_file=p.mlir}"
    assert command(line).err.startswith("p.mlir: error: cannot read it")
    Path("p.mlir").write_text("pdl.pattern : benefit(1) {\n  pdl.nonsense }")
    assert command(line).err.startswith("p.mlir:2:")


@pytest.mark.parametrize("path", ["a.mlir", "1.mlir", "/a/b", "../a=b.c", '"a b=c.d"', "plain"])
def test_a_path_needs_no_quotes(path):
    assert passes_named(f"apply-pdl{{pdl_file={path}}},dce")[0].pdl_file == path.strip('"')
