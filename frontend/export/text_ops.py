"""The instructions of HLO text for each op. Most need only the table in `text/attributes.py`.

A computation of HLO sees only its parameters, so what a loop uses from outside joins its state, and
what a branch uses is its argument.
"""

from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops, body_of, captured
from xhlo.dialects.ir.notes import NOTES, listed, notes_of
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import count_of, element_of, is_array, rank_of
from xhlo.dialects.types.elements import PRED
from xhlo.errors import UnsupportedError
from xhlo.frontend.collectives import PAIRS, channel_and_global_ids
from xhlo.frontend.export.text_lines import Writer, spell, write_annotations, write_instruction
from xhlo.frontend.precision import ELEMENTARY
from xhlo.frontend.text.aliases import write_aliases
from xhlo.frontend.text.attributes import braced, quoted, spellings_of
from xhlo.frontend.text.literals import write_literal
from xhlo.frontend.text.shapes import bundle, shape_of_type, write_shape


def _settings(op: hlo.HloOp, **changed: object) -> list[str]:
    settings = op.settings | changed
    spelled = ((name, s.write(settings)) for name, s in spellings_of(type(op)).items())
    return [
        f"{name}={text}" for name, text in spelled if text and ("batch" not in name or text != "{}")
    ]


def _called(op: hlo.HloOp, w: Writer, **names: str) -> list[str]:
    """The attributes for computations on scalars."""
    regions = zip(op.get_irdl_definition().regions, op.regions, strict=True)
    return [
        f"{names.get(name, 'to_apply')}={w.printer.computation(name, each, each.block.args)}"
        for (name, _), each in regions
    ]


@write_instruction.register
def _plain(op: hlo.HloOp, w: Writer) -> None:
    w.instruction(op, _settings(op) + _called(op, w))


@write_instruction.register
def _function(op: hlo.UnaryOp, w: Writer) -> None:
    attributes = _settings(op)
    if NOTES in op.attributes and type(op) in ELEMENTARY.values():
        match notes_of(op.result).accuracy:
            case ("HIGHEST", *_):
                attributes.append("result_accuracy={mode=highest}")
            case (_, atol, rtol, ulps):
                bounds = f"atol={atol},rtol={rtol},ulps={ulps:.0f}"
                attributes.append(f"result_accuracy={{tolerance={{{bounds}}}}}")
            case _:
                pass
    w.instruction(op, attributes)


@write_instruction.register
def _constant(op: hlo.ConstantOp, w: Writer) -> None:
    w.instruction(op, operands=[write_literal(op.array, element_of(op.result))])


@write_instruction.register
def _elided_constant(op: hlo.ElidedConstantOp, w: Writer) -> None:
    w.instruction(op, operands=["{...}"], opcode="constant")


@write_instruction.register
def _bitcast(op: hlo.BitcastOp, w: Writer) -> None:
    w.instruction(op)


@write_instruction.register
def _convolution(op: hlo.ConvolutionOp, w: Writer) -> None:
    if rank_of(op.lhs) > 12:
        raise UnsupportedError("HLO text can label only 10 spatial dimensions", place_of(op))
    w.instruction(op, _settings(op, window=op.reduction_shape[:-1]))


@write_instruction.register
def _select_and_scatter(op: hlo.SelectAndScatterOp, w: Writer) -> None:
    w.instruction(op, _settings(op) + _called(op, w, select="select", combiner="scatter"))


@write_instruction.register
def _sort(op: hlo.SortOp, w: Writer) -> None:
    w.instruction(op, [*_settings(op), "is_stable=true", *_called(op, w)])


@write_instruction.register
def _map(op: hlo.MapOp, w: Writer) -> None:
    w.instruction(op, [f"dimensions={braced(range(rank_of(op.result)))}", *_called(op, w)])


@write_instruction.register
def _opt_barrier(op: hlo.OptBarrierOp, w: Writer) -> None:
    w.instruction(op, operands=[w.use(bundle(op.inputs))])


@write_instruction.register
def _call(op: hlo.CallOp, w: Writer) -> None:
    is_composite = "composite.name" in dict(listed(op)[0].frontend_attributes)
    attributes = [
        f"to_apply={w.printer.function(op.callee)}",
        *["is_composite=true"] * is_composite,
    ]
    w.instruction(op, attributes)


@write_instruction.register
def _fusion(op: hlo.FusionOp, w: Writer) -> None:
    """One that XLA could not compile becomes a call, unless that is how the input had it."""
    ops, body = all_ops(op), w.printer.computation("fused", op.body, op.block.args)
    is_given = w.printer.is_as_given and not any(isinstance(each, hlo.CallOp) for each in ops)
    if not (is_given or _is_plain_loop(op)):
        return w.instruction(op, [f"to_apply={body}"], opcode="call")
    reduces = any(isinstance(each, hlo.ReduceOp) for each in ops)
    kind = "kCustom" if op.kind == "custom" else "kInput" if reduces else "kLoop"
    w.instruction(op, [f"kind={kind}", f"calls={body}"])


def _is_plain_loop(fusion: hlo.FusionOp) -> bool:
    """Whether XLA compiles the fusion as it is. The passes that expand ops do not look inside."""
    ops = body_of(fusion.block)
    values = [*fusion.block.args, *(result for op in ops for result in op.results)]
    return (
        len(fusion.results) == 1
        and all(map(_is_emitted, ops))
        and all(x.first_use and is_array(x.type) and count_of(x) for x in values)
        and all(element_of(x).bits >= 32 or element_of(x) is PRED for x in values)
        and bool(ops)
    )


