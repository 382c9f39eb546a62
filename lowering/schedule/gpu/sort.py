"""Chooses between merge sort and radix sort, their tiles, and the groups of a top-k."""

import math
from collections.abc import Sequence
from dataclasses import replace

from xhlo.analysis.fusion import Fusion
from xhlo.dialects.hlo.schedules.gpu import MergeSort, RadixSort
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.dialects.types.elements import Element
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.nvptx.grid import BLOCK
from xhlo.lowering.nvptx.sorting.digits import Items
from xhlo.lowering.nvptx.sorting.items import groups_in, item_elements
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import WARP_SIZE

MOST_HELD = 17
"""On an H200, 16,384 rows of 1,024 took 0.40 ms with 7, 0.30 ms with 11 and 0.25 ms with 17."""

SHORT_ROW = 2048

MOST_RANKED = 16
"""Items for a thread of a radix sort. Each takes a register for its rank, besides its own."""


def choose_sort(fusion: Fusion) -> MergeSort | RadixSort:
    rows = SortedRows.of(fusion)
    merge = choose_items(rows.count, rows.length, rows.kept, item_elements(rows), fusion.target)
    doublings = (ceil_div(rows.length, merge.team * merge.held) - 1).bit_length()
    if not doublings or merge.group > 1 or not Items.suit(rows):
        return merge
    items, bits = Items(fusion), RadixSort.digit_bits
    # A digit takes three launches, and a merge two. Their trips through memory are about as 3 to 2.
    if 3 * sum(items.digits(bits)) > 2 * (doublings + 2):
        return merge
    threads = 1 << bits
    # Each digit has a counter for each warp, and its place in the row.
    room = fusion.target.gpu_shared_bytes // threads - 4 * (threads // WARP_SIZE + 2)
    held = min(room // sum(element.size for element in items.elements), MOST_RANKED)
    if held < MOST_RANKED // 2:
        return merge
    # Tiles are even, and smaller where they would leave multiprocessors idle.
    tiles = max(ceil_div(rows.length, held * threads), fusion.target.gpu_processors // rows.count)
    return RadixSort(held=max(ceil_div(rows.length, tiles * threads), MOST_RANKED // 4))


def choose_items(
    rows: int, length: int, kept: int, elements: Sequence[Element], target: Target
) -> MergeSort:
    group = min(power_of_two_below(math.isqrt(length // kept)), 64)
    # A few short rows are sorted before two more kernels would have started.
    is_brief = length <= SHORT_ROW and rows * length < 32 * target.gpu_launch
    if group >= 4 and not is_brief:
        finalists = kept * ceil_div(length, groups_in(length, group))
        return replace(_tiles(rows, finalists, elements, target), group=group)
    return _tiles(rows, length, elements, target)


def _tiles(rows: int, length: int, elements: Sequence[Element], target: Target) -> MergeSort:
    room = target.gpu_shared_bytes // (MOST_HELD * sum(element.size for element in elements))
    largest = min(power_of_two_below(room), BLOCK)
    team = min(power_of_two_above(ceil_div(length, MOST_HELD)), largest)
    threads = min(largest, max(team * power_of_two_above(rows), WARP_SIZE))
    held = min(ceil_div(length, team) | 1, MOST_HELD)
    return MergeSort(team=team, held=held, teams=max(threads // team, 1))
