"""Random programs agree with XLA:CPU, which finds a fault that the interpreter shares."""

from contextlib import closing
from random import Random

import numpy as np
import pytest
from differential.configurations import check, gaps_of_xla
from differential.xla import RefusedError, Xla

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.tools.generator import generate

NEGATE = "HloModule m\nENTRY e { x = f32[] parameter(0)  ROOT y = f32[] negate(x) }"


@pytest.fixture(scope="module")
def xla():
    with closing(Xla()) as xla:
        yield xla


def program(seed):
    return generate(Random(seed), 60, gaps=gaps_of_xla())


def scatters_in(module):
    return [op for op in module.walk() if isinstance(op, hlo.ScatterOp)]


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_xla(seed, xla):
    check(program(seed), "cpu", seed, xla)


def test_only_xla_finds_a_fault_that_all_our_platforms_share(xla, monkeypatch):
    def clamping_scatters(module, compile=xhlo.compile, **options):
        module = module.clone()
        for op in scatters_in(module):
            k = len(op.results)
            op.operands[k] = Tensor(Builder.before(op), op.operands[k]).maximum(0).value
        return compile(module, **options)

    def hunt():
        for seed in range(300):
            if scatters_in(module := program(seed)):
                check(module, "cpu", seed, xla)

    monkeypatch.setattr(xhlo, "compile", clamping_scatters)
    # The comparison with the interpreter comes first, and has another message.
    with pytest.raises(AssertionError, match=r"against XLA: result \d+ differs"):
        hunt()


def test_an_error_or_a_crash_of_xla_is_a_refusal(xla):
    with pytest.raises(RefusedError, match="nonsense"):
        xla(NEGATE.replace("negate", "nonsense"), [np.float32(2)])
    xla.process.kill()
    with pytest.raises(RefusedError, match="ended with status -9"):
        xla(NEGATE, [np.float32(2)])
    assert xla(NEGATE, [np.float32(2)]) == [-2]
