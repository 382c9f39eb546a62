"""The flags of XLA and of `mlir-opt` that disable passes or watch them."""

import argparse
import re
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from xhlo.driver.pass_names import names_in
from xhlo.tools.command import add_list, add_switch
from xhlo.tools.watching import PassRunner, Watcher


def add_xla_flags(parser: argparse.ArgumentParser) -> None:
    add_disabling_flag(parser)
    add_dump_flags(parser)


def add_disabling_flag(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--xla_disable_hlo_passes", names_in, "skip these passes")


def add_dump_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--xla_dump_to", metavar="DIR", help="write the module and its code to files in here")
    help = "also dump before and after the passes that match; .* is for those that change it"
    add("--xla_dump_hlo_pass_re", type=_pattern, metavar="REGEX", help=help)
    add_switch(parser, "--xla_dump_hlo_as_text", "dump, to standard output unless DIR is given")


def add_mlir_flags(parser: argparse.ArgumentParser) -> None:
    for side in "before", "after":
        help = f"print the module {side} these passes, to standard error"
        add_list(parser, f"--print-ir-{side}", names_in, help)
    for names, help in {
        "--print-ir-before-all": "print it before each pass",
        "--print-ir-after-all --print-between-passes": "print it after each pass",
        "--print-ir-after-change": "print it only after passes that have changed it",
        "--print-ir-after-failure": "print it after a pass that fails",
        "--pass-statistics --statistics": "say which ops each pass adds and removes, and why",
    }.items():
        add_switch(parser, names, help)


def has_xla_flags(flags: argparse.Namespace) -> bool:
    return bool(flags.xla_disable_hlo_passes) or _asks_for_dumps(flags)


def _asks_for_dumps(flags: argparse.Namespace) -> bool:
    return bool(flags.xla_dump_to or flags.xla_dump_hlo_pass_re or flags.xla_dump_hlo_as_text)


def runner_for(flags: argparse.Namespace, filename: str, *watchers: Watcher) -> PassRunner:
    """For one module, by XLA's flags."""
    if _asks_for_dumps(flags):
        from xhlo.tools.watching.dumps import Dumps

        dumps = Dumps(flags.xla_dump_to or "-", flags.xla_dump_hlo_pass_re, filename)
        watchers = dumps, *watchers
    return PassRunner(watchers, set(flags.xla_disable_hlo_passes))


def mlir_watchers(flags: argparse.Namespace, text_of: Callable[[ModuleOp], str]) -> list[Watcher]:
    watchers: list[Watcher] = []
    before = None if flags.print_ir_before_all else flags.print_ir_before
    is_after_all = flags.print_ir_after_all or (
        flags.print_ir_after_change and not flags.print_ir_after
    )
    after = None if is_after_all else flags.print_ir_after
    if before != [] or after != [] or flags.print_ir_after_failure:
        from xhlo.tools.watching.printing import Printing

        options = flags.print_ir_after_change, flags.print_ir_after_failure
        watchers.append(Printing(text_of, before, after, *options))
    if flags.pass_statistics:
        from xhlo.tools.watching.statistics import Statistics

        watchers.append(Statistics())
    return watchers


def _pattern(text: str) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise argparse.ArgumentTypeError(f"this is not a regular expression: {error}") from None
