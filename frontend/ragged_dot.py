"""A dot in which one dimension of `lhs` is cut into groups. `hlo` has no op for it.

Every group does the whole product under a mask, so the work grows with the number of groups.
"""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import other_dimensions, require_dimensions
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, describe
from xhlo.dialects.types.elements import S64, Element, Kind


def ragged_dot(
    lhs: Tensor,
    rhs: Tensor,
    sizes: Tensor,
    element: Element,
    ragged: Dims,
    group: Dims,
    **dims: Dims,
) -> Tensor:
    """`sizes` cut the `ragged` dimension of `lhs`; `rhs` may have a `group` dimension.

    `dims` are all four settings of a dot.
    """
    require(len(ragged) == 1, "lhs must have one ragged dimension")
    require_dimensions("the ragged dimension", ragged, len(lhs.shape))
    is_list = sizes.shape and sizes.element.kind in Kind.INTEGER
    require(is_list, f"the group sizes are {describe(sizes.value)}, not a list of integers")
    lhs, rhs = lhs.convert(element), rhs.convert(element)
    (whole,) = lhs.builder.emit(hlo.DotOp, lhs, rhs, **dims)
    if ragged[0] in dims["lhs_batch_dims"]:
        return whole
    if ragged[0] in dims["lhs_contracting_dims"]:
        return _contract_each_group(lhs, rhs, sizes, dims, ragged[0])
    # [b, m, k], [g, b, k, n] -> [b, m, n], for a ragged m.
    batch = dims["lhs_batch_dims"]
    outer = batch + other_dimensions(len(lhs.shape), batch, dims["lhs_contracting_dims"])
    inner = other_dimensions(len(rhs.shape), dims["rhs_batch_dims"], dims["rhs_contracting_dims"])
    require(len(group) == 1 and group[0] in inner, "rhs must have one free group dimension")
    along = len(outer) + inner.index(group[0])
    return _mask(whole, sizes, along, tuple(range(outer.index(ragged[0]) + 1))).sum([along])


def _contract_each_group(
    lhs: Tensor, rhs: Tensor, sizes: Tensor, dims: dict[str, Dims], ragged: int
) -> Tensor:
    """`[b, m, k], [b, k, n] -> [g, b, m, n]`, for a ragged `k`."""
    leading = dims["lhs_contracting_dims"].index(ragged) + 1
    masked: list[Tensor] = []
    stacked: dict[str, Dims] = {}
    for side, operand in ("lhs", lhs), ("rhs", rhs):
        batch, contracted = (
            tuple(d + 1 for d in dims[f"{side}_{role}_dims"]) for role in ("batch", "contracting")
        )
        copies = operand.broadcast((sizes.shape[-1], *operand.shape))
        masked.append(_mask(copies, sizes, 0, batch + contracted[:leading]))
        stacked |= {f"{side}_batch_dims": (0, *batch), f"{side}_contracting_dims": contracted}
    return lhs.builder.emit(hlo.DotOp, *masked, **stacked)[0]


def _mask(x: Tensor, sizes: Tensor, group: int, path: Dims) -> Tensor:
    """Zeroes each element whose place along `path[-1]` is not in its `group`.

    The rest of the path says which list of sizes applies, unless there is only one.
    """
    count, sizes = sizes.shape[-1], sizes.convert(S64)
    require(count == x.shape[group], f"there are {count} sizes for {x.shape[group]} groups")
    groups = x.builder.iota(count, S64)
    is_before = groups.broadcast((*sizes.shape, count)) <= groups[:, None]
    ends = sizes[..., None, :].where(is_before, 0).sum([-1])
    place = (*path[:-1], group) if len(sizes.shape) > 1 else (group,)
    start, end = ((ends - sizes).broadcast(x.shape, place), ends.broadcast(x.shape, place))
    at = x.builder.iota(x.shape[path[-1]], S64).broadcast(x.shape, path[-1:])
    return x.where((start <= at) & (at < end), 0)
