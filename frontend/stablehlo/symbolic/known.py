"""Computes the small values that decide sizes, such as `2 * b + 1`, when a rule asks for them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, OpResult, SSAValue

from xhlo.analysis.constants import evaluate
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of, is_array

LARGEST = 256
"""Elements. A larger array is data."""

Value: TypeAlias = NDArray[Any] | None

Parameters: TypeAlias = Callable[[int, bool], Value]
"""The value of a function's parameter, by its position and by whether the asker insists."""


class Known:
    """The values in one call of a function.

    An asker that can do without a value does not insist, so that code is not made anew for each
    value of an argument that could be data.
    """

    def __init__(self, body: Block, parameters: Parameters, functions: Mapping[str, FuncOp]):
        self._body, self._parameters, self._functions = body, parameters, functions
        self._found: dict[bool, dict[SSAValue, Value]] = {False: {}, True: {}}

    def value(self, wanted: SSAValue, insist: bool) -> Value:
        found, stack = self._found[insist], [wanted]
        while stack:
            value = stack[-1]
            is_small = is_array(value.type) and count_of(value) <= LARGEST
            if value in found or not is_small:
                found.setdefault(stack.pop(), None)
            elif not isinstance(op := value.owner, hlo.IndexedOp):
                found[value] = self._from_outside(value, insist)
            elif missing := [x for x in op.operands if x not in found]:
                stack += missing
            else:
                arrays = [array for x in op.operands if (array := found[x]) is not None]
                found[value] = evaluate(op, arrays) if len(arrays) == len(op.operands) else None
        return found[wanted]

    def _from_outside(self, value: SSAValue, insist: bool) -> Value:
        if value.owner is self._body:
            return self._parameters(self._body.args.index(value), insist)
        if not (isinstance(value, OpResult) and isinstance(call := value.op, hlo.CallOp)):
            return None
        body = self._functions[call.callee].body.block
        assert body.last_op is not None
        callee = Known(body, partial(self.operand, call.operands), self._functions)
        return callee.value(body.last_op.operands[value.index], insist)

    def operand(self, operands: Any, position: int, insist: bool) -> Value:
        return self.value(operands[position], insist)
