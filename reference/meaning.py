"""The table from each op to its meaning: a function on NumPy arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.ir import Operation

Array: TypeAlias = np.ndarray[tuple[int, ...], Any]
Meaning: TypeAlias = Callable[..., Array | list[Array]]
MeaningT = TypeVar("MeaningT", bound=Meaning)

MEANINGS: dict[type[Operation], Meaning] = {}


@dataclass(frozen=True)
class Computation:
    """A nested computation on scalars. `apply` maps it over arrays that broadcast together."""

    apply: Callable[[Sequence[Array]], list[Array]]
    operators: Sequence[type[Operation]] = ()
    """For each result, the binary op that makes it of its own two arguments, if all have one."""


def meaning(*kinds: type[Operation]) -> Callable[[MeaningT], MeaningT]:
    """Registers a function of the op, a `Computation` for each region, and the operands.

    It returns the result, or a list of them. It never writes into an operand.
    """

    def register(function: MeaningT) -> MeaningT:
        MEANINGS.update(dict.fromkeys(kinds, function))
        return function

    return register
