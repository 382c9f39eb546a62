"""The ways to run a program that must all agree with the interpreter."""

import os
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from platform import machine
from random import Random
from unittest import mock

import numpy as np
from differential.bounded_programs import generate_bounded
from differential.guarded import run_guarded
from differential.quantized_programs import generate_quantized
from machines import SMALL, OnMachinePass, pipeline_on
from schedules.drawing import pipeline_drawing
from xdsl.passes import ModulePass

import xhlo
from xhlo.dialects import context
from xhlo.driver.stages import passes_to
from xhlo.frontend import print_hlo, print_stablehlo
from xhlo.lowering.kernel.lower_fusions import LowerFusionsPass
from xhlo.passes.fusion import FusePass
from xhlo.pipelines import STAGES, pipeline
from xhlo.tools.checking.bounds import Bounds
from xhlo.tools.generator import arguments_for
from xhlo.tools.generator.gaps import ON_CUDA, Gap


def run(module, arguments, threads=2, **options):
    with mock.patch.dict(os.environ, XHLO_NUM_THREADS=str(threads)):
        return xhlo.compile(module, cache=False, **options)(*(array.copy() for array in arguments))


def unfused(module, arguments):
    passes = [FusePass(merge=False) if isinstance(step, FusePass) else step for step in pipeline()]
    return run(module, arguments, passes=passes)


@dataclass(frozen=True)
class GreedyFusePass(FusePass):
    """Recomputes much, and takes rows of any number."""

    def policy(self, target):
        return replace(super().policy(target), store_cost=300, fewest_rows=1, fewest_summed_rows=10)


def greedy(module, arguments, platform="cpu", **machine):
    passes = pipeline_on(platform, **machine)
    passes = [GreedyFusePass() if isinstance(step, FusePass) else step for step in passes]
    return run(module, arguments, platform=platform, passes=passes)


def on_machine(module, arguments, **machine):
    return run(module, arguments, passes=pipeline_on(**machine))


def any_schedules(module, arguments, platform="cpu"):
    passes = [OnMachinePass(SMALL), *pipeline_drawing(platform, Random(str(module)), [])]
    return run(module, arguments, platform=platform, passes=passes)


@dataclass(frozen=True)
class ReadBackPass(ModulePass):
    """Prints the IR, and goes on with what the parser makes of that."""

    name = "read-back"

    def apply(self, ctx, op):
        text = str(op)
        parsed = xhlo.parse(text, format="xhlo")
        assert str(parsed) == text
        op.body.detach_block(0)
        op.body.add_block(parsed.body.detach_block(0))


def after_each_pass(module, arguments):
    """The IR prints, parses back and verifies; while it is HLO, it also keeps its meaning."""
    changing, expected = module.clone(), run(module, arguments, platform="interpreter")
    for step in takewhile(lambda step: not isinstance(step, LowerFusionsPass), pipeline()):
        before = str(changing)
        step.apply(context(), changing)
        if str(changing) != before:
            require_equal(run(changing, arguments, platform="interpreter"), expected, step.name)
    stages = tuple(STAGES.values())
    passes = [
        each
        for step in pipeline()
        for each in (
            [step, ReadBackPass()] if isinstance(step, (*stages, LowerFusionsPass)) else [step]
        )
    ]
    return run(module, arguments, passes=passes)


def as_text(module, arguments):
    """Through HLO text, where control flow takes tuples; at the stage `fused` half of the time."""
    module = module.clone()
    if len(arguments) % 2:
        for step in passes_to("fused", module, "cpu"):
            step.apply(context(), module)
    return run(print_hlo(module), arguments)


CONFIGURATIONS = {
    "cpu": run,
    "one thread": partial(run, threads=1),
    "five threads": partial(run, threads=5),
    "unfused": unfused,
    "greedy": greedy,
    "as if large": partial(greedy, **SMALL),
    "as if large, guarded": partial(run_guarded, at_end=True, **SMALL),
    "any schedules": any_schedules,
    "avx512": partial(on_machine, vector_bits=512, vector_registers=32),
    "neon": partial(on_machine, vector_bits=128, vector_registers=32),
    "no fma": partial(run, cpu="x86-64-v2" if machine() == "x86_64" else None),
    "as text": as_text,
    "guard before": partial(run_guarded, at_end=False),
    "guard after": partial(run_guarded, at_end=True),
    "after each pass": after_each_pass,
    "cuda-sim": partial(run, platform="cuda-sim"),
    "cuda-sim, as if large": partial(greedy, platform="cuda-sim", **SMALL),
    "cuda-sim, any schedules": partial(any_schedules, platform="cuda-sim"),
}


def require_equal(results, expected, what):
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{what}: type of result {number}"
        )
        # Checked apart, so that a reduction does not drift from a wrong value to a rounding.
        assert not (fault := Bounds().fault(got, want)), (
            f"{what}: result {number} differs: {fault.text}"
        )
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero((got != want) & ((got == got) | (want == want)))
        assert not wrong.size, (
            f"{what}: result {number} differs in {wrong.size} of {want.size}, first at {wrong[0]}: "
            f"{got.flat[wrong[0]]}, expected {want.flat[wrong[0]]}"
        )


def gaps_of(configuration):
    return ON_CUDA if configuration.startswith("cuda") else frozenset()


def gaps_of_xla():
    return frozenset(Gap)


def check(module, configuration, seed=0, xla=None):
    """Compares compiled code with the interpreter, and then with `xla`, if one is given."""
    arguments = arguments_for(module, seed, subnormals=xla is None)
    expected = run(module, arguments, platform="interpreter")
    results = CONFIGURATIONS[configuration](module, arguments)
    require_equal(results, expected, configuration)
    if xla:
        require_equal(results, xla(print_stablehlo(module), arguments), "against XLA")


TAKING_TRUE_SIZES = [name for name in CONFIGURATIONS if "guard" not in name and name != "as text"]
"""The others call the padded code themselves."""


def check_bounded(rng, configuration, largest=600):
    """The interpreter works on arrays of their true sizes, and never sees `hlo-pad-bounded`."""
    module, arguments = generate_bounded(rng, largest, gaps_of(configuration))
    expected = run(module, arguments, platform="interpreter")
    require_equal(CONFIGURATIONS[configuration](module, arguments), expected, configuration)


def check_quantized(rng, configuration, largest=None):
    """The interpreter runs a twin in floats, which the importer never sees."""
    text, twin, arguments = generate_quantized(rng)
    expected = run(twin, arguments, platform="interpreter")
    results = CONFIGURATIONS[configuration](xhlo.parse(text), arguments)
    require_equal(results, expected, configuration)


def check_on_ranks(module, platform, seed, communicator):
    """Every rank makes this call, and compares its own results."""
    arguments = [tuple(arguments_for(module, seed + rank)) for rank in range(communicator.size)]
    expected = xhlo.compile(module, "interpreter", replicas=communicator.size)(*arguments)
    rank = communicator.rank
    results = run(module, arguments[rank], platform=platform, communicator=communicator)
    require_equal(results, expected[rank], f"rank {rank}")
