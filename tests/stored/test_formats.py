"""IR that a release printed still runs. Each folder is a format version, and is never edited.

The files of a folder are the stages of one program, on two platforms.
"""

from pathlib import Path

import numpy as np
import pytest

import xhlo

FILES = sorted(Path(__file__).parent.glob("*/*.mlir"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_stored_ir_runs(file):
    rng = np.random.default_rng(0)
    x = rng.permutation(128).reshape(8, 16).astype(np.float32) - 64
    w = rng.integers(-1, 2, (16, 16)).astype(np.float32)
    i = rng.integers(0, 16, 8, np.int32)
    h, scattered = x, w.copy()
    for _ in range(3):
        h = np.clip(h @ w, -2, 2)
    np.add.at(scattered, i, x)
    rows, top = h - h.max(1, keepdims=True), np.sort(x)[:, :-3:-1]

    platform = file.name.split(".")[0]
    results = xhlo.compile(file, platform)(x, w, i)
    np.testing.assert_equal(
        list(results), [rows, x.cumsum(1), scattered, np.sort(i), top, w.sum(0), w.T + 1]
    )
