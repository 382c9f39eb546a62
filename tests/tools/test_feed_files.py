from pathlib import Path

import numpy as np
from talking import RUNNING_SUMS

ROWS = np.arange(60, dtype=np.float32).reshape(20, 3)


def test_feeds_are_files(command):
    Path("sums.hlo").write_text(RUNNING_SUMS)
    np.save("count.npy", np.int32(20))
    np.save("rows.npy", ROWS)
    np.save("few.npy", ROWS[:3])
    run = "hlo-run sums.hlo --inputs count.npy"
    assert command(f"{run} --infeed rows.npy --outfeed sums.npy --iterations 2").status == 0
    assert np.array_equal(np.load("sums.npy"), ROWS.cumsum(0))
    for flags, message in {
        "": "the program reads (f32[3]); give it --infeed FILE",
        "--infeed few.npy": "the infeed is empty",
        "--infeed count.npy": "the infeed takes (f32[3]), but the next array",
        "--infeed 2=rows.npy": "reads nothing from channel 2",
        "--infeed rows.npy --outfeed 1=sums.npy": "writes nothing to channel 1",
        "--infeed rows.npy --save few.npy --outfeed absent/sums.npy": "absent/sums.npy: error",
    }.items():
        status, _, error = command(f"{run} {flags}")
        assert status == 1 and message in error
    assert np.array_equal(np.load("few.npy"), ROWS[:3])
    assert "infeed needs a runtime" in command("hlo-compile sums.hlo -o sums.o").err
    command("hlo-opt sums.hlo --stage=buffers -o sums.mlir")
    assert "cannot be a C function" in command("hlo-compile sums.mlir -o sums.o").err
