"""Searches for the plan with the fewest cycles."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import product as combinations

from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below, round_up
from xhlo.lowering.cpu.matmul.axes import Blocking
from xhlo.lowering.cpu.matmul.estimate import Estimate
from xhlo.lowering.cpu.matmul.matrices import Group, Matrices, Matrix
from xhlo.lowering.cpu.matmul.plan import (
    FIRST_CACHE_BYTES,
    LINE_BYTES,
    SECOND_CACHE_BYTES,
    Packing,
    Plan,
    Tile,
)

PACKED_BYTES, WIDE_PACKED_BYTES = 256 << 10, 512 << 10
"""Of a block of the right factor: half the second-level cache, which is larger beside AVX-512."""

PANEL_BYTES = 160 << 10
"""Of a block of the left factor, and of one of sums. All three fit `abi.KERNEL_STACK_BYTES`."""

PARTIAL_BYTES = 512 << 10
"""What the arena may hold of the sums over parts of the depth."""

STREAMED_ROWS = 8
"""How many distant rows to read side by side. More may evict each other from one cache set."""

MOST_ROWS = 8
"""In a tile. Each may take an address register."""

FEW_THREADS, MANY_THREADS, MANY_THREADS_WEIGHT = 2, 48, 0.12
"""Twice the speed on many threads is worth 8% on few."""

UNLIMITED = 1 << 30


def choose_plan(matrices: Matrices, invariant_sides: Collection[int]) -> Plan:
    """First the tile and the packing, each with a likely blocking; then the blocks for the best.

    The plan is the same for any number of threads, and so must suit both few and many.
    """

    def score(estimate: Estimate) -> float:
        return estimate.cycles(FEW_THREADS) * estimate.cycles(MANY_THREADS) ** MANY_THREADS_WEIGHT

    views = ((view, 1 - view.left_side in invariant_sides) for view in matrices.views())
    ranked = sorted(
        (Estimate(plan) for view in views for plan in drafts(*view)), key=Estimate.cycles
    )
    if not ranked[0].is_worth_threads:
        return ranked[0].plan
    close = [each.plan for each in ranked[:2] if each.cycles() < 1.1 * ranked[0].cycles()]
    return min((Estimate(plan) for draft in close for plan in _refinements(draft)), key=score).plan


def _tiles(m: Matrices, lanes: int) -> Iterator[Tile]:
    """Those that fill the registers, as far as the matrices reach."""
    parts = m.product.parts
    registers = m.product.fusion.target.vector_registers // parts
    rows, columns = m.rows.size, m.columns.size

    def height(vectors: int) -> int:
        most = min((registers - 1 - vectors * (rows > 1)) // vectors, MOST_ROWS)
        return ceil_div(rows, ceil_div(rows, most)) if most > 0 else 0

    narrowed = min(lanes, power_of_two_above(columns))
    # A single row needs eight vectors to hide the latency of its sums.
    widths = (2, 4, 8) if rows <= 2 else (2, 3, 4) if registers > 16 else (2, 3)
    for vectors in sorted({min(n, ceil_div(columns, lanes)) for n in widths}):
        if height(vectors):
            yield Tile(height(vectors), vectors, narrowed, is_inner=False)
    if not m.is_shared and rows <= columns and (rows <= 2 * MOST_ROWS or columns < lanes):
        vectors = min(columns, 4 // parts)
        width = power_of_two_below(8 // (height(vectors) * vectors * parts))
        depth = power_of_two_below(m.depth.size)
        yield Tile(height(vectors), vectors, min(lanes * min(width, 4), depth), is_inner=True)


def drafts(m: Matrices, is_invariant: bool) -> Iterator[Plan]:
    """A plan for each tile, with each factor packed or not."""
    lanes = m.product.lanes

    def packings(matrix: Matrix, free: Group, tile: Tile) -> tuple[Packing, ...]:
        def cost(group: Group) -> float:
            run = group.size if matrix.is_flat(group) else group.axes.shape[-1]
            return matrix.cost(group.innermost, lanes) / min(run, lanes)

        if matrix is m.left and m.is_shared:
            return (Packing.NONE,)
        is_along = tile.is_inner or cost(m.depth) < cost(free)
        return Packing.NONE, Packing.ALONG_DEPTH if is_along else Packing.ACROSS_DEPTH

    rows, columns, depth = (Blocking(group.axes, 1) for group in (m.rows, m.columns, m.depth))
    for tile in _tiles(m, lanes):
        lefts, rights = packings(m.left, m.rows, tile), packings(m.right, m.columns, tile)
        for left, right in combinations(lefts, rights):
            plan = Plan(m, lanes, tile, left, right, is_invariant, rows, columns, depth)
            yield blocked(plan, UNLIMITED, UNLIMITED, _depth_limits(plan)[0])


def _depth_limits(plan: Plan) -> tuple[int, ...]:
    """The likeliest first. They also keep the rounding error of a long sum small."""
    m = plan.matrices
    if plan.tile.is_inner:
        return (4096,)
    stride = m.right.stride(m.depth.innermost) * m.product.element.size
    is_distant = stride >= 8 * LINE_BYTES and m.right.bytes > FIRST_CACHE_BYTES
    if plan.right is Packing.NONE and is_distant:
        return (STREAMED_ROWS,)
    # Shallow blocks are wide, which suits a large factor that few rows use.
    limits = (256, 2048, 1024, 32) if m.right.bytes > 8 * SECOND_CACHE_BYTES else (1024, 256)
    return tuple(dict.fromkeys(min(limit, max(m.depth.size, 32)) for limit in limits))


def blocked(plan: Plan, most_rows: int, most_columns: int, most_depth: int) -> Plan:
    """The largest blocks within these limits and those of the caches."""
    m, tile = plan.matrices, plan.tile
    size, is_wide = m.product.total.size, m.product.fusion.target.vector_bits > 256
    room = (WIDE_PACKED_BYTES if is_wide else PACKED_BYTES) // size
    most_depth = min(most_depth, room // tile.columns, PANEL_BYTES // size // tile.rows)
    most_depth = min(most_depth, m.product.exact_depth or most_depth)
    depth = Blocking(m.depth.axes, most_depth, plan.lanes)

    most_columns = min(most_columns, room // depth.size, PANEL_BYTES // size // MOST_ROWS - 32)
    is_run = not tile.is_inner and (plan.right is Packing.NONE or m.is_shared)
    columns = Blocking(m.columns.axes, max(most_columns, tile.columns), tile.columns, is_run)

    widest = max(round_up(columns.size, tile.columns), depth.size * (plan.left is not Packing.NONE))
    most_rows = min(most_rows, PANEL_BYTES // size // (widest + 2 * plan.lanes))
    stores_rows = m.result.stride(m.rows.innermost) == 1
    is_boxed = plan.left is Packing.ACROSS_DEPTH or stores_rows
    axes = m.rows.axes if is_boxed else m.rows.axes.flattened()
    rows = Blocking(axes, max(most_rows, tile.rows), tile.rows)
    return plan._replace(rows=rows, columns=columns, depth=depth)


def _refinements(draft: Plan) -> Iterator[Plan]:
    """Smaller blocks make more tasks. Where they are still few, the depth is shared too."""
    m, tile = draft.matrices, draft.tile
    results = m.batch.size * m.rows.size * m.columns.size
    most_parts = PARTIAL_BYTES // (results * m.product.total.size)
    for most_depth in _depth_limits(draft):
        largest = blocked(draft, UNLIMITED, UNLIMITED, most_depth)
        widths = {max(largest.columns.size >> k, tile.columns) for k in range(4)}
        heights = {min(4 * tile.rows, m.rows.size), m.rows.size}
        for width, height in combinations(sorted(widths), sorted(heights)):
            plan = blocked(draft, height, width, most_depth)
            yield plan
            if (parts := min(most_parts, MANY_THREADS // plan.tasks, plan.depth.blocks)) > 1:
                yield shared(plan, parts)


def shared(plan: Plan, most_parts: int) -> Plan:
    """With the depth shared among tasks, of which each gets a block at least."""
    blocks = plan.depth.blocks
    return plan._replace(parts=ceil_div(blocks, ceil_div(blocks, most_parts)))
