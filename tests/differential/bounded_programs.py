"""Random programs with bounded dimensions: the usual moves, on arrays that some have cut short."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import leaf_types
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.arrays import is_array, rank_of, tensor
from xhlo.dialects.types.elements import S32
from xhlo.errors import ExecutionError
from xhlo.frontend.bounds import pass_sizes, reshaped, size_of, with_size
from xhlo.reference.interpreter import Interpreter, Values
from xhlo.tools.generator import arguments_for, generate
from xhlo.tools.generator.gaps import Gaps
from xhlo.tools.generator.movement import reshape
from xhlo.tools.generator.state import Generator, Made


def shorten(g: Generator, x: Tensor) -> Made:
    """What is cut off stays behind as padding, NaNs and all. A size may also grow again."""
    if not x.shape or g.is_fused:
        return None
    for d in g.rng.sample(g.dimensions(x, 1), 1) if g.chance(0.7) else g.dimensions(x, 1):
        bound = x.shape[d]
        choices = [
            0,
            1,
            bound,
            *[bound - 1] * 2,
            *(g.rng.randint(bound // 3, bound) for _ in range(9)),
        ]
        sizes = [max(min(n, bound), 0) for n in choices]
        size = (
            g.builder.constant(g.rng.choice(sizes), S32)
            if g.chance(0.2)
            else g.drawn(sizes, (), S32)
        )
        x = with_size(x, d, size)
    return x


def measure(g: Generator, x: Tensor) -> Made:
    return size_of(x, g.rng.randrange(len(x.shape))) if x.shape else None


def regroup(g: Generator, x: Tensor) -> Made:
    """To the true sizes in another order, or with any dimension of a reshape as the open one."""
    if not x.shape or g.is_fused:
        return None
    if g.chance(0.4):
        shape = reshape(g, x).shape
        return reshaped(x, shape, (g.rng.randrange(len(shape)),))
    order = g.rng.sample(range(len(x.shape)), len(x.shape))
    sizes, bounds = [size_of(x, d) for d in order], [x.shape[d] + g.chance(0.2) for d in order]
    if len(order) > 1 and g.chance(0.5):
        sizes[:2], bounds[:2] = [sizes[0] * sizes[1]], [math.prod(bounds[:2])]
    return g.builder.emit(hlo.DynamicReshapeOp, x, *sizes, types=[tensor(bounds, x.element)])


def generate_bounded(
    rng: Random, largest: int, gaps: Gaps = frozenset()
) -> tuple[ModuleOp, list[NDArray[Any]]]:
    """A program, and arguments of their true sizes on which no op of it meets a size it refuses."""
    module = generate(rng, largest, gaps=gaps, extras=[*[shorten] * 8, measure, regroup])
    entry, arrays = hlo.entry_of(module), arguments_for(module, rng.getrandbits(16))
    shapes = [
        [n if rng.random() < 0.8 else rng.randint(n // 2, n) for n in x.shape] for x in arrays
    ]
    taken = [
        tuple(np.flatnonzero(np.less(s, x.shape)).tolist())
        for s, x in zip(shapes, arrays, strict=True)
    ]
    pass_sizes(
        entry, taken, [tuple(range(rank_of(x))) for x in leaf_types(entry.function_type.outputs)]
    )
    sizes = [np.int32(shape[d]) for shape, dims in zip(shapes, taken, strict=True) for d in dims]
    while op := _refusing(module, [*arrays, *sizes]):
        _fill_operands(op)
    return module, [x[*map(slice, shape), ...] for x, shape in zip(arrays, shapes, strict=True)]


def _refusing(module: ModuleOp, arguments: Sequence[Any]) -> Operation | None:
    started: list[Operation] = []

    class Watched(Interpreter):
        def _evaluate(self, op: Operation, operands: list[Any], values: Values) -> Sequence[Any]:
            started.append(op)
            return super()._evaluate(op, operands, values)

    try:
        Watched(module, 0, None)(arguments)
    except ExecutionError:
        return started[-1]
    return None


def _fill_operands(op: Operation) -> None:
    builder = Builder.before(op)
    if isinstance(op, hlo.DynamicReshapeOp):  # Its sizes no longer fit either.
        x, bounds = Tensor(builder, op.operand), Tensor(builder, op.result).shape
        flat = _filled(x).reshape(math.prod(x.shape))
        flat = flat.pad([0], [math.prod(bounds) - math.prod(x.shape)])
        op.operands = [flat.value, *(builder.constant(n, S32).value for n in bounds)]
    else:
        op.operands = [
            _filled(Tensor(builder, x)).value if is_array(x.type) else x for x in op.operands
        ]


def _filled(x: Tensor) -> Tensor:
    for d, bound in enumerate(x.shape):
        x = with_size(x, d, x.builder.constant(bound, S32))
    return x
