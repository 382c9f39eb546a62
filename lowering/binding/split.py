"""Moves the work that is the same in every call to a module of its own, the *preparation*.

    main(x, w, s) = (x @ w) * rsqrt(s)    =>    preparation(w, s) = pack(w), rsqrt(s)
                                                main(x, p, r) = (x @ unpack(p)) * r

It comes after the schedules are chosen, and keeps those of all sums, so no bit of a result changes.
"""

from collections.abc import Collection, Sequence
from typing import cast

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Block, SSAValue

from xhlo.dialects import context, hlo
from xhlo.dialects.hlo.base import leaf_types
from xhlo.dialects.hlo.program import donations_of, fusions_of
from xhlo.dialects.ir.dead_code import is_removable, remove_dead_ops
from xhlo.dialects.ir.graph import body_of, home_of, inputs_of, yielded
from xhlo.dialects.ir.op import SettingAttr
from xhlo.lowering.binding.fixed import FixedValues, long_folds
from xhlo.lowering.binding.panels import read_from_panels
from xhlo.lowering.kernel.parts import drop_unused_operands, extract, feed
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.passes.fusion import FusePass


def split(module: ModuleOp, positions: Collection[int]) -> ModuleOp:
    """Gives the preparation, which takes the leaves of the parameters at `positions`.

    `module` loses those parameters, and takes the preparation's results after its others.
    """
    return scheduled(separate(module, positions))


def scheduled(preparation: ModuleOp) -> ModuleOp:
    FusePass().apply(context(), preparation)
    ChooseSchedulesPass().apply(context(), preparation)
    return preparation


def separate(module: ModuleOp, positions: Collection[int]) -> ModuleOp:
    """As `split`, but the ops that were taken out of their fusions are not yet fused again."""
    entry, choose = hlo.entry_of(module), ChooseSchedulesPass()
    choose.apply(context(), module)
    outer = cast(FunctionType, entry.attributes.get(hlo.SIGNATURE, entry.function_type))
    owners = [k for k, type in enumerate(outer.inputs) for _ in leaf_types([type])]
    bound = [arg for arg in entry.args if owners[arg.index] in positions]

    fixed = FixedValues(entry, bound)
    while sum(_separate_anchors(fusion, fixed) for fusion in fusions_of(module)):
        fixed = FixedValues(entry, bound)
    if read_from_panels(fusions_of(module), fixed):
        fixed = FixedValues(entry, bound)

    body, parameters = entry.body.block, dict[SSAValue, SSAValue]()
    for value in fixed.stored():
        if (twin := fixed.twins[value]) not in parameters:
            parameters[twin] = body.insert_arg(value.type, len(body.args))
        value.replace_all_uses_with(_reach(parameters[twin], home_of(value)))
    if parameters or bound:
        _prune(body)
    _drop_parameters(entry, bound)
    kept = [type for k, type in enumerate(outer.inputs) if k not in positions]
    inputs = [*kept, *(value.type for value in parameters)]
    entry.attributes[hlo.SIGNATURE] = FunctionType.from_lists(inputs, outer.outputs.data)

    preparation = hlo.module_of(fixed.block, list(parameters))
    remove_dead_ops(fixed.block)
    preparation.attributes.update(module.attributes)
    choose.apply(context(), module)
    return preparation


def _separate_anchors(fusion: hlo.FusionOp, fixed: FixedValues) -> bool:
    """Gives a product or a reduction of fixed values a fusion of its own, with its schedule."""
    anchors = fusion.anchors if fusion.kind in (hlo.FusionKind.DOT, hlo.FusionKind.REDUCE) else []
    are_fixed = all(value in fixed.twins for op in anchors for value in inputs_of(op))
    if not (anchors and are_fixed and set(long_folds(fusion)) == set(anchors)):
        return False
    sums = [result for op in anchors for result in op.results]
    part = extract(fusion, sums)
    part.set(kind=fusion.kind)
    part.schedule, fusion.schedule = fusion.schedule, None
    feed(fusion, sums, part.results)
    fusion.set(kind=hlo.FusionKind.LOOP)
    return True


def _reach(value: SSAValue, block: Block) -> SSAValue:
    """A parameter as `block` sees it. Each fusion around the block gets it as one more operand."""
    if not isinstance(fusion := block.parent_op(), hlo.FusionOp):
        return value
    assert fusion.parent is not None
    fusion.operands = [*fusion.operands, _reach(value, fusion.parent)]
    if _is_plain(fusion):
        fusion.schedule = None
    return block.insert_arg(value.type, len(block.args))


def _is_plain(fusion: hlo.FusionOp) -> bool:
    """Whether a fusion can lose results, and get another schedule, with no change of value."""
    return fusion.kind == hlo.FusionKind.LOOP and not (fusion.is_stage or long_folds(fusion))


def _prune(block: Block) -> None:
    """Removes the ops, and the results and operands of fusions, that are no longer needed."""
    for op in reversed(body_of(block)):
        used = [result for result in op.results if result.first_use]
        if not used and is_removable(op):
            block.erase_op(op)
        elif isinstance(op, hlo.WhileOp | hlo.ConditionalOp):
            for region in op.regions:
                _prune(region.block)
        elif isinstance(op, hlo.FusionOp):
            if len(used) < len(op.results) and _is_plain(op):
                part = extract(op, [yielded(op.body)[result.index] for result in used])
                for old, new in zip(used, part.results, strict=True):
                    old.replace_all_uses_with(new)
                block.erase_op(op)
                (op := part).set(kind=hlo.FusionKind.LOOP)
            _prune(op.block)
            drop_unused_operands(op)


def _drop_parameters(entry: func.FuncOp, dropped: Sequence[SSAValue]) -> None:
    body = entry.body.block
    donors = [(body.args[k], n) for k, n in donations_of(entry) if body.args[k] not in dropped]
    for arg in [arg for arg in body.args if arg in dropped]:
        body.erase_arg(arg)
    entry.attributes[hlo.DONATED] = SettingAttr(tuple((arg.index, k) for arg, k in donors))
    entry.function_type = FunctionType.from_lists(body.arg_types, entry.function_type.outputs.data)
