"""Passes by name: ours, and those that other packages register with xDSL."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from xhlo.errors import ArgumentError

HOMES = {
    "hlo-accumulate-windows": "passes.accumulate",
    "hlo-arrange-rows": "passes.wide.arrange_rows",
    "hlo-choose-schedules": "lowering.schedule.choose",
    "hlo-combine-all-reduces": "passes.combine_all_reduces",
    "hlo-cse": "passes.simplify.cse",
    "hlo-dce": "passes.simplify.dce",
    "hlo-dissolve-fusions": "passes.dissolve_fusions",
    "hlo-expand-batch-norm": "passes.expand.batch_norm",
    "hlo-expand-bitcast": "passes.expand.bitcast",
    "hlo-expand-cholesky": "passes.expand.cholesky",
    "hlo-expand-custom-call-layouts": "passes.expand.custom_call_layouts",
    "hlo-expand-fft": "passes.expand.fft",
    "hlo-expand-rng": "passes.expand.rng",
    "hlo-expand-rng-bit-generator": "passes.expand.rng_bit_generator",
    "hlo-expand-select-and-scatter": "passes.expand.select_and_scatter",
    "hlo-expand-triangular-solve": "passes.expand.triangular_solve",
    "hlo-expose-masks": "passes.wide.expose_masks",
    "hlo-flatten-tuples": "passes.flatten_tuples",
    "hlo-fuse": "passes.fusion",
    "hlo-hoist-stacks": "passes.hoist_stacks",
    "hlo-inline": "passes.inline",
    "hlo-inline-late": "passes.repeats.late",
    "hlo-join-pieces": "passes.pieces",
    "hlo-lift-constants": "passes.lift_constants",
    "hlo-lower-collectives": "passes.lower_collectives",
    "hlo-lower-fusions": "lowering.kernel.lower_fusions",
    "hlo-map-loops": "passes.map_loops",
    "hlo-materialize-inits": "passes.materialize_inits",
    "hlo-merge-fusions": "passes.merge_fusions",
    "hlo-order-ops": "passes.order_ops",
    "hlo-outline-repeats": "passes.repeats.outline",
    "hlo-pack-weights": "lowering.schedule.pack_weights",
    "hlo-recompute-wide": "passes.wide.recompute",
    "hlo-restore-ops": "passes.restore",
    "hlo-schedule-loops": "lowering.schedule.cached_loops",
    "hlo-separate-windows": "passes.separate_windows",
    "hlo-simplify": "passes.simplify",
    "hlo-simplify-loops": "passes.simplify_loops",
    "hlo-split-fft": "passes.expand.split_fft",
    "hlo-widen-scatters": "passes.widen_scatters",
    "loop-assign-offsets": "lowering.buffers.assign_offsets",
    "loop-bufferize": "lowering.buffers.bufferize",
    "loop-expand-elements": "lowering.elemental.expand",
    "loop-expand-math": "lowering.math.expand",
    "loop-legalize-types": "lowering.math.narrow_floats",
    "loop-prefetch-rows": "lowering.cpu.prefetch",
    "loop-share-math": "lowering.math.share",
    "loop-unroll-rows": "lowering.vector.unroll_rows",
    "loop-vectorize": "lowering.vector.choose_lanes",
}
"""The module of each pass, so that a command loads only the passes that it runs."""


def passes_named(text: str) -> list[ModulePass]:
    """The passes of a list such as `a,b{option=1}`."""
    try:
        return [_find(spec.name).from_spec(spec) for spec in parse_pipeline(text)]
    except (ArgSpecParseError, ValueError) as error:
        raise ArgumentError(f"--passes: {error}") from None


def list_passes() -> list[str]:
    """A line for each pass. xDSL's own can be run too, but few of them apply to our dialects."""
    from xdsl.universe import XDSL_UNIVERSE

    names = sorted(_registered().keys() - XDSL_UNIVERSE.all_passes.keys())
    width = max(map(len, names))
    summaries = ((inspect.getdoc(_find(name)) or "").partition("\n")[0] for name in names)
    return [f"{name:{width}}  {summary}" for name, summary in zip(names, summaries, strict=True)]


def _find(name: str) -> type[ModulePass]:
    if name in HOMES:
        members = vars(import_module(f"xhlo.{HOMES[name]}")).values()
        passes = (x for x in members if isinstance(x, type) and issubclass(x, ModulePass))
        return next(each for each in passes if getattr(each, "name", "") == name)
    if name not in _registered():
        raise ArgumentError(f"there is no pass {name!r}; --list-passes names them")
    return _registered()[name]()


@cache
def _registered() -> Mapping[str, Callable[[], type[ModulePass]]]:
    from xdsl.universe import Universe

    return Universe.get_multiverse().all_passes
