"""The instructions of HLO text for each op. Most need only the table in `attributes`.

A computation of HLO sees only its parameters, so what a region uses from outside is passed in: in
the state of a loop, in the argument of a branch, or as one more input of a reduction or a sort.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.errors import UnsupportedError
from xhlo.frontend.text.aliases import write_aliases
from xhlo.frontend.text.attributes import braced, quoted, spellings_of
from xhlo.frontend.text.collective_instructions import write_collective, write_transfer
from xhlo.frontend.text.opcodes import BEYOND_XLA, BEYOND_XLA_PREFIX
from xhlo.frontend.text.shapes import bundle, shape_of_type, write_shape
from xhlo.frontend.text.writer import Writer, outer_values, refuse, write_instruction


def _captured_scalars(op: hlo.HloOp, is_possible: bool = True) -> list[SSAValue]:
    values = outer_values(*op.regions)
    if not all(is_possible and v.type.name == "tensor" and not rank_of(v) for v in values):
        message = f"HLO text cannot pass outer values into the computation of this {op.opcode}"
        raise UnsupportedError(message, place_of(op))
    return values


def _shapes_like(array: SSAValue, scalars: Sequence[SSAValue]) -> list[str]:
    return [describe(tensor(shape_of(array), element_of(scalar))) for scalar in scalars]


def _joined(w: Writer, arrays: Sequence[SSAValue], scalars: Sequence[SSAValue]) -> list[str]:
    """The names of `arrays`, and of `scalars` once they are broadcast to the same shape."""
    spread = zip(_shapes_like(arrays[0], scalars), scalars, strict=True)
    return [
        *map(w.use, arrays),
        *(
            w.line(shape, "broadcast", w.use(v), attributes=["dimensions={}"])
            for shape, v in spread
        ),
    ]


def _settings(op: hlo.HloOp, **changed: object) -> list[str]:
    settings = op.settings | changed
    spelled = ((name, s.write(settings)) for name, s in spellings_of(type(op)).items())
    return [f"{name}={text}" for name, text in spelled if text]


write_instruction.register(write_collective)
write_instruction.register(write_transfer)
write_instruction.register(hlo.PackOp | hlo.UnpackOp, refuse)


@write_instruction.register
def _plain(op: hlo.HloOp, w: Writer) -> None:
    if op.opcode in BEYOND_XLA:
        target = f"custom_call_target={quoted(BEYOND_XLA_PREFIX + op.opcode)}"
        w.instruction(op, [target], opcode="custom-call")
    else:
        w.instruction(op, _settings(op))


@write_instruction.register
def _atan(op: hlo.AtanOp, w: Writer) -> None:
    if element_of(op.result).kind is Kind.COMPLEX:
        return _plain(op, w)
    one = w.line(f"{element_of(op.result)}[]", "constant", "1")
    ones = w.line(describe(op.result), "broadcast", one, attributes=["dimensions={}"])
    w.instruction(op, operands=[w.use(op.operand), ones], opcode="atan2")


@write_instruction.register
def _elided_constant(op: hlo.ElidedConstantOp, w: Writer) -> None:
    w.instruction(op, operands=["{...}"], opcode="constant")


@write_instruction.register
def _broadcast(op: hlo.BroadcastOp, w: Writer) -> None:
    """XLA's keeps the order of the dimensions, and does not repeat those of size 1."""
    name, element, sizes = w.use(op.operand), element_of(op.operand), shape_of(op.result)
    kept = [d for d, n in zip(op.dimensions, shape_of(op.operand), strict=True) if n == sizes[d]]
    if len(kept) != len(op.dimensions):
        name = w.line(describe(tensor([sizes[d] for d in kept], element)), "reshape", name)
    if (ordered := sorted(kept)) != kept:
        shape, order = tensor([sizes[d] for d in ordered], element), tuple(map(kept.index, ordered))
        name = w.line(
            describe(shape), "transpose", name, attributes=[f"dimensions={braced(order)}"]
        )
    w.instruction(op, _settings(op, dimensions=ordered), [name])


@write_instruction.register
def _pad(op: hlo.PadOp, w: Writer) -> None:
    if rank_of(op.operand):
        return _plain(op, w)
    w.instruction(op, operands=[w.use(op.operand)], opcode="copy")


@write_instruction.register
def _bitcast(op: hlo.BitcastOp, w: Writer) -> None:
    laid_out = w.line(
        write_shape([op.operand.type], [op.operand_layout]), "copy", w.use(op.operand)
    )
    w.instruction(op, operands=[laid_out], shape=write_shape([op.result.type], [op.result_layout]))


@write_instruction.register
def _convolution(op: hlo.ConvolutionOp, w: Writer) -> None:
    if rank_of(op.lhs) > 12:
        raise UnsupportedError("HLO text can label only 10 spatial dimensions", place_of(op))
    w.instruction(op, _settings(op, window=op.reduction_shape[:-1]))


def _require_scalars(op: hlo.HloOp, inits: Sequence[SSAValue]) -> None:
    if any(map(rank_of, inits)):
        raise UnsupportedError("HLO text has only scalar init values", place_of(op))


