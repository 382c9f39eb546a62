"""Shardings and layouts: where values lie, as the printers need to know it."""

import re
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.devices import declare_devices, declared_devices
from xhlo.dialects.hlo.program import find_entry
from xhlo.dialects.ir.graph import all_ops, captured, replace
from xhlo.dialects.ir.notes import (
    ARGUMENTS,
    NOTES,
    RESULTS,
    Notes,
    attach,
    listed,
    notes_of,
)
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import is_array, row_major, spell_layout
from xhlo.errors import InvalidProgramError
from xhlo.frontend.notes import CONSTRAINTS, is_group
from xhlo.frontend.shardings import mesh_size, tile_assignment

_SHARDING, _LAYOUT, _ = CONSTRAINTS


def order_of(notes: Notes) -> Sequence[int]:
    """The dimensions in a layout, from minor to major."""
    listed = re.findall(r"\d{1,9}", notes.layout.partition(":")[0])
    return [*map(int, listed)] or row_major(len(notes.shape))


def layout_of(value: SSAValue) -> str:
    """That of an array. The parameter of a fusion or a loop has that of what is passed in."""
    outer = value.owner.parent_op() if isinstance(value, BlockArgument) else value.owner
    if isinstance(value, BlockArgument) and isinstance(outer, hlo.FusionOp | hlo.WhileOp):
        return layout_of(
            (outer.results if isinstance(outer, hlo.WhileOp) else outer.operands)[value.index]
        )
    if isinstance(outer, hlo.BitcastOp):
        return spell_layout(outer.result_layout)
    return layout if (layout := notes_of(value).layout).startswith("{") else ""


def notes_in(op: Operation, name: str = NOTES) -> list[Notes]:
    """For each leaf of an op's results, or of a function's `ARGUMENTS` or `RESULTS`."""
    types = op.result_types
    if isinstance(op, FuncOp):
        types = op.function_type.inputs if name == ARGUMENTS else op.function_type.outputs
    leaves = list(flattened(types)) or [hlo.TokenType()] * (name == NOTES)
    return list(map(Notes.fitted, listed(op, name, len(leaves)), leaves))


def joint_sharding(notes: Sequence[Notes], is_tuple: bool) -> str:
    if not any(each.sharding for each in notes):
        return ""
    items = [each.sharding or "{replicated}" for each in notes]
    return f"{{{', '.join(items)}}}" if is_tuple else items[0]


def joint_shardy(notes: Sequence[Notes]) -> str:
    items = [each.shardy for each in notes]
    return f"#sdy.sharding_per_value<[{', '.join(items)}]>" if all(items) else ""


def place_values(module: ModuleOp, is_hlo: bool) -> None:
    """Makes constraints ops, and leaves in the notes just the shardings that are to be printed.

    HLO text has each in its own notation, and Shardy's beside that. StableHLO has Shardy's alone if
    all shardings have it, and else the other alone.
    """
    entry = find_entry(module)
    for op in all_ops(module):
        if NOTES in op.attributes and len(op.results) > 1:
            _split_partial_sharding(op, is_hlo)
        if NOTES in op.attributes or isinstance(op, hlo.GetTupleElementOp | FuncOp):
            for value in op.body.block.args if isinstance(op, FuncOp) else op.results:
                _spell_constraints(value)
    own, *_ = listed(module)
    replicas, partitions = declared_devices(module)
    declare_devices(module, replicas, max([partitions, *(mesh_size(m) for _, m in own.meshes)]))
    is_manual = entry is not None and _works_by_device(module)
    if entry and is_manual:
        _make_manual(module, entry)
    lists = [
        (op, name)
        for op in all_ops(module)
        for name in (NOTES, ARGUMENTS, RESULTS)
        if name in op.attributes
    ]
    has_all = all(
        each.shardy or not each.sharding for op, name in lists for each in notes_in(op, name)
    )
    keeps_shardy = not is_manual and (is_hlo or has_all)
    for op, name in lists:
        attach(
            op, [_spelled(op, each, own, keeps_shardy, is_hlo) for each in notes_in(op, name)], name
        )
    attach(module, [own if keeps_shardy else own._replace(meshes=())])


