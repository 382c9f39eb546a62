"""The language of the native runtime, against what Python makes of the same source."""

import ctypes
import itertools
from copy import copy
from typing import Annotated, cast

import pytest

from xhlo.lowering.llvm.machine import Machine
from xhlo.machine.target import Target
from xhlo.runtime.cuda.simulator.core import scheduler
from xhlo.runtime.language.definitions import address_of, native, variable
from xhlo.runtime.language.layouts import Byte, Int32, Items, Struct, Uint32, items
from xhlo.runtime.language.translator import translate
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native import call, pool, standalone


def compiled(function):
    return NativeUnit(function).function(function)


@native
def operators(a: int, b: int) -> int:
    bits = (a * a // 3 ^ b * b % 7) + (a << 2 | b & 5) - (b * b >> 1)
    return -bits + 10 * min(a, b) + 100 * max(a, b) + (a < b) + 2 * (a >= b) + 4 * (not a)


@native
def control(a: int, b: int) -> int:
    total, other = 0, 1
    for k in range(a, b, 2):
        if k == 1 or k == -1:
            continue
        elif k > 4 and (left := b - k) != 1 and left:
            break
        total, other = other, total + k
    while other > 0:
        for _ in range(3):
            other -= 1
        total += 1 if other & 1 else 10
    return total


@pytest.mark.parametrize("function", [operators, control])
def test_values_are_pythons(function):
    run = compiled(function)
    for a, b in itertools.product(range(-9, 10), repeat=2):
        assert run(a, b) == function.python(a, b)


class Point(Struct):
    tag: Byte
    signed: Int32
    unsigned: Uint32


class Shape(Struct):
    _size_ = 128
    corners: Annotated[Items[Point], 2]
    others: Items[Point]
    total: int


@native
def rearrange(shape: Shape) -> None:
    first = copy(shape.corners[0])
    shape.corners[0] = shape.others[1]
    shape.corners[1] = Point(300, unsigned=-1)
    cast(Items[int], address_of(shape.total))[0] = first.signed + first.unsigned


def test_a_layout_is_the_same_on_both_sides():
    shape = Shape(((1, -2, 2**32 - 1),), items(Point, [Point(), Point(4, -5, 6)]))
    compiled(rearrange)(shape)
    corners = [(each.tag, each.signed, each.unsigned) for each in shape.corners]
    assert corners == [(4, -5, 6), (44, 0, 2**32 - 1)]
    assert (shape.total, ctypes.sizeof(Shape)) == (2**32 - 3, 128)


_point = variable(Point)


@native
def bump() -> Int32:
    _point.signed -= 1
    return _point.signed


def test_each_unit_has_its_own_variables():
    first, second = compiled(bump), compiled(bump)
    assert [first(), first(), second()] == [-1, -2, -1]


@native
def misspells(point: Point) -> int:
    return point.sined


@native
def assigns_a_parameter(a: int) -> None:
    a += 1


@native
def makes_a_list() -> int:
    return [1, 2][0]


@native
def calls_python() -> int:
    return compiled(1)


@native
def forgets_an_argument() -> int:
    return operators(1)


@native
def overfills() -> None:
    Point(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (misspells, "Point has no field sined"),
        (assigns_a_parameter, "`a` is not a variable"),
        (makes_a_list, r"`\[1, 2\]` is not in the language"),
        (calls_python, "compiled .* is not a constant of native code"),
        (forgets_an_argument, "takes 2 arguments"),
        (overfills, "Point has only 3 fields"),
    ],
)
def test_a_mistake_names_its_line(function, message):
    with pytest.raises(SyntaxError, match=message) as caught:
        compiled(function)
    line = function.python.__code__.co_firstlineno + 2
    assert (caught.value.filename, caught.value.lineno) == (__file__, line)


@pytest.mark.parametrize(
    ("architecture", "instructions"),
    [("x86_64", ["pause", "ldmxcsr"]), ("aarch64", ["isb", "FPCR"])],
)
def test_the_runtime_compiles_for_each_architecture(architecture, instructions):
    exports = {"a": call.call, "b": pool.parallel_for, "c": standalone.enter}
    machine = Machine(Target(triple=f"{architecture}-linux-gnu"))
    ir = translate(exports, architecture)
    assembly = machine.assembly(machine.optimize(machine.parse(ir)))
    assert all(instruction in assembly for instruction in instructions)
    # LLVM can assemble inline code only for the host.
    machine.parse(translate({"run": scheduler.run}, architecture))
