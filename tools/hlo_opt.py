"""Reads a module, runs passes on it or takes it to a stage, and prints it.

hlo-opt model.hlo --stage=fused
hlo-opt model.hlo --passes=hlo-inline,hlo-simplify --print-between-passes
"""

import argparse
import io
import sys
import time
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from xhlo import frontend
from xhlo.dialects import hlo
from xhlo.dialects.ir.op import SettingAttr
from xhlo.driver.options import INTERPRETER, resolve_target
from xhlo.driver.pass_names import passes_named
from xhlo.driver.reading import module_in, quoting
from xhlo.driver.stages import (
    collector_paused,
    forget_stage,
    passes_to,
    record_stage,
    require_platform,
    run_passes,
    verify_after,
)
from xhlo.errors import ArgumentError, Error
from xhlo.machine.target import ATTRIBUTE, Target
from xhlo.tools import command
from xhlo.tools.progress import progress

IR_STAGES = ("hlo", "simplified", "fused", "scheduled", "loops", "buffers")
CODE_STAGES = ("llvm-before-optimizations", "llvm", "asm", "ptx")
STAGE_SPELLINGS = {"hlo-backend": "fused", "llvm-after-optimizations": "llvm"}
STAGE_NAMES = (*IR_STAGES, "buffer-assignment", "html", *CODE_STAGES, *STAGE_SPELLINGS)

SEPARATOR = "// -----\n"


def main() -> int:
    parser = _parser()
    flags = command.parse_flags(parser)
    if flags.list_stages or flags.list_passes:
        return command.exit_status(lambda: _list(flags))
    with collector_paused(), command.checking_flags(parser):
        if flags.platform == INTERPRETER:
            raise ArgumentError("the interpreter has no passes; run it with hlo-run")
        if flags.emit == "hlo" and flags.stage not in (None, *IR_STAGES[:3], "hlo-backend"):
            raise ArgumentError(f"the stage {flags.stage} cannot be written as HLO text")
        if flags.explain_fusion and (flags.stage or flags.emit == "hlo"):
            raise ArgumentError("--explain-fusion takes neither --stage nor --emit")
        if flags.cpu or flags.triple or flags.gpu_arch:
            _target(None, flags)
        passes = passes_named(flags.passes)
    with collector_paused():
        return command.exit_status(lambda: _run(flags, passes))


def _parser() -> argparse.ArgumentParser:
    parser = command.parser_for("hlo-opt", __doc__)
    add = parser.add_argument
    add("-o", "--o", dest="output", default="-", help="the file to write (default: print)")
    add("--platform", type=command.platform_flag, help="cpu (the default), cuda or cuda-sim")
    add("--triple", help="LLVM's name of the system, such as aarch64-linux-gnu")
    add("--gpu-arch", help="the GPU's architecture, such as sm_90")
    add("--stage", choices=STAGE_NAMES, metavar="STAGE", help="run the pipeline up to this stage")
    add("--passes", default="", help="run these passes, a,b{option=1}, before any --stage")
    add("--emit", choices=("xhlo", "hlo"), default="xhlo", help="print our syntax, or HLO text")
    for name, help in {
        "--list-stages": "print the names of the stages",
        "--list-passes": "print the names of the passes",
        "--split-input-file": "treat the parts between lines of `// -----` as separate modules",
        "--print-between-passes": "print the module after each pass, to standard error",
        "--explain-fusion": "say what each kernel holds, and why each edge was not fused",
        "--time-passes": "print how long each pass took, to standard error",
    }.items():
        command.add_switch(parser, name, help)
    # A flag with an optional value would take the name of the input for it.
    for suffix, level, help in (
        ("", "all", "check errors against comments such as // expected-error@+1 {{text}}"),
        ("=all", "all", argparse.SUPPRESS),
        ("=only-expected", "only-expected", "the same, but allow other errors"),
        ("=ignore-text", "ignore-text", "the same, but compare only the lines"),
    ):
        options = {"dest": "verify_diagnostics", "const": level, "default": False, "help": help}
        add(f"--verify-diagnostics{suffix}", action="store_const", **options)
    return parser


def _list(flags: argparse.Namespace) -> bool:
    from xhlo.tools.pass_list import describe_passes

    print("\n".join(STAGE_NAMES) if flags.list_stages else describe_passes())
    return True


