"""Ops that take sizes as operands.

An operand whose value is known is read here. Otherwise the declared result gives the shape, and
whatever else the operand decides (an edge, a start, a stride) is gathered at run time.
"""

from typing import cast

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import other_dimensions, require_dimensions, require_lengths
from xhlo.dialects.hlo.builder import Tensor, take
from xhlo.dialects.hlo.movement import padded_size
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, count_of, describe
from xhlo.dialects.types.elements import S64, Kind
from xhlo.errors import UnsupportedError
from xhlo.frontend.bounds import size_of
from xhlo.frontend.stablehlo.rules.folds import edges
from xhlo.frontend.stablehlo.rules.movement import gather_slices, iota_of, prefix
from xhlo.frontend.stablehlo.rules.products import convolution_settings, inferred_shape, product
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, rule


def _known(op: StatementImport, sizes: Tensor) -> Dims | None:
    """Without them, the declared result has to give the shape."""
    require(sizes.element.kind in Kind.INTEGER, f"sizes are {describe(sizes.value)}, not integers")
    return op.sizes(sizes) if op.is_open else op.known(sizes)


def result_shape(op: StatementImport, sizes: Tensor) -> Dims:
    shape = _known(op, sizes)
    require(min(shape or [0]) >= 0, "sizes must not be negative")
    return op.shape if shape is None else shape


def entries(sizes: Tensor, count: int) -> list[Tensor]:
    """Each element of a short tensor, as an s64 scalar."""
    require(
        count_of(sizes.value) == count, f"expected {count} sizes, found {describe(sizes.value)}"
    )
    flat = sizes.convert(S64).reshape(count)
    return [flat[k] for k in range(count)]


@rule("dynamic_iota")
def dynamic_iota(op: StatementImport, sizes: Tensor) -> Results:
    return iota_of(op, result_shape(op, sizes))


@rule("dynamic_reshape")
def dynamic_reshape(op: StatementImport, operand: Tensor, sizes: Tensor) -> Results:
    return operand.reshape(*result_shape(op, sizes))


@rule("dynamic_broadcast_in_dim")
def dynamic_broadcast_in_dim(op: StatementImport, operand: Tensor, sizes: Tensor) -> Results:
    return operand.broadcast(result_shape(op, sizes), op.integers("broadcast_dimensions"))


@rule("set_dimension_size")
def set_dimension_size(op: StatementImport, operand: Tensor, size: Tensor) -> Results:
    if (known := _known(op, size)) is None:
        raise UnsupportedError(f"{op.name} needs a constant size, or a result with a bound")
    require_lengths(1, size=known)
    return prefix(operand, op.get("dimension", int), known[0])


@rule("dynamic_gather")
def dynamic_gather(op: StatementImport, operand: Tensor, indices: Tensor, sizes: Tensor) -> Results:
    if (known := _known(op, sizes)) is not None:
        return gather_slices(op, operand, indices, known)
    dropped = op.integers("collapsed_slice_dims", ()) + op.integers("operand_batching_dims", ())
    offsets = op.integers("offset_dims", ())
    require_dimensions("offset_dims", offsets, len(op.shape))
    spans = dict(zip(other_dimensions(len(operand.shape), dropped), offsets, strict=False))
    shape = enumerate(operand.shape)
    implied = tuple(op.shape[spans[d]] if d in spans else min(size, 1) for d, size in shape)
    return gather_slices(op, operand, indices, implied)