def _spelled(op: Operation, notes: Notes, module: Notes, keeps_shardy: bool, is_hlo: bool) -> Notes:
    if keeps_shardy and not is_hlo:
        notes = notes._replace(sharding="")
    elif notes.shardy and not notes.sharding:
        try:
            notes = notes._replace(sharding=tile_assignment(notes.shardy, dict(module.meshes)))
        except VerifyException as failure:
            raise InvalidProgramError(str(failure), place_of(op)) from None
    for text in notes.sharding, notes.layout.replace("auto", ""):
        if text and not is_group(text):
            raise InvalidProgramError(f"{text!r} is not a sharding or a layout", place_of(op))
    if sorted(order_of(notes)) != [*range(len(notes.shape))]:
        raise InvalidProgramError(f"the layout {notes.layout} has the wrong rank", place_of(op))
    return notes if keeps_shardy else notes._replace(shardy="")


def _call(x: Tensor, target: str, notes: Notes) -> Tensor:
    notes = notes._replace(shape=x.shape, target="")
    layouts = [order_of(notes)] if target == _LAYOUT else []
    (y,) = x.builder.emit(
        hlo.CustomCallOp,
        x,
        types=[x.value.type],
        target=target,
        operand_layouts=layouts,
        result_layouts=layouts,
    )
    assert isinstance(y.value.owner, Operation)
    attach(y.value.owner, [notes])
    return y


def _split_partial_sharding(op: Operation, is_hlo: bool) -> None:
    """An op's sharding covers all its results, and in HLO text all that a loop uses."""
    notes = notes_in(op)
    is_open = is_hlo and isinstance(op, hlo.WhileOp) and captured(*op.regions)
    if is_open or len({(bool(each.sharding), bool(each.shardy)) for each in notes}) > 1:
        attach(op, list(map(_as_constraint, notes)))


def _as_constraint(notes: Notes) -> Notes:
    first = Notes(notes.shape, notes.sharding, notes.shardy)
    return notes._replace(sharding="", shardy="", constraints=(first, *notes.constraints))


def _spell_constraints(value: SSAValue) -> None:
    if not (is_array(value.type) and (own := notes_of(value)).constraints):
        return
    op, uses = value.owner, list(value.uses)
    if isinstance(op, Operation):
        builder = Builder(InsertPoint.after(op), op.location)
    else:
        builder = Builder(InsertPoint.at_start(op))
    if isinstance(op, hlo.CopyOp):
        own = _as_constraint(own)
    x = Tensor(builder, op.operand if isinstance(op, hlo.CopyOp) else value)
    for notes in own.constraints:
        if notes.target == _LAYOUT:
            x = _call(x, _LAYOUT, notes)
        elif notes.is_sharded:
            x = _call(x, _SHARDING, notes)
    for use in uses:
        use.operation.operands[use.index] = x.value
    if isinstance(op, hlo.CopyOp):
        x.value.name_hint = x.value.name_hint or value.name_hint
        attach(op, [own._replace(constraints=())])
        replace(op, [x.value])


def _works_by_device(module: ModuleOp) -> bool:
    """Whether the importers have written out what each partition does, which XLA must not redo."""
    ops = ops_in(module, hlo.PartitionIdOp, hlo.CollectiveOp)
    has_home = any(isinstance(op, hlo.PartitionIdOp) and op.home >= 0 for op in ops)
    return (has_home and declared_devices(module)[1] > 1) or (
        listed(module)[0].is_manual and bool(ops)
    )


def _make_manual(module: ModuleOp, entry: FuncOp) -> None:
    """The whole program becomes one `shard_map`, in which every device has whole arrays."""
    manual, replicated = Notes(sharding="{manual}"), Notes(sharding="{replicated}")
    for function in hlo.functions_of(module).values():
        for op in hlo.host_ops(function.body.block):
            if isinstance(op, hlo.CustomCallOp) and op.target == _SHARDING:
                attach(op, [])
                replace(op, op.operands)
            elif op.results or isinstance(op, hlo.CustomCallOp):
                attach(op, [each._replace(sharding="{manual}", shardy="") for each in notes_in(op)])
    block = entry.body.block
    builder = Builder(InsertPoint.at_start(block), entry.location)
    for argument in block.args:
        if is_array(argument.type) and (uses := list(argument.uses)):
            whole = _call(Tensor(builder, argument), _SHARDING, replicated)
            inside = _call(whole, "SPMDFullToShardShape", manual)
            for use in uses:
                use.operation.operands[use.index] = inside.value
    end = block.last_op
    assert end is not None
    for k, value in enumerate(end.operands):
        if is_array(value.type):
            inside = _call(Tensor(Builder.before(end), value), _SHARDING, manual)
            end.operands[k] = _call(inside, "SPMDShardToFullShape", replicated).value
