"""What both importers do to keep a program's annotations as notes. Faults in them are ignored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import repeat

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.ir.notes import NONE, Notes, Pairs, add_notes, attach, listed, shape_for
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import is_array
from xhlo.frontend.collectives import PAIRS
from xhlo.frontend.opcodes import COMPOSITES

CONSTRAINTS = "Sharding", "LayoutConstraint", "xla.sdy.FuncResultSharding"
"""The custom calls that constrain a value. Each becomes a `copy` with notes."""

SHARDY, MESHES = "xla.sdy.sharding", "xla.sdy.meshes"
"""The frontend attributes in which HLO text carries Shardy's notation."""

_STRING = r'"(?:[^"\\]++|\\.)*+"'
GROUP = reduce(lambda inner, _: rf'\{{(?:[^{{}}"]++|{_STRING}|{inner})*+\}}', range(6), "(?!)")
"""Matches text in balanced braces, to a depth of six."""

_TUPLE = re.compile(r"\{\s*(?:\{|/\*)")
_SHARDY = re.compile(r"<\s*(?:@[\w$.]+|mesh<[^<>]*>)\s*,[^<>]*>")
_NAMED_MESH = re.compile(r"(?<![\w$.])([\w$.]++)\s*=\s*#sdy\.mesh(<[^<>]*>)")
_SHARD_MAP = "sdy.manual_computation", "GlobalToLocalShape", "LocalToGlobalShape", "SPMDShardToFull"


def is_group(text: str) -> bool:
    """Whether a text is one value of HLO text in braces, whatever it holds."""
    bare = re.sub(_STRING, "", text)
    return not re.search("[/\n]", bare) and re.fullmatch(GROUP, text) is not None


def named_meshes(text: str) -> dict[str, str]:
    """From the value of the frontend attribute `MESHES`."""
    return dict(_NAMED_MESH.findall(text))


def _hints(hints: Mapping[str, str]) -> Pairs:
    """Less those that are kept in another form."""
    is_op = hints.get("composite.name") in COMPOSITES
    kept = (pair for pair in hints.items() if pair[0] not in (SHARDY, MESHES, PAIRS))
    return tuple(pair for pair in kept if not (is_op and pair[0].startswith("composite.")))


def _each(items: Sequence[str], count: int) -> Iterable[str]:
    """A lone item holds for every leaf."""
    return items if len(items) == count else repeat(items[0] if len(items) == 1 else "")


def read_notes(
    types: Sequence[Attribute],
    sharding: str = "",
    shardy: str = "",
    layouts: Sequence[str] = (),
    hints: Mapping[str, str] = {},
) -> list[Notes]:
    """For each of the leaves `types`. The shardings may be lists, and `hints` go to all."""
    shardings = re.findall(GROUP, sharding[1:]) if _TUPLE.match(sharding) else [sharding]
    columns = shardings, _SHARDY.findall(shardy or hints.get(SHARDY, "")), layouts
    rows = zip(types, *(_each(column, len(types)) for column in columns), strict=False)
    kept = _hints(hints)
    return [Notes(shape_for(type), *row, frontend_attributes=kept) for type, *row in rows]


def constrained(x: Tensor) -> Tensor:
    """The value to which the notes of a constraint go."""
    return x.apply(hlo.CopyOp) if is_array(x.value.type) else x


def note_results(leaves: Iterable[tuple[SSAValue, Notes]], target: str = "") -> None:
    """Notes what an instruction says of the values that it made. `target` is a custom call's."""
    for value, notes in leaves:
        if target in CONSTRAINTS:
            notes = Notes(notes.shape, constraints=(notes._replace(target=target),))
        add_notes(value, notes)


def note_order(first: Operation, then: Operation) -> None:
    """Makes one op a control predecessor of another."""
    place = place_of(first)
    label = place.instruction if place else first.name
    for op, field in (first, "labels"), (then, "after"):
        whole, *others = listed(op)
        labels = tuple(dict.fromkeys((*getattr(whole, field), label)))
        attach(op, [whole._replace(**{field: labels}), *others])


def maker_of(value: SSAValue) -> Operation | None:
    """The op that computes a value, or the tuple that holds it."""
    while isinstance(value.owner, hlo.GetTupleElementOp):
        value = value.owner.operand
    return value.owner if isinstance(value.owner, Operation) else None


def note_module(
    module: ModuleOp, name: str, hints: Mapping[str, str], meshes: Mapping[str, str], text: str
) -> None:
    if name not in ("", hlo.ENTRY):
        module.properties["sym_name"] = StringAttr(name)
    meshes = named_meshes(hints.get(MESHES, "")) | {
        name: mesh.removeprefix("#sdy.mesh") for name, mesh in meshes.items()
    }
    is_split = bool(meshes) or declared_devices(module)[1] > 1
    is_manual = is_split and any(word in text for word in _SHARD_MAP)
    own = NONE._replace(frontend_attributes=_hints(hints), meshes=(*meshes.items(),))
    attach(module, [own._replace(is_manual=is_manual)])
