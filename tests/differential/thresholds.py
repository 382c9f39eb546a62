"""Lowers the sizes from which skeletons use threads, blocks and tiles, so small programs do too."""

from contextlib import ExitStack, contextmanager
from unittest import mock

LOWERED = {
    "analysis.anchors": {"FEWEST_SUMMED_ROWS": 10, "SMALLEST_SUMMED": 0},
    "passes.fusion.rows": {"SMALLEST_SHARED": 0},
    "passes.map_loops": {"FEWEST_ELEMENTS": 2},
    "passes.expand.substitution": {"BLOCK_ROWS": 4},
    "lowering.buffers.rotation": {"SMALLEST_ROTATED": 1},
    "lowering.elemental.folder": {"SUM_BLOCK": 8},
    "lowering.kernel.kernel": {"LARGEST_TABLE": 4},
    "lowering.cpu.threads": {"SMALLEST_TASK": 40},
    "lowering.cpu.transposing": {"SMALLEST_INPUT": 0, "SHORTEST_JUMP": 3},
    "lowering.cpu.prefetch": {"SMALLEST_ARRAY": 0, "AHEAD_BYTES": 16},
    "lowering.cpu.rows": {"BLOCK_BYTES": 256, "SMALLEST_PREFETCHED": 0},
    "lowering.cpu.scan": {"BLOCK_ALONG": 16, "NARROWEST_TILE": 8},
    "lowering.cpu.scatter": {"COLUMN_BYTES": 16},
    "lowering.cpu.scatter.owners": {"CHUNK": 8},
    "lowering.cpu.sorting.runs": {"SCRATCH_BYTES": 600},
    "lowering.cpu.matmul.estimate": {"TASK": 0, "THREAD": 0, "SECOND_KERNEL": 0},
    "lowering.cpu.matmul.search": {"PACKED_BYTES": 2 << 10, "PANEL_BYTES": 8 << 10},
    "lowering.cpu.matmul.lookahead": {"SMALLEST_ARRAY": 0},
    "lowering.nvptx.loops": {"FEWEST_THREADS": 1},
    "lowering.nvptx.tiles": {"SMALLEST_NEST": 1},
    "lowering.nvptx.reductions": {"SHORTEST_SPLIT": 64},
    "lowering.nvptx.scan": {"LONGEST_WALK": 1},
    "lowering.nvptx.matmul.skeleton": {"FEWEST_PRODUCTS": 1, "SMALLEST_MATRIX": 4},
    "lowering.nvptx.matmul.tiled": {"SHORTEST_PART": 16},
    "lowering.nvptx.sorting.top_k": {"FEWEST_ITEMS": 0},
}


@contextmanager
def lowered_thresholds():
    with ExitStack() as patches:
        for module, values in LOWERED.items():
            patches.enter_context(mock.patch.multiple(f"xhlo.{module}", **values))
        yield
