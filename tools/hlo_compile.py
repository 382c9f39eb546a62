"""Compiles modules to a shared library or an object file, with a C header beside it.

hlo-compile model.hlo -o libmodel.so    writes libmodel.h too, which declares model_run
hlo-compile model.bin -o libmodel.so --bind=params=weights.npz --shapes=1 --shapes=32
hlo-compile encode.mlir decode.mlir -o model.o --triple=aarch64-linux-gnu
"""

import argparse
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.ir.structural import structural_key
from xhlo.driver.options import resolve_target
from xhlo.driver.reading import module_in, quoting, sized
from xhlo.driver.stages import collector_paused
from xhlo.errors import ArgumentError, ExecutionError, Place
from xhlo.lowering.llvm.machine import host_triple, host_vectors
from xhlo.machine.levels import LEVELS, level_of, typical_processors
from xhlo.machine.processors import architecture_of
from xhlo.machine.target import Target
from xhlo.tools import command
from xhlo.tools.entries import with_entry
from xhlo.tools.library import given, names
from xhlo.tools.library.code import write_object
from xhlo.tools.library.functions import Function, Variant, compile_variant, has_integer_dots
from xhlo.tools.library.header import header
from xhlo.tools.progress import progress
from xhlo.tools.watching import PassRunner
from xhlo.tools.watching.flags import add_xla_flags, runner_for


class _Root(NamedTuple):
    """A public function of an input."""

    name: str
    module: ModuleOp
    parameters: given.Parameters
    text: str
    filename: str


def main() -> int:
    parser = command.parser_for("hlo-compile", __doc__, plural=True)
    command.add_shapes(parser, "append")
    add = parser.add_argument
    add("-o", dest="output", type=Path, required=True, help="the .so or .o file to write")
    help = "put the arrays of an .npy or .npz file into the library, as these parameters"
    add("--bind", action="append", default=[], metavar="[NAME=]FILE", help=help)
    help = "LLVM's names of processors, such as x86-64-v3, or native (default: any)"
    command.add_list(parser, "--cpu", lambda text: filter(None, text.split(",")), help)
    add("--triple", help="LLVM's name of the system, such as aarch64-linux-gnu")
    add("--name", help="the prefix of the C names (default: from the name of the output)")
    command.add_passes(parser, "run these passes, a,b{option=1}, before the pipeline")
    add_xla_flags(parser)
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        if flags.output.suffix not in (".so", ".o"):
            raise ArgumentError("the output must end in .so or .o")
        flags.name = flags.name or _name_for(flags.output)
        if not names.is_c_name(flags.name):
            raise ArgumentError(f"{flags.name!r} is not a name in C; choose one with --name")
        _targets(flags, [])
    with collector_paused():
        return command.exit_status(lambda: _run(flags))


def _name_for(output: Path) -> str:
    stem = output.stem.removeprefix("lib") if output.suffix == ".so" else output.stem
    return re.sub(r"\W", "_", stem, flags=re.ASCII)


def _targets(flags: argparse.Namespace, roots: Sequence[_Root]) -> dict[str, Target]:
    """By their processors' names. By default the first is the one that this machine would run."""
    triple, host = flags.triple or host_triple(), LEVELS[host_vectors()]
    is_native = architecture_of(triple) == architecture_of(host_triple())
    cpus = [host.typical if x == "native" and is_native else x for x in flags.cpu]
    if not cpus:
        cpus = typical_processors(triple, any(has_integer_dots(root.module) for root in roots))
        needs = {cpu: level_of(triple, cpu).needs for cpu in cpus}
        cpus.sort(key=lambda cpu: (is_native and needs[cpu] not in host.needs, -needs[cpu]))
    targets = {x: resolve_target(cpu=x, triple=triple, fast_math=flags.fast_math) for x in cpus}
    return {cpu: replace(target, ranks=1, has_lapack=False) for cpu, target in targets.items()}


