# pyright: reportPrivateUsage=false
"""Quicker ways to do what xDSL does, for the few things that every pass does all the time.

They build the very objects that xDSL would, and so know its private fields. That is why the
project asks for one minor version of xDSL.
"""

from abc import ABCMeta
from collections.abc import Iterator, Sequence
from functools import cache
from inspect import getattr_static
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, _ProtocolMeta

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc
from xdsl.dialects.func import FuncOp
from xdsl.ir import (
    Attribute,
    Block,
    BlockArgument,
    BlockOps,
    Operation,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.ir.core import _IRNode
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef, VarOperandDef, VarResultDef

OpT = TypeVar("OpT", bound=Operation)
AttributeT = TypeVar("AttributeT", bound=Attribute)

_NOWHERE = UnknownLoc()


class Nominal(_ProtocolMeta):
    """Passes ask `isinstance` all the time, and `ABCMeta` answers it by searching subclasses.

    Its base lets a class of the IR be mixed with abstract classes and protocols as before.
    """

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class Results(SSAValues[Any]):
    """A tuple of values that is indexed in C."""

    __slots__ = ()
    if not TYPE_CHECKING:
        __getitem__ = tuple.__getitem__


class Operands(Results):
    """An op's operands as they are now. To set one changes the op."""

    op: Operation

    def __setitem__(self, position: int, value: SSAValue) -> None:
        op = self.op
        values, use = list(op._operands), op._operand_uses[position]
        values[position].remove_use(use)
        value.add_use(use)
        values[position] = value
        op._operands = changed = Operands(values)
        changed.op = op


def set_operands(op: Operation, values: Sequence[SSAValue]) -> None:
    for value, use in zip(op._operands, op._operand_uses, strict=False):
        value.remove_use(use)
    _use(op, values)


def _use(op: Operation, values: Sequence[SSAValue]) -> None:
    operands = Operands(values)
    uses: list[Use] = []
    for value in operands:
        use = Use(op, len(uses), None, following := value.first_use)
        if following is not None:
            following._prev_use = use
        value.first_use = use
        uses.append(use)
    operands.op, op._operands, op._operand_uses = op, operands, tuple(uses)


def unchecked(kind: type[AttributeT], **fields: object) -> AttributeT:
    """An attribute, without xDSL's checks, which take ten times as long."""
    attribute = object.__new__(kind)
    vars(attribute).update(fields)
    return attribute


def set_results(op: Operation, types: Sequence[Attribute]) -> None:
    if len(types) == 1:
        op.results = Results((OpResult(types[0], op, 0),))
    else:
        op.results = Results([OpResult(type, op, k) for k, type in enumerate(types)])


@cache
def defaults_of(kind: type[IRDLOperation]) -> dict[str, Attribute]:
    """The properties that an op has unless it is given others."""
    each = kind.get_irdl_definition().properties.items()
    given = ((name, p.default_value) for name, p in each if not isinstance(p, OptionalDef))
    return {name: value for name, value in given if value is not None}


def new_op(
    kind: type[OpT],
    operands: Sequence[SSAValue],
    types: Sequence[Attribute],
    properties: dict[str, Attribute],
    regions: Sequence[Region] = (),
    location: LocationAttr = _NOWHERE,
) -> OpT:
    """`kind.create`, for an op of ours or one with a fixed number of operands and results.

    The op keeps the dictionary `properties`, which must have the defaults too.
    """
    op = object.__new__(kind)
    op.parent = op._next_op = op._prev_op = None
    op.properties, op.attributes, op.location, op.regions = properties, {}, location, ()
    _use(op, operands)
    set_results(op, types)
    for region in regions:
        op.add_region(region)
    return op


def copy_of(op: OpT, names: dict[SSAValue, SSAValue], keeps_hints: bool = True) -> OpT:
    """`op.clone(names)`, for regions of one block whose values are defined before their uses."""
    regions: list[Region] = []
    for region in op.regions:
        block = Block(arg_types=region.block.arg_types)
        _rename(region.block.args, block.args, names, keeps_hints)
        for inner in region.block.ops:
            block.add_op(inner.clone(names, clone_name_hints=keeps_hints))
        regions.append(Region(block))
    operands = [names.get(value, value) for value in op._operands]
    types = [result._type for result in op.results]
    copy = new_op(type(op), operands, types, op.properties.copy(), regions, op.location)
    copy.attributes.update(op.attributes)
    _rename(op.results, copy.results, names, keeps_hints)
    return copy


def _rename(
    old: Sequence[SSAValue], new: Sequence[SSAValue], names: dict[SSAValue, SSAValue], hints: bool
) -> None:
    for original, copy in zip(old, new, strict=True):
        names[original] = copy
        if hints:
            copy._name = original._name


def quicken_accessors(kind: type[IRDLOperation]) -> None:
    """Has an op's named operands and results, such as `op.lhs`, go straight to their values."""
    for group in "operands", "results", "regions":
        values, is_after_list = attrgetter(group), False
        members = getattr(kind.get_irdl_definition(), group)
        for k, (name, member) in enumerate(members):
            if len(members) == 1 and type(member) in (VarOperandDef, VarResultDef):
                setattr(kind, name, property(values))
            elif isinstance(member, VariadicDef):
                is_after_list, get = True, getattr_static(kind, name).__get__
                if not isinstance(member, OptionalDef) and group != "regions":
                    setattr(kind, name, property(lambda op, get=get: Results(get(op))))
            elif not is_after_list:
                setattr(kind, name, property(lambda op, values=values, k=k: values(op)[k]))


def _forwards(ops: BlockOps) -> Iterator[Operation]:
    following = ops.block._first_op
    while (op := following) is not None:
        following = op._next_op
        yield op


def _add_op(block: Block, op: Operation, add: Any = Block.add_op) -> None:
    if (last := block._last_op) is None or op.parent is not None or op.regions:
        return add(block, op)
    op.parent, op._prev_op, op._next_op = block, last, None
    last._next_op = block._last_op = op


def _insert_before(
    block: Block, op: Operation, anchor: Operation, insert: Any = Block.insert_op_before
) -> None:
    previous = anchor._prev_op
    if previous is None or anchor.parent is not block or op.parent is not None or op.regions:
        return insert(block, op, anchor)
    op.parent, op._prev_op, op._next_op = block, previous, anchor
    previous._next_op = anchor._prev_op = op


def _replace_uses(old: SSAValue, new: SSAValue) -> None:
    if new is old:
        return
    while (use := old.first_use) is not None:
        use._operation.operands[use._index] = new
    if new._name is None and old._name is not None:
        new.name_hint = old._name


def _types_of_results(op: Operation) -> Sequence[Attribute]:
    return tuple([result._type for result in op.results])


def _erase_value(value: SSAValue, safe_erase: bool = True, erase: Any = SSAValue.erase) -> None:
    if value.first_use is not None:
        erase(value, safe_erase)


def quicken_xdsl() -> None:
    """Replaces some of xDSL's methods with others that do exactly the same."""
    for kind in SSAValue, _IRNode, IRDLOperation:
        # They go by identity, as `object`'s do in C.
        del kind.__hash__, kind.__eq__
    fields: dict[type, dict[str, str]] = {
        Use: {"operation": "_operation", "index": "_index"},
        SSAValue: {"type": "_type"},
        OpResult: {"owner": "op"},
        BlockArgument: {"owner": "block"},
        Operation: {"next_op": "_next_op", "prev_op": "_prev_op", "parent_node": "parent"},
        Block: {name: f"_{name}" for name in ("args", "first_op", "last_op", "next_block")},
        Region: {"first_block": "_first_block", "parent_node": "parent"},
    }
    changes: list[tuple[type, str, Any]] = [
        *((k, n, property(attrgetter(f))) for k in fields for n, f in fields[k].items()),
        (BlockOps, "__iter__", _forwards),
        (Block, "add_op", _add_op),
        (Block, "insert_op_before", _insert_before),
        (Region, "ops", property(attrgetter("block.ops"))),
        (SSAValue, "replace_all_uses_with", _replace_uses),
        (Operation, "result_types", property(_types_of_results)),
        (SSAValue, "erase", _erase_value),
    ]
    for kind, name, quicker in changes:
        setattr(kind, name, quicker)
    quicken_accessors(ModuleOp)
    quicken_accessors(FuncOp)
    for kind in (kinds := list[Any]([Attribute, SSAValue, _IRNode])):
        kinds += type.__subclasses__(kind)
        if type(kind) is ABCMeta:
            kind.__class__ = Nominal
