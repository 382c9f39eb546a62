"""The line of the user's own program that an instruction's metadata points at, and its name."""

import re

from xhlo.errors import Place
from xhlo.frontend.text.scanner import STRING, Scanner
from xhlo.frontend.text.syntax import Span

_FIELD = re.compile(rf"\b(\w++)=(?:(\d{{1,9}})\b|{STRING})", re.ASCII)


class Sources:
    """Metadata names a line itself, or a frame in the module's tables. Faults in it are ignored."""

    def __init__(self, scanner: Scanner, tables: dict[str, dict[int, Span]]) -> None:
        self._scanner = scanner
        self._tables = tables
        self._known: dict[str, tuple[Place | None, str]] = {}

    def find(self, metadata: Span | None) -> tuple[Place | None, str]:
        """The source and the `op_name`."""
        if metadata is None:
            return None, ""
        if (text := self._scanner.text[metadata]) not in self._known:
            fields = self._fields(metadata)
            self._known[text] = self._resolve(fields), self._string(fields.get("op_name"))
        return self._known[text]

    def _resolve(self, fields: dict[str, int]) -> Place | None:
        if "source_file" in fields:
            file, line, column = (fields.get(f"source_{n}", 0) for n in ("file", "line", "column"))
        else:
            frame = self._fields(self._row("StackFrames", fields.get("stack_frame_id")))
            fields = self._fields(self._row("FileLocations", frame.get("file_location_id")))
            name = self._row("FileNames", fields.get("file_name_id"))
            file, line, column = name and name.start, fields.get("line", 0), fields.get("column", 0)
        return Place(path, line, column) if (path := self._string(file)) else None

    def _string(self, offset: int | None) -> str:
        if not offset or not self._scanner.text.startswith('"', offset):
            return ""
        self._scanner.offset = offset
        return self._scanner.string()

    def _row(self, table: str, number: int | None) -> Span | None:
        return self._tables.get(table, {}).get(number or 0)

    def _fields(self, span: Span | None) -> dict[str, int]:
        """The value of each number, and the offset of each string."""
        fields = _FIELD.finditer(self._scanner.text, span.start, span.stop) if span else ()
        return {field[1]: int(field[2] or field.end(1) + 1) for field in fields}
