"""Where an op came from, kept in its xDSL location so that errors can point at it.

An op's place is in the text that we read. Its source, if it has one, is the line of the user's own
program, such as a JAX function, that the text was made from.
"""

import re
from typing import TypeVar

from xdsl.dialects.builtin import (
    CallSiteLoc,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    StringAttr,
)
from xdsl.ir import Attribute, Operation

from xhlo.errors import Place

A = TypeVar("A", bound=Attribute)


def _make(kind: type[A], **fields: object) -> A:
    """An attribute, without xDSL's checks. They would cost as much as the op that it locates."""
    attribute = object.__new__(kind)
    vars(attribute).update(fields)
    return attribute


def _position(place: Place) -> FileLineColLoc:
    return _make(
        FileLineColLoc,
        filename=_make(StringAttr, data=place.file),
        line=_make(IntAttr, data=place.line),
        column=_make(IntAttr, data=place.column),
    )


def location_at(place: Place, source: Place | None = None) -> LocationAttr:
    name = _make(StringAttr, data=place.instruction)
    here = _make(NameLoc, desc=name, location=_position(place))
    return here if source is None else _make(CallSiteLoc, callee=here, caller=_position(source))


def _place_in(location: Attribute, name: str = "") -> Place | None:
    match location:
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


def source_of(op: Operation) -> Place | None:
    """The line of the user's own program that `op` came from, if the input told."""
    return _place_in(op.location.caller) if isinstance(op.location, CallSiteLoc) else None


_FOREIGN = re.compile(r"^[^A-Za-z_]+|[^A-Za-z0-9_.-]")
_COUNTER = re.compile(r"_(?=\d+$)")


def name_hint(name: str) -> str | None:
    """`name` in a form that xDSL prints and reads back unchanged: it keeps `_1` for its own use."""
    return _COUNTER.sub(".", _FOREIGN.sub("", name)) or None
