"""Random programs agree with the interpreter, and a planted bug makes one disagree."""

from functools import partial
from random import Random

import numpy as np
import pytest
from differential.configurations import (
    CONFIGURATIONS,
    check,
    check_bounded,
    check_quantized,
    gaps_of,
    run,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo import movement
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.frontend.stablehlo.rules import integer_products
from xhlo.lowering.buffers.ownership import Ownership
from xhlo.lowering.elemental import folds
from xhlo.passes.bounded.padded import Padded
from xhlo.tools.generator import arguments_for, extremes, generate, state

QUICK = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def programs(configuration):
    rngs, sizes = st.randoms(use_true_random=True), st.sampled_from([600, 6000])
    return st.builds(generate, rngs, sizes, gaps=st.just(gaps_of(configuration)))


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@settings(QUICK, max_examples=4)
@given(data=st.data())
def test_agrees_with_the_interpreter(configuration, data):
    check(data.draw(programs(configuration)), configuration)


@pytest.mark.parametrize("configuration", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("check_kind", [check_bounded, check_quantized])
def test_other_types_agree_with_the_interpreter(check_kind, configuration):
    for seed in range(8):
        check_kind(Random(f"{configuration} {seed}"), configuration)


@pytest.mark.parametrize(
    ("check_kind", "bug"),
    [
        (check_bounded, (Padded, "is_true", lambda self, dimensions=None: None)),
        (check_quantized, (integer_products, "_pad_with", lambda convolution, zero: None)),
    ],
)
def test_finds_padding_of_the_wrong_value(check_kind, bug, monkeypatch):
    monkeypatch.setattr(*bug)
    monkeypatch.setitem(
        CONFIGURATIONS, "lowered", partial(run, platform="interpreter", passes="hlo-pad-bounded")
    )

    def hunt():
        for seed in range(300):
            check_kind(Random(seed), "lowered")

    with pytest.raises(AssertionError, match="differs"):
        hunt()


@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_wide_products_stay_finite(platform, monkeypatch):
    """Agreement alone would also pass a product that overflows on both platforms."""
    moves = [extremes.wide_product, extremes.running_product, extremes.segment_product]
    monkeypatch.setattr(state, "MOVES", moves)
    for seed in range(8):
        module = generate(Random(seed), 600)
        results = run(module, arguments_for(module, seed), platform=platform)
        assert all(np.isfinite(result).all() for result in results)


def _init_twice(op, at, emit, inits_at=folds.inits_at):
    inits = inits_at(op, at, emit)
    return emit.call(op.combiner, [*inits, *inits])


def _unpad_from_zero(at, operand, low, spacing, unpad=movement.unpad):
    return unpad(at, operand, [0] * len(low), spacing)


BUGS = {
    "a slice that ignores its start": (hlo.SliceOp, "source", lambda op, at: at),
    "an init value that counts twice": (folds, "inits_at", _init_twice),
    "a pad that ignores its low edge": (movement, "unpad", _unpad_from_zero),
    "a buffer that is reused too early": (
        Ownership,
        "is_free",
        lambda self, buffer, *_: buffer in self.holders,
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_finds_a_planted_bug(bug, monkeypatch):
    monkeypatch.setattr(*BUGS[bug])

    def hunt():
        for seed in range(300):
            check(generate(Random(seed), 60), "cpu", seed)

    with pytest.raises(AssertionError, match="differs"):
        hunt()


@settings(QUICK, max_examples=20)
@given(module=programs("cpu"))
def test_live_buffers_never_overlap(module):
    program = lower(module, resolve_target(platform="cpu"))
    ops = list(hlo.entry_of(module).walk())
    lives = []
    for alloc in ops:
        if isinstance(alloc, loop.AllocOp) and alloc.space == "arena" and bytes_of(alloc.result):
            users = [
                alloc.parent.find_ancestor_op_in_block(use.operation) for use in alloc.result.uses
            ]
            last = max(ops.index(op) for user in users for op in (user, *all_ops(user)))
            lives.append(
                (ops.index(alloc), last, alloc.offset, alloc.offset + bytes_of(alloc.result))
            )
    for k, (_, death, start, end) in enumerate(lives):
        assert end <= program.arena_bytes
        for birth, _, other_start, other_end in lives[k + 1 :]:
            assert death < birth or end <= other_start or other_end <= start
