"""Takes a module from the stage that it is at to a later one.

A pass leaves alone what it has already done. So a module that may be anywhere in the pipeline, as
one is after a pass by name, goes on by running the pipeline from its start.
"""

import gc
import os
from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from xhlo.dialects import context
from xhlo.dialects.hlo.program import is_bufferized
from xhlo.dialects.hlo.symbolic import require_static
from xhlo.dialects.ir.heirs import inheriting
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.verify import verify
from xhlo.driver import status
from xhlo.driver.options import resolve_target
from xhlo.errors import Error, InvalidProgramError
from xhlo.machine.target import ATTRIBUTE, Target

STAGE = "hlo.stage"
"""An attribute of a module: the stage that it is known to have reached."""

_LOWERED = "loops", "buffers"

_KNOWING_SIZES = "hlo-pad-bounded", "hlo-refine-shapes"


def passes_to(stage: str, module: ModuleOp, platform: str) -> Sequence[ModulePass]:
    """The part of the platform's pipeline that `module` has yet to go through to reach `stage`."""
    if (current := _stage_of(module)) == stage:
        return []

    from xhlo.pipelines import STAGES, pipeline

    passes = pipeline(platform)
    ends = {type(step): position + 1 for position, step in enumerate(passes)}
    positions = {"hlo": 0} | {name: ends[last] for name, last in STAGES.items()}
    if current not in positions:
        raise InvalidProgramError(f"there is no stage {current!r}", place_of(module))
    if positions[current] > positions[stage] or (stage not in _LOWERED and has_kernels(module)):
        state = f"is at stage {current}" if STAGE in module.attributes else "has kernels"
        message = f"the module {state}, and cannot go back to {stage}"
        raise InvalidProgramError(message, place_of(module))
    return passes[positions[current] : positions[stage]]


def advance(module: ModuleOp, stage: str) -> None:
    """Takes a module to a stage of its target's pipeline, and records that."""
    run_passes(passes_to(stage, module, Target.of(module).platform), module)
    record_stage(module, stage)


def record_stage(module: ModuleOp, stage: str) -> None:
    module.attributes.pop(STAGE, None)  # It prints last, by whichever steps the module came.
    module.attributes[STAGE] = StringAttr(stage)


def run_passes(passes: Sequence[ModulePass], module: ModuleOp) -> None:
    dialects = context()
    if passes and STAGE not in module.attributes and passes[0].name not in _KNOWING_SIZES:
        pad_bounded(module)
    for step in passes:
        status.report(step.name)
        if step.name != "hlo-refine-shapes":
            require_static(module)
        try:
            with nullcontext() if _is_ours(step) else inheriting(module):
                step.apply(dialects, module)
        except Exception as error:
            # In a pass that is not xDSL's, that is a bug to trace.
            if isinstance(error, Error) or not type(step).__module__.startswith("xdsl."):
                raise
            from xhlo.driver.xdsl_passes import refusal_of

            raise refusal_of(step, error) from None


def pad_bounded(module: ModuleOp) -> None:
    """Other passes, and the printers for XLA, would take padding for data."""
    from xhlo.passes.bounded import PadBoundedPass

    PadBoundedPass().apply(context(), module)


def _is_ours(step: ModulePass) -> bool:
    return type(step).__module__.startswith("xhlo.")


def apply_verified(passes: Sequence[ModulePass], module: ModuleOp) -> None:
    """Our own passes are verified by their tests; a user's have to be as they run."""
    for step in passes:
        forget_stage(module)
        run_passes([step], module)
        if step is passes[-1] or not _is_ours(step):
            verify_after(step, module)


def verify_after(step: ModulePass, module: ModuleOp) -> None:
    try:
        verify(module)
    except Error as error:
        error.message += f" (after the pass {step.name})"
        raise


def forget_stage(module: ModuleOp) -> None:
    """A pass out of its turn may undo the work of a stage. None turns kernels back into ops."""
    if _stage_of(module) not in _LOWERED:
        module.attributes.pop(STAGE, None)


def _stage_of(module: ModuleOp) -> str:
    if isinstance(marked := module.attributes.get(STAGE), StringAttr):
        return marked.data
    return "scheduled" if is_bufferized(module) else "hlo"


def has_kernels(module: ModuleOp) -> bool:
    """Whether a module has kernels, or would have by now if it computed anything."""
    is_late = _stage_of(module) in _LOWERED or is_bufferized(module)
    return is_late or any(op.name == "loop.kernel" for op in module.ops)


def target_for(module: ModuleOp, **options: Any) -> Target:
    """The target that a module has recorded, or else the host, changed by the options."""
    given = Target.of(module) if ATTRIBUTE in module.attributes else None
    require_platform(module, (target := resolve_target(given, **options)).platform)
    return target


def require_platform(module: ModuleOp, platform: str) -> None:
    """Kernels that were made for one platform cannot go on to another."""
    made_for = Target.of(module).platform
    if made_for != platform and ATTRIBUTE in module.attributes and has_kernels(module):
        raise InvalidProgramError(
            f"the module's kernels were made for {made_for}, not {platform}", place_of(module)
        )


def require_interpretable(module: ModuleOp) -> None:
    if has_kernels(module):
        message = "the interpreter takes a module of a stage before loops, and this has kernels"
        raise InvalidProgramError(message, place_of(module))


_pauses: set[object] = set()


@contextmanager
def collector_paused() -> Generator[None]:
    """The garbage collector would spend a third of the time in walks over IR that is still live."""
    pause = object()
    try:
        if gc.isenabled():
            _pauses.add(pause)
            gc.disable()
        yield
    finally:
        if pause in _pauses:
            gc.enable()
            _pauses.discard(pause)


def collect_garbage() -> None:
    """Does now what the collector would do when its pause ends."""
    if _pauses:
        gc.collect(0)


def _end_pauses() -> None:
    """In the child of a fork, the threads that would have ended them are gone."""
    if _pauses:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=_end_pauses)
