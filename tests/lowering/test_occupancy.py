"""The arena's search for room, against a grid of all bytes at all times."""

import numpy as np

from xhlo.lowering.buffers.occupancy import Occupancy


def test_the_lowest_free_offset_is_found():
    rng = np.random.default_rng(0)
    for duration in 1, 7, 32, 100:
        occupancy, grid = Occupancy(duration), np.zeros((duration, 1500), bool)
        for _ in range(150):
            start, size = int(rng.integers(duration)), int(rng.integers(10))
            life = range(start, min(start + int(rng.geometric(0.1)), duration))
            busy = grid[life].any(axis=0)
            offset = next(k for k in range(len(busy)) if not busy[k : k + size].any())
            assert occupancy.find(size, life) == offset
            occupancy.take(offset, size, life)
            grid[life, offset : offset + size] = True
