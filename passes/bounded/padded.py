"""Arrays that are padded to their bounds, and the steps that the rules of the ops are made of."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation, Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Computation, Operand, Tensor, inlined
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import PRED, S32, S64, U64
from xhlo.errors import Place

Size: TypeAlias = Tensor | None
"""An s32 scalar from 0 to the bound, or None for a dimension that is sure to be full."""


@dataclass(frozen=True)
class Padded:
    """An array whose true elements lie at its start along each dimension. The rest is garbage."""

    data: Tensor
    sizes: Mapping[int, Tensor] = field(default_factory=dict[int, Tensor])
    """Of the dimensions that may not be full."""

    @staticmethod
    def of(data: Tensor, sizes: Iterable[Size]) -> Padded:
        return Padded(data, {d: size for d, size in enumerate(sizes) if size is not None})

    @property
    def bounds(self) -> Dims:
        return self.data.shape

    @property
    def rank(self) -> int:
        return len(self.bounds)

    def at(self, dimensions: Iterable[int]) -> list[Size]:
        return [self.sizes.get(d) for d in dimensions]

    def size(self, d: int) -> Tensor:
        return self.sizes[d] if d in self.sizes else self.data.builder.constant(self.bounds[d], S32)

    def resized(self, sizes: Iterable[tuple[int, Size]]) -> Padded:
        return Padded(self.data, {**self.sizes, **{d: n for d, n in sizes if n is not None}})

    def is_true(self, dimensions: Iterable[int] | None = None) -> Tensor | None:
        """Which elements are no padding along some dimensions; None if all of them."""
        along = self.sizes if dimensions is None else [d for d in dimensions if d in self.sizes]
        return all_of(self.positions(d) < self.sizes[d] for d in along)

    def positions(self, d: int) -> Tensor:
        return self.data.builder.iota(self.bounds[d]).broadcast(self.bounds, [d])

    def filled(self, value: Operand, dimensions: Iterable[int] | None = None) -> Tensor:
        """The data, with `value` in place of the padding along some dimensions, or along all."""
        is_true = self.is_true(dimensions)
        return self.data if is_true is None else self.data.where(is_true, value)

    def full(self, dimensions: Iterable[int]) -> Padded:
        """The same array, for an op that takes no padding along these dimensions."""
        needed = set(dimensions)
        for d in sorted(needed & self.sizes.keys()):
            size, bound = self.sizes[d], self.bounds[d]
            require_size(size, size.equals(bound), hlo.NOT_FULL.format("{}", d, bound))
        return Padded(self.data, {d: n for d, n in self.sizes.items() if d not in needed})


Rule: TypeAlias = Callable[..., Padded | Sequence[Padded]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[type[Operation], Rule] = {}


def rule(*kinds: type[Operation]) -> Callable[[RuleT], RuleT]:
    """Registers a function of an op and its `Padded` operands, for these classes and their heirs.

    The op is a loose copy, whose regions are free to take. The rule builds what stands for it.
    """

    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def again(op: hlo.HloOp, *operands: Tensor, **changes: Any) -> list[Tensor]:
    """Emits an op like `op` on other operands. The keywords are those of `HloOp.of`."""
    made: dict[str, Any] = {"types": op.result_types, **op.settings}
    if "regions" not in changes:
        made["regions"] = [region.clone() for region in op.regions]
    return operands[0].builder.emit(type(op), *operands, **made | changes)


def least(*sizes: Size) -> Size:
    """The size that dimensions have in common, where an op needs them to agree."""
    distinct = list({size.value: size for size in sizes if size is not None}.values())
    return reduce(Tensor.minimum, distinct) if distinct else None


def together(*arrays: Padded) -> list[Padded]:
    """Arrays of one shape, cut to the sizes that they have in common."""
    sizes = [least(*(x.sizes.get(d) for x in arrays)) for d in range(arrays[0].rank)]
    return [Padded.of(x.data, sizes) for x in arrays]


def paired(x: Padded, these: Dims, y: Padded, those: Dims) -> tuple[Padded, Padded]:
    """Two arrays, cut so that some of their dimensions agree in pairs."""
    sizes = list(map(least, x.at(these), y.at(those)))
    return x.resized(zip(these, sizes, strict=True)), y.resized(zip(those, sizes, strict=True))


def all_of(conditions: Iterable[Tensor]) -> Tensor | None:
    listed = list(conditions)
    return reduce(Tensor.__and__, listed) if listed else None


def clamped(index: Tensor, low: Operand, high: Operand) -> Tensor:
    """An index of any integer type, as an s32 from `low` to `high`."""
    if index.element is U64:
        index = index.minimum(S32.limits[1])
    if index.element is not S32:
        index = index.convert(S64).maximum(S32.limits[0]).minimum(S32.limits[1]).convert(S32)
    return index.minimum(high).maximum(low)


def spaced(size: Tensor, low: int, high: int, spacing: int) -> Tensor:
    """`padded_size` at run time, as an s64."""
    return ((size.convert(S64) - 1) * spacing + 1).maximum(0) + (low + high)


def require_size(size: Tensor, is_right: Tensor, message: str) -> None:
    """Ends the run unless `is_right`. The `message` has `{}` where the size goes."""
    builder = size.builder

    def fail() -> list[Tensor]:
        call = hlo.CustomCallOp.make([size.value], target=hlo.SIZE_ERROR, has_side_effect=True)
        builder.insert(call)
        call.set(config=json.dumps([message, *astuple(place_of(call) or Place("<input>"))]))
        return []

    builder.emit(hlo.ConditionalOp, is_right, regions=[builder.region(x, []) for x in (list, fail)])


def inlined_if(
    condition: Tensor, region: Region, arguments: Sequence[Tensor], otherwise: Sequence[Tensor]
) -> list[Tensor]:
    """The results of a region on scalars where `condition` holds."""
    if tolerates_padding(region):
        results = inlined(region, *arguments)
        return [x.where(condition, y) for x, y in zip(results, otherwise, strict=True)]
    branches: list[Computation] = [lambda: inlined(region, *arguments), lambda: otherwise]
    builder = condition.builder
    regions = [builder.region(branch, []) for branch in branches]
    return builder.emit(hlo.ConditionalOp, condition, regions=regions)


def tolerates_padding(region: Region) -> bool:
    """Whether it may run on garbage. A loop might never end, and a call or an effect would show."""
    return not any(
        isinstance(op, hlo.WhileOp | hlo.CustomCallOp | hlo.EffectOp) for op in region.walk()
    )


def flags(x: Padded, dimensions: Iterable[int] | None = None) -> Tensor:
    """`is_true`, as an array in any case."""
    is_true = x.is_true(dimensions)
    return x.data.builder.constant(True, PRED, x.bounds) if is_true is None else is_true
