"""`hlo-run --passes`, `hlo-reduce` and `hlo-opt --fuzz` as functions. See docs/checking.md.

Passes are given as for `xhlo.compile`, so they need no entry point. Options are named as flags:
`platform`, `reference_platform`, `abs_error_bound`, `rel_error_bound`, `trials`, `seed`, `timeout`,
`fast_math`, `cpu`, `gpu_arch` and `xla_disable_hlo_passes`.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.driver.pass_names import passes_named
from xhlo.driver.reading import Source, module_in, quoting, read
from xhlo.errors import ArgumentError
from xhlo.tools.checking.blame import require_match
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.comparison import Comparison
from xhlo.tools.checking.failures import Failure
from xhlo.tools.entries import programs_in
from xhlo.tools.fuzzing.campaign import COUNT, FOLDER, Campaign
from xhlo.tools.reduction.judges import failing_alike, judging
from xhlo.tools.reduction.search import Reducer

__all__ = ["Failure", "check", "fuzz", "reduce"]

Passes: TypeAlias = str | Sequence[str | ModulePass]


def check(source: Source | ModuleOp, passes: Passes = (), **options: Any) -> None:
    """Raises a `Failure` if the passes change a value; with none, if the platform does."""
    text, filename = _text_of(source)
    with quoting(text, filename):
        for program in programs_in(module_in(text, filename)):
            require_match(Comparison(Check(passes_named(passes), **options), program))


def reduce(
    source: Source | ModuleOp,
    passes: Passes = (),
    *,
    fails: Callable[[str], bool] | None = None,
    **options: Any,
) -> str:
    """The text of a small module on which `check` fails as it does on `source`.

    `fails` is a test of your own, in place of that. It gets the text of a module.
    """
    text, filename = _text_of(source)
    if fails:
        if passes or options:
            raise ArgumentError("fails takes the place of passes and options")
        if not fails(text):
            raise ArgumentError("there is no failure to reduce")
        return Reducer(text, fails).run()
    with judging(Check(passes_named(passes), **options), filename) as judge:
        return Reducer(text, failing_alike(judge, text, filename)[1]).run()


def fuzz(
    passes: Passes,
    examples: Sequence[Source | ModuleOp] = (),
    *,
    count: int = COUNT,
    folder: str | os.PathLike[str] = FOLDER,
    **options: Any,
) -> list[Path]:
    """Tries the passes on `count` programs, and gives the lit tests that it wrote for failures."""
    if isinstance(examples, str | bytes | os.PathLike | ModuleOp):
        raise ArgumentError("examples is a list of modules")
    modules = [each for x in examples for each in programs_in(module_in(*_text_of(x)))]
    campaign = Campaign(Check(passes_named(passes), **options), Path(folder), modules)
    campaign.run(count)
    return campaign.tests


def _text_of(source: Source | ModuleOp) -> tuple[str, str]:
    return read(str(source) if isinstance(source, ModuleOp) else source)
