"""Moves that rewrites look for. Their results may round, so they are only for testing passes."""

from math import inf, nan

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.elements import Kind
from xhlo.tools.generator import movement
from xhlo.tools.generator.elementwise import BINARY, FUNCTIONS, UNARY, among
from xhlo.tools.generator.state import Generator, Made, Move

NOTABLE = [0, 1, -1, 2, 2, 3, 4, -2]
NOTABLE_FLOATS = [*NOTABLE, -0.0, 0.5, 0.1, inf, -inf, nan]
COMMON_FUNCTIONS = [hlo.ExponentialOp, hlo.LogOp, hlo.SqrtOp, hlo.RsqrtOp, hlo.TanhOp]


def with_constants(g: Generator, x: Tensor) -> list[Tensor]:
    """x + 0, 2 * x, ..., with each constant whole or broadcast from a scalar."""
    notable = NOTABLE_FLOATS if x.element.kind in Kind.INEXACT else NOTABLE
    results: list[Tensor] = []
    for number in 0, 1, *g.rng.sample(notable, 2):
        with np.errstate(all="ignore"):
            value = np.array(number).astype(x.element.dtype)
        constant = g.builder.constant(value, x.element, x.shape if g.chance(0.3) else ())
        lhs, rhs = g.rng.sample([x, constant], 2)
        results.append(lhs.apply(g.rng.choice(among(g, BINARY, x.element)), rhs))
    return results


def _unary_kind(g: Generator, x: Tensor) -> type[hlo.ElementwiseOp]:
    functions = COMMON_FUNCTIONS if g.chance(0.7) else FUNCTIONS
    kinds = [k for k in functions if issubclass(k, hlo.UnaryOp) and g.has(k, x.element)]
    return g.rng.choice(kinds if kinds and g.chance(0.6) else among(g, UNARY, x.element))


def chain(g: Generator, x: Tensor) -> Tensor:
    """log(exp(x)), -(-x), ..."""
    first = _unary_kind(g, x)
    return x.apply(first).apply(first if g.chance(0.3) else _unary_kind(g, x))


def alike_operands(g: Generator, x: Tensor) -> Tensor:
    """exp(x) * exp(y), -x - -x, ..."""
    kind, y = _unary_kind(g, x), g.matching(x.shape, x.element)
    return x.apply(kind).apply(g.rng.choice(among(g, BINARY, x.element)), y.apply(kind))


def common_operand(g: Generator, x: Tensor) -> Tensor:
    """x * y + x * z, (x - y) + y, ..."""
    inner, outer = g.rng.choices(among(g, BINARY, x.element), k=2)
    y, z = (g.fresh(x.shape, x.element) for _ in "yz")
    return x.apply(inner, y).apply(outer, x.apply(inner, z) if g.chance(0.5) else y)


def moved_twice(g: Generator, x: Tensor) -> Made:
    """A slice of a pad, a transpose of a transpose, ..."""
    moves = [movement.transpose, movement.reshape, movement.broadcast, movement.reverse]
    moves += [movement.strided_slice, movement.pad, movement.join]
    first = g.rng.choice(moves)
    y = first(g, x)
    return (first if g.chance(0.4) else g.rng.choice(moves))(g, y) if isinstance(y, Tensor) else y


IDIOMS: list[Move] = [*[with_constants, chain, moved_twice] * 2, alike_operands, common_operand]
