"""Compiles a library's functions, each for every processor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo import lapack
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import Kind
from xhlo.driver.compiler import lower
from xhlo.driver.stages import advance, has_kernels, passes_to, require_platform
from xhlo.driver.survey import Survey
from xhlo.errors import Place, UnsupportedError
from xhlo.lowering.llvm.program import Program
from xhlo.machine.target import Target
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import ALIGNMENT
from xhlo.runtime.externs import RNG_STATE
from xhlo.runtime.signature import Signature
from xhlo.tools.library.names import is_c_name
from xhlo.tools.library.weights import Form, take_weights
from xhlo.tools.watching import PassRunner

_OWN_CALLS = {RNG_STATE, hlo.SIZE_ERROR}
"""The custom calls that the library carries out itself."""


class Variant(NamedTuple):
    signature: Signature
    """With flat parameters, less the bound ones."""
    program: Program
    weights: Sequence[Form]
    """What the program takes after the caller's arguments."""
    calls: Mapping[str, Place | None]
    """The custom calls that the user has to define, and where the module makes them."""


@dataclass(frozen=True)
class Function:
    """What C calls as `{prefix}_run`."""

    prefix: str
    family: str
    """The prefix that it shares with its other sizes. If there are none, that is its own."""
    argument_names: Sequence[str]
    result_names: Sequence[str]
    variants: Mapping[str, Variant]
    """By the names of their processors."""

    @property
    def signature(self) -> Signature:
        return next(iter(self.variants.values())).signature

    @property
    def scratch_bytes(self) -> int:
        """C's aligned_alloc wants a multiple of the alignment, and may fail on 0."""
        return round_up(max(1, *(x.program.arena_bytes for x in self.variants.values())), ALIGNMENT)


def has_integer_dots(module: ModuleOp) -> bool:
    products = (op for op in all_ops(module) if isinstance(op, hlo.ProductOp))
    return any(element_of(op.operands[1]).kind in Kind.INTEGER for op in products)


def compile_variant(
    module: ModuleOp,
    bound: Mapping[int, NDArray[Any]],
    target: Target,
    passes: Sequence[ModulePass],
    runner: PassRunner,
) -> Variant:
    require_platform(module, target.platform)
    target.attach(module)
    runner.apply_named(passes, module)
    whole, survey, place = Signature.of(module), Survey.of(module), place_of(module)
    _require_standalone(survey)
    places = {call.target: place_of(call) for call in survey.calls}
    if bound and has_kernels(module):
        raise UnsupportedError("--bind needs a module whose fusions are not yet loops", place)
    weights: list[Form] = []
    if bound or (survey.has_weights and not has_kernels(module)):
        if runner.watchers or runner.disabled:
            runner.advance(passes_to("scheduled", module, target.platform), module)
        advance(module, "scheduled")
        weights = take_weights(module, bound)
    program = lower(module, target, runner.as_passes(module, target.platform))
    # In a module from the stage `buffers`, the survey sees no calls.
    calls = {x.target: places.get(x.target, place) for x in program.externs}
    calls = {target: where for target, where in calls.items() if target not in _OWN_CALLS}
    for call in calls.items():
        _require_linkable(*call)
    flat = Signature(whole.flat_parameters, whole.result, whole.donated)
    return Variant(flat.without(bound), program, weights, calls)


def _require_standalone(survey: Survey) -> None:
    survey.require_constants()
    for call in survey.calls:
        if not lapack.has_kernel(call.target):
            _require_linkable(call.target, place_of(call))
    for op in survey.transfers:
        raise UnsupportedError(f"{op.opcode} needs a runtime that a library lacks", place_of(op))


def _require_linkable(target: str, place: Place | None) -> None:
    """A custom call is left to the linker, but one into SciPy or Python cannot be."""
    in_python = target in custom_calls.BUILT_IN or re.fullmatch(r"xla_.*python.*callback", target)
    if target not in _OWN_CALLS and (in_python or not is_c_name(target)):
        message = f"the custom call {target!r} cannot be a C function in a library"
        raise UnsupportedError(message, place)


def users_calls(functions: Sequence[Function]) -> dict[str, Place | None]:
    """The `calls` of all variants."""
    variants = (variant for each in functions for variant in each.variants.values())
    return {target: place for variant in variants for target, place in variant.calls.items()}
