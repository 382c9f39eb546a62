"""Says what each kernel of a fused module holds, and why each edge between two was not fused."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.anchors import kind_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.graph import all_ops, inputs_of
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import location_at, place_of, source_of
from xhlo.dialects.types.arrays import describe
from xhlo.driver.stages import passes_to, run_passes
from xhlo.errors import Place
from xhlo.machine.target import Target

_COPY = "<copy>"
"""The file of a place whose line is the number of an op."""


def explaining(step: ModulePass) -> ModulePass:
    from xhlo.passes.fusion import FusePass

    return replace(step, explain=True) if isinstance(step, FusePass) else step


def name_of(value: SSAValue) -> str:
    place = place_of(value.op) if isinstance(value, OpResult) else None
    return value.name_hint or (place and place.instruction) or "(unnamed)"


def where(op: Operation) -> str:
    """The user's own line if the input tells it, and else the input's."""
    place = source_of(op) or place_of(op)
    return f"{place.file}:{place.line}" if place else "an unknown place"


def stages_of(fusion: hlo.FusionOp) -> list[hlo.FusionOp]:
    return [op for op in fusion.block.ops if isinstance(op, hlo.FusionOp)] or [fusion]


def contents_of(fusion: hlo.FusionOp) -> list[str]:
    """The opcodes of one stage, but for the constants and broadcasts that most ops come with."""
    ops = [op for op in fusion.block.ops if isinstance(op, hlo.HloOp) and op.results]
    telling = [op for op in ops if not isinstance(op, hlo.ConstantOp | hlo.BroadcastOp)] or ops
    counts = Counter(op.opcode for op in telling)
    return [f"{count} x {opcode}" if count > 1 else opcode for opcode, count in counts.items()]


def unfused_edges(op: Operation) -> Iterator[tuple[OpResult, str]]:
    """Each input that a kernel makes, and why it goes through memory."""
    from xhlo.passes.fusion.rewrite import WHY_APART

    recorded = op.attributes.get(WHY_APART)
    listed = recorded.data if isinstance(recorded, SettingAttr) else ()
    # Constants that became operands after fusion come last, and have no reason.
    reasons = dict(zip(op.operands, listed, strict=False))
    for value in dict.fromkeys(inputs_of(op)):
        if isinstance(value, OpResult) and isinstance(value.op, hlo.FusionOp):
            if "given" in (value.op.kind, getattr(op, "kind", "")):
                yield value, "a fusion from the input is kept as it is"
            elif value.op.parent is not op.parent:
                yield value, "it is made outside this loop or branch"
            else:
                yield value, reasons.get(value) or f"{op.name} needs it in memory"


def kernel_names(module: ModuleOp) -> dict[Operation, list[str]]:
    """The kernels that each fusion becomes, as a profile names them. A copy is lowered to tell."""
    copy, names = module.clone(), defaultdict[Operation, list[str]](list)
    originals = list(host_ops(hlo.entry_of(module).body.block))
    for number, op in enumerate(host_ops(hlo.entry_of(copy).body.block)):
        op.location = location_at(Place(_COPY, number))
    passes = passes_to("loops", copy, Target.of(copy).platform)
    run_passes(passes[: [step.name for step in passes].index("hlo-lower-fusions") + 1], copy)
    for op in host_ops(hlo.entry_of(copy).body.block):
        if (place := place_of(op)) and place.file == _COPY:
            # Equal fusions call one function.
            inner = all_ops(hlo.functions_of(copy)[op.callee]) if type(op) is hlo.CallOp else [op]
            names[originals[place.line]] += [x.kernel for x in inner if type(x) is loop.LaunchOp]
    return names


def explain(module: ModuleOp) -> str:
    lines, names = list[str](), kernel_names(module)
    for op in host_ops(hlo.entry_of(module).body.block):
        edges = list(unfused_edges(op)) if op.results else []
        results = ", ".join(f"{name_of(result)} {describe(result)}" for result in op.results)
        if isinstance(op, hlo.FusionOp):
            rows = f" over {op.rows} rows" if op.rows else ""
            lines.append(f"{kind_of(op)} kernel{rows}, at {where(op)}: {results}")
            for stage in stages_of(op):
                label = "holds" if stage is op else f"{stage.kind} stage:"
                lines.append(f"  {label} {', '.join(contents_of(stage))}")
            lines += [f"  runs as {', '.join(names[op])}"] if names[op] else []
        elif edges:
            lines.append(f"{op.name}, at {where(op)}: {results}")
        lines += [f"  not fused with {name_of(v)} ({where(v.op)}): {why}" for v, why in edges]
    return "\n".join(lines) or "the module needs no kernel"
