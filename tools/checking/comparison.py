"""Runs a module against its reference on several trials."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from xhlo.driver import status
from xhlo.driver.options import INTERPRETER
from xhlo.driver.stages import has_kernels
from xhlo.errors import Error, ExecutionError
from xhlo.runtime.abi import Arrays
from xhlo.runtime.signature import Signature, spell
from xhlo.tools.checking import trials
from xhlo.tools.checking.bounds import Bounds, coarsest_tolerance
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.failures import Fault
from xhlo.tools.checking.history import history_of
from xhlo.tools.checking.magnifying import SHRINKINGS, is_like_noise, nudged, shrunk
from xhlo.tools.checking.open_results import first_open_op
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.time_limit import OutOfTime
from xhlo.tools.checking.trials import Trial
from xhlo.tools.watching import PassRunner

USUAL_SECONDS = 20
"""Of the processor's time. Unless their number is given, no trial starts that would end later."""

_EXACT = Bounds(0, 0, is_strict=True)


class Mismatch(NamedTuple):
    fault: Fault
    trial: Trial
    want: Arrays
    """The outputs of the reference."""


class Comparison:
    """The subject is the module after the passes. The reference is `other`, or it before them."""

    def __init__(
        self,
        check: Check,
        module: ModuleOp,
        other: ModuleOp | None = None,
        watched: PassRunner | None = None,
    ) -> None:
        """`watched` runs the check's passes, for dumps. The runs that follow are not dumped."""
        self.check, self.original, self.has_other = check, module, other is not None
        self.steps, pipeline = [], check.pass_runner
        if check.passes:
            target = check.target_of(module, check.platform)
            self.steps = history_of(
                module, check.passes, target, watched or pipeline, check.timeout
            )
        after, before = self.steps[-1].after if self.steps else module, other or module

        # Two modules are best run on one platform, where nothing else makes a difference.
        self.is_of_modules = bool(self.steps) or self.has_other
        is_lowered = has_kernels(after) or has_kernels(before)
        usual = INTERPRETER if self.is_of_modules and not is_lowered else "cpu"
        platform = check.platform or usual
        is_shared = self.is_of_modules and (has_kernels(before) or not has_kernels(after))
        reference_platform = check.reference_platform or (platform if is_shared else INTERPRETER)

        options = {"seed": check.seed, **check.options}
        tuning = {"cpu": check.cpu, "gpu_arch": check.gpu_arch, "fast_math": check.fast_math}
        self.subject = Runner(after, platform, options | tuning, pipeline)
        self.reference = Runner(before, reference_platform, options, pipeline)
        is_strict = platform == reference_platform and not check.fast_math
        least = 0 if is_strict else max(coarsest_tolerance(before), 1e-3 * check.fast_math)
        self.bounds = Bounds(check.abs_error_bound, check.rel_error_bound, least, is_strict)

        self._are_identical, self._remarks = True, list[str]()
        self._outcomes: list[int] = []
        """For each trial that agreed, a hash of its outputs without their NaNs."""
        self._seconds: dict[tuple[ModuleOp, str], float] = {}
        """What the first run of each module took on a platform."""

    def trials(self) -> Iterator[Trial]:
        kinds = [trials.tied]
        if not self.check.fast_math:  # That may drop a NaN.
            kinds += [trials.sprinkled, trials.special]
        if self.bounds.is_strict:  # Between platforms, large inputs only magnify rounding.
            kinds += [trials.spread]
        count = self.check.trials or max(trials.usual_count(self.original), len(kinds) + 1)
        return trials.draw_trials(
            self.reference.module, self.check.seed, [*kinds, trials.ordinary], count
        )

    def mismatches(
        self, given: Iterable[Trial] | None = None, first: Arrays | None = None
    ) -> Iterator[Mismatch]:
        """The subject's outputs in the `first` trial may be known already."""
        if self._is_pointless:
            return
        start = time.process_time()
        for number, trial in enumerate(given or self.trials()):
            spent = time.process_time() - start
            if number and not self.check.trials and spent + spent / number > USUAL_SECONDS:
                self._remarks.append("made fewer trials, as they are slow; --trials asks for more")
                break
            status.report(trial.description)
            try:
                want = self._expected(trial)
            except Error as error:
                if not number:
                    raise
                self._remarks.append(f"left out {trial.description}: {error.text}")
                continue
            fault = self.fault(self.subject, trial, want, None if number else first)
            if fault and not (number and self._is_open(trial)):
                yield Mismatch(fault, trial, want)
            if not fault:
                self._count(want)

    def matches_when_shrunk(self, mismatch: Mismatch) -> bool:
        """Whether the module magnifies rounding on these inputs, and matches on smaller ones."""
        check, (fault, trial, want) = self.check, mismatch
        has_bounds = (check.abs_error_bound, check.rel_error_bound) != (None, None)
        if self.bounds.is_strict or has_bounds or not trial.is_random:
            return False
        with suppress(Error, OutOfTime):
            for divisor in SHRINKINGS:
                if fault.kind != "values" or not self._differs_by_noise(trial, want):
                    break
                want = self._expected(trial := shrunk(mismatch.trial, divisor))
                if not (fault := self.fault(self.subject, trial, want)):
                    self._count(want)
                    reason = "the module magnifies rounding errors"
                    self._remarks.append(f"{reason}, so compared {trial.description}")
                    return True
        return False

    def _differs_by_noise(self, trial: Trial, want: Arrays) -> bool:
        got, noisy = self._outputs(self.subject, trial), self._expected(nudged(trial))
        triples = zip(got, want, noisy, strict=False)
        return all(is_like_noise(x, y, z) for x, y, z in triples if self.bounds.fault(x, y))

    def _count(self, outputs: Arrays) -> None:
        self._outcomes.append(hash(tuple(x[x == x].tobytes() for x in outputs)))

    def fault(
        self, runner: Runner, trial: Trial, want: Arrays, got: Arrays | None = None
    ) -> Fault | None:
        """How a module's outputs differ from the reference's, or why it has none."""
        ours, theirs = (Signature.of(each.module) for each in (runner, self.reference))
        for role in "parameters", "results":
            if (a := getattr(ours, f"flat_{role}")) != (b := getattr(theirs, f"flat_{role}")):
                return Fault("types", f"the {role} are {spell(a)}, and should be {spell(b)}")
        try:
            got = self._outputs(runner, trial) if got is None else got
        except OutOfTime as stop:
            return Fault("an endless loop", f"the module {stop}; --timeout gives it longer")
        except MemoryError:
            raise
        except Exception as error:
            return Fault.of(error)
        if [(x.dtype, x.shape) for x in got] != [(x.dtype, x.shape) for x in want]:
            return Fault("types", "the outfeed or a bounded result has another length")
        for number, (x, y) in enumerate(zip(got, want, strict=True)):
            if fault := self.bounds.fault(x, y):
                return fault._replace(text=f"result {number} differs: {fault.text}")
            self._are_identical = self._are_identical and not _EXACT.fault(x, y)
        return None

    def _expected(self, trial: Trial) -> Arrays:
        try:
            return self._outputs(self.reference, trial)
        except OutOfTime as stop:
            raise ExecutionError(f"the reference {stop}") from None

    def _outputs(self, runner: Runner, trial: Trial) -> Arrays:
        _ = runner.function  # To compile is no part of a run's time.
        start = time.process_time()
        outputs = runner(trial, self.check.timeout or self._limit(runner))
        self._seconds.setdefault((runner.module, runner.platform), time.process_time() - start)
        return outputs

    def _limit(self, runner: Runner) -> float | None:
        """The seconds after which a loop counts as endless."""
        if not runner.has_loops:
            return None
        if (own := self._seconds.get((runner.module, runner.platform))) is not None:
            return 2 + 20 * own
        # A pass may well turn one fast op into a slow loop.
        theirs = self._seconds.get((self.reference.module, runner.platform))
        return None if theirs is None else 10 + 100 * theirs

    def _is_open(self, trial: Trial) -> bool:
        """Two platforms may each be right, and still differ."""
        if self.bounds.is_strict or has_kernels(self.reference.module):
            return False
        if op := first_open_op(self.reference, trial):
            reason = f"{op.name} has no one right answer for a NaN or an infinity"
            self._remarks.append(f"left out {trial.description}, as {reason}")
        return op is not None

    @cached_property
    def is_changed(self) -> bool:
        return any(step.is_change for step in self.steps)

    @property
    def _is_pointless(self) -> bool:
        is_alike = self.subject.platform == self.reference.platform and not self.has_other
        return bool(self.steps) and is_alike and not self.is_changed

    @property
    def reference_name(self) -> str:
        if self.has_other:
            return "the reference module"
        return "the module before the passes" if self.steps else self.reference.platform

    def verdict(self) -> str:
        """After a search that found no mismatch."""
        if self._is_pointless:
            return "the passes leave the module as it was, so the results match"
        count = len(self._outcomes)
        trials = f", in {count} trials" if count > 1 else ""
        how = ""
        if self.is_of_modules:
            how = ": they are identical" if self._are_identical else ", but are not identical"
        verdict = f"the results match those of {self.reference_name}{trials}{how}"
        if count > 1 and len(set(self._outcomes)) == 1:
            verdict += "; but no input changed them, so this may say little. Try --inputs"
        remarks = self._remarks
        more = [f"and {len(remarks) - 2} more"] if len(remarks) > 3 else remarks[2:]
        return "\n".join([*remarks[:2], *more, verdict])
