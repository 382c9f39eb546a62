"""XLA compiles both exports of each benchmark, on smaller arrays, and gives the same results."""

from pathlib import Path
from runpy import run_path

import jax
import numpy as np
import pytest
from exporting import exported, on_xla

WORKLOADS = run_path(str(Path(__file__).parents[3] / "benchmarks/workloads.py"))["WORKLOADS"]

LONGEST = {"lstm": 512, "rms_norm_rotary_bf16": 128, "transformer_12_layers": 1024}
"""Dimensions are cut to 48, except where the code spells out a larger size."""


@pytest.mark.parametrize(("number", "name"), [*enumerate(WORKLOADS)], ids=[*WORKLOADS])
def test_xla_gives_the_originals_results(number, name):
    function, arguments = WORKLOADS[name].build(np.random.default_rng(0))
    longest = LONGEST.get(name, 48)
    arguments = [np.asarray(x)[(slice(longest),) * np.ndim(x)] for x in arguments]
    arguments = [x % longest if x.dtype == np.int32 else x for x in arguments]
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    expected, source = on_xla(lowered.as_text(), *arguments), ("hlo", "stablehlo")[number % 2]
    for form in "hlo", "stablehlo":
        results = on_xla(exported(lowered.as_text(source), form, "simplified"), *arguments)
        for got, want in zip(results, expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            error, size = (
                np.linalg.norm(x.ravel()) for x in (np.float64(got) - want, np.float64(want))
            )
            assert error <= WORKLOADS[name].tolerance * size, form
