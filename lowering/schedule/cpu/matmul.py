"""Chooses the `tiled` schedule of a dot or a convolution: the one with the fewest estimated cycles.

First come the register tile and the packing, each with a likely blocking, and then the blocks for
the best of those. How sums are grouped must not depend on the number of cores, so that is chosen to
suit few and many. The other blocks suit this machine.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product as combinations

from xhlo.analysis.contraction import Group, suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along, Packing, Side, Tiled
from xhlo.dialects.types.arrays import bytes_of, count_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below, round_up
from xhlo.lowering.cpu.matmul.masks import Mask
from xhlo.lowering.cpu.matmul.matrices import Matrices, Matrix
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.zeros import can_skip_zeros
from xhlo.lowering.schedule.cpu.estimate import Estimate
from xhlo.runtime.abi import KERNEL_STACK_BYTES

MOST_ROWS = 8
"""In a tile, and that are streamed side by side. Each takes a register and a way of the cache."""

STREAMS = 4
"""So many long streams come from memory at full speed, and one at two thirds of it."""

FEW_THREADS, MANY_THREADS, MANY_THREADS_WEIGHT = 2, 48, 0.12
"""Twice the speed on many threads is worth 8% on few."""

MOST_REPEATED_WORK = 24
"""Instructions for an element. A producer that packing would repeat for more is computed first."""

UNLIMITED = 1 << 30


def choose_tiled(fusion: Fusion) -> Tiled | None:
    if not suits_tiles(op := fusion.anchor(hlo.ProductOp)):
        return None
    product = Product(fusion)
    fields = _fields(product)
    found = _best(Matrices.of(Product(fusion, (), fields) if fields > 1 else product))
    # All that may change a sum is decided without the number of cores.
    typical = min(found, key=lambda each: _score([each]))
    plan, side = typical.plan, typical.matrices.left_side
    is_repeated = plan.matrices.left.work * (plan.columns.blocks - 1) > MOST_REPEATED_WORK
    if plan.left is not Packing.NONE and is_repeated and fusion.computes(op.operands[side]):
        found = _best(Matrices.of(Product(fusion, [op.operands[side]], fields)))
        return replace(finished(found), precompute_lhs=side == 0, precompute_rhs=side == 1)
    if typical.is_worth_threads and (product := Product(fusion, [op.lhs], fields)).padding:
        padded = _best(Matrices.of(product))
        if _score(padded) < _score(found):
            return replace(finished(padded), precompute_lhs=True)
    return finished(found)


def choose_like(fusion: Fusion, like: Tiled) -> Tiled:
    """The best schedule with another's blocks and parts of k, which group the sums."""
    best = finished(_best(Matrices.of(Product.under(fusion, like)), like))
    return replace(best, precompute_lhs=like.precompute_lhs, precompute_rhs=like.precompute_rhs)


def _fields(product: Product) -> int:
    """Words have to be packed, which pays only if each is used in several products."""
    fields, op = product.target.dot_fields, product.op
    uses = count_of(op.result) * math.prod(op.reduction_shape) // max(map(count_of, op.operands))
    return (
        fields if fields in (2, 4) and uses >= 2 * MOST_ROWS and product.fits_fields(fields) else 1
    )


def _score(estimates: Sequence[Estimate]) -> float:
    """Of plans that group their sums alike, so that each machine may take its own."""
    few, many = (min(each.cycles(n) for each in estimates) for n in (FEW_THREADS, MANY_THREADS))
    return few * many**MANY_THREADS_WEIGHT


def fitting_panels(sides: Iterable[Matrices]) -> list[Plan]:
    """An operand that was packed ahead was packed for tiles of its width."""
    packed = [view.with_right_packed() for view in sides if view.right.panel]
    return [p for view in packed for p in drafts(view) if p.tile.columns == view.right.panel]


def _best(matrices: Matrices, like: Tiled | None = None) -> list[Estimate]:
    """The plans with the best grouping of the sums."""
    fitting = fitting_panels([matrices, matrices.transposed()])
    ranked = by_cycles(fitting or (plan for view in views(matrices) for plan in drafts(view)))
    if not (like or ranked[0].is_worth_threads):
        return ranked[:1]
    close = [each.plan for each in ranked[:2] if each.cycles() < 1.1 * ranked[0].cycles()]
    alike: dict[Hashable, list[Estimate]] = defaultdict(list)
    for plan in (plan for draft in close for plan in _refinements(draft, like)):
        alike[plan.grouping].append(Estimate(plan))
    return min(alike.values(), key=_score)


