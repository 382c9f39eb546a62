"""A program's parameters and results as its caller sees them: arrays in nested tuples."""

from __future__ import annotations

import cmath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import FunctionType, ModuleOp, TupleType
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import BY_DTYPE, Element, Kind
from xhlo.errors import ArgumentError
from xhlo.runtime import dlpack
from xhlo.runtime.abi import Array

Tree: TypeAlias = "Array | tuple[Tree, ...]"

Leaf: TypeAlias = tuple[Any, Array, str]
"""An array of an argument, the type that it must have, and its name for messages."""

TOKEN = Array("pred", (0,))
"""A token holds no data. As in JAX, an empty array stands for it."""

_SCALAR_KINDS: dict[object, Kind] = {
    bool: Kind.BOOL,
    int: Kind.NUMBER,
    float: Kind.INEXACT,
    complex: Kind.COMPLEX,
}
"""The element types that each of Python's numbers can be passed as."""


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Tree, ...]
    result: Tree
    donated: tuple[tuple[int, int], ...] = ()
    """Pairs of a flat argument and the flat result that may take its memory."""
    bounded: tuple[tuple[tuple[int, int], ...], ...] = ((), ())
    """The entry's `hlo.BOUNDED`."""

    @staticmethod
    def of(module: ModuleOp) -> Signature:
        entry = hlo.entry_of(module)
        type = cast(FunctionType, entry.attributes.get(hlo.SIGNATURE, entry.function_type))
        results = tuple(map(tree_of, type.outputs))
        donated, bounded = (entry.attributes.get(name) for name in (hlo.DONATED, hlo.BOUNDED))
        return Signature(
            tuple(map(tree_of, type.inputs)),
            results[0] if len(results) == 1 else results,
            donated.data if isinstance(donated, SettingAttr) else (),
            bounded.data if isinstance(bounded, SettingAttr) else ((), ()),
        )

    @cached_property
    def flat_parameters(self) -> tuple[Array, ...]:
        return tuple(leaves(self.parameters))

    @cached_property
    def flat_results(self) -> tuple[Array, ...]:
        return tuple(leaves(self.result))

    @cached_property
    def _is_bounded(self) -> bool:
        return any(leaf.bounded for leaf in self.flat_parameters)

    @cached_property
    def donors(self) -> dict[int, int]:
        """For each flat result that may take an argument's memory, that argument."""
        return {result: argument for argument, result in self.donated}

    @property
    def nbytes(self) -> int:
        """The memory that the arguments and the results take together."""
        shared = sum(self.flat_results[result].nbytes for _, result in self.donated)
        return sum(leaf.nbytes for leaf in self.flat_parameters + self.flat_results) - shared

    def without(self, positions: Collection[int]) -> Signature:
        """What is left once the parameters at these positions are bound."""
        owners = [k for k, tree in enumerate(self.parameters) for _ in leaves(tree)]
        kept = [flat for flat, k in enumerate(owners) if k not in positions]
        numbers = {flat: number for number, flat in enumerate(kept)}
        return Signature(
            tuple(tree for k, tree in enumerate(self.parameters) if k not in positions),
            self.result,
            tuple((numbers[flat], result) for flat, result in self.donated if flat in numbers),
            ((), ()) if positions else self.bounded,
        )

    def without_last(self, count: int) -> Signature:
        return self.without(range(len(self.parameters) - count, len(self.parameters)))

    def replicated(self, count: int) -> Signature:
        """Of so many ranks: a tuple of arguments for each, and a tuple of their results."""
        return Signature((self.parameters,) * count, (self.result,) * count)

    def pair_some(self, arguments: Mapping[int, Any]) -> dict[int, list[Leaf]]:
        """As `pair`, for the arguments at some positions, which come back in order."""
        if not isinstance(cast(object, arguments), Mapping):
            found = type(arguments).__name__
            raise ArgumentError(f"bind takes a dict from positions to arrays, not a {found}")
        for key in cast(Mapping[object, Any], arguments):
            is_integer = isinstance(key, int | np.integer) and not isinstance(key, bool)
            if not (is_integer and key in range(len(self.parameters))):
                raise ArgumentError(
                    f"there is no parameter {key!r} to bind: the function takes "
                    f"{len(self.parameters)} arguments, which are counted from 0"
                )
        pairs: dict[int, list[Leaf]] = {k: [] for k in sorted(map(int, arguments))}
        for k, found in pairs.items():
            _pair(arguments[k], self.parameters[k], f"parameter {k}", found)
        return pairs

    def pair(self, arguments: Sequence[Any]) -> list[Leaf]:
        if len(arguments) != len(self.parameters):
            raise ArgumentError(
                f"the function takes {len(self.parameters)} arguments, {spell(self.parameters)}, "
                f"but got {len(arguments)}"
            )
        pairs: list[Leaf] = []
        for number, (value, tree) in enumerate(zip(arguments, self.parameters, strict=True)):
            _pair(value, tree, f"parameter {number}", pairs)
        return pairs

    def flatten(self, arguments: Sequence[Any]) -> tuple[NDArray[Any], ...]:
        """Checks the arguments, and gives their leaves as row-major, aligned arrays."""
        pairs = self.pair(arguments)
        if self._is_bounded:
            return tuple([as_array(x, settled(x, type, name), name) for x, type, name in pairs])
        if not self.donated:
            return tuple([as_array(*leaf) for leaf in pairs])
        given = [_checked_view(*leaf) for leaf in pairs]
        arrays = [_dense(x, type) for x, type in zip(given, self.flat_parameters, strict=True)]
        # Once an argument is copied, the call can no longer see that a donated one overlaps it.
        copied = [x for x in given if not _is_dense(x)]
        for k, _ in self.donated:
            if any(np.may_share_memory(arrays[k], x) for x in copied):
                arrays[k] = arrays[k].copy()
        return tuple(arrays)

    def nest(self, results: Sequence[Any]) -> Any:
        return nested(self.result, iter(results))

    def __str__(self) -> str:
        return f"{spell(self.parameters)} -> {spell(self.result)}"


