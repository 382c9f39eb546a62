"""Passes by name: ours, XLA's names for them, and those that other packages register with xDSL."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from xhlo.dialects.plugins import multiverse
from xhlo.driver.xla_passes import COUNTERPARTS, REASONS
from xhlo.errors import ArgumentError

HOMES = {
    "hlo-accumulate-windows": "passes.accumulate",
    "hlo-online-softmax": "passes.wide.online_softmax",
    "hlo-arrange-rows": "passes.wide.arrange_rows",
    "hlo-choose-schedules": "lowering.schedule.choose",
    "hlo-combine-all-reduces": "passes.combine_all_reduces",
    "hlo-cse": "passes.simplify.cse",
    "hlo-dce": "passes.simplify.dce",
    "hlo-dissolve-fusions": "passes.dissolve_fusions",
    "hlo-expand-batch-norm": "passes.expand.batch_norm",
    "hlo-expand-bitcast": "passes.expand.bitcast",
    "hlo-expand-cholesky": "passes.expand.cholesky",
    "hlo-expand-lapack": "passes.expand.lapack",
    "hlo-expand-custom-call-layouts": "passes.expand.custom_call_layouts",
    "hlo-expand-fft": "passes.expand.fft",
    "hlo-expand-maps": "passes.expand.maps",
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
    "hlo-pad-bounded": "passes.bounded",
    "hlo-recompute-wide": "passes.wide.recompute",
    "hlo-refine-shapes": "frontend.shapes",
    "hlo-restore-ops": "passes.restore",
    "hlo-schedule-loops": "lowering.schedule.cached_loops",
    "hlo-separate-windows": "passes.separate_windows",
    "hlo-split-reductions": "passes.split_reductions",
    "hlo-winograd": "passes.expand.winograd",
    "hlo-simplify": "passes.simplify",
    "hlo-simplify-loops": "passes.simplify_loops",
    "hlo-split-fft": "passes.expand.split_fft",
    "hlo-widen-scatters": "passes.widen_scatters",
    "loop-assign-offsets": "lowering.buffers.assign_offsets",
    "loop-bufferize": "lowering.buffers.bufferize",
    "loop-expand-elements": "lowering.elemental.expand",
    "loop-expand-math": "lowering.math.expand",
    "loop-legalize-types": "lowering.math.narrow_floats",
    "loop-sink-loads": "lowering.vector.sink_loads",
    "loop-prefetch-rows": "lowering.cpu.prefetch",
    "loop-share-math": "lowering.math.share",
    "loop-unroll-rows": "lowering.vector.unroll_rows",
    "loop-vectorize": "lowering.vector.choose_lanes",
}
"""The module of each pass, so that a command loads only the passes that it runs."""

_NUMBER = r"-?\d[\d.eE+-]*+[\s,}]"
_PATH = rf'(?<==)(?!{_NUMBER})(?P<path>[\w-]*+[./][^\s,}}"\\]*+)'
_NESTING = r"\b(?:builtin\.module|func\.func|any)\(\s*+|\s*+\)"
_LOOSE = re.compile(rf'(?P<kept>"(?:[^"\\]|\\.)*+")|{_PATH}|\s*+(?P<comma>,)\s*+|{_NESTING}')
"""What `mlir-opt` takes and xDSL's parser does not: a path without quotes, spaces round a comma,
and `builtin.module(a,func.func(b))`. Every pass here works on the whole module."""


def passes_named(names: str | Iterable[str | ModulePass]) -> list[ModulePass]:
    """The passes of a list such as `a,b{option=1}`, or of several such lists and passes."""
    passes: list[ModulePass] = []
    for each in [names] if isinstance(names, str) or not hasattr(names, "__iter__") else names:
        if isinstance(each, str):
            passes += map(_made, _specs_in(each))
        elif isinstance(each, ModulePass):  # pyright: ignore[reportUnnecessaryIsInstance]
            passes.append(each)
        else:
            raise ArgumentError(f"a pass is a name or an instance of ModulePass, not {each!r}")
    return passes


def names_in(text: str) -> set[str]:
    """Our names for the passes of a list, leaving out those of XLA's that have no counterpart."""
    specs = (spec for spec in _specs_in(text) if spec.name not in REASONS)
    return {pass_class(spec.name).name for spec in specs}


def pass_class(name: str) -> type[ModulePass]:
    """`xdsl-cse` is xDSL's own pass, since `cse` is XLA's name for ours."""
    if name in HOMES:
        members = vars(import_module(f"xhlo.{HOMES[name]}")).values()
        passes = (x for x in members if isinstance(x, type) and issubclass(x, ModulePass))
        return next(each for each in passes if getattr(each, "name", "") == name)
    registered = multiverse().all_passes
    if found := registered.get(name) or registered.get(name.removeprefix("xdsl-")):
        return found()
    if name in REASONS:
        raise ArgumentError(f"XLA's pass {name} has no counterpart here: {REASONS[name]}")
    from difflib import get_close_matches

    alike = get_close_matches(name, [*HOMES, *COUNTERPARTS, *registered], 1, cutoff=0.7)
    advice = f"did you mean {alike[0]}?" if alike else "hlo-opt --list-passes names them"
    raise ArgumentError(f"there is no pass {name!r}; {advice}")


def _specs_in(text: str) -> Iterator[ArgSpec]:
    try:
        for spec in parse_pipeline(_LOOSE.sub(_strict, text.strip())):
            (ours,) = parse_pipeline(COUNTERPARTS.get(spec.name, spec.name))
            yield ArgSpec(ours.name, ours.parameters | spec.parameters)
    except ArgSpecParseError as error:
        raise ArgumentError(str(error)) from None


def _strict(found: re.Match[str]) -> str:
    return f'"{found["path"]}"' if found["path"] else found["kept"] or found["comma"] or ""


def _made(spec: ArgSpec) -> ModulePass:
    kind = pass_class(spec.name)
    try:
        return kind.from_spec(ArgSpec(kind.name, spec.parameters))
    except ValueError as error:
        raise ArgumentError(f"{spec.name}: {error}") from None
