"""`hlo-run` names the pass, the instruction or the kernel that is at fault, and no other."""

import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from planted import MIXED, narrow_converts, subtract_by_negation, swap_subtract

import xhlo
from xhlo import testing
from xhlo.dialects import hlo
from xhlo.dialects.types.elements import BY_NAME
from xhlo.lowering.elemental.emitter import PATTERNS
from xhlo.lowering.scalar.values import where
from xhlo.passes.simplify import SimplifyPass
from xhlo.runtime.abi import Array
from xhlo.runtime.cpu import CpuFunction
from xhlo.tools.checking import trials
from xhlo.tools.checking.bounds import Bounds

PROGRAMS = Path(__file__).parents[1] / "programs"


@pytest.mark.parametrize(
    ("name", "instruction", "trial"),
    [
        ("swap-subtract", "d", "ordinary"),
        ("swap-in-loops", "d", "ordinary"),
        ("swap-in-fusions", "diff", "ordinary"),
        ("swap-namelessly", "d", "ordinary"),
        ("maximum-by-select", "big", "NaNs"),
        ("drop-zero", "p", "zeros of both signs"),
    ],
)
def test_a_wrong_pass_and_its_first_instruction_are_named(planted, name, instruction, trial):
    status, _, err = planted(f"hlo-run mixed.hlo --passes=hlo-flatten-tuples,{name},hlo-simplify")
    headline, quoted, *notes = err.splitlines()
    assert status == 1 and f"error: {instruction}: the pass {name} changes this value" in headline
    assert quoted == MIXED.splitlines()[int(headline.split(":")[1]) - 1]
    assert trial in notes[-1] and "hlo-simplify" not in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("crash-on-log", r"(?s)the pass crash-on-log crashes: KeyError.*in crash_on_log"),
        ("misshape-log", r"mixed.hlo:40:3: error: lg: the pass misshape-log leaves invalid IR"),
        ("swap-for-ever --timeout=0.2", "the pass swap-for-ever does not end within 0.2 s"),
        ("count-down --timeout=0.2", "after the pass count-down, the module does not end"),
    ],
)
def test_other_faults_of_a_pass(planted, flags, message):
    status, _, err = planted(f"hlo-run mixed.hlo --passes=hlo-inline,{flags}")
    assert status == 1 and re.search(message, err)


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("subtract-by-negation,hlo-flatten-tuples,hlo-simplify,hlo-fuse", "they are identical"),
        ("subtract-by-negation --platform=cpu", "they are identical"),
        ("drop-zero --fast-math", "are not identical"),
        ("drop-zero --trials=1", "they are identical"),
        ("hlo-inline", "leave the module as it was"),
        ("hlo-flatten-tuples,hlo-fuse,hlo-materialize-inits,hlo-lower-fusions", "results match"),
    ],
)
def test_a_right_pass_is_not_blamed(planted, flags, verdict):
    status, out, _ = planted(f"hlo-run mixed.hlo --passes={flags}")
    assert status == 0 and verdict in out


def test_a_change_that_is_made_up_for_is_passed_over(command):
    def program(a, b, c):
        return f"x = f32[9] parameter(0)\na = {a}\nb = {b}\nc = {c}\nd = negate(c)"

    Path("old.hlo").write_text(program("abs(x)", "multiply(a, a)", "subtract(b, x)"))
    Path("new.hlo").write_text(program("negate(x)", "multiply(a, a)", "subtract(x, b)"))
    status, _, err = command("hlo-run new.hlo --reference_module=old.hlo")
    assert status == 1 and err.startswith("new.hlo:4:1: error: c: this differs from the reference")
    assert "reference module" in command("hlo-run old.hlo --reference_module=old.hlo").out
    assert "should be (f32[4,64])" in command("hlo-run new.hlo --reference_module=model.hlo").err


def test_files_without_an_entry_are_compared_function_by_function(command):
    function = "func.func @F(%x: tensor<f32>) -> tensor<f32> {\n"
    function += "%y = stablehlo.OP %x : tensor<f32>\nreturn %y : tensor<f32> }\n"
    files = {"old": ["f sine", "g abs"], "new": ["g abs", "f sine"], "bad": ["f sine", "g sign"]}
    for name, functions in files.items():
        texts = (function.replace("F", f).replace("OP", op) for f, op in map(str.split, functions))
        Path(name).write_text("".join(texts))
    assert command("hlo-run new --reference_module=old").out.count("identical") == 2
    assert command("hlo-run bad --reference_module=old").err.startswith("bad:5:")
    # The results of one function would replace those of the other.
    assert "just one function" in command("hlo-run new --save y.npy").err