@write_instruction.register
def _accumulation(op: hlo.FoldOp | hlo.ScatterOp, w: Writer) -> None:
    outer = _captured_scalars(op)
    operands = _joined(w, op.inputs, outer)
    if isinstance(op, hlo.FoldOp):
        _require_scalars(op, op.inits)
        operands += map(w.use, (*op.inits, *outer))
    else:
        operands += [w.use(op.indices), *_joined(w, op.updates, outer)]
    arguments, half = op.combiner.block.args, len(op.outputs)
    parameters = [*arguments[:half], *outer, *arguments[half:], *outer]
    combiner = w.printer.computation("combiner", op.combiner, parameters, outer)
    extra = _shapes_like(op.outputs[0], outer)
    w.instruction(op, [*_settings(op), f"to_apply={combiner}"], operands, extra=extra)


@write_instruction.register
def _select_and_scatter(op: hlo.SelectAndScatterOp, w: Writer) -> None:
    _require_scalars(op, [op.init])
    _captured_scalars(op, is_possible=False)
    called = [
        f"{name}={w.printer.computation(name, region, region.block.args)}"
        for name, region in (("select", op.select), ("scatter", op.combiner))
    ]
    w.instruction(op, [*_settings(op), *called])


@write_instruction.register
def _sort(op: hlo.SortOp, w: Writer) -> None:
    outer = _captured_scalars(op)
    parameters = [*op.block.args, *(value for value in outer for _ in range(2))]
    comparator = w.printer.computation("comparator", op.comparator, parameters)
    attributes = [*_settings(op), "is_stable=true", f"to_apply={comparator}"]
    extra = _shapes_like(op.outputs[0], outer)
    w.instruction(op, attributes, _joined(w, op.inputs, outer), extra=extra)


@write_instruction.register
def _map(op: hlo.MapOp, w: Writer) -> None:
    outer = _captured_scalars(op)
    body = w.printer.computation("mapped", op.body, [*op.block.args, *outer])
    dimensions = f"dimensions={braced(tuple(range(rank_of(op.result))))}"
    w.instruction(op, [dimensions, f"to_apply={body}"], _joined(w, op.inputs, outer))


@write_instruction.register
def _opt_barrier(op: hlo.OptBarrierOp, w: Writer) -> None:
    w.instruction(op, operands=[w.use(bundle(op.inputs))])


@write_instruction.register
def _call(op: hlo.CallOp, w: Writer) -> None:
    if op.callee not in w.printer.functions:
        raise UnsupportedError("HLO text cannot call the entry computation", place_of(op))
    w.instruction(op, [f"to_apply={w.printer.functions[op.callee]}"])


@write_instruction.register
def _fusion(op: hlo.FusionOp, w: Writer) -> None:
    reduces = any(isinstance(inner, hlo.ReduceOp) for inner in all_ops(op))
    kind = "kCustom" if op.kind == "custom" else "kInput" if reduces else "kLoop"
    body = w.printer.computation("fused", op.body, op.block.args)
    w.instruction(op, [f"kind={kind}", f"calls={body}"])


@write_instruction.register
def _while(op: hlo.WhileOp, w: Writer) -> None:
    outer = outer_values(*op.regions)
    called: list[str] = []
    for name, region, passed_on in (("condition", op.condition, ()), ("body", op.body, outer)):
        state = bundle([*region.block.args, *outer])
        called.append(f"{name}={w.printer.computation(name, region, [state], passed_on)}")
    w.instruction(op, called, [w.use(bundle([*op.initial, *outer]))], extra=[*map(describe, outer)])


@write_instruction.register
def _conditional(op: hlo.ConditionalOp, w: Writer) -> None:
    arguments = [bundle(outer_values(branch)) for branch in op.branches]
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
    attributes = [f"custom_call_target={quoted(op.target)}"]
    if op.operand_layouts or op.result_layouts:
        shapes = write_shape(op.operand_types, op.operand_layouts)
        attributes.append(f"operand_layout_constraints={{{shapes}}}")
    if op.has_side_effect:
        attributes.append("custom_call_has_side_effect=true")
    if op.aliases:
        attributes.append(f"output_to_operand_aliasing={_aliases(op)}")
    if op.api_version != 1:
        attributes.append(f"api_version=API_VERSION_{op.API_VERSIONS[op.api_version]}")
    if op.config:
        attributes.append(f"backend_config={quoted(op.config)}")
    shape = write_shape(op.result_types, op.result_layouts)
    shape = shape if len(op.results) == 1 else f"({shape})"
    w.instruction(op, attributes, shape=shape)


def _aliases(op: hlo.CustomCallOp) -> str:
    pairs = [(operand, result) for result, operand in op.aliases]
    result = bundle([shape_of_type(type) for type in op.result_types])
    return write_aliases(pairs, tuple(map(shape_of_type, op.operand_types)), result, kind="")


@write_instruction.register
def _dft(op: hlo.DftOp, w: Writer) -> None:
    """XLA transforms only the last dimension, so the op's is swapped with that."""
    order = list(range(rank_of(op.result)))
    order[op.dimension], order[-1] = order[-1], order[op.dimension]
    before, after = (
        describe(tensor([shape_of(x)[d] for d in order], element_of(x)))
        for x in (op.operand, op.result)
    )
    swap = [f"dimensions={braced(tuple(order))}"]
    last = w.line(before, "transpose", w.use(op.operand), attributes=swap)
    settings = f"fft_type={op.fft_type}", f"fft_length={{{op.length}}}"
    w.instruction(op, swap, [w.line(after, "fft", last, attributes=settings)], opcode="transpose")
