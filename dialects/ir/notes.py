"""What a program tells XLA about its values, such as their shardings. No pass of ours heeds it.

    %y = hlo.negate %x attributes {hlo.notes = #hlo.notes<{shape = [4], sharding = "{replicated}"}>}

The importers attach notes, whatever replaces an op inherits them, and the printers write them out.
A list of notes has an entry for each *leaf*: each array or token, once tuples are taken apart.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, get_type_hints

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from xhlo.dialects.ir.op import parse_value, print_value
from xhlo.dialects.types.arrays import Dims, is_array, shape_of

NOTES = "hlo.notes"
"""An attribute of an op, about its results; or of a module, about itself."""

ARGUMENTS, RESULTS = "hlo.arguments", "hlo.results"
"""Attributes of the entry function, about what its callers give and get."""

Pairs: TypeAlias = tuple[tuple[str, str], ...]


class Notes(NamedTuple):
    """Those of one leaf. What is said of a whole op stands with its first."""

    shape: Dims = ()
    """The next four hold only for a value of this shape."""
    sharding: str = ""
    """As in HLO text: `{devices=[2,1]<=[2]}`."""
    shardy: str = ""
    """A sharding in Shardy's notation: `<@mesh, [{"x"}, {}]>`."""
    layout: str = ""
    """As in HLO text, unless it is row-major: `{0,1:T(8,128)}`."""
    constraints: tuple["Notes", ...] = ()
    """The shardings and layouts that the value is to take next, in turn."""

    frontend_attributes: Pairs = ()
    labels: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """The `labels` of the op's control predecessors."""
    accuracy: tuple[str, float, float, float] | tuple[()] = ()
    """A `result_accuracy`: its mode, atol, rtol and ulps."""

    target: str = ""
    """Of a constraint: the custom call that spells it."""
    op_name: str = ""
    """Of an argument or a result. That of an op is in its location."""
    donation: str = ""
    """Of an argument: `must-alias`, or `donor` if XLA is to choose the result."""
    has_layout_mode: bool = False
    """Of an argument or a result: whether StableHLO asked callers for its layout."""
    is_open: bool = False
    """Of an argument or a result: whether XLA may change its sharding."""

    meshes: Pairs = ()
    """Of a module: the meshes that `shardy` names."""
    is_manual: bool = False
    """Of a module: whether a `shard_map` has become what each device does."""

    @property
    def is_sharded(self) -> bool:
        return bool(self.sharding or self.shardy)

    def fitted(self, type: Attribute) -> "Notes":
        """These notes, less what was said of a value of another shape."""
        if self.shape == shape_for(type):
            return self
        return self._replace(
            shape=shape_for(type), sharding="", shardy="", layout="", constraints=()
        )


NONE = Notes()


def shape_for(type: Attribute) -> Dims:
    return shape_of(type) if is_array(type) else ()


@irdl_attr_definition
class NotesAttr(Data[tuple[Notes, ...]]):
    name = "hlo.notes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Notes, ...]:
        return _parse_list(parser)

    def print_parameter(self, printer: Printer) -> None:
        _print_list(printer, self.data)


@cache
def _kinds() -> dict[str, Any]:
    return get_type_hints(Notes)


def _parse_list(parser: AttrParser) -> tuple[Notes, ...]:
    def field() -> tuple[str, Any]:
        expected = f"expected one of {', '.join(Notes._fields)}"
        name = parser.expect(lambda: parser.parse_optional_keyword_in(Notes._fields), expected)
        parser.parse_punctuation("=")
        if name == "constraints":
            return name, _parse_list(parser)
        if not isa(value := parse_value(parser), _kinds()[name]):
            parser.raise_error(f"{name} cannot be {value!r}")
        return name, value

    def notes() -> Notes:
        return Notes(**dict(parser.parse_comma_separated_list(parser.Delimiter.BRACES, field)))

    return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, notes))


def _print_list(printer: Printer, entries: Sequence[Notes]) -> None:
    def field(entry: tuple[str, Any]) -> None:
        printer.print_string(f"{entry[0]} = ")
        (_print_list if entry[0] == "constraints" else print_value)(printer, entry[1])

    def notes(entry: Notes) -> None:
        with printer.in_braces():
            printer.print_list([each for each in entry._asdict().items() if each[1]], field)

    with printer.in_angle_brackets():
        printer.print_list(entries, notes)


