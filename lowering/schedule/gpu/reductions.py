"""Chooses how threads share reductions, the rows of a row fusion, and the lines of a scan."""

import math

from xdsl.ir import Operation

from xhlo.analysis.contraction import product_type
from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.monoids import accumulator_of, multiplies_floats
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.types.arrays import Dims, bytes_of, element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.lowering.nvptx.grid import BLOCK
from xhlo.lowering.nvptx.teams import SHARE, SMALLEST_BLOCK
from xhlo.lowering.schedule.gpu.access import (
    bundle_size,
    column_run,
    lanes_along,
    streams_among,
    wide_lanes,
)
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, SECTOR_BYTES, WARP_SIZE

LARGEST_BLOCK = 1024

HELD_BY_A_BLOCK, HELD_BY_A_THREAD = 32 << 10, 64
"""Elements that may stay in registers. A block has 65,536, and needs some for other things."""

SUMMED_ROWS, SUMMED_SHARE = 32, 8
"""Rows for a team, and elements of each for a thread, if a stage sums columns. On an H200 the
gradient of layer norm takes 9% less time with these than with 16 and 16."""


def choose_reduce(fusion: Fusion) -> gpu.RowReduce | gpu.ColumnReduce:
    footprint, (op, *_) = fusion.footprint(), fusion.anchors
    assert isinstance(op, hlo.IndexedOp)
    lanes, length = wide_lanes(x.value for x in footprint.loads), math.prod(op.reduction_shape)
    if (run := column_run(footprint)) > 1:
        return _by_columns(fusion, length, math.gcd(lanes, run), run)
    bundle = bundle_size(footprint)
    return _by_rows(fusion, length, lanes_along(footprint, length, lanes, bundle), bundle)


def choose_combine(fusion: Fusion, parts: int, lanes: int) -> gpu.RowReduce | gpu.ColumnReduce:
    """Schedules the kernel that folds the partial results of a split reduction."""
    count = math.prod(fusion.shape)
    lanes = 1 if _is_small(count * parts, fusion.target) else lanes
    if count >= WARP_SIZE:
        return _by_columns(fusion, parts, math.gcd(lanes, count), count)
    return _by_rows(fusion, parts, math.gcd(lanes, parts), 1)


def _is_small(elements: int, target: Target) -> bool:
    """Whether a kernel is bound by latency, and not by bandwidth."""
    return elements <= 4 * target.gpu_threads