@rule("real_dynamic_slice")
def real_dynamic_slice(
    op: StatementImport, operand: Tensor, starts: Tensor, limits: Tensor, strides: Tensor
) -> Results:
    if op.is_open and op.known(starts) is None and (spans := _spans(op, starts, limits)):
        steps = zip(spans, op.sizes(strides), strict=False)
        require(min(op.sizes(strides)) > 0, "strides must be positive")
        op.declare_shapes([tuple(-(-span // stride) for span, stride in steps)])
    known = {
        "starts": _known(op, starts),
        "limits": _known(op, limits),
        "strides": _known(op, strides),
    }
    if None not in known.values():
        return op.emit(hlo.SliceOp, operand, **known)
    rank = len(operand.shape)
    if known["strides"] == (1,) * rank:
        return op.emit(hlo.DynamicSliceOp, operand, *entries(starts, rank), sizes=op.shape)
    return slice_at_run_time(op, operand, starts, strides)


def slice_at_run_time(op: StatementImport, x: Tensor, starts: Tensor, strides: Tensor) -> Tensor:
    require_lengths(len(x.shape), **{"the result's shape": op.shape})
    steps = zip(op.shape, entries(starts, op.rank), entries(strides, op.rank), strict=True)
    for d, (size, start, stride) in enumerate(steps):
        x = take(x, start + op.iota(size, S64) * stride, d)
    return x


def _spans(op: StatementImport, starts: Tensor, limits: Tensor) -> Dims | None:
    """`n`, if the limits are `starts + n`. Then the starts may be data."""
    if isinstance(total := limits.value.owner, hlo.AddOp):
        for one, other in (total.lhs, total.rhs), (total.rhs, total.lhs):
            if _are_same(one, starts.value):
                return op.sizes(Tensor(op, other))
    return None


def _are_same(x: SSAValue, y: SSAValue, depth: int = 4) -> bool:
    """Whether the last few ops that make both are alike. Older JAX builds the starts twice."""
    a, b = x.owner, y.owner
    if x is y or not (depth and isinstance(a, hlo.ArrayOp) and isinstance(b, hlo.ArrayOp)):
        return x is y
    forms = [(op.name, op.properties, op.result_types, len(op.operands)) for op in (a, b)]
    pairs = zip(a.operands, b.operands, strict=True)
    return forms[0] == forms[1] and not a.regions and all(_are_same(*p, depth - 1) for p in pairs)


def _pad_along(
    op: StatementImport, x: Tensor, fill: Tensor, d: int, size: int, low: Tensor, spacing: Tensor
) -> Tensor:
    """Pads dimension `d` to `size`: element `k` moves to `low + k * spacing`."""
    shape = (*x.shape[:d], size, *x.shape[d + 1 :])
    padding = fill.broadcast(shape, ())
    if x.shape[d] == 0:
        return padding
    shifted = x.builder.iota(size, S64) - low
    length = size_of(x, d).convert(S64) if op.context.has_bounds else x.shape[d]
    source = (shifted / spacing).maximum(0)
    is_hit = (source * spacing).equals(shifted) & (source < length)
    return take(x, source, d).where(is_hit.broadcast(shape, [d]), padding)


@rule("dynamic_pad")
def dynamic_pad(
    op: StatementImport, operand: Tensor, fill: Tensor, low: Tensor, high: Tensor, interior: Tensor
) -> Results:
    known = {"low": _known(op, low), "high": _known(op, high), "interior": _known(op, interior)}
    if None not in known.values():
        return op.emit(hlo.PadOp, operand, fill, **known)
    return pad_at_run_time(op, operand, fill, low, interior)


def pad_at_run_time(
    op: StatementImport, x: Tensor, fill: Tensor, low: Tensor, interior: Tensor
) -> Tensor:
    require_lengths(len(x.shape), **{"the result's shape": op.shape})
    steps = zip(op.shape, entries(low, op.rank), entries(interior, op.rank), strict=True)
    for d, (size, start, gap) in enumerate(steps):
        x = _pad_along(op, x, fill, d, size, start, gap + 1)
    return x


@rule("dynamic_conv")
def dynamic_conv(op: StatementImport, lhs: Tensor, rhs: Tensor, padding: Tensor) -> Results:
    settings = convolution_settings(op, lhs)
    if (known := _known(op, padding)) is not None:
        return product(op, hlo.ConvolutionOp, lhs, rhs, **settings | edges(known))
    inferred_shape(hlo.ConvolutionOp, lhs, rhs, **settings)
    require_lengths(len(lhs.shape), **{"the result's shape": op.shape})
    spatial, taps, windows = (
        cast(Dims, settings[name][2:]) for name in ("lhs_dims", "rhs_dims", "result_dims")
    )
    low = entries(padding, 2 * len(spatial))[::2]
    for k, d in enumerate(spatial):
        span = padded_size(rhs.shape[taps[k]], 0, 0, settings["window_dilations"][k])
        size = padded_size(op.shape[windows[k]], 0, span - 1, settings["strides"][k])
        spacing = op.constant(settings["base_dilations"][k], S64)
        lhs = _pad_along(op, lhs, lhs.like(0), d, max(size, 0), low[k], spacing)
    settings |= edges((0, 0) * len(spatial)) | {"base_dilations": (1,) * len(spatial)}
    return product(op, hlo.ConvolutionOp, lhs, rhs, **settings)
