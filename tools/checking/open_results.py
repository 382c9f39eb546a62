"""Tells whether a run has results that the specification leaves open."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.elements import BY_DTYPE, Kind
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.trials import Trial

_SHOW_NANS = hlo.SortOp, hlo.TopKOp, hlo.BitcastConvertOp
"""Their results depend on the sign and the payload of a NaN."""

_ALGORITHMS = hlo.FftOp, hlo.DftOp, hlo.CholeskyOp, hlo.TriangularSolveOp, hlo.BatchNormOp
"""Which of their results an infinity or a NaN spoils depends on how they are computed."""


def first_open_op(runner: Runner, trial: Trial) -> Operation | None:
    """One that meets a NaN or an infinity for which it has more than one right answer."""
    found: list[Operation] = []

    def look(op: Operation, operands: Sequence[Any], _: Sequence[Any]) -> None:
        if not found and _may_be_open(op):
            floats = [x for x in operands if BY_DTYPE[x.dtype].kind in Kind.INEXACT]
            tests = [np.isnan, np.isinf] if isinstance(op, _ALGORITHMS) else [np.isnan]
            if any(test(x).any() for x in floats for test in tests):
                found.append(op)

    if any(map(_may_be_open, all_ops(runner.module))):
        runner.observe(trial, look)
    return found[0] if found else None


def _may_be_open(op: Operation) -> bool:
    is_total = isinstance(op, hlo.CompareOp) and op.total_order
    if isinstance(op, hlo.FoldOp):
        # `a > b ? a : b` is not associative for a NaN, unless the combiner tests for one.
        tests = [compare.lhs is compare.rhs for compare in ops_in(op, hlo.CompareOp)]
        return bool(tests) and not any(tests)
    return is_total or isinstance(op, _SHOW_NANS + _ALGORITHMS)
