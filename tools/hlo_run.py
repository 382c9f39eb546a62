"""Compiles and runs a module, checks its results against a reference, and times it.

hlo-run model.hlo
hlo-run model.hlo --passes=hlo-inline,my-pass
hlo-run model.hlo --inputs x.npy weights.npz --save results.npz --reference_platform=
hlo-run model.hlo --tune -o tuned.mlir
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.driver.compiler import compile
from xhlo.driver.options import INTERPRETER, resolve_target
from xhlo.driver.reading import module_in, quoting, sized
from xhlo.driver.stages import advance, has_kernels
from xhlo.errors import ArgumentError, Error
from xhlo.runtime.abi import Arrays
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature
from xhlo.tools import arrays, command, feed_files
from xhlo.tools.checking.blame import require_match
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.comparison import Comparison
from xhlo.tools.checking.failures import Failure
from xhlo.tools.checking.flags import add_check_flags, check_from
from xhlo.tools.checking.runner import outputs_of, timed_call
from xhlo.tools.checking.trials import Trial, draw_trials
from xhlo.tools.entries import counterpart, filled_parts, programs_in
from xhlo.tools.feed_files import FeedFile
from xhlo.tools.gpu_profile import profile_for
from xhlo.tools.progress import progress
from xhlo.tools.ranks import Ranks
from xhlo.tools.watching import PassRunner
from xhlo.tools.watching.flags import add_dump_flags, has_xla_flags, runner_for


def main() -> int:
    parser = _parser()
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        if flags.profile or flags.tune or has_xla_flags(flags) or flags.reference_platform == "":
            flags.platform = flags.platform or "cpu"
        if flags.iterations < 1:
            raise ArgumentError("--iterations must be positive")
        if flags.profile and flags.platform == INTERPRETER:
            raise ArgumentError("--profile is for kernels, and the interpreter has none")
        if has_xla_flags(flags) and (flags.platform == INTERPRETER or flags.tune):
            raise ArgumentError("XLA's flags for passes take neither the interpreter nor --tune")
        if flags.tune != bool(flags.output):
            raise ArgumentError("--tune and -o, the file for the tuned module, need each other")
        if flags.tune and flags.platform != "cpu":
            raise ArgumentError("--tune is for the platform cpu")
        if not 0 < flags.tune_seconds < math.inf:
            raise ArgumentError("--tune-seconds must be positive")
        if flags.split_input_file and _writes_files(flags):
            raise ArgumentError("--split-input-file takes no flag that writes a file")
        if flags.reference_module and flags.reference_platform == "":
            raise ArgumentError("--reference_module needs a --reference_platform to run on")
        if flags.inputs and flags.trials:
            raise ArgumentError("--trials is for random inputs, and --inputs gives them")
        check = check_from(flags)
    return command.exit_status(lambda: (ranks := Ranks()).run(_Job(flags, check, ranks).run))


def _parser() -> argparse.ArgumentParser:
    parser = command.parser_for("hlo-run", __doc__)
    add_check_flags(parser)
    command.add_shapes(parser)
    add = parser.add_argument
    add("--reference_module", metavar="FILE", help="compare with the results of this module")
    add("--iterations", type=int, default=1, help="how often to run it (default: once)")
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
    add_dump_flags(parser)
    return parser


def _writes_files(flags: argparse.Namespace) -> bool:
    return bool(flags.save or flags.tune or flags.outfeed)


@dataclass
class _Job:
    flags: argparse.Namespace
    check: Check
    ranks: Ranks
    loaded: Arrays | None = None
    """The inputs, if they have been read for their sizes. A pipe can be read only once."""

    def run(self) -> bool:
        flags, communicator = self.flags, self.ranks.communicator
        if communicator and (flags.tune or flags.split_input_file or flags.trials):
            raise ArgumentError("--tune, --split-input-file and --trials take one process")
        options = {"cache": not flags.no_cache, "communicator": communicator}
        self.check = replace(self.check, options=options)
        text, filename = self.ranks.read_input(flags.input)
        if not flags.split_input_file:
            return self.run_part(text, filename)
        parts, passed = filled_parts(text), 0
        for part in parts:
            try:
                passed += self.run_part(part, filename)
            except Error as error:
                command.report(error)
        print(f"{passed} of {len(parts)} parts passed")
        return passed == len(parts)

    def run_part(self, text: str, filename: str) -> bool:
        flags, others, self.loaded = self.flags, None, None
        try:
            with quoting(text, filename):
                module = module_in(text, filename, flags.format, flags.keep_fusions)
                if flags.reference_module:
                    source = self.ranks.read_input(flags.reference_module)
                    others = module_in(*source, keep_fusions=flags.keep_fusions)
                programs = list(programs_in(module))
                if len(programs) > 1 and _writes_files(flags):
                    raise ArgumentError("a flag that writes a file needs just one function to run")
                for program in map(self.sized, programs):
                    other = others and self.sized(counterpart(program, others))
                    watching = runner_for(flags, flags.input)
                    with progress("running the passes"):
                        comparison = Comparison(self.check, program, other, watching)
                    self.run_program(comparison, watching)
        except Failure as failure:
            if flags.print_literals and failure.trial:
                arrays.show("failing input", failure.trial.arrays)
            command.report(failure)
            return False
        return True

    def sized(self, module: ModuleOp) -> ModuleOp:
        """Without `--shapes`, the files of inputs give a symbolic module its sizes."""
        flags, shapes = self.flags, self.flags.shapes or ""
        if flags.inputs and not shapes and hlo.is_symbolic(module):
            types = Signature.of(module).flat_parameters
            self.loaded = self.loaded or arrays.load(list(map(self.ranks.own, flags.inputs)), types)
            shapes = arrays.shapes_of(dict(enumerate(self.loaded)), types)
        return sized(module, shapes, flags.platform)

    def run_program(self, comparison: Comparison, watching: PassRunner) -> None:
        flags, ranks, subject = self.flags, self.ranks, comparison.subject
        compares = flags.reference_platform != ""
        for runner in [subject, comparison.reference][: 1 + compares]:
            if runner.platform == INTERPRETER and has_kernels(runner.module):
                raise ArgumentError(
                    "the interpreter cannot run a module that is past the stage scheduled; "
                    "run it on the platform that it was made for, with --reference_platform="
                )
        start = time.perf_counter()
        profile = profile_for(subject.platform) if flags.profile else None
        with progress("compiling"), watching.blaming():
            passes = profile.passes(subject.module) if profile else None
            passes = watching.as_passes(subject.module, subject.platform, passes)
            function = compile(subject.module, subject.platform, passes=passes, **subject.options)
        print(f"compiled for {subject.platform} in {_duration(time.perf_counter() - start)}")
        trial = self.first_trial(function, comparison.original)
        if not profile:  # That would count the comparison's runs too.
            subject.function = function

        # A wrong module may never end, and only the comparison would notice that.
        if compares and comparison.is_of_modules:
            self.compare(comparison, trial)
        with progress("running"):
            results, first = timed_call(function, trial)
            outfeed = feed_files.drain(function)
            later = [timed_call(function, trial)[1] for _ in range(flags.iterations - 1)]
        _report_time([first, *later])
        if profile:
            print(profile.report(flags.iterations, partial(outputs_of, function, trial)))
        outputs = results + feed_files.joined(outfeed)
        if flags.print_literals:
            arrays.show("input", trial.arrays)
            arrays.show("result", results)
            arrays.show("outfeed", outputs[len(results) :])
        if compares and not comparison.is_of_modules:
            self.compare(comparison, trial, outputs)
        if compares:
            print(comparison.verdict())
        if flags.tune:
            self.tune(comparison, trial, outputs)
        files = [(flags.save, results), *((path, outfeed[k]) for k, path in flags.outfeed)]
        arrays.save((ranks.own(path), data) for path, data in files if path and ranks.writes(path))

    def first_trial(self, function: CompiledFunction, module: ModuleOp) -> Trial:
        """The inputs of the runs that are timed, once all files are seen to fit."""
        flags, own, types = self.flags, self.ranks.own, function.signature.flat_parameters
        if flags.inputs:
            trial = Trial(self.loaded or arrays.load(list(map(own, flags.inputs)), types))
        else:
            trial = next(draw_trials(module, flags.seed, [], 1))
        files = [FeedFile(channel, own(path)) for channel, path in flags.infeed]
        for channel, path in flags.outfeed:
            if channel not in function.outfeed.types:
                raise ArgumentError(f"the program writes nothing to channel {channel}, for {path}")
        return replace(trial, infeed=feed_files.read_items(function, files))

    def compare(self, comparison: Comparison, first: Trial, outputs: Arrays | None = None) -> None:
        # A rank that found a mismatch would leave the others waiting, were there more runs.
        is_alone = not self.ranks.communicator
        trials: Iterator[Trial] = iter([first])
        if is_alone and not self.flags.inputs:
            trials = (replace(trial, infeed=first.infeed) for trial in comparison.trials())
        with progress(f"comparing with {comparison.reference_name}"):
            require_match(comparison, trials, outputs)

    def tune(self, comparison: Comparison, trial: Trial, expected: Arrays) -> None:
        """Writes the module with the best schedules that are found, also after Ctrl-C."""
        from xhlo.tools.tune import Tuner

        def agrees(results: Arrays) -> bool:
            faults = map(replace(comparison.bounds, is_strict=False).fault, results, expected)
            return len(results) == len(expected) and not any(faults)

        flags, module = self.flags, comparison.subject.module
        options = {"cpu": flags.cpu, "fast_math": flags.fast_math}
        resolve_target(**options).attach(module)
        advance(module, "scheduled")
        build = partial(compile, cache=False, seed=flags.seed, **options)
        tuner = Tuner(module, build, partial(outputs_of, trial=trial), agrees)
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


def _report_time(times: Sequence[float]) -> None:
    first, *later = times
    if not later:
        print(f"ran in {_duration(first)}")
        return
    print(
        f"ran {len(times)} times: first {_duration(first)}, "
        f"then median {_duration(statistics.median(later))}, least {_duration(min(later))}"
    )


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
