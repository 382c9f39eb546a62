"""Reads and rewrites the graph of ops, in any dialect."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Operation, Region, SSAValue, Use

from xhlo.dialects.ir.notes import hand_over


def yielded(region: Region) -> Sequence[SSAValue]:
    """The operands of a region's terminator."""
    terminator = region.block.last_op
    assert terminator is not None
    return terminator.operands


def set_yielded(region: Region, values: Sequence[SSAValue]) -> None:
    assert region.block.last_op is not None
    region.block.last_op.operands = values


def body_of(block: Block) -> list[Operation]:
    """The ops of a block but its terminator."""
    return list(iter(block.ops))[:-1]


def home_of(value: SSAValue) -> Block:
    """The block that defines a value."""
    block = value.owner.parent if isinstance(value.owner, Operation) else value.owner
    assert block is not None
    return block


def captured(*regions: Region) -> list[SSAValue]:
    """The values from outside that the regions use, in order of first use."""
    defined: set[SSAValue] = set()
    used: list[SSAValue] = []
    for region in regions:
        defined.update(region.block.args)
        for op in region.block.ops:
            used += inputs_of(op)
            defined.update(op.results)
    return [value for value in dict.fromkeys(used) if value not in defined]


def inputs_of(op: Operation) -> Sequence[SSAValue]:
    """Everything that an op depends on: its operands, and what its regions capture."""
    return (*op.operands, *captured(*op.regions)) if op.regions else op.operands


def all_ops(root: Operation) -> list[Operation]:
    """All ops inside `root`, outer ones first. It is several times as fast as `walk`."""
    ops = [root]
    for op in ops:
        for region in op.regions:
            block = region.first_block
            while block is not None:
                inner = block.first_op
                while inner is not None:
                    ops.append(inner)
                    inner = inner.next_op
                block = block.next_block
    return ops[1:]


def block_of(op: Operation) -> Block:
    """The block that holds an op."""
    assert op.parent is not None
    return op.parent


def insert_before(anchor: Operation, op: Operation) -> Sequence[SSAValue]:
    """Adds a new op, which takes the anchor's location, and gives its results."""
    op.location = anchor.location
    block_of(anchor).insert_op_before(op, anchor)
    return op.results


def move_before(anchor: Operation, op: Operation) -> None:
    op.detach()
    block_of(anchor).insert_op_before(op, anchor)


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    """Erases an op, whose users get `values` instead."""
    hand_over(op, values)
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.detach()
    op.erase()


@contextmanager
def replacing_many() -> Generator[Callable[[Operation, Sequence[SSAValue]], None]]:
    """Gives a `replace` that leaves the operands of terminators to the end.

    To change one operand takes as long as an op has operands, and a terminator may have thousands.
    """
    successors: dict[SSAValue, SSAValue] = {}
    terminators: dict[Operation, None] = {}

    def replace_soon(op: Operation, values: Sequence[SSAValue]) -> None:
        hand_over(op, values)
        for result, value in zip(op.results, values, strict=True):
            successors[result] = value
            terminators.update((u.operation, None) for u in result.uses if _ends_block(u))
            result.replace_uses_with_if(value, lambda use: not _ends_block(use))
        op.detach()
        op.drop_all_references()

    def latest(value: SSAValue) -> SSAValue:
        while value in successors:
            value = successors[value]
        return value

    yield replace_soon
    for terminator in terminators:
        terminator.operands = list(map(latest, terminator.operands))


def _ends_block(use: Use) -> bool:
    return use.operation.next_op is None


def copy_before(anchor: Operation, region: Region, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Copies the ops of a region to just before `anchor`, and gives the values that it yields."""
    names: dict[SSAValue, SSAValue] = dict(zip(region.block.args, arguments, strict=True))
    block_of(anchor).insert_ops_before([op.clone(names) for op in body_of(region.block)], anchor)
    return [names.get(value, value) for value in yielded(region)]
