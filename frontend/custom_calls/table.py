"""The table of targets. A rule is a function of the call and its operands:

    @target("cpu_lgamma_ffi")
    def lgamma(call: Call, x: Tensor) -> Sequence[Tensor]:
        return call.graph.emit(hlo.LgammaOp, x)

Its parameters say how many operands the target takes.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from xdsl.ir import Attribute, Region

from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.configs import read_config
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import is_array

Computation: TypeAlias = Callable[[Sequence[Attribute], Attribute], Region]
"""Makes a region of a called computation, given the types of its parameters and its result."""

Expansion: TypeAlias = Callable[..., Sequence[Tensor]]
ExpansionT = TypeVar("ExpansionT", bound=Expansion)


@dataclass(frozen=True)
class Call:
    """A custom call in either syntax, with its tuples flattened."""

    graph: Builder
    target: str
    config: str
    types: Sequence[Attribute]
    """Of the results."""
    computations: Sequence[Computation]
    hints: Mapping[str, str]
    """The frontend attributes."""
    meshes: Mapping[str, str]

    def entries(self, *known: str) -> dict[str, str]:
        """Those of the config. Any that is not `known` is refused."""
        return read_config(self.target, self.config, known)


class Rule(NamedTuple):
    expand: Expansion
    computations: range
    only_arrays: bool


TARGETS: dict[str, Rule] = {}


def target(
    *names: str, computations: range = range(1), only_arrays: bool = True
) -> Callable[[ExpansionT], ExpansionT]:
    """Enters a rule for calls whose number of called computations is in `computations`."""

    def enter(expansion: ExpansionT) -> ExpansionT:
        TARGETS.update(dict.fromkeys(names, Rule(expansion, computations, only_arrays)))
        return expansion

    return enter


def expand(call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Emits the ops that a call stands for, and returns its results."""
    rule, given = TARGETS[call.target], [x.value.type for x in operands]
    misfit = f"{call.target} cannot take {describe_all(given)} to {describe_all(call.types)}"
    try:
        inspect.signature(rule.expand).bind(call, *operands)
    except TypeError:
        require(False, misfit)
    if rule.only_arrays:
        require(call.types and all(map(is_array, [*given, *call.types])), misfit)
    count = len(call.computations)
    require(count in rule.computations, f"{call.target} cannot have {count} called_computations")
    results = rule.expand(call, *operands)
    require([x.value.type for x in results] == list(call.types), misfit)
    return results
