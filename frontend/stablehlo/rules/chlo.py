"""The ops of CHLO that are not ops of `hlo`. The special functions are."""

import math
from functools import partial

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions, require_lengths
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import F32, Kind
from xhlo.frontend.scan import scan
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, apply_rule, rule

_BROADCASTING = (
    *("add", "subtract", "multiply", "divide", "remainder", "power", "maximum", "minimum"),
    *("and", "or", "xor", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("atan2", "complex", "compare", "next_after", "polygamma", "zeta", "select"),
)


@rule(*(f"broadcast_{kind}" for kind in _BROADCASTING))
def broadcasting(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    """NumPy's rule, unless `broadcast_dimensions` places the operand of lower rank."""
    operands = (first, *others)
    rank = max(len(each.shape) for each in operands)
    given = op.integers("broadcast_dimensions", ())
    places = [
        given if given and len(each.shape) < rank else tuple(range(rank - len(each.shape), rank))
        for each in operands
    ]
    shape = [1] * rank
    for operand, place in zip(operands, places, strict=True):
        require_lengths(len(operand.shape), broadcast_dimensions=place)
        require_dimensions("broadcast_dimensions", place, rank)
        for d, size in zip(place, operand.shape, strict=True):
            shape[d] = size if shape[d] == 1 else shape[d]
    spread = [
        operand if operand.shape == tuple(shape) else operand.broadcast(tuple(shape), place)
        for operand, place in zip(operands, places, strict=True)
    ]
    return apply_rule(op.kind.removeprefix("broadcast_"), op, spread)


@rule("constant_like")
def constant_like(op: StatementImport, operand: Tensor) -> Results:
    value, element = op.attributes.get("value"), op.element
    kind = {Kind.FLOAT: float, Kind.COMPLEX: complex}.get(element.kind, int)
    require(isinstance(value, kind), f"value must be a number of type {element}")
    if isinstance(value, int):
        value = np.uint64(value % (1 << element.bits))
    with np.errstate(all="ignore"):
        return op.constant(np.asarray(value).astype(element.dtype), element, operand.shape)


@rule("is_inf", "is_pos_inf", "is_neg_inf")
def is_inf(op: StatementImport, x: Tensor) -> Results:
    require(x.element.kind is Kind.FLOAT, f"{op.name} is not defined on {x.element}")
    if x.element.bits < 16:
        x = x.convert(F32)  # Not every narrow format has an infinity to compare with.
    if op.kind == "is_inf":
        x = x.apply(hlo.AbsOp)
    return x.equals(-math.inf if op.kind == "is_neg_inf" else math.inf)


@rule("conj")
def conj(op: StatementImport, z: Tensor) -> Results:
    return z.conjugate()


@rule("square")
def square(op: StatementImport, z: Tensor) -> Results:
    if z.element.kind is not Kind.COMPLEX:
        return z * z
    # (x - y)(x + y) does not cancel, but one factor may overflow where the other is zero.
    x, y = z.apply(hlo.RealOp), z.apply(hlo.ImagOp)
    is_diagonal = x.apply(hlo.AbsOp).equals(y.apply(hlo.AbsOp)) & x.apply(hlo.IsFiniteOp)
    return ((x - y) * (x + y)).where(~is_diagonal, 0).apply(hlo.ComplexOp, 2 * (x * y))


@rule("_asin_acos_kernel")
def asin_acos_kernel(op: StatementImport, z: Tensor) -> Results:
    """The `w` for which `asin(z)` is `atan2(z.real, w.real) + i sign(z.imag) w.imag`."""
    cosine = (1 - z).apply(hlo.SqrtOp) * (1 + z).apply(hlo.SqrtOp)
    height = z.apply(hlo.AsinOp).apply(hlo.ImagOp).apply(hlo.AbsOp)
    return cosine.apply(hlo.RealOp).apply(hlo.ComplexOp, height)


@rule("scan", regions=1)
def scan_(op: StatementImport, *operands: Tensor) -> Results:
    count = (*op.integers("operandSegmentSizes"), 0)[0]
    along = op.get("dimension", int)
    if "scan_dim_size" in op.attributes:
        size = op.get("scan_dim_size", int)
        sizes = {n for x in operands[:count] for n in x.shape[along : along + 1]}
        require(sizes <= {size}, f"scan_dim_size is {size}, which is not the size of the inputs")
    manner = [op.get(flag, bool, False) for flag in ("is_reverse", "is_associative")]
    body = partial(op.inline, op.bodies[0])
    return scan(op, body, operands[:count], operands[count:], op.types, along, *manner)