def _run(flags: argparse.Namespace) -> bool:
    if "linux" not in (triple := flags.triple or host_triple()):
        raise ArgumentError(f"libraries are made only for Linux, not for {triple}")
    if not flags.output.parent.is_dir():  # To find that out only after the compile would waste it.
        raise ArgumentError("cannot write it: there is no such folder", Place(str(flags.output)))
    with progress("compiling"):
        roots = [root for name in flags.input for root in _roots_in(name, flags)]
        weights = list(given.read_weights(flags.bind))
        given.hand_out(weights, flags.shapes or [], [root.parameters for root in roots])
        targets, prefixes = _targets(flags, roots), names.Namer()
        functions: list[Function] = []
        for root in roots:
            own = names.words(root.name) or "function"
            family = prefixes.take(f"{flags.name}_{own}" if len(roots) > 1 else flags.name)
            with quoting(root.text, root.filename):
                functions += _functions_of(root, family, prefixes, flags, targets)
        _write(flags.output, flags.name, functions, targets)
    return True


def _roots_in(name: str, flags: argparse.Namespace) -> list[_Root]:
    text, filename = command.read_input(name)
    with quoting(text, filename):
        module = module_in(text, filename, flags.format, flags.keep_fusions)
        modules = {Path(filename).stem: module}
        if len(roots := hlo.roots_of(module)) > 1:
            modules = {own: with_entry(module, own) for own in roots}
        return [_Root(own, x, given.Parameters(x), text, filename) for own, x in modules.items()]


def _functions_of(
    root: _Root,
    family: str,
    prefixes: names.Namer,
    flags: argparse.Namespace,
    targets: Mapping[str, Target],
) -> Iterator[Function]:
    bound, results = root.parameters.bound, names.result_names(root.module)
    arguments = [name for k, name in enumerate(root.parameters.names) if k not in bound]
    for label, module in (sizes := _sizes_of(root, flags.shapes or [])):
        variants: dict[str, Variant] = {}
        for cpu, target in targets.items():
            # Only the first processor's passes are dumped.
            unwatched = PassRunner((), set(flags.xla_disable_hlo_passes))
            runner = unwatched if variants else runner_for(flags, root.filename)
            with runner.blaming():
                variants[cpu] = compile_variant(module.clone(), bound, target, flags.passes, runner)
        prefix = prefixes.take(f"{family}_{label or 'size'}") if len(sizes) > 1 else family
        yield Function(prefix, family, arguments, results, variants)


def _sizes_of(root: _Root, flags: Sequence[str]) -> list[tuple[str, ModuleOp]]:
    """The static modules that `--shapes` asks for, each once, with their parts of C names."""
    if not root.parameters.is_symbolic:
        return [("", root.module)]
    distinct: dict[Hashable, tuple[str, ModuleOp]] = {}
    for shapes, label in root.parameters.sizes(flags).items():
        module = sized(root.module, shapes, "cpu")
        distinct.setdefault(structural_key(module), (label, module))
    return list(distinct.values())


def _write(
    path: Path, name: str, functions: Sequence[Function], targets: Mapping[str, Target]
) -> None:
    with command.replacing(path.with_suffix(".h")) as draft:
        draft.write_text(header(name, functions))
        with command.replacing(path) as output, tempfile.TemporaryDirectory() as folder:
            object_file = output if path.suffix == ".o" else Path(folder, f"{path.stem}.o")
            with object_file.open("wb") as file:
                write_object(file, name, functions, targets)
            if path.suffix == ".so":
                _link(object_file, output)


def _link(object_file: Path, library: Path) -> None:
    try:
        linker = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise ArgumentError(f"CC is not a command: {error}") from None
    # The pool's workers may not have been ended, so their code must outlive a dlclose.
    options = ["-shared", "-Wl,-z,nodelete", "-pthread", "-lm"]
    line = [*linker, object_file, "-o", library.absolute(), *options]
    try:
        linked = subprocess.run(line, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ExecutionError(
            f"cannot run the linker {linker[0]}: {error.strerror}. Set CC, or write an .o file"
        ) from None
    if linked.returncode:
        raise ExecutionError(f"{linker[0]} could not link the library:\n{linked.stderr.rstrip()}")
