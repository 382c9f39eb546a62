"""Moves that hold other moves: loops, branches, fusions and maps."""

import math
from collections.abc import Sequence
from functools import partial

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Computation, Tensor
from xhlo.dialects.ir.graph import captured
from xhlo.dialects.types.elements import PRED, S32
from xhlo.tools.generator.elementwise import BINARY, among, binary
from xhlo.tools.generator.movement import dynamic_update_slice
from xhlo.tools.generator.state import Generator, Made, move


def nested(
    g: Generator,
    inputs: Sequence[Tensor],
    steps: int,
    like: Sequence[Tensor] | None = None,
    diverges: bool = False,
) -> list[Tensor]:
    """Runs some moves in a scope of their own, and gives values of the types of `like`."""
    outer, g.depth = (g.pool, g.may_diverge), g.depth + 1
    g.may_diverge |= diverges
    g.pool = [*g.pool[-2:], *inputs]
    for _ in range(steps):
        g.step()
    results = g.pool[-g.rng.randint(1, 3) :] if like is None else [latest_like(g, x) for x in like]
    (g.pool, g.may_diverge), g.depth = outer, g.depth - 1
    return results


def latest_like(g: Generator, x: Tensor) -> Tensor:
    same = [y for y in g.pool if y.value.type == x.value.type]
    if same and g.chance(0.8):
        return same[-1] if g.chance(0.6) else g.rng.choice(same)
    return g.rng.choice([binary, dynamic_update_slice])(g, g.matching(x.shape, x.element))


def carried(g: Generator, x: Tensor) -> list[Tensor]:
    return [
        x,
        *(
            g.matching(x.shape, x.element) if g.chance(0.6) else g.pick()
            for _ in range(g.rng.randint(0, 2))
        ),
    ]


@move(6)
def loop(g: Generator, x: Tensor) -> Made:
    if g.depth > 1 or g.is_fused:
        return None
    count = g.rng.choice([0, 1, 2, 3, 9, 10])
    count = g.matching((), S32) & 3 if g.chance(0.4) else count
    steps, diverges = g.rng.randint(0, 4), isinstance(count, Tensor)

    def body(i: Tensor, *state: Tensor) -> list[Tensor]:
        return nested(g, [i, *state], steps, state, diverges)

    return g.builder.for_loop(count, body, *carried(g, x))


@move(2)
def conditional(g: Generator, x: Tensor) -> Made:
    if g.depth > 1 or g.is_fused:
        return None
    like, selector = carried(g, x), g.matching((), g.rng.choice([PRED, S32]))
    count = 2 if selector.element is PRED else g.rng.randint(1, 3)
    branches = [
        g.builder.region(lambda: nested(g, like, g.rng.randint(0, 2), like, diverges=True), [])
        for _ in range(count)
    ]
    return g.builder.emit(hlo.ConditionalOp, selector, regions=branches)


def fused(g: Generator, computation: Computation) -> list[Tensor]:
    body = g.builder.region(computation, [])
    inputs = captured(body)
    for value in inputs:
        argument = body.block.insert_arg(value.type, len(body.block.args))
        value.replace_uses_with_if(argument, lambda use: body.is_ancestor(use.operation))
    return g.builder.emit(hlo.FusionOp, *(Tensor(g.builder, v) for v in inputs), regions=[body])


@move(4)
def fusion(g: Generator, x: Tensor) -> Made:
    # A given fusion recomputes all that it holds, so it must not hold much.
    if g.is_fused or math.prod(x.shape) > 5000:
        return None
    g.is_fused, largest, g.largest = True, g.largest, min(g.largest, 5000)
    results = fused(g, lambda: nested(g, [x], g.rng.randint(1, 3)))
    g.is_fused, g.largest = False, largest
    return results


@move(2)
def map_with_fusion(g: Generator, x: Tensor) -> Made:
    kinds = g.rng.choices(among(g, BINARY, x.element), k=3)

    def each(a: Tensor, b: Tensor) -> Tensor:
        c, d = fused(g, lambda: (a.apply(kinds[0], b), b.apply(kinds[1], a)))
        return g.definite(c).apply(kinds[2], g.definite(d))

    y = g.matching(x.shape, x.element)
    return g.builder.emit(hlo.MapOp, x, y, regions=[g.region(each, [x.element] * 2)])[0]


@move(1)
def map_with_control(g: Generator, x: Tensor) -> Made:
    """Lanes that take different branches, and leave a loop at different times."""
    if math.prod(x.shape) > 300:  # The interpreter takes such elements one by one.
        return None
    kinds = g.rng.choices(among(g, BINARY, x.element), k=2)

    def each(a: Tensor, b: Tensor, count: Tensor) -> list[Tensor]:
        def step(i: Tensor, a: Tensor) -> Tensor:
            branches = [g.builder.region(partial(a.apply, kind, b), []) for kind in kinds]
            return g.definite(g.builder.emit(hlo.ConditionalOp, i & count, regions=branches)[0])

        return g.builder.for_loop(count, step, a)

    operands = x, g.matching(x.shape, x.element), g.matching(x.shape, S32) & 3
    regions = [g.region(each, [operand.element for operand in operands])]
    return g.builder.emit(hlo.MapOp, *operands, regions=regions)
