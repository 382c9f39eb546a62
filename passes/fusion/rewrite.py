"""Carries out a plan: each nest becomes a fusion, with copies of the ops that it recomputes."""

from collections.abc import Collection, Mapping, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.ir.op import SettingAttr
from xhlo.passes.fusion.graph import schedule
from xhlo.passes.fusion.nests import KEPT, PlannedNest

WHY_APART = "hlo.why_apart"
"""An attribute of a fusion: for each operand that a fusion makes, why the two are not one."""


def rewrite(block: Block, nests: Sequence[PlannedNest], explain: bool) -> None:
    *originals, terminator = block.ops
    returned = set(terminator.operands)
    needed = returned | {value for nest in nests for value in nest.reads}
    positions = {op: position for position, op in enumerate(originals)}

    def is_late(nest: PlannedNest) -> bool:
        """Once all who read a value have run, a nest may write over it."""
        is_state = isinstance(block.parent_op(), hlo.WhileOp) and not returned.isdisjoint(
            nest.results
        )
        return nest.kind in ("update", "scatter") or is_state

    reasons: dict[object, str] = {op: why for nest in nests for op, why in nest.reasons.items()}
    names: dict[SSAValue, SSAValue] = {}
    for nest in schedule(nests, is_late):
        if nest.kind == KEPT:
            block.insert_op_before(nest.roots[0].clone(names), terminator)
        else:
            block.insert_op_before(fusion := _fusion(nest, needed, names, positions), terminator)
            if explain:
                why = (
                    [reasons.get(v.owner), *nest.refusals.get(v, ())]
                    for v in _inputs_of(nest, positions)
                )
                fusion.attributes[WHY_APART] = SettingAttr(
                    tuple("; ".join(filter(None, each)) for each in why)
                )
    terminator.operands = [names.get(value, value) for value in terminator.operands]
    for op in reversed(originals):
        block.erase_op(op)


def _ops_of(nest: PlannedNest, positions: Mapping[Operation, int]) -> list[Operation]:
    return sorted({*nest.inlined, *nest.roots}, key=positions.__getitem__)


def _inputs_of(nest: PlannedNest, positions: Mapping[Operation, int]) -> list[SSAValue]:
    ops = dict.fromkeys(_ops_of(nest, positions))
    return list(dict.fromkeys(v for op in ops for v in inputs_of(op) if v.owner not in ops))


def _fusion(
    nest: PlannedNest,
    needed: Collection[SSAValue],
    names: dict[SSAValue, SSAValue],
    positions: Mapping[Operation, int],
) -> hlo.FusionOp:
    """Builds a nest's fusion on the values in `names`, and enters its results there."""
    inputs = _inputs_of(nest, positions)
    body = Block(arg_types=[value.type for value in inputs])
    inner: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args, strict=True))
    if nest.stages:
        passed = {value for stage in nest.stages for value in stage.reads}
        kept = passed.union(value for value in nest.results if value in needed)
        body.add_ops(_fusion(stage, kept, inner, positions) for stage in schedule(nest.stages))
    else:
        body.add_ops(op.clone(inner) for op in _ops_of(nest, positions))
    outputs = [value for value in nest.results if value in needed]
    body.add_op(hlo.ReturnOp.make([inner[value] for value in outputs]))
    fusion = hlo.FusionOp.make(
        [names.get(value, value) for value in inputs],
        [value.type for value in outputs],
        [Region(body)],
        kind=nest.kind,
        rows=max(nest.rows, default=0),
    )
    fusion.location = nest.roots[-1].location
    for value, result in zip(outputs, fusion.results, strict=True):
        names[value], result.name_hint = result, value.name_hint
    return fusion
