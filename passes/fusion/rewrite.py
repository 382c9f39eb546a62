"""Carries out a plan: each nest becomes a fusion, with the ops that it recomputes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import inputs_of, move_before
from xhlo.dialects.ir.op import SettingAttr
from xhlo.passes.fusion.cones import KEPT
from xhlo.passes.fusion.graph import schedule
from xhlo.passes.fusion.nests import PlannedNest

WHY_APART = "hlo.why_apart"
"""An attribute of a fusion: for each operand that a fusion makes, why the two are not one."""


def rewrite(block: Block, nests: Sequence[PlannedNest], explain: bool) -> None:
    *originals, terminator = block.ops
    returned = set(terminator.operands)
    needed = returned | {value for nest in nests for value in nest.reads}
    builder = _FusionBuilder(originals, nests)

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
            move_before(terminator, nest.roots[0])
            continue
        inputs = builder.inputs_of(nest)
        block.insert_op_before(fusion := builder.build(nest, inputs, needed, names), terminator)
        if explain:
            why = ([reasons.get(value.owner), *nest.refusals.get(value, ())] for value in inputs)
            whys = tuple("; ".join(filter(None, each)) for each in why)
            fusion.attributes[WHY_APART] = SettingAttr(whys)
    kept = {nest.roots[0] for nest in nests if nest.kind == KEPT}
    # One by one, the operands of an op that has thousands would take quadratic time.
    for op in (terminator, *(op for op in originals if op in kept)):
        _rename_operands(op, names)
    for value, result in names.items():
        value.replace_all_uses_with(result)
    for op in reversed(originals):
        if op.parent is block and op not in kept:
            block.erase_op(op)


class _FusionBuilder:
    """The last fusion to need an op takes the op itself, and the others get copies.

    Roots are always copied. Their originals stand for the fusions' results until all are built.
    """

    def __init__(self, ops: Sequence[Operation], nests: Sequence[PlannedNest]) -> None:
        self.positions = {op: position for position, op in enumerate(ops)}
        self.users = Counter(op for nest in nests for op in nest.roots)
        for nest in nests:
            for stage in nest.stages or [nest]:
                self.users.update(stage.ops.keys())

    def inputs_of(self, nest: PlannedNest) -> list[SSAValue]:
        """What a nest reads, in the order of first use."""
        ops = nest.ops
        used = [
            value for op in sorted(ops, key=self.positions.__getitem__) for value in inputs_of(op)
        ]
        return [value for value in dict.fromkeys(used) if value.owner not in ops]

    def build(
        self,
        nest: PlannedNest,
        inputs: Sequence[SSAValue],
        needed: Collection[SSAValue],
        names: dict[SSAValue, SSAValue],
    ) -> hlo.FusionOp:
        """Builds a nest's fusion on the values in `names`, and enters its results there."""
        body = Block(arg_types=[value.type for value in inputs])
        inner: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args, strict=True))
        outputs = [value for value in nest.results if value in needed]
        if nest.stages:
            passed = {value for stage in nest.stages for value in stage.reads}.union(outputs)
            for stage in schedule(nest.stages):
                body.add_op(self.build(stage, self.inputs_of(stage), passed, inner))
        else:
            ops = sorted(nest.ops, key=self.positions.__getitem__)
            body.add_ops([self._take(op, inner) for op in ops])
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

    def _take(self, op: Operation, names: dict[SSAValue, SSAValue]) -> Operation:
        self.users[op] -= 1
        if self.users[op] or op.regions:
            return op.clone(names)
        op.detach()
        _rename_operands(op, names)
        return op


def _rename_operands(op: Operation, names: Mapping[SSAValue, SSAValue]) -> None:
    if not names.keys().isdisjoint(op.operands):
        op.operands = [names.get(value, value) for value in op.operands]
