"""A scatter that threads share if its indices turn out to ascend, as a sparse matrix's rows do.

Tasks then meet only where the index changes, so no two update one element. Otherwise the first
task does it all.
"""

from collections.abc import Callable

from xhlo.dialects.hlo.schedules.cpu import Scatter
from xhlo.dialects.index import Expr
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.scatter.updates import STAGED, Updates, Writer
from xhlo.lowering.cpu.spread import least, piece_of, spread
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Stop
from xhlo.lowering.scalar.values import Scalar, Scalars, where


def scatter_by_runs(fusion: FusionLowering, updates: Updates, schedule: Scatter) -> Tensors:
    count, size = updates.vectors, updates.part_size(schedule.split)
    parts, firsts = ceil_div(count, size), [fusion.materialize(x) for x in updates.op.inputs]
    (ascends,) = _test_order(Kernel(fusion, "order"), updates, size, schedule.threads)

    kernel = Kernel(fusion)
    results = Records(kernel, list(map(kernel.output_like, updates.op.results, firsts)))

    def next_change(first: Scalar, limit: Scalar) -> Scalar:
        """The first index vector from `first` on that starts a run, or else `limit`."""

        def continues(state: Scalars) -> Scalar:
            i = kernel.bound(state[0].minimum(count - 1).maximum(1), 1, count - 1)
            is_same = kernel.integer(updates.row(kernel, i) - updates.row(kernel, i - 1)).eq(0)
            return is_same & (state[0] > 0) & (state[0] < limit)

        return kernel.repeat([first], continues, lambda state: [state[0] + 1])[0]

    with spread(kernel, [parts], schedule.threads) as (part,):
        end = kernel.integer(Expr(count))
        first = kernel.integer(part * size).cast(end.element)
        following = first + (end - first).minimum(size)

        def shared() -> Scalars:
            start = next_change(first, following)
            return start, next_change(following, where(start < following, end, following))

        is_sorted = _all(kernel, parts, lambda k: kernel[ascends, (k,)])
        start, stop = kernel.choose(
            is_sorted, shared, lambda: [first, where(first > 0, first, end)]
        )
        span = kernel.bound(start, 0, count), kernel.bound(stop - start, 0, count)
        Writer(updates, results, has_runs=is_sorted).apply_span(*span)
    return kernel.launch()


def _test_order(kernel: Kernel, updates: Updates, size: int, threads: bool) -> Tensors:
    """For each part, whether it ascends up to the next. The test ends at a block that does not."""
    pairs, parts = updates.vectors - 1, ceil_div(updates.vectors, size)
    with spread(kernel, [parts], threads) as (part,):
        length = least(kernel, *piece_of(pairs, size, part))

        def test_block(block: Expr, so_far: Scalars) -> Scalars:
            def ascends(k: Expr) -> Scalar:
                i = part * size + block * STAGED + k
                return kernel.integer(updates.row(kernel, i + 1) - updates.row(kernel, i)) >= 0

            steps = piece_of(length, STAGED, block)
            return kernel.choose(so_far[0], lambda: [_all(kernel, steps, ascends)], lambda: so_far)

        first = [kernel.constant(True, PRED)]
        kernel.store_new(
            kernel.fold((length + STAGED - 1) // STAGED, first, test_block), [parts], part
        )
    return kernel.launch()


def _all(kernel: Kernel, stop: Stop, holds: Callable[[Expr], Scalar]) -> Scalar:
    true = [kernel.constant(True, PRED)]
    return kernel.reduce(stop, true, true, lambda k: [holds(k)], lambda a, b: [a[0] & b[0]])[0]
