"""Tries edits, many at a time and then fewer, and keeps each one after which the module fails."""

import re
from collections.abc import Callable
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from xhlo import frontend
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import count_of, is_array
from xhlo.driver.stages import has_kernels
from xhlo.errors import Error
from xhlo.frontend.files import detect_format
from xhlo.tools.entries import programs_in
from xhlo.tools.listings import EXPORTS
from xhlo.tools.reduction.draft import Draft, Edit
from xhlo.tools.reduction.edits import EDITS

_PIECES = {"lines": r".*\n|.+", "words": r"\s*(?:\w+|\S)|\s+"}


def written(module: ModuleOp, format: str) -> str:
    return EXPORTS.get(format, str)(module).rstrip("\n") + "\n"


class Reducer:
    """`text` must fail to begin with. `best` is the smallest text so far that does."""

    def __init__(
        self,
        text: str,
        fails: Callable[[str], bool],
        format: str | None = None,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.best, self.tests = text, 0
        self._test, self._report, self._format = fails, report, format or detect_format(text)
        self._module: ModuleOp | None = None
        self._verdicts: dict[int, bool] = {hash(text): True}

    def run(self, as_text: bool = False) -> str:
        """With `as_text` it only removes lines and words.

        So it does from a text that is no module, or whose failure does not survive printing.
        """
        if not as_text and self._start():
            steps = [(what, partial(self._try_edit, edit)) for what, edit in EDITS]
        else:
            steps = [(f"removed {what}", partial(self._try_cut, x)) for what, x in _PIECES.items()]
        earlier = {""}
        while self.best not in earlier:
            earlier.add(self.best)
            for what, step in steps:
                before = self.best
                step()
                if self.best != before:
                    self._report(f"{what}: {self.size}")
        return self.best

    @property
    def size(self) -> str:
        if self._module is None:
            return f"{len(self.best.splitlines())} lines, {len(self.best)} characters"
        ops = [op for op in all_ops(self._module) if isinstance(op, hlo.HloOp) and op.next_op]
        parameters = hlo.entry_of(self._module).args
        values = [*parameters, *(result for op in ops for result in op.results)]
        elements = sum(count_of(value) for value in values if is_array(value.type))
        return f"{len(ops) + len(parameters)} instructions, {elements} elements"

    def _start(self) -> bool:
        try:
            programs = list(programs_in(frontend.parse(self.best, format=self._format)))
        except Exception:  # The failure may well be a crash of the parser.
            return False
        return any(not has_kernels(each) and self._offer(lambda x=each: x) for each in programs)

    def _fails(self, text: str) -> bool:
        if (key := hash(text)) not in self._verdicts:
            self.tests += 1
            self._verdicts[key] = self._test(text)
        if self._verdicts[key]:
            self.best = text
        return self._verdicts[key]

    def _offer(self, make: Callable[[], ModuleOp]) -> bool:
        """Most edits are made blindly, so the module may be invalid, or have no text."""
        try:
            hlo.entry_of(module := make())
            text = written(module, self._format)
        except (Error, VerifyException):
            return False
        if fails := self._fails(text):
            self._module = module
        return fails

    def _try_edit(self, edit: Edit) -> None:
        def draft() -> Draft:
            assert self._module is not None
            return Draft(self._module)

        def edited(chosen: slice) -> ModuleOp:
            for change in reversed(edit(copy := draft())[chosen]):
                change()
            return copy.finish()

        _bisect(lambda: len(edit(draft())), lambda some: self._offer(partial(edited, some)))

    def _try_cut(self, pattern: str) -> None:
        def cut(chosen: slice) -> bool:
            del (pieces := re.findall(pattern, self.best))[chosen]
            return self._fails("".join(pieces))

        _bisect(lambda: len(re.findall(pattern, self.best)), cut)


def _bisect(count: Callable[[], int], attempt: Callable[[slice], bool]) -> None:
    """Attempts all changes, then each half, and so on down to each one."""
    width = total = count()
    while width:
        end = total
        while end > 0:
            start = max(end - width, 0)
            if attempt(slice(start, end)):
                total = count()
            end = min(start, total)
        width = min((width + 1) // 2, total) if width > 1 else 0
