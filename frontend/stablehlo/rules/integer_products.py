"""Products of quantised tensors, as products of their integers.

    sum(a (p - y) b (q - z))   is   a b sum((p - y) (q - z))

for scales `a` and `b` that do not vary along the sum. The integer sum is exact, so it is as near to
the specification's float sum as two orders of that sum are to each other.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.elements import BY_NAME, S32
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.syntax.quantization import Quantization

_S16 = BY_NAME["s16"]


def suits_integers(
    op: StatementImport, rhs: Tensor, left: Quantization, right: Quantization
) -> bool:
    """In a 16-bit float, dequantising rounds too much to be left out."""
    if left.storage.bits > 8 or left.expressed.bits < 32 or left.axis is not None:
        return False
    if "algorithm" in op.attributes or (op.kind == "dot" and right.axis == 0):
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
    # Operands that stay bytes can use the instructions for bytes. Most weights allow that.
    stays_narrow = (
        not any(right.zero_points) and op.kind != "dynamic_conv" and not op.context.has_bounds
    )
    if not stays_narrow and any((*left.zero_points, *right.zero_points)):
        lhs, rhs = _centred(lhs, left), _centred(rhs, right)
    sums = multiply(lhs, rhs)
    product = sums.value.owner
    assert isinstance(product, hlo.DotOp | hlo.ConvolutionOp)
    places = _places(product)
    if stays_narrow and (zero := left.zero_points[0]):
        if isinstance(product, hlo.ConvolutionOp) and 0 not in sums.shape:
            _pad_with(product, zero)
        totals = rhs.convert(S32).sum([d for d in range(len(rhs.shape)) if d not in places])
        sums -= (totals * zero).broadcast(sums.shape, [places[d] for d in sorted(places)])
    scales = _scales(left, right)
    if right.axis is None:
        return sums.convert(left.expressed) * scales[0]
    along = op.constant(scales, left.expressed).broadcast(sums.shape, [places[right.axis]])
    return sums.convert(left.expressed) * along


def _centred(x: Tensor, type: Quantization) -> Tensor:
    if type.axis is None:
        return x.convert(_S16) - type.zero_points[0]
    return x.convert(_S16) - x.builder.constant(type.zero_points, _S16).broadcast(
        x.shape, [type.axis]
    )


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
