import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path

import pytest
from known_passes import PASSES
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from xhlo.dialects import hlo
from xhlo.dialects.plugins import multiverse
from xhlo.pipelines import STAGES
from xhlo.tools import hlo_opt


def test_the_stages_and_passes_of_the_pipeline_are_listed(command):
    assert ("hlo", *STAGES) == hlo_opt.IR_STAGES
    assert {*STAGES, "hlo-backend", "ptx"} < set(command("hlo-opt --list-stages").out.split())
    assert set(re.findall(r"(?m)^\S+", command("hlo-opt --list-passes").out)) == set(PASSES)


def test_each_pass_and_each_of_its_options_is_described(command):
    rows = [
        re.split(r"(?<=\S)  +", line) for line in command("hlo-opt --list-passes").out.splitlines()
    ]
    assert [row for row in rows if len(row) < 2] == []
    options = [f"  {{{x.name}=" for each in PASSES.values() for x in fields(each)]
    assert sorted(options) == sorted(re.findall(r"  \{\w+=", "".join(row[0] for row in rows)))
    assert ["  in XLA", "call-inliner"] in rows


@pytest.mark.parametrize("stage", hlo_opt.IR_STAGES)
def test_a_stage_reads_back_and_goes_on(command, stage):
    assert command(f"hlo-opt model.hlo --stage={stage} -o saved.mlir") == (0, "", "")
    assert command("hlo-opt saved.mlir").out == Path("saved.mlir").read_text()
    for later in "buffers", "asm":
        assert command(f"hlo-opt saved.mlir --stage={later}") == command(
            f"hlo-opt model.hlo --stage={later}"
        )
    assert command("hlo-run saved.mlir --reference_platform= --save resumed.npy").status == 0
    assert command("hlo-run model.hlo --save direct.npy").status == 0
    assert Path("resumed.npy").read_bytes() == Path("direct.npy").read_bytes()


def test_a_stage_cannot_go_back_or_change_platform(command):
    command("hlo-opt model.hlo --stage=loops -o loops.mlir")
    assert "at stage loops, and cannot go back" in command("hlo-opt loops.mlir --stage=fused").err
    assert "made for cpu, not cuda" in command("hlo-opt loops.mlir --stage=ptx --platform=GPU").err
    command("hlo-opt model.hlo --passes=hlo-fuse,hlo-lower-fusions -o kernels.mlir")
    assert "has kernels, and cannot go back" in command("hlo-opt kernels.mlir --stage=fused").err


def test_the_target_is_attached_by_passes_and_kept_unless_overridden(command):
    assert "hlo.target" not in command("hlo-opt model.hlo").out
    command(
        "hlo-opt model.hlo --passes=hlo-inline --triple=x86_64-linux-gnu --cpu=haswell -o 1.mlir"
    )
    kept = command("hlo-opt 1.mlir --stage=simplified --fast-math=true").out
    assert '["cpu", "haswell"], ["vector_bits", 256]' in kept
    assert '["fast_math", true]' in kept
    assert '["vector_bits", 512]' in command("hlo-opt 1.mlir --stage=fused --cpu=znver4").out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--stage=asm --triple=x86_64-linux-gnu --cpu=x86-64-v3", r"vmulps.*%ymm"),
        ("--stage=asm --triple=aarch64-linux-gnu", r"fmul\s+v\d+\.4s"),
        ("--stage=llvm-before-optimizations", r"define i32 @xhlo_main"),
        ("--stage=buffer-assignment", r"(?s)offset +bytes.*arena: \d+ bytes"),
        ("--stage=scheduled --emit=stablehlo", r'(?s)^module @model.*"stablehlo.reduce"'),
        ("--stage=hlo-backend --emit=hlo", r"(?s)^HloModule.* fusion\("),
    ],
)
def test_listings(command, flags, expected):
    assert re.search(expected, command(f"hlo-opt model.hlo {flags}").out)


def test_reports_go_to_standard_error(command):
    plain = "hlo-opt model.hlo --passes=hlo-inline,hlo-simplify"
    _, out, err = command(f"{plain} --print-between-passes --time-passes")
    assert out == command(plain).out
    assert re.findall("// After (.*)", err) == ["hlo-inline", "hlo-simplify"]
    assert re.search(r"ms +[\d.]+%  hlo-simplify", err)
    assert "  hlo-simplify" in command("hlo-opt model.hlo --stage=html --time-passes").err


