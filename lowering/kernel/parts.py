"""Moves a part of a fusion into a fusion of its own."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import body_of, inputs_of, insert_before


def extract(fusion: hlo.FusionOp, values: Sequence[SSAValue]) -> hlo.FusionOp:
    """Puts a new fusion before this one, which computes some of its values again."""
    ops = producers(fusion, values)
    used = {*values, *(value for op in ops for value in inputs_of(op))}
    arguments = [arg for arg in fusion.block.args if arg in used]
    body = Block(arg_types=[arg.type for arg in arguments])
    names: dict[SSAValue, SSAValue] = dict(zip(arguments, body.args, strict=True))
    body.add_ops([op.clone(names) for op in ops])
    body.add_op(hlo.ReturnOp.make([names[value] for value in values]))
    part = hlo.FusionOp.of(*(fusion.operands[a.index] for a in arguments), regions=[Region(body)])
    insert_before(fusion, part)
    return part


def feed(fusion: hlo.FusionOp, values: Sequence[SSAValue], tensors: Sequence[SSAValue]) -> None:
    """Has a fusion take `tensors` as operands, where it computed `values`."""
    ops, block = producers(fusion, values), fusion.block
    fusion.operands = [*fusion.operands, *tensors]
    for value in values:
        value.replace_all_uses_with(block.insert_arg(value.type, len(block.args)))
    for op in reversed(ops):
        if all(result.first_use is None for result in op.results):
            block.erase_op(op)


def drop_unused_operands(fusion: hlo.FusionOp) -> None:
    block = fusion.block
    fusion.operands = [fusion.operands[arg.index] for arg in block.args if arg.first_use]
    for arg in [arg for arg in block.args if not arg.first_use]:
        block.erase_arg(arg)


def producers(fusion: hlo.FusionOp, values: Sequence[SSAValue]) -> list[Operation]:
    """The ops of the body that `values` come from, in their order."""
    needed, found = set(values), list[Operation]()
    for op in reversed(body_of(fusion.block)):
        if not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(inputs_of(op))
    return found[::-1]
