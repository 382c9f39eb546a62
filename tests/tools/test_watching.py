"""The flags that `mlir-opt` and XLA have for printing, dumping and disabling passes."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from known_passes import PASSES
from xdsl.passes import ModulePass

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.plugins import multiverse
from xhlo.driver.pass_names import passes_named
from xhlo.driver.xla_passes import COUNTERPARTS, REASONS
from xhlo.pipelines import pipeline

TWO = "hlo-opt model.hlo --passes=hlo-inline,hlo-fuse"


@pytest.mark.parametrize(
    ("flags", "headings"),
    [
        ("--mlir-print-ir-after-all", ["After hlo-inline", "After hlo-fuse"]),
        ("-print-ir-after-change", ["After hlo-fuse"]),
        ("--print-ir-after-all --print-ir-after-change", ["After hlo-fuse"]),
        ("--print-ir-after=hlo-inline --print-ir-after-change", []),
        ("--print_ir_before_all=TRUE", ["Before hlo-inline", "Before hlo-fuse"]),
        ("--print-ir-before=fusion --print-ir-after fusion", ["Before hlo-fuse", "After hlo-fuse"]),
        ("--print-ir-after=fusion --print-ir-after=hlo-dce", ["After hlo-fuse"]),
        ("--print-between-passes=false --print-ir-after-failure", []),
    ],
)
def test_printing_between_passes(command, flags, headings):
    status, out, err = command(f"{TWO} {flags}")
    assert (status, out, re.findall("// (.*)", err)) == (0, command(TWO).out, headings)
    assert (out in err) == ("After hlo-fuse" in headings)


def test_the_module_that_a_pass_broke_is_printed(command, monkeypatch):
    @dataclass(frozen=True)
    class Break(ModulePass):
        name = "break"

        def apply(self, ctx, op):
            hlo.entry_of(op).body.block.first_op.properties.clear()

    monkeypatch.setitem(multiverse().all_passes, "break", lambda: Break)
    status, _, err = command("hlo-opt model.hlo -p hlo-inline,break --print-ir-after-failure")
    assert (status, re.findall("// (.*)", err)) == (1, ["After break, which failed"])
    assert '"hlo.constant"() :' in err and "(after the pass break)" in err


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("stage", ["hlo", "scheduled", "buffers"])
def test_the_generic_form_and_locations_read_back(command, stage, platform):
    plain = f"hlo-opt model.hlo --stage={stage} --platform={platform}"
    for flags in "-print-op-generic", "-print-debuginfo", "-print-op-generic -print-debuginfo":
        assert command(f"{plain} {flags} -o saved.mlir").status == 0
        text = Path("saved.mlir").read_text()
        assert ('"func.return"(' in text) == ("generic" in flags)
        assert ('"model.hlo":' in text) == ("debuginfo" in flags)
        assert command("hlo-opt saved.mlir").out == command(plain).out
        assert re.findall(r'"model.hlo":\d+', command(f"hlo-opt saved.mlir {flags}").out) == (
            re.findall(r'"model.hlo":\d+', text)
        )


@pytest.mark.parametrize("name", ['é".hlo', "\udcff.hlo"])
def test_a_location_reads_back_with_any_name_and_in_a_while(command, name):
    Path(name).write_text("""
        more { i = s32[] parameter(0)  ROOT r = compare(i, s32[] constant(9)), direction=LT }
        step { i = s32[] parameter(0)  ROOT r = add(i, i) }
        ENTRY main { ROOT r = while(s32[] parameter(0)), condition=more, body=step }""")
    text = command(f"hlo-opt {name} --stage=buffers --print-debuginfo").out
    assert "scf.while" in text
    assert place_of(hlo.entry_of(xhlo.parse(text))).file == name


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_the_printed_pipeline_is_what_runs(command, platform):
    names = command(f"hlo-opt --print-pipeline --platform={platform}").out.strip()
    assert passes_named(names) == pipeline(platform)
    flags = f"model.hlo --platform={platform} --stage=llvm-before-optimizations"
    assert command(f"hlo-opt {flags} --passes={names}") == command(f"hlo-opt {flags}")


@pytest.mark.parametrize("flags", ["", "-p dce", "--xla_disable_hlo_passes=hlo-order-ops"])
def test_the_pipeline_starts_where_the_module_is(command, flags):
    command("hlo-opt model.hlo --stage=fused -o fused.mlir")
    line = f"hlo-opt fused.mlir --stage=scheduled {flags}"
    names, *times = command(f"{line} --dump-pass-pipeline --mlir-timing").err.splitlines()
    assert [step.name for step in passes_named(names)] == [x.split()[-1] for x in times[1:-2]]
    assert command(f"{line} --print-pipeline") == (0, f"{names}\n", "")
    assert ("hlo-fuse" in names, "hlo-order-ops" in names) == ("dce" in flags, "xla" not in flags)


def test_statistics(command):
    Path("t.hlo").write_text("x = f32[4] parameter(0)\ny = add(sine(x), sine(x))")
    assert command("hlo-opt t.hlo --passes=cse,dce --pass-statistics").err.splitlines() == [
        "hlo-cse: 5 -> 4 ops",
        "      -1 hlo.sine",
        "hlo-dce: 4 -> 4 ops",
    ]
    Path("t.hlo").write_text("x = f32[4] parameter(0)\ny = f32[4] reshape(f32[2,2] reshape(x))")
    assert re.search(r"\n +1 x [A-Z]\w+\n", command("hlo-opt t.hlo -p algsimp -statistics").err)


def dumped(pattern="*"):
    return sorted(path.name for path in Path("dump").glob(pattern))


@pytest.mark.parametrize("line", ["hlo-opt --stage=llvm", "hlo-run", "hlo-compile -o a.o"])
def test_a_dump(command, line):
    for _ in range(2):
        assert command(f"{line} model.hlo --xla_dump_to=dump").status == 0
    suffixes = [
        *("before_optimizations.txt", "cpu_after_optimizations-buffer-assignment.txt"),
        *("cpu_after_optimizations.txt", "ir-no-opt.ll", "ir-with-opt.ll", "s"),
    ]
    assert dumped() == [f"module_000{k}.model.{suffix}" for k in (0, 1) for suffix in suffixes]
    before, _, after, *_ = (Path("dump", name).read_text() for name in dumped())
    assert before == command("hlo-opt model.hlo --emit=hlo").out
    assert after == command("hlo-opt model.hlo --emit=hlo --stage=fused").out


def test_each_dump_between_passes_goes_on(command):
    flags = "--stage=llvm-before-optimizations"
    direct = command(f"hlo-opt model.hlo {flags} --xla_dump_to=dump --xla_dump_hlo_pass_re=.*")
    names = dumped("*.mlir")
    assert names[0].endswith(f".0000.after_pipeline-start.before_{pipeline('cpu')[0].name}.mlir")
    assert names[-1].endswith(".after_loop-assign-offsets.before_pipeline-end.mlir")
    assert not dumped("*after_hlo-expand-cholesky*")
    for name in names:
        assert command(f"hlo-opt dump/{name} {flags}") == direct, name


def test_a_pattern_dumps_both_sides_of_a_pass_even_if_nothing_changes(command):
    out = command(f"{TWO},dce --xla_dump_hlo_pass_re=dce").out
    assert re.findall(r"\*\*\* Begin module_0000.model.(.*) \*\*\*", out) == [
        "before_optimizations.txt",
        "0000.after_hlo-fuse.before_hlo-dce.mlir",
        "0001.after_hlo-dce.before_pipeline-end.mlir",
        "cpu_after_optimizations.txt",
    ]


def test_a_modules_name_stays_in_the_folder(command):
    Path("t.mlir").write_text('builtin.module @"../../x" {}')
    assert command("hlo-opt t.mlir --xla_dump_to=dump").status == 0
    assert dumped("*before*") == ["module_0000._x.before_optimizations.mlir"]
    assert "t.mlir: error: cannot dump to it" in command("hlo-opt t.mlir --xla_dump_to=t.mlir").err


def test_without_fusion_each_op_has_a_kernel(command):
    text = command("hlo-opt model.hlo --stage=fused --xla_disable_hlo_passes=fusion,cse").out
    fused = command("hlo-opt model.hlo --stage=fused").out
    assert text.count("hlo.fusion") > fused.count("hlo.fusion")
    x = np.ones((4, 64), np.float32)
    assert np.all(xhlo.compile(text)(x) == 256)


def test_hlo_run_disables_passes(command):
    line, flag = "hlo-run model.hlo --profile", "--xla_disable_hlo_passes=fusion"
    status, out, _ = command(f"{line} {flag}")
    assert status == 0 and "results match" in out
    assert out.count("model.hlo:") > command(line).out.count("model.hlo:")
    assert command(f"hlo-run model.hlo --platform=interpreter {flag}").status == 2


def test_a_needed_pass_that_is_disabled_is_named(command):
    Path("t.hlo").write_text("x = f32[4,4] parameter(0)\ny = f16[4,4] convert(x)\nz = cholesky(y)")
    status, _, err = command(
        "hlo-opt t.hlo --stage=llvm --xla_disable_hlo_passes=cholesky_expander"
    )
    assert status == 1 and "(with hlo-expand-cholesky disabled)" in err


@pytest.mark.parametrize(
    "flag", ["--xla_disable_hlo_passes=fusoin", "--print-ir-after=a{", "--xla_dump_hlo_pass_re=("]
)
def test_a_wrong_flag(command, flag):
    assert command(f"hlo-opt model.hlo {flag}")[:2] == (2, "")


def test_xlas_names_lead_to_our_passes(command):
    assert {step.name for step in passes_named(COUNTERPARTS)} <= set(PASSES)
    named = re.findall(r"\b(?:hlo|loop)-[\w-]+", " ".join(REASONS.values()))
    assert set(named) <= {*PASSES, "hlo-opt"}
    assert command(f"{TWO} --xla_disable_hlo_passes={','.join(REASONS)}") == command(TWO)
    assert [step.name for step in passes_named("cse,xdsl-cse")] == ["hlo-cse", "cse"]


def test_a_list_of_passes_may_have_spaces():
    loose = " cse ,\n  fusion{merge=false explain=true}, dce\n"
    assert passes_named(loose) == passes_named("cse,fusion{merge=false explain=true},dce")


@pytest.mark.parametrize("name", ["hlo-opt", "hlo-run", "hlo-compile"])
def test_version(command, name):
    status, out, _ = command(f"{name} --version")
    assert status == 0 and out.startswith(f"{name} (xhlo) {xhlo.__version__}, with xDSL 0.")


@pytest.mark.parametrize(
    "flags",
    [
        "--pass-pipeline=builtin.module(cse,func.func(hlo-fuse{merge=false}),dce)",
        "-pass-pipeline any(cse,hlo-fuse{merge=false},dce)",
        "-p cse -p hlo-fuse{merge=false} --passes=dce",
        "--cse --hlo-fuse=merge=false -dce",
    ],
)
def test_passes_as_mlir_opt_takes_them(command, flags):
    expected = command("hlo-opt --print-pipeline --passes=cse,hlo-fuse{merge=false},dce")
    assert command(f"hlo-opt --print-pipeline {flags}") == expected and "hlo-dce" in expected.out
