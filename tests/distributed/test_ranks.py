"""Real MPI processes. They are slow to start, so each job checks many things."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from talking import SUM, mpiexec

ON_RANKS = Path(__file__).with_name("on_ranks.py")


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_agree_with_the_interpreter(ranks):
    job = mpiexec(ranks, sys.executable, ON_RANKS)
    assert job.returncode == 0, job.stderr
    failures = json.loads(job.stdout)
    assert "loop" in failures
    assert not any(failures.values()), "".join(failures.values())


def test_hlo_run(tmp_path):
    for rank in range(2):
        np.savez(tmp_path / f"in{rank}.npz", np.float32([rank + 1, 10]))
    (tmp_path / "sum.hlo").write_text(f"y = all-reduce(f32[2] parameter(0)), {SUM}")
    flags = "--inputs", "in{rank}.npz", "--save", "out{rank}.npy"
    job = mpiexec(2, "hlo-run", "sum.hlo", *flags, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert re.findall(r"rank (.): the results match", job.stdout) == ["0", "1"]
    assert [np.load(tmp_path / f"out{rank}.npy").tolist() for rank in range(2)] == [[3, 20]] * 2


FAILING = """
import xhlo
from mpi4py import MPI

def check(x):
    if MPI.COMM_WORLD.rank == 1:
        raise ValueError("the sensor is unplugged")
    return x

xhlo.register_custom_call("check", check)
function = xhlo.compile('''x = f32[] custom-call(f32[] parameter(0)), custom_call_target="check"
    y = all-reduce(x), {SUM}''', communicator=MPI.COMM_WORLD)
{ending}
"""


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("try: function(1.0)\nexcept ValueError: pass", "the sensor is unplugged"),
        ("function(1.0) if MPI.COMM_WORLD.rank == 0 else 1 / 0", "ZeroDivisionError"),
        (
            "try: function(*[1.0] * (1 + MPI.COMM_WORLD.rank))\nexcept xhlo.Error: pass",
            "rank 1: error: the function takes 1 arguments",
        ),
    ],
    ids=["in the program", "outside it", "with wrong arguments"],
)
def test_a_rank_that_fails_ends_the_job(ending, message):
    job = mpiexec(2, sys.executable, "-c", FAILING.format(SUM=SUM, ending=ending), timeout=90)
    assert job.returncode != 0 and message in job.stderr


ENDING = """
import os, sys, threading, time
from mpi4py import MPI
from xhlo import ArgumentError, compile

world = MPI.COMM_WORLD
rank, is_last = world.rank, world.rank == world.size - 1

def total(platform="cpu"):
    return compile("y = all-reduce(f32[] parameter(0)), {SUM}", platform, communicator=world)

{ending}
"""
GONE = "rank 1 has ended, and this rank still waits for it"


def run_ending(ending, ranks=2):
    return mpiexec(ranks, sys.executable, "-c", ENDING.format(SUM=SUM, ending=ending), timeout=90)


@pytest.mark.parametrize(
    ("ending", "messages"),
    [
        ("f = total(); sys.exit('no data') if rank else f(1.0)", ["no data", GONE]),
        ("f = total(); f(1.0); sys.exit(0) if rank else f(1.0)", [GONE]),
        ("f = total('interpreter'); rank or f(1.0)", [GONE]),
        ("total(); rank or total()", [GONE]),
        ("sys.exit('no data') if rank else total()", ["no data", GONE]),
        ("f = total(); (MPI.Finalize(), time.sleep(99)) if rank else f(1.0)", [GONE]),
        (
            "f = total(); rank and threading.Thread(target=lambda: 1 / 0).start()\n"
            "threading.Event().wait() if rank else f(1.0)",
            ["ZeroDivisionError"],
        ),
    ],
    ids=[
        "with a message",
        "with status 0",
        "by returning",
        "between compilations",
        "before the first",
        "by finalising",
        "from a thread",
    ],
)
def test_a_rank_that_leaves_early_ends_the_job(ending, messages):
    job = run_ending(ending)
    assert job.returncode != 0
    assert all(message in job.stderr for message in messages), job.stderr


def test_ranks_may_end_at_different_times():
    """Rank 2 is still in its last call when the others have gone, and no call is missed."""
    ending = """
import atexit, xhlo
xhlo.register_custom_call("linger", lambda x: (time.sleep(2 * is_last), x)[1])
time.sleep(1.5 * is_last)
f = compile('''x = all-reduce(f32[] parameter(0)), SUM
    y = f32[] custom-call(x), custom_call_target="linger"''', communicator=MPI.COMM_WORLD)
try: is_last and f()
except ArgumentError: pass
if not (child := os.fork()):
    atexit._run_exitfuncs()
    os._exit(0)
os.waitpid(child, 0)
assert f(1.0) == 3
try: f()
except ArgumentError: pass
MPI.Finalize() if rank == 1 else sys.exit(0)"""
    job = run_ending(ending.replace("SUM", SUM), ranks=3)
    assert (job.returncode, job.stderr) == (0, "")
