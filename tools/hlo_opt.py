"""Reads a module, runs passes on it or takes it to a stage, and prints it.

hlo-opt model.hlo --stage=fused
hlo-opt model.hlo --passes=hlo-inline,hlo-simplify --print-ir-after-change
"""

import argparse
import io
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.driver.options import INTERPRETER, platform_named, resolve_target
from xhlo.driver.reading import module_in, quoting, sized
from xhlo.driver.stages import (
    collector_paused,
    forget_stage,
    pad_bounded,
    passes_to,
    target_for,
)
from xhlo.errors import ArgumentError, Error
from xhlo.machine.target import Target
from xhlo.tools import command
from xhlo.tools.listings import EXPORTS, buffer_assignment, code_listing, printed
from xhlo.tools.watching.flags import add_mlir_flags, add_xla_flags, mlir_watchers, runner_for
from xhlo.tools.watching.timing import Timing

IR_STAGES = ("hlo", "simplified", "fused", "scheduled", "loops", "buffers")
CODE_STAGES = ("llvm-before-optimizations", "llvm", "asm", "ptx")
STAGE_SPELLINGS = {"hlo-backend": "fused", "llvm-after-optimizations": "llvm"}
STAGE_NAMES = (*IR_STAGES, "buffer-assignment", "html", *CODE_STAGES, *STAGE_SPELLINGS)

NOT_FOR_XLA = (
    "hlo-expand-custom-call-layouts",
    "hlo-expand-rng",
    "hlo-lower-collectives",
    "hlo-map-loops",
)
"""Passes that suit a module to our runtime, and that `--stage` leaves out of an export."""

SEPARATOR = "// -----\n"


def main() -> int:
    if {"--fuzz", "-fuzz"} & {*sys.argv}:
        from xhlo.tools import hlo_fuzz

        return hlo_fuzz.main()
    parser = _parser()
    flags = command.parse_flags(parser)
    if flags.list_stages or flags.list_passes:
        return command.exit_status(lambda: _list(flags))
    with collector_paused(), command.checking_flags(parser):
        if flags.platform == INTERPRETER:
            raise ArgumentError("the interpreter has no passes; run it with hlo-run")
        if flags.emit in EXPORTS and flags.stage not in (None, *IR_STAGES[:4], "hlo-backend"):
            raise ArgumentError(f"--emit={flags.emit} cannot write the stage {flags.stage}")
        if flags.explain_fusion and (flags.stage or flags.emit in EXPORTS):
            raise ArgumentError("--explain-fusion takes neither --stage nor --emit")
        if flags.cpu or flags.triple or flags.gpu_arch:
            resolve_target(**_target_options(flags))
    with collector_paused():
        return command.exit_status(lambda: _run(flags))


def _parser() -> argparse.ArgumentParser:
    parser = command.parser_for("hlo-opt", __doc__)
    command.add_shapes(parser)
    add = parser.add_argument
    add("-o", "--o", dest="output", default="-", help="the file to write (default: print)")
    platform = command.flag_type(platform_named)
    add("--platform", type=platform, help="cpu (the default), cuda or cuda-sim")
    add("--triple", help="LLVM's name of the system, such as aarch64-linux-gnu")
    add("--gpu-arch", help="the GPU's architecture, such as sm_90")
    add("--stage", choices=STAGE_NAMES, metavar="STAGE", help="run the pipeline up to this stage")
    command.add_passes(parser, "run these passes, a,b{option=1}, before any --stage")
    add("--emit", choices=("xhlo", *EXPORTS), default="xhlo", help="print our syntax, or XLA's")
    for names, help in {
        "--list-stages": "print the names of the stages",
        "--list-passes": "describe the passes and their options",
        "--fuzz": "try --passes on random programs; `--fuzz --help` lists its flags",
        "--print-pipeline": "print the passes that would run, as --passes takes them, and stop",
        "--dump-pass-pipeline": "print them to standard error, and go on",
        "--split-input-file": "treat the parts between lines of `// -----` as separate modules",
        "--print-op-generic": "print our syntax in MLIR's generic form",
        "--print-debuginfo": "print our syntax with the location of each op",
        "--explain-fusion": "say what each kernel holds, and why each edge was not fused",
        "--time-passes --timing": "print how long each pass took, to standard error",
    }.items():
        command.add_switch(parser, names, help)
    # A flag with an optional value would take the name of the input for it.
    for suffix, level, help in (
        ("", "all", "check errors against comments such as // expected-error@+1 {{text}}"),
        ("=all", "all", argparse.SUPPRESS),
        ("=only-expected", "only-expected", "the same, but allow other errors"),
        ("=ignore-text", "ignore-text", "the same, but compare only the lines"),
    ):
        flag = f"--verify-diagnostics{suffix}"
        add(flag, action="store_const", const=level, dest="verify_diagnostics", help=help)
    add_mlir_flags(parser)
    add_xla_flags(parser)
    return parser


