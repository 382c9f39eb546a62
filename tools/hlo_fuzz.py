"""Tries passes on random programs, and writes a reduced lit test for each failure.

hlo-opt --fuzz --passes=my-pass -o failures
hlo-opt --fuzz --passes=my-pass example.hlo    most programs are then variations of that one
"""

import argparse
from pathlib import Path

from xhlo.driver.reading import module_in, quoting
from xhlo.errors import ArgumentError
from xhlo.tools import command
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.flags import add_check_flags, check_from
from xhlo.tools.entries import filled_parts, programs_in
from xhlo.tools.fuzzing.campaign import COUNT, FOLDER, Campaign
from xhlo.tools.progress import announce, progress


def main() -> int:
    parser = command.parser_for("hlo-opt --fuzz", __doc__)
    parser.set_defaults(input=None)
    command.add_switch(parser, "--fuzz", argparse.SUPPRESS)
    add_check_flags(parser)
    add = parser.add_argument
    add("--count", type=int, default=COUNT, help=f"how many programs to try (default: {COUNT})")
    add("-o", dest="output", type=Path, default=FOLDER, help=f"for the tests (default: {FOLDER})")
    flags = command.parse_flags(parser)
    with command.checking_flags(parser):
        check = check_from(flags)
        if not check.passes:
            raise ArgumentError("--fuzz needs the --passes to try")
        if flags.count < 1:
            raise ArgumentError("--count must be positive")
    return command.exit_status(lambda: _run(flags, check))


def _run(flags: argparse.Namespace, check: Check) -> bool:
    campaign = Campaign(check, flags.output, report=announce)
    if flags.input:
        text, filename = command.read_input(flags.input)
        for part in filled_parts(text):
            with quoting(part, filename):
                module = module_in(part, filename, flags.format, flags.keep_fusions)
                campaign.examples = [*campaign.examples, *programs_in(module)]
    try:
        with progress("fuzzing", status=lambda: campaign.summary):
            campaign.run(flags.count)
    finally:
        print(campaign.summary)
    return not campaign.tests