def by_cycles(plans: Iterable[Plan]) -> list[Estimate]:
    return sorted(map(Estimate, plans), key=Estimate.cycles)


def views(matrices: Matrices) -> Iterator[Matrices]:
    """The likely ways to tell which axes are the columns."""
    for view in (matrices, matrices.transposed()):
        yield view
        if matrices.batch.size > view.columns.size < 8 and not matrices.product.phased:
            yield view.along_batch()


def _register_tiles(m: Matrices) -> Iterator[Tiled]:
    """The tiles to try: those that fill the registers, as far as the matrices reach."""
    parts, lanes, rows, columns = m.product.parts, m.product.lanes, m.rows.size, m.columns.size
    registers, fields = m.product.target.vector_registers // parts, len(m.product.fields)

    def height(vectors: int) -> int:
        most = min((registers - 1 - vectors * (rows > 1)) // vectors, MOST_ROWS)
        return ceil_div(rows, ceil_div(rows, most)) if most > 0 else 0

    def tiled(along: Along, vectors: int, lanes: int) -> Tiled:
        right, shape = Side.LHS if m.left_side else Side.RHS, (height(vectors), vectors)
        return Tiled(
            right=right, vectors=along, lanes=lanes, registers=shape, block=(1, 1, 1), fields=fields
        )

    # A single row needs eight vectors to hide the latency of its sums.
    widths = (2, 4, 8) if rows <= 2 else (2, 3, 4) if registers > 16 else (2, 3)
    along = Along.BATCH if m.is_shared else Along.COLUMNS
    for vectors in sorted({min(n, ceil_div(columns, lanes)) for n in widths}):
        if most := height(vectors):
            full = tiled(along, vectors, min(lanes, power_of_two_above(columns)))
            yield full
            # One row less may leave less of the last tile empty, and still hide the latency.
            if (most - 1) * vectors >= 10 and round_up(rows, most - 1) < 0.97 * round_up(
                rows, most
            ):
                yield replace(full, registers=(most - 1, vectors))
    is_flat = rows <= columns and (rows <= 2 * MOST_ROWS or columns < lanes)
    if is_flat and not (m.is_shared or m.right.is_packed):
        vectors = min(columns, 4 // parts)
        width = min(power_of_two_below(8 // (height(vectors) * vectors * parts)), 4)
        yield tiled(Along.K, vectors, min(lanes * width, power_of_two_below(m.reduction.size)))


def drafts(m: Matrices) -> Iterator[Plan]:
    """A plan for each register tile, with each operand packed or not."""
    lanes = m.product.lanes

    def packings(matrix: Matrix, free: Group, tiled: Tiled) -> tuple[Packing, ...]:
        def cost(group: Group) -> float:
            run = group.size if matrix.is_flat(group) else group.axes.shape[-1]
            return matrix.cost(group.innermost, lanes) / min(run, lanes)

        if matrix.is_packed or (matrix is m.left and m.is_shared):
            return (Packing.NONE,)
        is_along = tiled.vectors is Along.K or cost(m.reduction) < cost(free)
        return Packing.NONE, Packing.ALONG_K if is_along else Packing.ACROSS_K

    for tiled in _register_tiles(m):
        lefts, rights = packings(m.left, m.rows, tiled), packings(m.right, m.columns, tiled)
        for left, right in combinations(lefts, rights):
            plan = Plan(m, replace(tiled, pack_left=left, pack_right=right))
            outermost = m.reduction.axes.members[0].size if m.reduction.axes.members else 1
            if _is_streamed(plan) and outermost % STREAMS == 0 and not m.product.phased:
                plan = Plan(m.in_streams(STREAMS), replace(plan.schedule, streams=STREAMS))
            yield _blocked(plan, UNLIMITED, UNLIMITED, _reduction_limits(plan)[0])


def _is_streamed(plan: Plan) -> bool:
    """Whether tiles read a few long rows of the right matrix side by side, where they lie."""
    m, target = plan.matrices, plan.matrices.product.target
    stride = max(map(m.right.stride, m.reduction.variables[-2:])) * m.product.element.size
    is_distant = stride >= 8 * target.line_bytes and m.right.bytes > target.l1_bytes
    return plan.streams_right and is_distant and not (plan.tile.is_inner or plan.stage)


def _reduction_limits(plan: Plan) -> tuple[int, ...]:
    """The lengths to try for a block of k, the likeliest first."""
    m, target = plan.matrices, plan.matrices.product.target
    if plan.tile.is_inner:
        return (4096,)
    if _is_streamed(plan):
        return (STREAMS if plan.schedule.streams > 1 else MOST_ROWS,)
    # Short blocks are wide, which suits a large operand that few rows use.
    limits = (256, 1024, 512, 128) if m.right.bytes > 2 * target.l2_bytes else (1024, 256)
    limits = (2048, 1024) if m.right.is_packed else limits
    return tuple(dict.fromkeys(min(limit, max(m.reduction.size, 32)) for limit in limits))


def _blocked(plan: Plan, most_rows: int, most_columns: int, most_steps: int) -> Plan:
    """The largest blocks within these limits that stay in the L2 cache, and fit the stack.

    The right block may take half of either; the left block and the sums a sixth each.
    """
    m, tile = plan.matrices, plan.tile
    size, products = m.product.total.size, len(m.product.fusion.anchors)
    room, stack = (
        min(m.product.target.l2_bytes, KERNEL_STACK_BYTES) // size,
        KERNEL_STACK_BYTES // size,
    )
    wide, narrow = room // 2, min(room * 5 // 16, stack * 5 // 16 // (products + 1))
    most_steps = min(most_steps, wide // products // tile.columns, narrow // tile.rows)
    steps = plan.cut_reduction(max(most_steps, 1)).size
    # With one block of k, each product keeps its own right block. Otherwise they take turns.
    wide //= products if steps >= m.reduction.size else 1
    columns = plan.cut_columns(min(most_columns, wide // steps, narrow // MOST_ROWS - 32)).size
    widest = max(round_up(columns, tile.columns), steps * (plan.left is not Packing.NONE))
    rows = plan.cut_rows(min(most_rows, narrow // (widest + 2 * plan.lanes))).size
    return Plan(m, replace(plan.schedule, block=(rows, columns, steps)))


def _refinements(draft: Plan, like: Tiled | None) -> Iterator[Plan]:
    """Smaller blocks make more tasks. Where they are still few, the reduction is split too."""
    m, tile = draft.matrices, draft.tile
    most_parts = m.product.target.l2_bytes // (count_of(m.product.op.result) * m.product.total.size)
    for most_steps in like.block[2:] if like else _reduction_limits(draft):
        largest = _blocked(draft, UNLIMITED, UNLIMITED, most_steps)
        widths = {max(largest.columns.size >> k, tile.columns) for k in range(4)}
        heights = {min(4 * tile.rows, m.rows.size), m.rows.size}
        for width, height in combinations(sorted(widths), sorted(heights)):
            plan = _blocked(draft, height, width, most_steps)
            parts = min(most_parts, MANY_THREADS // plan.tasks, plan.reduction.blocks)
            has_order = min(plan.rows.blocks, plan.columns.blocks) > 1
            for split in [like.split] if like else {1, max(parts, 1)}:
                for outer in [Along.COLUMNS] + [Along.ROWS] * has_order:
                    yield Plan(m, replace(plan.schedule, split=split, outer=outer))


def finished(estimates: Sequence[Estimate]) -> Tiled:
    """Takes the best for this machine, and adds what no estimate weighs, such as prefetches."""
    estimate = min(estimates, key=lambda each: each.cycles(max(each.target.cores, FEW_THREADS)))
    plan, m = estimate.plan, estimate.matrices
    packs = plan.right is not Packing.NONE and not plan.tile.is_inner
    stores_once = plan.parts == 1 and m.result.stride(m.columns.innermost) == 1
    return replace(
        plan.schedule,
        split=plan.parts,
        store=Along.ROWS if estimate.stores_along_rows else Along.COLUMNS,
        threads=estimate.is_worth_threads,
        skip_masked=_has_cheap_mask(plan),
        # With smaller blocks, the test is dear beside the products that it could save.
        skip_zeros=can_skip_zeros(plan)
        and (m.rows.size == m.reduction.size or plan.stage is not None)
        and plan.reduction.size >= 128
        and plan.columns.size >= 32,
        prefetch_right=estimate.prefetches_right,
        prefetch_results=(packs or m.right.is_packed)
        and stores_once
        and not plan.stage
        and bytes_of(m.product.op.result) >= m.product.target.l2_bytes // 4,
    )


def _has_cheap_mask(plan: Plan) -> bool:
    """A mask as large as the result is left alone: it is data, and rarely clears a tile."""
    if (mask := Mask.of(plan)) is None:
        return False
    m = plan.matrices
    _, at, _ = m.product.result(m.batch.moves + m.rows.moves + m.columns.moves)
    reading, count = Matrix(m.product, hlo.Read(mask.predicate, at)), count_of(m.product.op.result)
    is_cheap = 3 * reading.scalar_cost <= m.reduction.size
    return is_cheap and all(count_of(value) < count for value, _ in reading.loads)
