"""Narrows a mismatch down to a pass and an instruction, or to a platform and a kernel."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import StringIO
from textwrap import shorten

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.printer import Printer

from xhlo.dialects import hlo
from xhlo.dialects.ir.places import place_of, source_of
from xhlo.driver import status
from xhlo.driver.options import INTERPRETER
from xhlo.driver.stages import has_kernels, passes_to
from xhlo.errors import Error
from xhlo.runtime.abi import Arrays
from xhlo.tools.checking.comparison import Comparison
from xhlo.tools.checking.failures import Failure, Fault
from xhlo.tools.checking.history import Step, history_of
from xhlo.tools.checking.instructions import first_difference
from xhlo.tools.checking.kernels import first_wrong_kernel
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.trials import Trial
from xhlo.tools.explanation import contents_of, name_of, stages_of

MOST_SHOWN = 24
"""Elements of the inputs. With more, a message only names the trial."""

_MISMATCHES = "values", "signs of zeros"


def require_match(
    comparison: Comparison,
    trials: Iterable[Trial] | None = None,
    first: Arrays | None = None,
    detail: bool = True,
) -> None:
    """Raises a `Failure` unless all trials agree. Without `detail`, it names at most the pass."""
    is_alone = not comparison.check.options.get("communicator")
    for found in comparison.mismatches(trials, first):
        blame = _Blame(comparison, found.trial, found.want, detail)
        if not is_alone:  # One rank cannot run more by itself.
            text = f"against {comparison.reference_name}, {found.fault.text}"
            raise blame.with_trial(Failure(text, found.fault.kind), found.fault)
        # Smaller inputs may spare a wrong kernel, so each must also be right on the first ones.
        if not comparison.matches_when_shrunk(found) or blame.has_wrong_kernel():
            raise blame.with_trial(blame.failure(found.fault), found.fault)


@dataclass
class _Blame:
    comparison: Comparison
    trial: Trial
    want: Arrays
    """The outputs of the reference."""
    detail: bool

    def failure(self, fault: Fault) -> Failure:
        """The first that is at fault, of the module itself, each pass, and the platform."""
        comparison = self.comparison
        subject, reference = comparison.subject, comparison.reference
        original = replace(reference, module=comparison.original)
        if comparison.has_other and (own := self._fault(original)):
            who = "the module"
            failure = Failure(f"{who} differs from the reference: {own.text}", f"{who}: {own.kind}")
            self._add_instruction(failure, "this differs from the reference", original, reference)
        elif found := self._first_wrong(comparison.steps):
            failure = self._of_pass(*found)
        else:
            text = f"{subject.platform} differs from {reference.platform}: {fault.text}"
            failure = Failure(text, f"the platform {subject.platform}: {fault.kind}")
            if self.detail and fault.kind in _MISMATCHES:
                with suppress(Error):  # The failure is known, even if the search meets another.
                    failure = self._with_kernel(failure)
        return failure

    def with_trial(self, failure: Failure, fault: Fault) -> Failure:
        failure.trial = self.trial
        if fault.kind == "signs of zeros":
            failure.notes.append("--fast-math or --abs_error_bound lets 0 and -0 pass as equal")
        if fault.kind != "types" and self.trial.arrays:
            failure.notes.append(f"on {self.trial.description}{_spelled(self.trial.arrays)}")
        return failure

    def _fault(self, runner: Runner) -> Fault | None:
        if has_kernels(runner.module) and runner.platform == INTERPRETER:
            runner = replace(self.comparison.subject, module=runner.module)
        return self.comparison.fault(runner, self.trial, self.want)

    def _first_wrong(self, steps: Sequence[Step]) -> tuple[Step, Fault] | None:
        """It runs on the platform of the reference, so that only the passes make a difference."""
        for step in steps:
            status.report(f"checking {step.name}")
            is_changed = step is steps[-1] or step.is_change
            runner = replace(self.comparison.reference, module=step.after)
            if is_changed and (fault := self._fault(runner)):
                return step, fault
        return None

    def _of_pass(self, step: Step, fault: Fault) -> Failure:
        who = f"the pass {step.name}"
        failure = Failure(f"after {who}, {fault.text}", f"{who}: {fault.kind}")
        new, old = (replace(self.comparison.reference, module=m) for m in (step.after, step.before))
        self._add_instruction(failure, f"{who} changes this value", new, old)
        return failure

    def _add_instruction(self, failure: Failure, what: str, new: Runner, old: Runner) -> None:
        is_mismatch = failure.kind.endswith(_MISMATCHES)
        if not (self.detail and is_mismatch) or has_kernels(new.module) or has_kernels(old.module):
            return
        status.report("looking for the instruction")
        found = None
        with suppress(Error):  # The failure is known, even if the interpreter cannot trace it.
            found = first_difference(new, old, self.trial, self.comparison.bounds)
        if found:
            when = f" in its run number {found.repeat + 1}" if found.repeat else ""
            notes = [f"it was {_printed([found.old])}", f"it is  {_printed(found.now)}"]
            # The file that the user has at hand.
            op = found.new if old is self.comparison.reference else found.old
            _point_at(failure, op, f"{what}{when}: {found.fault.text}", notes)
            failure.opcodes = found.old.name

    def _scheduled(self) -> Iterator[tuple[Runner, Sequence[Step]]]:
        """Each compiled side at the stage `scheduled`, and the passes that took it there.

        The interpreter is the judge, so a wrong kernel may also be one of the reference's.
        """
        comparison = self.comparison
        for runner in comparison.subject, comparison.reference:
            if runner.platform == INTERPRETER or has_kernels(runner.module):
                continue
            target = comparison.check.target_of(runner.module, runner.platform)
            passes = passes_to("scheduled", runner.module, runner.platform)
            steps = history_of(runner.module, passes, target, runner.pipeline)
            yield replace(runner, module=steps[-1].after) if steps else runner, steps

    def has_wrong_kernel(self) -> bool:
        bounds = self.comparison.bounds
        return any(first_wrong_kernel(side, self.trial, bounds) for side, _ in self._scheduled())

    def _with_kernel(self, failure: Failure) -> Failure:
        comparison = self.comparison
        for scheduled, steps in self._scheduled():
            is_judge = comparison.reference.platform == INTERPRETER
            is_wrong = is_judge and self._fault(replace(scheduled, platform=INTERPRETER))
            if is_wrong and (wrong_step := self._first_wrong(steps)):
                inner = self._of_pass(*wrong_step)
                inner.notes.append(f"that pass is part of the pipeline for {scheduled.platform}")
                return inner
            status.report("looking for the kernel")
            if found := first_wrong_kernel(scheduled, self.trial, comparison.bounds):
                _point_at_kernel(failure, scheduled.platform, *found)
                return failure
        failure.notes.append(
            "no kernel differs by itself, so the module may magnify rounding errors"
        )
        return failure


def _point_at(failure: Failure, op: Operation, message: str, notes: Sequence[str]) -> None:
    """What was the message becomes a note."""
    source = [f"it comes from {place}" for place in [source_of(op)] if place]
    failure.notes += [*notes, *source, failure.message]
    failure.message, failure.place = message, place_of(op)


def _point_at_kernel(failure: Failure, platform: str, fusion: hlo.FusionOp, fault: Fault) -> None:
    failure.opcodes = "; ".join(", ".join(contents_of(stage)) for stage in stages_of(fusion))
    names = ", ".join(dict.fromkeys(map(name_of, fusion.results)))
    kernel = f"the {fusion.kind} kernel that computes {names}"
    notes = [f"it holds {failure.opcodes}", f"its schedule is {fusion.schedule}"]
    _point_at(
        failure, fusion, f"{kernel} is the first to differ on {platform}: {fault.text}", notes
    )


def _printed(what: Sequence[Operation] | SSAValue) -> str:
    """A line for each op, without its regions."""
    if isinstance(what, SSAValue):
        return f"dropped, and its users get %{name_of(what)}"
    printer, lines = Printer(), list[str]()
    for op in what:
        printer.stream = stream = StringIO()
        printer.print_op(op)
        lines.append(shorten(stream.getvalue().partition("\n")[0].removesuffix("{"), 200))
    return "\n             ".join(lines)


def _spelled(arrays: Arrays) -> str:
    if sum(array.size for array in arrays) > MOST_SHOWN:
        return ""
    texts = (np.array2string(np.asarray(array), separator=", ") for array in arrays)
    return ": " + "; ".join(" ".join(text.split()) for text in texts)
