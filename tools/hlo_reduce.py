"""Shrinks a module while it still fails: under passes, between platforms, or by a command.

hlo-reduce model.hlo --passes=hlo-inline,my-pass -o small.hlo
hlo-reduce model.hlo --platform=cuda -o small.hlo
hlo-reduce model.hlo --test=./fails.sh -o small.hlo
"""

import argparse
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

from xhlo.driver.reading import module_in, quoting
from xhlo.errors import ArgumentError
from xhlo.frontend.files import detect_format
from xhlo.runtime.signature import Signature
from xhlo.tools import arrays, command
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.flags import add_check_flags, check_from
from xhlo.tools.progress import announce, progress
from xhlo.tools.reduction.constants import with_inputs
from xhlo.tools.reduction.judges import failing_alike, judging, judging_by
from xhlo.tools.reduction.search import Reducer, written


def main() -> int:
    parser = command.parser_for("hlo-reduce", __doc__)
    add_check_flags(parser)
    add = parser.add_argument
    add("--test", metavar="COMMAND", help="gets a file's name, and exits with 0 unless that fails")
    add("--inputs", nargs="+", type=Path, metavar="FILE", help="if only these show the failure")
    add("-o", dest="output", default="-", help="the file to write (default: print)")
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        check = check_from(flags)
        if flags.test is not None and (check != Check() or not flags.test.strip()):
            raise ArgumentError("--test takes a command, and the place of the flags that compare")
        if flags.reference_platform == "":
            raise ArgumentError("there must be a --reference_platform to compare with")
    return command.exit_status(lambda: _run(flags, check))


def _run(flags: argparse.Namespace, check: Check) -> bool:
    text, filename = command.read_input(flags.input)
    if flags.inputs:
        with quoting(text, filename):
            module = module_in(text, filename, flags.format)
        given = arrays.load(flags.inputs, Signature.of(module).flat_parameters)
        text = written(with_inputs(module, given), flags.format or detect_format(text))
        filename += " (with its inputs)"
    if flags.test:
        judges = judging_by(flags.test, Path(flags.input).suffix)
    else:
        judges = judging(check, filename, format=flags.format, keep_fusions=flags.keep_fusions)
    interrupt = None
    with _writing(flags.output) as write, judges as judge:
        with progress("testing the module"):
            verdict, fails = failing_alike(judge, text, filename)
        announce(f"the failure to keep:\n{verdict.message}")
        reducer = Reducer(text, fails, flags.format, announce)
        try:
            with progress("reducing", status=lambda: f"{reducer.tests} tests"), _heeding_sigterm():
                reducer.run()
        except (KeyboardInterrupt, Exception) as caught:  # Hours of work are not to be lost.
            interrupt = caught
        write(reducer.best)
    announce(
        f"{'stopped at' if interrupt else 'reduced to'} {reducer.size}, in {reducer.tests} tests"
    )
    if interrupt:
        raise interrupt
    return True


@contextmanager
def _writing(name: str) -> Generator[Callable[[str], object]]:
    """It is entered first, so that a file that cannot be written wastes no work."""
    if name == "-":
        yield sys.stdout.write
        return
    with command.replacing(Path(name)) as draft:
        yield lambda text: draft.write_text(text, "utf-8", "surrogateescape")


@contextmanager
def _heeding_sigterm() -> Generator[None]:
    """So that `timeout 600 hlo-reduce ...` keeps the best result too."""
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
