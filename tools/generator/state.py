"""A program that grows move by move, and the values that the next move can build on."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, Region
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Computation, Tensor
from xhlo.dialects.types.arrays import Dims, tensor
from xhlo.dialects.types.elements import BY_NAME, PRED, S32, Element, Kind
from xhlo.tools.generator.gaps import Gap, Gaps, gap_of

SMALL = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9]
EDGES = [15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 100, 128, 129, 255, 256, 300, 1024, 4100, 20_001]
COMMON = {"f32": 20, "s32": 10, "f64": 2, "f16": 2, "bf16": 2, "pred": 2, "c64": 2, "u8": 1}
ELEMENTS = [*BY_NAME.values(), *(BY_NAME[name] for name, n in COMMON.items() for _ in range(n))]
RARE = "f6e2m3fn", "f6e3m2fn", "f8e8m0fnu", "f4e2m1fn"
INDEX_TYPES = [BY_NAME[name] for name in ("s32", "s32", "s64", "u8", "s8", "u32", "u64")]

Table: TypeAlias = Sequence[complex] | NDArray[Any]
Made: TypeAlias = Tensor | Sequence[Tensor] | None
Move: TypeAlias = Callable[["Generator", Tensor], Made]
"""Builds on a tensor, and gives new tensors; or None if that tensor does not suit it."""
MoveT = TypeVar("MoveT", bound=Move)

MOVES: list[Move] = []
"""Each move, as many times as its weight."""


def move(weight: int) -> Callable[[MoveT], MoveT]:
    def register(function: MoveT) -> MoveT:
        MOVES.extend([function] * weight)
        return function

    return register


def random_array(
    seed: Sequence[int] | int, shape: Sequence[int], element: Element, subnormals: bool
) -> NDArray[Any]:
    rng = np.random.default_rng(seed)
    values = rng.integers(-6, 7, shape)
    if element.kind in Kind.INEXACT:
        values = values * rng.choice([1, 1, 0.25, 0.3], shape)
        if rng.random() < 0.15:
            special = rng.choice([np.nan, np.inf, -np.inf, -0.0, 1e-40 * subnormals, 3e38], shape)
            values = np.where(rng.random(shape) < 0.02, special, values)
        if element.kind is Kind.COMPLEX:
            values = values + 1j * rng.integers(-3, 4, shape)
    elif rng.random() < 0.15:
        values = np.where(rng.random(shape) < 0.1, rng.integers(-(2**63), 2**63, shape), values)
    with np.errstate(all="ignore"):
        return np.asarray(values > 0 if element is PRED else values).astype(element.dtype)


class Generator:
    def __init__(self, rng: Random, largest: int, ranks: int, gaps: Gaps) -> None:
        self.rng, self.largest, self.ranks, self.gaps = rng, largest, ranks, gaps
        self.entry = Block()
        self.builder = Builder(InsertPoint.at_end(self.entry))
        self.pool: list[Tensor] = []
        self.depth, self.is_fused = 0, False
        self.may_diverge = False
        """Whether ranks may take different ways through the control flow around the next move."""
        self.types = [e for e in ELEMENTS if e.name not in RARE or self.allows(Gap.RARE_TYPES)]
        self.moves, self.elements, self.sizes = [*MOVES], self.types, list[int]()
        if self.chance(0.6):
            self.specialise()
        if ranks > 1:
            self.moves += 20 * [m for m in MOVES if m.__name__ == "collective"]

    def specialise(self) -> None:
        """With only a few moves, types and sizes, values meet again, and fuse in more ways."""
        chosen = {*self.rng.choices(MOVES, k=self.rng.randint(3, 9))}
        self.moves = [m for m in MOVES if m in chosen or m.__name__ == "binary"]
        self.elements = self.rng.choices(self.types, k=2)
        self.sizes = [self.size() for _ in range(self.rng.randint(1, 3))]

    def allows(self, gap: Gap | None) -> bool:
        return gap not in self.gaps

    def has(self, kind: type[hlo.ElementwiseOp], element: Element) -> bool:
        return element.kind in kind.ACCEPTS and self.allows(gap_of(kind, element))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def size(self) -> int:
        if self.sizes:
            return self.rng.choice(self.sizes)
        if self.chance(0.01):
            return 0
        return self.rng.choice(EDGES if self.chance(0.55) else SMALL)

    def shape(self) -> Dims:
        shape = [self.size() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
        while math.prod(n or 1 for n in shape) > self.largest:
            shape[self.rng.randrange(len(shape))] = self.rng.choice(SMALL)
        return tuple(shape)

    def dimensions(self, x: Tensor, least: int = 0) -> list[int]:
        rank = len(x.shape)
        return sorted(self.rng.sample(range(rank), self.rng.randint(min(least, rank), rank)))

    def fresh(self, shape: Sequence[int], element: Element) -> Tensor:
        kind = self.rng.random()
        if kind < 0.12:
            return self.builder.constant(self.rng.randint(0, 3), element, tuple(shape))
        if kind < 0.2 and shape and element is not PRED:
            types, d = [tensor(shape, S32)], self.rng.randrange(len(shape))
            return self.builder.emit(hlo.IotaOp, types=types, iota_dimension=d)[0].convert(element)
        if kind < 0.28 and math.prod(shape) < 3000:
            seed, subnormals = self.rng.getrandbits(16), self.allows(Gap.SUBNORMALS)
            return self.builder.constant(random_array(seed, shape, element, subnormals), element)
        return Tensor(
            self.builder, self.entry.insert_arg(tensor(shape, element), len(self.entry.args))
        )

    def pick(self) -> Tensor:
        if not self.pool or self.chance(0.04):
            return self.fresh(self.shape(), self.rng.choice(self.elements))
        return self.pool[-1 - min(int(self.rng.expovariate(0.6)), len(self.pool) - 1)]

    def matching(self, shape: Sequence[int], element: Element) -> Tensor:
        """A tensor of a given type, made from an earlier one where that is possible."""
        shape = tuple(shape)
        for x in self.rng.sample(self.pool, min(len(self.pool), 6)):
            if x.element.kind is Kind.COMPLEX and x.element is not element:
                continue
            fitted = self.fit(x, shape)
            if fitted is not None:
                return self.convert(fitted, element)
        return self.fresh(shape, element)

    def fit(self, x: Tensor, shape: Dims) -> Tensor | None:
        if x.shape == shape:
            return x
        if math.prod(x.shape) == math.prod(shape):
            return x.reshape(*shape)
        if len(x.shape) == len(shape) and all(map(int.__ge__, x.shape, shape)):
            starts = [self.rng.randint(0, n - k) for n, k in zip(x.shape, shape, strict=True)]
            return x[tuple(slice(i, i + k) for i, k in zip(starts, shape, strict=True))]
        dimensions: list[int] = []
        for size in x.shape:
            later = [
                d for d, n in enumerate(shape) if n == size and d > max(dimensions, default=-1)
            ]
            if not later:
                return None
            dimensions.append(later[0])
        return x.broadcast(shape, dimensions)

    def convert(self, x: Tensor, element: Element) -> Tensor:
        if x.element.kind is Kind.COMPLEX and element.kind is not Kind.COMPLEX:
            x = x.apply(hlo.RealOp)
        is_narrowed = x.element.part.bits == 64 and x.element.kind in Kind.INEXACT
        x = self.without_nan_signs(x.convert(element))
        return self.flushed(x) if is_narrowed else x

    def by_parts(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if x.element.kind is not Kind.COMPLEX:
            return function(x)
        return function(x.apply(hlo.RealOp)).apply(hlo.ComplexOp, function(x.apply(hlo.ImagOp)))

    def flushed(self, x: Tensor) -> Tensor:
        """With zeros for subnormals, if those are left out."""
        if x.element.kind not in Kind.INEXACT or self.allows(Gap.SUBNORMALS):
            return x
        if (least := x.element.floats.smallest_normal) > 1e-30:
            return x  # It is computed in f32, where its subnormals are normal.
        return self.by_parts(lambda y: (y * 0).where(y.apply(hlo.AbsOp) < least, y), x)

    def definite(self, x: Tensor) -> Tensor:
        """A result in a form that the next op can rely on."""
        return self.flushed(self.without_nan_signs(x))

    def look_up(self, table: Table, index: Tensor, element: Element) -> Tensor:
        with np.errstate(all="ignore"):
            values = self.builder.constant(np.array(table).astype(element.dtype), element)
        settings = {"collapsed_slice_dims": [0], "start_index_map": [0], "slice_sizes": [1]}
        settings |= {"offset_dims": [], "index_vector_dim": len(index.shape)}
        return self.builder.emit(hlo.GatherOp, values, index, **settings)[0]

    def drawn(self, table: Table, shape: Sequence[int], element: Element) -> Tensor:
        """Entries of a table, chosen by a hash of each element's place and of earlier values."""
        key = self.builder.iota(math.prod(shape)).reshape(shape) + self.matching(shape, S32)
        key = (key + self.rng.getrandbits(16)) * 0x2545F491
        key = (key ^ key >> 15) * 0x2C1B3C6D >> 12
        return self.look_up(table, key.apply(hlo.RemainderOp, len(table)), element)

    def without_nan_signs(self, x: Tensor) -> Tensor:
        """In a format with no NaN, one becomes a zero whose sign is as open as its own."""
        is_lacking = x.element.kind is Kind.FLOAT and x.element.bits < 8
        return x.where(~x.equals(0), 0) if is_lacking else x

    def whole(self, x: Tensor, limit: int = 3) -> Tensor:
        """Small integers, whose sums are exact."""
        if x.element.kind not in Kind.INEXACT:
            return x
        return self.by_parts(
            lambda y: y.convert(S32).maximum(-limit).minimum(limit).convert(y.element), x
        )

    def coarse(self, x: Tensor, steps: int = 16) -> Tensor:
        """Rounds down to a grid, whose irrational offset keeps exact results off its lines."""
        return self.by_parts(lambda y: (y * steps + 1 / math.pi).apply(hlo.FloorOp) / steps, x)

    def settled(self, x: Tensor) -> Tensor:
        """Without the bits that are left open: those of a NaN, and the sign of a zero sum."""
        if x.element.kind not in Kind.INEXACT:
            return x
        return self.by_parts(lambda y: y.where(y.equals(y) & ~y.equals(0), 1), x)

    def index(self, shape: Sequence[int], size: int, window: int, element: Element) -> Tensor:
        """Starts of windows in a dimension: spread over it, at its edges, or far outside."""
        kind = self.rng.random()
        if kind < 0.1:
            least, most = element.limits
            far = [least, most, most - 1, most // 2 + 1, min(2**32, most), 0, 1]
            return self.drawn(np.array(far, element.dtype), shape, element)
        if kind < 0.4:
            last = size - window
            edges = [-window, 1 - window, -1, 0, 1, last - 1, last, last + 1, size - 1, size]
            return self.drawn(edges, shape, S32).convert(element)
        x = self.matching(shape, S32)
        if kind < 0.85:
            x = x * self.rng.randint(1, size // 5 + 1) + size // 2
        return x.convert(element)

    def region(self, computation: Computation, elements: Sequence[Element]) -> Region:
        return self.builder.region(computation, [tensor((), element) for element in elements])

    def step(self) -> None:
        results = self.rng.choice(self.moves)(self, self.pick())
        for x in [results] if isinstance(results, Tensor) else results or ():
            if math.prod(n or 1 for n in x.shape) <= 2 * self.largest and len(x.shape) <= 5:
                self.pool.append(self.definite(x))
