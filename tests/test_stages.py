"""Each stage's IR reads back unchanged, and no pass breaks on IR of a stage that is not its own."""

import contextlib
from functools import cache
from pathlib import Path

import pytest
from known_passes import PASSES

import xhlo
from xhlo.dialects import context
from xhlo.dialects.ir.verify import verify
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.lowering.llvm.translate import translate
from xhlo.machine.target import Target
from xhlo.pipelines import STAGES, pipeline

PROGRAMS = sorted((Path(__file__).parent / "programs/core").glob("*.hlo"))
VARIED = ["fusion_outputs_swap_in_a_loop", "init_for_each_output_of_a_fusion"]


def stages_of(program, platform="cpu"):
    """Yields one module, which changes in between."""
    module = xhlo.parse(program)
    resolve_target(platform=platform).attach(module)
    yield module
    for step in pipeline(platform):
        step.apply(context(), module)
        if type(step) in STAGES.values():
            yield module


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_every_stage_reads_back(program, platform):
    for text in map(str, stages_of(program, platform)):
        assert str(xhlo.parse(text)) == text


@cache
def samples():
    chosen = [program for program in PROGRAMS if program.stem in VARIED]
    return [module.clone() for program in chosen for module in stages_of(program)]


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_gives_valid_ir_or_an_error_at_any_stage(name):
    for sample in samples():
        module = sample.clone()
        try:
            PASSES[name]().apply(context(), module)
        except xhlo.Error:
            continue
        verify(module)
        with contextlib.suppress(xhlo.Error):
            translate(module)


def test_an_index_that_looks_one_start_up_twice_reads_back():
    text = """
        x = f32[9,9] parameter(0)
        u = f32[2,2] parameter(1)
        i = s32[] parameter(2)
        y = f32[9,9] dynamic-update-slice(x, u, i, i)"""
    for printed in map(str, stages_of(text)):
        assert str(xhlo.parse(printed)) == printed


def test_the_interpreter_refuses_kernels():
    module = xhlo.parse("y = f32[4] negate(f32[4] parameter(0))")
    lower(module, Target())
    with pytest.raises(xhlo.InvalidProgramError, match="this has kernels"):
        xhlo.compile(module, "interpreter")


def test_a_copy_of_a_module_with_xdsls_own_ops_verifies_and_prints():
    text = """sum { a = f32[] parameter(0)  ROOT r = f32[] sine(a) }
    ENTRY main { x = f32[64] parameter(0)  ROOT y = map(x), dimensions={0}, to_apply=sum }"""
    lower(module := xhlo.parse(text), Target())
    verify(copy := module.clone())
    assert "func.call" in str(copy) == str(module)