@pytest.mark.parametrize("flags", ["--stage=asm", "--stage=ptx --platform=cuda"])
def test_each_step_after_the_passes_is_timed_by_itself(command, flags):
    steps = re.findall("%  (.*)", command(f"hlo-opt model.hlo {flags} --time-passes").err)
    assert steps[0] == "parse"
    assert steps[-5:] == ["translate", "llvm-parse", "llvm-optimize", "llvm-generate-code", "total"]


@pytest.mark.parametrize(
    "flag",
    [
        *(
            "--stage=nowhere",
            "--passes=nothing",
            "--passes=hlo-inline{",
            "--passes=hlo-inline{a=1}",
        ),
        *("--platform=tpu", "--platform=interpreter", "--cpu=pentium9", "--gpu-arch=ampere"),
        *("--triple=riscv64-linux-gnu", "--triple=aarch64-aix", "--stage=llvm --emit=hlo"),
    ],
)
def test_a_wrong_flag_has_status_2(command, flag):
    assert command(f"hlo-opt model.hlo {flag}")[:2] == (2, "")


def test_a_failure_leaves_the_output_as_it_was(command):
    Path("kept.mlir").write_text("before")
    Path("bad.hlo").write_text("ENTRY main {\n  ROOT r = f32[] add(x, x)\n}")
    status, _, err = command("hlo-opt bad.hlo -o kept.mlir")
    assert status == 1
    assert re.match(r"bad.hlo:2:\d+: error: .*\n  ROOT r = ", err)
    assert Path("kept.mlir").read_text() == "before"
    assert "absent.hlo: error: cannot read" in command("hlo-opt absent.hlo").err
    assert "cannot write" in command("hlo-opt model.hlo -o absent/out.mlir").err
    assert {path.name for path in Path().iterdir()} == {"model.hlo", "kept.mlir", "bad.hlo"}


def test_a_loop_of_links_cannot_be_written(command):
    Path("loop").symlink_to("loop")
    assert command("hlo-opt model.hlo -o loop").err.startswith("loop: error: cannot write it")


@pytest.mark.parametrize("name", ["\udcff.hlo", "fast_math=1"])
def test_any_name_of_a_file_will_do(command, name):
    Path("model.hlo").rename(name)
    assert command(f"hlo-opt {name} --explain-fusion -o why.txt").status == 0
    assert command(f"hlo-opt {name} --explain-fusion") == (0, Path("why.txt").read_text(), "")


def test_closed_streams_are_like_empty_ones(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", None)
        patch.setattr(sys, "stdout", None)
        assert command("hlo-opt model.hlo -o out.mlir").status == 0
        assert command("hlo-opt").err.startswith("<stdin>")


def test_a_pass_of_xdsl_that_fails_is_named(command):
    Path("p.mlir").write_text("""pdl.pattern : benefit(1) {
        %type = pdl.type
        %any = pdl.operation "hlo.constant" -> (%type : !pdl.type)
        pdl.rewrite %any { pdl.erase %any } }""")
    status, _, err = command("hlo-opt model.hlo --passes=apply-pdl{pdl_file=p.mlir}")
    assert status == 1
    assert "xDSL's pass apply-pdl failed" in err


def test_split_input_goes_on_after_an_error_and_counts_lines_in_the_file(command):
    parts = [f"ENTRY main {{\n  ROOT r = s32[] constant({value})\n}}\n" for value in (1, "?", 3)]
    Path("parts.hlo").write_text("// -----\n".join(parts))
    status, out, err = command("hlo-opt parts.hlo --split-input-file")
    assert (status, re.findall(r"s32<(\d)>", out)) == (1, ["1", "3"])
    assert err.startswith("parts.hlo:6:")


def test_another_package_adds_a_pass_which_is_verified(command, monkeypatch):
    @dataclass(frozen=True)
    class DropReturn(ModulePass):
        name = "drop-return"

        def apply(self, ctx, op):
            hlo.entry_of(op).body.block.last_op.detach()

    monkeypatch.setitem(multiverse().all_passes, DropReturn.name, lambda: DropReturn)
    assert "(after the pass drop-return)" in command("hlo-opt model.hlo --passes=drop-return").err


def test_xdsl_finds_our_dialects_and_passes():
    universe = Universe.get_multiverse()
    assert universe.all_dialects["hlo"]() is hlo.HLO
    assert {name: universe.all_passes[name]() for name in PASSES} == PASSES
