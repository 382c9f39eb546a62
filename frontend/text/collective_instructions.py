"""The instructions of HLO text for collectives and transfers. All are written as blocking."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.places import place_of
from xhlo.errors import UnsupportedError
from xhlo.frontend.annotations import PAIRS
from xhlo.frontend.collectives import mode_of, takes_global_ids
from xhlo.frontend.text.attributes import braced
from xhlo.frontend.text.shapes import bundle
from xhlo.frontend.text.writer import Writer, metadata_of, outer_values, spell


def _listed(groups: Groups) -> str:
    return f"{{{','.join(map(braced, groups))}}}"


def write_collective(op: hlo.CollectiveOp, w: Writer) -> None:
    has_channel = op.mode != "replica"
    has_global_ids = op.mode == "device" and takes_global_ids(type(op))
    outer = outer_values(*op.regions)
    if op.mode != mode_of(type(op), has_channel, has_global_ids) or outer:
        what = "outer values in the combiner" if outer else f"the mode {op.mode}"
        raise UnsupportedError(f"HLO text cannot spell {what} of this {op.opcode}", place_of(op))
    attributes = [f"channel_id={next(w.printer.numbers)}"] if has_channel else []
    settings = op.settings
    if isinstance(op, hlo.CollectiveBroadcastOp) and op.home >= 0:
        settings["replica_groups"] = op.groups_from_home(w.printer.partitions)
    for name, value in settings.items():
        if name in ("replica_groups", "source_target_pairs"):
            attributes.append(f"{name}={_listed(value)}")
        elif name == "dimension":
            attributes.append(f"dimensions={braced((value,))}")
    if has_global_ids:
        attributes.append("use_global_device_ids=true")
    for region in op.regions:
        attributes.append(f"to_apply={w.printer.computation('combiner', region, op.block.args)}")
    w.instruction(op, attributes)


def write_transfer(op: hlo.TransferOp, w: Writer) -> None:
    *inputs, token = op.operands
    *outputs, done = op.results
    is_inward, payload = isinstance(op, hlo.InwardOp), bundle([*inputs, *outputs])
    operands = [w.use(token)] if is_inward else [w.use(payload), w.use(token)]
    opcode, results = op.opcode, (payload, done) if is_inward else done
    attributes = [] if is_inward else [f"outfeed_shape={spell(payload)}"]
    if isinstance(op, hlo.ChannelOp):
        attributes, shape = _channel(op), f"({spell(payload)}, u32[], token[])"
        operands = [w.line(shape, opcode, *operands, attributes=[*attributes, *metadata_of(op)])]
        opcode += "-done"
    attributes = [*attributes, *metadata_of(op)]
    w.bind(w.line(spell(results), opcode, *operands, attributes=attributes), results)


def _channel(op: hlo.ChannelOp) -> list[str]:
    if op.is_host_transfer:
        return [f"channel_id={op.channel_id}", "is_host_transfer=true"]
    pairs = f'frontend_attributes={{{PAIRS}="{_listed(op.source_target_pairs)}"}}'
    return [f"channel_id={op.channel_id}", pairs]
