"""Stacks values by computing them together, as `vmap` would have: [f(a), f(b)] is f([a, b]).

It is the superword parallelism of Larsen and Amarasinghe, on arrays. A *pack* is a tuple of values
of one type. If like ops make them, one op on the packs of their operands can make them all.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.ir.graph import captured
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of, tensor
from xhlo.passes.simplify.folding import splat_of

Pack: TypeAlias = tuple[SSAValue, ...]

_VIEWS = hlo.ReshapeOp, hlo.BroadcastOp, hlo.TransposeOp, hlo.ReverseOp

_WIDENED = hlo.ElementwiseOp, hlo.ReduceOp, *_VIEWS

MOST_ODD = 3
"""Values. So many factors are special: -1, 0 and 1."""

FREE_BYTES = 256
"""To copy this much of a piece costs about as much as to compute the piece apart."""


def stacked(
    values: Sequence[SSAValue], builder: Builder, positions: Mapping[Operation, int]
) -> Tensor:
    """The values along a new first dimension. `positions` has the ops that may be taken in."""
    root = tuple(values)
    inner = _inner_packs(root, positions)
    copied = sum(bytes_of(pack[0]) for pack in _leaves(inner) if not _is_regular(pack))
    if copied > 2 * bytes_of(root[0]) + FREE_BYTES:
        inner.clear()
    stacks: dict[Pack, Tensor] = {}

    def stack_of(pack: Pack) -> Tensor:
        if pack not in stacks:
            stacks[pack] = _gathered(pack, builder)
        return stacks[pack]

    for pack in sorted(inner, key=lambda pack: positions[_maker(pack[0])]):
        stacks[pack] = _widened(_maker(pack[0]), list(map(stack_of, inner[pack])), builder)
    return stack_of(root)


def odd_ones(values: Sequence[SSAValue], positions: Mapping[Operation, int]) -> set[int]:
    """The places of the few values that keep the others from being computed together.

    Among many `x * k`, that is the one which `hlo-simplify` has made a plain `x`.
    """
    root, odd = tuple(values), set[int]()
    inner = _inner_packs(root, positions)
    for pack in _leaves(inner) or [root]:
        kinds = [type(value.owner) for value in pack]
        ((usual, count),) = Counter(kinds).most_common(1)
        if issubclass(usual, _WIDENED) and len(pack) - count <= MOST_ODD:
            odd.update(k for k, kind in enumerate(kinds) if kind is not usual)
    return odd


def _leaves(inner: Mapping[Pack, Sequence[Pack]]) -> set[Pack]:
    return {pack for operands in inner.values() for pack in operands if pack not in inner}


def _maker(value: SSAValue) -> hlo.HloOp:
    assert isinstance(value.owner, hlo.HloOp)
    return value.owner


def _inner_packs(root: Pack, positions: Mapping[Operation, int]) -> dict[Pack, list[Pack]]:
    """The packs that one op can make with nothing computed twice, each with its operands."""
    inner: dict[Pack, list[Pack]] = {}
    taken: set[Operation] = set()
    """The ops that will be dead."""
    pending = [root]
    for pack in pending:
        if pack in inner or _is_regular(pack) or not _are_alike(pack, positions):
            continue
        ops = list(map(_maker, pack))
        if pack is root:
            are_dead = all(value.has_one_use() for value in pack)
        else:
            are_dead = all(use.operation in taken for value in pack for use in value.uses)
        if isinstance(ops[0], _VIEWS) or (are_dead and taken.isdisjoint(ops)):
            taken.update(ops if are_dead else ())
            count = 1 if isinstance(ops[0], hlo.ReduceOp) else None
            inner[pack] = list(zip(*(op.operands[:count] for op in ops), strict=True))
            pending += inner[pack]
    return inner


def _are_alike(pack: Pack, positions: Mapping[Operation, int]) -> bool:
    """Whether ops that can take another dimension make them, and differ only in their operands."""
    first, owners = pack[0].owner, [value.owner for value in pack]
    if not isinstance(first, _WIDENED) or len(first.results) > 1:
        return False
    if not all(type(op) is type(first) and op in positions for op in owners):
        return False

    def form(op: hlo.HloOp) -> object:
        operands = [(shape_of(x), element_of(x)) for x in op.operands]
        inits = list(op.inits) if isinstance(op, hlo.ReduceOp) else None
        return operands, inits, op.settings, [region_key(region, {}) for region in op.regions]

    is_closed = not first.has_effects and not captured(*first.regions)
    has_one_init = not isinstance(first, hlo.ReduceOp) or not shape_of(first.inits[0])
    wanted = form(first)
    return is_closed and has_one_init and all(form(_maker(value)) == wanted for value in pack)


def _widened(op: hlo.HloOp, operands: Sequence[Tensor], builder: Builder) -> Tensor:
    """A copy of an op, whose operands and result have one more dimension in front."""
    settings, result = op.settings, op.results[0]
    if "dimensions" in settings:
        shifted = [d + 1 for d in settings["dimensions"]]
        lists_all = isinstance(op, hlo.BroadcastOp | hlo.TransposeOp)
        settings["dimensions"] = [0, *shifted] if lists_all else shifted
    values = [x.value for x in operands] + list(op.operands[len(operands) :])
    types = [tensor((operands[0].shape[0], *shape_of(result)), element_of(result))]
    regions = [region.clone() for region in op.regions]
    return builder.insert(op.make(values, types, regions, **settings))[0]


def _is_regular(pack: Pack) -> bool:
    """Whether it can be stacked with no code for each value."""
    is_one = len(set(pack)) == 1
    return is_one or all(splat_of(x) is not None for x in pack) or _spacing(pack) is not None


def _spacing(pack: Pack) -> tuple[int, int] | None:
    """The dimension and the step, if the values are slices that go through one array in turn."""
    slices = [op for value in pack if isinstance(op := value.owner, hlo.SliceOp)]
    if len(slices) < len(pack) or len({(op.operand, op.strides) for op in slices}) > 1:
        return None
    steps = np.diff([op.starts for op in slices], axis=0)
    if (steps != steps[0]).any() or np.count_nonzero(steps[0]) != 1 or not count_of(pack[0]):
        return None
    d = int(np.flatnonzero(steps[0])[0])
    step, size = int(steps[0, d]), shape_of(pack[0])[d]
    return (d, step) if step > 0 and (size == 1 or step == size * slices[0].strides[d]) else None


def _gathered(pack: Pack, builder: Builder) -> Tensor:
    """Stacks values as they are."""
    first, shape = pack[0], shape_of(pack[0])
    whole = len(pack), *shape
    if len(set(pack)) == 1:
        return Tensor(builder, first).broadcast(whole)
    if None not in (splats := list(map(splat_of, pack))):
        return builder.constant(np.array(splats), element_of(first)).broadcast(whole, [0])
    if (spacing := _spacing(pack)) is None:
        pieces = [Tensor(builder, value).reshape(shape or (1,)) for value in pack]
        return concatenate(pieces, 0).reshape(whole)
    (d, step), op = spacing, first.owner
    assert isinstance(op, hlo.SliceOp)
    spans = list(map(slice, op.starts, op.limits, op.strides))
    spans[d] = slice(op.starts[d], op.starts[d] + len(pack) * step, step // shape[d])
    rows = Tensor(builder, op.operand)[tuple(spans)].reshape(*shape[:d], len(pack), *shape[d:])
    return rows.transpose(d, *(k for k in range(len(whole)) if k != d))