def test_files_with_numbered_values_are_paired_by_their_structure(command):
    def program(*lines):
        body = "".join(f"  %{k} = stablehlo.{x} : tensor<9xf32>\n" for k, x in enumerate(lines))
        head = "func.func @main(%x: tensor<9xf32>) -> tensor<9xf32>"
        return f"{head} {{\n{body}  return %{len(lines) - 1} : tensor<9xf32>\n}}"

    Path("old.mlir").write_text(program("sine %x", "abs %0", "negate %1"))
    Path("new.mlir").write_text(program("tanh %x", "sine %x", "floor %1", "negate %2"))
    assert command("hlo-run new.mlir --reference_module=old.mlir").err.startswith("new.mlir:4:")


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
def test_the_first_wrong_kernel_is_named(command, monkeypatch, platform):
    monkeypatch.setitem(PATTERNS, hlo.AbsOp, lambda op, at, emit: emit[op.operand, at])
    Path("sums.hlo").write_text(
        """x = f32[40,40] parameter(0)
        square = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        sums = reduce(abs(opt-barrier(square)), f32[] constant(5)), dimensions={1},
          to_apply={ c = add(f32[] parameter(0), f32[] parameter(1)) }
        y = sine(opt-barrier(sums))"""
    )
    status, _, err = command(f"hlo-run sums.hlo --platform={platform}")
    assert status == 1 and err.startswith("sums.hlo:3:")
    assert f"the reduce kernel that computes sums is the first to differ on {platform}" in err


@pytest.fixture
def recurrent(command):
    """Checks a network whose random weights magnify every rounding error."""
    Path("m.hlo").write_text(
        """step {
          s = (s32[], f32[4,96], f32[96,96]) parameter(0)
          w = get-tuple-element(s), index=2
          h = get-tuple-element(s), index=1
          sums = dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          k = get-tuple-element(s), index=0
          ROOT r = tuple(add(k, s32[] constant(1)), tanh(sums), w) }
        goes_on {
          k = get-tuple-element((s32[], f32[4,96], f32[96,96]) parameter(0)), index=0
          ROOT c = compare(k, s32[] constant(40)), direction=LT }
        ENTRY m {
          start = tuple(s32[] constant(0), f32[4,96] parameter(0), f32[96,96] parameter(1))
          end = while(start), condition=goes_on, body=step
          ROOT h = get-tuple-element(end), index=1 }"""
    )
    return lambda flags="--trials=4": command(f"hlo-run m.hlo --no-cache {flags}")


def test_magnified_rounding_fails_only_on_the_users_inputs_or_bounds(recurrent):
    status, out, _ = recurrent()
    assert status == 0 and "magnifies rounding errors" in out and "in 4 trials" in out
    assert recurrent("--rel_error_bound=0.001").status == 1
    np.savez("x.npz", *trials.draw([Array("f32", (4, 96)), Array("f32", (96, 96))], 0))
    assert recurrent("--inputs x.npz").status == 1


def test_magnified_rounding_hides_no_kernel_that_is_wrong_on_large_numbers(recurrent, monkeypatch):
    right = PATTERNS[hlo.TanhOp]

    def wrong(op, at, emit):
        return where(emit[op.operand, at] > 8.0, emit[op.operand, at] * 0.0, right(op, at, emit))

    monkeypatch.setitem(PATTERNS, hlo.TanhOp, wrong)
    status, _, err = recurrent("--trials=1")
    assert status == 1 and "tanh" in err


def test_a_fault_between_kernels_is_not_taken_for_rounding(command, monkeypatch):
    """Each kernel is right by itself, and on smaller inputs the fault is within the bounds."""
    run = CpuFunction.__call__

    def spoiled(self, *arrays):
        return run(self, *arrays) * np.float32(1.1 if len(arrays) == 2 else 1)

    monkeypatch.setattr(CpuFunction, "__call__", spoiled)
    lines = "x = f32[99] parameter(0)\nunused = f32[] parameter(1)\ny = multiply(x, x)"
    Path("m.hlo").write_text(lines)
    assert "no kernel differs by itself" in command("hlo-run m.hlo --trials=1").err


def test_a_wrong_pass_of_the_pipeline_is_named(command, monkeypatch):
    monkeypatch.setattr(SimplifyPass, "apply", lambda _, ctx, op: swap_subtract.apply(ctx, op))
    Path("m.hlo").write_text("y = subtract(f32[3] parameter(0), f32[3] parameter(1))")
    assert "y: the pass hlo-simplify changes this value" in command("hlo-run m.hlo").err


def test_the_search_leaves_out_disabled_passes(command, monkeypatch):
    monkeypatch.setattr(SimplifyPass, "apply", lambda _, ctx, op: swap_subtract.apply(ctx, op))
    monkeypatch.setitem(PATTERNS, hlo.AbsOp, lambda op, at, emit: emit[op.operand, at])
    Path("m.hlo").write_text("y = subtract(f32[9] parameter(0), f32[9] parameter(1))\nz = abs(y)")
    flag = "--xla_disable_hlo_passes=algsimp,fusion"
    assert "note: it holds abs\n" in command(f"hlo-run m.hlo {flag}").err
    small = command(f"hlo-reduce m.hlo {flag} --trials=4").out
    assert "abs(" in small and "subtract(" not in small


def test_xlas_flags_hold_for_named_passes(planted):
    line = "hlo-run mixed.hlo --passes=hlo-dce,swap-subtract --trials=1"
    assert planted(f"{line} --xla_disable_hlo_passes=swap-subtract").status == 0
    assert planted(f"{line} --xla_dump_to=dump --xla_dump_hlo_pass_re=swap").status == 1
    assert len(list(Path("dump").glob("*swap-subtract*"))) == 2


