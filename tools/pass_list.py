"""The text of `hlo-opt --list-passes`."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress

from xdsl.passes import ModulePass, get_pass_option_infos
from xdsl.universe import XDSL_UNIVERSE

from xhlo.dialects.plugins import multiverse
from xhlo.driver.pass_names import HOMES, pass_class
from xhlo.driver.xla_passes import COUNTERPARTS


def describe_passes() -> str:
    """Ours and those of plug-ins. xDSL's own can be run too, but few apply to our dialects."""
    names = sorted({*HOMES, *multiverse().all_passes} - XDSL_UNIVERSE.all_passes.keys())
    rows = [row for name in names for row in _rows(name, pass_class(name))]
    width = max(len(left) for left, _ in rows)
    return "\n".join(f"{left:{width}}  {' '.join(text.split())}".rstrip() for left, text in rows)


def _rows(name: str, kind: type[ModulePass]) -> Iterator[tuple[str, str]]:
    """The first paragraph of a pass's docstring, its options, and XLA's names for it."""
    yield name, (inspect.getdoc(kind) or "").partition("\n\n")[0]
    notes = _notes_on_fields(kind)
    for option, type, default in get_pass_option_infos(kind):
        value = f"<{type}>" if default is None else default
        yield f"  {{{option}={value}}}", notes.get(option, "")
    if of_xla := [x for x, ours in COUNTERPARTS.items() if ours.partition("{")[0] == name]:
        yield "  in XLA", ", ".join(of_xla)


def _notes_on_fields(kind: type) -> dict[str, str]:
    """The docstring under each field, which Python keeps only in the source, if it has that."""
    notes: dict[str, str] = {}
    for base in reversed(kind.__mro__[: kind.__mro__.index(ModulePass)]):
        with suppress(OSError, TypeError):
            notes.update(
                re.findall(r'(?m)^ +(\w+): .*\n +"""((?s:.*?))"""', inspect.getsource(base))
            )
    return notes
