"""What each rank of a test's job runs. Rank 0 prints the failures of all, by check, as JSON."""

import json
import os
import traceback
from functools import partial
from random import Random
from unittest import mock

import numpy as np
import pytest
import talking
from differential.configurations import check_on_ranks
from mpi4py import MPI
from with_jax import sharded_programs, training

import xhlo
from xhlo.passes import lower_collectives
from xhlo.runtime import capacity
from xhlo.runtime.mpi import steps
from xhlo.runtime.signature import leaves
from xhlo.tools.generator import generate

WORLD = MPI.COMM_WORLD


def agrees(program, platform, communicator=WORLD):
    text = program(size := communicator.size)
    function = xhlo.compile(text, platform, communicator=communicator)
    arguments = [talking.arguments_of(function.signature.parameters, k) for k in range(size)]
    outcomes = [function(*arguments[communicator.rank]) for _ in range(2)]
    expected = xhlo.compile(text, "interpreter", replicas=size)(*arguments)[communicator.rank]
    for results in outcomes:
        for k, (got, want) in enumerate(zip(leaves(results), leaves(expected), strict=True)):
            assert got.dtype == want.dtype
            np.testing.assert_array_equal(got.astype(complex), want.astype(complex), f"result {k}")


def long_messages():
    """With a small limit, they take the way of those that are too long for an int."""
    with mock.patch.object(steps, "LARGEST_COUNT", 50_000):
        agrees(talking.overlaps, "cpu")
        agrees(talking.loop, "cpu")


def large_groups():
    """With a small limit, they take the way of those that are folded in a loop."""
    text = f"""y = all-reduce(s32[5] parameter(0)),
        replica_groups={{{{3,0,1}},{{2}}}}, {talking.HORNER}"""
    with mock.patch.object(lower_collectives, "MOST_UNROLLED", 2):
        agrees(lambda _: text, "cpu")


def part_of_the_world():
    agrees(talking.movements, "cpu", WORLD.Split(WORLD.rank % (WORLD.size // 2), -WORLD.rank))


def effect_on_one_device():
    seen, last = [], WORLD.size - 1
    xhlo.register_custom_call("note", lambda x: seen.append(float(x)) or x)
    text = f"""HloModule m, num_partitions={WORLD.size}
        y = f32[] custom-call(f32[] parameter(0)), custom_call_target="note",
            custom_call_has_side_effect=true, sharding={{maximal device={last}}}"""
    assert xhlo.compile(text, communicator=WORLD)(float(WORLD.rank)) == last
    assert seen == [last] * (WORLD.rank == last)


def refusals():
    compile = partial(xhlo.compile, communicator=WORLD)
    with pytest.raises(xhlo.InvalidProgramError, match="ranks 0 and 1 hold different programs"):
        compile(f"y = f32[] constant({WORLD.rank})")
    with pytest.raises(xhlo.Error, match="nonsense" if WORLD.rank else "rank 1 failed: .*nonsense"):
        compile("y = f32[] nonsense()" if WORLD.rank else "y = f32[] constant(0)")
    with pytest.raises(
        xhlo.InvalidProgramError, match=f"8 devices .* there are {WORLD.size} ranks"
    ):
        compile(talking.partitions(8))
    with pytest.raises(xhlo.InvalidProgramError, match="different plans for their transfers"):
        compile(talking.overlaps(WORLD.size), "cuda-sim" if WORLD.rank else "cpu")


def random_programs():
    for seed in range(6):
        check_on_ranks(generate(Random(seed), 200, WORLD.size), "cpu", seed, WORLD)


def shared_cores():
    cores = WORLD.allgather(os.sched_getaffinity(0))
    assert capacity.thread_count() <= max(len(set().union(*cores)) // WORLD.size, 1)


def checks():
    for program in talking.PROGRAMS:
        yield program.__name__, partial(agrees, program, "cpu")
    if WORLD.size == 2:
        for program in talking.movements, talking.overlaps, talking.loop:
            yield f"{program.__name__} on cuda-sim", partial(agrees, program, "cuda-sim")
        yield "the interpreter on ranks", partial(agrees, talking.loop, "interpreter")
        yield from ((check.__name__, check) for check in (long_messages, refusals, training))
    else:
        yield from (
            (check.__name__, check) for check in (large_groups, part_of_the_world, sharded_programs)
        )
    for check in effect_on_one_device, random_programs, shared_cores:
        yield check.__name__, check


def failure_of(check):
    try:
        check()
    except (AssertionError, xhlo.Error, pytest.fail.Exception):
        return f"rank {WORLD.rank}: {traceback.format_exc()}"
    return ""


if __name__ == "__main__":
    failures = {name: "".join(WORLD.allgather(failure_of(check))) for name, check in checks()}
    if WORLD.rank == 0:
        print(json.dumps(failures))