def _list(flags: argparse.Namespace) -> bool:
    from xhlo.tools.pass_list import describe_passes

    print("\n".join(STAGE_NAMES) if flags.list_stages else describe_passes())
    return True


def _run(flags: argparse.Namespace) -> bool:
    if flags.print_pipeline and flags.input == "-":
        text, filename = "builtin.module {}", "<none>"
    else:
        text, filename = command.read_input(flags.input)
    output = sys.stdout if flags.output == "-" else io.StringIO()
    succeeded = True
    for number, part in enumerate(command.parts_of(text) if flags.split_input_file else [text]):
        output.write(SEPARATOR if number else "")
        errors: list[Error] = []
        try:
            if not (flags.split_input_file and command.has_only_comments(part)):
                with quoting(part, filename):
                    output.write(_Job(flags, filename).process(part).rstrip("\n") + "\n")
        except Error as error:
            errors.append(error)
        if flags.verify_diagnostics:
            from xhlo.tools.diagnostics import Level, mismatches

            errors = mismatches(errors, part, filename, Level(flags.verify_diagnostics))
        for error in errors:
            command.report(error)
            succeeded = False
    if succeeded and isinstance(output, io.StringIO) and flags.output != "-":
        with command.replacing(Path(flags.output)) as draft:
            draft.write_text(output.getvalue(), "utf-8", "backslashreplace")
    return succeeded


def _target_options(flags: argparse.Namespace) -> dict[str, Any]:
    names = "platform", "cpu", "triple", "gpu_arch", "fast_math"
    return {name: getattr(flags, name) for name in names}


class _Job:
    """The work on one module."""

    def __init__(self, flags: argparse.Namespace, filename: str) -> None:
        self.flags, self.filename, self.passes = flags, filename, flags.passes
        self.stage = STAGE_SPELLINGS.get(flags.stage, flags.stage)
        if flags.explain_fusion:
            self.stage = "fused"
        elif flags.print_pipeline and not (self.passes or self.stage):
            self.stage = "buffers"
        self.goal = self.stage if self.stage in (None, *IR_STAGES) else "buffers"
        self.text_of = partial(
            printed, generic=flags.print_op_generic, debuginfo=flags.print_debuginfo
        )
        self.timing = Timing()
        self.runner = runner_for(flags, filename, *mlir_watchers(flags, self.text_of), self.timing)

    def process(self, text: str) -> str:
        flags = self.flags
        with self.timing.step("parse"):
            module = module_in(text, self.filename, flags.format, flags.keep_fusions)
            module = sized(module, flags.shapes, flags.platform)
        if self.passes or self.goal not in (None, "hlo"):
            target_for(module, **_target_options(flags)).attach(module)
        if flags.print_pipeline:
            return self.pipeline(module)
        if flags.dump_pass_pipeline:
            print(self.pipeline(module), file=sys.stderr)
        with self.runner.blaming():
            self.runner.apply_named(self.passes, module)
            listing = self.page(module) if self.stage == "html" else self.listing(module)
        self.runner.end(module)
        if flags.time_passes:
            self.timing.report()
        return listing

    def pipeline(self, module: ModuleOp) -> str:
        if self.runner.enabled(self.passes):
            forget_stage(module)
        passes = [*self.passes, *(self.passes_to(self.goal, module) if self.goal else ())]
        return ",".join(str(step.spec()) for step in self.runner.enabled(passes))

    def passes_to(self, stage: str, module: ModuleOp) -> Sequence[ModulePass]:
        passes = passes_to(stage, module, Target.of(module).platform)
        if self.flags.emit in EXPORTS:
            return [step for step in passes if step.name not in NOT_FOR_XLA]
        if self.flags.explain_fusion or self.stage == "html":
            from xhlo.tools.explanation import explaining

            return list(map(explaining, passes))
        return passes

    def page(self, module: ModuleOp) -> str:
        """It shows each stage, so the module must not be past the first."""
        from xhlo.tools.page import html_page

        snapshots: dict[str, ModuleOp] = {}
        for stage in IR_STAGES:
            self.runner.advance(self.passes_to(stage, module), module)
            snapshots[stage] = module.clone()
        with self.timing.step("print"):
            return html_page(self.filename, snapshots)

    def listing(self, module: ModuleOp) -> str:
        if self.goal:
            self.runner.advance(self.passes_to(self.goal, module), module)
        if self.flags.emit in EXPORTS:
            pad_bounded(module)
        if self.stage in CODE_STAGES:
            return code_listing(module, self.stage, self.timing.step)
        with self.timing.step("print"):
            if self.flags.explain_fusion:
                from xhlo.tools.explanation import explain

                return explain(module)
            if self.stage == "buffer-assignment":
                return buffer_assignment(module)
            return EXPORTS.get(self.flags.emit, self.text_of)(module)
