"""MLIR's dialects `shape`, `tensor` and `arith`, in which converters compute sizes.

A shape is a vector of s64, an index an s64 scalar, and a witness is true.
"""

import math

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, is_array, shape_of
from xhlo.dialects.types.elements import PRED, S64, Kind, unsigned
from xhlo.errors import ArgumentError
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, rule

_ARITHMETIC: dict[str, type[hlo.BinaryOp]] = {
    **dict.fromkeys(("shape.add", "arith.addi"), hlo.AddOp),
    **dict.fromkeys(("shape.mul", "arith.muli"), hlo.MultiplyOp),
    **dict.fromkeys(("shape.div", "arith.divsi", "arith.divui"), hlo.DivideOp),
    **dict.fromkeys(("arith.remsi", "arith.remui"), hlo.RemainderOp),
    **dict.fromkeys(("shape.max", "arith.maxsi", "arith.maxui"), hlo.MaximumOp),
    **dict.fromkeys(("shape.min", "arith.minsi", "arith.minui"), hlo.MinimumOp),
    **{"arith.subi": hlo.SubtractOp, "arith.andi": hlo.AndOp, "arith.ori": hlo.OrOp},
}
_PREDICATES = "eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"
"""Those of `arith.cmpi`, in the order of their numbers."""

WITHIN = "xhlo.within_bounds"
"""The op that the importer adds to a symbolic module for values whose types have bounds."""


@rule(WITHIN, only_tensors=False)
def within_bounds(op: StatementImport, *values: Tensor) -> Results:
    """Each of `bounds` is a flat array, a dimension and its bound."""
    leaves = enumerate(leaf.value.type for x in values for leaf in x.leaves())
    sizes = {(k, d): n for k, t in leaves if is_array(t) for d, n in enumerate(shape_of(t))}
    flat = op.integers("bounds")
    for k, d, bound in zip(flat[::3], flat[1::3], flat[2::3], strict=False):
        require(sizes.get((k, d), 0) <= bound, hlo.BEYOND_BOUND.format(sizes.get((k, d)), d, bound))
    return ()


@rule("shape.shape_of")
def shape_of_(op: StatementImport, x: Tensor) -> Results:
    return op.constant(x.shape, S64)


@rule("shape.const_shape")
def const_shape(op: StatementImport) -> Results:
    return op.constant(op.integers("shape"), S64)


@rule("shape.const_size", "shape.const_witness")
def const_size(op: StatementImport) -> Results:
    value = op.get("passing" if op.kind.endswith("witness") else "value", int)
    require(-(1 << 63) <= value < 1 << 63, f"{value} is out of range")
    return op.constant(value, op.element)


@rule("shape.rank")
def rank(op: StatementImport, shape: Tensor) -> Results:
    return op.constant(math.prod(shape.shape), S64)


@rule("tensor.dim", "shape.dim")
def dim(op: StatementImport, x: Tensor, dimension: Tensor) -> Results:
    require_dimensions("the dimension", (d := op.size(dimension),), len(x.shape))
    return op.constant(x.shape[d], S64)


@rule("tensor.extract", "shape.get_extent")
def extract(op: StatementImport, x: Tensor, *index: Tensor) -> Results:
    return op.emit(hlo.DynamicSliceOp, x, *index, sizes=[1] * len(index))[0].reshape()


@rule("tensor.from_elements", "shape.from_extents", "shape.concat")
def from_elements(op: StatementImport, *parts: Tensor) -> Results:
    vectors = [x.reshape(math.prod(x.shape)) for x in parts] or [op.constant((), op.element)]
    (joined,) = op.emit(hlo.ConcatenateOp, *vectors, dimension=0)
    return joined.reshape(*op.shape) if op.kind == "tensor.from_elements" else joined


