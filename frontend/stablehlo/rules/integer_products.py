"""Products of quantised tensors, as products of their integers.

    sum(a (p - y) b (q - z))   is   a b (sum(p q) - y sum(q) - z sum(p - y))

for scales `a`, `b` and zero points `y`, `z` that do not vary along the sum. So the large product is
one of bytes, which processors have instructions for. The integer sum is exact, and so is as near to
the specification's float sum as two orders of that sum are to each other.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, take
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import S32, Element
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.syntax.quantization import Quantization


def suits_integers(
    op: StatementImport, rhs: Tensor, left: Quantization, right: Quantization
) -> bool:
    """In a 16-bit float, dequantising rounds too much to be left out."""
    if left.storage.bits > 8 or left.expressed.bits < 32 or left.axis is not None:
        return False
    if "algorithm" in op.attributes or (op.kind == "dot" and right.axis == 0):
        return False
    # Taking zero points out needs the number of terms, and padding that is known.
    if any((*left.zero_points, *right.zero_points)) and (
        op.context.has_bounds or op.kind == "dynamic_conv"
    ):
        return False
    scales, floats = _scales(left, right), left.expressed.floats
    every = np.array([*scales, *left.scales, *right.scales])
    is_in_range = floats.smallest_normal <= every.min() and every.max() <= floats.max / 2**31
    return bool(is_in_range) and _terms(op, rhs) * _reach(left) * _reach(right) <= S32.limits[1]


def _scales(left: Quantization, right: Quantization) -> Sequence[float]:
    a, b = (np.array(x.scales, x.expressed.dtype).astype(float) for x in (left, right))
    return (a * b).tolist()


def _reach(type: Quantization) -> int:
    """How far an integer may be from its zero point."""
    low, high = type.storage.limits
    return max(high - min(type.zero_points), max(type.zero_points) - low)


def _terms(op: StatementImport, rhs: Tensor) -> int:
    if "conv" in op.kind:
        kept = op.get("kernel_output_feature_dimension", int, 0)
        return math.prod(n for d, n in enumerate(rhs.shape) if d != kept)
    summed = (0,) if op.kind == "dot" else op.integers("rhs_contracting_dimensions", ())
    return math.prod(n for d, n in enumerate(rhs.shape) if d in summed)


def integer_product(
    op: StatementImport,
    lhs: Tensor,
    rhs: Tensor,
    left: Quantization,
    right: Quantization,
    multiply: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """The product in floats. `multiply` emits the op for two plain operands."""
    op.declare_elements([S32])
    sums = multiply(lhs, rhs)
    product = sums.value.owner
    assert isinstance(product, hlo.DotOp | hlo.ConvolutionOp)
    places, (zero,) = _places(product), left.zero_points

    def along_axis(values: Sequence[float], element: Element) -> Tensor:
        if right.axis is None:
            return op.constant(values[0], element)
        return op.constant(values, element).broadcast(sums.shape, [places[right.axis]])

    if 0 in sums.shape:
        return sums.convert(left.expressed)
    if zero:
        if isinstance(product, hlo.ConvolutionOp):
            _pad_with(product, zero)
        totals = rhs.convert(S32).sum([d for d in range(len(rhs.shape)) if d not in places])
        sums -= (totals * zero).broadcast(sums.shape, [places[d] for d in sorted(places)])
    if any(right.zero_points):
        centred = _sums_of_lhs(op, product) - zero * _terms(op, rhs)
        sums -= centred * along_axis(right.zero_points, S32)
    return sums.convert(left.expressed) * along_axis(_scales(left, right), left.expressed)


def _sums_of_lhs(builder: Builder, product: hlo.DotOp | hlo.ConvolutionOp) -> Tensor:
    """The product with ones for `rhs`. Of columns that would be equal, only one is computed."""
    shape, result = list(shape_of(product.rhs)), list(shape_of(product.result))
    if isinstance(product, hlo.DotOp):
        groups, columns = 1, product.rhs_free_dims
    else:
        groups, columns = (
            product.feature_group_count * product.batch_group_count,
            product.rhs_dims[:1],
        )
    places = _places(product)
    for d in columns:
        shape[d] = result[places[d]] = groups
    lhs, ones = (
        Tensor(builder, product.lhs),
        builder.constant(1, element_of(product.rhs), (*shape,)),
    )
    (sums,) = builder.emit(
        type(product), lhs, ones, types=[tensor(result, S32)], **product.settings
    )
    if groups > 1:
        count = shape_of(product.rhs)[columns[0]]
        sums = take(sums, builder.iota(count) / (count // groups), places[columns[0]])
    return sums.broadcast(shape_of(product.result))


def _places(product: hlo.DotOp | hlo.ConvolutionOp) -> dict[int, int]:
    """For each dimension of `rhs` that is not summed over, the result's that it becomes."""
    if isinstance(product, hlo.ConvolutionOp):
        return {product.rhs_dims[0]: product.result_dims[1]}
    _, rhs, result = product.dimension_roles
    return {d: role for d, role in enumerate(rhs) if role in result}


def _pad_with(convolution: hlo.ConvolutionOp, zero: int) -> None:
    """Its padding and its holes stand for the float 0, so they must hold the zero point."""
    builder, order = Builder.before(convolution), convolution.lhs_dims
    edges = convolution.low, convolution.high, [k - 1 for k in convolution.base_dilations]
    if not any(map(any, edges)):
        return
    low, high, interior = ([(0, 0, *each)[order.index(d)] for d in sorted(order)] for each in edges)
    x = Tensor(builder, convolution.lhs)
    (x,) = builder.emit(hlo.PadOp, x, x.like(zero), low=low, high=high, interior=interior)
    convolution.operands = [x.value, convolution.rhs]
    none = [0] * len(convolution.low)
    convolution.set(low=none, high=none, base_dilations=[1] * len(none))
