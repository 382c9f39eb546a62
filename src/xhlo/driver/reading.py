"""From a user's text or file to a module. This loads neither the passes nor the runtime."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp

from xhlo import frontend
from xhlo.dialects.hlo.program import OPTIMIZED
from xhlo.dialects.hlo.symbolic import is_symbolic
from xhlo.dialects.ir.graph import all_ops
from xhlo.errors import ArgumentError, Error, Place
from xhlo.frontend.files import decode

Source: TypeAlias = str | bytes | bytearray | os.PathLike[str]

_DENSE = 32 << 10
"""Characters for each op. With so many, a copy of the module costs far less than reading it."""


def read(source: Source) -> tuple[str, str]:
    """The text of `source`, and the name that messages give it."""
    if isinstance(source, bytearray):  # As `Exported.serialize()` gives it.
        source = bytes(source)
    if isinstance(source, str) and "\n" not in source and os.path.isfile(source):
        raise ArgumentError(f"a string is the text of a module; for a file, give Path({source!r})")
    if isinstance(source, str | bytes):
        return decode(source, "<input>"), "<input>"
    if not hasattr(source, "__fspath__"):
        raise ArgumentError(f"a module is text, a Path or a ModuleOp, not {type(source).__name__}")
    filename = os.fspath(source)
    try:
        return decode(Path(filename).read_bytes(), filename), filename
    except OSError as error:
        raise ArgumentError(f"cannot read it: {error.strerror}", Place(filename)) from None


def module_in(
    text: str, filename: str, format: str | None = None, keep_fusions: bool = False
) -> ModuleOp:
    module = frontend.parse(text, filename, format)
    return as_it_is(module) if keep_fusions else module


def sized(module: ModuleOp, shapes: str | None, platform: str | None) -> ModuleOp:
    """A symbolic module with the sizes that the flag `--shapes` gives, if it is given."""
    if shapes is None or not is_symbolic(module):
        return module

    from xhlo.frontend.shapes import with_shapes

    return with_shapes(module, shapes, platform or "cpu")


def as_it_is(module: ModuleOp) -> ModuleOp:
    """Has an optimised dump keep its fusions, and the ops that XLA's passes have left."""
    module.attributes.pop(OPTIMIZED, None)
    return module


@contextmanager
def quoting(text: str, filename: str) -> Generator[None]:
    """Has errors that point into the file show their line of it."""
    try:
        yield
    except Error as error:
        if error.place and error.place.file == filename:
            error.quote(text)
        raise


class ModuleSource:
    """Gives a module anew at each call, as `bind` needs it.

    A text that is mostly constants gives way to its module, whose copies share their data.
    """

    def __init__(self, text: str, filename: str, keep_fusions: bool) -> None:
        self.text, self._options = text, (filename, None, keep_fusions)
        self._module: ModuleOp | None = None
        self.op_classes: set[type] = set()
        """Those that it has, once it has been read. A plug-in may have defined some."""

    def __call__(self) -> ModuleOp:
        text = self.text
        if self._module is None:
            module = module_in(text, *self._options)
            self.op_classes = set(map(type, ops := all_ops(module)))
            is_dense = len(text) >= _DENSE * max(len(ops), 1)
            if not (is_dense or is_symbolic(module)):
                return module
            self._module, self.text = module, "" if is_dense else text
        return self._module.clone()