@rule(
    *("arith.index_cast", "arith.extsi", "arith.trunci", "shape.index_to_size"),
    *("shape.size_to_index", "shape.to_extent_tensor", "shape.from_extent_tensor"),
    "shape.value_as_shape",
)
def cast(op: StatementImport, x: Tensor) -> Results:
    if op.kind.startswith("arith.") and PRED in (x.element, op.element):
        # An i1 is the lowest bit, and with a sign it is -1.
        return (x & 1).convert(PRED) if op.element is PRED else -x.convert(op.element)
    return x.convert(op.element)


@rule(*_ARITHMETIC)
def arithmetic(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    op.attributes.ignore("overflowFlags")  # It only promises that nothing wraps.
    if op.kind.endswith("ui"):
        return _unsigned(lhs).apply(_ARITHMETIC[op.kind], _unsigned(rhs)).convert(lhs.element)
    return op.emit(_ARITHMETIC[op.kind], lhs, rhs)


def _unsigned(x: Tensor) -> Tensor:
    """MLIR's integers have no sign. The op says how to read them."""
    return x.convert(unsigned(x.element.bits)) if x.element.kind is Kind.SIGNED else x


@rule("arith.cmpi")
def compare(op: StatementImport, lhs: Tensor, rhs: Tensor) -> Results:
    given = op.attributes.get("predicate")
    name = dict[object, str](enumerate(_PREDICATES)).get(given) if isinstance(given, int) else given
    require(name in _PREDICATES, f"the predicate must be one of {', '.join(_PREDICATES)}")
    if str(name).startswith("u"):
        lhs, rhs = _unsigned(lhs), _unsigned(rhs)
    return op.emit(hlo.CompareOp, lhs, rhs, direction=str(name)[-2:].upper())


@rule("shape.num_elements")
def num_elements(op: StatementImport, shape: Tensor) -> Results:
    require(abs(count := math.prod(op.sizes(shape))) < 1 << 63, "there are too many elements")
    return op.constant(count, S64)


def _broadcast(shapes: list[Dims]) -> Dims | None:
    length = max(map(len, shapes))
    columns = np.array([(1,) * (length - len(shape)) + shape for shape in shapes]).T.tolist()
    others = [set(column) - {1} for column in columns]
    return None if any(len(x) > 1 for x in others) else tuple(min(x, default=1) for x in others)


@rule("shape.broadcast", "shape.cstr_broadcastable", "shape.is_broadcastable")
def broadcast(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    shapes, message = list(map(op.sizes, (first, *others))), op.get("error", str, "")
    common = _broadcast(shapes)
    if common is None and op.kind != "shape.is_broadcastable":
        raise ArgumentError(message or f"the shapes {_spelled(shapes)} do not broadcast")
    if op.kind == "shape.broadcast":
        return op.constant(common or (), S64)
    return op.constant(common is not None, PRED)


@rule("shape.shape_eq", "shape.cstr_eq")
def equal(op: StatementImport, *operands: Tensor) -> Results:
    shapes = list(map(op.sizes, operands))
    if len(set(shapes)) > 1 and op.kind == "shape.cstr_eq":
        raise ArgumentError(f"the shapes {_spelled(shapes)} differ")
    return op.constant(len(set(shapes)) <= 1, PRED)


def _spelled(shapes: list[Dims]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes)


@rule("shape.cstr_require")
def cstr_require(op: StatementImport, condition: Tensor) -> Results:
    message = op.get("msg", str)
    if not op.size(condition):
        raise ArgumentError(message)
    return op.constant(True, PRED)


@rule("shape.assuming_all")
def assuming_all(op: StatementImport, *witnesses: Tensor) -> Results:
    return op.constant(all(map(op.size, witnesses)), PRED)


@rule("shape.any")
def any_of(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    return first


@rule("shape.assuming", regions=1)
def assuming(op: StatementImport, witness: Tensor) -> Results:
    require(op.size(witness), "the assumption does not hold")
    return op.inline(op.bodies[0], ())
