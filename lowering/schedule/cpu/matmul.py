"""Chooses the `tiled` schedule of a dot or a convolution: the one with the fewest estimated cycles.

First come the register tile and the packing, each with a likely blocking, and then the blocks for
the best of those. How sums are grouped must not depend on the number of cores, so that is chosen to
suit few and many. The other blocks suit this machine.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product as combinations

from xhlo.analysis.contraction import Group, suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along, Packing, Side, Tiled
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below, round_up
from xhlo.lowering.cpu.matmul.masks import Mask
from xhlo.lowering.cpu.matmul.matrices import Matrices, Matrix
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.zeros import can_skip_zeros
from xhlo.lowering.schedule.cpu.altered import altered
from xhlo.lowering.schedule.cpu.estimate import Estimate
from xhlo.lowering.vector.memory import WIDEST_STRIDE
from xhlo.runtime.abi import KERNEL_STACK_BYTES

MOST_ROWS = 8
"""In a tile, and that are streamed side by side. Each takes a register and a way of the cache."""

STREAMS = 4
"""So many long streams come from memory at full speed, and one at two thirds of it."""

FEW_THREADS, MANY_THREADS, MANY_THREADS_WEIGHT = 2, 48, 0.12
"""Twice the speed on many threads is worth 8% on few."""

MOST_REPEATED_WORK = 24
"""Instructions for an element. A producer that packing would repeat for more is computed first."""

CLOSE, FAR = 1.1, 1.2
"""Ratios of cycles. Other blocks seldom make up for the first, and hardly ever for the second."""

UNLIMITED = 1 << 30


def choose_tiled(fusion: Fusion) -> Tiled | None:
    if not suits_tiles(op := fusion.anchor(hlo.ProductOp)):
        return None
    product = Product(fusion)
    fields = _fields(product)
    search = _Search(Product(fusion, (), fields) if fields > 1 else product)
    if (side := search.repeated_side()) is not None:
        found = _Search(Product(fusion, [op.operands[side]], fields)).best
        return altered(finished(found), precompute_lhs=side == 0, precompute_rhs=side == 1)
    if search.first.is_worth_threads and isinstance(op, hlo.ConvolutionOp):
        product = Product(fusion, [op.lhs], fields)
        if product.padding and (padded := _Search(product)).beats(search):
            return altered(finished(padded.best), precompute_lhs=True)
    return finished(search.best)


def choose_like(fusion: Fusion, like: Tiled) -> Tiled:
    """The best schedule with another's blocks and parts of k, which group the sums."""
    best = finished(_Search(Product.under(fusion, like), like).best)
    return altered(best, precompute_lhs=like.precompute_lhs, precompute_rhs=like.precompute_rhs)


