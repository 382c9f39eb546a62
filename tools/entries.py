"""The programs in a test file, which may have many parts, and many functions in each."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp, StringAttr

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import roots_of
from xhlo.dialects.ir.search import ops_in
from xhlo.tools.command import has_only_comments, parts_of


def filled_parts(text: str) -> list[str]:
    """The parts between lines of `// -----`, but for those that hold only comments."""
    return [part for part in parts_of(text) if not has_only_comments(part)] or [text]


def programs_in(module: ModuleOp) -> Iterator[ModuleOp]:
    """A module with no entry gives one program for each public function that nothing calls."""
    if len(functions := hlo.functions_of(module)) == 1:  # It runs even if it is private.
        next(iter(functions.values())).sym_visibility = None
    if len(roots := roots_of(module)) < 2:
        yield module
        return
    called = {call.callee for call in ops_in(module, hlo.CallOp)}
    for entry in [name for name in roots if name not in called] or roots:
        yield with_entry(module, entry)


def with_entry(module: ModuleOp, entry: str) -> ModuleOp:
    """A copy in which this is the only public function."""
    for name, function in roots_of(copy := module.clone()).items():
        if name != entry:
            function.sym_visibility = StringAttr("private")
    return copy


def counterpart(program: ModuleOp, module: ModuleOp) -> ModuleOp:
    """The program in `module` whose entry has the same name, or else `module` as it is."""
    names = roots_of(program).keys()
    return next((each for each in programs_in(module) if roots_of(each).keys() == names), module)
