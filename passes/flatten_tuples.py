"""Takes tuples apart, and turns tokens into empty arrays, so that every value is a tensor."""

from collections.abc import Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import FunctionType, ModuleOp, TupleType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import leaf_types
from xhlo.dialects.hlo.program import find_entry


class FlattenTuplesPass(ModulePass):
    """Takes tuples apart: an op that took or gave a tuple takes or gives its leaves.

    What callers see is kept in the attribute `hlo.signature` of `@main`. Side effects need no
    tokens from here on, as they keep their order in the program.
    """

    name = "hlo-flatten-tuples"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if entry := find_entry(op):
            entry.attributes.setdefault(hlo.SIGNATURE, entry.function_type)
        for function in hlo.functions_of(op).values():
            Flattening().run(function.body.block)
            inputs, outputs = function.function_type.inputs, function.function_type.outputs
            if not _NESTED.isdisjoint(map(type, (*inputs, *outputs))):
                flat = leaf_types(inputs), leaf_types(outputs)
                function.function_type = FunctionType.from_lists(*flat)


_NESTED = {TupleType, hlo.TokenType}


def _is_nested(value: SSAValue) -> bool:
    return type(value.type) in _NESTED


class Flattening:
    def __init__(self) -> None:
        self.leaves: dict[SSAValue, Sequence[SSAValue]] = {}

    def run(self, block: Block) -> None:
        nested = [arg for arg in block.args if _is_nested(arg)]
        for arg in nested:
            types = leaf_types([arg.type])
            self.leaves[arg] = [block.insert_arg(type, arg.index) for type in types]
        obsolete: list[Operation] = []
        for op in block.ops:
            for region in op.regions:
                self.run(region.block)
            if any(map(_is_nested, op.results)) or not self.leaves.keys().isdisjoint(op.operands):
                self.bind(op.results, self.leaves_of(op, block))
                obsolete.append(op)
        for op in reversed(obsolete):
            block.erase_op(op)
        for arg in nested:
            block.erase_arg(arg)

    def leaves_of(self, op: Operation, block: Block) -> Sequence[SSAValue]:
        """The leaves of an op's results."""
        operands = [leaf for value in op.operands for leaf in self.leaves.get(value, [value])]
        if isinstance(op, hlo.TupleOp):
            return operands
        if isinstance(op, hlo.GetTupleElementOp):
            assert isinstance(op.operand.type, TupleType)
            return operands[len(leaf_types(op.operand.type.types.data[: op.index])) :]
        if isinstance(op, hlo.AfterAllOp):
            flat = hlo.ConstantOp.holding(np.zeros(0, bool))
        else:
            flat = op.create(
                operands=operands,
                result_types=leaf_types(op.result_types),
                properties=op.properties,
                attributes=op.attributes,
                location=op.location,
                regions=[op.detach_region(region) for region in op.regions],
            )
        block.insert_op_before(flat, op)
        return flat.results

    def bind(self, results: Sequence[SSAValue], leaves: Sequence[SSAValue]) -> None:
        start = 0
        for result in results:
            count = len(leaf_types([result.type]))
            if _is_nested(result):
                self.leaves[result] = leaves[start : start + count]
            else:
                result.replace_all_uses_with(leaves[start])
            start += count
