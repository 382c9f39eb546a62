"""Dots, einsums and convolutions."""

import re
from collections.abc import Sequence
from typing import Any

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all, require_lengths
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, shape_of, tensor
from xhlo.dialects.types.elements import Element
from xhlo.errors import UnsupportedError
from xhlo.frontend.precision import Algorithm
from xhlo.frontend.ragged_dot import ragged_dot
from xhlo.frontend.stablehlo.rules.folds import edges
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, field_of, types_of
from xhlo.frontend.stablehlo.rules.table import Results, rule
from xhlo.frontend.stablehlo.syntax.attributes import Record
from xhlo.frontend.stablehlo.syntax.structs import CONVOLUTION_ROLES, DOT_FIELDS

_EINSUM = re.compile(r"([a-zA-Z,]*)(?:->([a-zA-Z]*))?")


def inferred_shape(kind: type[hlo.HloOp], lhs: Tensor, rhs: Tensor, **settings: Any) -> Dims:
    """Checks a product, without emitting it."""
    draft = kind.of(lhs.value, rhs.value, **settings)
    draft.drop_all_references()
    return shape_of(draft.results[0])


def product(
    op: StatementImport, kind: type[hlo.HloOp], lhs: Tensor, rhs: Tensor, **settings: Any
) -> Tensor:
    """A product with the declared element type, and the shape that its operands imply."""
    lhs, rhs, sums = _prepared(op, lhs, rhs)
    type = tensor(inferred_shape(kind, lhs, rhs, **settings), sums)
    return op.insert(kind.of(lhs.value, rhs.value, types=[type], **settings))[0].convert(op.element)


def _prepared(op: StatementImport, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor, Element]:
    """The operands as the op's algorithm rounds them, and the type that it sums in."""
    if not (fields := op.get("algorithm", Record, Record())):
        return lhs, rhs, op.element
    return algorithm_in(fields).prepare(lhs, rhs)


def algorithm_in(fields: Record) -> Algorithm:
    left, right, sums = (
        field_of(fields, f"{role}_type", str).lower()
        for role in ("lhs_precision", "rhs_precision", "accumulation")
    )
    products = field_of(fields, "num_primitive_operations", int, 1)
    components = [field_of(fields, f"{side}_component_count", int, 1) for side in ("lhs", "rhs")]
    if products == 1 and components != [1, 1]:
        raise UnsupportedError("an algorithm with components but one product is not supported")
    return Algorithm(left, right, sums, products)


def _dot_dimensions(op: StatementImport) -> dict[str, Dims]:
    return {name: op.integers(field, ()) for name, field in DOT_FIELDS.items()}


@rule("dot_general")
def dot_general(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    return product(op, hlo.DotOp, lhs, rhs, **_dot_dimensions(op))


@rule("ragged_dot")
def ragged_dot_(op: StatementImport, lhs: Tensor, rhs: Tensor, sizes: Tensor) -> Results:
    ragged, group = op.integers("lhs_ragged_dimensions"), op.integers("rhs_group_dimensions", ())
    lhs, rhs, sums = _prepared(op, lhs, rhs)
    result = ragged_dot(lhs, rhs, sizes, sums, ragged, group, **_dot_dimensions(op))
    return result.convert(op.element)


@rule("dot")
def dot(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    require({len(lhs.shape), len(rhs.shape)} <= {1, 2}, f"{op.name} takes vectors and matrices")
    last = len(lhs.shape) - 1
    return product(op, hlo.DotOp, lhs, rhs, lhs_contracting_dims=[last], rhs_contracting_dims=[0])


def _subscripts(op: StatementImport, *operands: Tensor) -> tuple[list[str], str]:
    """The labels of each operand's dimensions, and of the result's."""
    config = op.get("einsum_config", str).replace(" ", "")
    match = _EINSUM.fullmatch(config)
    inputs = match[1].split(",") if match else []
    if not match or any(len(set(labels)) < len(labels) for labels in inputs):
        raise UnsupportedError(f'the einsum "{config}" is not supported: no ellipses or diagonals')
    used = "".join(inputs)
    unrepeated = "".join(sorted(label for label in set(used) if used.count(label) == 1))
    output = unrepeated if match[2] is None else match[2]
    require(
        list(map(len, inputs)) == [len(each.shape) for each in operands]
        and len(set(output) & set(used)) == len(output),
        f'the einsum "{config}" does not fit {describe_all(types_of(operands))}',
    )
    return inputs, output


def _keep(op: StatementImport, operand: Tensor, labels: str, wanted: str) -> tuple[Tensor, str]:
    """Sums away the dimensions whose labels are not `wanted`."""
    if summed := [d for d, label in enumerate(labels) if label not in wanted]:
        operand = operand.convert(op.element).sum(summed)
    return operand, "".join(label for label in labels if label in wanted)


def _positions(labels: str, chosen: Sequence[str]) -> list[int]:
    return [labels.index(label) for label in chosen]


@rule("unary_einsum")
def unary_einsum(op: StatementImport, operand: Tensor) -> Results:
    (labels,), output = _subscripts(op, operand)
    operand, labels = _keep(op, operand, labels, output)
    return operand.transpose(*_positions(labels, output))


@rule("einsum")
def einsum(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    (left, right), output = _subscripts(op, lhs, rhs)
    lhs, left = _keep(op, lhs, left, right + output)
    rhs, right = _keep(op, rhs, right, left + output)
    batch = [label for label in left if label in right and label in output]
    contracted = [label for label in left if label not in output]
    result = product(
        op,
        hlo.DotOp,
        lhs,
        rhs,
        lhs_batch_dims=_positions(left, batch),
        rhs_batch_dims=_positions(right, batch),
        lhs_contracting_dims=_positions(left, contracted),
        rhs_contracting_dims=_positions(right, contracted),
    )
    labels = "".join(batch + [label for label in left + right if label not in batch + contracted])
    return result.transpose(*_positions(labels, output))


def _convolution_dimensions(op: StatementImport) -> dict[str, Sequence[int]]:
    tensors = zip(("lhs_dims", "rhs_dims", "result_dims"), CONVOLUTION_ROLES.items(), strict=True)
    return {
        setting: (
            *(op.get(f"{part}_{role}_dimension", int, 0) for role in roles.values()),
            *op.integers(f"{part}_spatial_dimensions", ()),
        )
        for setting, (part, roles) in tensors
    }


def convolution_settings(op: StatementImport, lhs: Tensor) -> dict[str, Any]:
    ones, zeros = [1] * (len(lhs.shape) - 2), [0] * (len(lhs.shape) - 2)
    reversal = op.integers("window_reversal", ()) or zeros
    require_lengths(len(ones), window_reversal=reversal)
    return {
        **_convolution_dimensions(op),
        **edges(op.pairs("padding", ()) or (*zeros, *zeros)),
        "strides": op.integers("window_strides", ()) or ones,
        "base_dilations": op.integers("lhs_dilation", ()) or ones,
        "window_dilations": op.integers("rhs_dilation", ()) or ones,
        "reversed": [d for d, flag in enumerate(reversal) if flag],
        "feature_group_count": op.get("feature_group_count", int),
        "batch_group_count": op.get("batch_group_count", int),
    }


@rule("convolution")
def convolution(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    return product(op, hlo.ConvolutionOp, lhs, rhs, **convolution_settings(op, lhs))
