"""Everything that a user can cause raises one of these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """A position in the input. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    instruction: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Error(Exception):
    """The base of xhlo's errors. Prints as `file:line:column: error: instruction: message`."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.source_line = ""

    def quote(self, text: str) -> None:
        """Has the message show the offending line of `text`."""
        if self.place and self.place.line and not self.source_line:
            lines = text.split("\n", self.place.line)
            self.source_line = "".join(lines[self.place.line - 1 : self.place.line]).rstrip()

    @property
    def text(self) -> str:
        """The message, after the name of its instruction."""
        instruction = self.place and self.place.instruction
        return f"{instruction}: {self.message}" if instruction else self.message

    def __str__(self) -> str:
        if self.place is None:
            return f"error: {self.message}"
        heading = f"{self.place}: error: {self.text}"
        if not self.source_line:
            return heading
        column = max(self.place.column - 1, 0)
        start = max(column - 100, 0)
        shown = self.source_line[start : column + 100].replace("\t", " ")
        return f"{heading}\n{shown}\n{' ' * (column - start)}^"


class ParseError(Error):
    """The text is not a module in any syntax that we read."""


class InvalidProgramError(Error):
    """The module breaks a rule of HLO, or is at the wrong stage for a pass."""


class UnsupportedError(Error):
    """The module is valid, but needs something that xhlo or the platform lacks."""


class ArgumentError(Error):
    """An option, or an argument of a compiled function, is wrong."""


class ExecutionError(Error):
    """Compiled code could not be loaded, or failed while it ran."""
