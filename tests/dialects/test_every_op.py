"""An op that is added without its tests fails here, by name."""

import re

import pytest
from samples import FILECHECK

from xhlo.dialects import hlo, loop

NAMES = [op.name for op in hlo.HLO.operations if op is not hlo.SymbolicOp]
"""That one is no op of HLO. Its tests are in filecheck/frontend/stablehlo/symbolic.mlir."""


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        ("ops.mlir bounded.mlir", r"(?m)(?:= |^ +)(hlo\.\w+)"),
        ("invalid.mlir", r"error: (hlo\.\w+):"),
    ],
)
def test_every_op_has_a_round_trip_and_a_refusal(files, pattern):
    text = "".join((FILECHECK / "dialects/hlo" / file).read_text() for file in files.split())
    tested = re.findall(pattern, text)
    assert [name for name in NAMES if name not in tested] == []


@pytest.mark.parametrize(("prefix", "is_refusal"), [(" ", False), ("error: ", True)])
def test_every_loop_op_has_a_round_trip_and_a_refusal(prefix, is_refusal):
    files = (FILECHECK / "dialects/loop").glob("*.mlir")
    text = "".join(path.read_text() for path in files if ("invalid" in path.name) == is_refusal)
    assert [op.name for op in loop.LOOP.operations if prefix + op.name not in text] == []
