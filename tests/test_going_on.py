"""A module goes on to the right results from any stage, and after any pass by name."""

import numpy as np
import pytest
from known_passes import PASSES

import xhlo
from xhlo.driver.options import resolve_target
from xhlo.driver.stages import advance, apply_verified
from xhlo.pipelines import STAGES, pipeline

PROGRAM = """
given { x = f32[8] parameter(0)  ROOT r = sqrt(x) }
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
more {
  s = (s32[], f32[8]) parameter(0)
  i = get-tuple-element(s), index=0
  ROOT r = compare(i, s32[] constant(20)), direction=LT
}
step {
  s = (s32[], f32[8]) parameter(0)
  i = get-tuple-element(s), index=0
  x = get-tuple-element(s), index=1
  y = f32[8] call(x), to_apply=given
  ROOT r = tuple(add(i, s32[] constant(1)), add(y, x))
}
ENTRY main {
  x = f32[8] parameter(0)
  y = f32[8] fusion(x), kind=kLoop, calls=given
  loop = while(tuple(s32[] constant(0), y)), condition=more, body=step
  z = get-tuple-element(loop), index=1
  ROOT total = f32[] reduce(z, f32[] constant(0)), dimensions={0}, to_apply=sum
}
"""
X = np.arange(8, dtype=np.float32)
EXPECTED = xhlo.compile(PROGRAM, "interpreter")(X)

# Its helper on scalars is a function that no pass on HLO may touch.
SINE = "x = f32[8] parameter(0)\ny = f32[8] sine(x)"


def at_start(text, platform, **options):
    resolve_target(platform=platform, **options).attach(module := xhlo.parse(text))
    return module


def go_on(texts, platform):
    """From printed text, as between two commands. Modules that end alike are run once."""
    ends = {}
    for text, label in texts.items():
        advance(module := xhlo.parse(text), "buffers")
        ends.setdefault(str(module), (label, module))
    for label, module in ends.values():
        result = xhlo.compile(module, platform, cache=False)(X)
        np.testing.assert_allclose(result, EXPECTED, rtol=1e-6, err_msg=label)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_after_each_pass_of_the_pipeline(platform):
    module, texts = at_start(PROGRAM, platform), {}
    for step in pipeline(platform):
        apply_verified([step], module)
        texts.setdefault(str(module), step.name)
    go_on(texts, platform)


@pytest.mark.parametrize("stage", ["hlo", *STAGES])
@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_after_any_pass_at_any_stage(platform, stage):
    advance(start := at_start(PROGRAM, platform), stage)
    texts, refused = {}, set()
    for name, kind in PASSES.items():
        try:
            apply_verified([kind()], module := start.clone())
        except xhlo.InvalidProgramError:
            refused.add(name)
        else:
            texts.setdefault(str(module), name)
    assert refused <= (set() if stage == "buffers" else {"loop-bufferize", "loop-assign-offsets"})
    go_on(texts, platform)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("fast_math", [False, True])
def test_the_whole_pipeline_again_changes_nothing(platform, fast_math):
    """Least of all may `fast_math` reach the arithmetic of a formula."""
    advance(module := at_start(SINE, platform, fast_math=fast_math), "buffers")
    once = str(module)
    apply_verified([*pipeline(platform), PASSES["hlo-dce"]()], module)
    assert str(module) == once


def test_rows_are_prefetched_once():
    text = """
        table = f32[65536,64] parameter(0)
        rows = s32[512,1] parameter(1)
        y = f32[512,64] gather(table, rows), offset_dims={1}, collapsed_slice_dims={0},
          start_index_map={0}, index_vector_dim=1, slice_sizes={1,64}"""
    advance(module := at_start(text, "cpu"), "buffers")
    count = str(module).count("loop.prefetch")
    apply_verified([PASSES["loop-prefetch-rows"]()], module)
    assert str(module).count("loop.prefetch") == count > 0


@pytest.mark.parametrize("stage", ["loops", "buffers"])
def test_a_module_that_needs_no_kernel(stage):
    advance(module := at_start("x = f32[8] parameter(0)", "cpu"), stage)
    assert xhlo.compile(str(module))(X).tolist() == X.tolist()


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
def test_compile_takes_names_and_finishes_the_pipeline(platform):
    run = xhlo.compile(PROGRAM, platform, passes=["hlo-inline", "algsimp,hlo-fuse{merge=false}"])
    np.testing.assert_allclose([run(X), run.bind({0: X})()], EXPECTED, rtol=1e-6)


def test_a_whole_pipeline_by_names_is_not_run_again():
    names = [step.name for step in pipeline() if step.name != "loop-expand-math"]
    with pytest.raises(xhlo.Error, match=r"math\.sin"):
        xhlo.compile(SINE, passes=names)


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        (["hlo-simplfy"], "did you mean hlo-simplify"),
        (["copy-insertion"], "no counterpart here: loop-bufferize"),
        ("hlo-inline{light=1}", "hlo-inline: .*light"),
        ([PASSES["hlo-inline"]], "a name or an instance"),
        (3, "a name or an instance"),
    ],
)
def test_a_wrong_pass_is_refused(passes, message):
    with pytest.raises(xhlo.ArgumentError, match=message):
        xhlo.compile(SINE, passes=passes)
