"""Counts how many sections of StableHLO's own tests pass through hlo-run and hlo-opt.

python scripts/stablehlo_tests.py stablehlo/stablehlo/tests --platform=cpu --failures

Given `stablehlo/testdata/dynamic`, it compares each program with XLA at two sizes.
"""

import argparse
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import xhlo
from xhlo.tools import hlo_opt, hlo_run
from xhlo.tools.entries import filled_parts

DYNAMIC = {"with dynamic shapes": r"<\s*(\w+x)*[?*]"}
NOT_INTERPRETED = DYNAMIC | {"quantised": r"!quant\.", "with an interpreter.* op": r"interpreter\."}
NOT_INFERRED = DYNAMIC | {"with an op of a test dialect": r"hlo_test_"}
"""The sections that do not count, by what is in their code. The first reason that fits is given."""

VERIFIER_TESTS = {
    "ops_stablehlo.mlir": DYNAMIC,
    "verify_*.mlir": DYNAMIC,
    "ops_stablehlo_quantized.mlir": DYNAMIC,
    "ops_chlo.mlir": DYNAMIC,
    "infer_*.mlir": NOT_INFERRED,
}


class Section(NamedTuple):
    place: str
    text: str

    def run(self, command: Callable[[], int], *flags: str) -> str:
        """What the command says if it fails on this section, and else nothing."""
        stdin, said = io.TextIOWrapper(io.BytesIO(self.text.encode())), io.StringIO()
        with (
            patch.multiple(sys, argv=["", "-", *flags], stdin=stdin),
            redirect_stdout(io.StringIO()),
            redirect_stderr(said),
        ):
            return said.getvalue().partition("\n")[0] or "it failed" if command() else ""

    def refusal(self) -> str:
        """What is amiss, unless hlo-opt refuses this section as invalid."""
        if not self.run(hlo_opt.main):
            return "accepted"
        try:
            xhlo.parse(self.text)
        except (xhlo.ParseError, xhlo.InvalidProgramError):
            return ""
        except xhlo.UnsupportedError as error:
            return f"refused as unsupported: {error.message}"
        return "refused, but not by the verifier"


def sections_of(files: Iterable[Path]) -> Iterator[Section]:
    for file in sorted(files):
        for part in filled_parts(file.read_text("utf-8")):
            line = len(part) - len(part.lstrip("\n")) + 1
            yield Section(f"{file.name}:{line}", part)


def counted(title: str, files: Iterable[Path], exclusions: Mapping[str, str]) -> list[Section]:
    """Prints how many sections are left out for each reason, and gives the rest."""
    kept, left_out = list[Section](), Counter(dict.fromkeys(exclusions, 0))
    for section in sections_of(files):
        code = re.sub("//.*", "", section.text)
        if reasons := [reason for reason, mark in exclusions.items() if re.search(mark, code)]:
            left_out[reasons[0]] += 1
        else:
            kept.append(section)
    listed = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    print(f"{title}: {len(kept) + left_out.total()} sections, less {listed}")
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", type=Path, help="the folder stablehlo/tests of openxla/stablehlo")
    parser.add_argument("--platform", default="cpu", help="for hlo-run (default: cpu)")
    parser.add_argument("--failures", action="store_true", help="list the sections that fail")
    parser.add_argument("--every", type=int, default=1, help="of dynamic/, take each nth file")
    flags = parser.parse_args()
    is_dynamic = flags.tests.resolve().name == "dynamic"
    if not (is_dynamic or (flags.tests / "interpret").is_dir()):
        parser.error(f"{flags.tests} has no folder interpret")

    def report(what: str, sections: list[Section], fault_of: Callable[[Section], str]) -> None:
        faults = {section.place: fault for section in sections if (fault := fault_of(section))}
        passed, total = len(sections) - len(faults), len(sections)
        print(f"  {passed} of {total} {what}" + (f" ({passed / total:.1%})" if total else ""))
        for place, fault in faults.items() if flags.failures else ():
            print(f"    {place}: {fault}")

    if is_dynamic:
        from dynamic_testdata import fault_at_two_sizes

        files = sorted(flags.tests.glob("*.mlir"))[:: flags.every]
        sections = [Section(file.name, file.read_text("utf-8")) for file in files]
        what = f"agree with XLA on {flags.platform}"
        return report(what, sections, lambda each: fault_at_two_sizes(each.text, flags.platform))

    options = "--split-input-file", "--no-cache", f"--platform={flags.platform}"
    sections = counted("interpret/", flags.tests.glob("interpret/**/*.mlir"), NOT_INTERPRETED)
    report(f"pass on {flags.platform}", sections, lambda each: each.run(hlo_run.main, *options))
    for pattern, exclusions in VERIFIER_TESTS.items():
        sections = counted(pattern, flags.tests.glob(pattern), exclusions)
        valid = [each for each in sections if "expected-error" not in each.text]
        invalid = [each for each in sections if "expected-error" in each.text]
        report("valid ones are accepted", valid, lambda each: each.run(hlo_opt.main))
        report("invalid ones are refused as invalid", invalid, Section.refusal)


if __name__ == "__main__":
    main()
