"""The rules of the opcodes that compute arrays. Old spellings become today's ops here."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import Dims, element_of, rank_of, row_major, shape_of, tensor
from xhlo.dialects.types.elements import BF16, F32, Kind
from xhlo.errors import Error, UnsupportedError
from xhlo.frontend.bounds import reshaped, size_of
from xhlo.frontend.opcodes import OPS
from xhlo.frontend.text.attributes import read_dimension
from xhlo.frontend.text.instruction_import import InstructionImport, Value, arranged
from xhlo.frontend.text.literals import read_literal
from xhlo.frontend.text.rules.table import RULES, rule
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import Leaf, leaves
from xhlo.frontend.text.syntax import Span

_OPEN_RESULT = {
    *("bitcast-convert", "broadcast", "convert", "iota", "reshape", "rng", "rng-bit-generator"),
    *("stochastic-convert", "dynamic-reshape"),
}
"""Opcodes whose operands and attributes do not tell the result's shape."""


def _direct(op: type[hlo.HloOp], b: InstructionImport) -> Value:
    if b.opcode in _OPEN_RESULT:
        b.declared()
    return b.result(op, *b.arrays(), **b.settings(op))


def _broadcast(b: InstructionImport, operands: list[SSAValue]) -> list[SSAValue]:
    """Repeats scalars and dimensions of size 1. Any other mismatch is left for the verifier."""
    shapes = [shape for shape in map(shape_of, operands) if shape]
    sizes = [set(column) - {1} or {1} for column in zip(*shapes, strict=False)]
    if any(len(shape) != len(sizes) for shape in shapes) or any(len(size) > 1 for size in sizes):
        return operands
    wide = tuple(size for (size,) in sizes)

    return [x.broadcast(wide).value for x in b.tensors(operands)]


def _elementwise(op: type[hlo.HloOp], b: InstructionImport, **settings: Any) -> Value:
    operands, settings = b.arrays(), settings or b.settings(op)
    if any(value.type is not operands[0].type for value in operands):
        operands = _broadcast(b, operands)
    return _in_one_precision(op, b, operands, **settings)


def _in_one_precision(
    op: type[hlo.HloOp], b: InstructionImport, operands: list[SSAValue], **settings: Any
) -> Value:
    """XLA's passes may leave bf16 and f32 mixed in one instruction, which then works in f32."""
    declared = b.shape.type if isinstance(b.shape, Leaf) and b.shape.type.name == "tensor" else None
    types = [value.type for value in operands] + ([declared] if declared else [])
    if all(type is types[0] for type in types) or not {BF16, F32} <= set(map(element_of, types)):
        return b.result(op, *operands, **settings)
    widened = [b.convert(v, F32) if element_of(v) is BF16 else v for v in operands]
    (result,) = b.emit(op, *widened, **settings)
    is_narrowed = declared and (element_of(result), element_of(declared)) == (F32, BF16)
    return b.convert(result, BF16) if is_narrowed else result


for _opcode, _op in OPS.items():
    _is_elementwise = issubclass(_op, hlo.ElementwiseOp) and _opcode not in _OPEN_RESULT
    RULES.setdefault(_opcode, partial(_elementwise if _is_elementwise else _direct, _op))

for _opcode, _direction in {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
}.items():
    RULES[_opcode] = partial(_elementwise, hlo.CompareOp, direction=_direction)


@rule("concatenate", "pad")
def join(b: InstructionImport) -> Value:
    op = OPS[b.opcode]
    return _in_one_precision(op, b, b.arrays(), **b.settings(op))


@rule("constant")
def constant(b: InstructionImport) -> Value:
    scanner = b.importer.scanner

    def array(leaf: Leaf, span: Span) -> SSAValue:
        if leaf.type.name != "tensor":
            b.fail("a constant cannot be a token")
        if scanner.text.find("...", span.start, min(span.start + 16, span.stop)) >= 0:
            return b.emit(hlo.ElidedConstantOp, types=[leaf.type])[0]
        try:
            shape, element = shape_of(leaf.type), element_of(leaf.type)
            return b.constant(read_literal(scanner.text, shape, element, span))
        except Error as error:
            scanner.fail(error.message, at=span.start)

    shape = b.declared()
    return arranged(map(array, leaves(shape), leaves(b.instruction.literal)), shape)


@rule("bitcast")
def bitcast(b: InstructionImport) -> Value:
    (operand,), result = b.arrays(1), b.declared_array()
    source = b.instruction.operands[0].shape
    if not isinstance(source, Leaf):
        source = Leaf(operand.type, row_major(rank_of(operand)))
    if source.is_tiled or result.is_tiled:
        b.fail("a bitcast between tiled layouts is not supported", UnsupportedError)
    layouts: dict[str, Any] = {"operand_layout": source.layout, "result_layout": result.layout}
    return b.emit(hlo.BitcastOp, operand, types=[result.type], **layouts)[0]


