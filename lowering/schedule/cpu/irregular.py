"""Chooses the schedules of scans, scatters, sums of segments, sorts and top-k."""

from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.analysis.fusion import Fusion
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import (
    Divide,
    Method,
    Scan,
    Scatter,
    Segments,
    Select,
    Sort,
    is_exact_in_any_order,
)
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.lowering.cpu.scatter.updates import SHORTEST_VECTOR, Updates
from xhlo.lowering.cpu.sorting.top_k import GROUP
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.machine.target import Target
from xhlo.runtime.abi import KERNEL_STACK_BYTES

FEWEST_TASKS = 4
"""With fewer tasks to be had for free, it pays to do extra work so that threads can share it."""

MOST_PARTS = 64
"""Of a scan, and copies of a scatter's result. Those are combined one by one."""

FEWEST_IN_RUNS = 1 << 15
"""Index vectors. Fewer are applied too soon to be worth compiling a test of their order."""

LONG_SEGMENT = 64
"""Terms. Shorter sums overlap in the processor anyway, and gain nothing from lanes."""

SORT_WORK, FILTER_WORK = 200, 12
"""Operations for each record, to sort it and to test it against a threshold."""


def _work_of(fusion: Fusion) -> float:
    """The work of computing the anchor's inputs, or a scatter's updates."""
    op, ops = fusion.anchors[0], fusion.ops
    values = op.updates if isinstance(op, hlo.ScatterOp) else op.operands[: len(op.results)]
    shape = shape_of(values[0])
    return Footprint(shape, elements_at(values, shape), ops[: ops.index(op)]).work


