"""Ops in a module with bounded types, such as `tensor<?xf32, #stablehlo.bounds<8>>`.

Most keep their usual rules, since sizes flow through the ops that those emit. These set sizes.
"""

import math
from collections.abc import Callable, Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, take
from xhlo.dialects.types.arrays import Dims, shape_of, tensor
from xhlo.dialects.types.elements import S32, S64
from xhlo.errors import UnsupportedError
from xhlo.frontend.bounds import NEEDING_FULL, full, reshaped, size_of, with_size
from xhlo.frontend.stablehlo.rules.constraints import require_constraints
from xhlo.frontend.stablehlo.rules.dynamic import entries, pad_at_run_time, slice_at_run_time
from xhlo.frontend.stablehlo.rules.elementwise import ELEMENTWISE
from xhlo.frontend.stablehlo.rules.movement import iota_of
from xhlo.frontend.stablehlo.rules.requests import obeying_requests
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import rule_for
from xhlo.frontend.stablehlo.syntax.bounds import bounded_dimensions


def obeying_bounds(op: StatementImport, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Applies an op's rule. Bounds that may differ, as the sizes under them agree, are made to."""
    statement = op.statement
    takes_bounded = any(map(bounded_dimensions, statement.operand_types or ()))
    if not (takes_bounded or any(map(bounded_dimensions, statement.result_types))):
        return obeying_requests(op, operands)
    rule_for(op.kind, op, operands)
    if op.kind in ELEMENTWISE and takes_bounded:
        operands = _with_least_bounds(operands)
    if op.kind in NEEDING_FULL:
        operands = list(map(full, operands))
    if own := _RULES.get(op.kind):
        require_constraints(op, operands)
        results = [own(op, *operands)]
    else:
        results = obeying_requests(op, operands)
    declared = statement.result_types
    if len(results) != len(declared) or not op.gives_tensors:
        return results
    return [_rebounded(x, shape_of(type)) for x, type in zip(results, declared, strict=True)]


def _with_least_bounds(operands: Sequence[Tensor]) -> list[Tensor]:
    least = list(map(min, zip(*(x.shape for x in operands if x.shape), strict=False)))
    return [x[*map(slice, least)] if len(x.shape) == len(least) > 0 else x for x in operands]


def _rebounded(x: Tensor, bounds: Dims) -> Tensor:
    """The same true elements under other bounds, which it is an error to exceed."""
    for d, (old, new) in enumerate(zip(x.shape, bounds, strict=False)):
        if old != new:
            size, after = size_of(x, d), [0] * (len(x.shape) - d - 1)
            x = x.pad([0, *after], [max(new - old, 0), *after])[*[slice(None)] * d, :new]
            x = with_size(x, d, size)
    return x


def _bounded(op: StatementImport) -> Dims:
    return tuple(d for type in op.statement.result_types for d in bounded_dimensions(type))


def _narrowed(size: Tensor) -> Tensor:
    return size.maximum(S32.limits[0]).minimum(S32.limits[1]).convert(S32)


def _sizes_of(x: Tensor) -> list[Tensor]:
    return [size_of(x, d).convert(S64) for d in range(len(x.shape))]


def _with_sizes(op: StatementImport, x: Tensor, sizes: Sequence[Tensor]) -> Tensor:
    """`sizes` has an s64 for each dimension."""
    for d in _bounded(op):
        x = with_size(x, d, _narrowed(sizes[d]))
    return x


def _set_dimension_size(op: StatementImport, x: Tensor, size: Tensor) -> Tensor:
    return with_size(x, op.get("dimension", int), size)


def _reshape(op: StatementImport, x: Tensor) -> Tensor:
    if _bounded(op) or math.prod(x.shape) == math.prod(op.shape):
        return reshaped(x, op.shape, _bounded(op))
    sizes = [op.constant(n, S32) for n in op.shape]
    return op.emit(hlo.DynamicReshapeOp, x, *sizes, types=[tensor(op.shape, x.element)])[0]


def _dynamic_reshape(op: StatementImport, x: Tensor, shape: Tensor) -> Tensor:
    given = enumerate(zip(entries(shape, op.rank), op.shape, strict=True))
    sizes = [
        _narrowed(size) if d in _bounded(op) else op.constant(n, S32) for d, (size, n) in given
    ]
    return op.emit(hlo.DynamicReshapeOp, x, *sizes, types=[tensor(op.shape, x.element)])[0]


def _constant_like(op: StatementImport, x: Tensor) -> Tensor:
    hlo.require_lengths(op.rank, **{"the operand's shape": x.shape})
    return _with_sizes(op, obeying_requests(op, [x])[0], _sizes_of(x))


def _dynamic_iota(op: StatementImport, shape: Tensor) -> Tensor:
    return _with_sizes(op, iota_of(op, op.shape)[0], entries(shape, op.rank))


def _rng(op: StatementImport, a: Tensor, b: Tensor, shape: Tensor) -> Tensor:
    return _with_sizes(op, obeying_requests(op, [a, b, shape])[0], entries(shape, op.rank))


def _dynamic_broadcast_in_dim(op: StatementImport, x: Tensor, shape: Tensor) -> Tensor:
    """A dimension repeats if its true size is 1."""
    dimensions = op.integers("broadcast_dimensions")
    hlo.require_lengths(len(x.shape), broadcast_dimensions=dimensions)
    hlo.require_dimensions("broadcast_dimensions", dimensions, op.rank)
    bounded = bounded_dimensions([*(op.statement.operand_types or ()), x.value.type][0])
    for k, d in enumerate(dimensions):
        if k in bounded or x.shape[k] not in (1, op.shape[d]):
            x = take(x, op.iota(op.shape[d]), k)  # Indices are clamped to the true size.
    return _with_sizes(op, x.broadcast(op.shape, dimensions), entries(shape, op.rank))


def _real_dynamic_slice(
    op: StatementImport, x: Tensor, starts: Tensor, limits: Tensor, strides: Tensor
) -> Tensor:
    y = slice_at_run_time(op, x, starts, strides)
    spans = zip(*(entries(k, op.rank) for k in (starts, limits, strides)), strict=True)
    return _with_sizes(op, y, [(limit - start + step - 1) / step for start, limit, step in spans])


def _dynamic_pad(op: StatementImport, x: Tensor, fill: Tensor, *lists: Tensor) -> Tensor:
    y = pad_at_run_time(op, x, fill, lists[0], lists[2])
    edges = zip(_sizes_of(x), *(entries(k, op.rank) for k in lists), strict=True)
    sizes = [low + ((n - 1) * (gap + 1) + 1).maximum(0) + high for n, low, high, gap in edges]
    return _with_sizes(op, y, sizes)


def _with_constant_sizes(op: StatementImport, *operands: Tensor) -> Tensor:
    if op.known(operands[-1]) is None:
        raise UnsupportedError(f"{op.name} on bounded types needs a constant as its last operand")
    return obeying_requests(op, operands)[0]


_RULES: dict[str, Callable[..., Tensor]] = {
    "set_dimension_size": _set_dimension_size,
    "reshape": _reshape,
    "dynamic_reshape": _dynamic_reshape,
    "dynamic_iota": _dynamic_iota,
    "constant_like": _constant_like,
    "rng": _rng,
    "dynamic_broadcast_in_dim": _dynamic_broadcast_in_dim,
    "real_dynamic_slice": _real_dynamic_slice,
    "dynamic_pad": _dynamic_pad,
    **dict.fromkeys(("dynamic_gather", "dynamic_conv"), _with_constant_sizes),
}
