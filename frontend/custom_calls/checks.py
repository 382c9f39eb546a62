"""StableHLO's checks. Each stays a custom call, which has its bounds and its place as a config."""

from collections.abc import Sequence
from dataclasses import replace

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import is_array
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.frontend.custom_calls.table import Call, target
from xhlo.runtime import checks
from xhlo.runtime.checks import Check


def expect(name: str, check: Check, actual: Tensor, expected: Tensor) -> Sequence[Tensor]:
    """Emits the check that has the target `name`."""
    types = [actual.value.type, expected.value.type]
    is_pair = types[0] == types[1] and is_array(types[0])
    require(is_pair, f"{name} compares tensors of one type, not {describe_all(types)}")
    is_exact = check.tolerance is None and check.ulps is None
    is_defined = is_exact or actual.element.kind in Kind.INEXACT
    require(is_defined, f"{name} is not defined on {actual.element}")
    call = hlo.CustomCallOp.make([actual.value, expected.value], target=name, has_side_effect=True)
    actual.builder.insert(call)
    call.set(config=replace(check, place=check.place or place_of(call)).config)
    return ()


@target(*checks.TARGETS, only_arrays=False)
def expectation(call: Call, actual: Tensor, expected: Tensor) -> Sequence[Tensor]:
    return expect(call.target, checks.bind(call.target, call.config), actual, expected)


@target("check.eq")
def equality(call: Call, actual: Tensor, expected: Tensor) -> Sequence[Tensor]:
    """An older check, which gives true if it passes."""
    if actual.element.kind in Kind.INEXACT:
        expect("check.expect_almost_eq", Check(tolerance=1e-4), actual, expected)
    else:
        expect("check.expect_eq", Check(), actual, expected)
    return [call.graph.constant(True, PRED)]
