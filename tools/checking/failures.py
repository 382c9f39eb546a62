"""What a check finds."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xhlo.errors import Error, Place
from xhlo.tools.checking.trials import Trial


class Fault(NamedTuple):
    """What is wrong. Its `kind` stays the same as a module shrinks, and its `text` may not."""

    kind: str
    text: str

    @staticmethod
    def of(error: Exception) -> "Fault":
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        name = type(error).__name__
        text = error.text if isinstance(error, Error) else f"{name}: {error} ({where})"
        return Fault(f"{name} at {where}", text)


class Failure(Error):
    """A pass or a platform gives wrong values, crashes or never ends."""

    def __init__(
        self,
        message: str,
        kind: str = "",
        place: Place | None = None,
        notes: Sequence[str] = (),
        trial: Trial | None = None,
    ) -> None:
        super().__init__(message, place)
        self.kind = kind
        """Who is at fault and in what way, in words that hold for any module that shows it."""
        self.notes, self.trial = list(notes), trial
        self.opcodes = ""
        """Of the instruction or the kernel that is at fault, if that is known."""

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *(f"note: {note}" for note in self.notes)])