def _is_emitted(op: Operation) -> bool:
    if isinstance(op, hlo.BroadcastOp | hlo.SliceOp | hlo.ReverseOp):
        # Nothing may be computed at two indices. In a loop, XLA may use an emitter with no views.
        is_single = not isinstance(op.operand.owner, Operation) or op.operand.has_one_use()
        return is_single and not _is_in_loop(op)
    if isinstance(op, hlo.CompareOp):
        return not op.total_order
    is_expanded = isinstance(op, hlo.LogisticOp | hlo.MapOp | hlo.StochasticConvertOp)
    return isinstance(op, hlo.ElementwiseOp | hlo.ConstantOp | hlo.IotaOp) and not is_expanded


def _is_in_loop(op: Operation) -> bool:
    return (outer := op.parent_op()) is not None and (
        isinstance(outer, hlo.WhileOp) or _is_in_loop(outer)
    )


@write_instruction.register
def _while(op: hlo.WhileOp, w: Writer) -> None:
    outer = captured(*op.regions)
    called: list[str] = []
    for name, region, passed_on in (("condition", op.condition, ()), ("body", op.body, outer)):
        state = bundle([*region.block.args, *outer])
        called.append(f"{name}={w.printer.computation(name, region, [state], passed_on)}")
    w.instruction(op, called, [w.use(bundle([*op.initial, *outer]))], extra=outer)


@write_instruction.register
def _conditional(op: hlo.ConditionalOp, w: Writer) -> None:
    arguments = [bundle(captured(branch)) for branch in op.branches]
    names = [
        w.printer.computation("branch", branch, [argument])
        for branch, argument in zip(op.branches, arguments, strict=True)
    ]
    if element_of(op.selector) is PRED:
        called = [f"true_computation={names[0]}", f"false_computation={names[1]}"]
    else:
        called = [f"branch_computations={{{', '.join(names)}}}"]
    w.instruction(op, called, [w.use(value) for value in (op.selector, *arguments)])


@write_instruction.register
def _custom_call(op: hlo.CustomCallOp, w: Writer) -> None:
    attributes, shape = [f"custom_call_target={quoted(op.target)}"], ""
    if op.operand_layouts or op.result_layouts:
        shapes = write_shape(op.operand_types, op.operand_layouts)
        attributes.append(f"operand_layout_constraints={{{shapes}}}")
        shape = write_shape(op.result_types, op.result_layouts)
        shape = shape if len(op.results) == 1 else f"({shape})"
    if op.has_side_effect:
        attributes.append("custom_call_has_side_effect=true")
    if op.aliases:
        attributes.append(f"output_to_operand_aliasing={_aliases(op)}")
    if op.api_version != 1:
        attributes.append(f"api_version=API_VERSION_{op.API_VERSIONS[op.api_version]}")
    if op.config:
        attributes.append(f"backend_config={quoted(op.config)}")
    w.instruction(op, attributes, shape=shape)


def _aliases(op: hlo.CustomCallOp) -> str:
    pairs = [(operand, result) for result, operand in op.aliases]
    result = bundle([shape_of_type(type) for type in op.result_types])
    return write_aliases(pairs, tuple(map(shape_of_type, op.operand_types)), result)


# Collectives and transfers. All are written as blocking.


def _listed(groups: hlo.Groups) -> str:
    return f"{{{','.join(map(braced, groups))}}}"


@write_instruction.register
def _collective(op: hlo.CollectiveOp, w: Writer) -> None:
    has_channel, has_global_ids = channel_and_global_ids(op)
    attributes = [f"channel_id={next(w.printer.channels)}"] if has_channel else []
    for name, value in op.settings.items():
        if name in ("replica_groups", "source_target_pairs"):
            attributes.append(f"{name}={_listed(value)}")
        elif name == "dimension":
            attributes.append(f"dimensions={braced((value,))}")
    if has_global_ids:
        attributes.append("use_global_device_ids=true")
    for region in op.regions:
        attributes.append(f"to_apply={w.printer.computation('combiner', region, op.block.args)}")
    w.instruction(op, attributes)


@write_instruction.register
def _transfer(op: hlo.TransferOp, w: Writer) -> None:
    *inputs, token = op.operands
    *outputs, done = op.results
    is_inward, payload = isinstance(op, hlo.InwardOp), bundle([*inputs, *outputs])
    operands = [w.use(token)] if is_inward else [w.use(payload), w.use(token)]
    results = (payload, done) if is_inward else done
    if not isinstance(op, hlo.ChannelOp):
        attributes = [] if is_inward else [f"outfeed_shape={spell(payload)}"]
        return w.instruction(op, attributes, operands, results=results)
    channel = [f"channel_id={op.channel_id}", *["is_host_transfer=true"] * op.is_host_transfer]
    hints = {} if op.is_host_transfer else {PAIRS: _listed(op.source_target_pairs)}
    shape, attributes = (
        f"({spell(payload)}, u32[], token[])",
        channel + write_annotations(op, **hints),
    )
    start = w.line(shape, op.opcode, *operands, attributes=attributes)
    start.sharding = listed(op)[0].sharding if "maximal" in listed(op)[0].sharding else ""
    w.instruction(op, channel, [start], opcode=f"{op.opcode}-done", results=results, hints=hints)