def _parts(length: int, blocks: int, width: int, unit: int, target: Target) -> int:
    """Splits a reduction that would leave the GPU idle with so many blocks of `width` results."""
    wanted = 2 * target.gpu_threads // BLOCK
    if 2 * blocks > wanted or length * width <= target.gpu_launch:
        return 1
    return Split.of(length, wanted // blocks, unit).parts


def _team(rows: int, length: int, lanes: int, largest: int, share: int, target: Target) -> int:
    """Threads for each row. It exceeds `largest` only if the GPU would be idle otherwise."""
    vectors, share = power_of_two_above(length // lanes), share or max(SHARE, 4 * lanes)
    length -= length % lanes
    # Eight threads cover a cache line.
    size = min(max(power_of_two_above(ceil_div(length, share)), min(vectors, 8)), largest)
    while size < min(vectors, LARGEST_BLOCK) and 4 * rows * size < target.gpu_threads:
        size *= 2
    return size


def _by_rows(fusion: Fusion, length: int, lanes: int, bundle: int) -> gpu.RowReduce:
    rows, target = math.prod(fusion.shape) // bundle, fusion.target
    split = _parts(length, rows, 1, BLOCK * 2 * SHARE, target)
    team = BLOCK if split > 1 else _team(rows, length, lanes, BLOCK, 0, target)
    return gpu.RowReduce(team=team, lanes=lanes, bundle=bundle, split=split)


def _by_columns(fusion: Fusion, length: int, lanes: int, run: int) -> gpu.ColumnReduce:
    """`run` results in a row are neighbours in the input."""
    count, target = math.prod(fusion.shape), fusion.target
    size = sum(map(_accumulator_bytes, fusion.anchors))
    room = power_of_two_below(target.gpu_shared_bytes // size)
    threads = min(BLOCK, room)
    lanes = min(lanes, room // threads)
    # With few results, narrow tiles give more blocks and shorter loops.
    widest = 8 if _is_small(count * length, target) else WARP_SIZE
    width = min(widest, power_of_two_above(run // lanes))
    height = min(ceil_div(threads, width), power_of_two_above(ceil_div(length, 8)))
    width = min(threads // height, power_of_two_above(count // lanes))
    split = _parts(length, ceil_div(count // lanes, width), width * lanes, height * 8, target)
    # Few blocks share out their columns further, until a row of a tile is one sector.
    fewest = ceil_div(lanes * SECTOR_BYTES, width * BUFFER_ALIGNMENT) if split == 1 else lanes
    while lanes > fewest and 2 * count < width * lanes * target.gpu_processors:
        lanes //= 2
    return gpu.ColumnReduce(block=(height, width), lanes=lanes, split=split)


def _accumulator_bytes(op: Operation) -> int:
    if isinstance(op, hlo.ProductOp):
        return product_type(op).size
    exponent = 8 * multiplies_floats(op.regions[0])
    return sum(accumulator_of(element_of(result)).size + exponent for result in op.results)


def _row_lanes(fusion: Fusion) -> tuple[int, int]:
    """The lanes that suit all stages, and the number of large arrays that they read."""
    loaded = [fusion.resolve(x.value) for stage in fusion.stages for x in stage.by_rows.loads]
    return wide_lanes([*loaded, *fusion.outputs]), len(streams_among(loaded))


def _stage_lanes(fusion: Fusion, length: int, lanes: int) -> int:
    """For a row of `length` in any stage. A thread keeps its elements only if all stages agree."""

    def most(stage: RowStage) -> int:
        if stage.width == 1 and stage.reductions and stage.length == length:
            return 1 if stage.sums_columns else lanes_along(stage.by_rows, length, lanes)
        return 1 if stage.reductions or stage.width not in (1, length) else lanes

    return max(min(map(most, fusion.stages)), math.gcd(lanes, length))


def choose_team_rows(fusion: Fusion) -> gpu.TeamRows | None:
    stages, rows, target = fusion.stages, fusion.op.rows, fusion.target
    summing = [stage for stage in stages if stage.sums_columns]
    passed = sum(bytes_of(v) // rows for stage in stages if stage.width > 1 for v in stage.passed)
    room = target.gpu_shared_bytes * 5 // 6  # The rest is for the teams' folds.
    is_turned = any(stage.transpose for stage in stages)
    if is_turned or passed > room or any(stage.length != rows for stage in summing):
        return None
    lanes, streams = _row_lanes(fusion)
    turns, share = (SUMMED_ROWS, SUMMED_SHARE) if summing else (1, 0)
    length = max(stage.width * (1 if stage.sums_columns else stage.length) for stage in stages)
    count, lanes = ceil_div(rows, turns), _stage_lanes(fusion, length, lanes)
    team = _team(count, length, lanes, LARGEST_BLOCK, share, target)
    held = min(HELD_BY_A_BLOCK // team, HELD_BY_A_THREAD) // max(streams, 1)
    teams = min(power_of_two_below(room // max(passed, 1)), max(SMALLEST_BLOCK // team, 1))
    return gpu.TeamRows(team=team, teams=teams, held=min(held, 2 * SHARE), turns=turns)


def choose_stage(stage: RowStage, whole: Schedule) -> gpu.Stage:
    lanes, _ = _row_lanes(stage.whole)
    if stage.sums_columns or not stage.reductions:
        return gpu.Stage(lanes=_stage_lanes(stage.whole, stage.width, lanes))
    # Where neighbouring results are neighbours in the input, neighbouring threads take those.
    run = column_run(stage.by_rows)
    team = whole.team if isinstance(whole, gpu.TeamRows) else 1
    group = min(team, WARP_SIZE, power_of_two_above(ceil_div(stage.length, lanes)))
    group = ceil_div(group, power_of_two_above(run)) if stage.width > 1 else 1
    lanes = _stage_lanes(stage.whole, stage.length, lanes) if run == 1 else 1
    return gpu.Stage(lanes=lanes, group=group)


def choose_scan(fusion: Fusion) -> gpu.WarpScan:
    op = fusion.anchor(hlo.ReduceWindowOp)
    _, length, columns = shape = op.scan_shape
    lanes = math.gcd(wide_lanes(op.results), length) if columns == 1 else 1
    return choose_lines(shape, lanes, len(op.inputs), fusion.target)


def choose_lines(shape: Dims, lanes: int, arrays: int, target: Target) -> gpu.WarpScan:
    """Schedules a scan along the second of three dimensions."""
    outer, length, columns = shape
    vectors = power_of_two_above(length // lanes)
    share = min(ceil_div(SHARE, arrays * lanes), vectors)
    team = min(vectors, WARP_SIZE) if columns < WARP_SIZE else 1
    threads, steps = outer * columns * team, ceil_div(length, team * share * lanes)
    # A split reads the input twice and takes two more launches, each as long as six steps.
    is_idle = 16 * threads < target.gpu_threads and steps > max(target.gpu_launch * 12 >> 15, 1)
    split = Split.of(steps, target.gpu_threads // 2 // threads).parts if is_idle else 1
    return gpu.WarpScan(team=team, lanes=lanes, share=share, split=split)
