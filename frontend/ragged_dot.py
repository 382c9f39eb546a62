"""A dot in which one dimension of `lhs` is cut into groups. `hlo` has no op for it.

It becomes a loop over tiles of that dimension. A tile belongs to one group, and is one plain dot,
so the work is that of the groups and of the masked rest of each one's last tile.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import other_dimensions, require_dimensions
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.hlo.monoids import accumulator_of
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, describe, tensor
from xhlo.dialects.types.elements import S64, Element, Kind

TILE_OVERHEAD = 12
"""Rows. A tile reads or writes its group's whole matrix, which on Zen 3 costs as much as these."""

SHORTEST_TILE = 4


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
    if ragged[0] in (batch := dims["lhs_batch_dims"]):
        require_dimensions("the batch dimensions", batch, len(lhs.shape))
        _require_lists(sizes, [lhs.shape[d] for d in batch[: batch.index(ragged[0])]])
        return _dot(lhs, rhs, element, dims)
    # The dot with no groups checks the dimensions, and tells the shape.
    whole = hlo.DotOp.make([lhs.value, rhs.value], (), (), **dims)
    shape = tuple(whole.infer_shape(lhs.shape, rhs.shape))
    whole.erase()
    if ragged[0] in dims["lhs_contracting_dims"]:
        return _contract_each_group(lhs, rhs, sizes, element, ragged[0], dims, shape)
    return _multiply_each_group(lhs, rhs, sizes, element, ragged[0], group, dims, shape)


def _require_lists(sizes: Tensor, counts: list[int]) -> None:
    """There is one list of sizes, or one for each index into `counts`."""
    wanted = [*counts, sizes.shape[-1]]
    require(
        len(sizes.shape) == 1 or wanted == list(sizes.shape),
        f"the group sizes are {describe(sizes.value)}, but must have the shape {wanted}",
    )


def _multiply_each_group(
    lhs: Tensor,
    rhs: Tensor,
    sizes: Tensor,
    element: Element,
    ragged: int,
    group: Dims,
    dims: Mapping[str, Dims],
    shape: Dims,
) -> Tensor:
    """`[b, m, k], [g, b, k, n] -> [b, m, n]`, for a ragged `m`."""
    batch = dims["lhs_batch_dims"]
    outer = batch + other_dimensions(len(lhs.shape), batch, dims["lhs_contracting_dims"])
    inner = other_dimensions(len(rhs.shape), dims["rhs_batch_dims"], dims["rhs_contracting_dims"])
    require(len(group) == 1 and group[0] in inner, "rhs must have one free group dimension")
    count, groups = sizes.shape[-1], rhs.shape[group[0]]
    require(count == groups, f"there are {count} sizes for {groups} groups")
    along, path = len(outer) + inner.index(group[0]), outer[: outer.index(ragged) + 1]

    def add_tile(tile: _Tile, total: Tensor) -> Tensor:
        matrix = tile.along(dims["rhs_batch_dims"]) | {group[0]: (tile.group, 1)}
        product = _dot(_window(lhs, tile.span(path)), _window(rhs, matrix), element, dims)
        product = product.reshape(product.shape[:along] + product.shape[along + 1 :])
        place = tile.span(tuple(range(len(path))))
        return _add_at(total, tile.masked(product, len(path) - 1), place)

    zeros = lhs.builder.constant(0, element, shape[:along] + shape[along + 1 :])
    return _over_tiles(sizes, tuple(lhs.shape[d] for d in path), add_tile, zeros)


def _contract_each_group(
    lhs: Tensor,
    rhs: Tensor,
    sizes: Tensor,
    element: Element,
    ragged: int,
    dims: Mapping[str, Dims],
    shape: Dims,
) -> Tensor:
    """`[b, m, k], [b, k, n] -> [g, b, m, n]`, for a ragged `k`."""
    leading = dims["lhs_contracting_dims"].index(ragged) + 1
    paths = [
        dims[f"{side}_batch_dims"] + dims[f"{side}_contracting_dims"][:leading]
        for side in ("lhs", "rhs")
    ]
    batch = tuple(range(1, len(dims["lhs_batch_dims"]) + 1))

    def add_tile(tile: _Tile, total: Tensor) -> Tensor:
        # Zeros on one side only would turn another group's infinity into NaN.
        left, right = (
            tile.masked(_window(x, tile.span(path)).convert(element), path[-1])
            for x, path in zip((lhs, rhs), paths, strict=True)
        )
        product = _dot(left, right, total.element, dims)
        return _add_at(total, product[None], tile.along(batch) | {0: (tile.group, 1)})

    zeros = lhs.builder.constant(0, accumulator_of(element), (sizes.shape[-1], *shape))
    extents = tuple(lhs.shape[d] for d in paths[0])
    return _over_tiles(sizes, extents, add_tile, zeros).convert(element)


