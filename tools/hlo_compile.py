"""Compiles a module to a shared library or an object file, with a C header beside it.

hlo-compile model.hlo -o libmodel.so    writes libmodel.h too, which declares model_run
hlo-compile model.hlo -o model.o --triple=aarch64-linux-gnu --cpu=neoverse-v2
"""

import argparse
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xdsl.passes import ModulePass

from xhlo.dialects.hlo import lapack
from xhlo.dialects.ir.places import place_of
from xhlo.driver import status
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.driver.pass_names import passes_named
from xhlo.driver.reading import module_in, quoting, sized
from xhlo.driver.stages import collector_paused, require_platform
from xhlo.driver.survey import Survey
from xhlo.errors import ArgumentError, ExecutionError, Place, UnsupportedError
from xhlo.machine.target import Target
from xhlo.runtime.abi import ALIGNMENT
from xhlo.runtime.signature import Signature
from xhlo.tools import c_header, c_library, command
from xhlo.tools.progress import progress
from xhlo.tools.watching.flags import add_xla_flags, runner_for


def main() -> int:
    parser = command.parser_for("hlo-compile", __doc__)
    command.add_shapes(parser)
    add = parser.add_argument
    add("-o", dest="output", type=Path, required=True, help="the .so or .o file to write")
    add("--triple", help="LLVM's name of the system, such as aarch64-linux-gnu")
    add("--name", help="the prefix of the C names (default: from the name of the output)")
    add("--passes", default="", help="run these passes, a,b{option=1}, before the pipeline")
    add_xla_flags(parser)
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        if flags.output.suffix not in (".so", ".o"):
            raise ArgumentError("the output must end in .so or .o")
        flags.name = flags.name or _name_for(flags.output)
        if not c_library.is_c_name(flags.name):
            raise ArgumentError(f"{flags.name!r} is not a name in C; choose one with --name")
        passes = passes_named(flags.passes)
        target = resolve_target(cpu=flags.cpu, triple=flags.triple, fast_math=flags.fast_math)
    with collector_paused():
        alone = replace(target, ranks=1, has_lapack=False)
        return command.exit_status(lambda: _run(flags, alone, passes))


def _name_for(output: Path) -> str:
    stem = output.stem.removeprefix("lib") if output.suffix == ".so" else output.stem
    return re.sub(r"\W", "_", stem, flags=re.ASCII)


def _run(flags: argparse.Namespace, target: Target, passes: Sequence[ModulePass]) -> bool:
    text, filename = command.read_input(flags.input)
    runner = runner_for(flags, filename)
    with quoting(text, filename), progress("compiling"), runner.blaming():
        module = module_in(text, filename, flags.format, flags.keep_fusions)
        module = sized(module, flags.shapes or "", target.platform)
        require_platform(module, target.platform)
        target.attach(module)
        runner.apply_named(passes, module)
        signature, survey = Signature.of(module), Survey.of(module)
        survey.require_constants()
        for call in survey.calls:
            if not lapack.has_kernel(call.target):
                _require_linkable(call.target, place_of(call))
        for op in survey.transfers:
            raise UnsupportedError(
                f"{op.opcode} needs a runtime that a library lacks", place_of(op)
            )
        program = lower(module, target, runner.as_passes(module, target.platform))
        # In a module from the stage `buffers`, the survey sees no calls.
        for extern in program.externs:
            _require_linkable(extern.target, Place(filename))
        status.report("generating code")
        code = c_library.object_code(flags.name, program, signature, target)
    # C's aligned_alloc wants a multiple of the alignment, and may fail on 0.
    scratch_bytes = max(-(-program.arena_bytes // ALIGNMENT), 1) * ALIGNMENT
    targets = c_library.targets_of(program.externs)
    with command.replacing(flags.output.with_suffix(".h")) as header:
        header.write_text(c_header.header(flags.name, signature, scratch_bytes, targets))
        with command.replacing(flags.output) as output:
            if output.suffix == ".so":
                _link(code, output)
            else:
                output.write_bytes(code)
    return True


def _require_linkable(target: str, place: Place | None) -> None:
    if not c_library.can_link(target):
        message = f"the custom call {target!r} cannot be a C function in a library"
        raise UnsupportedError(message, place)


def _link(code: bytes, library: Path) -> None:
    try:
        linker = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise ArgumentError(f"CC is not a command: {error}") from None
    # The pool's workers never end, so their code must outlive a dlclose.
    options = ["-shared", "-Wl,-z,nodelete", "-pthread", "-lm"]
    with tempfile.TemporaryDirectory() as folder:
        (object_file := Path(folder, f"{library.stem}.o")).write_bytes(code)
        line = [*linker, object_file, "-o", library.absolute(), *options]
        try:
            linked = subprocess.run(line, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ExecutionError(
                f"cannot run the linker {linker[0]}: {error.strerror}. Set CC, or write an .o file"
            ) from None
    if linked.returncode:
        raise ExecutionError(f"{linker[0]} could not link the library:\n{linked.stderr.rstrip()}")