def tree_of(type: Attribute) -> Tree:
    if isinstance(type, TupleType):
        return tuple(map(tree_of, type.types))
    if isinstance(type, hlo.TokenType):
        return TOKEN
    return Array(element_of(type).name, tuple([max(size, -1) for size in shape_of(type)]))


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for item in cast(tuple[Any, ...], tree):
            yield from leaves(item)
    else:
        yield tree


def nested(tree: Tree, items: Iterator[Any]) -> Any:
    """The next items, in tuples like those of `tree`."""
    return tuple([nested(part, items) for part in tree]) if isinstance(tree, tuple) else next(items)


def spell(tree: Tree) -> str:
    return f"({', '.join(map(spell, tree))})" if isinstance(tree, tuple) else str(tree)


def _pair(value: Any, tree: Tree, name: str, pairs: list[Leaf]) -> None:
    if not isinstance(tree, tuple):
        pairs.append((value, tree, name))
        return
    items = cast(Sequence[Any], value)
    if not isinstance(value, tuple | list) or len(items) != len(tree):
        raise _mismatch(items, tree, name)
    for number, (item, part) in enumerate(zip(items, tree, strict=True)):
        _pair(item, part, f"{name}[{number}]", pairs)


def as_array(value: Any, expected: Array, name: str) -> NDArray[Any]:
    """`value` as a row-major, aligned array. Only a Python number may change its element type."""
    return _dense(_checked_view(value, expected, name), expected)


def settled(value: Any, expected: Array, name: str) -> Array:
    """`expected`, with the sizes that it leaves open taken from `value`."""
    if not (expected.bounded or -1 in expected.shape):
        return expected
    try:
        shape = tuple(value.shape if hasattr(value, "shape") else _view_of(value, expected).shape)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise _mismatch(value, expected, name, f": {error}") from None
    pairs = enumerate(zip(expected.shape, shape, strict=False))
    fits = (n in (-1, found) or (d in expected.bounded and found < n) for d, (n, found) in pairs)
    if len(shape) != len(expected.shape) or not all(fits):
        raise _mismatch(value, expected, name)
    return Array(expected.element, shape)


def _checked_view(value: Any, expected: Array, name: str) -> NDArray[Any]:
    dtype = expected.dtype
    try:
        array = _view_of(value, expected)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise _mismatch(value, expected, name, f": {error}") from None
    if array.shape != expected.shape or (
        array.dtype != dtype and array.dtype.newbyteorder("=") != dtype
    ):
        raise _mismatch(array if array.dtype in BY_DTYPE else value, expected, name)
    return array


def _is_dense(array: NDArray[Any]) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def _dense(array: NDArray[Any], type: Array) -> NDArray[Any]:
    """With the type's own dtype object, which native/call.py compares by address."""
    dtype = type.dtype
    if not _is_dense(array):
        array = array.astype(dtype, order="C")
    return array if array.dtype is dtype else array.view(dtype)


def host_array(value: Any) -> NDArray[Any]:
    """Any library's array as NumPy's, by `__array__` or else by DLPack."""
    if not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    if hasattr(value, "__array__"):
        with suppress(TypeError):  # PyTorch's raises it for the types that NumPy lacks.
            return np.asarray(value)
    return dlpack.to_numpy(value)


def _view_of(value: Any, expected: Array) -> NDArray[Any]:
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return host_array(value)
    if value is None and expected == TOKEN:
        return np.empty(TOKEN.shape, TOKEN.dtype)
    element, kinds = BY_DTYPE[expected.dtype], _SCALAR_KINDS.get(value.__class__)
    return _scalar(value, element) if kinds and element.kind in kinds else np.asarray(value)


def _scalar(number: Any, element: Element) -> NDArray[Any]:
    """A float is rounded. Left to themselves, narrow integers would wrap, and floats overflow."""
    if element.kind in Kind.INEXACT:
        with np.errstate(all="ignore"):
            array = np.asarray(number, element.dtype)
        if all(test(array.item()) == test(number) for test in (cmath.isfinite, cmath.isnan)):
            return array
    elif element.limits[0] <= number <= element.limits[1]:
        return np.asarray(number, element.dtype)
    raise OverflowError(f"{number} is out of range")


def _mismatch(value: Any, expected: Tree, name: str, reason: str = "") -> ArgumentError:
    if isinstance(value, np.ndarray):
        array = cast(NDArray[Any], value)
        found = str(Array(str(BY_DTYPE.get(array.dtype, array.dtype)), array.shape))
    elif isinstance(value, tuple):
        found = f"a tuple of {len(cast(tuple[Any, ...], value))}"
    else:
        found = f"a value of type {type(value).__name__}"
    return ArgumentError(f"{name} must be {spell(expected)}, but got {found}{reason}")