Spans = dict[int, tuple[Tensor, int]]
"""For some dimensions of an array, the start and the size of a window."""


@dataclass
class _Tile:
    """A stretch of the ragged dimension. The places that are `inside` belong to `group`."""

    leading: list[Tensor]
    """The index of its list of sizes, if there are several."""
    group: Tensor
    start: Tensor
    inside: Tensor

    def along(self, dimensions: Dims) -> Spans:
        """Its place in the dimensions that choose a list of sizes."""
        return {d: (i, 1) for d, i in zip(dimensions, self.leading, strict=False)}

    def span(self, path: Dims) -> Spans:
        """The same, and its place in the ragged dimension, which ends the path."""
        return self.along(path) | {path[-1]: (self.start, self.inside.shape[0])}

    def masked(self, x: Tensor, dimension: int) -> Tensor:
        return x.where(self.inside.broadcast(x.shape, [dimension]), 0)


def _over_tiles(
    sizes: Tensor, extents: Dims, add_tile: Callable[[_Tile, Tensor], Tensor], total: Tensor
) -> Tensor:
    """Folds the tiles of all groups. `extents` end with the length of the ragged dimension."""
    builder, (*lists, count), length = sizes.builder, sizes.shape, extents[-1]
    _require_lists(sizes, list(extents[:-1]))
    if not (math.prod(sizes.shape) and length):
        return total
    width = _tile_length(length, count)
    groups, sizes = builder.iota(count, S64), sizes.convert(S64)

    def running_sums(x: Tensor) -> Tensor:
        return x[None].where(groups[None] <= groups[:, None], 0).sum([1])

    def add_groups(number: Tensor, total: Tensor) -> Tensor:
        leading = [
            (number.convert(S64) / math.prod(lists[d + 1 :])).apply(hlo.RemainderOp, extent)
            for d, extent in enumerate(lists)
        ]
        own = _window(sizes, {d: (i, 1) for d, i in enumerate(leading)}).reshape(count)
        sums = running_sums(own)
        # Whatever the sizes are, a group lies inside the array.
        starts, ends = (edge.maximum(0).minimum(length) for edge in (sums - own, sums))
        tiles = ((ends - starts).maximum(0) + (width - 1)) / width
        through = running_sums(tiles)

        def step(n: Tensor, total: Tensor) -> list[Tensor]:
            group = (through <= n).convert(S64).sum([0])
            first, end = (
                x.dynamic_slice([group], [1]).reshape()
                for x in (starts - (through - tiles) * width, ends)
            )
            # Without the barrier, each kernel of the tile would search for its group again.
            group, first, end = builder.emit(hlo.OptBarrierOp, group, first + n * width, end)
            start = first.minimum(length - width)
            places = builder.iota(width, S64) + start
            tile = _Tile(leading, group, start, (first <= places) & (places < end))
            return [n + 1, add_tile(tile, total)]

        def goes_on(n: Tensor, _: Tensor) -> Tensor:
            return n < through[-1]

        return builder.while_loop(goes_on, step, builder.constant(0, S64), total)[1]

    return builder.for_loop(math.prod(lists), add_groups, total)[0]


def _tile_length(length: int, groups: int) -> int:
    """Balances the overhead of each tile against the half tile that each group wastes."""
    balanced = round(math.sqrt(TILE_OVERHEAD * 2 * length / groups) / SHORTEST_TILE) * SHORTEST_TILE
    return min(max(balanced, SHORTEST_TILE), length)


def _dot(lhs: Tensor, rhs: Tensor, element: Element, dims: Mapping[str, Dims]) -> Tensor:
    return lhs.builder.emit(hlo.DotOp, lhs.convert(element), rhs.convert(element), **dims)[0]


def _window(x: Tensor, spans: Spans) -> Tensor:
    zero = x.builder.constant(0, S64)
    whole = [spans.get(d, (zero, size)) for d, size in enumerate(x.shape)]
    return x.dynamic_slice([start for start, _ in whole], [size for _, size in whole])


def _add_at(total: Tensor, part: Tensor, spans: Spans) -> Tensor:
    """A scatter of one window, which reads and writes it in one pass."""
    builder = total.builder
    return builder.emit(
        hlo.ScatterOp,
        total,
        concatenate([start[None] for start, _ in spans.values()], 0),
        part,
        regions=[builder.region(Tensor.__add__, [tensor((), total.element)] * 2)],
        update_window_dims=range(len(part.shape)),
        scatter_dims_to_operand_dims=list(spans),
        index_vector_dim=0,
    )[0]
