"""Checks one program after another, and reduces each that fails in a new way."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from random import Random

from xdsl.dialects.builtin import ModuleOp

from xhlo import frontend
from xhlo.errors import ArgumentError, Error, Place
from xhlo.tools import command
from xhlo.tools.checking.check import Check
from xhlo.tools.fuzzing.variations import vary
from xhlo.tools.generator import generate
from xhlo.tools.generator.gaps import ON_CUDA, Gap
from xhlo.tools.generator.idioms import IDIOMS
from xhlo.tools.reduction.judges import Judge, Verdict, failing_alike, judging
from xhlo.tools.reduction.search import Reducer, written

COUNT, FOLDER = 200, Path("failures")

_NAME = "<program>"

_SECONDS_EACH = 120
"""For a program's check. One that takes longer is counted as not tested."""


@dataclass
class Campaign:
    check: Check
    folder: Path
    examples: Sequence[ModuleOp] = ()
    """Most programs are variations of these, if there are any."""
    report: Callable[[str], None] = lambda _: None
    tests: list[Path] = field(default_factory=list[Path])
    """Those that it has written."""
    counts: Counter[str] = field(default_factory=Counter[str])
    _known: set[Hashable] = field(default_factory=set[Hashable])

    def run(self, count: int) -> None:
        with judging(self.check, _NAME, detail=True) as judge, judging(self.check, _NAME) as quick:
            for number in range(count):
                text = written(self._program(number), "xhlo")
                verdict = judge(text, _SECONDS_EACH)
                self.counts["programs"] += 1
                self.counts["changed"] += verdict.is_changed
                self.counts["failed"] += bool(verdict.kind)
                self.counts["not tested"] += not verdict.is_tested
                if not verdict.is_tested and self.counts["not tested"] == 1:
                    self.report(f"program {number} could not be tested:\n{verdict.message}")
                if verdict.kind and verdict.symptom not in self._known:
                    self._keep(text, verdict, number, quick, judge)
                    self._known.add(verdict.symptom)
        if not self.counts["changed"] and not self.tests:
            advice = "" if self.examples else "; give an example of what they rewrite"
            raise ArgumentError(f"the passes changed no program, so nothing was tested{advice}")

    @property
    def summary(self) -> str:
        counts = self.counts
        parts = [f"the passes changed {counts['changed']}", f"{counts['failed']} failed"]
        parts += [f"{counts['not tested']} could not be tested"] * bool(counts["not tested"])
        return f"{counts['programs']} programs: {', '.join(parts)}"

    def _program(self, number: int) -> ModuleOp:
        rng = Random(f"{self.check.seed} {number}")
        if number < len(self.examples):
            return self.examples[number]
        if self.examples and number % 4:
            return vary(rng.choice(self.examples), rng)
        gaps = ON_CUDA if "cuda" in f"{self.check.platform}" else frozenset[Gap]()
        return generate(rng, rng.choice([20, 60, 600]), gaps=gaps, extras=IDIOMS)

    def _keep(self, text: str, verdict: Verdict, number: int, quick: Judge, judge: Judge) -> None:
        suffix = ".mlir"
        # A pass may fail only now and then, and a module may have no HLO text.
        with suppress(Error):
            _, fails = failing_alike(quick, text, _NAME)
            text = Reducer(text, fails).run()
            verdict = again if (again := judge(text, None)).kind else verdict
            if fails(as_hlo := written(frontend.parse(text), "hlo")):
                text, suffix = as_hlo, ".hlo"
        if verdict.symptom in self._known:
            return
        self._known.add(verdict.symptom)
        path = self.folder / f"{_stem(verdict, text)}{suffix}"
        headline = verdict.message.partition("\n")[0].partition("error: ")[2]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(
                f"cannot make it: {error.strerror}", Place(str(self.folder))
            ) from None
        with command.replacing(path) as draft:
            # A message may quote anything, and lit would obey a RUN line in it.
            comment = re.sub(r"(?<=[A-Z])([:.])", r" \1", headline)
            draft.write_text(f"// RUN: {self._command()}\n// {comment}\n\n{text}", "utf-8")
        self.tests.append(path)
        self.report(f"{path}: {headline} (from program {number})")

    def _command(self) -> str:
        """The one that fails on a test until the passes are mended."""
        check = self.check
        words = [f"--passes={','.join(str(step.spec()) for step in check.passes)}"]
        for each in fields(Check)[1:]:
            if (value := getattr(check, each.name)) != getattr(Check(), each.name):
                name = each.name.replace("_", "-")
                words.append(f"--{name}" if value is True else f"--{name}={value}")
        return f"hlo-run %s {shlex.join(words).replace('%', '%%')}"


def _stem(verdict: Verdict, text: str) -> str:
    """A name that says what failed, and that no other test has."""
    words = re.findall(r"[\w-]+", verdict.kind.removeprefix("the pass"))[:1]
    words += re.findall(r"(?<=\.)\w+", verdict.opcodes)[:1]
    return "-".join([*words, hashlib.sha256(text.encode()).hexdigest()[:6]])
