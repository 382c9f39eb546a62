"""Where an op came from, kept in its xDSL location so that errors can point at it.

An op's place is in the text that we read. Its source, if it has one, is the line of the user's own
program, such as a JAX function, that the text was made from. Its `op_name` says where in that
program's structure it stands: `jit(f)/encoder/dot_general`.
"""

import re
from collections.abc import Callable
from typing import cast

from xdsl.dialects.builtin import (
    CallSiteLoc,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, BuiltinAttribute, Operation
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xhlo.errors import Error, InvalidProgramError, Place


class _Origin(BuiltinAttribute):
    """Stands for xDSL's nest of location attributes, which costs more to make than an op does."""

    name = "xhlo.origin"
    __setattr__ = object.__setattr__

    def __init__(
        self, place: Place | Callable[[], Place], source: Place | None, op_name: str
    ) -> None:
        self._place, self.source, self.op_name = place, source, op_name

    @property
    def place(self) -> Place:
        return self._place if isinstance(self._place, Place) else self._place()

    def __eq__(self, other: object) -> bool:
        own = self.place, self.source, self.op_name
        return isinstance(other, _Origin) and own == (other.place, other.source, other.op_name)

    def __hash__(self) -> int:
        return hash(self.place)

    def print_builtin(self, printer: Printer) -> None:
        here = NameLoc(StringAttr(self.place.instruction), _position(self.place))
        there = _position(self.source) if self.source else None
        there = NameLoc(StringAttr(self.op_name), there or NoneAttr()) if self.op_name else there
        printer.print_attribute(CallSiteLoc(here, there) if there else here)


def _position(place: Place) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(place.column))


def location_at(
    place: Place | Callable[[], Place], source: Place | None = None, op_name: str = ""
) -> LocationAttr:
    """Few places are ever asked for, so `place` may be a function that works it out."""
    return cast(LocationAttr, _Origin(place, source, op_name))


def _place_in(location: Attribute, name: str = "") -> Place | None:
    match location:
        case _Origin():
            return location.place
        case CallSiteLoc():
            return _place_in(location.callee)
        case NameLoc():
            return _place_in(location.location, location.desc.data)
        case FileLineColLoc():
            return Place(location.filename.data, location.line.data, location.column.data, name)
        case _:
            return None


def place_of(op: Operation | None) -> Place | None:
    """The place of `op`, or of the nearest op around it that has one."""
    while op is not None:
        if place := _place_in(op.location):
            return place
        op = op.parent_op()
    return None


def placed(failure: VerifyException | Error, place: Place | None) -> Error:
    """The error to raise for a failure at `place`, unless it has a place of its own."""
    error = failure if isinstance(failure, Error) else InvalidProgramError(str(failure))
    error.place = error.place or place
    return error


def source_of(op: Operation) -> Place | None:
    """The line of the user's own program that `op` came from, if the input told."""
    match cast(Attribute, op.location):
        case _Origin(source=source):
            return source
        case CallSiteLoc(caller=caller):
            return _place_in(caller)
        case _:
            return None


def inherit_source(op: Operation, source: Place) -> None:
    """Gives a source to an op that has none, as those in JAX's own functions have not."""
    if isinstance(origin := cast(Attribute, op.location), _Origin) and not origin.source:
        op.location = location_at(lambda: origin.place, source, origin.op_name)


def op_name_of(op: Operation) -> str:
    match cast(Attribute, op.location):
        case _Origin(op_name=name) | CallSiteLoc(caller=NameLoc(desc=StringAttr(data=name))):
            return name
        case _:
            return ""


_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*+")
_FOREIGN = re.compile(r"^[^A-Za-z_]+|[^A-Za-z0-9_.-]")


def name_hint(name: str) -> str | None:
    """`name` in a form that xDSL prints and reads back unchanged: it keeps `_1` for its own use."""
    name = name if _PLAIN.fullmatch(name) else _FOREIGN.sub("", name)
    stem, mark, counter = name.rpartition("_")
    return f"{stem}.{counter}" if mark and counter.isdigit() else name or None
