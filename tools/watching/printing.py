"""Prints the module between passes, to standard error."""

import sys
from collections.abc import Callable, Container, Generator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.tools.listings import printed
from xhlo.tools.watching import Watcher


@dataclass(frozen=True)
class Printing(Watcher):
    text_of: Callable[[ModuleOp], str]
    before: Container[str] | None
    """The names of the passes, or None for all. So is `after`."""
    after: Container[str] | None
    only_changes: bool
    after_failure: bool

    @contextmanager
    def around(self, step: ModulePass, module: ModuleOp) -> Generator[None]:
        if self.before is None or step.name in self.before:
            _show(f"Before {step.name}", self.text_of(module))
        is_shown = self.after is None or step.name in self.after
        earlier = self.text_of(module) if is_shown and self.only_changes else None
        try:
            yield
        except Exception:
            if is_shown or self.after_failure:
                # An op's own syntax may rely on its being valid.
                _show(f"After {step.name}, which failed", printed(module, generic=True))
            raise
        if is_shown and (text := self.text_of(module)) != earlier:
            _show(f"After {step.name}", text)


def _show(heading: str, text: str) -> None:
    print(f"// {heading}\n{text}\n", file=sys.stderr)
