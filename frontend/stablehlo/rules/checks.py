"""The ops of StableHLO's `check` dialect, with which its tests state their results."""

from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.frontend.custom_calls.checks import expect
from xhlo.frontend.stablehlo.rules.movement import constant
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, apply_rule, rule
from xhlo.runtime.checks import Check


@rule("check.expect_eq")
def expect_eq(op: StatementImport, actual: Tensor, expected: Tensor) -> Results:
    return expect("check.expect_eq", Check(), actual, expected)


@rule("check.expect_almost_eq")
def expect_almost_eq(op: StatementImport, actual: Tensor, expected: Tensor) -> Results:
    check = Check(tolerance=op.get("tolerance", float, 1e-4))
    return expect("check.expect_almost_eq", check, actual, expected)


@rule("check.expect_close")
def expect_close(op: StatementImport, actual: Tensor, expected: Tensor) -> Results:
    ulps = op.get("min_ulp_difference", int, 0), op.get("max_ulp_difference", int, 1)
    require(0 <= ulps[0] <= ulps[1] < 1 << 64, f"{ulps[0]} to {ulps[1]} ulp is not a range")
    return expect("check.expect_close", Check(ulps=ulps), actual, expected)


@rule("check.expect_eq_const", "check.expect_almost_eq_const")
def expect_constant(op: StatementImport, actual: Tensor) -> Results:
    return apply_rule(op.kind.removesuffix("_const"), op, [actual, constant(op)])
