"""The inputs that a module is tried on: ordinary ones first, then those that trip up rewrites."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import Dims, count_of, is_array, shape_of
from xhlo.dialects.types.elements import BY_NAME, Element, Kind
from xhlo.dialects.types.limits import MAX_RANK
from xhlo.runtime.abi import Array, Arrays
from xhlo.runtime.bounded import true_signature
from xhlo.runtime.feeds import Item
from xhlo.runtime.signature import Signature

Infeed: TypeAlias = Mapping[int, Sequence[Item]]

Draw: TypeAlias = Callable[[Generator, Dims, Element], NDArray[Any]]
"""Makes an array of integers or floats."""

LARGEST_INTEGER = 100
"""Of the usual ones. Integers tend to be indices and trip counts, so they are kept small."""

FEWEST_TRIALS, MOST_TRIALS = 4, 40


@dataclass(frozen=True)
class Trial:
    """The flat arguments of one run, and what its infeed holds."""

    arrays: Arrays
    description: str = "the given inputs"
    infeed: Infeed = field(default_factory=dict[int, Sequence[Item]])
    is_random: bool = False


def ordinary(rng: Generator, shape: Dims, element: Element) -> NDArray[Any]:
    """Floats from -1 to 1, and integers from 0 to `LARGEST_INTEGER`."""
    if element.kind is Kind.FLOAT:
        precision = np.float64 if element.bits == 64 else np.float32
        return np.asarray(2 * rng.random(shape, precision) - 1)
    return rng.integers(min(element.limits[1], LARGEST_INTEGER) + 1, size=shape)


def tied(rng: Generator, shape: Dims, element: Element) -> NDArray[Any]:
    """A few small numbers, so that many are equal, and many are zeros of either sign."""
    if element.kind is Kind.FLOAT:
        return rng.choice(np.array([0.0, -0.0, 0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5], "f"), shape)
    return rng.integers(max(element.limits[0], -3), min(element.limits[1], 3) + 1, size=shape)


def _extremes(element: Element) -> NDArray[Any]:
    """The values at which formulas tend to break."""
    if element.kind is Kind.FLOAT:
        return np.array([math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1], np.float32)
    least, most = element.limits
    return np.array([least, most, 0, 1, -1 if least else most - 1], element.dtype)


def special(rng: Generator, shape: Dims, element: Element) -> NDArray[Any]:
    return rng.choice(_extremes(element), shape)


def sprinkled(rng: Generator, shape: Dims, element: Element) -> NDArray[Any]:
    """Ordinary numbers with each extreme at most once, so that most sums stay finite."""
    values = np.array(ordinary(rng, shape, element)).astype(element.dtype)
    few = rng.permutation(_extremes(element))[: -(-values.size // 4)]
    values.flat[rng.choice(values.size, len(few), replace=False)] = few
    return values


def spread(rng: Generator, shape: Dims, element: Element) -> NDArray[Any]:
    """Floats of all sizes from a thousandth to a thousand, and integers of either sign."""
    if element.kind is Kind.FLOAT:
        return ordinary(rng, shape, element) * 10 ** (3 * ordinary(rng, shape, element))
    least, most = element.limits
    return rng.integers(max(least, -1000), min(most, 1000) + 1, size=shape)


DESCRIPTIONS: dict[Draw, str] = {
    ordinary: "ordinary numbers",
    tied: "zeros of both signs, negatives and ties",
    sprinkled: "a few infinities, NaNs and extreme integers",
    special: "infinities, NaNs, zeros and extreme integers",
    spread: "small and large numbers",
}


def draw(types: Sequence[Array], seed: int | Sequence[int], kind: Draw = ordinary) -> Arrays:
    rng = np.random.default_rng(seed)

    def array(shape: Dims, element: Element) -> NDArray[Any]:
        values = np.array(kind(rng, shape, element.part)).astype(element.dtype)
        if element.kind is Kind.COMPLEX:
            values.imag = kind(rng, shape, element.part)
        return values

    with np.errstate(all="ignore"):
        return [array(type.shape, BY_NAME[type.element]) for type in types]


def draw_trials(module: ModuleOp, seed: int, kinds: Sequence[Draw], count: int) -> Iterator[Trial]:
    """The first has ordinary numbers, and the others take turns among `kinds`.

    Bounded arrays are full in the first. In the others they are all cut by one share, so that equal
    bounds have equal sizes.
    """
    types, bound = true_signature(Signature.of(module)).flat_parameters, _least_bound(module)
    for number, kind in enumerate(islice(chain([ordinary], cycle(kinds)), count if types else 1)):
        share = np.random.default_rng([seed, number]).random() if number else 1
        arrays = draw([_cut(x, share) for x in types], [seed, number] if number else seed, kind)
        if bound is not None:
            arrays = [np.asarray(x % max(bound, 1)) if _may_be_size(x) else x for x in arrays]
        yield Trial(arrays, f"trial {number + 1}, with {DESCRIPTIONS[kind]}", is_random=True)


def _cut(type: Array, share: float) -> Array:
    sizes = (round(n * share) if d in type.bounded else n for d, n in enumerate(type.shape))
    return Array(type.element, tuple(sizes))


def _least_bound(module: ModuleOp) -> int | None:
    """Of the dimensions whose sizes the module sets, but for those of its own arguments."""
    entry = hlo.entry_of(module)
    given = entry.args[len(true_signature(Signature.of(module)).parameters) :]
    ops = (op for op in ops_in(module, hlo.SetDimensionSizeOp) if op.size not in given)
    return min((shape_of(op.result)[op.dimension] for op in ops), default=None)


def _may_be_size(array: NDArray[Any]) -> bool:
    return array.dtype.name in ("int32", "int64") and array.size <= MAX_RANK


def usual_count(module: ModuleOp) -> int:
    """A small module gets more trials: they cost little, and each tries few values."""
    ops = all_ops(module)
    # The interpreter takes as long to start an op as to compute some thousand elements.
    work = sum(2000 + count_of(x) for op in ops for x in op.results if is_array(x.type))
    work *= 20 if any(isinstance(op, hlo.WhileOp) for op in ops) else 1
    return min(max(4_000_000 // (work + 1), FEWEST_TRIALS), MOST_TRIALS)