@rule("dynamic-slice", "dynamic-update-slice")
def dynamic_slice(b: InstructionImport) -> Value:
    op, operands = OPS[b.opcode], b.arrays()
    data = 1 if op is hlo.DynamicSliceOp else 2
    if len(operands) == data + 1 and shape_of(operands[data]) == (rank_of(operands[0]),):
        vector = b.tensor(operands.pop())
        operands += [vector[k].value for k in range(vector.shape[0])]
    return _in_one_precision(op, b, operands, **b.settings(op))


@rule("convolution")
def convolution(b: InstructionImport) -> Value:
    (lhs, rhs), settings = b.arrays(2), b.settings(hlo.ConvolutionOp)
    window: Dims = settings.pop("window", ())
    dimensions: Dims = settings["rhs_dims"]
    if len(dimensions) == rank_of(rhs):
        kernel = tuple(shape_of(rhs)[d] for d in dimensions[2:])
        if window != kernel:
            b.fail(f"the window's size {list(window)} is not that of the kernel")
    return b.result(hlo.ConvolutionOp, lhs, rhs, **settings)


def _regions(b: InstructionImport, *names: str) -> list[Region]:
    return [b.region(b.computation(name))[0] for name in names]


def _settings_without_reversal(b: InstructionImport, op: type[hlo.HloOp]) -> dict[str, Any]:
    """Every window has the same syntax, but only a convolution's can be reversed."""
    settings = b.settings(op)
    if settings.pop("reversed", None):
        b.fail("the window cannot be reversed")
    return settings


@rule("reduce", "reduce-window", "scatter")
def accumulate(b: InstructionImport) -> Value:
    op, operands, (combiner,) = OPS[b.opcode], b.arrays(), _regions(b, "to_apply")
    settings = _settings_without_reversal(b, op)
    indices = [operands.pop(len(operands) // 2)] if op is hlo.ScatterOp and operands else []
    count = len(operands) // 2
    for k, argument in enumerate(combiner.block.args[:count] * 2):
        operands[k] = b.in_type_of(operands[k], argument)
    if not indices and any(map(rank_of, operands[count:])):
        b.fail("expected the inputs, and then a scalar init value for each")
    operands[count:count] = indices
    return b.result(op, *operands, regions=[combiner], **settings)


@rule("select-and-scatter")
def select_and_scatter(b: InstructionImport) -> Value:
    settings = _settings_without_reversal(b, hlo.SelectAndScatterOp)
    regions = _regions(b, "select", "scatter")
    return b.result(hlo.SelectAndScatterOp, *b.arrays(), regions=regions, **settings)


@rule("map")
def map_elements(b: InstructionImport) -> Value:
    return b.result(hlo.MapOp, *b.arrays(), regions=_regions(b, "to_apply"))


@rule("sort")
def sort(b: InstructionImport) -> Value:
    operands = b.arrays()
    if not operands:
        b.fail("sort needs an operand")
    has_comparator = "to_apply" in b.instruction.called
    regions = _regions(b, "to_apply") if has_comparator else [_by_first_key(b, operands)]
    dimension = b.attribute("dimensions", read_dimension, rank_of(operands[0]) - 1)
    return b.result(hlo.SortOp, *operands, regions=regions, dimension=dimension)


def _by_first_key(b: InstructionImport, operands: Sequence[SSAValue]) -> Region:
    def less(x: Tensor, y: Tensor, *_: Tensor) -> Tensor:
        return x.apply(hlo.CompareOp, y, direction="LT", total_order=x.element.kind is Kind.FLOAT)

    return b.graph().region(less, [tensor((), element_of(v)) for v in operands for _ in range(2)])


@rule("get-dimension-size")
def get_dimension_size(b: InstructionImport) -> Value:
    d = b.attribute("dimensions", read_dimension)
    return size_of(b.tensor(*b.arrays(1)), d, b.importer.may_have_bounds).value


@rule("reshape")
def reshape(b: InstructionImport) -> Value:
    if not (result := b.declared_array()).bounded:
        return _direct(hlo.ReshapeOp, b)
    inferred = b.attribute("inferred_dimension", Scanner.integer, -1)
    bounded = tuple(d for d in result.bounded if d == inferred) + result.bounded
    return reshaped(b.tensor(*b.arrays(1)), shape_of(result.type), bounded).value
