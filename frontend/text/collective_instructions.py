"""The instructions of HLO text for collectives and transfers. All are written as blocking."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.ir.notes import listed
from xhlo.frontend.annotations import PAIRS
from xhlo.frontend.collectives import channel_and_global_ids
from xhlo.frontend.text.attributes import braced
from xhlo.frontend.text.shapes import bundle
from xhlo.frontend.text.writer import Writer, spell, write_annotations


def _listed(groups: Groups) -> str:
    return f"{{{','.join(map(braced, groups))}}}"


def write_collective(op: hlo.CollectiveOp, w: Writer) -> None:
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


def write_transfer(op: hlo.TransferOp, w: Writer) -> None:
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
