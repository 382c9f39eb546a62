"""Copies the op of an earlier statement that said the same. Programs repeat a few forms.

A statement's *form* is all that it says but the names of its values. These two have one form:

    %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %7 = stablehlo.transpose %5, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
"""

from collections.abc import Hashable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.shortcuts import new_op


class Repeats:
    def __init__(self) -> None:
        self._models: dict[Hashable, hlo.HloOp] = {}
        self.copies: set[Operation] = set()

    def remember(
        self,
        form: Hashable,
        operands: Sequence[SSAValue],
        results: Sequence[SSAValue],
        previous: Operation | None,
    ) -> None:
        """Takes note of a statement, if it became just one op, after `previous`.

        That op must take the operands as they stand, or else the rule may have looked into them.
        """
        op = results[0].owner if results else None
        if (
            isinstance(op, hlo.IndexedOp | hlo.CallOp)
            and op.prev_op is previous
            and op.next_op is None
            and not op.attributes
            and (op.operands, op.results) == (tuple(operands), tuple(results))
            and len(set(operands)) == len(operands)
        ):
            self._models[_key(form, operands)] = op

    def copy(self, form: Hashable, operands: Sequence[SSAValue], block: Block) -> hlo.HloOp | None:
        """Appends the op that such a statement has made, if one has."""
        if (model := self._models.get(_key(form, operands))) is None:
            return None
        regions = [region.clone() for region in model.regions] if model.regions else ()
        op = new_op(type(model), operands, model.result_types, model.properties.copy(), regions)
        block.add_op(op)
        self.copies.add(op)
        return op


def _key(form: Hashable, operands: Sequence[SSAValue]) -> Hashable:
    return form, *[id(operand.type) for operand in operands]
