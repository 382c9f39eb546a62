"""Looks for faster schedules, by timing them inside the whole program on its own inputs.

Each round gives every slow kernel its next candidate, compiles the program once, and runs it in
turns with the untuned one. So caches and data are as in real use, and a busy machine slows both.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.program import fusions_of
from xhlo.lowering.schedule import candidates
from xhlo.lowering.schedule.candidates import Schedules
from xhlo.runtime.abi import Arrays
from xhlo.runtime.function import CompiledFunction
from xhlo.tools.explanation import where
from xhlo.tools.profile import LAP, Stopwatch

TUNED_SHARE = 0.9
"""The slowest kernels that together take this much of the time are tuned."""

LEAST_GAIN = 0.03
"""Of a kernel's time. Less may well be noise."""

FEWEST_RUNS, MOST_RUNS, MEASURING_SECONDS = 3, 50, 0.1


@dataclass(eq=False)
class Kernel:
    """Equal fusions, which share their code and so their schedule."""

    fusions: list[hlo.FusionOp]
    row: int
    """Of the stopwatch."""
    seconds: float = 0
    """In one call of the untuned program."""
    ratio: float = 1
    """Of its time with the best schedules to that."""
    tried: set[Schedules] = field(default_factory=set[Schedules])

    def __post_init__(self) -> None:
        self.first = self.best = candidates.schedules_of(self.fusions[0])
        self.tried.add(self.first)
        self._runners_up: Iterator[Schedules] = candidates.runners_up(self.fusions[0])

    def next_candidate(self) -> Schedules | None:
        """The chooser's other plans come first, and then the neighbours of the best so far."""
        for schedules in chain(self._runners_up, candidates.neighbours(self.best)):
            if schedules not in self.tried:
                self.tried.add(schedules)
                if candidates.is_legal(self.fusions[0], schedules):
                    return schedules
        return None


Trial: TypeAlias = dict[Kernel, Schedules]


class Tuner:
    """`run` calls a function on the inputs, and `agrees` tells whether its results are right."""

    def __init__(
        self,
        module: ModuleOp,
        compile: Callable[[ModuleOp], CompiledFunction],
        run: Callable[[CompiledFunction], Arrays],
        agrees: Callable[[Arrays], bool],
    ) -> None:
        self._module, self._compile, self._run, self._agrees = module, compile, run, agrees
        equals: dict[Hashable, list[hlo.FusionOp]] = defaultdict(list)
        for op in filter(lambda op: op.results, fusions_of(module)):
            equals[op.form].append(op)
        self.kernels = [Kernel(fusions, row) for row, fusions in enumerate(equals.values(), 1)]
        self._stopwatch = Stopwatch(len(self.kernels) + 1)
        self.timed = self.wrong = 0
        """How many candidates have been run, and how many of them changed the results."""

    def tune(self, seconds: float) -> None:
        """Goes on until the time is up, or no candidate is left. It may be interrupted."""
        end = time.monotonic() + seconds
        untuned = self._compiled({})
        (times,) = self._least_times([untuned], end)
        for kernel in self.kernels:
            kernel.seconds = times[kernel.row]
        self.kernels.sort(key=lambda kernel: -kernel.seconds)
        sums = list(accumulate(kernel.seconds for kernel in self.kernels))
        slow = self.kernels[: sum(total < TUNED_SHARE * sums[-1] for total in sums) + 1]
        while time.monotonic() < end and (
            trial := {kernel: found for kernel in slow if (found := kernel.next_candidate())}
        ):
            self.timed += len(trial)
            self._judge(trial, untuned, end)

    def _judge(self, trial: Trial, untuned: CompiledFunction, end: float) -> None:
        function = self._compiled(trial)
        if not self._agrees(self._run(function)):
            items, half = list(trial.items()), len(trial) // 2
            self.wrong += not half
            for part in (items[:half], items[half:]) if half else ():
                if time.monotonic() < end:
                    self._judge(dict(part), untuned, end)
            return
        # The best of many is likely to have been lucky, so a winner has to win twice.
        ratios = dict.fromkeys(trial, 0.0)
        for _ in range(2):
            before, after = self._least_times([untuned, function], end)
            ratios = {
                kernel: ratio
                for kernel, earlier in ratios.items()
                if before[kernel.row]
                and (ratio := max(earlier, after[kernel.row] / before[kernel.row]))
                < kernel.ratio * (1 - LEAST_GAIN)
            }
            if not ratios:
                return
        for kernel, ratio in ratios.items():
            kernel.best, kernel.ratio = trial[kernel], ratio

    def _compiled(self, trial: Trial) -> CompiledFunction:
        """The program with the candidates and the other kernels' best, and a lap around each."""
        copies: dict[Any, Any] = {}
        module = self._module.clone(copies)
        for kernel in self.kernels:
            for original in kernel.fusions:
                fusion = copies[original.results[0]].owner
                candidates.assign(fusion, trial.get(kernel, kernel.best))
                fusion.parent.insert_op_before(_lap(0), fusion)
                fusion.parent.insert_op_after(_lap(kernel.row), fusion)
        return self._compile(module)

    def _least_times(self, functions: Sequence[CompiledFunction], end: float) -> list[list[float]]:
        """For each function, the least seconds of each row, over runs that take turns."""
        count = len(self.kernels) + 1
        least, start = [[math.inf] * count for _ in functions], time.monotonic()
        for runs in range(1, MOST_RUNS + 1):
            for function, times in zip(functions, least, strict=True):
                rows = self._stopwatch.restart()
                self._run(function)
                times[:] = map(min, times, (row.nanoseconds / 1e9 for row in rows))
            now = time.monotonic()
            if now > end or (runs >= FEWEST_RUNS and now - start > MEASURING_SECONDS):
                break
        return least

    def tuned(self) -> ModuleOp:
        """The module, with the best schedules so far."""
        for kernel in self.kernels:
            for fusion in kernel.fusions:
                candidates.assign(fusion, kernel.best)
        return self._module

    @property
    def status(self) -> str:
        before = sum(kernel.seconds for kernel in self.kernels)
        after = sum(kernel.seconds * kernel.ratio for kernel in self.kernels)
        saved = 1 - after / before if before else 0
        return f"{self.timed} schedules tried, {saved:.0%} of the kernels' time saved"

    def report(self) -> str:
        """What has changed in each kernel that got faster."""
        lines = [self.status]
        if self.wrong:
            lines.append(f"{self.wrong} were dropped, as their results were out of bounds")
        for kernel in self.kernels:
            if kernel.best != kernel.first:
                fusion, milliseconds = kernel.fusions[0], 1e3 * kernel.seconds
                times = f"{milliseconds:.3f} ms -> {milliseconds * kernel.ratio:.3f} ms"
                changes = ", ".join(chain(*map(_changes, kernel.first, kernel.best)))
                lines.append(f"{fusion.kind} at {where(fusion)}: {times} with {changes}")
        return "\n".join(lines)


def _lap(row: int) -> hlo.CustomCallOp:
    return hlo.CustomCallOp.make(target=LAP, config=str(row), has_side_effect=True)


def _changes(old: Schedule, new: Schedule) -> list[str]:
    """The fields of `new` that differ, as they are printed."""
    before, after = (re.findall(r"\w+ = (?:\[.*?\]|\w+)", str(s.attribute(s))) for s in (old, new))
    return [field for field in after if field not in before]