class _Search:
    """Ranks the drafts of a product at once, and tries their blocks only if asked."""

    def __init__(self, product: Product, like: Tiled | None = None) -> None:
        matrices, self.like = Matrices.of(product), like
        fitting = fitting_panels([matrices, matrices.transposed()])
        plans = fitting or (plan for view in views(matrices) for plan in drafts(view))
        self.ranked = by_cycles(plans)
        self.first = self.ranked[0]

    @cached_property
    def best(self) -> list[Estimate]:
        """The plans with the best grouping of the sums."""
        if not (self.like or self.first.is_worth_threads):
            return [self.first]
        alike: dict[Hashable, list[Estimate]] = defaultdict(list)
        for orders in (orders for whole in self._leaders() for orders in self._smaller(whole)):
            alike[orders[0].plan.grouping] += orders
        return min(alike.values(), key=_score) if len(alike) > 1 else alike.popitem()[1]

    def _leaders(self) -> Iterator[Estimate]:
        """The largest blocks of the best two drafts, for the best two lengths of a block of k."""
        by_steps: dict[int, list[Estimate]] = defaultdict(list)
        for draft in self.ranked[:2]:
            plan, is_close = draft.plan, draft.cycles() < CLOSE * self.first.cycles()
            limits = self.like.block[2:] if self.like else _reduction_limits(plan)
            for steps in limits if is_close else ():
                is_draft = not self.like and steps == limits[0]
                whole = draft if is_draft else Estimate(_largest(plan, steps))
                by_steps[whole.plan.reduction.size].append(whole)
        least = {steps: min(map(Estimate.cycles, each)) for steps, each in by_steps.items()}
        bar = min([*sorted(least.values())[1:2], CLOSE * min(least.values())])
        return (whole for steps in least if least[steps] <= bar for whole in by_steps[steps])

    def _smaller(self, whole: Estimate) -> Iterator[list[Estimate]]:
        """Smaller blocks make more tasks. Where they are still few, the reduction is split too."""
        m, tile, steps = whole.matrices, whole.plan.tile, whole.plan.schedule.block[2]
        sums = count_of(m.product.op.result) * m.product.total.size
        most_parts = min(whole.target.l2_bytes // sums, whole.plan.reduction.blocks)
        widths = {max(whole.plan.columns.size >> k, tile.columns) for k in range(4)}
        heights = {min(4 * tile.rows, m.rows.size), m.rows.size}
        sizes = combinations(sorted(widths), sorted(heights))
        blocks = dict.fromkeys(_block(whole.plan, height, width, steps) for width, height in sizes)
        for block in blocks:
            is_whole = block == whole.plan.schedule.block
            plan = whole.plan if is_whole else Plan(m, altered(whole.plan.schedule, block=block))
            parts = max(min(most_parts, MANY_THREADS // plan.tasks), 1)
            for split in [self.like.split] if self.like else {1, parts}:
                shared = plan if split == 1 else Plan(m, altered(plan.schedule, split=split))
                yield (whole if shared is whole.plan else Estimate(shared, whole)).in_each_order()

    def beats(self, other: _Search) -> bool:
        """Whether its best plans are better. The drafts tell that, unless they are close."""
        ratio = self.first.cycles() / other.first.cycles()
        return _score(self.best) < _score(other.best) if 1 / FAR < ratio < FAR else ratio < 1

    def repeated_side(self) -> int | None:
        """The operand, if any, whose producers would run again for too many blocks of columns."""
        fusion, op = self.first.matrices.product.fusion, self.first.matrices.product.op
        if not any(map(fusion.computes, op.operands)):
            return None
        # All that may change a sum is decided without the number of cores.
        plan = min(self.best, key=lambda each: _score([each])).plan
        side, work = plan.matrices.left_side, plan.matrices.left.work * (plan.columns.blocks - 1)
        is_repeated = plan.left is not Packing.NONE and work > MOST_REPEATED_WORK
        return side if is_repeated and fusion.computes(op.operands[side]) else None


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
                yield altered(full, registers=(most - 1, vectors))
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
            return matrix.cost(group, lanes) / min(run, lanes)

        if matrix.is_packed or (matrix is m.left and m.is_shared):
            return (Packing.NONE,)
        is_along = tiled.vectors is Along.K or cost(m.reduction) < cost(free)
        return Packing.NONE, Packing.ALONG_K if is_along else Packing.ACROSS_K

    # Each tile would wait again for what is far apart, so with many rows that cannot win.
    is_scattered = _is_distant(m) or m.right.stride(m.columns.innermost) > WIDEST_STRIDE
    must_pack = m.rows.size > 4 * MOST_ROWS and is_scattered and not m.right.is_packed
    for tiled in _register_tiles(m):
        lefts, rights = packings(m.left, m.rows, tiled), packings(m.right, m.columns, tiled)
        for left, right in combinations(lefts, rights):
            is_in_place = right is Packing.NONE and tiled.vectors is Along.COLUMNS
            if is_in_place and must_pack:
                continue
            plan = Plan(m, altered(tiled, pack_left=left, pack_right=right))
            outermost = m.reduction.axes.members[0].size if m.reduction.axes.members else 1
            if _is_streamed(plan) and outermost % STREAMS == 0 and not m.product.phased:
                plan = Plan(m.in_streams(STREAMS), altered(plan.schedule, streams=STREAMS))
            yield _largest(plan, _reduction_limits(plan)[0])


def _is_distant(m: Matrices) -> bool:
    """Whether the right matrix is large, and its steps of k lie far apart."""
    strides = (m.right.stride(loop[-1]) for loop in m.reduction.loops[-2:] if loop)
    gap, target = max(strides, default=0) * m.product.element.size, m.product.target
    return gap >= 8 * target.line_bytes and m.right.bytes > target.l1_bytes


def _is_streamed(plan: Plan) -> bool:
    """Whether tiles read a few long rows of the right matrix side by side, where they lie."""
    is_outer = not (plan.tile.is_inner or plan.stage)
    return plan.streams_right and is_outer and _is_distant(plan.matrices)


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


def _largest(plan: Plan, most_steps: int) -> Plan:
    block = _block(plan, UNLIMITED, UNLIMITED, most_steps)
    return Plan(plan.matrices, altered(plan.schedule, block=block))


def _block(plan: Plan, most_rows: int, most_columns: int, most_steps: int) -> Dims:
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
    return rows, columns, steps


def finished(estimates: Sequence[Estimate]) -> Tiled:
    """Takes the best for this machine, and adds what no estimate weighs, such as prefetches."""
    estimate = min(estimates, key=lambda each: each.cycles(max(each.target.cores, FEW_THREADS)))
    plan, m = estimate.plan, estimate.matrices
    packs = plan.right is not Packing.NONE and not plan.tile.is_inner
    stores_once = plan.parts == 1 and m.result.stride(m.columns.innermost) == 1
    return altered(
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