def test_a_trial_that_the_reference_cannot_finish_is_left_out(command):
    Path("m.hlo").write_text(
        """down { x = f32[] parameter(0)  ROOT y = subtract(x, f32[] constant(1)) }
        high { ROOT c = compare(f32[] parameter(0), f32[] constant(0)), direction=GT }
        ENTRY m {
          most = reduce(abs(f32[40] parameter(0)), f32[] constant(0)), dimensions={0},
            to_apply={ c = maximum(f32[] parameter(0), f32[] parameter(1)) }
          start = select(is-finite(most), most, f32[] constant(inf))
          ROOT r = while(start), condition=high, body=down
        }"""
    )
    status, out, _ = command(
        "hlo-run m.hlo --trials=3 --timeout=0.2 --platform=interpreter --reference_platform=cpu"
    )
    assert status == 0 and "left out trial 3" in out and "in 2 trials" in out


def test_a_sort_of_nans_is_no_mismatch(command):
    Path("m.hlo").write_text(
        """y = sort(f32[300] parameter(0)), dimensions={0},
          to_apply={ c = compare(f32[] parameter(0), f32[] parameter(1)), direction=LT }"""
    )
    status, out, _ = command("hlo-run m.hlo --trials=4")
    assert status == 0 and "hlo.sort has no one right answer" in out


def test_nor_is_a_reducer_that_a_nan_makes_unassociative():
    testing.check(PROGRAMS / "core/fusion_nested_in_a_reducer.hlo")


def test_the_name_of_a_file_is_no_text(command):
    with pytest.raises(xhlo.ArgumentError, match=r"give Path\('model.hlo'\)"):
        testing.check("model.hlo")


def test_random_numbers_are_the_same_in_each_trial(command):
    Path("m.hlo").write_text(
        """r = f32[5] rng(f32[] constant(0), f32[] constant(1)), distribution=rng_uniform
        y = add(r, f32[5] parameter(0))"""
    )
    assert "in 3 trials" in command("hlo-run m.hlo --iterations=4 --trials=3").out


@pytest.mark.parametrize("element", ["bf16", "f16"])
def test_a_narrow_dot_passes(command, element):
    Path("m.hlo").write_text(
        f"""x = {element}[48,512] parameter(0)
        y = dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
        z = f32[48,48] convert(y)"""
    )
    assert command("hlo-run m.hlo --trials=4").status == 0


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [(ml_dtypes.bfloat16, 2**-7, 2**-5), (np.float32, 1e-4, 1e-2), (np.float64, 1e-9, 1e-5)],
)
def test_bounds_follow_the_type(dtype, near, far):
    want = np.array([4, 4], dtype)
    assert not Bounds().fault(np.array([4, 4 + 4 * near], dtype), want)
    assert Bounds().fault(np.array([4, 4 + 4 * far], dtype), want)


def test_small_results_and_masks_hide_no_error():
    assert Bounds(is_strict=True).fault(np.float32([1e-4]), np.float32([-1e-4]))
    assert Bounds().fault(np.float32([-1e30, -1e30, 2]), np.float32([-1e30, -1e30, 1]))


@pytest.mark.parametrize("kind", trials.DESCRIPTIONS)
def test_every_kind_of_input_suits_every_type(kind):
    types = [Array(name, shape) for name in BY_NAME for shape in [(), (0, 2), (5, 9)]]
    drawn = trials.draw(types, 0, kind)
    assert [(x.dtype, x.shape) for x in drawn] == [(type.dtype, type.shape) for type in types]


def test_the_function_takes_passes_as_objects():
    testing.check(MIXED, [subtract_by_negation])
    with pytest.raises(testing.Failure, match="d: the pass swap-subtract"):
        testing.check(xhlo.parse(MIXED), ["hlo-inline", swap_subtract])


def test_a_failure_can_leave_a_worker_process():
    failure = testing.Failure("wrong", "values", notes=["on trial 1"])
    assert vars(pickle.loads(pickle.dumps(failure))) == vars(failure)


@pytest.mark.parametrize("option", [{"trials": 2.5}, {"gpu_arch": 90}])
def test_an_option_of_a_wrong_type(option):
    with pytest.raises(xhlo.ArgumentError):
        testing.check(MIXED, **option)


@pytest.mark.parametrize(
    "flags", ["--passes=none", "--trials=0", "--timeout=-1", "--trials=2 --inputs x.npy"]
)
def test_a_wrong_flag(command, flags):
    assert command(f"hlo-run model.hlo {flags}").status == 2


def test_a_match_of_nothing_but_nans_is_pointed_out(command):
    Path("m.hlo").write_text("y = add(f32[] parameter(0), f32[] constant(nan))")
    assert "no input changed them" in command("hlo-run m.hlo").out
    assert "no input" not in command("hlo-run model.hlo").out


def test_a_change_of_nothing_but_a_type_is_seen():
    with pytest.raises(testing.Failure, match="narrow-converts"):
        testing.check("y = f32[9] convert(s32[9] convert(f32[9] parameter(0)))", [narrow_converts])