def _run(flags: argparse.Namespace, passes: Sequence[ModulePass]) -> bool:
    text, filename = command.read_input(flags.input)
    output = sys.stdout if flags.output == "-" else io.StringIO()
    succeeded = True
    for number, part in enumerate(command.parts_of(text) if flags.split_input_file else [text]):
        output.write(SEPARATOR if number else "")
        errors: list[Error] = []
        try:
            with quoting(part, filename):
                output.write(_Job(flags).process(part, filename, passes).rstrip("\n") + "\n")
        except Error as error:
            errors.append(error)
        if flags.verify_diagnostics:
            from xhlo.tools.diagnostics import Level, mismatches

            errors = mismatches(errors, part, filename, Level(flags.verify_diagnostics))
        for error in errors:
            output.flush()
            print(error, file=sys.stderr, flush=True)
            succeeded = False
    if succeeded and isinstance(output, io.StringIO) and flags.output != "-":
        with command.replacing(Path(flags.output)) as draft:
            draft.write_text(output.getvalue(), "utf-8", "backslashreplace")
    return succeeded


def _target(module: ModuleOp | None, flags: argparse.Namespace) -> Target:
    return resolve_target(
        Target.of(module) if module and ATTRIBUTE in module.attributes else None,
        platform=flags.platform,
        cpu=flags.cpu,
        triple=flags.triple,
        gpu_arch=flags.gpu_arch,
        fast_math=flags.fast_math,
    )


class _Job:
    """The work on one module."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.times: list[tuple[str, float]] = []

    def process(self, text: str, filename: str, passes: Sequence[ModulePass]) -> str:
        flags = self.flags
        with self.step("parse"):
            module = module_in(text, filename, flags.format, flags.keep_fusions)
        stage = "fused" if flags.explain_fusion else STAGE_SPELLINGS.get(flags.stage, flags.stage)
        if passes or stage not in (None, "hlo"):
            require_platform(module, (target := _target(module, flags)).platform)
            target.attach(module)
        if passes:
            forget_stage(module)
        self.apply(passes, module)
        if stage == "html":
            from xhlo.tools.page import html_page

            snapshots = self.snapshots(module)
            with self.step("print"):
                listing = html_page(filename, snapshots)
        else:
            if stage:
                self.go_to(stage if stage in IR_STAGES else "buffers", module)
            listing = self.listing(module, stage)
        if flags.time_passes:
            self.report_times()
        return listing

    def go_to(self, stage: str, module: ModuleOp) -> None:
        passes = passes_to(stage, module, Target.of(module).platform)
        if self.flags.explain_fusion or self.flags.stage == "html":
            from xhlo.tools.explanation import explaining

            passes = list(map(explaining, passes))
        self.apply(passes, module)
        if stage != "hlo":
            record_stage(module, stage)

    def snapshots(self, module: ModuleOp) -> dict[str, ModuleOp]:
        """The module at each stage. It must not be past the first."""
        stages: dict[str, ModuleOp] = {}
        for stage in IR_STAGES:
            self.go_to(stage, module)
            stages[stage] = module.clone()
        return stages

    def apply(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        for step in passes:
            with self.step(step.name):
                run_passes([step], module)
            if self.flags.print_between_passes:
                print(f"// After {step.name}\n{_printed(module)}\n", file=sys.stderr)
            verify_after(step, module)

    def listing(self, module: ModuleOp, stage: str | None) -> str:
        if stage in CODE_STAGES:
            from xhlo.lowering.llvm.listing import listing
            from xhlo.lowering.llvm.translate import translate

            with self.step("translate"):
                program = translate(module)
            return listing(program, Target.of(module), stage, self.step)
        with self.step("print"):
            if self.flags.explain_fusion:
                from xhlo.tools.explanation import explain

                return explain(module)
            if stage == "buffer-assignment":
                return _buffer_assignment(module)
            return frontend.print_hlo(module) if self.flags.emit == "hlo" else _printed(module)

    @contextmanager
    def step(self, name: str) -> Generator[None]:
        """Times the work inside, and shows it on a terminal."""
        with progress(name):
            start = time.perf_counter()
            yield
            self.times.append((name, time.perf_counter() - start))

    def report_times(self) -> None:
        total = sum(seconds for _, seconds in self.times)
        for name, seconds in [*self.times, ("total", total)]:
            print(f"{seconds * 1e3:10.1f} ms {seconds / total:6.1%}  {name}", file=sys.stderr)


def _buffer_assignment(module: ModuleOp) -> str:
    from xhlo.dialects import loop
    from xhlo.driver.survey import temporaries_of

    buffers = sorted(temporaries_of(module), key=lambda buffer: buffer[0])
    lines = [f"{offset:12} {array.nbytes:12}  {array} {name}" for offset, name, array in buffers]
    size = cast(SettingAttr, hlo.entry_of(module).attributes[loop.ARENA]).data
    return "\n".join([f"{'offset':>12} {'bytes':>12}  buffer", *lines, f"arena: {size} bytes"])


def _printed(module: ModuleOp) -> str:
    Printer(stream := io.StringIO()).print_op(module)
    return stream.getvalue()
