"""The index algebra: integer expressions that know their range and have one canonical form.

An `Expr` is a constant plus multiples of atoms. An atom is a variable, or the floor quotient or
remainder of an expression by a positive constant. Ranges drive the simplification: with `j` in
[0, 3], `(4 * i + j) // 4` is `i`, so a reshape of a reshape cancels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias


class Var(NamedTuple):
    """An unknown in [low, high]: a loop's counter or a run-time term. `key` is its identity."""

    key: Hashable
    low: int
    high: int


class Division:
    """What the quotient and the remainder have in common."""

    __slots__ = ("_hash", "dividend", "divisor", "high", "low")

    def __init__(self, dividend: Expr, divisor: int, low: int, high: int) -> None:
        self.dividend, self.divisor, self.low, self.high = dividend, divisor, low, high
        self._hash = hash((type(self), dividend, divisor))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and self.divisor == other.divisor
            and self.dividend == other.dividend
        )

    def __hash__(self) -> int:
        return self._hash


class Quotient(Division):
    def __init__(self, dividend: Expr, divisor: int) -> None:
        super().__init__(dividend, divisor, dividend.low // divisor, dividend.high // divisor)


class Remainder(Division):
    def __init__(self, dividend: Expr, divisor: int) -> None:
        super().__init__(dividend, divisor, 0, divisor - 1)


Atom: TypeAlias = Var | Division


class Expr:
    """`constant + sum(factor * atom)`, with a value in [low, high]."""

    __slots__ = ("_hash", "_variables", "constant", "high", "low", "terms")

    def __init__(self, constant: int, terms: dict[Atom, int] | None = None) -> None:
        self.constant = low = high = constant
        self.terms = terms or {}
        for atom, factor in self.terms.items():
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low: int = low
        self.high: int = high
        self._hash: int | None = None
        self._variables: tuple[Var, ...] | None = None

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Expr)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __add__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.constant + other, self.terms) if other else self
        if not self.terms:
            return other + self.constant
        return weighted_sum(((self, 1), (other, 1))) if other.terms else self + other.constant

    __radd__ = __add__

    def __sub__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return self + -other
        return weighted_sum(((self, 1), (other, -1))) if other.terms else self + -other.constant

    def __rsub__(self, other: int) -> Expr:
        return weighted_sum(((self, -1),), other)

    def __mul__(self, factor: int) -> Expr:
        return self if factor == 1 else weighted_sum(((self, factor),))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Expr:
        if divisor == 1:
            return self
        if not self.terms:
            return Expr(self.constant // divisor)
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if digits := rest._digits(divisor):
            base, upper, _ = digits
            return whole + upper // (divisor // base)
        for atom, factor in rest.terms.items():
            if isinstance(atom, Quotient) and factor == 1:
                others = rest - _of(atom)
                return whole + (others * atom.divisor + atom.dividend) // (atom.divisor * divisor)
            if isinstance(atom, Remainder) and atom.divisor % divisor == 0 and rest == _of(atom):
                return whole + atom.dividend // divisor % (atom.divisor // divisor)
        return whole + _of(Quotient(rest, divisor))

    def __mod__(self, divisor: int) -> Expr:
        if self.low >= 0 and self.high < divisor:
            return self
        if divisor == 1 or not self.terms:
            return Expr(self.constant % divisor)
        _, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if digits := rest._digits(divisor):
            base, upper, lower = digits
            return upper % (divisor // base) * base + lower
        for atom, factor in rest.terms.items():
            if isinstance(atom, Remainder) and atom.divisor * factor % divisor == 0:
                return (rest + (atom.dividend - _of(atom)) * factor) % divisor
        return _of(Remainder(rest, divisor))

    def _split(self, divisor: int) -> tuple[Expr, Expr]:
        """`whole` and `rest` such that self is `whole * divisor + rest`."""
        whole: dict[Atom, int] = {}
        rest: dict[Atom, int] = {}
        for atom, factor in self.terms.items():
            if factor % divisor:
                rest[atom] = factor
            else:
                whole[atom] = factor // divisor
        return Expr(self.constant // divisor, whole), Expr(self.constant % divisor, rest)

    def _digits(self, divisor: int) -> tuple[int, Expr, Expr] | None:
        """Writes self as `base * upper + lower`, with 0 <= lower < base and base | divisor."""
        for base in sorted({math.gcd(k, divisor) for k in self.terms.values()} - {1}, reverse=True):
            upper, lower = self._split(base)
            carry = lower.low // base
            if carry == lower.high // base:
                return base, upper + carry, lower - carry * base
        return None

    def variables(self) -> tuple[Var, ...]:
        """The variables that occur, in order of appearance."""
        if self._variables is None:
            found: list[Var] = []
            for atom in self.terms:
                found += [atom] if isinstance(atom, Var) else atom.dividend.variables()
            self._variables = tuple(dict.fromkeys(found))
        return self._variables

    def stride(self, var: Var) -> int | None:
        """What a step of `var` adds to the value; None if that is not always the same."""
        for atom in self.terms:
            if isinstance(atom, Division) and var in atom.dividend.variables():
                return None
        return self.terms.get(var, 0)

    def substitute(self, value_of: Callable[[Var], Expr]) -> Expr:
        """Replaces every variable, and simplifies with what the new ranges allow."""

        def replaced(atom: Atom) -> Expr:
            if isinstance(atom, Var):
                return value_of(atom)
            dividend = atom.dividend.substitute(value_of)
            return dividend // atom.divisor if type(atom) is Quotient else dividend % atom.divisor

        return weighted_sum(((replaced(atom), k) for atom, k in self.terms.items()), self.constant)

    def rename(self, new: Callable[[Var], Var]) -> Expr:
        """Swaps variables one for one. Unlike `substitute`, it keeps the form."""
        if not self.terms:
            return self
        terms: dict[Atom, int] = {}
        for atom, factor in self.terms.items():
            if isinstance(atom, Var):
                renamed = new(atom)
            else:
                kind = Quotient if type(atom) is Quotient else Remainder
                renamed = kind(atom.dividend.rename(new), atom.divisor)
            if total := terms.pop(renamed, 0) + factor:
                terms[renamed] = total
        return Expr(self.constant, terms)

    def format(self, name: Callable[[Var], str]) -> str:
        """The expression in the syntax of MLIR's affine maps."""
        text = ""
        for atom, factor in self.terms.items():
            if isinstance(atom, Var):
                term = name(atom)
            else:
                word = "floordiv" if type(atom) is Quotient else "mod"
                dividend = atom.dividend.format(name)
                dividend = f"({dividend})" if " " in dividend or "-" in dividend else dividend
                term = f"({dividend} {word} {atom.divisor})"
            term += f" * {abs(factor)}" if abs(factor) != 1 else ""
            text += f" {'+-'[factor < 0]} {term}" if text else "-" * (factor < 0) + term
        if text and self.constant:
            return f"{text} {'+-'[self.constant < 0]} {abs(self.constant)}"
        return text or str(self.constant)

    def __repr__(self) -> str:
        return self.format(lambda var: str(var.key))


Index: TypeAlias = tuple[Expr, ...]

ZERO = Expr(0)


def _of(atom: Atom) -> Expr:
    return Expr(0, {atom: 1})


def variable(key: Hashable, low: int, high: int) -> Expr:
    """An unknown in [low, high]; a constant if the range leaves no choice."""
    return Expr(low) if low >= high else _of(Var(key, low, high))


def weighted_sum(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    terms: dict[Atom, int] = {}
    for expr, weight in parts:
        constant += expr.constant * weight
        for atom, factor in expr.terms.items():
            if total := terms.get(atom, 0) + factor * weight:
                terms[atom] = total
            else:
                terms.pop(atom, None)
    return Expr(constant, terms)


def strides(shape: Sequence[int]) -> list[int]:
    """Row-major strides, in elements."""
    steps = [1] * len(shape)
    for d in range(len(shape) - 1, 0, -1):
        steps[d - 1] = steps[d] * shape[d]
    return steps


def linearize(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major position of an element."""
    offset = index[0] if len(shape) == 1 else weighted_sum(zip(index, strides(shape), strict=True))
    while (joined := _join_digits(offset)) is not None:
        offset = joined
    return offset


def delinearize(offset: Expr, shape: Sequence[int]) -> Index:
    """The index of the element at a row-major position, which must lie inside the shape."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    if len(shape) == 1:
        return (ZERO if shape[0] == 1 else offset,)
    index, total = list[Expr](), math.prod(shape)
    stride = total
    for size in shape:
        stride //= size
        digit = ZERO if size == 1 else offset // stride
        index.append(digit if size * stride == total else digit % size)
    return tuple(index)


def reshape_index(at: Sequence[Expr], shape: Sequence[int], other: Sequence[int]) -> Index:
    """The index in `other` of the element that has index `at` in `shape`.

    It goes group by group, so that a dimension which both shapes have keeps its expression even
    where only a guard holds that in range.
    """
    if 0 in other:
        return (ZERO,) * len(other)
    index = [ZERO] * len(other)
    for old, new in _groups(tuple(shape), tuple(other)):
        index[new] = delinearize(linearize(at[old], shape[old]), other[new])
    return tuple(index)


@lru_cache(maxsize=1024)
def _groups(shape: tuple[int, ...], other: tuple[int, ...]) -> Sequence[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements in two shapes, if several."""
    groups: list[tuple[slice, slice]] = []
    i = j = 0
    while j < len(other):
        end, other_end, size, other_size = i, j + 1, 1, other[j]
        while size != other_size:
            if size < other_size:
                size, end = size * shape[end], end + 1
            else:
                other_size, other_end = other_size * other[other_end], other_end + 1
        if size > 1:
            groups.append((slice(i, end), slice(j, other_end)))
        i, j = end, other_end
    return groups


def _join_digits(expr: Expr) -> Expr | None:
    """Undoes one division: `x // n * n + x % n` is `x`, and so on for a middle digit."""
    for atom, factor in expr.terms.items():
        if not isinstance(atom, Remainder):
            continue
        x, n = atom.dividend, atom.divisor
        quotient = x // n
        if all(expr.terms.get(part) == k * factor * n for part, k in quotient.terms.items()):
            return expr + (x - quotient * n - _of(atom)) * factor
        for upper, k in expr.terms.items():
            if isinstance(upper, Remainder) and k == factor * n:
                digits = _of(upper) * n + _of(atom)
                joined = x % (n * upper.divisor)
                if quotient % upper.divisor == _of(upper) and joined != digits:
                    return expr + (joined - digits) * factor
    return None


class Guard(NamedTuple):
    """The condition `low <= expr <= high`."""

    expr: Expr
    low: int
    high: int

    @property
    def always(self) -> bool:
        return self.low <= self.expr.low and self.expr.high <= self.high

    @property
    def never(self) -> bool:
        return max(self.low, self.expr.low) > min(self.high, self.expr.high)


def inside(index: Sequence[Expr], shape: Sequence[int]) -> tuple[Guard, ...]:
    """What must be checked before `index` is known to lie in `shape`."""
    sides = zip(index, shape, strict=True)
    return tuple([Guard(i, 0, size - 1) for i, size in sides if i.low < 0 or i.high >= size])
