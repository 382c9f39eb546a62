"""Compiles and runs a module, checks its results against the interpreter's, and times it.

hlo-run model.hlo
hlo-run model.hlo --inputs x.npy weights.npz --save results.npz --reference_platform=
hlo-run model.hlo --tune -o tuned.mlir
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp, StringAttr

from xhlo.driver.compiler import compile
from xhlo.driver.options import INTERPRETER, resolve_target
from xhlo.driver.reading import module_in, quoting
from xhlo.driver.stages import STAGE, advance
from xhlo.errors import ArgumentError, Error, ExecutionError
from xhlo.runtime.feeds import Item
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import leaves, nested
from xhlo.tools import arrays, command, feed_files
from xhlo.tools.entries import filled_parts, programs_in
from xhlo.tools.feed_files import FeedFile
from xhlo.tools.gpu_profile import profile_for
from xhlo.tools.progress import progress
from xhlo.tools.ranks import Ranks


def main() -> int:
    parser = _parser()
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        if flags.iterations < 1 or not 0 <= flags.seed < 1 << 64:
            raise ArgumentError("--iterations must be positive, and --seed from 0 to 2**64 - 1")
        if not (flags.abs_error_bound >= 0 and flags.rel_error_bound >= 0):
            raise ArgumentError("an error bound cannot be negative")
        if flags.profile and flags.platform == INTERPRETER:
            raise ArgumentError("--profile is for kernels, and the interpreter has none")
        if flags.tune != bool(flags.output):
            raise ArgumentError("--tune and -o, the file for the tuned module, need each other")
        if flags.tune and flags.platform != "cpu":
            raise ArgumentError("--tune is for the platform cpu")
        if not 0 < flags.tune_seconds < math.inf:
            raise ArgumentError("--tune-seconds must be positive")
        if flags.split_input_file and (flags.save or flags.tune or flags.outfeed):
            raise ArgumentError("--split-input-file takes no flag that writes a file")
        resolve_target(cpu=flags.cpu, gpu_arch=flags.gpu_arch)
    return command.exit_status(lambda: (ranks := Ranks()).run(partial(_run, flags, ranks)))


def _parser() -> argparse.ArgumentParser:
    parser = command.parser_for("hlo-run", __doc__)
    add = parser.add_argument
    add(
        "--platform",
        type=command.platform_flag,
        default="cpu",
        help="cpu (the default), cuda, cuda-sim or interpreter",
    )
    add(
        "--reference_platform",
        type=lambda name: name and command.platform_flag(name),
        default=INTERPRETER,
        help="what to compare with: the interpreter by default, and nothing if empty",
    )
    add("--gpu-arch", help="the GPU's architecture, such as sm_90")
    add("--abs_error_bound", type=float, default=1e-3, help="an element passes within this...")
    add("--rel_error_bound", type=float, default=1e-3, help="...or this (default: 0.001 each)")
    add("--iterations", type=int, default=1, help="how often to run it (default: once)")
    add("--seed", type=int, default=0, help="of the random inputs, and of the op rng")
    add("--inputs", nargs="+", type=Path, metavar="FILE", help=".npy and .npz files, in order")
    add("--save", type=Path, metavar="FILE", help="write the results to an .npy or .npz file")
    for name, verb in ("--infeed", "read the infeed from"), ("--outfeed", "write the outfeed to"):
        help = f"{verb} .npy or .npz files; CHANNEL=FILE for a host transfer"
        add(name, nargs="+", type=FeedFile.parse, default=[], metavar="FILE", help=help)
    command.add_switch(parser, "--split-input-file", "run each part between lines of `// -----`")
    command.add_switch(parser, "--print_literals", "print the inputs and the results")
    command.add_switch(parser, "--profile", "time each kernel; on cuda-sim, count its costs")
    command.add_switch(parser, "--no-cache", "do not use the cache of compiled code")
    command.add_switch(parser, "--tune", "time other schedules for the slowest kernels")
    add("--tune-seconds", type=float, default=60, help="the time for --tune (default: 60)")
    add("-o", dest="output", type=Path, metavar="FILE", help="where --tune writes the module")
    return parser


def _run(flags: argparse.Namespace, ranks: Ranks) -> bool:
    if flags.tune and ranks.communicator:
        raise ArgumentError("--tune takes one process, as each rank would choose for itself")
    if flags.split_input_file and ranks.communicator:
        raise ArgumentError("--split-input-file takes one process")
    text, filename = ranks.read_input(flags.input)
    if not flags.split_input_file:
        return _run_part(text, filename, flags, ranks)
    parts, passed = filled_parts(text), 0
    for part in parts:
        try:
            passed += _run_part(part, filename, flags, ranks)
        except Error as error:
            sys.stdout.flush()
            print(error, file=sys.stderr, flush=True)
    print(f"{passed} of {len(parts)} parts passed")
    return passed == len(parts)


def _run_part(text: str, filename: str, flags: argparse.Namespace, ranks: Ranks) -> bool:
    with quoting(text, filename):
        module = module_in(text, filename, flags.format, flags.keep_fusions)
        return all(_run_program(program, flags, ranks) for program in programs_in(module))


def _run_program(module: ModuleOp, flags: argparse.Namespace, ranks: Ranks) -> bool:
    start = time.perf_counter()
    _require_interpretable(module, flags)
    compile_for = partial(
        compile,
        module,
        seed=flags.seed,
        cache=not flags.no_cache,
        communicator=ranks.communicator,
    )
    profile = profile_for(flags.platform) if flags.profile else None
    with progress("compiling"):
        function = compile_for(
            flags.platform,
            cpu=flags.cpu,
            gpu_arch=flags.gpu_arch,
            fast_math=flags.fast_math,
            passes=profile.passes(module) if profile else None,
        )
    print(f"compiled for {flags.platform} in {_duration(time.perf_counter() - start)}")

    inputs, infeed = _inputs(function, flags, ranks)
    with progress("running"):
        results, first = _call(function, inputs, infeed)
        outfeed = feed_files.drain(function)
        later = [_call(function, inputs, infeed)[1] for _ in range(flags.iterations - 1)]
    _report_time([first, *later])
    if profile:
        print(profile.report(flags.iterations, partial(_outputs, inputs, infeed, function)))
    if flags.print_literals:
        arrays.show("input", inputs)
        arrays.show("result", results)
        arrays.show("outfeed", _joined(outfeed))
    if flags.reference_platform:
        with progress(f"running on {flags.reference_platform}"):
            expected = _outputs(inputs, infeed, compile_for(flags.reference_platform))
        if not _agree(results + _joined(outfeed), expected, flags):
            return False
    if flags.tune:
        _tune(module, flags, partial(_outputs, inputs, infeed), results + _joined(outfeed))
    outputs = [(flags.save, results), *((path, outfeed[k]) for k, path in flags.outfeed)]
    arrays.save((ranks.own(path), data) for path, data in outputs if path and ranks.writes(path))
    return True


def _tune(
    module: ModuleOp,
    flags: argparse.Namespace,
    run: Callable[[CompiledFunction], Sequence[NDArray[Any]]],
    expected: Sequence[NDArray[Any]],
) -> None:
    """Writes the module with the best schedules that are found, also after Ctrl-C."""
    from xhlo.tools.tune import Tuner

    def agrees(results: Sequence[NDArray[Any]]) -> bool:
        mismatch = partial(
            arrays.mismatch, absolute=flags.abs_error_bound, relative=flags.rel_error_bound
        )
        return len(results) == len(expected) and not any(map(mismatch, results, expected))

    options = {"cpu": flags.cpu, "fast_math": flags.fast_math}
    resolve_target(**options).attach(module)
    advance(module, "scheduled")
    tuner = Tuner(module, partial(compile, cache=False, seed=flags.seed, **options), run, agrees)
    interrupt = None
    with command.replacing(flags.output) as draft:
        try:
            with progress("tuning", flags.tune_seconds, lambda: tuner.status):
                tuner.tune(flags.tune_seconds)
        except KeyboardInterrupt as caught:
            interrupt = caught
        draft.write_text(f"{tuner.tuned()!s}\n", "utf-8", "backslashreplace")
    print(tuner.report())
    if interrupt:
        raise interrupt


def _require_interpretable(module: ModuleOp, flags: argparse.Namespace) -> None:
    stage = module.attributes.get(STAGE)
    is_lowered = isinstance(stage, StringAttr) and stage.data in ("loops", "buffers")
    if is_lowered and INTERPRETER in (flags.platform, flags.reference_platform):
        raise ArgumentError(
            "the interpreter cannot run a module that is past the stage fused; "
            "run it on the platform that it was made for, with --reference_platform="
        )


def _inputs(
    function: CompiledFunction, flags: argparse.Namespace, ranks: Ranks
) -> tuple[list[NDArray[Any]], dict[int, list[Item]]]:
    """The flat arguments and the items of the infeed, once all files are seen to fit."""
    types = function.signature.flat_parameters
    paths = [ranks.own(path) for path in flags.inputs or ()]
    inputs = arrays.load(paths, types) if paths else arrays.draw(types, flags.seed)
    files = [FeedFile(channel, ranks.own(path)) for channel, path in flags.infeed]
    infeed = feed_files.read_items(function, files)
    for channel, path in flags.outfeed:
        if channel not in function.outfeed.types:
            raise ArgumentError(f"the program writes nothing to channel {channel}, for {path}")
    return inputs, infeed


def _joined(outfeed: dict[int, list[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [array for channel in outfeed.values() for array in channel]


def _call(
    function: CompiledFunction, inputs: Sequence[NDArray[Any]], infeed: dict[int, list[Item]]
) -> tuple[list[NDArray[Any]], float]:
    """The flat results, and the seconds that they took."""
    feed_files.fill(function, infeed)
    donated = set(function.signature.donors.values())
    flat = (array.copy() if k in donated else array for k, array in enumerate(inputs))
    arguments = nested(function.signature.parameters, flat)
    start = time.perf_counter()
    results = function(*arguments)
    seconds = time.perf_counter() - start
    return list(leaves(results)), seconds


def _outputs(
    inputs: Sequence[NDArray[Any]], infeed: dict[int, list[Item]], function: CompiledFunction
) -> list[NDArray[Any]]:
    """The flat results of one call, and then what it wrote to the outfeed."""
    results, _ = _call(function, inputs, infeed)
    return results + _joined(feed_files.drain(function))


def _report_time(times: Sequence[float]) -> None:
    first, *later = times
    if not later:
        print(f"ran in {_duration(first)}")
        return
    print(
        f"ran {len(times)} times: first {_duration(first)}, "
        f"then median {_duration(statistics.median(later))}, least {_duration(min(later))}"
    )


def _agree(
    results: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], flags: argparse.Namespace
) -> bool:
    if [x.shape for x in results] != [x.shape for x in expected]:
        raise ExecutionError(f"the outfeed has another length on {flags.reference_platform}")
    faults = [
        f"error: result {number} differs from that of {flags.reference_platform}: {fault}"
        for number, (got, want) in enumerate(zip(results, expected, strict=True))
        if (fault := arrays.mismatch(got, want, flags.abs_error_bound, flags.rel_error_bound))
    ]
    if faults:
        sys.stdout.flush()
        print(*faults, sep="\n", file=sys.stderr)
    else:
        print(f"the results match those of {flags.reference_platform}")
    return not faults


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
