"""Applies passes one at a time, and keeps the module after each."""

import traceback
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.ir.verify import verify
from xhlo.driver.compiler import compiling
from xhlo.driver.stages import forget_stage, run_passes
from xhlo.errors import ArgumentError, Error, UnsupportedError
from xhlo.machine.target import Target
from xhlo.tools.checking.failures import Failure, Fault
from xhlo.tools.checking.time_limit import OutOfTime, time_limit
from xhlo.tools.watching import PassRunner


class Step(NamedTuple):
    name: str
    before: ModuleOp
    after: ModuleOp

    @property
    def is_change(self) -> bool:
        """xDSL's test overlooks the types of results, and our key the attributes of ops."""
        is_alike = self.after.body.is_structurally_equivalent(self.before.body)
        return not is_alike or structural_key(self.after) != structural_key(self.before)


def history_of(
    module: ModuleOp,
    passes: Sequence[ModulePass],
    target: Target,
    runner: PassRunner,
    timeout: float | None = None,
) -> list[Step]:
    """Raises a `Failure` for a pass that crashes, runs out of time or leaves invalid IR."""
    steps: list[Step] = []
    # Our own passes need less than a hundredth of this.
    limit = timeout or 10 + len(all_ops(module)) / 20
    with compiling():
        for each in (enabled := runner.enabled(passes)):
            after = module.clone()
            if not steps:
                target.attach(after)
                runner.begin(enabled, after)
            forget_stage(after)
            with runner.around(each, after):
                _apply(each, after, limit)
            steps.append(Step(each.name, module, after))
            module = after
    return steps


def _apply(step: ModulePass, module: ModuleOp, limit: float) -> None:
    who = f"the pass {step.name}"
    try:
        with time_limit(limit):
            run_passes([step], module)
    except (UnsupportedError, ArgumentError):
        raise  # To refuse a module is no fault.
    except OutOfTime as stop:
        message = f"{who} {stop}; --timeout gives it longer"
        raise Failure(message, f"{who} does not end", notes=[_frames(stop)]) from None
    except Exception as error:
        fault, place = Fault.of(error), error.place if isinstance(error, Error) else None
        message, kind = f"{who} crashes: {fault.text}", f"{who} raises {fault.kind}"
        raise Failure(message, kind, place, [_frames(error)]) from None
    try:
        verify(module)
    except Exception as error:
        kind = f"{who} leaves invalid IR"
        if isinstance(error, Error):
            raise Failure(f"{kind}: {error.message}", kind, error.place) from None
        raise Failure(f"{kind}: {Fault.of(error).text}", kind) from None


def _frames(error: BaseException) -> str:
    """The innermost frames of a traceback, from the pass's `apply` on."""
    frames = traceback.extract_tb(error.__traceback__)
    start = [frame.name for frame in frames].index(run_passes.__name__) + 1
    return "it was at\n" + "".join(traceback.format_list(frames[start:][-12:])).rstrip()
