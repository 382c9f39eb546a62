"""The line of the user's own program, such as a JAX function, that a `loc(...)` points to."""

import re
from collections.abc import Mapping

from xhlo.errors import Place
from xhlo.frontend.stablehlo.syntax.scanner import STRING, unquote

_PART = re.compile(
    rf"(?P<file>{STRING})(?::(?P<line>[0-9]{{1,9}})(?::(?P<column>[0-9]{{1,9}}))?)?|#[\w$.]+"
)
_NAME = re.compile(rf"(?P<name>{STRING})(?P<line>:)?|(?P<alias>#[\w$.]+)|callsite")


class Sources:
    """Follows each location's first reference, which in a `callsite` is the innermost frame."""

    def __init__(self, aliases: Mapping[str, object]) -> None:
        self._aliases = aliases
        self._known: dict[str, Place | None] = {"": None}
        self._names: dict[str, str] = {}

    def op_name(self, location: str) -> str:
        """The outermost name. One that ends in a colon is the op's type, and is passed over."""
        trail: list[str] = []
        while location not in self._names:
            trail.append(location)
            self._names[location] = ""
            parts = (part for part in _NAME.finditer(location) if not part[0].endswith(':"'))
            if (part := next(parts, None)) and part["alias"]:
                location = str(self._aliases.get(part[0], ""))
            elif part and part["name"] and not part["line"]:
                self._names[location] = unquote(part["name"])
        self._names.update(dict.fromkeys(trail, name := self._names[location]))
        return name

    def of(self, location: str) -> Place | None:
        trail: list[str] = []
        while location not in self._known:
            trail.append(location)
            self._known[location] = None  # Ends a cycle of aliases.
            for part in _PART.finditer(location):
                if part["line"]:
                    line, column = int(part["line"]), int(part["column"] or 0)
                    self._known[location] = Place(unquote(part["file"]), line, column)
                    break
                if not part["file"]:
                    location = str(self._aliases.get(part[0], ""))
                    break
        source = self._known[location]
        self._known.update(dict.fromkeys(trail, source))
        return source
