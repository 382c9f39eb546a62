"""Random valid HLO programs, on whose results every correct compiler agrees exactly.

What a float sum or product takes in is first rounded to small integers, so its order makes no
difference. What an approximated op gives is rounded to a grid that is far coarser than its error.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from xhlo.dialects import hlo
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.tools.generator import (
    collectives,
    composite,
    elementwise,
    extremes,
    folds,
    movement,
    nesting,
)
from xhlo.tools.generator.gaps import Gaps
from xhlo.tools.generator.state import Generator, Move, random_array

FAMILIES = collectives, composite, elementwise, extremes, folds, movement, nesting
"""Importing one registers its moves."""


def generate(
    rng: Random, largest: int, ranks: int = 1, gaps: Gaps = frozenset(), extras: Sequence[Move] = ()
) -> ModuleOp:
    """A program for so many `ranks`, whose arrays have up to about `largest` elements.

    It holds nothing that falls into one of `gaps`. With `extras`, a third of its moves are
    among those, and every value is used.
    """
    generator = Generator(rng, largest, ranks, gaps)
    if extras:
        generator.moves += rng.choices(extras, k=len(generator.moves) // 2)
    while len(generator.pool) < 2:
        generator.step()
    for _ in range(rng.randint(1, rng.choice([12, 12, 40]))):
        generator.step()
    results = [
        x.value
        for x in (
            *generator.pool[-2:],
            *rng.choices(generator.pool, k=rng.randint(0, 2 + len(generator.pool) // 8)),
        )
    ]
    if extras:
        results += [x.value for x in generator.pool[:-2] if not x.value.first_use]
    entry = generator.entry
    entry.add_op(func.ReturnOp(*results))
    remove_dead_ops(entry)
    main = func.FuncOp(
        hlo.ENTRY, (entry.arg_types, [value.type for value in results]), Region(entry)
    )
    donors = {arg.type: arg.index for arg in entry.args if rng.random() < 0.3}
    donated = [
        (donors.pop(value.type), k) for k, value in enumerate(results) if value.type in donors
    ]
    if donated:
        main.attributes[hlo.DONATED] = SettingAttr(tuple(donated))
    return ModuleOp([main])


def arguments_for(module: ModuleOp, seed: int, subnormals: bool = True) -> list[NDArray[Any]]:
    parameters = enumerate(hlo.entry_of(module).args)
    return [
        random_array([seed, k], shape_of(arg), element_of(arg), subnormals) for k, arg in parameters
    ]
