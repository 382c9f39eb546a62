"""Modules without a `@main`."""

import re
from pathlib import Path

import numpy as np
import pytest
from known_passes import PASSES

import xhlo
from xhlo.dialects import hlo
from xhlo.driver.stages import apply_verified

V = "tensor<4xf32>"


def function(name, op, visibility=""):
    return f"func.func {visibility} @{name}(%x: {V}) -> {V} {{\n%y = {op}\nreturn %y : {V} }}\n"


HELPER = function("helper", f"stablehlo.abs %x : {V}", "private")
FIRST = function("first", f"call @helper(%x) : ({V}) -> {V}")
SECOND = function("second", f"call @first(%x) : ({V}) -> {V}")


@pytest.mark.parametrize(
    "flags", ["--passes=hlo-inline", *(f"--stage={x}" for x in ("simplified", "fused", "loops"))]
)
def test_every_public_function_is_kept_and_worked_on(command, flags):
    Path("many.mlir").write_text(HELPER + FIRST + SECOND)
    assert command(f"hlo-opt many.mlir {flags} -o out.mlir") == (0, "", "")
    out = command("hlo-opt out.mlir").out
    assert re.findall(r"func.func (.*?)\(", out) == ["@first", "@second"]
    assert "hlo.call" not in out and re.search("hlo.abs|math.absf", out)


@pytest.mark.parametrize("text", ["module {}", HELPER, HELPER + FIRST + SECOND])
def test_to_compile_it_needs_an_entry(command, text):
    Path("none.mlir").write_text(text)
    assert command("hlo-opt none.mlir").status == 0
    library = [] if SECOND in text else ["hlo-compile -o a.o"]  # It can hold several functions.
    for line in "hlo-opt --stage=llvm", "hlo-opt --emit=hlo", *library:
        status, _, err = command(f"{line} none.mlir")
        assert status == 1
        assert err.startswith("none.mlir:1:1: error: there is no function @main, nor just one")


@pytest.mark.parametrize("stage", ["hlo", "fused", "buffers"])
@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_the_only_public_function_keeps_its_name_and_is_the_entry(command, stage, platform):
    Path("one.mlir").write_text(HELPER + FIRST)
    text = command(f"hlo-opt one.mlir --stage={stage} --platform={platform}").out
    assert "@first" in text and "@main" not in text
    result = xhlo.compile(text, platform)(np.float32([1, -2, 3, -4]))
    assert np.asarray(result).tolist() == [1, 2, 3, 4]


def test_the_only_public_function_is_the_entry_computation(command):
    Path("one.mlir").write_text(HELPER + FIRST)
    assert command("hlo-opt one.mlir --emit=hlo").out.count(" call(") == 1


def test_only_the_passes_that_assign_buffers_need_an_entry():
    refused = set()
    for name, kind in PASSES.items():
        try:
            apply_verified([kind()], module := xhlo.parse(HELPER + FIRST + SECOND))
        except xhlo.InvalidProgramError:
            refused.add(name)
        assert {"first", "second"} <= hlo.functions_of(module).keys()
    assert refused == {"loop-bufferize", "loop-assign-offsets"}
