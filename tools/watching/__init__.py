"""Runs passes for a command, and lets watchers print, time, count or dump what each one does."""

from collections.abc import Generator, Iterable, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.driver.stages import forget_stage, passes_to, record_stage, run_passes, verify_after
from xhlo.errors import Error


class Watcher:
    """Hears of the passes that run on one module."""

    def begin(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        """These passes are next. Named ones and the pipeline's come as two lists."""

    def around(self, step: ModulePass, module: ModuleOp) -> AbstractContextManager[object]:
        """Is entered round a pass and the verification of its result."""
        return nullcontext()

    def reach(self, stage: str, module: ModuleOp) -> None:
        """The pipeline has just finished a stage."""

    def end(self, module: ModuleOp) -> None:
        """All passes have run."""


class PassRunner:
    """Verifies the module after each pass."""

    def __init__(self, watchers: Sequence[Watcher] = (), disabled: Set[str] = frozenset()) -> None:
        self.watchers, self.disabled = watchers, disabled

    def enabled(self, passes: Iterable[ModulePass]) -> list[ModulePass]:
        """With fusion disabled, each op still needs a kernel of its own."""
        return [
            replace(step, merge=False) if step.name in self.disabled else step
            for step in passes
            if step.name not in self.disabled or step.name == "hlo-fuse"
        ]

    def apply_named(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        if enabled := self.enabled(passes):
            forget_stage(module)
            self.begin(enabled, module)
            for step in enabled:
                self._apply(step, module)

    def advance(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        """Runs a part of the pipeline, and records each stage that it reaches."""
        if not passes:
            return
        from xhlo.pipelines import STAGES

        ends = {last: name for name, last in STAGES.items()}
        self.begin(self.enabled(passes), module)
        for planned in passes:
            for step in self.enabled([planned]):
                self._apply(step, module)
            if reached := ends.get(type(planned)):
                record_stage(module, reached)
                for watcher in self.watchers:
                    watcher.reach(reached, module)

    def end(self, module: ModuleOp) -> None:
        for watcher in self.watchers:
            watcher.end(module)

    @contextmanager
    def blaming(self) -> Generator[None]:
        """Has errors name the disabled passes, since later passes need the work of most."""
        try:
            yield
        except Error as error:
            if self.disabled:
                error.message += f" (with {', '.join(sorted(self.disabled))} disabled)"
            raise

    def as_passes(
        self, module: ModuleOp, platform: str, passes: Sequence[ModulePass] | None = None
    ) -> Sequence[ModulePass] | None:
        """What has `xhlo.compile` run the pipeline, or `passes` in its place, by this runner."""
        if not (self.watchers or self.disabled):
            return passes
        runner, steps = self, passes or passes_to("buffers", module, platform)

        class PipelinePass(ModulePass):
            name = "pipeline"

            def apply(self, ctx: Context, op: ModuleOp) -> None:
                runner.advance(steps, op)
                runner.end(op)

        return [PipelinePass()]

    def begin(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        for watcher in self.watchers:
            watcher.begin(passes, module)

    @contextmanager
    def around(self, step: ModulePass, module: ModuleOp) -> Generator[None]:
        with ExitStack() as stack:
            for watcher in self.watchers:
                stack.enter_context(watcher.around(step, module))
            yield

    def _apply(self, step: ModulePass, module: ModuleOp) -> None:
        with self.around(step, module):
            run_passes([step], module)
            verify_after(step, module)
