"""Puts values into a module, for a failure that random inputs do not show."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import body_of, inputs_of, insert_before, replace
from xhlo.dialects.types.arrays import is_array
from xhlo.driver.options import INTERPRETER
from xhlo.errors import ExecutionError
from xhlo.runtime.abi import Arrays
from xhlo.runtime.signature import Signature
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.time_limit import OutOfTime, time_limit
from xhlo.tools.checking.trials import Trial, draw
from xhlo.tools.reduction.draft import Change, Draft

_SECONDS = 20
"""For the interpreter to compute the values of a module."""


def with_inputs(module: ModuleOp, arrays: Arrays) -> ModuleOp:
    """Constants take the place of the parameters, behind barriers so that no pass folds them."""
    draft = Draft(module)
    draft.flatten_tuples()
    draft.spared.clear()
    first = draft.entry.body.block.first_op
    assert first is not None
    for parameter, array in zip(draft.entry.args, arrays, strict=True):
        constant = insert_before(first, hlo.ConstantOp.holding(array))
        parameter.replace_all_uses_with(*insert_before(first, hlo.OptBarrierOp.of(*constant)))
    return draft.finish()


def fold_ops(draft: Draft) -> list[Change]:
    """Replaces an op that depends on no parameter by its value."""
    closed: dict[Operation, None] = {}
    for op in body_of(draft.entry.body.block):
        if all(value.owner in closed for value in inputs_of(op)):
            closed[op] = None

    @cache
    def values() -> dict[Operation, Sequence[Any]]:
        found: dict[Operation, Sequence[Any]] = {}
        trial = Trial(draw(Signature.of(draft.module).flat_parameters, 0))
        try:
            with time_limit(_SECONDS):
                runner = Runner(draft.module, INTERPRETER, {})
                runner.observe(
                    trial, lambda op, _, x: found.update({op: x} if op in closed else {})
                )
        except OutOfTime:
            raise ExecutionError("the module does not end") from None
        return found

    def fold(op: Operation) -> None:
        replace(op, [insert_before(op, hlo.ConstantOp.holding(x))[0] for x in values()[op]])

    ops = (op for op in closed if op.operands and op.results)
    return [partial(fold, op) for op in ops if all(map(is_array, op.result_types))]