def listed(op: Operation, name: str = NOTES, count: int = 1) -> list[Notes]:
    """The notes in one of an op's attributes, for at least `count` leaves."""
    found = op.attributes.get(name)
    entries = list(found.data) if isinstance(found, NotesAttr) else []
    return entries + [NONE] * (count - len(entries))


def attach(op: Operation, entries: Sequence[Notes], name: str = NOTES) -> None:
    """Sets one of an op's lists of notes, or removes it if they say nothing."""
    if any(any(entry[1:]) for entry in entries):
        op.attributes[name] = NotesAttr(tuple(e if any(e[1:]) else NONE for e in entries))
    else:
        op.attributes.pop(name, None)


def _leaves(types: Sequence[Attribute]) -> list[Attribute]:
    nested = (_leaves(each.types.data) if type(each) is TupleType else [each] for each in types)
    return [leaf for items in nested for leaf in items]


def _count(types: Sequence[Attribute]) -> int:
    return len(_leaves(types))


def _slot(value: SSAValue) -> tuple[Operation, str, int] | None:
    """The op, the attribute and the entry for a leaf's notes. A region's arguments have none."""
    owner, before = value.owner, 0
    while isinstance(owner, Operation) and owner.name == "hlo.get_tuple_element":
        value, index = owner.operands[0], vars(owner.properties["index"])["data"]
        owner, before = value.owner, before + _count(vars(value.type)["types"].data[:index])
    if isinstance(owner, Operation):
        return owner, NOTES, before + _count(owner.result_types[: owner.results.index(value)])
    if (function := owner.parent_op()) is None or function.name != "func.func":
        return None
    return function, ARGUMENTS, before + _count(owner.arg_types[: owner.args.index(value)])


def leaf_notes(value: SSAValue) -> list[Notes]:
    """For each leaf of a value."""
    types, slot = _leaves([value.type]), _slot(value)
    found = slot[0].attributes.get(slot[1]) if slot else None
    entries = found.data[slot[2] :] if slot and isinstance(found, NotesAttr) else ()
    return [entries[k].fitted(type) if k < len(entries) else NONE for k, type in enumerate(types)]


def notes_of(value: SSAValue) -> Notes:
    """Those of a value that is no tuple."""
    return leaf_notes(value)[0]


def add_notes(value: SSAValue, new: Notes) -> None:
    """Adds to the notes of a leaf. If it has another sharding already, the new one follows that."""
    # Most say nothing, and to find a leaf's entry takes as long as its tuple is wide.
    if not any(new[1:]) or (slot := _slot(value)) is None:
        return
    holder, name, k = slot
    entries = listed(holder, name, k + 1)
    old, new = entries[k].fitted(value.type), new.fitted(value.type)
    if name == ARGUMENTS:  # Nothing inside a function changes how it is called.
        new = Notes(new.shape, new.sharding, new.shardy, constraints=new.constraints)
    if new.is_sharded and (old.is_sharded or name == ARGUMENTS):
        is_news = (new.sharding, new.shardy) != (old.sharding, old.shardy)
        then = Notes(new.shape, new.sharding, new.shardy, target="Sharding")
        new = new._replace(sharding="", shardy="", constraints=(then,) * is_news + new.constraints)
    entries[k] = old._replace(
        sharding=old.sharding or new.sharding,
        shardy=old.shardy or new.shardy,
        layout=old.layout or new.layout,
        constraints=_union(old.constraints, new.constraints),
        frontend_attributes=old.frontend_attributes or new.frontend_attributes,
        labels=_union(old.labels, new.labels),
        after=_union(old.after, new.after),
        accuracy=old.accuracy or new.accuracy,
    )
    attach(holder, entries, name)


def _union(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys((*first, *second)))


def hand_over(op: Operation, values: Sequence[SSAValue | None]) -> None:
    """Gives the notes of an op's results to the values that take their places."""
    if NOTES not in op.attributes or _count(op.result_types) != len(values):
        return
    whole, *_ = entries = listed(op, NOTES, len(values))
    # These two describe a call, and are untrue of what it called.
    hints = [
        p for p in whole.frontend_attributes if not p[0].startswith(("composite.", "inlineable"))
    ]
    for value, notes in zip(values, entries, strict=False):
        if value is not None and value.owner is not op:
            is_new = value not in op.operands
            add_notes(value, notes._replace(frontend_attributes=tuple(hints * is_new)))
