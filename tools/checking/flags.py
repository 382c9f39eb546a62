"""The flags that say what to compare, for `hlo-run`, `hlo-reduce` and `hlo-opt --fuzz`."""

import argparse
from dataclasses import fields

from xhlo.driver.options import platform_named
from xhlo.tools import command
from xhlo.tools.checking.check import Check
from xhlo.tools.watching.flags import add_disabling_flag


def add_check_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    command.add_passes(parser, "compare the module after these passes with it before them")
    platform = command.flag_type(platform_named)
    help = "cpu (the default), cuda, cuda-sim or interpreter (the default for two modules)"
    add("--platform", type=platform, help=help)
    help = "what to compare with: the interpreter, or --platform for two modules; none if empty"
    add("--reference_platform", type=lambda name: name and platform(name), help=help)
    add("--gpu-arch", help="the GPU's architecture, such as sm_90")
    add("--abs_error_bound", type=float, help="an element passes within this...")
    add("--rel_error_bound", type=float, help="...or this (default: by its type; 0.001 in f32)")
    add("--trials", type=int, help="how many sets of inputs to try (default: 4 to 40, by size)")
    add("--seed", type=int, default=0, help="of the random inputs, and of the op rng")
    help = "after which a pass or a run counts as endless"
    add("--timeout", type=float, metavar="SECONDS", help=help)
    add_disabling_flag(parser)


def check_from(flags: argparse.Namespace) -> Check:
    given = {each.name: getattr(flags, each.name) for each in fields(Check) if each.name in flags}
    given["xla_disable_hlo_passes"] = ",".join(sorted(flags.xla_disable_hlo_passes))
    return Check(**given)
