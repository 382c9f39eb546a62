"""Replaces scalar ops on floats with code that is written as a formula."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from xhlo.dialects.types.elements import BY_TYPE
from xhlo.lowering.scalar.builder import ScalarBuilder
from xhlo.lowering.scalar.values import Scalar


class Rewriter:
    def __init__(self, module: ModuleOp) -> None:
        self._top = module.body.block
        self._builder = ScalarBuilder(self._top)

    def find(self, *classes: type[Operation]) -> Iterator[Operation]:
        """The ops of these pure classes in order, new ones included. Unused ones are erased."""
        return self._find(self._top, frozenset(classes))

    def _find(self, block: Block, wanted: frozenset[type[Operation]]) -> Iterator[Operation]:
        op = block.first_op
        while op is not None:
            is_wanted = type(op) in wanted
            if is_wanted:
                yield op
            for region in op.regions:
                for inner in region.blocks:
                    if block is self._top:
                        self._builder = ScalarBuilder(inner)
                    yield from self._find(inner, wanted)
            current, op = op, op.next_op
            if is_wanted and all(result.first_use is None for result in current.results):
                block.erase_op(current)

    def operands(self, op: Operation) -> list[Scalar]:
        """The operands of the op just found. Code on them goes right after it."""
        assert op.parent is not None
        self._builder.block, self._builder.before = op.parent, op.next_op
        return [Scalar(self._builder, value, BY_TYPE[value.type]) for value in op.operands]

    def replace(self, op: Operation, results: Sequence[Scalar]) -> None:
        for old, new in zip(op.results, results, strict=True):
            old.replace_all_uses_with(new.value)
