"""Shapes in HLO text: `f32[4,8]{1,0}`, `token[]`, and tuples of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias, TypeVar, cast

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import tuple_type
from xhlo.dialects.types.arrays import (
    Dims,
    describe,
    is_array,
    rank_of,
    row_major,
    spell_layout,
    tensor,
)
from xhlo.dialects.types.elements import BY_NAME
from xhlo.dialects.types.limits import MAX_NESTING
from xhlo.errors import Error, ParseError, UnsupportedError
from xhlo.frontend.text.scanner import Scanner, token

T = TypeVar("T")
U = TypeVar("U")

Tree: TypeAlias = T | tuple["Tree[T]", ...]
"""Tuples exist only in the importer's hands: ops take and give their leaves."""


def leaves(tree: Tree[T]) -> list[T]:
    if not isinstance(tree, tuple):
        return [tree]
    return [leaf for branch in cast("tuple[Tree[T], ...]", tree) for leaf in leaves(branch)]


def map_tree(function: Callable[[T], U], tree: Tree[T]) -> Tree[U]:
    if not isinstance(tree, tuple):
        return function(tree)
    return tuple([map_tree(function, branch) for branch in cast("tuple[Tree[T], ...]", tree)])


def bundle(items: Sequence[Tree[T]]) -> Tree[T]:
    """An instruction has one result, so any other number is a tuple."""
    return items[0] if len(items) == 1 else tuple(items)


@dataclass(frozen=True)
class Leaf:
    """The shape of an array or a token."""

    type: Attribute
    layout: Dims = ()
    """The dimensions, from minor to major."""
    spelling: str = ""
    """The layout with its tiles and memory space, unless it is plainly row-major."""
    bounded: Dims = ()
    """The dimensions that are written as `<=8`."""

    @property
    def is_tiled(self) -> bool:
        return "T(" in self.spelling


Shape: TypeAlias = Tree[Leaf]


def type_of(shape: Shape) -> Attribute:
    if isinstance(shape, Leaf):
        return shape.type
    return tuple_type(map(type_of, shape))


def shape_of_type(type: Attribute) -> Shape:
    return tuple(map(shape_of_type, type.types)) if isinstance(type, TupleType) else Leaf(type)


def describe_shape(shape: Shape) -> str:
    return describe(type_of(shape))


def write_shape(types: Sequence[Attribute], layouts: Iterable[Dims]) -> str:
    """A list of shapes, with a layout for each array. With none, they are row-major."""
    rest = iter(layouts)

    def write(type: Attribute) -> str:
        if isinstance(type, TupleType):
            return f"({', '.join(map(write, type.types))})"
        layout = next(rest, row_major(rank_of(type))) if is_array(type) else ()
        return describe(type) + spell_layout(layout, bool(layout))

    return ", ".join(map(write, types))


STARTS_SHAPE = re.compile(r"\(|[a-z]\w*+\s*+\[")

# What the braces hold tells a layout from the body of a computation.
_LAYOUT = r"\{([\d\s,]*+)(:(?:[^{}]++|\{[^{}]*+\})*+)?\}"
_LEAF = token(rf"([a-z]\w*+)\s*+\[([^\[\]{{}}]*+)\]\s*+(?:{_LAYOUT})?")
_SIZE = re.compile(r"\s*(?:<=\s*)?([0-9]{1,19})\s*")


def read_shape(scanner: Scanner, depth: int = 0) -> Shape:
    start = scanner.offset
    if scanner.sees("("):
        scanner.check_limit("the nesting of tuples", depth + 1, MAX_NESTING, start)
        return scanner.listed(lambda: read_shape(scanner, depth + 1), "()")
    name, sizes, layout, details = scanner.read(_LEAF, "a shape").groups()
    try:
        return _leaf(name, sizes, layout, details)
    except Error as error:
        scanner.fail(error.message, start, type(error))


def _sizes(text: str) -> Dims:
    """A bounded size, `<=8`, is its bound."""
    if "?" in text:
        raise UnsupportedError("unbounded dynamic shapes are not supported")
    sizes = [_SIZE.fullmatch(size) for size in text.split(",")] if text.strip() else []
    if None in sizes:
        raise ParseError(f"expected a list of sizes, found {text!r}")
    return tuple(int(size[1]) for size in sizes if size)


@lru_cache(maxsize=4096)
def _leaf(name: str, sizes: str, order: str | None, details: str | None) -> Leaf:
    shape = _sizes(sizes)
    if name == "token" and not shape:
        return Leaf(hlo.TokenType())
    if name in ("opaque", "s1", "u1"):
        raise UnsupportedError(f"the type {name} is not supported")
    if name not in BY_NAME:
        raise ParseError(f"there is no element type {name}")
    layout = row_major(len(shape)) if order is None else _sizes(order)
    if sorted(layout) != list(range(len(shape))):
        raise ParseError(f"{{{order}}} is not a layout of {name}[{sizes}]")
    is_plain = layout == row_major(len(shape)) and not details
    spelling = "" if is_plain else f"{{{','.join(map(str, layout))}{details or ''}}}"
    bounded = tuple(d for d, size in enumerate(sizes.split(",")) if "<" in size)
    return Leaf(tensor(shape, BY_NAME[name]), layout, spelling, bounded)
