"""Files in the style of StableHLO's tests, through hlo-run and the script that counts them."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/stablehlo_tests.py"


def section(name, expected, visibility=""):
    return f"""func.func {visibility} @{name}() {{
  %x = stablehlo.iota dim = 0 : tensor<2xf32>
  %y = stablehlo.exponential %x : tensor<2xf32>
  check.expect_almost_eq_const %y, dense<[1.0, {expected}]> : tensor<2xf32>
  func.return
}}
"""


GOOD, BAD = section("good", 2.71828), section("bad", 2.5)
SUITE = f"{GOOD}// -----\n{GOOD}{BAD}// // -----\n{section('lone', 2.71828, 'private')}"


def test_a_failed_check_fails_its_part_alone(command):
    Path("suite.mlir").write_text(SUITE)
    status, out, err = command("hlo-run suite.mlir --split-input-file")
    assert (status, out.splitlines()[-1]) == (1, "2 of 3 parts passed")
    assert err.startswith("suite.mlir:17:3: error: check.expect_almost_eq_const: 1 of 2 elements")
    assert "at [1]: 2.718" in err and "expected 2.5" in err


def test_the_script_counts_what_passes_and_what_it_leaves_out(tmp_path):
    (tmp_path / "interpret").mkdir()
    (tmp_path / "interpret/a.mlir").write_text(f"{SUITE}// -----\ninterpreter.print %x")
    marked = "// expected-error {{tensor<?xf32>}}\n" + GOOD
    edits = ("", ""), ("dim = 0", "dim = 1"), ("f32", "tf32"), ("2x", "?x")
    parts = [GOOD, *(marked.replace(*edit) for edit in edits)]
    (tmp_path / "ops_stablehlo.mlir").write_text("// -----\n".join(parts))
    line = [sys.executable, SCRIPT, tmp_path, "--platform=interpreter"]
    assert subprocess.check_output(line, text=True).splitlines()[:5] == [
        "interpret/: 4 sections, less 0 with dynamic shapes, 0 quantised, "
        "1 with an interpreter.* op",
        "  2 of 3 pass on interpreter (66.7%)",
        "ops_stablehlo.mlir: 5 sections, less 1 with dynamic shapes",
        "  1 of 1 valid ones are accepted (100.0%)",
        "  1 of 3 invalid ones are refused as invalid (33.3%)",
    ]
