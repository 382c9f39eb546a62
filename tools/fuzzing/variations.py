"""Programs that are nearly a given one. A rewrite that matches it must get them right too."""

from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import home_of, insert_before, replace
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import BY_NAME, PRED, Kind
from xhlo.errors import Error
from xhlo.tools.generator.elementwise import BINARY, UNARY
from xhlo.tools.generator.idioms import NOTABLE, NOTABLE_FLOATS
from xhlo.tools.reduction.draft import Draft
from xhlo.tools.reduction.loops import steering
from xhlo.tools.reduction.shapes import retype, sizes_in

_ELEMENTS = [
    BY_NAME[name] for name in ["f16", "bf16", "f32", "f64", "c64", "s8", "s32", "s64", "u8", "u32"]
]
_ATTEMPTS = 30


def vary(module: ModuleOp, rng: Random) -> ModuleOp:
    """The module after a few random changes, and mostly with smaller shapes."""
    if rng.random() < 0.8:
        module = _changed(module, rng, lambda: other_sizes)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        module = _changed(module, rng, lambda: rng.choice(_VARIATIONS))
    return module


Variation = Callable[[Draft, Random], None]


def _changed(module: ModuleOp, rng: Random, choose: Callable[[], Variation]) -> ModuleOp:
    """A change is made blindly, so it may find nothing to choose from, or break a rule."""
    for _ in range(_ATTEMPTS):
        with suppress(Error, VerifyException, IndexError):
            choose()(draft := Draft(module), rng)
            return draft.finish()
    return module


def _free_ops(draft: Draft) -> list[hlo.HloOp]:
    """Those that cannot make a loop endless."""
    steers = steering(draft.module)
    return [op for op in draft.ops() if op.results and steers.isdisjoint(op.results)]


def other_sizes(draft: Draft, rng: Random) -> None:
    """Often all the same, so that dimensions which are mixed up still fit."""
    choices = rng.choices([1, 2, 2, 3, 3, 4, 5, 8, 17], k=rng.choice([1, 9]))
    for size in reversed(sizes_in(draft.module)):
        if size > 1:
            retype(draft.module, {size: rng.choice(choices)})


def other_element(draft: Draft, rng: Random) -> None:
    used = [element_of(x) for x in draft.values() if is_array(x.type)]
    counters = {element_of(x) for x in steering(draft.module) if is_array(x.type)}
    old = rng.choice([each for each in used if each not in (PRED, *counters)])
    retype(draft.module, {}, {old: rng.choice(_ELEMENTS)})


def other_constant(draft: Draft, rng: Random) -> None:
    op = rng.choice([op for op in _free_ops(draft) if isinstance(op, hlo.ConstantOp)])
    numbers = NOTABLE_FLOATS if element_of(op.result).kind in Kind.INEXACT else NOTABLE
    drawn = rng.choices(numbers, k=op.array.size if rng.random() < 0.3 else 1)
    with np.errstate(all="ignore"):
        array = np.resize(np.array(drawn).astype(op.array.dtype), op.array.shape)
    op.literal = hlo.ConstantOp.holding(array).literal


def other_opcode(draft: Draft, rng: Random) -> None:
    op = rng.choice([op for op in _free_ops(draft) if isinstance(op, hlo.UnaryOp | hlo.BinaryOp)])
    table = UNARY if isinstance(op, hlo.UnaryOp) else BINARY
    kinds = next(kinds for kind, kinds in table.items() if element_of(op.result).kind in kind)
    replace(op, insert_before(op, rng.choice(kinds).checked(*op.operands)))


def other_setting(draft: Draft, rng: Random) -> None:
    op = rng.choice([op for op in _free_ops(draft) if op.settings])
    name, value = rng.choice(list(op.settings.items()))
    if isinstance(value, bool):
        value = not value
    elif isinstance(value, int):
        value += rng.choice([-1, 1])
    elif name == "direction":
        value = rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"])
    elif isinstance(value, tuple):
        items = rng.sample(cast(tuple[Any, ...], value), len(cast(tuple[Any, ...], value)))
        if isinstance(items[0], int) and rng.random() < 0.5:
            items[0] += rng.choice([-1, 1])
        value = items
    op.set(**{name: value})
    op.verify_settings()
    retype(draft.module, {})


def other_operand(draft: Draft, rng: Random) -> None:
    """So two operands may no longer be the same value, or now be."""
    op = rng.choice([op for op in _free_ops(draft) if op.operands])
    old = op.operands[k := rng.randrange(len(op.operands))]
    block = home_of(op.results[0])
    earlier: list[SSAValue] = list(block.args)
    for each in iter(block.ops):
        if each is op:
            break
        earlier += each.results
    alike = [value for value in earlier if value.type == old.type]
    is_new = not alike or rng.random() < 0.5
    op.operands[k] = draft.parameter(old.type, block) if is_new else rng.choice(alike)


def swapped_operands(draft: Draft, rng: Random) -> None:
    op = rng.choice([op for op in _free_ops(draft) if len(op.operands) > 1])
    op.operands = rng.sample(list(op.operands), len(op.operands))


def another_use(draft: Draft, rng: Random) -> None:
    draft.expose(rng.choice(_free_ops(draft)).results[0])


_VARIATIONS: list[Variation] = [
    *(other_element, other_constant, other_opcode, other_setting),
    *(other_operand, swapped_operands, another_use),
]
