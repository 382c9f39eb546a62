"""The attributes that several ops share, and that change how an op is carried out."""

from collections.abc import Sequence

from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.frontend.effects import place_effects
from xhlo.frontend.harmless import require_order, require_supported
from xhlo.frontend.precision import ELEMENTARY, Accuracy, keep_requests, plain_precisions
from xhlo.frontend.stablehlo.notes import sharding_in
from xhlo.frontend.stablehlo.rules.products import algorithm_in
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, field_of
from xhlo.frontend.stablehlo.rules.table import apply_rule
from xhlo.frontend.stablehlo.syntax.attributes import Record

_PRECISIONS = "DEFAULT", "HIGH", "HIGHEST", "PACKED_NIBBLE"


def obeying_requests(op: StatementImport, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Applies the op's rule, with the precision and on the device that are asked for."""
    if not op.attributes:
        return apply_rule(op.kind, op, operands)
    last = op.point.block.last_op
    require_supported(op.attributes)
    precisions = list(map(str, op.listed("precision_config")))
    for precision in precisions:
        require(precision.upper() in _PRECISIONS, f"there is no precision {precision}")
    levels = plain_precisions(precisions)
    if "result_accuracy" in op.attributes and op.kind in ELEMENTARY:
        require([x.value.type.name for x in operands] == ["tensor"], f"{op.name} takes one tensor")
        return [_accuracy(op.get("result_accuracy", Record)).apply(ELEMENTARY[op.kind], *operands)]
    results = apply_rule(op.kind, op, operands)
    keep_requests(last, op.point.block, levels, _algorithm_name(op))
    if "compare_type" in op.attributes and op.kind.endswith("compare"):
        require_order(op.get("compare_type", str), operands[0].element)
    if sharding := sharding_in(op.attributes) + str(op.attributes.get("sdy.sharding", "")):
        meshes, (_, partitions) = op.context.meshes, op.context.devices
        shared = place_effects(last, op.point.block, sharding, meshes, partitions > 1)
        return [Tensor(op, shared.get(x.value, x.value)) for x in results]
    return results


def _algorithm_name(op: StatementImport) -> str:
    is_read = "algorithm" in op.attributes and "algorithm" not in op.attributes.unread
    if not (is_read and isinstance(fields := op.attributes["algorithm"], Record) and fields):
        return ""
    return algorithm_in(fields).name(fields.get("allow_imprecise_accumulation") is True)


def _accuracy(fields: Record) -> Accuracy:
    atol, rtol = (field_of(fields, name, float, 0.0) for name in ("atol", "rtol"))
    mode, ulps = field_of(fields, "mode", str, "DEFAULT"), field_of(fields, "ulps", int, 0)
    is_bounded = (atol, rtol, ulps) != (0, 0, 0)
    require(min(atol, rtol, ulps) >= 0, "the tolerances of result_accuracy must not be negative")
    has_no_bounds = mode in ("DEFAULT", "HIGHEST")
    require(not (has_no_bounds and is_bounded), f"the mode {mode} cannot have tolerances")
    return Accuracy(mode, atol, rtol, ulps)
