"""Turns a place in the text that JAX printed, which the user never sees, into a line of Python."""

import linecache
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from xhlo.errors import Error, Place
from xhlo.frontend.stablehlo.syntax.locations import Sources
from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.printing import walk


@contextmanager
def blaming_python(module: Any, text: str) -> Generator[None]:
    """Has errors point to the line that made the op at fault, or else to the call."""
    try:
        yield
    except Error as error:
        source = error.place and _source_of(module, text, error.place.line)
        error.place, error.source_line = source or jax_internals.caller(), ""
        if error.place:
            error.quote("".join(linecache.getlines(error.place.file)))
        raise


def _source_of(module: Any, text: str, line: int) -> Place | None:
    """The source of the op on that line of the text.

    The text itself has no locations: they would slow the parser, and make any edit of the user's
    file a miss in the cache. So it is parsed again, and matched op by op with JAX's module.
    """
    ops = list(walk(module.operation))
    printed = walk(jax_internals.parse_module(text, module).operation)
    found = (op for op, twin in zip(ops, printed, strict=True) if _line_of(twin) == line)
    op = next(found, None)
    name = op.name if op else ""
    while op is not None:
        if source := Sources({}).of(str(op.location)):
            return replace(source, column=source.column + 1, instruction=name)
        op = _first_call(op, ops) if op.name == "func.func" else op.parent
    return None


def _line_of(op: Any) -> int | None:
    place = Sources({}).of(str(op.location))
    return place and place.line


def _first_call(function: Any, ops: list[Any]) -> Any:
    """Ops in JAX's own functions, such as `cholesky`, have no source, but their calls do."""
    name = function.attributes["sym_name"].value
    calls = (op for op in ops if op.name == "func.call" and op.attributes["callee"].value == name)
    return next(calls, None)