def choose_scan(fusion: Fusion) -> Scan:
    op, target = fusion.anchor(hlo.ReduceWindowOp), fusion.target
    rows, length, columns = op.scan_shape
    tasks = target.tasks_for(_work_of(fusion) + 8 * count_of(op.results[0]))
    width = columns // ceil_div(min(tasks, FEWEST_TASKS), rows) // 32 * 32
    width = min(max(width, 2 * target.line_bytes), max(target.l1_bytes // 32, 1), columns)
    # With columns, each step of a block is a stream that the prefetchers have to follow.
    block = target.sum_block if columns == 1 else 8
    blocks, others = ceil_div(length, block), rows * ceil_div(columns, width)
    # The totals of a part's blocks add up one by one, with a rounding every time.
    parts = max(tasks // others if others < FEWEST_TASKS else 1, ceil_div(blocks, 1024))
    split = Split.of(blocks, min(parts, MOST_PARTS)).parts
    return Scan(block=block, columns=width, split=split, threads=tasks > 1)


def choose_scatter(fusion: Fusion) -> Scatter | None:
    op, target = fusion.anchor(hlo.ScatterOp), fusion.target
    if not all(map(count_of, op.operands)):
        return None
    updates, count, size = Updates(op), count_of(op.updates[0]), sum(map(bytes_of, op.results))
    tasks = target.tasks_for(_work_of(fusion) + count * (40 if updates.window == 1 else 4))
    if tasks == 1 or updates.batches >= FEWEST_TASKS:
        return Scatter(threads=tasks > 1)
    if op.unique_indices:
        return Scatter(divide=Divide.INDICES, split=tasks, threads=True)
    copies = min(
        tasks, MOST_PARTS, target.uncached_bytes // size, count // (8 * count_of(op.results[0]))
    )
    if copies > 1 and updates.batches == 1 and is_exact_in_any_order(op):
        return Scatter(divide=Divide.COPIES, split=copies, threads=True)
    # A narrower share of a window wastes what the prefetchers bring in.
    columns = updates.window * sum(e.size for e in updates.elements) // (16 * target.line_bytes)
    if columns >= FEWEST_TASKS and updates.has_columns:
        return Scatter(divide=Divide.COLUMNS, split=min(columns, 4096), threads=True)
    if updates.has_slabs and updates.window >= SHORTEST_VECTOR:
        # A slab is to stay in the L2 cache.
        slabs = min(max(size // (target.l2_bytes * 5 // 8 + 1), 8), 256)
        return Scatter(divide=Divide.SLABS, split=slabs, threads=True)
    # A sparse product gathers its terms. A plain histogram seldom repays the test of its order.
    gathers = any(isinstance(each, hlo.GatherOp) for each in fusion.ops)
    if gathers and updates.has_slabs and not updates.run and updates.vectors >= FEWEST_IN_RUNS:
        return Scatter(divide=Divide.RUNS, split=min(tasks, MOST_PARTS), threads=True)
    return Scatter(threads=True)


def choose_segments(fusion: Fusion) -> Segments:
    op, target = fusion.anchor(hlo.SegmentSumOp), fusion.target
    count, terms = shape_of(op.result)[0], shape_of(op.terms)[0]
    width, register = count_of(op.result) // count, target.vector_bits // element_of(op.terms).bits
    if width > 1:
        lanes = min(power_of_two_above(width), 8 * register, 64)
    else:
        lanes = min(register, 64) if terms >= LONG_SEGMENT * count else 1
    tasks = target.tasks_for(_work_of(fusion) + 32 * (terms + count))
    return Segments(lanes=lanes, block=ceil_div(count, tasks), threads=tasks > 1)


def choose_sort(fusion: Fusion) -> Sort:
    rows, target = SortedRows.of(fusion), fusion.target
    # Each record that comes in costs a select for every value that a lane holds.
    fields = len(rows.elements) + len(rows.order.keys or rows.elements)
    if rows.kept * fields <= 32 and (rows.count >= 4 or rows.length <= 4):
        work = rows.count * rows.length * rows.kept * 2 * fields
        return Sort(method=Method.INSERTION, threads=target.tasks_for(work) > 1)
    longest = _longest_run(rows, target)
    piece = min(power_of_two_below(longest), 1 << 15) if rows.length > longest else None
    method = _method(rows, rows.length, target)
    return Sort(
        method=Method.RADIX if piece and method is Method.RANK else method,
        digit_bits=_digit_bits(rows.length),
        piece=piece,
        threads=target.tasks_for(rows.count * rows.length * SORT_WORK) > 1,
    )


def choose_top_k(fusion: Fusion) -> Select | Sort:
    rows, target = SortedRows.of(fusion), fusion.target
    buffer = (ceil_div(2 * rows.kept, GROUP) + 2) * GROUP
    if 2 * buffer > min(rows.length, _longest_run(rows, target)):
        return choose_sort(fusion)
    tasks = target.tasks_for(rows.count * rows.length * FILTER_WORK)
    # A few long rows are cut into parts, each so long that its sorts do not show.
    split = max(min(min(tasks, 16) // rows.count, rows.length // (1024 * buffer)), 1)
    method, bits = _method(rows, buffer, target), _digit_bits(buffer)
    return Select(buffer=buffer, method=method, digit_bits=bits, split=split, threads=tasks > 1)


def _longest_run(rows: SortedRows, target: Target) -> int:
    """The records that one thread sorts at once. It holds them twice over, with a label each."""
    room = min(2 * target.l2_bytes, KERNEL_STACK_BYTES) * 7 // 8
    return max(room // (2 * sum(element.size for element in rows.elements) + 2), 2)


def _method(rows: SortedRows, count: int, target: Target) -> Method:
    """Comparing each record with eight vectors of keys costs as much as a pass of a radix sort."""
    if not (keys := rows.order.keys):
        return Method.MERGE
    passes = sum(ceil_div(key.bits, 8) for key in keys)
    vectors = count * sum(key.integer.bits for key in keys) / target.vector_bits
    return Method.RANK if vectors <= 8 * passes else Method.RADIX


def _digit_bits(count: int) -> int:
    """A pass clears and sums a counter for each value of a digit, too many for few records."""
    return 11 if count >= 1024 else 8
